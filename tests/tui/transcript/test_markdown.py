import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from muntin.core.protocol.events import AssistantMessageEvent
from muntin.tui.transcript.markdown import MarkdownDocument
from tests.tui.text.untrusted_text import generate_chunked_text, property_settings
from tests.tui.transcript.harness import FakeSessionLog, get_row_text

LONG_BLOCK_BUILDERS = {
    "fence": lambda n: "- in a list\n  ```python\n" + "".join(f"  x{i} = f({i}, 'a')\n" for i in range(n)),
    "list": lambda n: "- top\n" + "".join(f"  - item **{i}**\n" for i in range(n)),
    "paragraph": lambda n: "one *endless* line of words. " * n,
    "table": lambda n: (
        "|h" * 12 + "|\n" + "|-" * 12 + "|\n" + "".join(f"|{i}" * 12 + "|\n" for i in range(n))
    ),
}


def render_streamed(chunks, width):
    """Render after each of `chunks`, as a pane does."""
    document = MarkdownDocument([])
    for chunk in chunks:
        document.feed_chunk(chunk)
        for line in document.lines[-3:]:
            line.get_rows(width)
    document.feed_chunk("", is_last=True)
    return [row for line in document.lines for row in line.get_rows(width)]


def render_unchunked(text, width):
    document = MarkdownDocument([])
    document.feed_chunk(text, is_last=True)
    return [row for line in document.lines for row in line.get_rows(width)]


def render_text_rows(text, width=30):
    return [get_row_text(row) for row in render_unchunked(text, width)]


def split_into_chunks(text, chunk_size):
    return [text[start : start + chunk_size] for start in range(0, len(text), chunk_size)]


@property_settings
@given(generate_chunked_text(), st.integers(4, 60))
def test_streamed_markdown_matches_unchunked_render_and_fits_width(chunks, width):
    rows = render_unchunked("".join(chunks), width)
    assert render_streamed(chunks, width) == render_streamed("".join(chunks), width) == rows
    assert all(cell_len(get_row_text(row)) <= width for row in rows)


@pytest.mark.parametrize("block_kind", LONG_BLOCK_BUILDERS)
def test_streamed_long_block_matches_unchunked_render_at_linear_cost(block_kind):
    def count_streaming_calls(text):
        call_count = 0

        def count_call(*_):
            nonlocal call_count
            call_count += 1

        chunks = split_into_chunks(text, 97)
        assert render_streamed(chunks, 80) == render_unchunked(text, 80)
        sys.setprofile(count_call)
        render_streamed(chunks, 80)
        sys.setprofile(None)
        return call_count

    assert count_streaming_calls(LONG_BLOCK_BUILDERS[block_kind](600)) < 5 * count_streaming_calls(
        LONG_BLOCK_BUILDERS[block_kind](150)
    )


@pytest.mark.parametrize(
    ("markdown", "expected_rows"),
    [
        ("# Title #\n\n\n\n*a* **b** `c*d` 2 * 3 &amp;\n", ["Title", "", "a b c*d 2 * 3 &"]),
        ("[docs](http://a.b) <http://c>", ["docs (http://a.b) http://c"]),
        ("<b>[red]x[/red]</b>", ["<b>[red]x[/red]</b>"]),
        ("- one two three four five six seven\n\t- b", ["• one two three four five six", "  seven", "  ◦ b"]),
        ("9. a\n  - b\n\n   more\n10. c", ["9. a", "• b", "", "more", "10. c"]),
        ("1. a\n1. b\n1. c", ["1. a", "2. b", "3. c"]),
        ("- a\n  ```\n  code\n- b\n\n*c*", ["• a", "", "   code", "• b", "", "c"]),
        ("> a\nlazy\n\n- b\nlazy", ["▎ a", "▎ lazy", "", "• b", "  lazy"]),
        ("*one\ntwo* `a\nb`", ["one", "two a b"]),
        ("a\\\nb  \nc", ["a", "b", "c"]),
        ("[docs][1]\n\n[1]: http://a.b", ["docs (http://a.b)"]),
        ("-\n- b", ["•", "• b"]),
        ("__init__.py __bold__ a.__x__", ["__init__.py bold a.__x__"]),
        ("a|b\n-|-\n1|2\n---", ["a │ b", "──┼──", "1 │ 2", "─" * 30]),
        ("> a\n>\n> - b\n\nc", ["▎ a", "▎", "▎ • b", "", "c"]),
        (
            "1. a\n   ```sh\n   # b\n\n     c\n   ```\nd",
            ["1. a", "    sh", "    # b", "", "      c", "", "d"],
        ),
        ("````\n```\n````\n* * *", ["", " ```", "", "─" * 30]),
        ("One\n===\n- two\n  ---\nc\n\n---", ["One", "• two", "c", "", "─" * 30]),
        ("a\n\n    *code*", ["a", "", " *code*"]),
        ("a|b\n-|-:\n漢字|`1\\|2`\nx", ["a    │   b", "─────┼────", "漢字 │ 1|2", "x"]),
        ("漢" * 15 + "。字", ["漢" * 14, "漢。字"]),
        ("👩‍👩‍👧" * 16, ["👩‍👩‍👧" * 15, "👩‍👩‍👧"]),
    ],
)
def test_markdown_renders_expected_rows(markdown, expected_rows):
    assert render_text_rows(markdown) == expected_rows


def test_text_nested_beyond_parser_limit_stays_visible():
    assert "deep" in "".join(render_text_rows("> " * 200 + "deep", 1000))


def test_unfinished_text_has_same_rows_as_finished_text():
    text = "# Title\n\nSome *text*\nmore\n\n- a\n  - b\n\n1. c\n\n> d\n\n```py\nx = 1\n```\n\na|b\n-|-\n1|2\n"
    document = MarkdownDocument([])
    document.feed_chunk(text)
    assert [row for line in document.lines for row in line.get_rows(30)] == render_unchunked(text, 30)


def test_wide_table_wraps_cells_then_falls_back_to_records():
    table = "|id|words|\n|-|-|\n|1|one two three four|"
    assert render_text_rows(table, 15)[2:] == ["1  │ one two", "   │ three four"]
    assert render_text_rows(table, 12)[2:6] == ["id: 1", "words: one", "two three", "four"]


def test_setext_heading_renders_like_atx_heading():
    assert render_unchunked("One\n===\nTwo\n---", 30) == render_unchunked("# One\n## Two", 30)


def test_code_highlighting_spans_multiline_string():
    rows = render_unchunked('```py\nif x:\n    """a\n    if\n    """\n```', 30)
    assert rows[1].spans[0] == ("if ", "keyword")
    assert rows[3].spans == (("    if", "string"),)


def test_long_paragraph_wraps_without_losing_text():
    assert (
        " ".join(render_text_rows(LONG_BLOCK_BUILDERS["paragraph"](400))).split()
        == ["one", "endless", "line", "of", "words."] * 400
    )


def test_last_reply_and_code_blocks_return_source_text():
    reply = "Run:\n\n- this\n  ```make\n  all:\n  \techo " + "x" * 5000 + "\n  ```\n```\nb\n```"
    transcript = FakeSessionLog(
        AssistantMessageEvent("m", reply), AssistantMessageEvent("m", thinking="hm")
    ).transcript
    assert transcript.last_reply == reply
    assert transcript.list_code_blocks() == [("make", "all:\n\techo " + "x" * 5000), ("", "b")]
