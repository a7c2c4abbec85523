"""All SQL on the `sessions` table."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec

from ..protocol.session_key import SessionKey
from ..protocol.views import SessionInfo
from .database import Database
from .inbox_store import UNFINISHED_SESSION_KEYS_SQL
from .serialization import to_json

type MatchKind = Literal["key", "label", "prefix"]

MATCH_KINDS: tuple[MatchKind, ...] = ("key", "label", "prefix")  # most exact first
MAX_RECENT_SESSIONS = 30
MAX_UNSEEN_SESSIONS = 200

# Defines `lineage`: the session whose key is parameter `?1`, and its ancestors in this box.
LINEAGE_CTE = """WITH RECURSIVE lineage (key, parent, distance) AS (
    SELECT key, parent, 0 FROM sessions WHERE key = ?1
    UNION SELECT s.key, s.parent, distance + 1 FROM sessions AS s JOIN lineage ON s.key = lineage.parent
)"""

# Selects the key of every chat, and of every run that has unfinished work.
ACTIVE_SESSION_KEYS_SQL = f"SELECT key FROM sessions WHERE spec IS NULL UNION {UNFINISHED_SESSION_KEYS_SQL}"

_info_decoder = msgspec.json.Decoder(SessionInfo)


class SessionRow(NamedTuple):
    """A stored session. The types of its metadata and spec belong to higher layers, so both are JSON."""

    info: SessionInfo
    metadata_json: str
    spec_json: str | None  # None for a chat, whose spec follows the config


class SessionStore:
    """Reads and writes one box's session rows. It caches nothing, and lists sessions oldest first."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def insert_session(self, row: SessionRow) -> None:
        await self._db.execute(
            "INSERT INTO sessions (key, info, origin, spec) VALUES (?, ?, ?, ?)",
            row.info.key,
            to_json(row.info),
            row.metadata_json,
            row.spec_json,
        )

    async def update_session(self, info: SessionInfo, metadata_json: str) -> None:
        await self._db.execute(
            "UPDATE sessions SET info = ?, origin = ? WHERE key = ?", to_json(info), metadata_json, info.key
        )

    async def delete_session(self, session_key: str) -> None:
        """Delete the row of `session_key`. Its events, inbox items, confirms and grants cascade."""
        await self._db.execute("DELETE FROM sessions WHERE key = ?", session_key)

    async def find_session(self, session_key: str) -> SessionRow | None:
        row = await self._db.fetch_one("SELECT info, origin, spec FROM sessions WHERE key = ?", session_key)
        if row is None:
            return None
        info_json, metadata_json, spec_json = row
        return SessionRow(_info_decoder.decode(info_json), metadata_json, spec_json)

    async def find_project_session_key(self, agent_id: str, project_directory: str) -> str | None:
        """Return the key of the main-kind session for `project_directory`, or None if it has none."""
        row = await self._db.fetch_one(
            "SELECT key FROM sessions WHERE key GLOB ? AND json_extract(info, '$.project') = ?",
            str(SessionKey.from_project(agent_id, "*")),
            project_directory,
        )
        return str(row[0]) if row else None

    async def list_sessions(self) -> list[SessionInfo]:
        return await self._query_sessions("1")

    async def list_child_sessions(self, parent_key: str) -> list[SessionInfo]:
        return await self._query_sessions("parent = ?", parent_key)

    async def list_overview_sessions(self, agent_id: str) -> list[SessionInfo]:
        """List the main session of `agent_id`, every unfinished session, and the latest updated ones.

        The latest are `MAX_RECENT_SESSIONS` of all sessions and `MAX_UNSEEN_SESSIONS` of the unseen ones.
        """
        return await self._query_sessions(
            f"""key IN (
                SELECT ? UNION {UNFINISHED_SESSION_KEYS_SQL}
                UNION SELECT * FROM (SELECT key FROM sessions ORDER BY updated_at DESC LIMIT ?)
                UNION SELECT * FROM (SELECT key FROM sessions WHERE NOT seen ORDER BY updated_at DESC LIMIT ?)
            )""",
            str(SessionKey.from_main(agent_id)),
            MAX_RECENT_SESSIONS,
            MAX_UNSEEN_SESSIONS,
        )

    async def match_sessions(self, agent_id: str, reference: str, match_kind: MatchKind) -> list[SessionInfo]:
        """List the sessions of `agent_id` that `reference` matches in the way that `match_kind` selects.

        "key" matches the key's whole suffix, and "label" the label, ignoring ASCII case. "prefix" matches
        the start of the key, of its suffix, or of a sub-agent's ID.
        """
        full_key = str(SessionKey(agent_id, reference))
        match match_kind:
            case "key":
                return await self._query_sessions("key = ?", full_key)
            case "label":
                return await self._query_sessions("label = ? COLLATE NOCASE", reference)
            case "prefix":
                # 1114111 is the highest code point. Unlike LIKE, a range uses the index and has no wildcards.
                return await self._query_sessions(
                    """key BETWEEN ?1 AND ?1 || char(1114111) OR key BETWEEN ?2 AND ?2 || char(1114111)
                    OR key BETWEEN ?3 AND ?3 || char(1114111)""",
                    reference,
                    full_key,
                    str(SessionKey.from_subagent(agent_id, reference)),
                )

    async def list_lineage_keys(self, session_key: str) -> list[str]:
        """List `session_key` and the keys of its ancestors in this box, with the root last."""
        rows = await self._db.fetch_all(
            f"{LINEAGE_CTE} SELECT key FROM lineage ORDER BY distance", session_key
        )
        return [key for (key,) in rows]

    async def read_labels(self, session_keys: Iterable[str]) -> dict[str, str]:
        """Return the label of each of `session_keys` that exists, by key."""
        rows = await self._db.fetch_all(
            "SELECT key, label FROM sessions WHERE key IN (SELECT value FROM json_each(?))",
            to_json(list(session_keys)),
        )
        return dict(rows)

    async def has_guest_chat(self, guest: str) -> bool:
        """Return whether any chat belongs to `guest`. Runs do not count."""
        row = await self._db.fetch_one(
            "SELECT 1 FROM sessions WHERE spec IS NULL AND json_extract(origin, '$.guest') = ?", guest
        )
        return row is not None

    async def list_peer_chats(self) -> list[tuple[str, str | None]]:
        """List the key of each direct chat with its guest id, which is None for the owner."""
        rows = await self._db.fetch_all(
            """SELECT key, json_extract(origin, '$.guest') FROM sessions
            WHERE spec IS NULL AND json_extract(info, '$.kind') = 'peer' ORDER BY rowid"""
        )
        return [(key, guest) for key, guest in rows]

    async def list_pending_transfers(self) -> list[tuple[str, str]]:
        """List the key of each chat whose metadata has a `successor`, with that successor's key."""
        rows = await self._db.fetch_all(
            """SELECT key, json_extract(origin, '$.successor') AS successor FROM sessions
            WHERE spec IS NULL AND successor IS NOT NULL ORDER BY updated_at"""
        )
        return [(key, successor) for key, successor in rows]

    async def save_draft(self, session_key: str, text: str) -> None:
        await self._db.execute("UPDATE sessions SET draft = ? WHERE key = ?", text, session_key)

    async def load_draft(self, session_key: str) -> str:
        row = await self._db.fetch_one("SELECT draft FROM sessions WHERE key = ?", session_key)
        return str(row[0]) if row else ""

    async def increment_resume_count(self, session_key: str) -> int:
        """Count one more resume of `session_key` since its last stored step, and return the new count."""
        ((resume_count,),) = await self._db.fetch_all(
            "UPDATE sessions SET tries = tries + 1 WHERE key = ? RETURNING tries", session_key
        )
        return int(resume_count)

    async def reset_resume_count(self, session_key: str) -> None:
        await self._db.execute("UPDATE sessions SET tries = 0 WHERE key = ? AND tries", session_key)

    async def reset_unfinished_resume_counts(self) -> None:
        """Reset every unfinished session's resume count. Call it at shutdown, so that only crashes count."""
        await self._db.execute(
            f"UPDATE sessions SET tries = 0 WHERE key IN ({UNFINISHED_SESSION_KEYS_SQL}) AND tries"
        )

    async def _query_sessions(self, condition_sql: str, *parameters: object) -> list[SessionInfo]:
        rows = await self._db.fetch_all(
            f"SELECT info FROM sessions WHERE {condition_sql} ORDER BY rowid", *parameters
        )
        return [_info_decoder.decode(info_json) for (info_json,) in rows]
