"""Detection of a file's text encoding, and decoding that can be reversed byte for byte."""

import codecs
import re
from contextlib import suppress
from typing import NamedTuple

lazy import charset_normalizer

_MAX_SAMPLE_BYTES = 1 << 16
# UTF-32LE precedes UTF-16LE, whose BOM is a prefix of its own.
_ENCODING_BY_BOM = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_NON_LATIN_ENCODINGS = ["cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp932", "euc_jp", "gb18030"]
_NON_LATIN_ENCODINGS += ["big5", "cp949"]
_DECLARATION_PATTERN = re.compile(
    rb"""(?i)(?:^[ \t]*#.*?coding[:=]|<\?xml[^>]*encoding=|<meta[^>]*charset=)[ \t"']*([\w.-]+)""",
    re.MULTILINE,
)
_CODE_PAGE_NAME_PATTERN = re.compile(r"(iso8859|cp12|koi8|mac|shift_jis|cp9|euc|gb|big5)[\w-]*")


class TextEncoding(NamedTuple):
    """A codec and its BOM. Bytes that the codec rejects are decoded to lone surrogates, and encoded back."""

    name: str = "utf-8"
    bom: bytes = b""

    @property
    def is_ascii_compatible(self) -> bool:
        return not self.name.startswith(("utf-16", "utf-32"))

    def decode_bytes(self, data: bytes) -> str:
        """Decode `data` without its BOM. An incomplete final code unit of UTF-16 or UTF-32 is omitted."""
        decoder = codecs.getincrementaldecoder(self.name)(self._error_handler)
        return decoder.decode(data.removeprefix(self.bom), final=self.is_ascii_compatible)

    def encode_text(self, text: str) -> bytes:
        """Encode `text` with the BOM. Raise `UnicodeEncodeError` for a character that the codec lacks."""
        return self.bom + text.encode(self.name, self._error_handler)

    @property
    def _error_handler(self) -> str:
        return "surrogateescape" if self.is_ascii_compatible else "surrogatepass"


def detect_encoding(data: bytes) -> TextEncoding | None:
    """Return the encoding of `data`, which is a file or its head, or None if it is not text."""
    for bom, name in _ENCODING_BY_BOM.items():
        if data.startswith(bom):
            return _require_text(TextEncoding(name, bom), data)
    if b"\0" in data:
        return _detect_utf16(data)
    if data.isascii():
        return _find_declared_encoding(data) or TextEncoding()
    text, consumed_bytes = codecs.utf_8_decode(data, "surrogateescape", False)
    invalid_count = len(text) - len(text.encode(errors="ignore").decode())
    multibyte_count = len(text) - len(text.encode("ascii", "ignore")) - invalid_count
    # Code pages rarely form valid sequences by chance, so UTF-8 with a few stray bytes is still UTF-8.
    if multibyte_count >= max(1, 2 * invalid_count) or (
        consumed_bytes >= _MAX_SAMPLE_BYTES and not invalid_count
    ):
        return TextEncoding()
    return _find_declared_encoding(data) or _detect_code_page(data)


def decode_text(data: bytes) -> str:
    """Return the text in `data` with LF line endings and U+FFFD for invalid bytes, or "" if it is binary."""
    encoding = detect_encoding(data)
    text = replace_surrogates(encoding.decode_bytes(data)) if encoding else ""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def replace_surrogates(text: str) -> str:
    """Return `text` with U+FFFD in place of each byte that `TextEncoding.decode_bytes` could not decode."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def _require_text(encoding: TextEncoding, data: bytes) -> TextEncoding | None:
    with suppress(UnicodeDecodeError):
        if "\0" not in encoding.decode_bytes(data):
            return encoding
    return None


def _detect_utf16(data: bytes) -> TextEncoding | None:
    """Recognize UTF-16 without a BOM, in which most characters are ASCII and none is a control character."""
    for name in ("utf-16-le", "utf-16-be"):
        sample = data[:_MAX_SAMPLE_BYTES].decode(name, "replace")
        is_mostly_ascii = len(sample.encode("ascii", "ignore")) * 2 > len(sample)
        if is_mostly_ascii and not re.search("[\0-\x08\x0e-\x1a]", sample):
            return _require_text(TextEncoding(name), data)
    return None


def _find_declared_encoding(data: bytes) -> TextEncoding | None:
    """Return the code page that a Python, XML or HTML declaration at the start of `data` names."""
    if match := _DECLARATION_PATTERN.search(data[:300]):
        with suppress(LookupError):
            if _CODE_PAGE_NAME_PATTERN.fullmatch(name := codecs.lookup(match[1].decode()).name):
                return TextEncoding(name)
    return None


def _detect_code_page(data: bytes) -> TextEncoding:
    """Return Windows-1252, unless most non-ASCII bytes form whole words, as in Cyrillic or CJK text."""
    first_match = re.search(rb"[\x80-\xff]", data)
    assert first_match
    sample = b"".join(data[first_match.start() :][:_MAX_SAMPLE_BYTES].splitlines(keepends=True)[:500])
    run_lengths = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    if sum(length for length in run_lengths if length > 2) * 2 > sum(run_lengths) > 7 and (
        best_match := charset_normalizer.from_bytes(sample, cp_isolation=_NON_LATIN_ENCODINGS).best()
    ):
        return TextEncoding(best_match.encoding)
    return TextEncoding("cp1252")
