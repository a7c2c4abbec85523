"""The panel for notices and toasts."""

from collections.abc import Sequence

from textual.strip import Strip

from ..state.screen_state import ScreenNotice
from .panel import LEVEL_STYLES, TextPanel, indent_rows

MAX_NOTICE_CHARS = 50_000


class NoticePanel(TextPanel):
    """Draws a list of notices. It never takes the keyboard focus."""

    def __init__(self) -> None:
        super().__init__()
        self._notices: Sequence[ScreenNotice] = ()
        self._first_row_index = 0
        self._row_cache_key: tuple[int, str] | None = None
        self._cached_rows: list[Strip] = []

    def set_notices(self, notices: Sequence[ScreenNotice]) -> None:
        if notices != self._notices:
            self._notices, self._first_row_index, self._row_cache_key = notices, 0, None

    def measure_height(self, width: int) -> int:
        return len(self._render_notices(width))

    def scroll_by_page(self, direction: int) -> bool:
        """Scroll one page in `direction`. Return False if all rows already fit."""
        width, height = self.region.size
        if not height or self.measure_height(width) <= height:
            return False
        self._first_row_index += direction * max(1, height - 2)
        self.redraw_changes()
        return True

    def draw_rows(self, width: int, height: int) -> list[Strip]:
        rows = self._render_notices(width)
        if len(rows) <= height or height < 2:
            return rows
        first_row_index = self._first_row_index = max(0, min(self._first_row_index, len(rows) - height + 1))
        line_range = f"{first_row_index + 1}-{first_row_index + height - 1}"
        scroll_label = f"   lines {line_range} of {len(rows)} · PgUp PgDn scroll · Esc closes"
        return [
            *rows[first_row_index : first_row_index + height - 1],
            self.build_strip((scroll_label, "muted")),
        ]

    def _render_notices(self, width: int) -> list[Strip]:
        if self._row_cache_key != (width, self.theme.name):
            self._row_cache_key, self._cached_rows = (width, self.theme.name), []
            for text, level, _ in self._notices:
                glyph, color_role = LEVEL_STYLES[level]
                first_row, *remaining_rows = self.render_paragraph(
                    text[:MAX_NOTICE_CHARS], width - 4, "" if level == "info" else color_role
                )
                self._cached_rows += [self.build_strip((f" {glyph} ", f"{color_role} bold")) + first_row]
                self._cached_rows += indent_rows(remaining_rows, self.build_strip(("   ", "")))
        return self._cached_rows
