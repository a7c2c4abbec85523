"""The task that processes a session's inbox, one turn at a time."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from typing import Any

from ..approvals.confirm_service import ConfirmService
from ..clock import WallClock
from ..errors import MuntinError, format_internal_error
from ..execution.pool import EnvironmentPool
from ..protocol.events import SubagentResultEvent, TurnOutcome
from ..protocol.views import SessionKind
from ..storage.database import STORAGE_RETRY_SECONDS, StorageError
from ..storage.session_store import SessionStore
from ..tasks import BackgroundTasks
from . import history
from .concurrency_limiter import ConcurrencyLimiter
from .runner import Runner
from .session import Session
from .turn_finalizer import TurnFinalizer
from .turn_result import LimitDeniedError, TurnResult

MAX_RESUME_ATTEMPTS = 3
RESULT_DEBOUNCE_SECONDS = 0.4
PAUSED_STATUS = "paused until you write to it"
_SUSPENDED_RESULT = TurnResult("interrupted")  # compared by identity: it cancels a step, but not the run

logger = logging.getLogger(__name__)


class SessionWorker:
    """Runs one session's turns on `runner`, and handles concurrency, resumes, timeouts and child waits.

    A session whose kind is not in `limiters` has no concurrency limit. The worker has a task only while the
    inbox has items, and that task keeps the session loaded.
    """

    def __init__(
        self,
        session: Session,
        *,
        runner: Runner,
        finalizer: TurnFinalizer,
        limiters: Mapping[SessionKind, ConcurrencyLimiter],
        session_store: SessionStore,
        confirms: ConfirmService,
        environments: EnvironmentPool[Session],
        clock: WallClock,
        tasks: BackgroundTasks,
    ) -> None:
        self._session = session
        self._runner = runner
        self._finalizer = finalizer
        self._limiter = limiters.get(session.info.kind)
        self._session_store = session_store
        self._confirms = confirms
        self._environments = environments
        self._clock = clock
        self._tasks = tasks
        self._is_running = False
        self._turn_lock = asyncio.Lock()  # held by a turn, or by any other change to the context
        self._pause_count = 0
        self._turn_task: asyncio.Task[None] | None = None
        self._cancel_result: TurnResult | None = None
        self._unstored_result: TurnResult | None = None  # a turn's failure, until its end is stored

    @property
    def is_in_turn(self) -> bool:
        """Whether a turn, or other work that changes the context, is running."""
        return self._turn_lock.locked()

    @property
    def is_busy(self) -> bool:
        return self._is_running or self._turn_lock.locked()

    def ensure_running(self) -> None:
        """Start the task that processes the inbox, unless it is running or the agent is closing."""
        if self._is_running or self._tasks.is_closing:
            return
        if not self.is_busy:
            self._session.set_phase(None)
        self._is_running = True
        self._tasks.start_task(self._process_inbox())

    async def stop(self, outcome: TurnOutcome, reason: str) -> None:
        """End the running turn with `outcome` and `reason`, and wait until that is stored.

        "killed" also ends the session's pending work, descendants and commands. "interrupted" never
        discards a queued message, and never ends a sub-agent's run: see `TurnFinalizer.suspend_run`.
        """
        session = self._session
        is_steered_run = session.is_run and session.inbox.has_queued_message
        if outcome == "interrupted" and (is_steered_run or session.info.kind == "subagent"):
            await self._suspend_run()
            return
        async with self.pause_turns(TurnResult(outcome, reason)):
            has_unfinished_work = session.children or session.inbox.needs_turn
            is_unreported_run = session.is_run and session.info.outcome is None
            if has_unfinished_work and (outcome == "killed" or is_unreported_run):
                await self._finalize_turn(TurnResult(outcome, reason))
        if outcome == "killed":
            await self._environments.release_session(session)

    @asynccontextmanager
    async def pause_turns(self, result: TurnResult) -> AsyncIterator[None]:
        """End the running turn with `result`, and start no other until the block exits."""
        async with self._cancel_and_lock(result):
            # Either is set by a turn that was waiting to be resumed.
            if self._session.inbox.claimed_items or self._unstored_result:
                await self._finalize_turn(result)
            yield

    async def run_between_turns(self, coroutine: Coroutine[Any, Any, None]) -> TurnResult:
        """Run `coroutine` like a turn: the state is "working", `stop` cancels it, and inbox items wait."""
        async with self._turn_lock:
            self._session.set_phase("working")
            try:
                return await self._run_cancellable(coroutine)
            finally:
                self._session.set_phase(None)

    @asynccontextmanager
    async def _cancel_and_lock(self, result: TurnResult) -> AsyncIterator[None]:
        self._cancel_turn(result)
        self._pause_count += 1
        try:
            async with self._turn_lock:
                yield
        finally:
            self._pause_count -= 1

    async def _suspend_run(self) -> None:
        if self._session.info.paused:
            return
        async with self._cancel_and_lock(_SUSPENDED_RESULT):
            if self._session.inbox.needs_turn:
                await self._finalizer.suspend_run(self._session)

    async def _wait_while_paused(self) -> None:
        """Wait, without a concurrency slot or a running timeout, until a paused sub-agent has a message."""
        session = self._session
        if not session.info.paused:
            return
        session.update_transient_info(status=PAUSED_STATUS)
        with session.mark_waiting():
            while not session.inbox.has_queued_message:
                await session.inbox.wait_for_item()
            await session.save_info(paused=False, status="")

    async def _process_inbox(self) -> None:
        session = self._session
        try:
            while session.inbox.items:
                try:
                    await self._debounce_results()
                    async with self._turn_lock:
                        await self._run_next_turn()
                except StorageError as error:
                    # No data is lost: as after a crash, the turn resumes from its last stored step.
                    session.set_phase("queued")
                    session.update_transient_info(state="failed", status=str(error))
                    await asyncio.sleep(STORAGE_RETRY_SECONDS)
                    session.update_transient_info(status="")
                    session.stream_delta("discard", "")
        except Exception as error:
            logger.exception("The worker of %s failed", session.key)
            session.set_phase("queued")
            session.update_transient_info(state="failed", status=format_internal_error(error))
        finally:
            self._is_running = False

    async def _run_next_turn(self) -> None:
        session = self._session
        if self._pause_count or not session.inbox.items:
            return
        if not session.inbox.needs_turn:
            await session.inbox.claim_deliveries()
            await session.save_info(seen=False)
            return
        if self._unstored_result:
            await self._finalize_turn(self._unstored_result)
            return
        watchdog = self._tasks.start_task(self._enforce_timeout())
        try:
            result = await self._run_cancellable(self._run_turn())
        finally:
            watchdog.cancel()
        if not session.inbox.needs_turn and result.outcome == "ok":
            session.set_phase(None)  # the only message was withdrawn before it was claimed
        elif result is not _SUSPENDED_RESULT:
            await self._finalize_turn(result)

    async def _finalize_turn(self, result: TurnResult) -> None:
        """Store `result`. After a `StorageError`, a turn that failed or was stopped must not resume."""
        self._unstored_result = None if result.outcome == "ok" else result
        await self._finalizer.finalize_turn(self._session, result)
        self._unstored_result = None

    async def _run_turn(self) -> None:
        """Start or resume a turn, and call the runner until the session has nothing left to wait for."""
        session = self._session
        await session.pending_writes.flush()
        await self._wait_while_paused()
        is_resumed = bool(session.inbox.claimed_items)
        if not is_resumed:
            await session.inbox.claim_items()
            if not session.inbox.claimed_items:
                if session.inbox.needs_turn:  # the withdrawn message had another reply address
                    await self._run_turn()
                return
        await self._finalizer.reopen_run(session)
        await session.refresh_spec()
        while True:
            async with self._acquire_slot():
                session.set_phase("working")
                if is_resumed:
                    await self._record_resume_attempt()
                    is_resumed = False
                await self._runner.run_turn(session)
            # A run reports only once, so it first processes its children's results and any steering message.
            if not (session.is_run and (session.children or session.inbox.pending_items)):
                return
            session.update_transient_info(status="waiting for its sub-agents")
            while not session.inbox.pending_items:
                await session.inbox.wait_for_item()
            session.update_transient_info(status="")
            await session.inbox.claim_items()

    def _acquire_slot(self) -> AbstractAsyncContextManager[None]:
        if self._limiter is None:
            return nullcontext()
        return self._limiter.acquire_slot(on_queued=lambda: self._session.set_phase("queued"))

    async def _record_resume_attempt(self) -> None:
        """Increment the session's resume count, and raise `MuntinError` if it exceeds `MAX_RESUME_ATTEMPTS`.

        A turn that was blocked on a confirm or on sub-agents is not counted: it cannot have caused the crash.
        """
        session = self._session
        has_pending_confirm = any(
            confirm.session == session.key for confirm in self._confirms.list_pending_confirms()
        )
        if has_pending_confirm or history.find_final_reply(await session.event_log.load_context()):
            return
        attempt_count = await self._session_store.increment_resume_count(session.key)
        if attempt_count > MAX_RESUME_ATTEMPTS:
            raise MuntinError(
                f"Turn aborted in session {session.key}: it was interrupted {attempt_count} times "
                f"at the same step (limit {MAX_RESUME_ATTEMPTS}). Run: muntin logs"
            )

    async def _debounce_results(self) -> None:
        """Wait up to `RESULT_DEBOUNCE_SECONDS` for each further child result, so that they share one turn."""
        session = self._session

        def has_only_results() -> bool:
            return all(
                isinstance(item.event, SubagentResultEvent) and not item.is_claimed
                for item in session.inbox.items
            )

        with suppress(TimeoutError):
            while session.children and has_only_results():
                async with asyncio.timeout(RESULT_DEBOUNCE_SECONDS):
                    await session.inbox.wait_for_item()

    async def _run_cancellable(self, coroutine: Coroutine[Any, Any, None]) -> TurnResult:
        """Run `coroutine` in a task that `_cancel_turn` can cancel, and return how it ended.

        `StorageError` propagates, as does a cancellation of the caller at gateway shutdown.
        """
        self._cancel_result = None
        self._turn_task = asyncio.create_task(coroutine)
        try:
            await self._turn_task
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return self._cancel_result or TurnResult("interrupted")
        except StorageError:
            raise
        except MuntinError as error:
            return TurnResult("failed", str(error), isinstance(error, LimitDeniedError))
        except Exception as error:
            logger.exception("A turn of %s failed", self._session.key)
            return TurnResult("failed", format_internal_error(error))
        finally:
            self._turn_task = None
        return TurnResult("ok")

    def _cancel_turn(self, result: TurnResult) -> None:
        if self._turn_task and not self._cancel_result:
            self._cancel_result = result
            self._turn_task.cancel()

    async def _enforce_timeout(self) -> None:
        session, clock = self._session, self._clock
        if (timeout_seconds := session.spec.timeout) is None:
            return
        # A finished run that receives another message gets the full timeout again.
        limit_seconds = timeout_seconds + (
            session.working_seconds if session.info.outcome else session.metadata.run_start.seconds
        )
        while session.working_seconds < limit_seconds:
            await session.working_event.wait()
            await clock.sleep_until(clock.get_time() + max(limit_seconds - session.working_seconds, 0.001))
        self._cancel_turn(TurnResult("timeout", f"The run exceeded its timeout of {timeout_seconds:g} s."))
