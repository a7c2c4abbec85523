"""Navigation to a session by key or by agent."""

from ...core.protocol.sessions import FindSession, OpenSession
from ..client.connection import GatewayConnection
from ..state import reducer
from .overlay_stack import OverlayStack
from .view_store import ViewStore


class SessionNavigator:
    """Focuses a session, and first fetches it from the gateway if the view does not contain it."""

    def __init__(
        self, connection: GatewayConnection, view_store: ViewStore, overlay_stack: OverlayStack
    ) -> None:
        self._connection = connection
        self._view_store = view_store
        self._overlay_stack = overlay_stack

    async def open_session(self, session_key: str) -> None:
        """Close every overlay and focus the pane of `session_key`."""
        session_info = self._view_store.view.sessions.get(session_key)
        if session_info is None:
            session_info = await self._connection.send_request(FindSession(session_key))
        self._overlay_stack.close_all_overlays()
        self._view_store.set_view(reducer.switch_to_session(self._view_store.view, session_info))

    async def open_main_session(self, agent_id: str) -> None:
        main_session = await self._connection.send_request(OpenSession(agent_id))
        await self.open_session(main_session.key)
