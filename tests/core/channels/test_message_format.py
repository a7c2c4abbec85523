import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muntin.core.channels.markdown import (
    StyledSpan,
    count_utf16_units,
    parse_spans,
    render_with_markers,
    split_spans,
)


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("**bold** *slanted* ~~gone~~ `a*b`", "*bold* _slanted_ ~gone~ `a*b`"),
        ("**all *of* it**", "*all* *_of_* *it*"),
        ("# Plan\ntext\nmore", "*Plan*\n\ntext\nmore"),
        ("- a\n  - b\n- c\n\n3. d\n4. e", "• a\n   • b\n• c\n\n3. d\n4. e"),
        ("> one\n> two", "> one\n> two"),
        ("```py\nif a < b:\n    pass\n```", "```if a < b:\n    pass```"),
        ("|k|value|\n|-|-|\n|long|1|", "```k     value\nlong  1```"),
        ("[your bank](https://example.org)", "your bank (https://example.org)"),
        ("<https://example.org> ![cat](c.png)", "https://example.org cat (c.png)"),
        ("snake_case_name <b> 2 * 3", "snake_case_name <b> 2 * 3"),
    ],
)
def test_markdown_is_rendered_with_channel_markers(markdown, expected):
    assert render_with_markers(parse_spans(markdown)) == expected


def test_split_code_block_stays_code_in_each_part():
    parts = split_spans(parse_spans("```\nline one\nline two\nline three\n```"), 20)
    assert list(map(render_with_markers, parts)) == ["```line one\nline two```", "```line three```"]


@pytest.mark.parametrize("markdown", ["> " * 2000 + "bottom", f"{'*' * 3000}bottom{'*' * 3000}"], ids=len)
def test_deeply_nested_markdown_is_sent_verbatim(markdown):
    assert parse_spans(markdown) == [StyledSpan(markdown)]


@settings(max_examples=150)
@given(st.text("ab😀 \n*_`#>-|[]()1.", max_size=120), st.integers(2, 30))
def test_split_preserves_characters_and_styles_within_limit(markdown, max_length):
    def list_styled_characters(spans):
        return [
            StyledSpan(character, span.styles)
            for span in spans
            for character in span.text
            if not character.isspace()
        ]

    original_spans = parse_spans(markdown)
    parts = split_spans(original_spans, max_length)
    assert [
        character for part in parts for character in list_styled_characters(part)
    ] == list_styled_characters(original_spans)
    assert all(
        list_styled_characters(part) and sum(count_utf16_units(span.text) for span in part) <= max_length
        for part in parts
    )
