"""Conversion of Markdown to styled spans, and their splitting and rendering for a channel."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, groupby
from typing import Literal, NamedTuple

lazy from markdown_it import MarkdownIt
lazy from markdown_it.tree import SyntaxTreeNode

SpanStyle = Literal["bold", "italic", "strikethrough", "code", "pre"]

# Markdown that exceeds either limit is sent unparsed.
MAX_NESTING_DEPTH = 40
MAX_MARKDOWN_CHARS = 100_000
_STYLE_BY_NODE_TYPE: dict[str, SpanStyle] = {
    "strong": "bold",
    "heading": "bold",
    "em": "italic",
    "s": "strikethrough",
}
_MARKER_BY_STYLE: dict[SpanStyle, str] = {"bold": "*", "italic": "_", "strikethrough": "~", "code": "`"}
_SPLIT_SEPARATORS = ("\n\n", "\n", " ")


class StyledSpan(NamedTuple):
    text: str
    styles: tuple[SpanStyle, ...] = ()


def parse_spans(markdown: str) -> list[StyledSpan]:
    """Convert `markdown` to styled spans. A link shows its URL, so its text cannot hide the target."""
    if len(markdown) > MAX_MARKDOWN_CHARS:
        return [StyledSpan(markdown)]
    tokens = _get_parser().parse(markdown)
    if any(token.level > MAX_NESTING_DEPTH for block in tokens for token in (block, *(block.children or ()))):
        return [StyledSpan(markdown)]
    spans = _render_blocks(SyntaxTreeNode(tokens).children, "", "\n\n")
    style_groups = groupby((span for span in spans if span.text), key=lambda span: span.styles)
    return [
        StyledSpan("".join(span.text for span in style_group), styles) for styles, style_group in style_groups
    ]


@cache
def _get_parser() -> MarkdownIt:
    return MarkdownIt("js-default")


def _render_blocks(nodes: Iterable[SyntaxTreeNode], indent: str, separator: str) -> Iterator[StyledSpan]:
    for index, node in enumerate(nodes):
        if index:
            yield StyledSpan(separator + indent)
        yield from _render_block(node, indent)


def _render_block(node: SyntaxTreeNode, indent: str) -> Iterator[StyledSpan]:
    match node.type:
        case "fence" | "code_block":
            yield StyledSpan(node.content.rstrip("\n"), ("pre",))
        case "table":
            yield StyledSpan(_render_table(node), ("pre",))
        case "hr":
            yield StyledSpan("———")
        case "blockquote":
            yield StyledSpan("> ")
            yield from _render_blocks(node.children, indent + "> ", "\n")
        case "bullet_list" | "ordered_list":
            yield from _render_blocks(node.children, indent, "\n")
        case "list_item":
            yield StyledSpan(f"{node.info}. " if node.info else "• ")
            yield from _render_blocks(node.children, indent + "   ", "\n")
        case _:
            yield from _render_inline(node, (), indent)


def _render_inline(node: SyntaxTreeNode, styles: tuple[SpanStyle, ...], indent: str) -> Iterator[StyledSpan]:
    if (style := _STYLE_BY_NODE_TYPE.get(node.type)) and style not in styles:
        styles = (*styles, style)
    if node.type in ("softbreak", "hardbreak"):
        yield StyledSpan("\n" + indent)
    elif node.type == "code_inline":
        yield StyledSpan(node.content, ("code",))
    elif node.type == "text":
        yield StyledSpan(node.content, styles)
    for child in node.children:
        yield from _render_inline(child, styles, indent)
    if node.type in ("link", "image") and node.markup != "autolink":
        url = node.attrs.get("href") or node.attrs.get("src")
        if url and [url] != [child.content for child in node.children]:
            yield StyledSpan(f" ({url})")


def _render_table(table: SyntaxTreeNode) -> str:
    rows = [
        ["".join(span.text for span in _render_inline(cell, (), "")) for cell in row.children]
        for section in table.children
        for row in section.children
    ]
    widths = [min(40, max(map(len, column))) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def count_utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def split_spans(spans: Sequence[StyledSpan], max_length: int) -> list[list[StyledSpan]]:
    """Split `spans` into messages of at most `max_length` UTF-16 units, preserving styles.

    A split falls on a paragraph, line or word boundary where possible.
    """
    text = "".join(span.text for span in spans)
    span_offsets = [0, *accumulate(len(span.text) for span in spans)]
    return [
        [
            StyledSpan(
                text[max(start, span_offsets[index]) : min(end, span_offsets[index + 1])], spans[index].styles
            )
            for index in range(bisect_right(span_offsets, start) - 1, bisect_right(span_offsets, end - 1))
        ]
        for start, end in _iter_chunk_ranges(text, max_length)
        if text[start:end].strip()
    ]


def _iter_chunk_ranges(text: str, max_length: int) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(text):
        candidate_chunk = (
            text[start : start + max_length]
            .encode("utf-16-le")[: 2 * max_length]
            .decode("utf-16-le", "ignore")
        )
        length, separator_length = len(candidate_chunk), 0
        if start + length < len(text):
            break_points = (
                (candidate_chunk.rfind(separator, length // 2), len(separator))
                for separator in _SPLIT_SEPARATORS
            )
            length, separator_length = next(
                (break_point for break_point in break_points if break_point[0] > 0), (length, 0)
            )
        yield start, start + length
        start += length + separator_length


def render_with_markers(spans: Sequence[StyledSpan]) -> str:
    """Render `spans` in Slack and WhatsApp markup, whose markers must adjoin text and cannot span lines."""
    return "".join(map(_render_span, spans))


def _render_span(span: StyledSpan) -> str:
    if "pre" in span.styles:
        return f"```{span.text}```"
    markers = "".join(_MARKER_BY_STYLE[style] for style in span.styles)
    return re.sub(r"\S(.*\S)?", rf"{markers}\g<0>{markers[::-1]}", span.text) if markers else span.text
