"""Full-text search of the messages, commands and tool outputs in all of an agent's sessions."""

import re

from ..errors import UsageError
from ..protocol.sessions import HistoryMatch
from ..storage.database import Database
from ..storage.event_store import EventStore
from ..storage.session_store import SessionStore

MAX_QUERY_TERMS = 20
_EXCERPT_CHARS_BEFORE, _EXCERPT_CHARS_AFTER = 40, 120


async def search_messages(db: Database, query: str, limit: int) -> list[HistoryMatch]:
    """List up to `limit` log entries that contain every term of `query` literally, newest first."""
    terms = query.replace("\0", " ").split()
    if not 0 < len(terms) <= MAX_QUERY_TERMS:
        raise UsageError(f"Give between 1 and {MAX_QUERY_TERMS} words to search for.")
    event_store = EventStore(db)
    message_matches = await event_store.search_messages(terms, limit)
    min_seq = message_matches[-1].seq if 0 < limit <= len(message_matches) else 1
    tool_matches = await event_store.search_tool_calls(terms, limit, min_seq)
    matches_by_seq = {match.seq: match for match in (*tool_matches, *message_matches)}
    matches = [matches_by_seq[seq] for seq in sorted(matches_by_seq, reverse=True)[:limit]]
    labels = await SessionStore(db).read_labels({match.session_key for match in matches})
    return [
        HistoryMatch(session_key, labels[session_key], seq, timestamp, _extract_excerpt(text, terms[0]))
        for session_key, seq, timestamp, text in matches
        if session_key in labels  # otherwise it was deleted during the search
    ]


def _extract_excerpt(text: str, term: str) -> str:
    match = re.search(re.escape(term), text, re.IGNORECASE)
    offset = match.start() if match else 0
    return " ".join(text[max(0, offset - _EXCERPT_CHARS_BEFORE) : offset + _EXCERPT_CHARS_AFTER].split())
