"""Splits terminal input into whole sequences before Textual's parser decodes them.

On its own, that parser raises on kitty's alternate key codes, types unknown or long sequences as text, and
waits forever for the end of a paste.
"""

import re
import sys
from collections.abc import Iterator

from textual import constants
from textual._parser import Parser
from textual._xterm_parser import BRACKETED_PASTE_END, BRACKETED_PASTE_START, XTermParser
from textual.events import Key, Paste
from textual.message import Message

PASTE_TIMEOUT_SECONDS = 2.0
_ESC = "\x1b"
_MAX_DECODED_CHARS = 32  # Textual's limit for one sequence
_SHIFT_BIT, _COMMAND_MODIFIER_BITS = 0b1, 0b111110  # the latter are alt, ctrl, super, hyper and meta
_KEY_RELEASE_EVENT = "3"

_COMPLETE_SEQUENCE = re.compile(
    r"\x1b\[(?:M[^\x1b]{3}|\[[A-E]|\d+\$|[0-?]*[ -/]*[@-~])"  # X10 mouse, Linux console, rxvt, CSI
    r"|\x1bO\d?[@-~]"
    r"|\x1b[]P_][^\x07\x1b]*(?:\x07|\x1b\\)"
)
_SEQUENCE_PREFIX = re.compile(r"\x1b(?:\[(?:\[|[0-?]*[ -/]*)|O\d?)?")
_KITTY_KEY = re.compile(
    r"\x1b\[(?P<code>\d{0,7})(?::\d*(?::(?P<base_code>\d{0,7}))?)?"
    r"(?:;(?P<modifiers>\d{0,3})(?::(?P<event>\d))?(?:;(?P<text>[\d:]*))?)?(?P<final>[u~A-HPQS])"
)
# For terminals that report no base layout key.
_LATIN_KEYS_BY_CYRILLIC = frozendict(
    zip("йцукенгшщзфывапролдячсмитьі", "qwertyuiopasdfghjklzxcvbnms", strict=True)
)


class LayoutKey(Key):
    """A key that types a non-Latin character. `latin_character` is the same key on a US layout."""

    latin_character = ""


class InputParser:
    """Converts terminal input to messages.

    No input can stop it: each sequence is decoded in isolation, one that is unknown or malformed is
    discarded whole, and an incomplete one ends at `flush_pending_input`.
    """

    def __init__(self) -> None:
        self._decoder = XTermParser()
        self._pending_text = ""
        self._paste_chunks: list[str] | None = None  # None outside a bracketed paste

    @property
    def timeout_seconds(self) -> float | None:
        """The idle time after which `flush_pending_input` must be called, or None if nothing is pending."""
        if self._paste_chunks is not None:
            return PASTE_TIMEOUT_SECONDS
        return constants.ESCAPE_DELAY if self._pending_text else None

    def parse_input(self, text: str) -> list[Message]:
        """Return the messages that `text` completes."""
        messages: list[Message] = []
        if self._pending_text == _ESC and self._paste_chunks is None and text[:1] not in "[O":
            messages += self.flush_pending_input()  # Alt sends ESC and its key in one write
        text, self._pending_text, offset = self._pending_text + text, "", 0
        while offset < len(text):
            if self._paste_chunks is None:
                offset = self._parse_token(text, offset, messages)
            elif (end := text.find(BRACKETED_PASTE_END, offset)) >= 0:
                self._paste_chunks.append(text[offset:end])
                messages += self.flush_pending_input()
                offset = end + len(BRACKETED_PASTE_END)
            else:
                end = max(offset, len(text) - len(BRACKETED_PASTE_END))  # the end marker may be split
                self._paste_chunks.append(text[offset:end])
                self._pending_text = text[end:]
                break
        return messages

    def flush_pending_input(self) -> list[Message]:
        """End the incomplete paste or sequence, and return its messages."""
        text, self._pending_text = self._pending_text, ""
        paste_chunks, self._paste_chunks = self._paste_chunks, None
        if paste_chunks is not None:
            return [Paste("".join(paste_chunks) + text)]
        if text == _ESC:
            return [Key("escape", _ESC)]
        return self._decode_alt_key(text[1]) if len(text) == 2 else []

    def _parse_token(self, text: str, offset: int, messages: list[Message]) -> int:
        """Append the messages of the token at `offset` in `text` to `messages`, and return its end offset."""
        if text[offset] != _ESC:
            messages += self._decode_sequence(text[offset])
            return offset + 1
        if match := _COMPLETE_SEQUENCE.match(text, offset):
            if match[0] == BRACKETED_PASTE_START:
                self._paste_chunks = []
            elif kitty_match := _KITTY_KEY.fullmatch(match[0]):
                messages += self._decode_kitty_key(kitty_match)
            else:
                messages += self._decode_sequence(match[0])
            return match.end()
        end = prefix.end() if (prefix := _SEQUENCE_PREFIX.match(text, offset)) else offset
        if end == len(text):
            self._pending_text = text[offset:]
        elif end > offset + 2:
            pass  # a truncated sequence
        elif text[offset + 1] == _ESC:
            messages.append(Key("escape", _ESC))
        else:
            messages += self._decode_alt_key(text[offset + 1])
            return offset + 2
        return end

    def _decode_alt_key(self, character: str) -> list[Message]:
        return self._decode_sequence(_ESC + character) or [
            Key(f"alt+{key.key}", key.character if key.is_printable else None)
            for key in self._decode_sequence(character)
            if isinstance(key, Key)
        ]

    def _decode_kitty_key(self, match: re.Match[str]) -> Iterator[Message]:
        """Decode a key. With a modifier other than shift, a non-Latin key acts as its US layout key."""
        if match["event"] == _KEY_RELEASE_EVENT:
            return
        if match["final"] != "u" and ":" not in match[0]:
            yield from self._decode_sequence(match[0])
            return
        code, modifiers = int(match["code"] or 1), match["modifiers"] or ""
        modifier_bits = max(0, int(modifiers or 1) - 1)
        latin_character = _find_latin_character(code, int(match["base_code"] or 0))
        if latin_character and modifier_bits & _COMMAND_MODIFIER_BITS:
            yield from self._decode_sequence(f"\x1b[{ord(latin_character)};{modifiers}u")
            return
        for text_code in (match["text"] or "").split(":"):
            parameters = f"{code};{modifiers};{text_code}".rstrip(";")
            for key in self._decode_sequence(f"\x1b[{parameters}{match['final']}"):
                if latin_character and isinstance(key, Key):
                    key = LayoutKey(key.key, key.character)
                    key.latin_character = (
                        latin_character.upper() if modifier_bits & _SHIFT_BIT else latin_character
                    )
                yield key

    def _decode_sequence(self, sequence: str) -> list[Message]:
        """Return the messages of one whole `sequence`, and leave the decoder in its initial state."""
        if len(sequence) > _MAX_DECODED_CHARS:
            return []
        try:
            messages = list(self._decoder.feed(sequence))
        except ValueError, ArithmeticError:
            messages = []
        if sequence[0] == _ESC:
            Parser.__init__(self._decoder)  # restarts its generator, and keeps its mouse state
        return messages


def _find_latin_character(code: int, base_code: int) -> str:
    """Return the US layout character of the key `code`, or "" if `code` is ASCII or has none."""
    if not 0x7F < code <= sys.maxunicode:
        return ""
    return chr(base_code) if 0x20 < base_code < 0x7F else _LATIN_KEYS_BY_CYRILLIC.get(chr(code), "")
