"""Extract selected text and search for text, independently of line wrapping."""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile
from sys import maxsize

from .blocks import TranscriptBlock
from .lines import LogicalLine, join_line_sources
from .viewport import TranscriptPosition, TranscriptViewport

LINE_END_OFFSET = maxsize  # an offset past the end of any line


def get_selected_text(
    viewport: TranscriptViewport, start: TranscriptPosition, end: TranscriptPosition
) -> str:
    """Return the text from `start` to `end`, inclusive.

    A fully selected line contributes its source, and a partly selected line its displayed text.
    """
    selected_lines = []
    rows = takewhile(lambda positioned_row: positioned_row.position <= end, viewport.iter_rows_down(start))
    for (block, line_index, line), _ in groupby(
        rows, lambda positioned_row: (*positioned_row.position[:2], positioned_row.line)
    ):
        display_text = get_display_text(line, viewport.width).rstrip("\n")
        start_offset = start.offset if (block, line_index) == start[:2] else 0
        end_offset = end.offset + 1 if (block, line_index) == end[:2] else LINE_END_OFFSET
        selected_lines.append(
            line
            if start_offset == 0 and end_offset >= len(display_text)
            else LogicalLine(display_text[start_offset:end_offset])
        )
        selected_lines[-1].is_continuation = line.is_continuation
    return join_line_sources(selected_lines).strip("\n")


def get_display_text(line: LogicalLine, width: int) -> str:
    return "".join(row.text for row in line.get_rows(width))


class SearchQuery:
    """A literal search, which is case-sensitive only if `text` contains an uppercase letter."""

    def __init__(self, text: str) -> None:
        self.text = text
        flags = 0 if any(map(str.isupper, text)) else re.IGNORECASE
        self.pattern = re.compile(re.escape(text), flags)
        self._prefilter_pattern = re.compile(
            re.escape(max(re.findall(r"[^\W_]+", text), key=len, default="")), flags
        )

    def may_match(self, source: str) -> bool:
        """Return whether `source` contains the query's longest word, as a fast filter before layout.

        Markup can occur between the words of a match, but rarely inside one.
        """
        return bool(self._prefilter_pattern.search(source))

    def find_nearest_match(
        self, viewport: TranscriptViewport, start: TranscriptPosition | None, direction: int
    ) -> TranscriptPosition | None:
        """Find the match nearest to `start` in `direction`, -1 or 1, and unfold its block."""
        for block in viewport.transcript.blocks[::direction]:
            if start and (start.block < block if direction < 0 else block < start.block):
                continue
            if not self.may_match(block.text):
                continue
            was_unfolded = block.is_unfolded
            if not (start and start.block is block and start.offset != LINE_END_OFFSET):
                block.set_unfolded(True)
            for match_position in self._iter_matches(block, viewport.width, direction, start):
                if not start or (match_position < start if direction < 0 else match_position > start):
                    return match_position
            block.set_unfolded(was_unfolded)
        return None

    def _iter_matches(
        self, block: TranscriptBlock, width: int, direction: int, start: TranscriptPosition | None
    ) -> Iterator[TranscriptPosition]:
        lines = block.get_lines()
        line_indexes = range(len(lines))
        if start and start.block is block:
            line_indexes = (
                line_indexes[: start.line_index + 1]
                if direction < 0
                else line_indexes[max(start.line_index, 0) :]
            )
        for line_index in line_indexes[::direction]:
            if self.may_match(lines[line_index].source):
                offsets = [
                    match.start()
                    for match in self.pattern.finditer(get_display_text(lines[line_index], width))
                ]
                yield from (TranscriptPosition(block, line_index, offset) for offset in offsets[::direction])
