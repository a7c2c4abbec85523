"""Replacement of secret values by placeholders, in streams and in text."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

_WIDE_ENCODINGS = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")


class PrefixedSecret(NamedTuple):
    """A secret such as `postgres`, which is too common a word to be masked except after one of `prefixes`."""

    prefixes: tuple[str, ...]
    value: str


class WordSecret(NamedTuple):
    """A secret so short that it is masked only where it is not part of a longer word."""

    value: str


type Secret = str | PrefixedSecret | WordSecret
type SecretsByName = Mapping[str, Secret]


class SecretOccurrence(NamedTuple):
    start: int
    end: int
    placeholder: str


class _ByteMatcher(NamedTuple):
    pattern: re.Pattern[bytes]
    replacement_by_secret: dict[bytes, bytes]
    words: frozenset[bytes]  # the secrets whose match depends on the adjacent bytes


class SecretMasker:
    """Replaces each secret with its name in brackets, even if the secret spans several chunks."""

    def __init__(self, secrets: SecretsByName) -> None:
        self._parts_by_text: dict[str, tuple[str, str]] = {}  # the prefix and the placeholder
        for name, secret in secrets.items():
            value = secret if isinstance(secret, str) else secret.value
            prefixes = secret.prefixes if isinstance(secret, PrefixedSecret) else ("",)
            for prefix in prefixes if value else ():
                self._parts_by_text.setdefault(prefix + value, (prefix, f"[{name}]"))
        self._words = {
            secret.value
            for secret in secrets.values()
            if isinstance(secret, WordSecret) and secret.value not in secrets.values()
        }
        self._pending_bytes = self._previous_byte = b""
        self._has_nul_byte = False

    def iter_occurrences(self, text: str) -> Iterator[SecretOccurrence]:
        """Yield the range of each secret value in `text`."""
        for match in self._text_pattern.finditer(text) if self._parts_by_text else ():
            prefix, placeholder = self._parts_by_text[match[0]]
            yield SecretOccurrence(match.start() + len(prefix), match.end(), placeholder)

    def mask_text(self, text: str) -> str:
        if not self._parts_by_text:
            return text
        if "\0" in text:  # possibly UTF-16 or UTF-32 that was decoded as UTF-8
            return self.mask_bytes(text.encode(errors="replace")).decode(errors="replace")
        return self._text_pattern.sub(lambda match: "".join(self._parts_by_text[match[0]]), text)

    def mask_bytes(self, data: bytes) -> bytes:
        """Return the complete content `data` masked. It may be UTF-8, Windows-1252, UTF-16 or UTF-32."""
        if not self._parts_by_text:
            return data
        matcher = self._wide_matcher if b"\0" in data else self._narrow_matcher
        return matcher.pattern.sub(lambda match: matcher.replacement_by_secret[match[0]], data)

    def mask_chunk(self, data: bytes, final: bool = False) -> bytes:
        """Return `data` masked. Unless `final` is set, buffer a suffix that may be the start of a secret."""
        if not self._parts_by_text:
            return data
        self._has_nul_byte = self._has_nul_byte or b"\0" in data
        matcher = self._wide_matcher if self._has_nul_byte else self._narrow_matcher
        data = self._previous_byte + self._pending_bytes + data
        parts, consumed_offset = [], len(self._previous_byte)
        safe_offset = len(data) if final else _find_partial_secret(matcher, data, consumed_offset)
        for match in matcher.pattern.finditer(data, consumed_offset):
            if safe_offset <= match.start():
                break
            parts += [data[consumed_offset : match.start()], matcher.replacement_by_secret[match[0]]]
            consumed_offset = match.end()
            if safe_offset < consumed_offset:
                safe_offset = _find_partial_secret(matcher, data, consumed_offset)
        self._previous_byte = data[max(safe_offset - 1, 0) : safe_offset]
        self._pending_bytes = data[safe_offset:]
        return b"".join([*parts, data[consumed_offset:safe_offset]])

    @cached_property
    def _text_pattern(self) -> re.Pattern[str]:
        return re.compile(_format_pattern(set(self._parts_by_text), self._words), re.ASCII)

    @cached_property
    def _narrow_matcher(self) -> _ByteMatcher:
        return self._build_matcher()

    @cached_property
    def _wide_matcher(self) -> _ByteMatcher:
        return self._build_matcher(*_WIDE_ENCODINGS)

    def _build_matcher(self, *wide_encodings: str) -> _ByteMatcher:
        replacement_by_secret: dict[bytes, bytes] = {}
        for text, parts in self._parts_by_text.items():
            is_windows_1252 = text.encode("cp1252", "replace").decode("cp1252") == text
            for encoding in ("utf-8", *wide_encodings, *(["cp1252"] if is_windows_1252 else [])):
                replacement_by_secret.setdefault(
                    text.encode(encoding), "".join(parts).encode(encoding, "replace")
                )
        words = frozenset(word.encode() for word in self._words)
        pattern = _format_pattern(
            {secret.decode("latin-1") for secret in replacement_by_secret},
            {word.decode("latin-1") for word in words},
        )
        return _ByteMatcher(re.compile(pattern.encode("latin-1")), replacement_by_secret, words)


def _format_pattern(texts: set[str], words: set[str]) -> str:
    """Return a pattern for the longest of `texts`. Those in `words` match only between word boundaries."""
    # The lookbehind follows the literal, so that the regex engine can still skip to a possible first byte.
    return "|".join(
        re.escape(text) + (rf"(?<!\w{re.escape(text)})(?!\w)" if text in words else "")
        for text in sorted(texts, key=lambda text: (-len(text), text))
    )


def _find_partial_secret(matcher: _ByteMatcher, data: bytes, min_offset: int) -> int:
    """Return the first offset, from `min_offset`, at which a match depends on the bytes after `data`."""
    earliest_offset = len(data)
    for secret in matcher.replacement_by_secret:
        start = max(min_offset, len(data) - len(secret) + (secret not in matcher.words))
        while 0 <= (start := data.find(secret[:1], start)) < earliest_offset:
            if secret.startswith(data[start:]):
                earliest_offset = start
            start += 1
    return earliest_offset
