"""Synchronization with the gateway on the first connection and on every reconnection."""

from collections.abc import Awaitable, Callable

from ...core.errors import MuntinError
from ...core.protocol.pushes import Push
from ...core.protocol.sessions import AttachClient
from ..client.connection import GatewayConnection
from ..client.errors import GatewayDisconnectedError
from ..state import session_labels, windows
from .notice_store import NoticeStore
from .pushes import PushController
from .scheduler import UiScheduler
from .view_store import ViewStore


class SyncController:
    """The screen's `ConnectionListener`. It attaches to the gateway each time the connection opens."""

    def __init__(
        self,
        connection: GatewayConnection,
        scheduler: UiScheduler,
        view_store: ViewStore,
        notices: NoticeStore,
        pushes: PushController,
        *,
        get_time: Callable[[], float],
        open_initial_view: Callable[[], Awaitable[None]],
        save_drafts: Callable[[], Awaitable[None]],
        exit_with_error: Callable[[MuntinError], None],
    ) -> None:
        self._connection = connection
        self._scheduler = scheduler
        self._view_store = view_store
        self._notices = notices
        self._pushes = pushes
        self._get_time = get_time
        self._open_initial_view = open_initial_view
        self._save_drafts = save_drafts
        self._exit_with_error = exit_with_error

    def on_connect(self) -> None:
        self._scheduler.start_task(self._attach_to_gateway())

    def on_push(self, push: Push) -> None:
        self._pushes.apply_push(push)

    def on_disconnect(self, reason: str) -> None:
        self._pushes.apply_disconnect(reason)

    async def _attach_to_gateway(self) -> None:
        previously_unseen = windows.list_unseen_results(self._view_store.view)
        try:
            await self._connection.send_request(AttachClient())
            view = self._view_store.view
            if not view.panes:
                await self._open_initial_view()
            elif newly_unseen := [
                info for info in windows.list_unseen_results(view) if info not in previously_unseen
            ]:
                summary = session_labels.format_away_summary(newly_unseen, self._get_time())
                self._notices.show_low_priority_notice(summary)
            await self._save_drafts()
        except GatewayDisconnectedError:
            pass  # the next connection attaches again
        except MuntinError as error:
            self._exit_with_error(error)
