"""The `jobs` table of `box.db`."""

from typing import NamedTuple

import msgspec

from ..protocol.cron import RecentOutcome
from ..storage.database import Database
from ..storage.serialization import to_json
from .job import CronJob, JobState
from .ledger import IS_RUNNING_SQL, RECENT_OUTCOMES_SQL

_job_decoder = msgspec.json.Decoder(CronJob)
_job_state_decoder = msgspec.json.Decoder(JobState)


class JobSummary(NamedTuple):
    job: CronJob
    state: JobState
    is_running: bool
    recent_outcomes: tuple[RecentOutcome, ...]  # oldest first


class JobStore:
    """Stores the definition and the state of each of one agent's jobs. It caches nothing."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def has_jobs(self) -> bool:
        return await self._db.fetch_one("SELECT 1 FROM jobs LIMIT 1") is not None

    async def find_job(self, job_name: str) -> tuple[CronJob, JobState] | None:
        row = await self._db.fetch_one("SELECT job, standing FROM jobs WHERE name = ?", job_name)
        return (_job_decoder.decode(row[0]), _job_state_decoder.decode(row[1])) if row else None

    async def list_job_names(self) -> list[str]:
        return [job_name for (job_name,) in await self._db.fetch_all("SELECT name FROM jobs ORDER BY name")]

    async def list_job_summaries(self, job_name: str | None = None) -> list[JobSummary]:
        """Return the summary of `job_name`, or of every job in name order if it is None."""
        condition_sql = "name = ?" if job_name else "? IS NULL"
        rows = await self._db.fetch_all(
            f"""SELECT job, standing, {IS_RUNNING_SQL}, {RECENT_OUTCOMES_SQL}
            FROM jobs WHERE {condition_sql} ORDER BY name""",
            job_name,
        )
        return [
            JobSummary(
                _job_decoder.decode(job_json),
                _job_state_decoder.decode(state_json),
                bool(is_running),
                tuple(reversed(recent_outcomes.split())),
            )
            for job_json, state_json, is_running, recent_outcomes in rows
        ]

    async def save_job(self, job: CronJob, job_state: JobState) -> None:
        await self._db.execute(
            "INSERT INTO jobs VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET job = ?2, standing = ?3",
            job.name,
            to_json(job),
            to_json(job_state),
        )

    async def delete_job(self, job_name: str) -> None:
        """Delete `job_name` and, by cascade, its ledger rows."""
        await self._db.execute("DELETE FROM jobs WHERE name = ?", job_name)

    async def find_next_due_job(self) -> tuple[int, CronJob] | None:
        """Return the earliest due time and its job, or None if every job is paused or finished."""
        row = await self._db.fetch_one("SELECT due, job FROM jobs WHERE due IS NOT NULL ORDER BY due LIMIT 1")
        return (row[0], _job_decoder.decode(row[1])) if row else None

    async def list_due_job_names(self, now: float) -> list[str]:
        rows = await self._db.fetch_all("SELECT name FROM jobs WHERE due <= ? ORDER BY due", now)
        return [job_name for (job_name,) in rows]
