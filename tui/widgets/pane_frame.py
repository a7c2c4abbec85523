"""The border of a pane."""

from collections.abc import Callable

from textual.strip import Strip

from ...core.protocol.views import SessionInfo
from ..compat.canvas import BLANK_STRIP
from ..state import session_labels
from ..text.summaries import join_with_dots
from .panel import TextPanel


class PaneFrame(TextPanel):
    """Draws a session's name, status and settings in the top border, and its usage in the bottom border."""

    def __init__(self, get_time: Callable[[], float]) -> None:
        super().__init__()
        self._get_time = get_time
        self._session_info: SessionInfo | None = None
        self._pane_number = 0
        self._is_focused = True
        self._flags: list[str] = []

    def set_pane(
        self, session_info: SessionInfo, pane_number: int, is_focused: bool, flags: list[str]
    ) -> None:
        self._session_info = session_info
        self._pane_number = pane_number
        self._is_focused = is_focused
        self._flags = flags

    def draw_rows(self, width: int, height: int) -> list[Strip]:
        session_info = self._session_info
        color_role = (
            "warning"
            if session_info and session_info.state == "waiting"
            else "primary"
            if self._is_focused
            else "border"
        )
        side_row = self.build_strip(("│", color_role), (" " * (width - 2), ""), ("│", color_role))
        if session_info is None:
            top_row = self.render_border_row(
                "╭╮", self.build_strip((" muntin ", "primary bold reverse")), BLANK_STRIP, width, color_role
            )
            return [
                top_row,
                *[side_row] * (height - 2),
                self.render_border_row("╰╯", BLANK_STRIP, BLANK_STRIP, width, color_role),
            ]
        title = self._render_title(session_info, width - 4)
        setting_labels = session_labels.list_setting_labels(session_info)
        top_labels = self._fit_labels(setting_labels, width - 5 - title.cell_length)
        activity_strip = self._render_labels(session_labels.list_warning_labels(session_info), "warning")
        usage_labels = session_labels.list_usage_labels(session_info, self._get_time())
        usage_strip = self._render_labels(
            self._fit_labels(usage_labels, max(width // 3, width - 5 - activity_strip.cell_length)),
            "warning" if session_labels.is_context_nearly_full(session_info) else "muted",
        )
        bottom_labels = self._fit_labels(
            setting_labels[: len(setting_labels) - len(top_labels)],
            width - 5 - (activity_strip + usage_strip).cell_length,
        )
        top_row = self.render_border_row("╭╮", title, self._render_labels(top_labels), width, color_role)
        bottom_row = self.render_border_row(
            "╰╯", self._render_labels(bottom_labels) + activity_strip, usage_strip, width, color_role
        )
        return [top_row, *[side_row] * (height - 2), bottom_row]

    def _render_title(self, session_info: SessionInfo, width: int) -> Strip:
        glyph, status_label, color_role = session_labels.get_status_badge(session_info)
        flag_parts = ((f"· {flag} ", "accent") for flag in self._flags)
        status_strip = self.build_strip((f" {glyph} {status_label} ", color_role), *flag_parts)
        roles = "primary bold reverse" if self._is_focused else "bold"
        name_strip = self.build_strip(
            (f" {self._pane_number} {session_labels.format_session_name(session_info)} ", roles)
        )
        return self.truncate_strip(name_strip, max(8, width - status_strip.cell_length)) + status_strip

    def _render_labels(self, labels: list[str], roles: str = "muted") -> Strip:
        return self.build_strip((f" {join_with_dots(*labels)} ", roles)) if labels else BLANK_STRIP

    def _fit_labels(self, labels: list[str], width: int) -> list[str]:
        """Return the longest suffix of `labels` that fits in `width`."""
        suffixes = (labels[start_index:] for start_index in range(len(labels)))
        return next((suffix for suffix in suffixes if self._render_labels(suffix).cell_length <= width), [])
