"""Explain a TOML syntax error by the likely cause on its line."""

import re
import unicodedata
from tomllib import TOMLDecodeError

_HINT_BY_LINE_PATTERN = frozendict(
    {
        r"^\s*(```|~~~)": "That line is a Markdown code fence. Remove it, and the closing one.",
        r"^(<{7}|={7}|>{7})": "That line is a merge conflict marker. Resolve the conflict.",
        r"^\s*(//|;)": "A comment starts with #.",
        r"^\s*\{": "The text looks like JSON. Write key = value, under a [table] header.",
        r"^\s*[\w.\"-]+\s*:": "Write key = value, with = in place of the colon.",
        r"=\s*\[?\s*\"[^\"]*\\[^\\\"]": "A backslash starts an escape in double quotes. Use single quotes.",
        r"=\s*(True|False|TRUE|FALSE)\s*(#|$)": "Write true and false in lowercase.",
        r"=\s*\d+,\d+\s*(#|$)": "Write a number with a decimal point, and no comma.",
        r"=\s*(?!(true|false|[\d._+-]+)\s*(#|$))[^\s\"'\[{]": "Put a text value in double quotes.",
    }
)


def describe_syntax_error(error: TOMLDecodeError) -> str:
    """Format `error` with its position and its likely cause. No value is quoted, as it may be secret."""
    line = error.doc.split("\n")[error.lineno - 1]
    hint = _describe_character(error.doc[error.pos : error.pos + 1]) or _find_line_hint(line)
    return f"{error}. {hint}".strip()


def _describe_character(character: str) -> str:
    """Return a hint if `character` looks like TOML syntax, or is invisible, but is not ASCII."""
    if character == "\0":
        return "The file has NUL bytes: a crash damaged it, or it was saved as UTF-16."
    if character.isascii():
        return ""
    name = f"U+{ord(character):04X} {unicodedata.name(character, 'control character').lower()}"
    category = unicodedata.category(character)
    if category[0] in "ZC":
        return f"The character there is invisible ({name}). Delete it, or type a plain space."
    if category in ("Pi", "Pf") or character == "„":
        return f'The character there is a typographic quote ({name}). Type a plain ".'
    return f"The character there is not ASCII ({name}). Retype it, or put it in double quotes."


def _find_line_hint(line: str) -> str:
    return next((hint for pattern, hint in _HINT_BY_LINE_PATTERN.items() if re.search(pattern, line)), "")
