"""The `grants` table, and the syntax of the grants that a job declares."""

import secrets
import shlex
from collections.abc import Iterable

import msgspec

from ..clock import WallClock
from ..config.hosts import normalize_host
from ..config.tools import parse_tool_entry
from ..errors import MuntinError
from ..policy.grants import Grant, build_host_grant
from ..protocol.confirms import GrantInfo
from ..storage.database import Database
from ..storage.serialization import to_json
from ..storage.session_store import ACTIVE_SESSION_KEYS_SQL, LINEAGE_CTE, SessionStore
from .subject import ConfirmSubject


def generate_short_id() -> str:
    """Return a random six-character id without easily confused characters, for the owner to type."""
    return "".join(secrets.choice("abcdefghjkmnpqrstuvwxyz23456789") for _ in range(6))


def parse_declared_grant(entry: str) -> Grant:
    """Parse a job's `entry`, such as "git pull", "pytest *", "host:example.com" or "tool:write"."""
    kind, _, name = entry.partition(":")
    try:
        if kind.lower() == "host":
            return build_host_grant(normalize_host(name.strip()))
        if kind.lower() == "tool":
            tool_pattern = parse_tool_entry(name)
            return Grant("tool", tool_pattern, f"any {tool_pattern} call that is not risky")
        if entry.endswith(" *") and shlex.split(prefix := entry[:-2].strip()):
            return Grant("prefix", prefix, f"any command that starts with: {prefix}")
    except ValueError as error:
        raise MuntinError(f"Cannot grant {entry!r}: {error}") from None
    if entry in ("", "*"):
        raise MuntinError(
            f"Cannot grant {entry!r}. "
            "A grant is a command, a prefix such as 'pytest *', host:NAME or tool:NAME."
        )
    return Grant("exact", entry, f"exactly: {entry}")


class GrantStore:
    """Stores one box's grants. It caches nothing, so a revocation applies to the next call of any session."""

    def __init__(self, db: Database, agent_id: str, clock: WallClock) -> None:
        self._db = db
        self._agent_id = agent_id
        self._clock = clock
        self._session_store = SessionStore(db)

    async def load_active_grants(self, session: ConfirmSubject | None) -> list[Grant]:
        """Load the grants of `session`, its ancestors, its job and the agent; for None, only the last."""
        rows = await self._db.fetch_all(
            f"""{LINEAGE_CTE} SELECT allows FROM grants WHERE session IN (SELECT key FROM lineage)
            OR (session IS NULL AND (job IS NULL OR job = ?2))""",
            session.info.key if session else None,
            session.info.job if session else None,
        )
        grants = [msgspec.json.decode(grant_json, type=Grant) for (grant_json,) in rows]
        return [grant for grant in grants if grant.project in (None, session and session.info.project)]

    async def save_grant(self, grant: Grant, session: ConfirmSubject, *, always: bool) -> None:
        """Store `grant` for `session`, or with `always` for the agent, or for the job of a cron run.

        A directory grant for a session is stored on its root ancestor, so it covers the whole session tree.
        """
        if always or grant.project:
            await self._insert_grant(grant, job_name=session.info.job)
        elif grant.kind == "folder":
            lineage_keys = await self._session_store.list_lineage_keys(session.info.key)
            await self._insert_grant(grant, session_key=lineage_keys[-1])
        else:
            await self._insert_grant(grant, session_key=session.info.key)

    async def replace_declared_grants(self, job_name: str, entries: Iterable[str]) -> None:
        """Replace the grants that the owner declared for `job_name` with `entries`, atomically."""
        async with self._db.begin_transaction():
            await self._db.execute("DELETE FROM grants WHERE job = ? AND declared IS NOT NULL", job_name)
            for entry in dict.fromkeys(entry.strip() for entry in entries):
                await self._insert_grant(parse_declared_grant(entry), job_name=job_name, declared_entry=entry)

    async def list_declared_grants(self, job_name: str) -> tuple[str, ...]:
        query = "SELECT declared FROM grants WHERE job = ? AND declared IS NOT NULL ORDER BY rowid"
        return tuple(entry for (entry,) in await self._db.fetch_all(query, job_name))

    async def delete_job_grants(self, job_name: str) -> None:
        await self._db.execute("DELETE FROM grants WHERE job = ?", job_name)

    async def list_grants(self) -> list[GrantInfo]:
        """List the grants, oldest first, except those of sub-agents and cron runs that have ended."""
        rows = await self._db.fetch_all(
            f"""SELECT id, allows, session, job, created_at FROM grants
            WHERE session IS NULL OR session IN ({ACTIVE_SESSION_KEYS_SQL}) ORDER BY rowid"""
        )
        grant_infos = []
        for grant_id, grant_json, session_key, job_name, created_at in rows:
            text = str(msgspec.json.decode(grant_json, type=Grant))
            grant_infos.append(GrantInfo(grant_id, self._agent_id, text, session_key, created_at, job_name))
        return grant_infos

    async def revoke_grant(self, grant_id: str) -> bool:
        """Delete the grant `grant_id`, and return whether it existed."""
        return bool(
            await self._db.fetch_all("DELETE FROM grants WHERE id = ? RETURNING id", grant_id.strip().lower())
        )

    async def _insert_grant(
        self,
        grant: Grant,
        *,
        session_key: str | None = None,
        job_name: str | None = None,
        declared_entry: str | None = None,
    ) -> None:
        await self._db.execute(
            "INSERT INTO grants VALUES (?, ?, ?, ?, ?, ?)",
            generate_short_id(),
            to_json(grant),
            session_key,
            job_name,
            declared_entry,
            self._clock.get_time(),
        )
