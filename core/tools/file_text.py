"""Conversion between a file's bytes and the text that the model sees.

A change keeps all else about a file: its encoding, BOM, line endings, undecodable bytes and secret values.
Where that is impossible, it raises `MuntinError` with the cause.
"""

import re
from collections import defaultdict, deque
from functools import cached_property

from ..errors import MuntinError
from ..execution.secret_masks import SecretMasker
from ..text_encoding import TextEncoding, detect_encoding, replace_surrogates


def detect_line_ending(text: str) -> str:
    """Return the most common line ending of `text`. CR counts only if there is no LF."""
    line_feed_count = text.count("\n")
    if not line_feed_count:
        return "\r" if "\r" in text else "\n"
    return "\r\n" if text.count("\r\n") * 2 > line_feed_count else "\n"


def convert_line_endings(text: str, line_ending: str) -> str:
    """Return `text` with `line_ending`. For LF it is unchanged, since an explicit CR is intended."""
    return text if line_ending == "\n" else text.replace("\r\n", "\n").replace("\n", line_ending)


def split_lines(text: str) -> list[str]:
    """Split `text` into lines with their endings. Unlike in `str.splitlines`, a form feed ends no line."""
    return re.findall(r"[^\n]*\n|[^\n]+" if "\n" in text else r"[^\r]*\r|[^\r]+", text)


class FileText:
    """The decoded content `data` of the file `path`, whose secrets `masker` hides."""

    def __init__(self, path: str, data: bytes, masker: SecretMasker) -> None:
        self.path = path
        self.masker = masker
        self._data = data
        detected_encoding = detect_encoding(data)
        self.is_binary = detected_encoding is None
        self.encoding = detected_encoding or TextEncoding()
        self.text = self.encoding.decode_bytes(data)

    @cached_property
    def displayed_text(self) -> str:
        return self.format_for_model(self.text)

    def format_for_model(self, text: str) -> str:
        return replace_surrogates(self.masker.mask_text(text))

    def restore_content(self, content: str) -> str:
        """Convert `content`, a new version of `displayed_text`, to the text to store."""
        if self.encoding.bom:
            content = content.removeprefix("\ufeff")
        if self.displayed_text == self.text and "\r" not in self.text:
            return content
        original_lines: defaultdict[str, deque[str]] = defaultdict(deque)
        for line in split_lines(self.text):
            original_lines[self.format_for_model(line).rstrip("\r\n")].append(line)
        line_ending, lines = detect_line_ending(self.text), []
        for line in split_lines(content):
            body = line.rstrip("\r\n")
            ending = convert_line_endings(line[len(body) :], line_ending)
            if originals := original_lines.get(body):
                original_line = originals.popleft()
                original_body = original_line.rstrip("\r\n")
                lines.append(original_body + (ending and (original_line[len(original_body) :] or ending)))
            else:
                lines.append(self.restore_fragment(body) + ending)
        return "".join(lines)

    def restore_fragment(self, fragment: str) -> str:
        """Return the new text `fragment`, with the values of the secrets that this file already contains."""
        if "\ufffd" in fragment and self._has_undecodable_bytes:
            raise MuntinError(
                f"{self.path} has bytes that are invalid in {self.encoding.name}, and U+FFFD would "
                "replace them. Use edit on the text around them."
            )
        for placeholder in self.value_by_placeholder:
            if placeholder in fragment and placeholder in self.text:
                raise MuntinError(
                    f"{self.path} has both a secret that is shown as {placeholder} and that literal text, so "
                    "it is unclear which is meant. Use edit on the text around it."
                )
        return self.unmask_text(fragment)

    def unmask_text(self, text: str) -> str:
        values = self.value_by_placeholder
        return (
            re.sub("|".join(map(re.escape, values)), lambda match: values[match[0]], text) if values else text
        )

    def encode_text(self, text: str) -> bytes:
        """Encode `text`, a new version of this file."""
        try:
            is_reversible = self.encoding.encode_text(self.text) == self._data
            data = self.encoding.encode_text(text)
        except UnicodeEncodeError as error:
            raise MuntinError(
                f"{self.path} is encoded in {self.encoding.name}, which has no "
                f"{error.object[error.start]!r}. Leave it out, or convert the file with iconv first."
            ) from None
        if not is_reversible:
            raise MuntinError(
                f"{self.path} is not valid {self.encoding.name}, so other bytes would change too."
            )
        return data

    @cached_property
    def _has_undecodable_bytes(self) -> bool:
        return replace_surrogates(self.text) != self.text

    @cached_property
    def value_by_placeholder(self) -> dict[str, str]:
        # Only this file's secrets, or the model could copy any secret into a file by naming it.
        return {
            placeholder: self.text[start:end]
            for start, end, placeholder in self.masker.iter_occurrences(self.text)
        }
