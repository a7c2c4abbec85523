"""The `ledger` table of `box.db`: one row for each slot of each job."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from ..protocol.cron import RunInfo, SlotOutcome
from ..protocol.events import TokenUsage
from ..protocol.session_key import SessionKey
from ..storage.aiosqlite_compat import Row
from ..storage.database import Database
from ..storage.inbox_store import INBOX_ITEM_IDS_SQL
from ..storage.serialization import to_json
from .job import CronJob
from .slots import MissedSlot
from .timezones import format_iso_time

MAX_RECENT_OUTCOMES = 10

# Correlated subqueries on the job in the outer query's `name` column.
IS_RUNNING_SQL = "EXISTS (SELECT 1 FROM ledger INDEXED BY ledger_open WHERE job = name AND outcome IS NULL)"
RECENT_OUTCOMES_SQL = f"""(SELECT coalesce(group_concat(outcome, ' '), '') FROM (
    SELECT CASE WHEN killed THEN 'killed' ELSE outcome END AS outcome
    FROM ledger WHERE job = name ORDER BY id DESC LIMIT {MAX_RECENT_OUTCOMES}
))"""

_RUN_SESSION_GLOB = str(SessionKey("*", "cron:*"))
_usage_decoder = msgspec.json.Decoder(TokenUsage)


class UnfinishedRun(NamedTuple):
    run_id: int
    job_name: str
    session_key: str | None
    inbox_item_id: int | None
    is_in_inbox: bool  # the turn for its inbox item has not ended


class CronLedger:
    """Records slots and their outcomes. A slot is inserted once, and its outcome is set once."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def record_missed_slots(self, job_name: str, missed_slots: Iterable[MissedSlot]) -> None:
        await self._db.execute_many(
            "INSERT OR IGNORE INTO ledger (job, slot, until, manual, outcome) VALUES (?, ?, ?, 0, 'missed')",
            [(job_name, missed_slot.slot, missed_slot.until) for missed_slot in missed_slots],
        )

    async def claim_slot(self, job_name: str, slot: float, *, manual: bool) -> int | None:
        """Insert a row for `slot` and return its run id, or None if the slot already has a row."""
        insert_sql = "INSERT OR IGNORE INTO ledger (job, slot, manual) VALUES (?, ?, ?) RETURNING id"
        row = await self._db.fetch_one(insert_sql, job_name, slot, manual)
        return row[0] if row else None

    async def release_slot(self, job_name: str, slot: float) -> None:
        """Allow `slot` to be claimed again. Its earlier run stays in the ledger, as an unscheduled one."""
        await self._db.execute(
            """UPDATE ledger SET manual = 1, note = trim('It ran early, while the clock was ahead. ' || note)
            WHERE job = ? AND slot = ? AND NOT manual""",
            job_name,
            slot,
        )

    async def delete_future_missed_slots(self, job_name: str, now: float) -> None:
        await self._db.execute(
            "DELETE FROM ledger WHERE job = ? AND outcome = 'missed' AND slot > ?", job_name, now
        )

    async def attach_session(self, run_id: int, session_key: str, inbox_item_id: int | None) -> None:
        await self._db.execute(
            "UPDATE ledger SET session = ?, letter = ? WHERE id = ?", session_key, inbox_item_id, run_id
        )

    async def record_outcome(
        self,
        run_id: int,
        outcome: SlotOutcome,
        note: str = "",
        duration_seconds: float = 0,
        usage: TokenUsage | None = None,
        *,
        is_killed: bool = False,
    ) -> None:
        """Set the outcome of `run_id`, unless it already has one."""
        await self._db.execute(
            """UPDATE ledger SET outcome = ?, note = ?, seconds = ?, usage = ?, killed = ?
            WHERE id = ? AND outcome IS NULL""",
            outcome,
            note,
            duration_seconds,
            to_json(usage or {}),
            is_killed,
            run_id,
        )

    async def list_unfinished_runs(self, job_name: str | None = None) -> list[UnfinishedRun]:
        """Return the runs of `job_name` that have no outcome, or those of every job if it is None."""
        if job_name is None:
            return await self._query_unfinished_runs("1")
        return await self._query_unfinished_runs("job = ?", job_name)

    async def list_unfinished_session_runs(self, session_key: str) -> list[UnfinishedRun]:
        return await self._query_unfinished_runs("session = ?", session_key)

    async def is_run_unfinished(self, run_id: int) -> bool:
        return bool(await self._query_unfinished_runs("id = ?", run_id))

    async def list_runs(self, job: CronJob, limit: int | None = None, after_run_id: int = 0) -> list[RunInfo]:
        """Return the newest `limit` runs of `job` with an id above `after_run_id`, oldest first."""
        rows = await self._db.fetch_all(
            """SELECT id, slot, outcome, session, note, manual, until, seconds, usage, killed FROM ledger
            WHERE job = ? AND id > ? ORDER BY id DESC LIMIT ?""",
            job.name,
            after_run_id,
            -1 if limit is None else limit,
        )
        return [_build_run_info(row, job.schedule.zone) for row in reversed(rows)]

    async def prune_runs(self, job_name: str, retained_count: int) -> None:
        """Delete all but the newest `retained_count` rows, except those unfinished or with a transcript."""
        await self._db.execute(
            f"""DELETE FROM ledger WHERE job = ?1 AND outcome IS NOT NULL
            AND coalesce(session, '') NOT GLOB '{_RUN_SESSION_GLOB}'
            AND id <= (SELECT id FROM ledger WHERE job = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)""",
            job_name,
            retained_count,
        )

    async def list_expired_session_keys(self, job_name: str, retained_count: int) -> list[str]:
        """Return the sessions of finished isolated runs of `job_name`, except the newest `retained_count`."""
        rows = await self._db.fetch_all(
            f"""SELECT session FROM ledger WHERE job = ? AND session GLOB '{_RUN_SESSION_GLOB}'
            AND outcome IS NOT NULL ORDER BY id DESC LIMIT -1 OFFSET ?""",
            job_name,
            retained_count,
        )
        return [session_key for (session_key,) in rows]

    async def _query_unfinished_runs(self, condition_sql: str, *parameters: object) -> list[UnfinishedRun]:
        rows = await self._db.fetch_all(
            f"""SELECT id, job, session, letter, letter IN ({INBOX_ITEM_IDS_SQL})
            FROM ledger INDEXED BY ledger_open WHERE outcome IS NULL AND {condition_sql}""",
            *parameters,
        )
        return [UnfinishedRun(*row) for row in rows]


def _build_run_info(row: Row, zone: str) -> RunInfo:
    run_id, slot, outcome, session_key, note, manual, until, duration_seconds, usage_json, killed = row
    return RunInfo(
        run_id,
        format_iso_time(slot, zone),
        outcome,
        session_key,
        note,
        bool(manual),
        until and format_iso_time(until, zone),
        round(duration_seconds, 3),
        _usage_decoder.decode(usage_json),
        bool(killed),
    )
