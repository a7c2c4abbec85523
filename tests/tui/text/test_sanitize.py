import re

import pytest
from hypothesis import given

from muntin.core.protocol.escape import escape_invisible
from muntin.tui.text.glyphs import ASCII_GLYPHS, UNICODE_GLYPHS, select_glyphs
from muntin.tui.text.sanitize import StreamSanitizer, sanitize_text, truncate_line
from tests.tui.text.untrusted_text import (
    UNSAFE_CHARACTER_PATTERN,
    generate_chunked_text,
    property_settings,
    untrusted_texts,
)


@pytest.mark.parametrize(
    ("raw_text", "expected"),
    [
        ("\x1b[1;31mred\x1b[0m", "red"),
        ("a\x1b[?1049h\x9b2Jb", "ab"),
        ("a\x1b]52;c;eA==\x07b\x1b]0;title\x1b\\c", "abc"),
        ("a\x1b]0;never ended\nb", "a\nb"),
        ("safe\rrm\r\nnext\tcell", "safe\nrm\nnext\tcell"),
        ("gpj.\u202eexe\ud800", "gpj.exe\ufffd"),
        ("漢字 👩‍👩‍👧 [b]", "漢字 👩‍👩‍👧 [b]"),
    ],
)
def test_sanitizer_strips_control_sequences_from_whole_and_streamed_text(raw_text, expected):
    assert sanitize_text(raw_text) == expected
    assert "".join(map(StreamSanitizer().sanitize_chunk, raw_text)) == expected


@property_settings
@given(generate_chunked_text())
def test_sanitizer_output_is_independent_of_chunking(chunks):
    sanitized = "".join(map(StreamSanitizer().sanitize_chunk, chunks))
    assert sanitized == sanitize_text("".join(chunks))
    assert not UNSAFE_CHARACTER_PATTERN.search(sanitized)


def test_sanitizer_limits_length_of_unterminated_sequence():
    assert sanitize_text("\x1b]" + "x" * 5000 + " the rest").endswith("x the rest")


@property_settings
@given(untrusted_texts)
def test_truncate_line_returns_one_sanitized_line_within_limit(text):
    title = truncate_line(text, 20)
    assert len(title) <= 20
    assert not UNSAFE_CHARACTER_PATTERN.search(title)
    assert "\n" not in title


@property_settings
@given(untrusted_texts)
def test_control_character_escaping_is_reversible(text):
    escaped = escape_invisible(text)
    assert not UNSAFE_CHARACTER_PATTERN.search(escaped)
    assert re.sub(r"<U\+(\w+)>", lambda match: chr(int(match[1], 16)), escaped) == text


def test_escaping_shows_invisible_characters_as_code_points():
    assert escape_invisible("rm\u200b\u00a0é\U000e0041\ufe0f") == "rm<U+200B><U+00A0>é<U+E0041><U+FE0F>"


def test_non_utf8_locale_selects_ascii_glyphs():
    assert select_glyphs({"LANG": "en_GB.utf8"}) == select_glyphs({}) == UNICODE_GLYPHS
    assert (
        select_glyphs({"LC_ALL": "C", "LANG": "C.UTF-8"})
        == select_glyphs({"MUNTIN_ASCII": "1"})
        == ASCII_GLYPHS
    )
    assert "".join(ASCII_GLYPHS).isascii()
