"""Copy mode: a cursor, a selection and a search in a transcript, with tmux's vi keys."""

import re
from collections.abc import Callable, Coroutine
from itertools import takewhile
from typing import Any

from rich.cells import cell_len

from ..state.keymap import KeyMap
from ..text.sanitize import sanitize_text, truncate_line
from ..text.summaries import join_with_dots
from . import pagination
from .code import CodeLine
from .lines import StyledSpans, get_offset_at_column, join_line_sources, measure_width
from .selection import LINE_END_OFFSET, SearchQuery, get_display_text, get_selected_text
from .viewport import PositionedRow, TranscriptPosition, TranscriptViewport

_COMMAND_ID_PREFIX = "copy-mode-"
_CURSOR_MOTIONS = {  # (the pattern of valid cursor positions, the direction)
    "right": (re.compile(r"[^\u0300-\u036f\u200d\ufe0f]"), 1),
    "left": (re.compile(r"[^\u0300-\u036f\u200d\ufe0f]"), -1),
    "next-word": (re.compile(r"(?<!\S)\S"), 1),
    "word-end": (re.compile(r"\S(?!\S)"), 1),
    "previous-word": (re.compile(r"(?<!\S)\S"), -1),
}


def get_position_at_column(positioned_row: PositionedRow, column: int) -> TranscriptPosition:
    """Return the position of the character in `positioned_row` that is at or nearest to `column`."""
    text = positioned_row.row.text
    offset = min(
        get_offset_at_column(text, column - measure_width(positioned_row.row.prefix)), max(len(text) - 1, 0)
    )
    return positioned_row.position._replace(offset=positioned_row.position.offset + offset)


class CopyMode:
    """The state of copy mode, until `is_finished`.

    `start_task` runs coroutines that may call `fetch_page`.
    """

    def __init__(
        self,
        viewport: TranscriptViewport,
        cursor: TranscriptPosition,
        keymap: KeyMap,
        fetch_page: pagination.PageFetcher,
        start_task: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self.cursor = cursor
        self.query: SearchQuery | None = None
        self.search_input: str | None = None  # the query that is being typed
        self.copied_text = ""
        self.is_finished = False
        self._viewport = viewport
        self._keymap = keymap
        self._fetch_page = fetch_page
        self._start_task = start_task
        self._anchor: TranscriptPosition | None = None
        self._is_linewise = False
        self._preferred_column = 0
        self._status_message = ""

    @property
    def selection(self) -> tuple[TranscriptPosition, TranscriptPosition] | None:
        if self._anchor is None:
            return None
        first, last = sorted((self._anchor, self.cursor))
        return (
            (first._replace(offset=0), last._replace(offset=LINE_END_OFFSET))
            if self._is_linewise
            else (first, last)
        )

    def build_status_spans(self) -> StyledSpans:
        if self.search_input is not None:
            return ((" find ", "accent reverse bold"), (f" {self.search_input}", ""), (" ", "reverse"))
        search_actions = ("older", "newer") if self.query else ("search", "fold")
        actions = ("copy", "leave") if self._anchor else ("select", "copy", *search_actions, "leave")
        hints = (
            f"{key} {action}"
            for action in actions
            if (key := self._keymap.get_key_label(_COMMAND_ID_PREFIX + action))
        )
        message_span = (
            (f" {self._status_message}", "warning")
            if self._status_message
            else (f" {join_with_dots(*hints)}", "muted")
        )
        return ((" copy ", "accent reverse bold"), message_span)

    def process_key(self, key: str, character: str | None) -> None:
        self._status_message = ""
        if self.search_input is not None:
            self._edit_search_input(self.search_input, key, character)
        elif command_id := self._keymap.copy_mode_bindings.get(key):
            self._run_action(command_id.removeprefix(_COMMAND_ID_PREFIX))
            self._viewport.scroll_into_view(self.cursor)

    def process_paste(self, text: str) -> None:
        if self.search_input is not None:
            self.search_input += truncate_line(text)

    def _edit_search_input(self, search_input: str, key: str, character: str | None) -> None:
        if key in ("enter", "escape", "ctrl+c"):
            self.search_input = None
            if key == "enter" and search_input:
                self.query = SearchQuery(search_input)
                self._search_loaded_entries(self.cursor._replace(offset=LINE_END_OFFSET), -1)
            else:
                self.is_finished = self.query is None
        elif key in ("backspace", "ctrl+u"):
            self.search_input = search_input[:-1] if key == "backspace" else ""
        elif character and character.isprintable():
            self.search_input = search_input + character

    def _run_action(self, action: str) -> None:
        page_height = max(self._viewport.height - 2, 1)
        match action:
            case "up" | "down" | "page-up" | "page-down":
                row_delta = (page_height if "page" in action else 1) * (-1 if action.endswith("up") else 1)
                if positioned_row := self._viewport.find_row(self.cursor, row_delta):
                    self.cursor = get_position_at_column(positioned_row, self._preferred_column)
            case "line-start" | "line-end":
                self._move_cursor(
                    self.cursor._replace(offset=0 if action == "line-start" else LINE_END_OFFSET)
                )
            case "previous-block" | "next-block":
                self._move_by_block(-1 if action == "previous-block" else 1)
            case "oldest":
                self._start_task(self._move_to_oldest())
            case "newest":
                self._viewport.follow_tail()
                self._move_cursor(self._viewport.get_visible_rows()[-1].position)
                self._viewport.pin_top(self._viewport.top_position)
            case "select" | "select-lines":
                self._anchor, self._is_linewise = self._anchor or self.cursor, action == "select-lines"
            case "copy":
                self.copied_text, self.is_finished = self._get_text_to_copy(), True
            case "fold" if self.cursor.block.is_foldable:
                self.cursor.block.set_unfolded(not self.cursor.block.is_unfolded)
                self._move_cursor(TranscriptPosition(self.cursor.block, 0))
            case "search":
                self.search_input = ""
            case "older" | "newer":
                self._search_loaded_entries(self.cursor, -1 if action == "older" else 1)
            case "leave":
                self.is_finished, self._anchor = self._anchor is None, None
            case _ if action in _CURSOR_MOTIONS:
                self._move_within_line(*_CURSOR_MOTIONS[action])

    def _move_cursor(self, target: TranscriptPosition | None) -> None:
        """Move the cursor to the character nearest to `target`, and store its column for vertical motion."""
        if target and (positioned_row := self._viewport.find_row(target, 0)):
            preceding_text = positioned_row.row.text[: max(target.offset - positioned_row.position.offset, 0)]
            self._preferred_column = measure_width(positioned_row.row.prefix) + cell_len(preceding_text)
            self.cursor = get_position_at_column(positioned_row, self._preferred_column)

    def _move_within_line(self, stop_pattern: re.Pattern[str], direction: int) -> None:
        if current_row := self._viewport.find_row(self.cursor, 0):
            offsets = [
                match.start()
                for match in stop_pattern.finditer(get_display_text(current_row.line, self._viewport.width))
            ]
            candidate_offsets = [
                offset for offset in offsets[::direction] if (offset - self.cursor.offset) * direction > 0
            ]
            if candidate_offsets:
                self._move_cursor(self.cursor._replace(offset=candidate_offsets[0]))
            elif (
                adjacent_row := self._viewport.find_row(self.cursor, direction)
            ) and adjacent_row.line is not current_row.line:
                self._move_cursor(
                    adjacent_row.position._replace(offset=LINE_END_OFFSET if direction < 0 else 0)
                )

    def _move_by_block(self, direction: int) -> None:
        block_starts = (
            TranscriptPosition(block, 0) for block in self._viewport.transcript.blocks[::direction]
        )
        self._move_cursor(
            next(
                (
                    position
                    for position in block_starts
                    if (position < self.cursor if direction < 0 else position > self.cursor)
                ),
                None,
            )
        )

    def _get_text_to_copy(self) -> str:
        if selection := self.selection:
            return get_selected_text(self._viewport, *selection)
        lines, line_index = self.cursor.block.get_lines(), max(self.cursor.line_index, 0)
        code_lines_above = list(takewhile(lambda line: isinstance(line, CodeLine), lines[line_index::-1]))[
            ::-1
        ]
        code_lines_below = takewhile(lambda line: isinstance(line, CodeLine), lines[line_index + 1 :])
        return (
            join_line_sources([*code_lines_above, *code_lines_below])
            if code_lines_above
            else sanitize_text(self.cursor.block.text).strip("\n")
        )

    async def _move_to_oldest(self) -> None:
        self._move_cursor(await pagination.scroll_to_entry(self._viewport, self._fetch_page, 0))

    def _search_loaded_entries(self, start: TranscriptPosition, direction: int) -> None:
        if not self.query:
            return
        if match_position := self.query.find_nearest_match(self._viewport, start, direction):
            self._move_to_match(match_position)
        else:
            self._status_message = "searching"
            self._start_task(self._search_history(self.query, start, direction))

    async def _search_history(self, query: SearchQuery, start: TranscriptPosition, direction: int) -> None:
        match_position = await pagination.search_history(
            self._viewport, self._fetch_page, query, start, direction
        )
        self._status_message = (
            "" if match_position else f"no {'older' if direction < 0 else 'newer'} match for {query.text}"
        )
        if match_position:
            self._move_to_match(match_position)
        elif start.block not in self._viewport.transcript.blocks:
            self._move_cursor(
                await pagination.scroll_to_entry(self._viewport, self._fetch_page, start.block.key[0])
            )

    def _move_to_match(self, match_position: TranscriptPosition) -> None:
        self._move_cursor(match_position)
        self._viewport.scroll_into_view(match_position, context_row_count=self._viewport.height // 2)
