"""Recovery from a clock that was ahead. A job's next slot is never later than its schedule's next slot."""

import logging

from msgspec.structs import replace

from ..storage.database import Database
from .job_store import JobStore
from .ledger import CronLedger
from .slots import is_ahead_of_clock
from .timezones import format_iso_time

logger = logging.getLogger(__name__)


async def rewind_jobs(db: Database, now: float) -> list[str]:
    """Make each job that has consumed slots after `now` due at its next slot. Return those jobs' names."""
    job_store, ledger, rewound_names = JobStore(db), CronLedger(db), []
    async with db.begin_transaction():
        for job, job_state, *_ in await job_store.list_job_summaries():
            if job_state.paused or not is_ahead_of_clock(job.schedule, job_state.due, now):
                continue
            due_at = job.schedule.find_next_slot(now)
            assert due_at is not None
            rewound_until = max(job_state.rewound_until, job_state.due or due_at)
            await job_store.save_job(
                job, replace(job_state, due=due_at, backoff_until=0, rewound_until=rewound_until)
            )
            await ledger.delete_future_missed_slots(job.name, now)
            rewound_names.append(job.name)
            logger.warning(
                "The clock was ahead and has been set back. The job %s is now due at %s",
                job.name,
                format_iso_time(due_at, job.schedule.zone),
            )
    return rewound_names
