"""The current notice and toast."""

from ..state.screen_state import ScreenNotice
from .scheduler import UiScheduler

TOAST_DURATION_SECONDS = 4
_TOAST_TIMER = "toast"


class NoticeStore:
    """Holds one notice, which stays until it is cleared, and one toast, which expires."""

    def __init__(self, scheduler: UiScheduler) -> None:
        self._scheduler = scheduler
        self.current_notice: ScreenNotice | None = None
        self.current_toast: ScreenNotice | None = None

    def show_notice(self, text: str, level: str = "info") -> None:
        """Show `text` above the composer until Esc or the next message. An empty `text` clears the notice."""
        if text or self.current_notice:
            self.current_notice = ScreenNotice(text, level) if text else None
            self._scheduler.schedule_render()

    def show_low_priority_notice(self, text: str) -> None:
        """Show `text` as a notice, unless it is empty or would replace a warning or an error."""
        if text and (self.current_notice is None or self.current_notice.level == "info"):
            self.show_notice(text)

    def show_toast(self, text: str, toast_id: str = "") -> None:
        """Show `text` for `TOAST_DURATION_SECONDS`. An empty `text` clears the toast."""
        self.current_toast = ScreenNotice(text, id=toast_id) if text else None
        self._scheduler.cancel_timer(_TOAST_TIMER)
        if text:
            self._scheduler.schedule_once(_TOAST_TIMER, TOAST_DURATION_SECONDS, lambda: self.show_toast(""))
        self._scheduler.schedule_render()

    def is_toast_visible(self, toast_id: str) -> bool:
        return self.current_toast is not None and self.current_toast.id == toast_id
