"""The frame of an overlay, and the interface through which the screen and the controllers use one."""

from collections.abc import Sequence
from typing import override

from textual.geometry import Region, Size
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from ...core.protocol.pushes import Push
from ..compat.canvas import BLANK_STRIP
from ..state.keymap import KeyPress
from .panel import LEVEL_STYLES, TextPanel

MAX_STATUS_ROW_COUNT = 4


class WheelKeyMessage(Message):
    """Asks the app to dispatch a mouse wheel step over an overlay as the key `key_name`."""

    def __init__(self, key_name: str) -> None:
        super().__init__()
        self.key = KeyPress(key_name)


class OverlayPanel(TextPanel):
    """A bordered panel over the panes, with a title, a body, a status line and key hints."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = title
        self.preview_session_key: str | None = None  # the screen subscribes to this session's transcript
        self.status_text = ""
        self._status_level = "info"

    def get_preferred_size(self, available_size: Size) -> Size:
        """Return the preferred size, including the border. The layout clamps it to `available_size`."""
        return available_size

    def get_inset_regions(self, region: Region) -> dict[Widget, Region]:
        """Return the widgets to draw over this overlay when it occupies `region`."""
        return {}

    def render_body(self, width: int, height: int) -> list[Strip]:
        raise NotImplementedError

    def list_key_hints(self) -> Sequence[tuple[str, str]]:
        """Return a (key label, description) pair for each hint in the footer."""
        return ()

    def process_key(self, key: KeyPress) -> None:
        """Handle `key`, which is never a key that closes overlays. The caller redraws afterward."""

    def process_paste(self, text: str) -> None:
        """Handle pasted `text`. An overlay without an input field ignores it."""

    def handle_push(self, push: Push) -> None:
        """Handle `push` while the overlay is open. Transcript pushes are not passed here."""

    def handle_close(self) -> None:
        """Release resources. This is called exactly once, whatever closed the overlay."""

    def set_status(self, text: str, level: str = "info") -> None:
        """Replace the status line in the footer with `text`."""
        self.status_text, self._status_level = text, level
        self.redraw_changes()

    def render_footer(self, width: int) -> list[Strip]:
        status_rows = [BLANK_STRIP]
        if self.status_text:
            _, color_role = LEVEL_STYLES[self._status_level]
            status_rows = self.render_paragraph(self.status_text, width, color_role)[:MAX_STATUS_ROW_COUNT]
        return status_rows + self.render_key_hints([*self.list_key_hints(), ("Esc", "close")], width)

    @override
    def draw_rows(self, width: int, height: int) -> list[Strip]:
        inner_width = max(1, width - 4)
        footer_rows = self.render_footer(inner_width)[: max(1, height // 2)]
        body_height = max(0, height - 2 - len(footer_rows))
        body_rows = self.render_body(inner_width, body_height)[:body_height]
        rows = body_rows + [BLANK_STRIP] * (body_height - len(body_rows)) + footer_rows
        left_border, right_border = self.build_strip(("│ ", "primary")), self.build_strip((" │", "primary"))
        title_strip = self.build_strip((f" {self.title} ", "primary bold reverse"))
        return [
            self.render_border_row("╭╮", title_strip, BLANK_STRIP, width, "primary"),
            *(Strip.join([left_border, self.pad_strip(row, inner_width), right_border]) for row in rows),
            self.render_border_row("╰╯", BLANK_STRIP, BLANK_STRIP, width, "primary"),
        ]
