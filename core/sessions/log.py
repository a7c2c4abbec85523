"""A session's append-only event log, with a cache of the part that is in the model's context."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..protocol.events import (
    CompactionEvent,
    ContextResetEvent,
    ImageAttachment,
    LogEntry,
    LogEvent,
    ToolEndedEvent,
    UserMessageEvent,
)
from ..protocol.sessions import HistoryPage
from ..storage.database import Database
from ..storage.event_store import ContextEntry, EventStore


class SessionLog:
    """One session's events. Every `LogEntry` that it returns is for clients, and has no image data."""

    def __init__(self, db: Database, session_key: str) -> None:
        self._db = db
        self._store = EventStore(db)
        self._session_key = session_key
        self._cached_context: list[ContextEntry] | None = None

    async def append_event(self, event: LogEvent, timestamp: float, native: bytes | None) -> LogEntry:
        """Store `event` and return its entry. Call it in a transaction; the cache changes at the commit."""
        seq = await self._store.insert_event(self._session_key, event, timestamp, native)
        self._db.on_commit(lambda: self._cache_entry(ContextEntry(seq, event, native, timestamp)))
        return _strip_image_data(LogEntry(seq, timestamp, event))

    async def append_entries(self, entries: Sequence[LogEntry]) -> None:
        """Store `entries`, numbered by `EventStore.allocate_seq`, in bulk. Call it in a transaction."""
        await self._store.insert_entries(self._session_key, entries)
        self._db.on_commit(self.clear_cache)

    async def load_context(self) -> list[ContextEntry]:
        """Return the entries since the last `/new`, or those that the last compaction retained."""
        if self._cached_context is None:
            # One transaction, so that no event is appended between the store's queries and the caching.
            async with self._db.begin_transaction(wait_for_lock=False):
                context = self._cached_context = await self._store.load_context(self._session_key)
            return context
        return self._cached_context

    def clear_cache(self) -> None:
        """Free the cached context. The next `load_context` reads it from the database."""
        self._cached_context = None

    async def read_cursor(self) -> int:
        """Return the `seq` of the last event, or 0 if the log is empty."""
        if self._cached_context:
            return self._cached_context[-1].seq
        return await self._store.read_last_seq(self._session_key)

    async def read_page(
        self, *, before: int | None = None, after: int | None = None, limit: int
    ) -> HistoryPage:
        """Read up to `limit` entries that follow `after`, or else precede `before`, without image data."""
        page = await self._store.read_page(self._session_key, before=before, after=after, limit=limit)
        return replace(page, entries=tuple(map(_strip_image_data, page.entries)))

    def _cache_entry(self, entry: ContextEntry) -> None:
        if isinstance(entry.event, CompactionEvent | ContextResetEvent):
            self.clear_cache()
        elif self._cached_context is not None:
            self._cached_context.append(entry)


def _strip_image_data(entry: LogEntry) -> LogEntry:
    event = entry.event
    if isinstance(event, UserMessageEvent | ToolEndedEvent) and event.images:
        empty_images = tuple(ImageAttachment(image.media_type, b"") for image in event.images)
        return replace(entry, event=replace(event, images=empty_images))
    return entry
