"""What each push from the gateway does."""

from ...core.protocol.pushes import BannerPush, DeltaPush, LogEntryPush, Push, ReplayPush, SessionRemovedPush
from ...core.protocol.views import SessionInfo
from ..state import reducer
from .alerts import AlertController
from .confirm import ConfirmController
from .navigation import SessionNavigator
from .overlay_stack import OverlayStack
from .scheduler import UiScheduler
from .subscriptions import TranscriptSubscriptions
from .view_store import ViewStore

_CONNECTION_BANNER_ID = "connection"


class PushController:
    """Applies a push to its transcript, or else to the view and the open overlays."""

    def __init__(
        self,
        scheduler: UiScheduler,
        view_store: ViewStore,
        subscriptions: TranscriptSubscriptions,
        overlay_stack: OverlayStack,
        confirms: ConfirmController,
        navigator: SessionNavigator,
        alerts: AlertController,
    ) -> None:
        self._scheduler = scheduler
        self._view_store = view_store
        self._subscriptions = subscriptions
        self._overlay_stack = overlay_stack
        self._confirms = confirms
        self._navigator = navigator
        self._alerts = alerts

    def apply_push(self, push: Push) -> None:
        if isinstance(push, DeltaPush | LogEntryPush | ReplayPush):
            self._subscriptions.apply_push(push)
            return
        view = reducer.apply_push(self._view_store.view, push)
        self._alerts.handle_push(push, self._view_store.view, view)
        if isinstance(push, SessionRemovedPush):
            self._subscriptions.remove_session(push.session)
            if view.find_pane_number(push.session) == 0:
                self._scheduler.start_task(self._replace_main_pane(view.get_session(0)))
        self._view_store.set_view(view, by_user=False)
        if not self._confirms.confirm_focus:
            self._confirms.restore_focus()  # another client may have answered the focused confirm
        for overlay in self._overlay_stack.overlays:
            overlay.handle_push(push)

    async def _replace_main_pane(self, removed_session: SessionInfo) -> None:
        """Show the agent's main chat instead of `removed_session`, and then drop a project's window."""
        await self._navigator.open_main_session(removed_session.agent)
        if self._view_store.view.find_pane_number(removed_session.key) is None:
            self.apply_push(SessionRemovedPush(removed_session.key))

    def apply_disconnect(self, reason: str) -> None:
        """Drop every subscription, and show `reason` as a banner until the next overview replaces it."""
        self._subscriptions.reset_subscriptions()
        self.apply_push(BannerPush(_CONNECTION_BANNER_ID, reason, "warning"))
