"""The one path from the controllers' state to the widgets."""

from ..client.connection import GatewayConnection
from ..state.screen_state import ScreenState
from ..widgets.main_screen import MainScreen
from .composer import ComposerController
from .confirm import ConfirmController
from .key_dispatcher import KeyDispatcher
from .notice_store import NoticeStore
from .overlay_stack import OverlayStack
from .scheduler import UiScheduler
from .subscriptions import TranscriptSubscriptions
from .view_store import ViewStore

CLOCK_TIMER = "clocks"
CLOCK_INTERVAL_SECONDS = 1


class RenderController:
    """Builds a `ScreenState` for `MainScreen`, and subscribes to the transcripts that it makes visible.

    Other controllers never call it: they request a render from `UiScheduler`.
    """

    def __init__(
        self,
        main_screen: MainScreen,
        connection: GatewayConnection,
        scheduler: UiScheduler,
        view_store: ViewStore,
        notices: NoticeStore,
        overlay_stack: OverlayStack,
        subscriptions: TranscriptSubscriptions,
        composer: ComposerController,
        confirms: ConfirmController,
        key_dispatcher: KeyDispatcher,
    ) -> None:
        self._main_screen = main_screen
        self._connection = connection
        self._scheduler = scheduler
        self._view_store = view_store
        self._notices = notices
        self._overlay_stack = overlay_stack
        self._subscriptions = subscriptions
        self._composer = composer
        self._confirms = confirms
        self._key_dispatcher = key_dispatcher

    def render_screen(self) -> None:
        if not self._main_screen.is_attached:
            return
        state = self._build_screen_state()
        layout = self._main_screen.show_state(state, self._overlay_stack.overlays)
        self._schedule_clock_update()
        session_keys = {state.view.panes[pane_number].session for pane_number in layout.panes}
        if (overlay := self._overlay_stack.top_overlay) and overlay.preview_session_key:
            session_keys.add(overlay.preview_session_key)
        self._subscriptions.set_subscriptions(session_keys)

    def render_draft(self) -> None:
        """Echo the draft immediately, and schedule a full render only if the layout has to change."""
        if not self._main_screen.try_show_draft(self._composer.draft, self._composer.completion):
            self._scheduler.schedule_render()

    def _build_screen_state(self) -> ScreenState:
        return ScreenState(
            view=self._view_store.view,
            draft=self._composer.draft,
            completion=self._composer.completion,
            notice=self._notices.current_notice,
            toast=self._notices.current_toast,
            confirm_focus=self._confirms.confirm_focus,
            unacknowledged_texts=tuple(self._composer.unacknowledged_texts),
            has_overdue_texts=self._composer.has_overdue_texts,
            is_connected=self._connection.is_connected,
            is_leader_pending=self._key_dispatcher.is_leader_pending,
        )

    def _schedule_clock_update(self) -> None:
        """Keep a timer only while a visible pane shows a running clock, so an idle screen never wakes."""
        if self._main_screen.has_running_clocks and self._connection.is_connected:
            self._scheduler.schedule_once(CLOCK_TIMER, CLOCK_INTERVAL_SECONDS, self._update_clocks)

    def _update_clocks(self) -> None:
        self._main_screen.redraw_clocks()
        self._schedule_clock_update()
