"""The base class of every overlay."""

from collections.abc import Awaitable

from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..widgets.overlay_panel import OverlayPanel


class BaseOverlay(OverlayPanel):
    """An overlay that can close itself and run tasks. Open it with `OverlayStack.open_overlay`."""

    def __init__(self, overlay_stack: OverlayStack, scheduler: UiScheduler, title: str) -> None:
        super().__init__(title)
        self.overlay_stack = overlay_stack
        self.scheduler = scheduler
        self.is_busy = False  # True during a task with a progress text, so that Enter cannot repeat it

    @property
    def is_open(self) -> bool:
        return self in self.overlay_stack

    def close(self) -> None:
        self.overlay_stack.close_overlay(self)

    def start_task(self, awaitable: Awaitable[object], progress_text: str = "") -> None:
        """Run `awaitable`, and show `progress_text` in the status line until it finishes.

        A `MuntinError` is shown in the status line, or as a notice if the overlay has closed.
        """

        def on_done(error_message: str) -> None:
            self.is_busy = self.is_busy and not progress_text
            if error_message and not self.is_open:
                self.scheduler.report_error(error_message)
            elif error_message or self.status_text == progress_text:
                self.set_status(error_message, "error")

        self.is_busy = self.is_busy or bool(progress_text)
        self.set_status(progress_text)
        self.scheduler.start_task(awaitable, on_done)
