"""Sanitize untrusted text for a terminal.

All text from a model, tool, web page or sender passes through here.
"""

import re

# Each alternative also matches its own prefixes, so a truncated sequence is removed too. The length bounds
# and the line end prevent an unterminated sequence from consuming the text after it.
_ESCAPE_SEQUENCE = re.compile(
    r"(?:\x1b\[|\x9b)[ -?]{0,256}[@-~]?"
    r"|(?:\x1b[]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x9c\r\n]{0,4096}"
    r"|\x1b[ -/]{0,8}[0-~]?"
)
_CONTROL_CHARACTER = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]"
)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_LINE_END = re.compile(r"\r\n?|[\u2028\u2029]")


class StreamSanitizer:
    """Sanitizes a stream. For any chunk boundaries, the joined output equals `sanitize_text` of the input."""

    def __init__(self) -> None:
        self._partial_sequence = ""  # the escape sequence at the end of the last chunk, which may continue
        self._follows_carriage_return = False

    def sanitize_chunk(self, chunk: str) -> str:
        text, self._partial_sequence = self._partial_sequence + chunk, ""
        text = _CONTROL_CHARACTER.sub("", _ESCAPE_SEQUENCE.sub(self._strip_sequence, text))
        if not text:
            return ""
        is_split_crlf = self._follows_carriage_return and text[0] == "\n"
        self._follows_carriage_return = text[-1] == "\r"
        return _SURROGATE.sub("\ufffd", _LINE_END.sub("\n", text[1:] if is_split_crlf else text))

    def _strip_sequence(self, sequence_match: re.Match[str]) -> str:
        if sequence_match.end() == len(sequence_match.string):
            self._partial_sequence = sequence_match[0]
        return ""


def sanitize_text(text: str) -> str:
    """Remove escape sequences, bidi overrides and control characters, except newline and tab, from `text`.

    A carriage return becomes a newline, so that no text can overwrite earlier text.
    """
    return StreamSanitizer().sanitize_chunk(text)


def truncate_line(text: str, max_chars: int = 200) -> str:
    """Sanitize `text` into a single line of at most `max_chars`, for titles, lists and toasts."""
    line = " ".join(sanitize_text(text[: max_chars + 10_000]).split())
    return line if len(line) <= max_chars else line[: max(max_chars - 3, 0)] + "..."[:max_chars]
