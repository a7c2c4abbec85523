"""Render finished markdown as CommonMark specifies, in the same layout as the incremental parser."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

lazy from markdown_it import MarkdownIt
lazy from markdown_it.token import Token

from ..text.glyphs import GLYPHS
from .code import CodeChunk, CodeLine
from .inline import HEADING_ROLES, ProseLine, contains_markup, parse_inline_lines
from .lines import (
    MAX_LINE_CHARS,
    HorizontalRuleLine,
    LogicalLine,
    StyledSpans,
    build_plain_lines,
    join_span_text,
    slice_spans,
)
from .tables import MarkdownTable, TableLine

MAX_DOCUMENT_CHARS = 200_000
MAX_PARAGRAPH_CHARS = 20_000
_MAX_TOKEN_LEVEL = 60  # markdown-it drops the text beyond its `maxNesting`
_BLANK_LINE_PATTERN = re.compile(r"[>\s]*")
_PLAIN_PARAGRAPHS_PATTERN = re.compile(r"(?:(?:[^\W\d_][^\n|]*+)?(?:\n|\Z))*+")


class RenderedDocument(NamedTuple):
    lines: list[LogicalLine]
    code_blocks: list[list[LogicalLine]]  # each starts with its fence line, whose text is the language


@dataclass(slots=True)
class _Container:
    """An open quote or list item. `marker` precedes its first row, and is None once it has been emitted."""

    marker: tuple[str, str] | None
    continuation_span: tuple[str, str]


def render_commonmark(text: str, prefix: StyledSpans, roles: str) -> RenderedDocument | None:
    """Render the sanitized `text`. Return None if it exceeds a limit, or is plain and so needs no parser."""
    if len(text) > MAX_DOCUMENT_CHARS or (
        not contains_markup(text) and _PLAIN_PARAGRAPHS_PATTERN.fullmatch(text)
    ):
        return None
    env: dict[str, Any] = {}
    tokens = _get_block_parser().parse(text, env)
    if any(token.level >= _MAX_TOKEN_LEVEL - 2 for token in tokens):
        return None
    return _BlockRenderer(text.split("\n"), env, prefix, roles).render_tokens(tokens)


class _BlockRenderer:
    """Converts block tokens to lines. A blank line in `source_lines` before a block is kept."""

    def __init__(self, source_lines: list[str], env: dict[str, Any], prefix: StyledSpans, roles: str) -> None:
        self._source_lines, self._env, self._prefix, self._roles = source_lines, env, prefix, roles
        self._document = RenderedDocument([], [])
        self._lines = self._document.lines
        self._containers: list[_Container] = []
        self._list_numbers: list[int | None] = []  # the next number of each open list; None for bullets
        self._start_index = -1  # the source line at which the latest block starts

    def render_tokens(self, tokens: list[Token]) -> RenderedDocument:
        for token, next_token in pairwise([*tokens, *tokens[:1]]):
            if token.map and token.type != "inline":
                self._start_block(token.map[0])
            match token.type:
                case "bullet_list_open" | "ordered_list_open":
                    self._list_numbers.append(int(token.attrs.get("start", 1)) if token.tag == "ol" else None)
                case "bullet_list_close" | "ordered_list_close":
                    self._list_numbers.pop()
                case "list_item_open":
                    self._open_list_item(token.markup)
                case "blockquote_open":
                    self._containers.append(_Container(*[(f"{GLYPHS.quote} ", "muted")] * 2))
                case "list_item_close" | "blockquote_close":
                    if self._containers[-1].marker:
                        self._lines.append(
                            LogicalLine(self._source_lines[self._start_index], (), self._take_prefix())
                        )
                    self._containers.pop()
                case "paragraph_open" | "heading_open":
                    self._add_text_block(token, next_token.content.split("\n"))
                case "fence" | "code_block":
                    self._add_code_block(token)
                case "hr":
                    self._add_rule(self._start_index)
        return self._document

    @property
    def _continuation_prefix(self) -> StyledSpans:
        return (*self._prefix, *(container.continuation_span for container in self._containers))

    def _take_prefix(self) -> StyledSpans:
        """Return the prefix of the next row, which has every marker that has not been emitted."""
        spans = [container.marker or container.continuation_span for container in self._containers]
        for container in self._containers:
            container.marker = None
        return (*self._prefix, *spans)

    def _start_block(self, line_index: int) -> None:
        is_new_line, self._start_index = line_index > self._start_index, line_index
        if is_new_line and self._lines and _BLANK_LINE_PATTERN.fullmatch(self._source_lines[line_index - 1]):
            self._lines.append(LogicalLine(first_row_prefix=self._continuation_prefix))

    def _open_list_item(self, delimiter: str) -> None:
        if (number := self._list_numbers[-1]) is None:
            marker = f"{GLYPHS.bullets[(len(self._list_numbers) - 1) % len(GLYPHS.bullets)]} "
        else:
            marker, self._list_numbers[-1] = f"{number}{delimiter} ", number + 1
        self._containers.append(_Container((marker, "primary"), (" " * len(marker), "")))

    def _add_rule(self, line_index: int) -> None:
        self._lines.append(HorizontalRuleLine(self._source_lines[line_index], (), self._take_prefix()))

    def _add_text_block(self, token: Token, texts: list[str]) -> None:
        """Add a paragraph or heading whose lines are `texts`. Any table among them interrupts it."""
        sources = self._source_lines[slice(*token.map or (0, 0))]
        index = prose_start = 0
        while index < len(texts) - 1:
            if not (table := MarkdownTable.from_header(texts[index], texts[index + 1])):
                index += 1
                continue
            self._add_prose(texts[prose_start:index], sources[prose_start:index], self._roles)
            for part in ("header", "rule"):
                self._lines.append(TableLine(sources[index], "", table, part, self._take_prefix()))
                index += 1
            while index < len(texts) and "|" in texts[index]:
                table.measure_row(texts[index])
                self._lines.append(TableLine(sources[index], texts[index], table, "row", self._take_prefix()))
                index += 1
            prose_start = index
        if token.type == "paragraph_open":
            self._add_prose(texts[prose_start:], sources[prose_start:], self._roles)
        elif prose_start == len(texts):  # a rule after a table, which CommonMark reads as an underline
            self._add_rule(self._start_index + len(texts))
        else:
            sources[len(texts) - 1 :] = ["\n".join(sources[len(texts) - 1 :])]
            roles = f"{HEADING_ROLES.get(int(token.tag[1]), 'bold')} {self._roles}"
            self._add_prose(texts[prose_start:], sources[prose_start:], roles)

    def _add_prose(self, texts: list[str], sources: list[str], roles: str) -> None:
        """Add the lines `texts` of one paragraph. Only a paragraph of several lines is parsed immediately."""
        markdown, continuation_prefix = "\n".join(texts), self._continuation_prefix
        if len(texts) == 1 and len(markdown) <= MAX_LINE_CHARS:
            self._lines.append(
                ProseLine(sources[0], markdown, roles, self._take_prefix(), continuation_prefix, self._env)
            )
        elif len(markdown) > MAX_PARAGRAPH_CHARS:
            for part in build_plain_lines(markdown, "", (), ()):
                self._lines.append(
                    ProseLine(
                        part.source,
                        part.source.strip(),
                        roles,
                        self._take_prefix(),
                        continuation_prefix,
                        self._env,
                    )
                )
                self._lines[-1].is_continuation = part.is_continuation
        elif texts:
            spans_by_line = parse_inline_lines(markdown, roles, self._env)
            if len(spans_by_line) != len(sources):  # a code span or link has joined some of the lines
                sources = list(map(join_span_text, spans_by_line))
            for source, spans in zip(sources, spans_by_line, strict=True):
                self._lines += _split_long_line(source, spans, self._take_prefix(), continuation_prefix)

    def _add_code_block(self, token: Token) -> None:
        code, prefix = token.content, self._continuation_prefix
        language = re.split(r"[\s{,:]", token.info.strip())[0]
        label_line = LogicalLine(
            self._source_lines[self._start_index], ((language, "muted"),), background_role="surface"
        )
        if token.type == "fence":
            label_line.first_row_prefix = label_line.continuation_prefix = (*self._take_prefix(), (" ", ""))
            self._lines.append(label_line)
            self._document.code_blocks.append([label_line])
        code_chunk, continuation_prefix = CodeChunk(language), (*prefix, (GLYPHS.wrapped, "muted"))
        for part in build_plain_lines(code.removesuffix("\n"), "", (), ()) if code else ():
            if code_chunk.should_split_before(part.source):
                code_chunk = CodeChunk(language)
            first_row_prefix = (
                continuation_prefix if part.is_continuation else (*self._take_prefix(), (" ", ""))
            )
            line = CodeLine(part.source, code_chunk, first_row_prefix, continuation_prefix, "surface")
            line.is_continuation, code_chunk.is_complete = part.is_continuation, True
            code_chunk.lines.append(part.source)
            self._lines.append(line)
            if token.type == "fence":
                self._document.code_blocks[-1].append(line)
        code_line_count = code.removesuffix("\n").count("\n") + bool(code)
        if token.type == "fence" and token.map and token.map[1] - token.map[0] > code_line_count + 1:
            self._lines.append(LogicalLine(token.markup, first_row_prefix=prefix, background_role="surface"))


def _split_long_line(
    source: str, spans: StyledSpans, first_row_prefix: StyledSpans, continuation_prefix: StyledSpans
) -> Iterator[LogicalLine]:
    """Yield `spans` as one line, or in parts if they exceed `MAX_LINE_CHARS`."""
    parts, start = build_plain_lines(join_span_text(spans), "", first_row_prefix, continuation_prefix), 0
    for part in parts:
        part_spans, start = slice_spans(spans, start, start + len(part.source)), start + len(part.source)
        line = LogicalLine(
            source if len(parts) == 1 else part.source, part_spans, part.first_row_prefix, continuation_prefix
        )
        line.is_continuation = part.is_continuation
        yield line


@cache
def _get_block_parser() -> MarkdownIt:
    return MarkdownIt("commonmark", {"html": False, "maxNesting": _MAX_TOKEN_LEVEL}).disable("inline")
