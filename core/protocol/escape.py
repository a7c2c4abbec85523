"""Escape a confirm's text for display in any client, so that no character is hidden."""

import re

_NON_ASCII_OR_CONTROL_PATTERN = re.compile(r"[^\n\t -~]")
_INVISIBLE_PATTERN = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def escape_invisible(text: str) -> str:
    """Replace each invisible character in `text` with its code point, such as <U+001B>."""
    return _NON_ASCII_OR_CONTROL_PATTERN.sub(_escape_match, text)


def _escape_match(match: re.Match[str]) -> str:
    is_visible = match[0].isprintable() and not _INVISIBLE_PATTERN.match(match[0])
    return match[0] if is_visible else f"<U+{ord(match[0]):04X}>"
