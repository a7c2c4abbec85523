"""Which confirm, if any, a draft answers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...core.protocol.slash import parse_slash_command
from ...core.protocol.views import QUESTION_TOOL_NAME, Confirm

_COMMAND_IDS_BY_WORD = frozendict(yes="once", no="deny")


class ComposerAnswer(NamedTuple):
    """A draft that reads as an answer. `confirm` is None if it is unclear which confirm it is for."""

    confirm: Confirm | None
    command_id: str
    note: str = ""


class DraftOrigin(NamedTuple):
    """The state of the screen at the input that started a draft."""

    seen_confirm_ids: frozenset[str] = frozenset()  # the cards that were readable
    had_confirm: bool = False  # a confirm was open, on screen or not
    is_typed: bool = False  # false for pasted, recalled or restored text


def find_composer_answer(
    text: str,
    session_key: str,
    open_confirms: Sequence[Confirm],
    origin: DraftOrigin,
    command_ids_by_key: Mapping[str, str],
) -> ComposerAnswer | None:
    """Return the answer that `text` gives in the composer of `session_key`, or None if it is a message.

    Only a confirm in `origin.seen_confirm_ids` is answered. A question of `session_key` takes any text. Any
    other confirm takes only typed text: its keys, and in its own pane also "yes" and "no".
    """
    text = text.strip()
    seen_confirms = [confirm for confirm in open_confirms if confirm.id in origin.seen_confirm_ids]
    focused_confirm = next((confirm for confirm in seen_confirms if confirm.session == session_key), None)
    if focused_confirm and focused_confirm.tool == QUESTION_TOOL_NAME:
        is_command = parse_slash_command(text) or text.startswith("!")
        return ComposerAnswer(focused_confirm, "once", text) if text and not is_command else None
    key_command_id = command_ids_by_key.get(text) or command_ids_by_key.get(text.lower())
    command_id = key_command_id or _COMMAND_IDS_BY_WORD.get(text.lower())
    if not (origin.is_typed and origin.had_confirm and command_id):
        return None
    if focused_confirm:
        return ComposerAnswer(focused_confirm, command_id)
    # "A" also answers a model's "A or B?", so it grants nothing permanent to another pane.
    is_unambiguous = key_command_id not in (None, "always") and len(seen_confirms) == 1
    if is_unambiguous and seen_confirms[0].tool != QUESTION_TOOL_NAME:
        return ComposerAnswer(seen_confirms[0], command_id)
    return ComposerAnswer(None, command_id)
