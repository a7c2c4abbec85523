"""The overlay that explains the focused pane."""

from collections.abc import Sequence

from textual.geometry import Size
from textual.strip import Strip

from ...core.protocol.views import SessionInfo
from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..state.keymap import KeyPress
from ..state.session_details import list_session_details
from ..state.session_labels import format_session_name
from .base import BaseOverlay

_MAX_WIDTH, _HEADING_WIDTH = 90, 10
_FRAME_SIZE = Size(4, 4)  # the border, its padding and the footer
_SCROLL_ROWS_BY_KEY = {"up": -1, "down": 1}


class SessionDetailsOverlay(BaseOverlay):
    """Shows the project, model, context, cost, sandbox and trust of `session_info` as sentences."""

    def __init__(
        self, overlay_stack: OverlayStack, scheduler: UiScheduler, session_info: SessionInfo
    ) -> None:
        super().__init__(overlay_stack, scheduler, f"About {format_session_name(session_info)}")
        self._details = list_session_details(session_info)
        self._first_row_index = 0

    def get_preferred_size(self, available_size: Size) -> Size:
        width = min(_MAX_WIDTH, available_size.width)
        return Size(width, len(self._render_details(width - _FRAME_SIZE.width)) + _FRAME_SIZE.height)

    def list_key_hints(self) -> Sequence[tuple[str, str]]:
        return [("↑↓", "scroll")]

    def process_key(self, key: KeyPress) -> None:
        self._first_row_index += _SCROLL_ROWS_BY_KEY.get(key.name, 0)
        if key.name in ("q", "enter"):
            self.close()

    def render_body(self, width: int, height: int) -> list[Strip]:
        rows = self._render_details(width)
        self._first_row_index = max(0, min(self._first_row_index, len(rows) - height))
        return rows[self._first_row_index :]

    def _render_details(self, width: int) -> list[Strip]:
        return [
            self.build_strip((("" if index else heading).ljust(_HEADING_WIDTH), "accent")) + row
            for heading, text in self._details
            for index, row in enumerate(self.render_paragraph(text, width - _HEADING_WIDTH))
        ]
