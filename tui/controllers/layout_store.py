"""Persistence of the pane layout in the gateway."""

from contextlib import suppress

from ...core.errors import MuntinError
from ...core.protocol.sessions import LoadLayout, SaveLayout
from ..client.connection import GatewayConnection
from ..state import reducer
from ..state.view_state import LayoutState
from .scheduler import UiScheduler
from .view_store import ViewStore

SAVE_DELAY_SECONDS = 0.5


class LayoutStore:
    """Loads and saves the layout that belongs to the main session which the screen was opened for."""

    def __init__(self, connection: GatewayConnection, scheduler: UiScheduler, view_store: ViewStore) -> None:
        self._connection = connection
        self._scheduler = scheduler
        self._view_store = view_store
        self._layout_key = ""  # empty until `enable_saving`
        self._saved_layout = ""

    async def fetch_layout(self, main_session_key: str) -> LayoutState:
        request = LoadLayout(_build_layout_key(main_session_key))
        return reducer.parse_layout(await self._connection.send_request(request))

    def enable_saving(self, main_session_key: str) -> None:
        """Save later changes under `main_session_key`. Call this only once its layout has been restored."""
        self._layout_key = _build_layout_key(main_session_key)

    def schedule_save(self) -> None:
        self._scheduler.schedule_once(
            "save_layout", SAVE_DELAY_SECONDS, lambda: self._scheduler.start_task(self.save_layout())
        )

    async def save_layout(self) -> None:
        """Save the layout if it has changed and the gateway is connected. A failure is ignored."""
        serialized_layout = reducer.serialize_layout(self._view_store.view)
        if self._layout_key and self._connection.is_connected and serialized_layout != self._saved_layout:
            with suppress(MuntinError):
                await self._connection.send_request(SaveLayout(self._layout_key, serialized_layout))
                self._saved_layout = serialized_layout


def _build_layout_key(main_session_key: str) -> str:
    return f"layout:{main_session_key}"
