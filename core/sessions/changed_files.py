"""The files that a sub-agent's run changed, derived from its log."""

from collections.abc import AsyncIterator

import msgspec

from ..protocol.events import AssistantMessageEvent, FilesChangedEvent, LogEvent, ToolCall, ToolEndedEvent
from ..storage.event_store import MAX_PAGE_ENTRIES
from .log import SessionLog

_FILE_WRITING_TOOLS = ("write", "edit")


class _PathArguments(msgspec.Struct):
    path: str


async def load_changed_files(event_log: SessionLog, after_seq: int) -> tuple[str, ...]:
    """Return the paths that the calls after `after_seq` changed, in order of first change.

    It reads the log and not the context, so the result includes calls that a compaction has summarized.
    If the log omits some of a command's changes, the last element gives their number.
    """
    calls_by_id: dict[str, ToolCall] = {}
    paths: list[str] = []
    omitted_count = 0
    async for event in _iter_events(event_log, after_seq):
        match event:
            case AssistantMessageEvent(calls=calls):
                calls_by_id = {call.id: call for call in calls if call.name in _FILE_WRITING_TOOLS}
            case ToolEndedEvent(call=call_id, status="ok") if call_id in calls_by_id:
                paths.append(msgspec.json.decode(calls_by_id[call_id].arguments, type=_PathArguments).path)
            case FilesChangedEvent():
                paths += [change.path for change in event.changes]
                omitted_count += event.omitted_count
    return (*dict.fromkeys(paths), *([f"({omitted_count:,} more)"] if omitted_count else []))


async def _iter_events(event_log: SessionLog, after_seq: int) -> AsyncIterator[LogEvent]:
    while True:
        page = await event_log.read_page(after=after_seq, limit=MAX_PAGE_ENTRIES)
        for entry in page.entries:
            yield entry.event
        if not page.has_more:
            return
        after_seq = page.entries[-1].seq
