"""What Esc and Ctrl+C do in the composer."""

from ...core.protocol.sessions import InterruptSession
from ..client.connection import GatewayConnection
from ..state.keymap import KeyMap
from ..state.view_state import ACTIVE_STATES
from .composer import ComposerController
from .notice_store import NoticeStore
from .scheduler import UiScheduler
from .view_store import ViewStore

_INTERRUPT_TOAST_ID = "interrupt"


class InterruptController:
    """Dismisses the completion menu, the notice or the draft, or interrupts the focused session."""

    def __init__(
        self,
        connection: GatewayConnection,
        scheduler: UiScheduler,
        view_store: ViewStore,
        notices: NoticeStore,
        composer: ComposerController,
        keymap: KeyMap,
    ) -> None:
        self._connection = connection
        self._scheduler = scheduler
        self._view_store = view_store
        self._notices = notices
        self._composer = composer
        self._keymap = keymap

    def handle_escape(self) -> None:
        """Close the completion menu and the notice. A second press interrupts an active session."""
        session_info = self._view_store.view.focused_session
        if self._composer.completion.options:
            self._composer.set_draft(self._composer.draft, show_completions=False)
        elif self._notices.is_toast_visible(_INTERRUPT_TOAST_ID):
            self._try_interrupt_session()
        elif session_info and session_info.state in ACTIVE_STATES:
            self._notices.show_toast("Press Esc again to interrupt.", _INTERRUPT_TOAST_ID)
        self._notices.show_notice("")

    def clear_or_interrupt(self) -> None:
        if self._composer.draft.text:
            self._composer.clear_draft()
        elif not self._try_interrupt_session():
            detach_label = self._keymap.get_key_label("detach")
            self._notices.show_toast(f"To leave, press {detach_label}. Everything keeps running.")

    def _try_interrupt_session(self) -> bool:
        """Interrupt the focused session. Return False if it is not active."""
        session_info = self._view_store.view.focused_session
        if session_info is None or session_info.state not in ACTIVE_STATES:
            return False
        self._notices.show_toast("")
        self._scheduler.start_task(self._connection.send_request(InterruptSession(session_info.key)))
        return True
