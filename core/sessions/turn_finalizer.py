"""The end of a turn. One transaction stores it and all its effects, so that none is lost or repeated."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from ..approvals.confirm_service import ConfirmService
from ..errors import MuntinError, format_internal_error
from ..execution.file_changes import FileChangeTracker
from ..execution.pool import EnvironmentPool
from ..protocol.events import (
    AssistantMessageEvent,
    NoticeEvent,
    ReplyAddress,
    ToolEndedEvent,
    TurnEndedEvent,
    TurnOutcome,
)
from ..storage.database import Database, StorageError
from ..storage.session_store import SessionStore
from . import history
from .session import Session
from .subagents import SubagentManager, is_cross_agent, kill_subagents, notify_parent_of_pause
from .turn_reply import build_turn_reply, find_truncation_error
from .turn_result import TurnResult

PAUSED_NOTICE = "Paused by the owner. A message resumes it, and a kill ends it."

logger = logging.getLogger(__name__)

type TurnEndHook = Callable[[Session, TurnEndedEvent, ReplyAddress | None], Awaitable[None]]


class TurnFinalizer:
    """Ends the turns of one agent's sessions.

    `turn_end_hooks` run in order inside the transaction, for each turn of a chat or a sub-agent, and a
    cron run's first turn. Each receives the session, the `TurnEndedEvent` and the turn's reply address.
    """

    def __init__(
        self,
        *,
        db: Database,
        subagents: SubagentManager,
        confirms: ConfirmService,
        environments: EnvironmentPool[Session],
        file_changes: FileChangeTracker,
        turn_end_hooks: Sequence[TurnEndHook],
    ) -> None:
        self._db = db
        self._session_store = SessionStore(db)
        self._subagents = subagents
        self._confirms = confirms
        self._environments = environments
        self._file_changes = file_changes
        self._turn_end_hooks = turn_end_hooks

    async def finalize_turn(self, session: Session, result: TurnResult) -> None:
        """Store `result` as the end of the turn of `session`, and report a sub-agent's result to its parent.

        A run that succeeded but has pending items or children is left unfinished, so its worker continues it.
        Only `StorageError` leaves the turn open. Any other exception ends it as failed, with the reason.
        """
        try:
            await self._finalize_turn(session, result)
        except Exception as error:
            if isinstance(error, StorageError) or session.is_removed:
                raise
            logger.exception("The end of a turn of %s failed", session.key)
            reason = str(error) if isinstance(error, MuntinError) else format_internal_error(error)
            reply = ""
            with suppress(Exception):  # the logged exception may have come from either call
                await self._save_partial_work(session)
                reply = build_turn_reply(
                    await session.event_log.load_context(), "failed", is_run=session.is_run
                )
            await self._store_turn_end(session, TurnResult("failed", reason), reply, ignore_hook_errors=True)
        if session.is_run:
            session.event_log.clear_cache()
        if is_cross_agent(session):
            await self._subagents.relay_results()

    async def _finalize_turn(self, session: Session, result: TurnResult) -> None:
        await self.reopen_run(session)
        outcome = result.outcome
        if _is_terminal(session, outcome):
            reason = "It was killed with its parent's work." if outcome == "killed" else "Its parent ended."
            await kill_subagents(session.children, reason)
        if session.is_run:
            # The run's commands must have exited before anyone is notified that it has ended.
            await self._environments.release_session(session)
            await self._file_changes.wait_for_scans(session.key)
        await session.pending_writes.flush()
        if outcome != "ok":
            await self._save_partial_work(session)
        context = await session.event_log.load_context()
        reply = build_turn_reply(context, outcome, is_run=session.is_run)
        truncation_error = find_truncation_error(context) if outcome == "ok" else None
        await self._store_turn_end(session, result, reply, truncation_error=truncation_error)

    async def _store_turn_end(
        self,
        session: Session,
        result: TurnResult,
        reply: str,
        *,
        truncation_error: str | None = None,
        ignore_hook_errors: bool = False,
    ) -> None:
        outcome, is_terminal = result.outcome, _is_terminal(session, result.outcome)
        is_first_end, address = session.info.outcome is None, session.reply_address
        async with self._db.begin_transaction(wait_for_lock=False):
            if outcome == "ok" and session.is_run and (session.inbox.pending_items or session.children):
                return  # a message arrived after the final reply, and is answered before the run reports
            if is_terminal or not session.inbox.claimed_items:
                await session.inbox.claim_items(claim_all=is_terminal)
            answered_ids = await session.inbox.delete_claimed_items()
            # A truncated reply fails only here, so that a run still waits for its children and messages.
            outcome, error_text = (
                ("failed", truncation_error) if truncation_error else (outcome, result.reason)
            )
            turn_ended = TurnEndedEvent(
                outcome, answered_ids, reply, error_text, bool(truncation_error), result.is_denied
            )
            await session.append_event(turn_ended)
            await session.save_info(outcome=outcome, seen=False, status="", paused=False)
            await self._session_store.reset_resume_count(session.key)
            await self._confirms.close_session_confirms(session)
            for hook in self._turn_end_hooks if is_first_end or not session.is_run else ():
                try:
                    await hook(session, turn_ended, address)
                except Exception as error:
                    if isinstance(error, StorageError) or not ignore_hook_errors:
                        raise
                    logger.exception("A turn-end hook of %s failed", session.key)
            if is_first_end and session.info.kind == "subagent":
                await self._subagents.report_result(session, turn_ended)
            # Registered last, so that no client sees all sessions idle before the parent has the result.
            self._db.on_commit(lambda: session.set_phase(None))

    async def reopen_run(self, session: Session) -> None:
        """Start the next run of `session` if it is a finished sub-agent, so that it reports again."""
        if session.info.kind == "subagent" and session.info.outcome is not None:
            await self._subagents.start_next_run(session)

    async def suspend_run(self, session: Session) -> None:
        """Store the end of the step that an interrupt cancelled, and leave the run of `session` unfinished.

        The run continues with a queued message. A sub-agent without one pauses, and its parent is notified.
        """
        await self.reopen_run(session)
        await self._save_partial_work(session)
        async with session.begin_transaction():
            await self._confirms.close_session_confirms(session)
            await self._session_store.reset_resume_count(session.key)
            if session.inbox.has_queued_message or session.info.paused or session.info.kind != "subagent":
                return
            await session.save_info(paused=True)
            await session.append_event(NoticeEvent(PAUSED_NOTICE, "warning", is_pause=True))
        await notify_parent_of_pause(session)

    async def _save_partial_work(self, session: Session) -> None:
        """Log the partly streamed reply of `session`, and a result for each of its open tool calls."""
        await session.pending_writes.flush()
        snapshot = session.stream_buffer.get_snapshot()
        open_calls = history.list_open_calls(await session.event_log.load_context())
        async with self._db.begin_transaction():
            for call, has_started in open_calls:
                note = "Stopped before it finished." if has_started else "Not run: the turn ended first."
                output = f"{snapshot.output.get(call.id, '')}\n{note}".lstrip()
                await session.append_event(ToolEndedEvent(call.id, output, "interrupted"))
            if snapshot.text or snapshot.thinking:
                await session.append_event(
                    AssistantMessageEvent(
                        session.spec.model, snapshot.text, snapshot.thinking, is_truncated=True
                    )
                )


def _is_terminal(session: Session, outcome: TurnOutcome) -> bool:
    """Return whether `outcome` also ends the pending items and the children of `session`."""
    return outcome == "killed" or (session.is_run and outcome != "ok")
