"""An incremental markdown parser, whose cost for a stream is linear in its length.

markdown-it's block parser needs the whole text each time, so the blocks of unfinished text are approximated
here, line by line. `render_commonmark` replaces the result once the text is complete.
"""

import asyncio
import re
from collections.abc import Callable
from typing import NamedTuple

from ..text.glyphs import GLYPHS
from ..text.sanitize import StreamSanitizer
from .code import CodeChunk, CodeLine
from .commonmark import RenderedDocument, render_commonmark
from .inline import HEADING_ROLES, ProseLine
from .lines import (
    MAX_LINE_CHARS,
    HorizontalRuleLine,
    LogicalLine,
    StyledSpans,
    build_plain_lines,
    find_split_offset,
)
from .tables import MarkdownTable, TableLine

MAX_NESTING_DEPTH = 12  # of quotes and lists; deeper markers are shown as text
MAX_TABLE_ROW_CHARS = 20_000
MAX_BLOCKING_RENDER_CHARS = 16_000  # about one frame in `render_commonmark`

_QUOTE_PATTERN = re.compile(r" {0,3}> ?")
_LIST_ITEM_PATTERN = re.compile(r"( *)([-+*]|[0-9]{1,9}[.)])(?:[ \t]{1,4}|$)")
_FENCE_PATTERN = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})\s*([^\s{,:]*)")
_HEADING_PATTERN = re.compile(r" {0,3}(#{1,6})[ \t]+(.*)")
_UNDERLINE_PATTERN = re.compile(r" {0,3}(?:(={2,})|-{2,}) *$")
_RULE_PATTERN = re.compile(r" {0,3}(?:([-*_])(?: *\1){2,}|={3,}) *$")
_ONLY_MARKERS_PATTERN = re.compile(r"[-\s#>*+_=`~|:.)0-9]{0,200}|[-\s|:]*")


class _ContainerBlock(NamedTuple):
    """An open quote or list item.

    An item contains the lines indented by at least `min_indent`, and removes `content_indent` from them.
    """

    continuation_span: tuple[str, str]
    min_indent: int = 0
    content_indent: int = 0


class _CodeFence(NamedTuple):
    """An open fenced code block."""

    marker: str
    indent: int
    code_chunk: CodeChunk


class _ParserState(NamedTuple):
    """The parser's state between two lines."""

    containers: tuple[_ContainerBlock, ...] = ()
    fence: _CodeFence | None = None
    table: MarkdownTable | None = None
    paragraph: str = ""  # the previous line if it was prose, which may become a heading or table header
    has_pending_blank_line: bool = False  # a blank line is emitted if more text follows
    is_continuation: bool = False  # the previous line was split because of its length


class MarkdownDocument:
    """Parses chunks of markdown and appends the result to `lines`. Only the last partial line is reparsed.

    With `on_lines_replaced`, a finished text over `MAX_BLOCKING_RENDER_CHARS` is rendered in a thread. It
    keeps its incremental layout until that callback runs, or is plain text if it was not streamed.
    """

    def __init__(self, lines: list[LogicalLine], prefix: StyledSpans = (), roles: str = "") -> None:
        self.on_lines_replaced: Callable[[], None] | None = None
        self.lines = lines
        # Each block starts with its fence line, whose text is the language.
        self.code_blocks: list[list[LogicalLine]] = []
        self._prefix, self._roles = prefix, roles
        self._sanitizer = StreamSanitizer()
        self._state = _ParserState()
        self._first_line_index = self._final_line_count = len(lines)
        self._partial_line = ""
        self._chunks: list[str] = []
        self._is_finished = False

    def feed_chunk(self, chunk: str, is_last: bool = False) -> None:
        """Parse `chunk`. After a chunk that `is_last`, further calls are ignored."""
        if self._is_finished:
            return
        self._is_finished = is_last
        self._chunks.append(self._sanitizer.sanitize_chunk(chunk))
        if is_last:
            self._finish_document()
        else:
            self._parse_chunk(self._chunks[-1], is_last=False)

    def _finish_document(self) -> None:
        text, last_chunk = "".join(self._chunks), self._chunks[-1]
        self._chunks.clear()
        if self.on_lines_replaced and len(text) > MAX_BLOCKING_RENDER_CHARS:
            if len(last_chunk) > MAX_BLOCKING_RENDER_CHARS:
                self.lines[self._first_line_index :] = build_plain_lines(
                    text, self._roles, self._prefix, self._prefix
                )
            else:
                self._parse_chunk(last_chunk, is_last=True)
            loop = asyncio.get_running_loop()
            future = loop.run_in_executor(None, _render_document, text, self._prefix, self._roles)
            future.add_done_callback(self._apply_rendered_document)
        elif document := render_commonmark(text, self._prefix, self._roles):
            self.lines[self._first_line_index :], self.code_blocks = document
        else:
            self._parse_chunk(last_chunk, is_last=True)

    def _apply_rendered_document(self, future: asyncio.Future[RenderedDocument]) -> None:
        self.lines[self._first_line_index :], self.code_blocks = future.result()
        if self.on_lines_replaced:
            self.on_lines_replaced()

    def _parse_chunk(self, chunk: str, is_last: bool) -> None:
        del self.lines[self._final_line_count :]
        *complete_lines, remainder = (self._partial_line + chunk).split("\n")
        for text in complete_lines:
            self._state = self._parse_line(self._split_long_line(text))
        remainder = self._split_long_line(remainder)
        self._partial_line = "" if is_last else remainder
        if is_last and remainder:
            self._state = self._parse_line(remainder)
        if is_last and self._state.fence:
            self._state.fence.code_chunk.is_complete = True
        self._final_line_count = len(self.lines)
        # A partial line of only markers is not shown, because it would flicker as its meaning changes.
        if not is_last and not _ONLY_MARKERS_PATTERN.fullmatch(remainder):
            self._parse_line(remainder, is_final=False)

    def _split_long_line(self, text: str) -> str:
        """Parse the leading parts of an overlong `text` as separate lines, and return the remainder."""
        start = 0
        max_chars = (
            MAX_TABLE_ROW_CHARS
            if text.startswith("|") and not self._state.is_continuation
            else MAX_LINE_CHARS
        )
        while len(text) - start > max_chars:
            end = start + find_split_offset(text[start : start + MAX_LINE_CHARS])
            self._state = self._parse_line(text[start:end])._replace(is_continuation=True, paragraph="")
            start, max_chars = end, MAX_LINE_CHARS
        return text[start:]

    def _parse_line(self, source: str, is_final: bool = True) -> _ParserState:
        """Append the line `source` and return the next state. Unless `is_final`, only `lines` is modified."""
        state = self._state
        containers, text = (
            (state.containers, source) if state.is_continuation else _match_open_containers(state, source)
        )
        continuation_prefix = (*self._prefix, *(container.continuation_span for container in containers))
        if state.fence and containers == state.containers:
            return self._parse_code_line(state.fence, text, continuation_prefix, is_final)
        if state.is_continuation:
            self.lines.append(
                ProseLine(source, source.strip(), self._roles, continuation_prefix, continuation_prefix)
            )
            self.lines[-1].is_continuation = True
            return _ParserState(containers)
        if state.fence and is_final:
            state.fence.code_chunk.is_complete = True
        if not text.strip():
            return _ParserState(containers, has_pending_blank_line=len(self.lines) > self._first_line_index)
        if state.has_pending_blank_line:
            self.lines.append(LogicalLine(first_row_prefix=continuation_prefix))
        open_containers, markers, text = _parse_container_markers(containers, text)
        if open_containers != state.containers or markers:
            state = _ParserState(open_containers)
        first_row_prefix, continuation_prefix = (
            (*continuation_prefix, *markers),
            (*self._prefix, *(container.continuation_span for container in open_containers)),
        )
        return self._parse_leaf_block(state, source, text, first_row_prefix, continuation_prefix, is_final)

    def _parse_leaf_block(
        self,
        state: _ParserState,
        source: str,
        text: str,
        first_row_prefix: StyledSpans,
        continuation_prefix: StyledSpans,
        is_final: bool,
    ) -> _ParserState:
        next_state = _ParserState(state.containers)
        if fence_match := _FENCE_PATTERN.match(text):
            label_line = LogicalLine(
                source,
                ((fence_match[3], "muted"),),
                (*first_row_prefix, (" ", "")),
                background_role="surface",
            )
            self.lines.append(label_line)
            if is_final:
                self.code_blocks.append([label_line])
            return next_state._replace(
                fence=_CodeFence(fence_match[2], len(fence_match[1]), CodeChunk(fence_match[3]))
            )
        if is_final and (table := MarkdownTable.from_header(state.paragraph, text)):
            header_line = self.lines.pop()
            self.lines.append(
                TableLine(header_line.source, "", table, "header", header_line.first_row_prefix)
            )
            self.lines.append(TableLine(source, "", table, "rule", first_row_prefix))
            return next_state._replace(table=table)
        if heading_match := _HEADING_PATTERN.match(text):
            title = re.sub(r" #+$", "", heading_match[2].rstrip())
            self.lines.append(
                ProseLine(
                    source,
                    title,
                    self._get_heading_roles(len(heading_match[1])),
                    first_row_prefix,
                    continuation_prefix,
                )
            )
        elif is_final and state.paragraph and (underline_match := _UNDERLINE_PATTERN.match(text)):
            previous_line, roles = self.lines.pop(), self._get_heading_roles(1 if underline_match[1] else 2)
            self.lines.append(
                ProseLine(
                    f"{previous_line.source}\n{source}",
                    state.paragraph.strip(),
                    roles,
                    previous_line.first_row_prefix,
                    continuation_prefix,
                )
            )
        elif _RULE_PATTERN.match(text):
            self.lines.append(HorizontalRuleLine(source, first_row_prefix=first_row_prefix))
        elif state.table and "|" in text:
            if is_final:
                state.table.measure_row(text)
            self.lines.append(TableLine(source, text, state.table, "row", first_row_prefix))
            return state
        elif text.startswith(("    ", "\t")) and not state.paragraph:
            self.lines.append(CodeLine(text, CodeChunk(""), first_row_prefix, continuation_prefix))
        else:
            self.lines.append(
                ProseLine(source, text.rstrip(), self._roles, first_row_prefix, continuation_prefix)
            )
            return next_state._replace(paragraph=text)
        return next_state

    def _get_heading_roles(self, level: int) -> str:
        return f"{HEADING_ROLES.get(level, 'bold')} {self._roles}"

    def _parse_code_line(
        self, fence: _CodeFence, text: str, prefix: StyledSpans, is_final: bool
    ) -> _ParserState:
        state, marker = self._state, text.strip()
        if not state.is_continuation:
            is_closing_fence = marker.startswith(fence.marker) and not marker.strip(marker[0])
            if is_closing_fence and _measure_indent(text) < fence.indent + 4:
                fence.code_chunk.is_complete |= is_final
                self.lines.append(LogicalLine(marker, first_row_prefix=prefix, background_role="surface"))
                return _ParserState(state.containers)
            text = _remove_indent(text, fence.indent)
        if is_final and fence.code_chunk.should_split_before(text):
            fence.code_chunk.is_complete = True
            fence = fence._replace(code_chunk=CodeChunk(fence.code_chunk.language))
        continuation_prefix = (*prefix, (GLYPHS.wrapped, "muted"))
        line = CodeLine(
            text,
            fence.code_chunk,
            continuation_prefix if state.is_continuation else (*prefix, (" ", "")),
            continuation_prefix,
            "surface",
        )
        line.is_continuation = state.is_continuation
        self.lines.append(line)
        if is_final:
            fence.code_chunk.lines.append(text)
            self.code_blocks[-1].append(line)
        return _ParserState(state.containers, fence)


def _render_document(text: str, prefix: StyledSpans, roles: str) -> RenderedDocument:
    document = MarkdownDocument([], prefix, roles)
    document.feed_chunk(text, is_last=True)
    return RenderedDocument(document.lines, document.code_blocks)


def _match_open_containers(state: _ParserState, text: str) -> tuple[tuple[_ContainerBlock, ...], str]:
    """Return the containers of `state` that `text` continues, and `text` without their prefixes."""
    for depth, container in enumerate(state.containers):
        if not container.content_indent:
            if not (quote_match := _QUOTE_PATTERN.match(text)):
                return state.containers[:depth], text
            text = text[quote_match.end() :]
        elif _measure_indent(text) >= container.min_indent or state.fence or not text.strip():
            text = text[1:] if text.startswith("\t") else _remove_indent(text, container.content_indent)
        else:
            return state.containers[:depth], text
    return state.containers, text


def _parse_container_markers(
    containers: tuple[_ContainerBlock, ...], text: str
) -> tuple[tuple[_ContainerBlock, ...], StyledSpans, str]:
    """Return `containers` plus those that `text` opens, their markers, and the remainder of `text`."""
    markers: StyledSpans = ()
    while len(containers) < MAX_NESTING_DEPTH and not _RULE_PATTERN.match(text):
        if match := _QUOTE_PATTERN.match(text):
            marker = (f"{GLYPHS.quote} ", "muted")
            container = _ContainerBlock(marker)
        elif match := _LIST_ITEM_PATTERN.match(text):
            bullet = GLYPHS.bullets[
                sum(bool(parent.content_indent) for parent in containers) % len(GLYPHS.bullets)
            ]
            marker = (f"{match[2] if match[2][0].isdigit() else bullet} ", "primary")
            container = _ContainerBlock((" " * len(marker[0]), ""), len(match[1]) + 2, match.end())
        else:
            break
        containers, markers, text = (*containers, container), (*markers, marker), text[match.end() :]
    return containers, markers, text


def _measure_indent(text: str) -> int:
    return len(text[: len(text) - len(text.lstrip())].expandtabs(4))


def _remove_indent(text: str, space_count: int) -> str:
    return text[:space_count].lstrip(" ") + text[space_count:]
