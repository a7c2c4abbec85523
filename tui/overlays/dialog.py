"""The dialog that precedes an irreversible action."""

from collections.abc import Awaitable, Callable, Sequence

from textual.geometry import Size
from textual.strip import Strip

from ..compat.canvas import BLANK_STRIP
from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..state.keymap import KeyPress
from .base import BaseOverlay


class YesNoDialog(BaseOverlay):
    """Runs `on_accept` only on the key `y`. `action_label` is a verb, such as "kill"."""

    def __init__(
        self,
        overlay_stack: OverlayStack,
        scheduler: UiScheduler,
        action_label: str,
        text: str,
        on_accept: Callable[[], Awaitable[object]],
    ) -> None:
        super().__init__(overlay_stack, scheduler, action_label.capitalize())
        self._action_label, self._text, self._accept_callback = action_label, text, on_accept

    def get_preferred_size(self, available_size: Size) -> Size:
        return Size(64, len(self.render_paragraph(self._text, min(available_size.width, 64) - 4)) + 5)

    def list_key_hints(self) -> Sequence[tuple[str, str]]:
        return [("y", self._action_label), ("n", "no")]

    def render_body(self, width: int, height: int) -> list[Strip]:
        return [BLANK_STRIP, *self.render_paragraph(self._text, width)]

    def process_key(self, key: KeyPress) -> None:
        if key.name in ("y", "n"):
            self.close()
        if key.name == "y":
            self.scheduler.start_task(self._accept_callback())
