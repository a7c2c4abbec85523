"""Key bindings: the defaults of the command table, with the user's overrides applied."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
lazy from difflib import get_close_matches

from textual.keys import Keys

from .command_table import COMMAND_GROUPS, COMMANDS_BY_ID, CONFIRM_GROUP, COPY_MODE_GROUP, LEADER
from .draft import EDIT_OPERATIONS, TextDraft

_KEY_ALIASES = {"esc": "escape", "return": "enter", "pgup": "pageup", "pgdn": "pagedown", "del": "delete"}
_KEY_LABELS = {
    "escape": "Esc",
    "pageup": "PgUp",
    "pagedown": "PgDn",
    "left": "←",
    "right": "→",
    "up": "↑",
    "down": "↓",
}
_MODIFIERS = {"ctrl", "alt", "shift", "super"}
_GROUPS_BY_COMMAND_ID = {command.id: title for title, group in COMMAND_GROUPS.items() for command in group}


class KeyPress(NamedTuple):
    """One key press, with its global binding resolved."""

    name: str  # such as "ctrl+r", "enter" or "?"
    text: str = ""  # the text that it inserts, if any
    command_id: str = ""  # the command that it is bound to, if any
    timestamp: float = 0.0
    latin_name: str = ""  # for a non-Latin character, the same key on a US layout

    def edit_draft(self, draft: TextDraft) -> TextDraft | None:
        """Return `draft` with this key applied, or None if the key does not edit text."""
        if self.command_id in EDIT_OPERATIONS:
            return EDIT_OPERATIONS[self.command_id](draft)
        return draft.insert_text(self.text) if self.text else None


class KeyMap:
    """Maps keys to command IDs.

    A key in `overrides` is removed from the command that had it by default. An invalid override is skipped
    and reported in `error_messages`.
    """

    def __init__(self, leader: str = "ctrl+x", overrides: Mapping[str, Sequence[str]] | None = None) -> None:
        self.error_messages: list[str] = []
        self.leader = _normalize_key(leader) or ""
        if len(self.leader) <= 1 or " " in self.leader:
            self.error_messages.append(
                f'ui.leader: "{leader}" cannot be the leader. Use a key such as "ctrl+a".'
            )
            self.leader = "ctrl+x"
        user_keys = {
            command_id: self._parse_keys(command_id, keys)
            for command_id, keys in (overrides or {}).items()
            if self._check_command_id(command_id)
        }
        default_keys = {
            command_id: command.keys
            for command_id, command in COMMANDS_BY_ID.items()
            if command_id not in user_keys
        }
        # Command IDs by key, for each mode.
        self.global_bindings: dict[str, str] = {}
        self.confirm_bindings: dict[str, str] = {}
        self.copy_mode_bindings: dict[str, str] = {}
        for command_id, keys in (*default_keys.items(), *user_keys.items()):
            self._get_bindings(command_id).update(dict.fromkeys(keys, command_id))
        self.global_bindings.pop(self.leader, None)

    def list_keys(self, command_id: str) -> list[str]:
        return [
            key
            for key, bound_command_id in self._get_bindings(command_id).items()
            if bound_command_id == command_id
        ]

    def get_key_label(self, command_id: str) -> str:
        """Return the label of the first key of `command_id`, such as "^x a", or "" if it is unbound."""
        return "".join(map(self.format_binding, self.list_keys(command_id)[:1]))

    def format_binding(self, key: str) -> str:
        return " ".join(format_key(self.leader if part == LEADER else part) for part in key.split())

    def _get_bindings(self, command_id: str) -> dict[str, str]:
        return {CONFIRM_GROUP: self.confirm_bindings, COPY_MODE_GROUP: self.copy_mode_bindings}.get(
            _GROUPS_BY_COMMAND_ID[command_id], self.global_bindings
        )

    def _check_command_id(self, command_id: str) -> bool:
        if command_id not in COMMANDS_BY_ID:
            suggestion = get_close_matches(command_id.lower(), COMMANDS_BY_ID, n=1, cutoff=0)[0]
            self.error_messages.append(
                f"ui.keys.{command_id}: there is no such command. Did you mean {suggestion}?"
            )
        return command_id in COMMANDS_BY_ID

    def _parse_keys(self, command_id: str, keys: Sequence[str]) -> tuple[str, ...]:
        normalized_keys = []
        for raw_key in filter(str.strip, keys):
            *prefix_keys, final_key = map(_normalize_key, raw_key.split())
            if final_key is None or prefix_keys not in ([], [LEADER], [self.leader]):
                self.error_messages.append(
                    f'ui.keys.{command_id}: "{raw_key}" is not a valid key. Write "ctrl+g" or "leader g".'
                )
                return COMMANDS_BY_ID[command_id].keys
            if prefix_keys and _GROUPS_BY_COMMAND_ID[command_id] in (CONFIRM_GROUP, COPY_MODE_GROUP):
                self.error_messages.append(
                    f"ui.keys.{command_id}: the key of this command cannot follow the leader. "
                    f'Write "{final_key}".'
                )
                return COMMANDS_BY_ID[command_id].keys
            normalized_keys.append(f"{LEADER} {final_key}" if prefix_keys else final_key)
        return tuple(normalized_keys)


def _normalize_key(raw_key: str) -> str | None:
    """Return Textual's name for `raw_key`, or None if it is invalid. A single character keeps its case."""
    raw_key = raw_key.strip()
    if len(raw_key) == 1:
        return raw_key
    *modifiers, key = re.sub(r"^(\^|c-|ctrl-)", "ctrl+", raw_key.lower()).split("+")
    key = _KEY_ALIASES.get(key, key)
    is_known = (
        len(key) == 1 or key in (LEADER, "space") or any(key == textual_key.value for textual_key in Keys)
    )
    if not is_known or not _MODIFIERS.issuperset(modifiers):
        return None
    return "ctrl+@" if (modifiers, key) == (["ctrl"], "space") else "+".join([*sorted(modifiers), key])


def format_key(key: str) -> str:
    if len(key) == 1:
        return key
    *modifiers, name = key.replace("ctrl+@", "ctrl+space").split("+")
    name = _KEY_LABELS.get(name, name.capitalize() if len(name) > 1 else name)
    return (
        "".join("^" if modifier == "ctrl" else f"{modifier.capitalize()}+" for modifier in modifiers) + name
    )
