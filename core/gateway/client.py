"""One client's connection: its subscriptions, and their resynchronization after dropped pushes."""

import asyncio
from contextlib import suppress
from typing import Self

from ..config.store import ConfigStore
from ..errors import MuntinError
from ..event_bus import EventBus
from ..protocol.pushes import (
    BoxReplacedPush,
    DeltaPush,
    LogEntryPush,
    OverviewPush,
    Push,
    ReplayPush,
    SessionRemovedPush,
)
from ..protocol.session_key import SessionKey
from ..protocol.wire import encode_frame
from ..sessions.session import Session
from ..tasks import BackgroundTasks
from .agent_registry import AgentRegistry

MAX_WRITE_BUFFER_BYTES = 256 << 10
MAX_RESYNC_ENTRIES = 100
_OVERVIEW_SUBSCRIPTION = ""  # every other subscription is a session key, and sorts after this one


class ClientConnection:
    """Sends responses and pushes to one client.

    While the write buffer exceeds `MAX_WRITE_BUFFER_BYTES`, pushes are dropped and their subscriptions are
    marked stale, so a slow client blocks no other. Stale subscriptions are replayed once the buffer drains.
    """

    def __init__(
        self,
        writer: asyncio.StreamWriter,
        agents: AgentRegistry,
        config_store: ConfigStore,
        event_bus: EventBus,
        tasks: BackgroundTasks,
    ) -> None:
        self._agents = agents
        self._config_store = config_store
        self._event_bus = event_bus
        self._tasks = tasks
        self._writer = writer
        self._is_attached = False
        self._cursors: dict[str, int] = {}  # for each watched session, the `seq` of the last entry sent
        self._stale_subscriptions: set[str] = set()
        self._resync_task: asyncio.Task[None] | None = None

    def __enter__(self) -> Self:
        self._event_bus.listeners.append(self._on_push)
        self._event_bus.resync_callbacks.append(self._reset_subscriptions)
        return self

    def __exit__(self, *_: object) -> None:
        self._event_bus.listeners.remove(self._on_push)
        self._event_bus.resync_callbacks.remove(self._reset_subscriptions)
        if self._resync_task:
            self._resync_task.cancel()
        self._writer.close()

    def send_frame(self, frame: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(encode_frame(frame))

    async def drain_writer(self) -> None:
        if not self._writer.is_closing():
            await self._writer.drain()

    async def subscribe_overview(self) -> None:
        """Send an `OverviewPush`, and then every change to sessions, confirms and banners."""
        agents = await self._agents.list_agents()
        sessions = {
            info.key: info for agent in agents for info in await agent.sessions.list_overview_sessions()
        }
        # No await follows, so no push is missed. A session that changed during the queries is loaded.
        for agent in agents:
            sessions |= {
                session.key: session.info
                for session in agent.sessions.loaded_sessions
                if session.key in sessions or session.worker.is_busy
            }
        confirms = sorted(
            (confirm for agent in agents for confirm in agent.confirms.list_pending_confirms()),
            key=lambda confirm: confirm.created_at,
        )
        config = self._config_store.config
        main_session_key = str(SessionKey.from_main(config.resolve_agent_id(None)))
        banners = tuple(self._event_bus.banners.values())
        self.send_frame(
            OverviewPush(
                tuple(config.resolved_agents),
                main_session_key,
                tuple(sessions.values()),
                tuple(confirms),
                banners,
            )
        )
        self._is_attached = True
        self._stale_subscriptions.discard(_OVERVIEW_SUBSCRIPTION)

    async def watch_session(self, session: Session, after: int | None, limit: int) -> None:
        """Replay the entries of `session` that follow `after`, and then push each new entry.

        If `after` is None, or those entries exceed one page of `limit`, replay the last page instead.
        """
        page = None if after is None else await session.event_log.read_page(after=after, limit=limit)
        is_contiguous = page is not None and not page.has_more
        if page is None or not is_contiguous:
            page = await session.event_log.read_page(limit=limit)
        # No await follows, so no entry is missed between the replay and the first push.
        self.send_frame(
            ReplayPush(
                session.key, page.entries, session.stream_buffer.get_snapshot(), is_contiguous, page.has_more
            )
        )
        self._cursors[session.key] = page.entries[-1].seq if page.entries else after or 0
        self._stale_subscriptions.discard(session.key)

    def unwatch_session(self, session_key: str) -> None:
        self._cursors.pop(session_key, None)
        self._stale_subscriptions.discard(session_key)

    def _on_push(self, push: Push) -> None:
        if isinstance(push, BoxReplacedPush):
            self.send_frame(push)
            return
        if isinstance(push, LogEntryPush | DeltaPush):
            subscription, is_subscribed = push.session, push.session in self._cursors
        else:
            subscription, is_subscribed = _OVERVIEW_SUBSCRIPTION, self._is_attached
        if not is_subscribed or subscription in self._stale_subscriptions or self._writer.is_closing():
            return
        if self._writer.transport.get_write_buffer_size() > MAX_WRITE_BUFFER_BYTES:
            self._mark_stale(subscription)
            return
        if isinstance(push, LogEntryPush):
            self._cursors[subscription] = push.entry.seq
        self.send_frame(push)

    def _reset_subscriptions(self) -> None:
        self._mark_stale(*self._cursors)
        if self._is_attached:
            self._mark_stale(_OVERVIEW_SUBSCRIPTION)
        self._cursors.clear()  # a restored log has different sequence numbers

    def _mark_stale(self, *subscriptions: str) -> None:
        self._stale_subscriptions.update(subscriptions)
        if self._resync_task is None or self._resync_task.done():
            self._resync_task = self._tasks.start_task(self._resync_stale_subscriptions())

    async def _resync_stale_subscriptions(self) -> None:
        with suppress(ConnectionError):
            while self._stale_subscriptions:
                await self._writer.drain()
                session_key = min(self._stale_subscriptions, default=_OVERVIEW_SUBSCRIPTION)
                try:
                    if session_key != _OVERVIEW_SUBSCRIPTION:
                        await self.watch_session(
                            await self._agents.resolve_session(session_key),
                            self._cursors.get(session_key),
                            MAX_RESYNC_ENTRIES,
                        )
                    elif self._stale_subscriptions:
                        await self.subscribe_overview()
                except MuntinError:  # the session or its agent was removed
                    self.unwatch_session(session_key)
                    if session_key != _OVERVIEW_SUBSCRIPTION:
                        self.send_frame(SessionRemovedPush(session_key))
