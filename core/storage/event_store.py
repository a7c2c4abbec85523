"""All SQL on the `events` table and its full-text index. The `type` column holds each event's tag."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import NamedTuple

import msgspec

from ..protocol.events import CompactionEvent, LogEntry, LogEvent
from ..protocol.sessions import HistoryPage
from .aiosqlite_compat import Row
from .database import Database
from .serialization import quote_fts_phrase, to_json

MAX_PAGE_ENTRIES = 2000
MAX_PAGE_CHARS = 4_000_000
_INSERT_BATCH_SIZE = 100
_MAX_SEQ = 1 << 62
_SCAN_BATCH_SEQS = 500
_MIN_INDEXED_TERM_CHARS = 3  # the index holds trigrams

_event_decoder: msgspec.json.Decoder[LogEvent] = msgspec.json.Decoder(LogEvent)


class ContextEntry(NamedTuple):
    """A logged event that is part of the model's context."""

    seq: int
    event: LogEvent
    native: bytes | None = None  # an assistant message in its provider's format
    timestamp: float = 0.0


class MessageMatch(NamedTuple):
    """A logged message that matches a search."""

    session_key: str
    seq: int
    timestamp: float
    text: str


class EventStore:
    """Appends to and queries the event logs of one box's sessions. It caches nothing."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def allocate_seq(self) -> int:
        """Return a sequence number above every earlier one in this box. Call it in a transaction."""
        return await self._db.allocate_id("events")

    async def insert_event(
        self, session_key: str, event: LogEvent, timestamp: float, native: bytes | None
    ) -> int:
        """Append `event` to the log of `session_key` and return its `seq`. Call it in a transaction."""
        seq = await self.allocate_seq()
        await self._db.execute(
            "INSERT INTO events (seq, session, at, type, event, native) VALUES (?, ?, ?, ?, ?, ?)",
            seq,
            session_key,
            timestamp,
            event.__struct_config__.tag,
            to_json(event),
            native,
        )
        return seq

    async def insert_entries(self, session_key: str, entries: Sequence[LogEntry]) -> None:
        """Append `entries`, numbered by `allocate_seq`, to the log of `session_key`.

        Each statement inserts many rows, because SQLite flushes the full-text index after every statement.
        """
        for batch in batched(entries, _INSERT_BATCH_SIZE, strict=False):
            rows = [
                (entry.seq, entry.at, entry.event.__struct_config__.tag, to_json(entry.event))
                for entry in batch
            ]
            await self._db.fetch_all(
                """INSERT INTO events (session, seq, at, type, event)
                SELECT ?, json_extract(value, '$[0]'), json_extract(value, '$[1]'),
                    json_extract(value, '$[2]'), json_extract(value, '$[3]') FROM json_each(?)""",
                session_key,
                to_json(rows),
            )

    async def load_context(self, session_key: str) -> list[ContextEntry]:
        """Load the entries from the last context reset, or those that the last compaction retained."""
        rows = await self._db.fetch_all(
            """SELECT seq, event, native, at FROM events WHERE session = ?1 AND seq >= coalesce((
                SELECT coalesce(json_extract(event, '$.kept_from'), seq)
                FROM events INDEXED BY checkpoints
                WHERE session = ?1 AND type IN ('Compacted', 'Reset') ORDER BY seq DESC LIMIT 1
            ), 0) ORDER BY seq""",
            session_key,
        )
        entries = list(map(_decode_context_entry, rows))
        compactions = [entry.event for entry in entries if isinstance(entry.event, CompactionEvent)]
        if not (compactions and compactions[-1].pinned_seqs):
            return entries
        pinned_rows = await self._db.fetch_all(
            """SELECT seq, event, native, at FROM events
            WHERE session = ? AND seq IN (SELECT value FROM json_each(?)) ORDER BY seq""",
            session_key,
            to_json(compactions[-1].pinned_seqs),
        )
        return [*map(_decode_context_entry, pinned_rows), *entries]

    async def read_last_seq(self, session_key: str) -> int:
        """Return the `seq` of the last event of `session_key`, or 0 if its log is empty."""
        ((seq,),) = await self._db.fetch_all("SELECT max(seq) FROM events WHERE session = ?", session_key)
        return int(seq or 0)

    async def read_page(
        self, session_key: str, *, before: int | None, after: int | None, limit: int
    ) -> HistoryPage:
        """Read up to `limit` entries that follow `after`, or if that is None, that precede `before`.

        A page also ends at `MAX_PAGE_ENTRIES`, and after the entry that takes it past `MAX_PAGE_CHARS`.
        """
        limit = max(1, min(limit, MAX_PAGE_ENTRIES))
        order = "DESC" if after is None else "ASC"
        rows = await self._db.fetch_all(
            f"""SELECT seq, at, iif(chars_before < ?, (SELECT event FROM events WHERE seq = sized.seq), NULL)
            FROM (
                SELECT seq, at, sum(size) OVER (ORDER BY seq {order}) - size AS chars_before FROM (
                    SELECT seq, at, length(CAST(event AS BLOB)) AS size FROM events
                    WHERE session = ? AND seq > ? AND seq < ? ORDER BY seq {order} LIMIT ?
                )
            ) AS sized ORDER BY seq {order}""",
            MAX_PAGE_CHARS,
            session_key,
            after or 0,
            _MAX_SEQ if before is None else before,
            limit + 1,
        )
        entries = [
            LogEntry(seq, timestamp, _event_decoder.decode(event_json))
            for seq, timestamp, event_json in rows[:limit]
            if event_json is not None
        ]
        if after is None:
            entries.reverse()
        return HistoryPage(tuple(entries), has_more=len(entries) < len(rows))

    async def has_events(self, session_key: str | None = None) -> bool:
        """Return whether `session_key` has any event, or if it is None, whether any session has."""
        if session_key is None:
            row = await self._db.fetch_one("SELECT 1 FROM events LIMIT 1")
        else:
            row = await self._db.fetch_one("SELECT 1 FROM events WHERE session = ? LIMIT 1", session_key)
        return row is not None

    async def read_last_reply_time(self, session_key: str) -> float:
        """Return the timestamp of the last assistant message of `session_key`, which must have one."""
        ((timestamp,),) = await self._db.fetch_all(
            "SELECT at FROM events WHERE session = ? AND type = 'Replied' ORDER BY seq DESC LIMIT 1",
            session_key,
        )
        return float(timestamp)

    async def list_summaries(self, session_key: str) -> list[str]:
        """List the summary of every `CompactionEvent` of `session_key`."""
        rows = await self._db.fetch_all(
            "SELECT json_extract(event, '$.summary') FROM events WHERE session = ? AND type = 'Compacted'",
            session_key,
        )
        return [summary for (summary,) in rows]

    async def filter_mentioned_texts(self, session_key: str, texts: Iterable[str]) -> list[str]:
        """List those of `texts` that occur in a message to `session_key`, or in a notice about one."""
        rows = await self._db.fetch_all(
            """SELECT value FROM json_each(?) WHERE EXISTS (
                SELECT 1 FROM events WHERE session = ? AND type IN ('Said', 'Noted') AND instr(event, value)
            )""",
            to_json(list(texts)),
            session_key,
        )
        return [text for (text,) in rows]

    async def list_notice_texts(self) -> list[str]:
        """List the text of every `NoticeEvent` in this box."""
        rows = await self._db.fetch_all(
            "SELECT json_extract(event, '$.text') FROM events WHERE type = 'Noted'"
        )
        return [text for (text,) in rows]

    async def list_owner_messages(self, session_key: str, *, max_chars: int, limit: int) -> list[str]:
        """List the owner's last `limit` messages in `session_key`, oldest first.

        Each is as the owner typed it. One of `max_chars` characters or more is skipped.
        """
        rows = await self._db.fetch_all(
            """SELECT coalesce(json_extract(event, '$.command'), json_extract(event, '$.text')) AS text
            FROM events WHERE session = ? AND type = 'Said' AND json_extract(event, '$.sender') IS NULL
            AND length(text) < ? ORDER BY seq DESC LIMIT ?""",
            session_key,
            max_chars,
            limit,
        )
        return [text for (text,) in reversed(rows)]

    async def list_trusted_owner_texts(self, session_keys: Iterable[str], substring: str) -> list[str]:
        """List the text of the owner's messages in `session_keys` whose JSON contains `substring`.

        Messages that are marked as untrusted or as a guest's are excluded.
        """
        rows = await self._db.fetch_all(
            """SELECT json_extract(event, '$.text') FROM events
            WHERE session IN (SELECT value FROM json_each(?)) AND type = 'Said' AND instr(event, ?)
            AND coalesce(json_extract(event, '$.sender'), 'owner') = 'owner'
            AND NOT coalesce(json_extract(event, '$.guest'), json_extract(event, '$.untrusted'), 0)""",
            to_json(list(session_keys)),
            substring,
        )
        return [text for (text,) in rows]

    async def search_tool_calls(self, terms: Sequence[str], limit: int, min_seq: int) -> list[MessageMatch]:
        """List the newest `limit` commands and tool outputs from `min_seq` on that contain all of `terms`.

        They are not indexed, which would slow every tool call. The scan runs in batches, between which other
        tasks can use the database. Only ASCII case is ignored.
        """
        ((last_seq,),) = await self._db.fetch_all("SELECT coalesce(max(seq), 0) FROM events")
        conditions = " AND ".join(["instr(lower(text), lower(?))"] * len(terms))
        matches: list[MessageMatch] = []
        while last_seq >= min_seq and len(matches) < limit:
            rows = await self._db.fetch_all(
                f"""SELECT session, seq, at, CASE type
                    WHEN 'ToolEnded' THEN json_extract(event, '$.output')
                    WHEN 'Delivered' THEN json_extract(event, '$.command')
                    WHEN 'Replied' THEN (
                        SELECT group_concat(json_extract(json_extract(value, '$.arguments'), '$.command'))
                        FROM json_each(event, '$.calls') WHERE json_valid(json_extract(value, '$.arguments'))
                    ) END AS text
                FROM events WHERE seq BETWEEN ? AND ? AND {conditions} ORDER BY seq DESC LIMIT ?""",
                max(min_seq, last_seq - _SCAN_BATCH_SEQS + 1),
                last_seq,
                *terms,
                limit - len(matches),
            )
            matches += [MessageMatch(*row) for row in rows]
            last_seq -= _SCAN_BATCH_SEQS
        return matches

    async def search_messages(self, terms: Sequence[str], limit: int) -> list[MessageMatch]:
        """List the newest `limit` messages that contain all of `terms`, which must not be empty."""
        indexed_terms = [term for term in terms if len(term) >= _MIN_INDEXED_TERM_CHARS]
        source_sql = "SELECT seq, text FROM spoken"
        conditions, parameters = [], []
        if indexed_terms:
            source_sql = "SELECT rowid AS seq, text FROM spoken_index"
            conditions.append("spoken_index MATCH ?")
            parameters.append(" ".join(map(quote_fts_phrase, indexed_terms)))
        for term in terms:
            if len(term) < _MIN_INDEXED_TERM_CHARS:
                conditions.append("instr(lower(text), ?)")
                parameters.append(term.lower())
        rows = await self._db.fetch_all(
            f"""SELECT session, seq, at, text
            FROM ({source_sql} WHERE {" AND ".join(conditions)} ORDER BY 1 DESC LIMIT ?)
            JOIN events USING (seq) ORDER BY seq DESC""",
            *parameters,
            limit,
        )
        return [MessageMatch(*row) for row in rows]


def _decode_context_entry(row: Row) -> ContextEntry:
    seq, event_json, native, timestamp = row
    return ContextEntry(seq, _event_decoder.decode(event_json), native, timestamp)
