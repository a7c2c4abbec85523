"""The terminal bell and desktop notifications."""

from collections.abc import Callable
from math import inf
from time import monotonic

from ...core.protocol.pushes import ConfirmOpenedPush, Push, SessionChangedPush
from ..state import session_labels
from ..state.view_state import ViewState
from ..text.sanitize import truncate_line

MIN_ALERT_INTERVAL_SECONDS = 2


class AlertController:
    """Alerts the user to a new confirm or result, at most once in `MIN_ALERT_INTERVAL_SECONDS`."""

    def __init__(self, is_enabled: bool, write_to_terminal: Callable[[str], None]) -> None:
        self.has_terminal_focus = True  # False while the terminal reports that it has lost the focus
        self._is_enabled = is_enabled
        self._write_to_terminal = write_to_terminal
        self._last_alert_at = -inf

    def handle_push(self, push: Push, previous_view: ViewState, view: ViewState) -> None:
        """Send an alert if `push` opens a confirm, or has a result for an unfocused pane or terminal."""
        if isinstance(push, ConfirmOpenedPush):
            self._send_alert(f"{truncate_line(push.confirm.tool, 40)} needs your confirm")
        elif isinstance(push, SessionChangedPush):
            is_focused = self.has_terminal_focus and view.find_pane_number(push.session.key) == view.focus
            if not is_focused:
                previous_info = previous_view.sessions.get(push.session.key)
                self._send_alert(session_labels.format_alert_text(previous_info, push.session))

    def _send_alert(self, text: str) -> None:
        """Ring the bell and send an OSC 9 notification. `text` must already be sanitized."""
        if text and self._is_enabled and monotonic() - self._last_alert_at > MIN_ALERT_INTERVAL_SECONDS:
            self._last_alert_at = monotonic()
            self._write_to_terminal(f"\a\x1b]9;muntin: {text}\x1b\\")
