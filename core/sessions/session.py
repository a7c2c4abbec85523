"""The state of one session. Main, peer, group, sub-agent and cron sessions differ only in their spec."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext, suppress
from copy import replace
from typing import Any, Literal, Protocol

from ..clock import WallClock
from ..errors import MuntinError
from ..event_bus import EventBus
from ..execution.git_branch import read_branch
from ..models.conversation import ProgressKind
from ..policy.session_spec import SessionSpec, copy_model_settings
from ..protocol.events import (
    ContextResetEvent,
    IncomingEvent,
    LogEvent,
    NoticeEvent,
    ReplyAddress,
    SubagentResultEvent,
    TurnOutcome,
    UserMessageEvent,
)
from ..protocol.pushes import LogEntryPush, SessionChangedPush
from ..protocol.views import SessionInfo
from ..storage.database import Database
from ..storage.inbox_store import InboxItem
from ..storage.retry import retry_on_storage_error
from ..storage.serialization import to_json
from ..storage.session_store import SessionStore
from ..tasks import BackgroundTasks
from .inbox import MAX_PENDING_ITEMS, SessionInbox
from .log import SessionLog
from .metadata import SessionMetadata
from .pending_writes import PendingWrites
from .run_budget import RunBudget
from .status import SessionPhase, SessionStatus, WorkTimer
from .stream_buffer import StreamBuffer
from .turn_result import TurnResult


class TurnController(Protocol):
    """Starts and stops one session's turns. `SessionWorker` implements and documents it."""

    @property
    def is_in_turn(self) -> bool: ...

    @property
    def is_busy(self) -> bool: ...
    def ensure_running(self) -> None: ...
    async def stop(self, outcome: TurnOutcome, reason: str) -> None: ...
    def pause_turns(self, result: TurnResult) -> AbstractAsyncContextManager[None]: ...
    async def run_between_turns(self, coroutine: Coroutine[Any, Any, None]) -> TurnResult: ...


class SpecResolver(Protocol):
    """Derives a chat's spec from the config. `ChatSpecResolver` implements and documents it."""

    def resolve_permissions(self, session: Session) -> SessionSpec: ...
    def refresh_spec(self, session: Session, *, preserve_permissions: bool) -> None: ...


class Session:
    """One session's state, which it stores and publishes as it changes. Only `SessionManager` creates one.

    A run (a sub-agent or cron run) has a frozen `spec`. For a chat, pass None: its spec follows the config.
    """

    def __init__(
        self,
        info: SessionInfo,
        metadata: SessionMetadata,
        spec: SessionSpec | None,
        inbox_items: list[InboxItem],
        *,
        db: Database,
        clock: WallClock,
        event_bus: EventBus,
        tasks: BackgroundTasks,
        spec_resolver: SpecResolver,
        create_worker: Callable[[Session], TurnController],
    ) -> None:
        self._db = db
        self._store = SessionStore(db)
        self._clock = clock
        self._event_bus = event_bus
        self._tasks = tasks
        self._spec_resolver = spec_resolver
        self.key = info.key
        self.agent_id = info.agent
        self.info = info
        self.metadata = metadata
        self.counters = metadata.counters
        self.is_run = spec is not None
        self.is_removed = False  # its row was deleted, or the transaction that inserted it rolled back
        self.inbox = SessionInbox(
            db,
            info.key,
            inbox_items,
            append_event=self.append_event,
            on_item_added=self._on_item_added,
            on_items_updated=self._update_queued_previews,
        )
        self.spec: SessionSpec = spec or spec_resolver.resolve_permissions(self)
        # Both links are strong references, and last until the child's result is delivered.
        self.parent: Session | None = None
        self.children: list[Session] = []
        budget_usd = self.spec.budget_usd
        self.run_budget = RunBudget(budget_usd, self.counters, info.usage.priced_usd) if budget_usd else None
        self.event_log = SessionLog(db, info.key)
        self.pending_writes = PendingWrites(db)
        self.stream_buffer = StreamBuffer(info.key, event_bus)
        self.saved_notes: list[str] = []  # notes that it added to MEMORY.md and that are still in its context
        self.working_event = asyncio.Event()  # set while `working_seconds` increases
        self._status = SessionStatus(self.is_run)
        self._work_timer = WorkTimer(clock.get_monotonic_time)
        self.worker = create_worker(self)

    @property
    def reply_address(self) -> ReplyAddress | None:
        return self.inbox.reply_address

    @property
    def working_seconds(self) -> float:
        """The time spent working, excluding a suspend and waits for a confirm, a slot or the budget."""
        return self.info.seconds + self._work_timer.elapsed_seconds

    @property
    def next_spec(self) -> SessionSpec:
        """`spec` with the permissions of the last loaded config.

        A turn adopts it before its next tool call or model step. A running call keeps its spec.
        """
        if self.is_run:
            return self.spec
        return copy_model_settings(self.spec, self._spec_resolver.resolve_permissions(self))

    async def enqueue_message(
        self, event: IncomingEvent, address: ReplyAddress | None = None, idempotency_key: str | None = None
    ) -> int | None:
        """Store `event` in the inbox and start the worker. The reply goes to `address`.

        Return the inbox item's ID, or None if `idempotency_key` is a duplicate.
        """
        if isinstance(event, UserMessageEvent) and len(self.inbox.items) >= MAX_PENDING_ITEMS:
            raise MuntinError(f"{self.info.label} already has {MAX_PENDING_ITEMS} messages waiting.")
        async with self.begin_transaction():
            return await self.inbox.enqueue_item(event, address, idempotency_key, self._clock.get_time())

    async def stop(self, outcome: TurnOutcome, reason: str = "") -> None:
        """End the running turn with `outcome`, and wait for its end. "killed" also ends descendants."""
        await self.worker.stop(outcome, reason)

    @asynccontextmanager
    async def begin_transaction(self, *, wait_for_lock: bool = True) -> AsyncIterator[None]:
        """Begin or join a transaction in this session's box. Raise `MuntinError` if it has been removed."""
        async with self._db.begin_transaction(wait_for_lock=wait_for_lock):
            if self.is_removed:
                raise MuntinError(f"{self.info.label} has been removed.")
            yield

    def on_commit(self, callback: Callable[[], object]) -> None:
        """Call `callback` when the transaction of the enclosing `begin_transaction` commits."""
        self._db.on_commit(callback)

    async def append_event(
        self, event: LogEvent, native: bytes | None = None, *, timestamp: float | None = None
    ) -> None:
        """Store `event` in the log, update the untrusted and guest flags, and publish it at the commit."""
        async with self.begin_transaction():
            entry = await self.event_log.append_event(event, timestamp or self._clock.get_time(), native)
            has_untrusted_file = isinstance(event, UserMessageEvent) and event.has_untrusted_file
            if (has_untrusted_file or getattr(event, "untrusted", False)) and not self.info.untrusted:
                await self.save_info(untrusted=True)
            if isinstance(event, UserMessageEvent):
                self.counters.record_message(event, starts_turn=not self.inbox.claimed_items)
                if event.guest and not self.info.guest:
                    await self.save_info(guest=True)
            self.on_commit(lambda: self.stream_buffer.discard_superseded(event))
            self.on_commit(lambda: self._event_bus.publish_push(LogEntryPush(self.key, entry)))

    def queue_event(self, event: LogEvent) -> None:
        """Append `event` to the log in the background, and retry for as long as storage fails."""

        async def flush_writes() -> None:
            with suppress(MuntinError):  # the session was removed, or its box is closed
                await retry_on_storage_error(self._db, self.pending_writes.flush)

        self.pending_writes.add_write(lambda: self.append_event(event))
        self._tasks.start_task(flush_writes())

    async def reset_context(self) -> None:
        """Empty the model's context and clear the flags that it set. Call it in `worker.pause_turns`."""
        async with self.begin_transaction():
            await self.append_event(ContextResetEvent())
            await self.save_info(
                context_tokens=0, plan=(), untrusted=False, guest=self.metadata.guest is not None
            )
        self.saved_notes.clear()
        await self.refresh_spec()

    def stream_delta(
        self, kind: Literal["text", "thinking", "output", "discard"], text: str, call_id: str | None = None
    ) -> None:
        self.stream_buffer.append_delta(kind, text, call_id)

    def report_progress(self, kind: ProgressKind, text: str) -> None:
        """Publish a model call's progress: `text` is a status, a warning or a delta, according to `kind`."""
        if kind == "status":
            self.update_transient_info(status=text)
        elif kind == "warning":
            self.queue_event(NoticeEvent(text, "warning"))
        else:
            self.stream_delta(kind, text)

    async def save_info(self, **fields: Any) -> None:
        """Set `fields` on `info`, and store it together with `metadata`. A rollback restores the fields."""
        async with self.begin_transaction():
            fields = {"updated_at": self._clock.get_time()} | fields
            previous_fields = {name: getattr(self.info, name) for name in fields}
            self.info = replace(self.info, **fields)
            self._db.on_rollback(lambda: self.update_transient_info(**previous_fields))
            self.on_commit(self._publish_info)
            idle_info = replace(
                self.info,
                state=self._status.compute_idle_state(self.info.outcome),
                status="",
                queued=(),
                ports=(),
                background_commands=(),
                owner_commands=(),
                working_since=None,
                seconds=self.working_seconds,
            )
            await self._store.update_session(idle_info, to_json(self.metadata))

    def update_transient_info(self, **fields: Any) -> None:
        """Set `fields` on `info` and publish any change, without storing it."""
        info = replace(self.info, **fields)
        if info != self.info:
            self.info = info
            self._publish_info()

    def refresh_branch(self) -> None:
        """Read the branch of the session's project, and publish it if it has changed."""
        self.update_transient_info(branch=read_branch(self.info.project))

    def set_phase(self, phase: SessionPhase | None) -> None:
        """Set `phase`, or None between turns, and publish the resulting state."""
        self._status.phase = phase
        self._update_state()

    @contextmanager
    def mark_waiting(self) -> Iterator[None]:
        """Show the session as waiting for the owner during the block, and `pause_timeout`."""
        self._status.confirm_wait_count += 1
        with self.pause_timeout():
            try:
                yield
            finally:
                self._status.confirm_wait_count -= 1

    @contextmanager
    def mark_reservation_wait(self, status: str) -> Iterator[None]:
        """Show `status` while the block waits for other model calls, and `pause_timeout`."""
        self.update_transient_info(status=status)
        try:
            with self.pause_timeout():
                yield
        finally:
            self.update_transient_info(status="")

    @contextmanager
    def pause_timeout(self) -> Iterator[None]:
        """Pause the timeout of this session during the block, and those of the runs that wait for it."""
        with self.parent.pause_timeout() if self.parent and self.parent.is_run else nullcontext():
            self._status.timer_pause_count += 1
            self._update_state()
            try:
                yield
            finally:
                self._status.timer_pause_count -= 1
                self._update_state()

    async def set_overrides(self, **overrides: Any) -> None:
        """Store a chat's `model` or `thinking` from `overrides`. Existing sub-agents keep their settings."""
        if self.is_run:
            raise MuntinError(f"{self.info.label} keeps the settings that it was started with.")
        self.metadata = replace(self.metadata, **overrides)
        await self.refresh_spec(preserve_permissions=self.worker.is_busy)
        await self.save_info()

    async def refresh_spec(self, *, preserve_permissions: bool = False) -> None:
        """Recompute a chat's spec from the config, its overrides and the workspace. A run's never changes.

        With `preserve_permissions`, only the model settings and the system prompt change.
        """
        if not self.is_run:
            self._spec_resolver.refresh_spec(self, preserve_permissions=preserve_permissions)

    def _update_state(self) -> None:
        state = self._status.compute_state(self.info, needs_turn=self.inbox.needs_turn)
        is_timed, seconds = state == "working" and not self._status.timer_pause_count, self.working_seconds
        self._work_timer.reset_timer(is_running=is_timed)
        if is_timed:
            self.working_event.set()
        else:
            self.working_event.clear()
        working_since = self._clock.get_time() if is_timed else None
        self.update_transient_info(
            state=state,
            seconds=seconds,
            working_since=working_since,
            branch=read_branch(self.info.project),
        )

    def _on_item_added(self) -> None:
        # Results that only wait to be batched into one turn are not queued behind anything. Listing them
        # would resize the pane, and so repaint the screen, once for each result.
        is_batching = not self.worker.is_in_turn and all(
            isinstance(item.event, SubagentResultEvent) for item in self.inbox.pending_items
        )
        if self.worker.is_busy and not is_batching:
            self._update_queued_previews()
        self.worker.ensure_running()

    def _update_queued_previews(self) -> None:
        self.update_transient_info(queued=self.inbox.format_previews())

    def _publish_info(self) -> None:
        if not self.is_removed:
            self._event_bus.publish_push(SessionChangedPush(self.info))
