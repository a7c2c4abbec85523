"""The invariant that a conversation continues, whole, in the session that now gets its person's messages."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from copy import replace
from functools import partial
from typing import Any

from ..protocol.events import (
    AssistantMessageEvent,
    CompactionEvent,
    IncomingEvent,
    LogEvent,
    NoticeEvent,
    ToolEndedEvent,
    ToolStartedEvent,
    TurnEndedEvent,
    UserMessageEvent,
)
from ..sessions.session import Session
from ..sessions.turn_result import TurnResult
from ..storage.database import Database
from ..storage.event_store import ContextEntry
from ..storage.retry import retry_on_storage_error
from ..tasks import BackgroundTasks

logger = logging.getLogger(__name__)


async def save_metadata(session: Session, db: Database, **fields: Any) -> None:
    """Set `fields` on the metadata of `session` and store it. A rollback restores the previous metadata."""
    async with session.begin_transaction():
        db.on_rollback(partial(setattr, session, "metadata", session.metadata))
        session.metadata = replace(session.metadata, **fields)
        await session.save_info(updated_at=session.info.updated_at)


async def transfer_conversation(
    source: Session, target: Session, db: Database, tasks: BackgroundTasks
) -> None:
    """Append the context of `source` to `target`: at once, or in the background if either runs a turn."""
    async with db.begin_transaction():
        if not any(session.worker.is_busy or session.inbox.claimed_items for session in (source, target)):
            await _move_context(source, target, db)
            return
    tasks.start_task(retry_on_storage_error(db, partial(_move_context_between_turns, source, target, db)))


async def transfer_conversation_now(source: Session, target: Session, db: Database, reason: str) -> None:
    """Kill the work of `source` with `reason`, and append its context to `target` before returning."""
    await source.stop("killed", reason)
    if not any(_iter_transferred_events(await source.event_log.load_context(), is_promotion=False)):
        return
    async with (
        source.worker.pause_turns(TurnResult("killed", reason)),
        target.worker.pause_turns(TurnResult("interrupted", reason)),
        db.begin_transaction(),
    ):
        await save_metadata(source, db, successor=target.key)
        await _move_context(source, target, db)


async def _move_context_between_turns(source: Session, target: Session, db: Database) -> None:
    first, second = sorted((source, target), key=lambda session: session.key)  # a fixed lock order

    async def lock_second_session() -> None:
        with closing(_move_context(source, target, db)) as coroutine:
            result = await second.worker.run_between_turns(coroutine)
        if result.outcome != "ok":
            logger.warning("The transfer of %s to %s is postponed: %s", source.key, target.key, result)

    with closing(lock_second_session()) as coroutine:
        await first.worker.run_between_turns(coroutine)


async def _move_context(source: Session, target: Session, db: Database) -> None:
    """Copy the context of `source` to `target` and reset it, so that a transfer back duplicates nothing."""
    async with source.begin_transaction():
        if source.metadata.successor != target.key:  # it is complete, or a later config change replaced it
            return
        is_promotion = target.metadata.guest is None
        entries = list(_iter_transferred_events(await source.event_log.load_context(), is_promotion))
        await save_metadata(source, db, successor=None)
        if not entries:
            return
        await target.append_event(NoticeEvent(f"The conversation of {source.key} continues here."))
        for event, timestamp in entries:
            await target.append_event(event, timestamp=timestamp)
        await target.save_info(context_tokens=0, untrusted=target.info.untrusted or source.info.untrusted)
        for session, other in ((source, target), (target, source)):
            linked_chats = tuple(dict.fromkeys((*session.metadata.linked_chats, other.key)))
            await save_metadata(session, db, linked_chats=linked_chats)
        await source.append_event(NoticeEvent(f"This conversation continues in {target.key}."))
        await source.reset_context()


def _iter_transferred_events(
    context: Sequence[ContextEntry], is_promotion: bool
) -> Iterator[tuple[LogEvent, float]]:
    """Yield each event of `context` that the model reads, with its timestamp, in a form that has no `seq`.

    With `is_promotion`, a guest's messages become the owner's. They stay marked as untrusted.
    """
    if summaries := [entry.event.summary for entry in context if isinstance(entry.event, CompactionEvent)]:
        text = f"Summary of the earlier conversation:\n{summaries[-1]}"
        yield UserMessageEvent(text, "muntin"), context[0].timestamp
    notices = [entry.event for entry in context if isinstance(entry.event, NoticeEvent)]
    exclusion_notices = {seq: notice for notice in notices for seq in notice.excluded_seqs}
    for seq, event, _, timestamp in context:
        if seq in exclusion_notices:  # the notice names the file that has the message, if there is one
            yield UserMessageEvent(exclusion_notices[seq].text, "muntin"), timestamp
        elif is_promotion and isinstance(event, UserMessageEvent) and event.guest:
            yield replace(event, sender="owner", guest=False, guest_id=None, author=None), timestamp
        elif isinstance(
            event, IncomingEvent | AssistantMessageEvent | ToolStartedEvent | ToolEndedEvent | TurnEndedEvent
        ):
            yield event, timestamp
