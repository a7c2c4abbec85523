"""Logical lines of styled text, and the rows that they wrap into at a given width."""

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from rich.cells import cell_len, get_character_cell_size, split_graphemes

from ..text.glyphs import GLYPHS

StyledSpan = tuple[str, str]  # (text, the roles that a theme maps to its style)
StyledSpans = tuple[StyledSpan, ...]

MAX_LINE_CHARS = 2000  # a longer line is laid out in parts, which bounds the cost of each step

_NO_BREAK_BEFORE_CHARS = "、。，．：；！？）」』】》ー"
# Rich measures a zero-width joiner as if it hid the next character. A terminal does so only in an emoji.
_STRAY_JOINER_PATTERN = re.compile(
    r"(?<![\u2600-\u2bff\ufe0f\U0001f000-\U0001faff])\u200d|\u200d(?![\u2190-\U0001faff])"
)


class WrappedRow(NamedTuple):
    """One screen row.

    `text` is the part of the line from `start_offset`, including the spaces at the break.
    """

    prefix: StyledSpans
    spans: StyledSpans
    start_offset: int
    text: str
    background_role: str = ""


class LogicalLine:
    """A line that is independent of the width. `source` is the text that copying it produces.

    `first_row_prefix` precedes its first row, and `continuation_prefix` the others. If `is_continuation`, the
    line is the remainder of the previous line.
    """

    __slots__ = (
        "_spans",
        "background_role",
        "continuation_prefix",
        "first_row_prefix",
        "is_continuation",
        "source",
    )
    uses_soft_wrap = True

    def __init__(
        self,
        source: str = "",
        spans: StyledSpans = (),
        first_row_prefix: StyledSpans = (),
        continuation_prefix: StyledSpans | None = None,
        background_role: str = "",
    ) -> None:
        self.source = source
        self._spans = spans
        self.first_row_prefix = first_row_prefix
        self.continuation_prefix = first_row_prefix if continuation_prefix is None else continuation_prefix
        self.background_role = background_role
        self.is_continuation = False

    def get_rows(self, width: int) -> Sequence[WrappedRow]:
        """Return the cached rows for `width`: at least one, and none wider than `width`."""
        return _get_cached_rows(self, width, self.get_layout_version())

    def get_spans(self) -> StyledSpans:
        return self._spans

    def get_layout_version(self) -> Hashable:
        """Return a cache key that changes when neighboring lines change this line's appearance."""
        return None

    def build_rows(self, width: int) -> Sequence[WrappedRow]:
        first_row_prefix, continuation_prefix = (
            crop_spans(self.first_row_prefix, width // 2),
            crop_spans(self.continuation_prefix, width // 2),
        )
        wrapped_parts = wrap_spans(
            self.get_spans(),
            width - max(measure_width(first_row_prefix), measure_width(continuation_prefix)),
            self.uses_soft_wrap,
        )
        return [
            WrappedRow(
                continuation_prefix if start else first_row_prefix, spans, start, text, self.background_role
            )
            for spans, start, text in wrapped_parts
        ]


class VerbatimLine(LogicalLine):
    """A line of code or output. Spaces are significant, so it wraps at the exact width."""

    __slots__ = ()
    uses_soft_wrap = False


class HeadingLine(LogicalLine):
    """A single row that is truncated to fit, with `status` right-aligned."""

    __slots__ = ("status",)

    def __init__(
        self, source: str, spans: StyledSpans, first_row_prefix: StyledSpans, status: StyledSpans = ()
    ) -> None:
        super().__init__(source, spans, first_row_prefix)
        self.status = status

    def build_rows(self, width: int) -> Sequence[WrappedRow]:
        available_width = width - measure_width(self.first_row_prefix) - measure_width(self.status)
        spans = _normalize_spans(self.get_spans())
        if measure_width(spans) > available_width - 1:
            spans = (
                *crop_spans(spans, available_width - 1 - len(GLYPHS.ellipsis)),
                (GLYPHS.ellipsis, "muted"),
            )
        if self.status:
            spans += ((" " * (available_width - measure_width(spans)), ""), *self.status)
        spans = crop_spans(spans, width - measure_width(self.first_row_prefix))
        return [WrappedRow(self.first_row_prefix, spans, 0, join_span_text(spans))]


class HorizontalRuleLine(LogicalLine):
    __slots__ = ()

    def build_rows(self, width: int) -> list[WrappedRow]:
        prefix = crop_spans(self.first_row_prefix, width // 2)
        rule = GLYPHS.rule * (width - measure_width(prefix))
        return [WrappedRow(prefix, ((rule, "border"),), 0, rule)]


@lru_cache(maxsize=1000)  # enough for a few screens
def _get_cached_rows(line: LogicalLine, width: int, layout_version: Hashable) -> Sequence[WrappedRow]:
    return line.build_rows(width)


def join_line_sources(lines: Iterable[LogicalLine]) -> str:
    return "".join(
        line.source if line.is_continuation else f"\n{line.source}" for line in lines
    ).removeprefix("\n")


def join_span_text(spans: Iterable[StyledSpan]) -> str:
    return "".join([text for text, _ in spans])


def measure_width(spans: StyledSpans) -> int:
    return cell_len(join_span_text(spans))


def merge_spans(spans: Iterable[StyledSpan]) -> StyledSpans:
    """Merge adjacent `spans` that have equal roles, because each span adds bytes to the terminal output."""
    result: list[StyledSpan] = []
    for text, roles in spans:
        if result and result[-1][1] == roles:
            result[-1] = (result[-1][0] + text, roles)
        elif text:
            result.append((text, roles))
    return tuple(result)


def slice_spans(spans: StyledSpans, start: int, end: int) -> StyledSpans:
    """Return the characters of `spans` from offset `start` up to `end`."""
    result = []
    for text, roles in spans:
        if end <= 0:
            break
        if start < len(text):
            result.append((text[max(start, 0) : end], roles))
        start, end = start - len(text), end - len(text)
    return tuple(result)


def add_role_to_range(spans: StyledSpans, start: int, end: int, role: str) -> StyledSpans:
    """Return `spans` with `role` added to the characters from offset `start` up to `end`."""
    styled_spans = ((text, f"{roles} {role}") for text, roles in slice_spans(spans, start, end))
    return merge_spans(
        (*slice_spans(spans, 0, start), *styled_spans, *slice_spans(spans, end, len(join_span_text(spans))))
    )


def crop_spans(spans: StyledSpans, width: int) -> StyledSpans:
    return slice_spans(spans, 0, get_offset_at_column(join_span_text(spans), width))


def get_offset_at_column(text: str, column: int) -> int:
    """Return the number of characters of `text` that are entirely to the left of `column`."""
    offsets, columns = _get_grapheme_boundaries(text)
    return offsets[bisect_right(columns, max(column, 0)) - 1]


def wrap_spans(
    spans: StyledSpans, width: int, soft_wrap: bool = True
) -> Iterator[tuple[StyledSpans, int, str]]:
    """Yield the spans, start offset and text of each row of `spans` at `width`. No grapheme is split."""
    spans = _normalize_spans(spans)
    text = join_span_text(spans)
    offsets, columns = _get_grapheme_boundaries(text)
    start_index, last_index = 0, len(offsets) - 1
    while (
        limit_index := max(bisect_right(columns, columns[start_index] + width) - 1, start_index + 1)
    ) < last_index:
        break_index = limit_index
        if soft_wrap:
            break_index = next(
                (
                    index
                    for index in range(limit_index, start_index, -1)
                    if _can_break_at(text, offsets[index])
                ),
                limit_index,
            )
        next_index = break_index
        while soft_wrap and next_index < last_index and text[offsets[next_index]] == " ":
            next_index += 1
        start_offset = offsets[start_index]
        yield (
            slice_spans(spans, start_offset, offsets[break_index]),
            start_offset,
            text[start_offset : offsets[next_index]],
        )
        if (start_index := next_index) == last_index:
            return
    yield (
        slice_spans(spans, offsets[start_index], len(text)),
        offsets[start_index],
        text[offsets[start_index] :],
    )


def find_split_offset(text: str) -> int:
    """Return the offset at which to split the overlong `text`: after a sentence, or else after a word."""
    for separator in (". ", "。", " "):
        if (offset := text.rfind(separator, MAX_LINE_CHARS // 2, MAX_LINE_CHARS)) >= 0:
            return offset + len(separator)
    return MAX_LINE_CHARS


def build_plain_lines(
    text: str,
    roles: str,
    first_row_prefix: StyledSpans,
    continuation_prefix: StyledSpans,
    line_class: type[LogicalLine] = LogicalLine,
    background_role: str = "",
) -> list[LogicalLine]:
    """Build lines from the sanitized `text`, all styled with `roles`.

    `first_row_prefix` precedes the first row of the first line, and `continuation_prefix` every other row.
    """
    lines: list[LogicalLine] = []
    for source_line in text.split("\n"):
        start = 0
        while not start or start < len(source_line):
            part = source_line[start : start + MAX_LINE_CHARS + 1]
            part = part[: find_split_offset(part)] if len(part) > MAX_LINE_CHARS else part
            lines.append(
                line_class(
                    part,
                    ((part, roles),),
                    continuation_prefix if lines else first_row_prefix,
                    continuation_prefix,
                    background_role,
                )
            )
            lines[-1].is_continuation = start > 0
            start += len(part) or 1
    return lines


def _get_grapheme_boundaries(text: str) -> tuple[Sequence[int], Sequence[int]]:
    """Return the offsets of the grapheme boundaries in `text`, and the column of each."""
    if text.isascii():
        return range(len(text) + 1), range(len(text) + 1)
    graphemes, _ = split_graphemes(text)
    return [0, *(end for _, end, _ in graphemes)], [
        0,
        *accumulate(cell_width for _, _, cell_width in graphemes),
    ]


def _can_break_at(text: str, offset: int) -> bool:
    previous_char, next_char = text[offset - 1], text[offset]
    if " " in (previous_char, next_char):
        return True
    is_wide = next_char > "\u2e7f" and get_character_cell_size(next_char) == 2
    return (is_wide or previous_char in _NO_BREAK_BEFORE_CHARS) and next_char not in _NO_BREAK_BEFORE_CHARS


def _normalize_spans(spans: StyledSpans) -> StyledSpans:
    """Expand the tabs in `spans`, and remove zero-width joiners that are outside an emoji."""
    text = join_span_text(spans)
    if "\t" not in text and "\u200d" not in text:
        return spans
    result, column = [], 0
    for text, roles in spans:
        text = (" " * column + _STRAY_JOINER_PATTERN.sub("", text)).expandtabs(4)[column:]
        result.append((text, roles))
        column = (column + len(text)) % 4
    return tuple(result)
