"""The widget that draws a transcript, and handles the mouse and the keys of copy mode."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from textual import events
from textual.strip import Strip

from ...core.errors import MuntinError
from ..compat.canvas import CanvasWidget
from ..state.keymap import KeyMap
from ..text.glyphs import GLYPHS
from ..text.sanitize import truncate_line
from ..text.theme import ColorTheme
from . import pagination
from .clipboard import copy_to_clipboard
from .copy_mode import CopyMode, get_position_at_column
from .lines import WrappedRow, add_role_to_range, build_plain_lines, crop_spans, measure_width
from .redraw_scheduler import RedrawScheduler
from .selection import LINE_END_OFFSET, get_display_text, get_selected_text
from .state import TranscriptState
from .strips import render_row
from .viewport import PositionedRow, TranscriptPosition, TranscriptViewport

MARGIN_WIDTH = 1
WHEEL_SCROLL_ROWS = 3
DEFAULT_EMPTY_TEXT = "Nothing here yet. Type a message below and press Enter, or /help for the commands."


class TranscriptView(CanvasWidget):
    """Displays `transcript` as it changes, and calls `fetch_page` for history that is scrolled into view."""

    def __init__(
        self,
        transcript: TranscriptState,
        fetch_page: pagination.PageFetcher,
        empty_text: str = DEFAULT_EMPTY_TEXT,
    ) -> None:
        super().__init__()
        self.redraws_immediately = False  # if true, redraws bypass the shared `RedrawScheduler`
        self.empty_text = empty_text
        self._fetch_page = fetch_page
        self._viewport = TranscriptViewport(transcript)
        self._copy_mode: CopyMode | None = None
        self._drag_start: TranscriptPosition | None = None
        self._drag_end: TranscriptPosition | None = None
        self._visible_rows: list[PositionedRow] = []
        self._strip_cache: dict[WrappedRow, Strip] = {}
        self._strip_cache_key: tuple[int, ColorTheme] | None = None
        self._fetch_task: asyncio.Task[None] | None = None
        self._is_redraw_scheduled = False

    @property
    def transcript(self) -> TranscriptState:
        return self._viewport.transcript

    @property
    def is_in_copy_mode(self) -> bool:
        """True in copy mode, when every key must be passed to `process_key`."""
        return self._copy_mode is not None

    def set_transcript(self, transcript: TranscriptState) -> None:
        """Display `transcript`, scrolled to its end."""
        if transcript is not self.transcript:
            self._detach_transcript()
            self._viewport = TranscriptViewport(transcript)
            transcript.listeners.append(self._handle_transcript_change)
            self.follow_tail()

    def scroll_by_page(self, direction: int) -> None:
        self._scroll_by_rows(direction * max(self._viewport.height - 2, 1))

    def follow_tail(self) -> None:
        """Scroll to the end, and follow it as the transcript grows."""
        self._cancel_fetch()
        self._copy_mode = None
        self._viewport.follow_tail()
        self.redraw_changes()

    def jump_to_entry(self, seq: int) -> None:
        """Scroll to the entry `seq`, anywhere in the session."""
        self._start_fetch(self._scroll_to_entry(seq))

    def toggle_folds(self) -> None:
        self.transcript.toggle_folds()
        self.redraw_changes()

    def enter_copy_mode(self, keymap: KeyMap) -> None:
        if self._copy_mode is None and (rows := self._viewport.get_visible_rows()):
            self._viewport.pin_top(self._viewport.top_position)
            self._copy_mode = CopyMode(
                self._viewport, rows[-1].position, keymap, self._fetch_page, self._start_fetch
            )
            self._viewport.height = max(len(rows) - 1, self._viewport.height - 1, 1)
            self._viewport.scroll_into_view(rows[-1].position)
            self.redraw_changes()

    def start_search(self, keymap: KeyMap) -> None:
        self.enter_copy_mode(keymap)
        if self._copy_mode:
            self._copy_mode.search_input = ""
            self.redraw_changes()

    def process_key(self, key: str, character: str | None) -> None:
        if copy_mode := self._copy_mode:
            copy_mode.process_key(key, character)
            if copy_mode.copied_text:
                copy_to_clipboard(self.app, copy_mode.copied_text)
            if copy_mode.is_finished:
                self.follow_tail()
            self.redraw_changes()

    def process_paste(self, text: str) -> None:
        if self._copy_mode:
            self._copy_mode.process_paste(text)
            self.redraw_changes()

    def draw_rows(self, width: int, height: int) -> list[Strip]:
        viewport, theme = self._viewport, self.theme
        viewport.width = max(width - 2 * MARGIN_WIDTH, 4)
        viewport.height = max(height - 1 if self._copy_mode else height, 1)
        self._visible_rows = viewport.get_visible_rows()
        rows = self._build_display_rows()
        if self._strip_cache_key != (width, theme):
            self._strip_cache_key, self._strip_cache = (width, theme), {}
        cached_strips = self._strip_cache
        strips = [
            cached_strips.get(row) or render_row(row, viewport.width, theme, MARGIN_WIDTH) for row in rows
        ]
        self._strip_cache = dict(zip(rows, strips, strict=True))
        if self._fetch_task is None and viewport.get_fetch_direction():
            self._start_fetch(pagination.fill_viewport(viewport, self._fetch_page))
        return strips

    def on_mount(self) -> None:
        if self._handle_transcript_change not in self.transcript.listeners:
            self.transcript.listeners.append(self._handle_transcript_change)

    def on_unmount(self) -> None:
        self._detach_transcript()

    def on_mouse_scroll_up(self) -> None:
        self._scroll_by_rows(-WHEEL_SCROLL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self._scroll_by_rows(WHEEL_SCROLL_ROWS)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.button == 1 and event.y < len(self._visible_rows):
            self._drag_start = self._get_mouse_position(event)
            self.capture_mouse()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if (
            self._drag_start
            and self._visible_rows
            and (self._drag_end or self._get_mouse_position(event) != self._drag_start)
        ):
            self._viewport.pin_top(self._viewport.top_position)
            if not 0 <= event.y < self._viewport.height:
                self._scroll_by_rows(-1 if event.y < 0 else 1)
            self._drag_end = self._get_mouse_position(event)
            self.redraw_changes()

    def on_mouse_up(self) -> None:
        self.release_mouse()
        if self._drag_end and (selection := self._get_selection_range()):
            copy_to_clipboard(self.app, get_selected_text(self._viewport, *selection))
        elif (
            (position := self._drag_start)
            and position.line_index >= 0
            and (position.line_index == 0 or not position.block.is_unfolded)
        ):
            if position.block.is_foldable:
                # Pin the top, so that unfolding does not scroll the heading out of view.
                self._viewport.pin_top(self._viewport.top_position)
            position.block.set_unfolded(not position.block.is_unfolded)
        self._drag_start = self._drag_end = None
        if self._copy_mode is None and not self._viewport.has_rows_below():
            self._viewport.follow_tail()
        self.redraw_changes()

    def _build_display_rows(self) -> list[WrappedRow]:
        viewport, selection = self._viewport, self._get_selection_range()
        if not self._visible_rows:
            hint = self.empty_text if self.transcript.is_loaded else ""
            return [
                row
                for line in build_plain_lines(hint, "muted", (), ())
                for row in line.get_rows(viewport.width)
            ]
        if not selection and not self._copy_mode:
            rows = [positioned_row.row for positioned_row in self._visible_rows]
        else:
            rows = [
                self._apply_highlights(positioned_row, selection) for positioned_row in self._visible_rows
            ]
        if self._copy_mode:
            rows += [WrappedRow((), (), 0, "")] * (viewport.height - len(rows))
            rows.append(
                WrappedRow(
                    (), crop_spans(self._copy_mode.build_status_spans(), viewport.width), 0, "", "surface"
                )
            )
        elif not viewport.is_following and not selection and viewport.has_rows_below():
            badge = ((f" {GLYPHS.down_arrow} more ", "primary reverse"),)
            last_row_spans = crop_spans(
                (*rows[-1].prefix, *rows[-1].spans), available_width := viewport.width - measure_width(badge)
            )
            rows[-1] = rows[-1]._replace(
                prefix=last_row_spans,
                spans=((" " * (available_width - measure_width(last_row_spans)), ""), *badge),
            )
        return rows

    def _apply_highlights(
        self, positioned_row: PositionedRow, selection: tuple[TranscriptPosition, TranscriptPosition] | None
    ) -> WrappedRow:
        """Return the row of `positioned_row` with search matches, `selection` and the cursor highlighted."""
        (block, line_index, start_offset), row, line = positioned_row
        spans = row.spans if row.text else ((" ", ""),)
        if self._copy_mode and self._copy_mode.query:
            for match in self._copy_mode.query.pattern.finditer(get_display_text(line, self._viewport.width)):
                spans = add_role_to_range(
                    spans, match.start() - start_offset, match.end() - start_offset, "warning bold underline"
                )
        if selection and selection[0][:2] <= (block, line_index) <= selection[1][:2]:
            first_offset = selection[0].offset if selection[0][:2] == (block, line_index) else 0
            last_offset = selection[1].offset if selection[1][:2] == (block, line_index) else LINE_END_OFFSET
            spans = add_role_to_range(
                spans, first_offset - start_offset, last_offset + 1 - start_offset, "selection"
            )
        if self._copy_mode and self._copy_mode.cursor[:2] == (block, line_index):
            offset = self._copy_mode.cursor.offset - start_offset
            spans = add_role_to_range(spans, offset, offset + 1, "foreground reverse")
        return row._replace(spans=spans)

    def _get_selection_range(self) -> tuple[TranscriptPosition, TranscriptPosition] | None:
        if self._drag_start and self._drag_end:
            return min(self._drag_start, self._drag_end), max(self._drag_start, self._drag_end)
        return self._copy_mode.selection if self._copy_mode else None

    def _get_mouse_position(self, event: events.MouseEvent) -> TranscriptPosition:
        row_index = max(0, min(event.y, len(self._visible_rows) - 1))
        return get_position_at_column(
            self._visible_rows[row_index], event.x - MARGIN_WIDTH if event.y <= row_index else LINE_END_OFFSET
        )

    def _scroll_by_rows(self, row_delta: int) -> None:
        self._viewport.scroll_by_rows(row_delta)
        if self._copy_mode and (visible_rows := self._viewport.get_visible_rows()):
            self._viewport.pin_top(self._viewport.top_position)
            self._copy_mode.cursor = max(
                visible_rows[0].position, min(self._copy_mode.cursor, visible_rows[-1].position)
            )
        self.redraw_changes()

    def _handle_transcript_change(self) -> None:
        if not self.redraws_immediately:
            RedrawScheduler.get_shared_instance().request_redraw(self._run_scheduled_redraw)
        elif not self._is_redraw_scheduled:  # pushes from one socket read share one redraw
            self._is_redraw_scheduled = True
            asyncio.get_running_loop().call_soon(self._run_scheduled_redraw)

    def _run_scheduled_redraw(self) -> None:
        self._is_redraw_scheduled = False
        self.redraw_changes()

    async def _scroll_to_entry(self, seq: int) -> None:
        await pagination.scroll_to_entry(self._viewport, self._fetch_page, seq)

    def _start_fetch(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run `coroutine` as the fetch task, cancelling any fetch in progress."""
        self._cancel_fetch()
        self._fetch_task = asyncio.create_task(coroutine)
        self._fetch_task.add_done_callback(self._handle_fetch_done)

    def _handle_fetch_done(self, fetch_task: asyncio.Task[None]) -> None:
        if fetch_task.cancelled() or fetch_task is not self._fetch_task:
            return
        try:
            fetch_task.result()
        except MuntinError as error:
            self.notify(truncate_line(str(error)), severity="warning", markup=False)
        # Redraw while `_fetch_task` is still set, so that a failed fetch is not retried immediately.
        self.redraw_changes()
        self._fetch_task = None

    def _cancel_fetch(self) -> None:
        if self._fetch_task:
            self._fetch_task.cancel()
            self._fetch_task = None

    def _detach_transcript(self) -> None:
        self._cancel_fetch()
        if not self._viewport.is_following:
            self._viewport.follow_tail()
        if self._handle_transcript_change in self.transcript.listeners:
            self.transcript.listeners.remove(self._handle_transcript_change)
