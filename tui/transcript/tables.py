"""Lay out markdown tables to fit the width of a pane."""

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import zip_longest

from ..text.glyphs import GLYPHS
from .inline import parse_inline_markdown
from .lines import (
    MAX_LINE_CHARS,
    LogicalLine,
    StyledSpan,
    StyledSpans,
    WrappedRow,
    crop_spans,
    join_span_text,
    measure_width,
    merge_spans,
    wrap_spans,
)

# later rows wrap within these rows' column widths, so a long table does not reflow
MAX_MEASURED_ROW_COUNT = 50
MIN_COLUMN_WIDTH = 8

_DELIMITER_PATTERN = re.compile(r":?-+:?")
_COLUMN_GAP_WIDTH = 3


class MarkdownTable:
    """The header, column widths and alignments that the lines of one table share."""

    def __init__(self, header: list[str], delimiters: list[str]) -> None:
        self.header = [_parse_cell(text, "bold") for text in header]
        self.content_widths = tuple(max(measure_width(spans), 1) for spans in self.header)
        self.alignments = [_parse_alignment(text) for text in delimiters]
        self._measured_row_count = 0

    @classmethod
    def from_header(cls, header: str, delimiter: str) -> MarkdownTable | None:
        if "|" not in header or "|" not in delimiter:
            return None
        column_names, delimiters = _split_cells(header), _split_cells(delimiter)
        is_valid = len(column_names) == len(delimiters) and all(map(_DELIMITER_PATTERN.fullmatch, delimiters))
        return cls(column_names, delimiters) if is_valid else None

    def parse_cells(self, row: str) -> list[StyledSpans]:
        """Parse `row` into one cell per column.

        Extra cells are joined into the last, so that they stay visible.
        """
        cell_texts, last_index = _split_cells(row), len(self.header) - 1
        cell_texts += [""] * (last_index - len(cell_texts))
        return [_parse_cell(text) for text in (*cell_texts[:last_index], " | ".join(cell_texts[last_index:]))]

    def measure_row(self, row: str) -> None:
        if self._measured_row_count < MAX_MEASURED_ROW_COUNT:
            self._measured_row_count += 1
            self.content_widths = tuple(
                map(max, self.content_widths, map(measure_width, self.parse_cells(row)), strict=False)
            )

    def fit_columns(self, available_width: int) -> list[int] | None:
        """Return column widths that fit `available_width`, shrinking the widest first.

        Return None if a column would shrink below `MIN_COLUMN_WIDTH`.
        """
        available_width -= _COLUMN_GAP_WIDTH * (len(self.content_widths) - 1)
        for index, width in enumerate(sorted(self.content_widths)):
            if width > (max_width := available_width // (len(self.content_widths) - index)):
                return (
                    [min(content_width, max_width) for content_width in self.content_widths]
                    if max_width >= MIN_COLUMN_WIDTH
                    else None
                )
            available_width -= width
        return list(self.content_widths)


class TableLine(LogicalLine):
    """A table's header, rule or row. If the columns do not fit, a row is shown as name-value pairs."""

    __slots__ = ("_part", "_table", "_text")

    def __init__(self, source: str, text: str, table: MarkdownTable, part: str, prefix: StyledSpans) -> None:
        super().__init__(source, (), prefix)
        self._text, self._table, self._part = text, table, part

    def get_layout_version(self) -> Hashable:
        return self._table.content_widths

    def build_rows(self, width: int) -> Sequence[WrappedRow]:
        prefix = crop_spans(self.first_row_prefix, width // 2)
        available_width = width - measure_width(prefix)
        column_widths = self._table.fit_columns(available_width)
        rows, start = [], 0
        for spans in map(
            merge_spans,
            self._iter_grid_rows(column_widths) if column_widths else self._iter_record_rows(available_width),
        ):
            rows.append(WrappedRow(prefix, spans, start, join_span_text(spans) + "\n"))
            start += len(rows[-1].text)
        return rows

    def _iter_grid_rows(self, column_widths: list[int]) -> Iterator[Sequence[StyledSpan]]:
        if self._part == "rule":
            junction = GLYPHS.rule + GLYPHS.cross + GLYPHS.rule
            yield [(junction.join(GLYPHS.rule * width for width in column_widths), "border")]
            return
        row_cells = self._table.header if self._part == "header" else self._table.parse_cells(self._text)
        wrapped_cells = [
            [spans for spans, _, _ in wrap_spans(*cell)]
            for cell in zip(row_cells, column_widths, strict=True)
        ]
        for cell_lines in zip_longest(*wrapped_cells, fillvalue=()):
            row: list[StyledSpan] = []
            for spans, width, alignment in zip(
                cell_lines, column_widths, self._table.alignments, strict=True
            ):
                padding = width - measure_width(spans)
                left_padding = padding * alignment // 2
                row += [
                    (" " * left_padding, ""),
                    *spans,
                    (" " * (padding - left_padding), ""),
                    (f" {GLYPHS.bar} ", "border"),
                ]
            yield row[:-2]

    def _iter_record_rows(self, available_width: int) -> Iterator[Sequence[StyledSpan]]:
        fields: list[StyledSpans] = []
        if self._part == "header":
            fields = [tuple(span for name in self._table.header for span in (*name, (", ", "")))[:-1]]
        elif self._part == "row":
            pairs = zip(self._table.header, self._table.parse_cells(self._text), strict=True)
            fields = [((f"{join_span_text(name)}: ", "muted"), *value) for name, value in pairs]
        for field in fields:
            yield from (spans for spans, _, _ in wrap_spans(field, available_width))
        if self._part != "header":
            yield [(GLYPHS.rule * min(available_width, 24), "border")]


def _parse_alignment(delimiter: str) -> int:
    """Return how many halves of a cell's padding precede its text: 0 for left, 1 for center, 2 for right."""
    if not delimiter.endswith(":"):
        return 0
    return 1 if delimiter.startswith(":") else 2


def _split_cells(row: str) -> list[str]:
    cell_texts = re.split(r"(?<!\\)\|", row.strip().removeprefix("|"))
    return [text.strip().replace("\\|", "|") for text in (cell_texts if cell_texts[-1] else cell_texts[:-1])]


def _parse_cell(markdown: str, roles: str = "") -> StyledSpans:
    if len(markdown) > MAX_LINE_CHARS:
        return ((markdown, roles),)
    return parse_inline_markdown(re.sub(r"<br ?/?>|\t", " ", markdown), roles)
