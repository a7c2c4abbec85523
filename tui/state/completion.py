"""Completion of the token at the cursor: a slash command, its argument, or an @file."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...core.protocol.slash import SLASH_COMMANDS
from .draft import TextDraft

MAX_OPTIONS = 200
FUZZY_PREFIX = "?"
_MAX_TOKEN_CHARS = 500

type NameProvider = Callable[[str], Sequence[str]]
"""Returns the skills for "/", the arguments for a command such as "/model", or the entries for "@src/".

For `FUZZY_PREFIX` and a query, it returns the project's matching paths.
"""


class CompletionOption(NamedTuple):
    """One row of the completion menu."""

    text: str  # replaces the token
    label: str
    help: str = ""
    is_runnable: bool = False  # a slash command that needs no argument


class CompletionState(NamedTuple):
    """The options for the token that starts at `start_offset` in the draft."""

    start_offset: int = 0
    options: tuple[CompletionOption, ...] = ()
    selected_index: int | None = None  # None until the user moves the selection

    def move_selection(self, delta: int) -> CompletionState:
        return self._replace(selected_index=((self.selected_index or 0) + delta) % len(self.options))

    def is_token_partial(self, draft: TextDraft) -> bool:
        """Return whether the token before the cursor is a partial command name or path with options."""
        token = draft.text[self.start_offset : draft.cursor]
        is_name = token.startswith("@") or (token.startswith("/") and self.start_offset == 0)
        if not (self.options and is_name) or len(token) < 2 or token.endswith("/"):
            return False
        if draft.text[draft.cursor : draft.cursor + 1].strip():
            return False
        return all(option.text.rstrip(" /").lower() != token.lower() for option in self.options)

    def apply_to_draft(self, draft: TextDraft) -> TextDraft:
        return draft.replace_range(
            self.start_offset, draft.cursor, self.options[self.selected_index or 0].text
        )


def compute_completion(draft: TextDraft, list_names: NameProvider) -> CompletionState:
    """Return the options for the token before the cursor of `draft`, with prefix matches first."""
    preceding_text = draft.text[max(0, draft.cursor - _MAX_TOKEN_CHARS) : draft.cursor]
    if re.fullmatch(r"/[\w-]*", preceding_text):
        token = preceding_text
        options = [
            CompletionOption(
                f"/{command.name} ",
                f"/{command.name} {command.arguments}",
                command.help,
                not command.arguments or command.arguments.startswith("["),
            )
            for command in SLASH_COMMANDS
        ]
        builtin_names = {command.name for command in SLASH_COMMANDS}
        options += [
            CompletionOption(f"/{name} ", f"/{name}", "An MCP prompt" if "__" in name else "A skill")
            for name in list_names("/")
            if name not in builtin_names
        ]
    elif match := re.search(r'(?<!\S)@(?:"([^"\n]*)|([^\s"]*))\Z', preceding_text):
        path_options = _list_path_options(match[1] or match[2] or "", list_names)
        return CompletionState(draft.cursor - len(match[0]), path_options[:MAX_OPTIONS])
    elif match := re.fullmatch(r"(/\w+) +(\S*)", preceding_text):
        token = match[2]
        options = [CompletionOption(name, name) for name in list_names(match[1].lower())]
    else:
        return CompletionState()
    lowercase_token = token.lower()
    prefix_matches = [option for option in options if option.text.lower().startswith(lowercase_token)]
    substring_matches = [
        option
        for option in options
        if lowercase_token in option.text.lower() and not option.text.lower().startswith(lowercase_token)
    ]
    return CompletionState(draft.cursor - len(token), tuple(prefix_matches + substring_matches)[:MAX_OPTIONS])


def _list_path_options(query: str, list_names: NameProvider) -> tuple[CompletionOption, ...]:
    """Return the entries that extend `query` in its own directory, followed by its fuzzy matches."""
    directory = query[: query.rfind("/") + 1]
    paths = [
        directory + name
        for name in list_names(f"@{directory}")
        if (directory + name).lower().startswith(query.lower())
    ]
    paths += [path for path in list_names(FUZZY_PREFIX + query) if path != query or not path.endswith("/")]
    return tuple(CompletionOption(_format_mention(path), path) for path in dict.fromkeys(paths))


def _format_mention(path: str) -> str:
    """Return the token for `path`, quoted if it has a space. That of a directory stays open."""
    quote = '"' if " " in path else ""
    return f"@{quote}{path}" if path.endswith("/") else f"@{quote}{path}{quote} "
