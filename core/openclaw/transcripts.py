"""Find an agent's OpenClaw transcripts, and import each into the muntin session that continues its chat."""

import asyncio
import re
from collections.abc import Callable, Iterator
from compression import zstd
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ..boxes.box import Box
from ..clock import WallClock
from ..config.schema import MuntinConfig
from ..protocol.channel_ids import parse_channel_name, parse_peer_id, parse_sender
from ..protocol.channels import DEFAULT_ACCOUNT
from ..protocol.events import CompactionEvent, ContextResetEvent, LogEntry, NoticeEvent
from ..protocol.session_key import SessionKey
from ..routing.rules import MessageSource
from ..routing.session_target import SessionTarget, get_owner_ids, resolve_session_target
from ..sessions.manager import SessionManager
from ..storage.event_store import EventStore
from .events import ImportedEvent, convert_transcript
from .node import JsonNode
from .plan import AgentPlan
from .source import OpenclawState, parse_json5

_MAX_ENTRY_BYTES = 8 << 20
_CHAT_KEY_PATTERN = re.compile(
    r"(?:(?P<channel>[^:]+):)?(?:(?P<account>[^:]+):)?(?P<kind>direct|dm|group|channel):(?P<peer>.+?)"
    r"(?::(?:thread|topic):(?P<thread>.+))?"
)


class OpenclawTranscript(NamedTuple):
    id: str
    session_key: str  # OpenClaw's key, without its "agent:<id>:" prefix.
    index_entry: JsonNode | None  # None unless this is the current transcript of its key.
    read_lines: Callable[[], Iterator[str | bytes]]


def list_transcripts(source: OpenclawState, agent_plan: AgentPlan) -> list[OpenclawTranscript]:
    """List the transcripts in the current layout's database, then those in the early layout's files."""
    query, transcripts_by_id = partial(source.query_rows, agent_plan.database_path), {}
    session_rows = query("session_nodes", "SELECT current_session_id, entry_json FROM session_nodes")
    current_entries = {
        session_id: JsonNode(parse_json5(entry, str(agent_plan.database_path)), str(agent_plan.database_path))
        for session_id, entry in session_rows
    }
    for session_id, session_key in query(
        "session_windows", "SELECT session_id, session_key FROM session_windows ORDER BY rowid"
    ):
        transcripts_by_id[session_id] = OpenclawTranscript(
            session_id,
            _strip_agent_prefix(session_key),
            current_entries.get(session_id),
            partial(_iter_database_lines, source, agent_plan.database_path, session_id),
        )
    sessions_directory = source.directory / "agents" / agent_plan.id / "sessions"
    index = source.load_json_store(sessions_directory / "sessions.json").get_children()
    key_by_file_name = {_get_transcript_file_name(entry): session_key for session_key, entry in index.items()}
    for file in sorted(
        [*sessions_directory.glob("*.jsonl"), *sessions_directory.glob("*.jsonl.reset.*")],
        key=lambda path: path.stat().st_mtime,
    ):
        session_id, session_key = file.name.partition(".jsonl")[0], key_by_file_name.get(file.name, "")
        transcripts_by_id.setdefault(
            session_id,
            OpenclawTranscript(
                session_id,
                _strip_agent_prefix(session_key),
                index.get(session_key),
                partial(_iter_file_lines, file),
            ),
        )
    return list(transcripts_by_id.values())


def _get_transcript_file_name(entry: JsonNode) -> str:
    return re.split(r"[\\/]", entry.get_string("sessionFile") or f"{entry.get_string('sessionId')}.jsonl")[-1]


def _strip_agent_prefix(session_key: str) -> str:
    return re.sub(r"^agent:[^:]+:", "", session_key)


def _iter_database_lines(
    source: OpenclawState, database_path: Path, session_id: str
) -> Iterator[str | bytes]:
    sql = "SELECT event_json, event_zstd FROM transcript_events WHERE session_id = ? ORDER BY seq"
    for text, compressed_event in source.query_rows(database_path, "transcript_events", sql, session_id):
        try:
            yield text or zstd.ZstdDecompressor().decompress(compressed_event, _MAX_ENTRY_BYTES)
        except zstd.ZstdError:
            yield "unreadable"


def _iter_file_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        yield from lines


def _resolve_session_target(
    config: MuntinConfig, agent_id: str, transcript: OpenclawTranscript
) -> SessionTarget | None:
    """Return the session that continues `transcript`.

    Return None for a run, a superseded transcript, or a chat whose sender cannot be determined.
    """
    if transcript.index_entry is None:
        return None
    if transcript.session_key == "main":
        return SessionTarget.from_main(agent_id)
    if not (key_match := _CHAT_KEY_PATTERN.fullmatch(transcript.session_key)):
        return None
    entry, peer = transcript.index_entry, key_match["peer"]
    raw_channel = (
        key_match["channel"]
        or entry.get_lowercase_string("lastChannel")
        or entry["origin"].get_lowercase_string("provider")
        or ""
    )
    try:
        linked_senders = [parse_sender(sender_id) for sender_id in config.identities.get(peer, ())]
        channel, peer = next(
            (sender for sender in linked_senders if key_match["channel"] in (None, sender.channel)), None
        ) or (parse_channel_name(raw_channel), parse_peer_id(raw_channel, peer))
    except ValueError:
        return None
    account = key_match["account"] or DEFAULT_ACCOUNT
    message_source = MessageSource.from_chat(
        channel,
        peer,
        "direct" if key_match["kind"] in ("direct", "dm") else "group",
        account,
        thread_id=key_match["thread"],
    )
    return resolve_session_target(
        config, agent_id, message_source, is_owner=f"{channel}:{peer}" in get_owner_ids(config)
    )


class TranscriptImporter:
    """Appends OpenClaw transcripts to the sessions of one agent, each in one transaction."""

    def __init__(self, box: Box, sessions: SessionManager, config: MuntinConfig, clock: WallClock) -> None:
        self._agent_id, self._db, self._event_store = box.id, box.db, EventStore(box.db)
        self._sessions, self._config, self._clock = sessions, config, clock

    async def import_transcripts(self, transcripts: list[OpenclawTranscript]) -> int:
        """Import the `transcripts` that no earlier import has stored, and return their count."""
        headings = set(await self._event_store.list_notice_texts())
        new_transcripts = [
            transcript for transcript in transcripts if _format_import_heading(transcript) not in headings
        ]
        for transcript in sorted(new_transcripts, key=lambda transcript: transcript.session_key != "main"):
            await self._import_transcript(transcript)
        return len(new_transcripts)

    async def _import_transcript(self, transcript: OpenclawTranscript) -> None:
        """Append `transcript` to its target session, or to the archive session if no empty target exists.

        An archived transcript can be read and searched. It ends with a context reset, so no model sees it.
        """
        target = _resolve_session_target(self._config, self._agent_id, transcript)
        if target and await self._event_store.has_events(target.key):
            target = None
        guest = target.guest if target else None
        call_id_prefix = f"oc{sha256(transcript.id.encode()).hexdigest()[:8]}"
        imported_events = await asyncio.to_thread(
            lambda: convert_transcript(transcript.read_lines(), guest, call_id_prefix)
        )
        if imported_events:
            started_at, ended_at = imported_events[0].timestamp, imported_events[-1].timestamp
        else:
            started_at = ended_at = self._clock.get_time()
        has_untrusted_content = target is not None and any(
            getattr(imported_event.event, "untrusted", False) for imported_event in imported_events
        )
        if target is None:
            imported_events.append(ImportedEvent(ended_at, ContextResetEvent()))
            target = SessionTarget(str(SessionKey(self._agent_id, "openclaw")), "main", "openclaw archive")
        session = await self._sessions.open_chat_session(target.key, target.kind, target.label, target.guest)
        async with self._db.begin_transaction():
            heading = NoticeEvent(_format_import_heading(transcript))
            entries = [LogEntry(await self._event_store.allocate_seq(), started_at, heading)]
            for timestamp, event in imported_events:
                if isinstance(event, CompactionEvent):
                    event = replace(event, first_retained_seq=entries[event.first_retained_seq].seq + 1)
                entries.append(LogEntry(await self._event_store.allocate_seq(), timestamp, event))
            await session.event_log.append_entries(entries)
            await session.save_info(untrusted=session.info.untrusted or has_untrusted_content)


def _format_import_heading(transcript: OpenclawTranscript) -> str:
    return f"Imported from OpenClaw: {transcript.session_key or 'an earlier session'} ({transcript.id})"
