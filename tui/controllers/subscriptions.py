"""The transcript cache, and subscriptions to the visible sessions."""

from collections.abc import Collection

from ...core.errors import MuntinError
from ...core.protocol.pushes import DeltaPush, LogEntryPush, ReplayPush, SessionRemovedPush
from ...core.protocol.sessions import UnwatchSession, WatchSession
from ..client.connection import GatewayConnection
from ..client.errors import GatewayDisconnectedError
from ..state import reducer
from .scheduler import UiScheduler
from .view_store import ViewStore
lazy from ..transcript.state import TranscriptState

MAX_CACHED_TRANSCRIPTS = 10  # hidden transcripts that are retained, with their scroll positions


class TranscriptSubscriptions:
    """An LRU cache of transcripts by session key. Only the visible ones receive pushes."""

    def __init__(self, connection: GatewayConnection, scheduler: UiScheduler, view_store: ViewStore) -> None:
        self._connection = connection
        self._scheduler = scheduler
        self._view_store = view_store
        self._transcripts: dict[str, TranscriptState] = {}  # the most recently used is last
        self._subscribed_keys: set[str] = set()

    def __contains__(self, session_key: str) -> bool:
        return session_key in self._transcripts

    def get_transcript(self, session_key: str) -> TranscriptState:
        """Return the transcript of `session_key`, created if necessary, and mark it most recently used."""
        cached_transcript = self._transcripts.pop(session_key, None)
        self._transcripts[session_key] = cached_transcript or TranscriptState(session_key)
        return self._transcripts[session_key]

    def set_subscriptions(self, session_keys: Collection[str]) -> None:
        """Subscribe to exactly `session_keys`, and evict the transcripts beyond the cache limit."""
        for session_key in self._subscribed_keys.difference(session_keys):
            self._subscribed_keys.remove(session_key)
            self._connection.send_notification(UnwatchSession(session_key))
        for session_key in session_keys:
            self.get_transcript(session_key)
            if session_key not in self._subscribed_keys and self._connection.is_connected:
                self._subscribed_keys.add(session_key)
                self._scheduler.start_task(self._subscribe_session(session_key))
        for session_key in list(self._transcripts)[: -len(session_keys) - MAX_CACHED_TRANSCRIPTS]:
            del self._transcripts[session_key]

    def apply_push(self, push: ReplayPush | LogEntryPush | DeltaPush) -> None:
        if transcript := self._transcripts.get(push.session):
            transcript.apply_push(push)

    def remove_session(self, session_key: str) -> None:
        self._subscribed_keys.discard(session_key)
        self._transcripts.pop(session_key, None)

    def reset_subscriptions(self) -> None:
        """Clear the subscriptions after a disconnect, so that the next render subscribes again."""
        self._subscribed_keys.clear()

    async def _subscribe_session(self, session_key: str) -> None:
        if session_key not in self._subscribed_keys:
            return
        try:
            last_seq = self._transcripts[session_key].last_seq
            await self._connection.send_request(WatchSession(session_key, last_seq))
        except GatewayDisconnectedError:
            pass
        except MuntinError:
            view = reducer.apply_push(self._view_store.view, SessionRemovedPush(session_key))
            self._view_store.set_view(view, by_user=False)
            if session_key in view.sessions:
                raise
