"""Compute the visible rows of a transcript.

Each operation's cost is proportional to the rows it traverses.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from .blocks import TranscriptBlock
from .lines import LogicalLine, WrappedRow
from .state import TranscriptState

GAP_LINE_INDEX = -1  # the index of the blank line before a block

_BLANK_LINE = LogicalLine()


class TranscriptPosition(NamedTuple):
    """The position of a character, which stays valid after a resize. Positions sort in reading order."""

    block: TranscriptBlock
    line_index: int = GAP_LINE_INDEX
    offset: int = 0


class PositionedRow(NamedTuple):
    """A row, the position of its first character, and its logical line."""

    position: TranscriptPosition
    row: WrappedRow
    line: LogicalLine


class TranscriptViewport:
    """The visible part of `transcript`: its end while `is_following`, else the rows from `top_position`.

    The end starts no earlier than the last context reset, so `/new` clears the pane.
    """

    def __init__(self, transcript: TranscriptState) -> None:
        self.transcript = transcript
        self.width, self.height = 80, 24
        self.top_position: TranscriptPosition | None = None
        self.is_following = True

    def get_visible_rows(self) -> list[PositionedRow]:
        if self.is_following and self.top_position and not self._is_after_reset(self.top_position):
            self.top_position = None
        rows = (
            list(islice(self.iter_rows_down(self.top_position), self.height + 1)) if self.top_position else []
        )
        # Scrolling by a third of a page, instead of by one row, avoids most repaints during a stream.
        reserved_row_count = self.height // 3
        if not rows or (
            self.is_following and not self.height - reserved_row_count <= len(rows) <= self.height
        ):
            row_count = self.height - (reserved_row_count if rows and self.transcript.is_streaming else 0)
            tail_rows = takewhile(lambda row: self._is_after_reset(row.position), self.iter_rows_up(None))
            rows = list(islice(tail_rows, row_count))[::-1]
            self.top_position = rows[0].position if rows else None
        return rows[: self.height]

    def iter_rows_down(self, start: TranscriptPosition | None) -> Iterator[PositionedRow]:
        """Yield rows downward from the row that contains `start`, or from the first row if it is None."""
        blocks = self.transcript.blocks
        for block_index in range(bisect_left(blocks, start.block) if start else 0, len(blocks)):
            block = blocks[block_index]
            first_line_index, line_count = self._get_line_range(block_index)
            start_line_index, offset = start[1:] if start and start.block is block else (GAP_LINE_INDEX, 0)
            if start_line_index >= line_count:
                start_line_index, offset = line_count - 1, 0
            for line_index in range(max(start_line_index, first_line_index), line_count):
                positioned_rows = self._build_positioned_rows(block, line_index)
                while offset and len(positioned_rows) > 1 and positioned_rows[1].position.offset <= offset:
                    del positioned_rows[0]
                yield from positioned_rows
                offset = 0

    def iter_rows_up(self, start: TranscriptPosition | None) -> Iterator[PositionedRow]:
        """Yield the rows above the row that contains `start`, nearest first, or from the last row if it is
        None.
        """
        blocks = self.transcript.blocks
        current_row = next(self.iter_rows_down(start), None) if start else None
        for block_index in range(
            bisect_left(blocks, current_row.position.block) if current_row else len(blocks) - 1, -1, -1
        ):
            block = blocks[block_index]
            first_line_index, line_count = self._get_line_range(block_index)
            last_line_index = (
                current_row.position.line_index
                if current_row and current_row.position.block is block
                else line_count - 1
            )
            for line_index in range(last_line_index, first_line_index - 1, -1):
                yield from (
                    row
                    for row in self._build_positioned_rows(block, line_index)[::-1]
                    if not current_row or row.position < current_row.position
                )

    def find_row(self, start: TranscriptPosition | None, row_delta: int) -> PositionedRow | None:
        """Find the row `row_delta` below `start`, or above it if negative, clamped to the existing rows."""
        traversed_rows = list(
            islice(self.iter_rows_up(start), -row_delta)
            if row_delta < 0
            else islice(self.iter_rows_down(start), row_delta + 1)
        )
        return traversed_rows[-1] if traversed_rows else next(self.iter_rows_down(start), None)

    def scroll_by_rows(self, row_delta: int) -> None:
        """Scroll by `row_delta`. Scrolling up stops following, and reaching the end resumes it."""
        self.get_visible_rows()
        if (self.is_following and row_delta > 0) or not (
            target_row := self.find_row(self.top_position, row_delta)
        ):
            return
        if row_delta < 0 and target_row.position == self.top_position and not self.transcript.has_older:
            return
        self.pin_top(target_row.position)
        if row_delta > 0 and not self.has_rows_below():
            self.top_position = None
            self.follow_tail()

    def pin_top(self, position: TranscriptPosition | None) -> None:
        if position:
            self.top_position, self.is_following = position, False
            self.transcript.anchor_seq = min(position.block.key[0], self.transcript.last_seq or 0)

    def follow_tail(self) -> None:
        self.is_following = True
        self.transcript.move_to_end()

    def scroll_into_view(self, position: TranscriptPosition, context_row_count: int = 0) -> None:
        """Scroll `position` into view if it is not visible, with `context_row_count` rows above it."""
        rows, target_row = self.get_visible_rows(), self.find_row(position, 0)
        if target_row and rows and not rows[0].position <= target_row.position <= rows[-1].position:
            row_count_above = context_row_count or (
                self.height - 1 if target_row.position > rows[-1].position else 0
            )
            self.pin_top((self.find_row(target_row.position, -row_count_above) or target_row).position)

    def find_entry_position(self, seq: int) -> TranscriptPosition | None:
        """Find the start position of the entry `seq`, or of the nearest earlier entry."""
        blocks = self.transcript.blocks
        if not blocks:
            return None
        block_index = bisect_left(blocks, seq, key=lambda block: block.key[0])
        if block_index == len(blocks) or (block_index and blocks[block_index].key[0] != seq):
            block_index -= 1
        return TranscriptPosition(blocks[block_index], 0)

    def has_rows_below(self) -> bool:
        return self.transcript.has_newer or _has_min_rows(
            self.iter_rows_down(self.top_position), self.height + 1
        )

    def get_fetch_direction(self) -> int | None:
        """Return -1 or 1 if the viewport is close to that edge of the window and needs a page, else None."""
        if self.transcript.has_older and not _has_min_rows(
            self.iter_rows_up(self.top_position), 1 if self.is_following else self.height
        ):
            return -1
        if self.transcript.has_newer and not _has_min_rows(
            self.iter_rows_down(self.top_position), 2 * self.height
        ):
            return 1
        return None

    def _is_after_reset(self, position: TranscriptPosition) -> bool:
        return (position.block.key[0], position.line_index) >= (self.transcript.reset_seq, 0)

    def _get_line_range(self, block_index: int) -> tuple[int, int]:
        """Return a block's first line index, which is `GAP_LINE_INDEX` if a gap precedes it, and its line
        count.
        """
        blocks = self.transcript.blocks
        line_count = len(blocks[block_index].get_lines())
        has_gap = (
            block_index > 0
            and line_count > 0
            and not (blocks[block_index].is_compact and blocks[block_index - 1].is_compact)
        )
        return GAP_LINE_INDEX if has_gap else 0, line_count

    def _build_positioned_rows(self, block: TranscriptBlock, line_index: int) -> list[PositionedRow]:
        line = _BLANK_LINE if line_index == GAP_LINE_INDEX else block.get_lines()[line_index]
        return [
            PositionedRow(TranscriptPosition(block, line_index, row.start_offset), row, line)
            for row in line.get_rows(self.width)
        ]


def _has_min_rows(rows: Iterator[PositionedRow], min_count: int) -> bool:
    return next(islice(rows, min_count - 1, None), None) is not None
