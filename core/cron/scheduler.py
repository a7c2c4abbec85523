"""Job management and the cron timer."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from ..approvals.grant_store import GrantStore
from ..clock import WallClock
from ..config.loader import format_suggestion
from ..config.store import AgentConfigView
from ..errors import MuntinError
from ..protocol.cron import JobInfo, JobSettings, RunInfo
from ..protocol.events import ReplyAddress, TurnEndedEvent
from ..sessions.session import Session
from ..storage.database import STORAGE_RETRY_SECONDS, Database
from ..storage.retry import retry_on_storage_error
from ..tasks import BackgroundTasks
from .clock_recovery import rewind_jobs
from .executor import CronExecutor
from .job import CronJob, JobCreator, JobState, apply_job_changes, build_job, normalize_job_name
from .job_info import build_job_info
from .job_store import JobStore
from .ledger import CronLedger
from .schedule import OneTimeSchedule
from .slots import MAX_CLOCK_SKEW_SECONDS, partition_due_slots
from .validator import JobValidator

MODEL_PRELOAD_LEAD_SECONDS = 10
_CLOCK_RECHECK_DELAYS_SECONDS = (5, 5, 10, 40, 240)  # for platforms that do not report a clock adjustment

logger = logging.getLogger(__name__)


class CronScheduler:
    """Manages one agent's jobs, and fires them from a single timer.

    Only a due slot or a change to a job writes to the ledger. A read never does.
    """

    def __init__(
        self,
        *,
        db: Database,
        config_view: AgentConfigView,
        clock: WallClock,
        tasks: BackgroundTasks,
        grants: GrantStore,
        validator: JobValidator,
        executor: CronExecutor,
        preload_job_model: Callable[[CronJob], Awaitable[None]],
    ) -> None:
        self._agent_id = config_view.agent_id
        self._db = db
        self._job_store = JobStore(db)
        self._ledger = CronLedger(db)
        self._config_view = config_view
        self._clock = clock
        self._tasks = tasks
        self._grants = grants
        self._validator = validator
        self._executor = executor
        self._preload_job_model = preload_job_model
        self._timer_task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Recover unfinished runs and start the timer. Call it after the sessions have been recovered."""
        await self._executor.recover_runs()
        await self._rewind_jobs()
        if not self._tasks.is_closing:  # the agent may have been removed meanwhile
            self._reset_timer()
            self._tasks.start_task(self._watch_clock())

    async def on_turn_end(self, session: Session, turn_end: TurnEndedEvent, _: ReplyAddress | None) -> None:
        await self._executor.finish_session_runs(session, turn_end)

    async def has_job(self, job_name: str) -> bool:
        return await self._job_store.find_job(normalize_job_name(job_name)) is not None

    async def load_job(self, job_name: str) -> tuple[CronJob, JobState]:
        if job_and_state := await self._job_store.find_job(normalize_job_name(job_name)):
            return job_and_state
        job_names = await self._job_store.list_job_names()
        hint = (
            format_suggestion(job_name, job_names)
            if 0 < len(job_names) < 50
            else "See them all with: muntin cron list"
        )
        raise MuntinError(f"{self._agent_id} has no job {job_name}. {hint}")

    async def list_jobs(self, guest_id: str | None = None) -> list[JobInfo]:
        """Return all jobs, or only those that `guest_id` created. Only `load_job_info` includes grants."""
        return [
            build_job_info(self._agent_id, summary)
            for summary in await self._job_store.list_job_summaries()
            if not guest_id or (summary.job.creator and summary.job.creator.guest == guest_id)
        ]

    async def load_job_info(self, job_name: str) -> JobInfo:
        async with self._db.begin_transaction(wait_for_lock=False):
            job, _ = await self.load_job(job_name)
            (summary,) = await self._job_store.list_job_summaries(job.name)
            grants = await self._grants.list_declared_grants(job.name)
        job_info = build_job_info(self._agent_id, summary)
        return replace(job_info, settings=replace(job_info.settings, grants=grants or None))

    async def list_runs(
        self, job_name: str, limit: int | None = None, after_run_id: int = 0
    ) -> list[RunInfo]:
        job, _ = await self.load_job(job_name)
        return await self._ledger.list_runs(job, limit, after_run_id)

    async def validate_new_job(
        self,
        job_name: str,
        settings: JobSettings,
        creator: JobCreator | None = None,
        *,
        verify_recipient: bool = True,
    ) -> CronJob:
        """Return the job that `add_job` would store, without storing it."""
        effective_settings = replace(settings, tz=settings.tz or self._config_view.config.job_timezone)
        job = build_job(
            job_name, effective_settings, creator.requested_at if creator else self._clock.get_time()
        )
        await self._reject_duplicate_name(job.name, creator)
        return await self._validator.validate_references(
            replace(job, creator=creator), settings if verify_recipient else replace(settings, deliver=None)
        )

    async def validate_job_changes(
        self, job_name: str, changes: JobSettings, editor: JobCreator | None = None
    ) -> CronJob:
        """Return the job that `edit_job` would store, with `editor`, if given, as its creator."""
        job, _ = await self.load_job(job_name)
        if changes.grants is None and not editor:
            changes = replace(changes, grants=await self._grants.list_declared_grants(job.name))
        if changes.tz == "":
            changes = replace(changes, tz=self._config_view.config.job_timezone or "")
        if editor and job.creator and (job.creator.untrusted or job.creator.guest):
            editor = replace(editor, untrusted=True)  # unchanged settings may contain untrusted text
        job = apply_job_changes(job, changes, editor.requested_at if editor else self._clock.get_time())
        return await self._validator.validate_references(replace(job, creator=editor or job.creator), changes)

    async def add_job(
        self,
        job_name: str,
        settings: JobSettings,
        *,
        paused: bool = False,
        creator: JobCreator | None = None,
        verify_recipient: bool = True,
    ) -> JobInfo:
        job = await self.validate_new_job(job_name, settings, creator, verify_recipient=verify_recipient)
        async with self._db.begin_transaction():
            await self._reject_duplicate_name(job.name, creator)
            await self._grants.delete_job_grants(job.name)  # those of a finished job with this name
            await self._grants.replace_declared_grants(job.name, settings.grants or ())
            await self._save_job(job, JobState(None if paused else self._compute_first_slot(job), paused))
        return await self.load_job_info(job.name)

    async def edit_job(
        self, job_name: str, changes: JobSettings, editor: JobCreator | None = None
    ) -> JobInfo:
        """Apply `changes` to `job_name`. An active run keeps its settings. An `editor` revokes all grants."""
        job = await self.validate_job_changes(job_name, changes, editor)
        async with self._begin_job_update(job.name) as (previous_job, job_state):
            if editor:
                await self._grants.delete_job_grants(job.name)
            elif changes.grants is not None:
                await self._grants.replace_declared_grants(job.name, changes.grants)
            if job.schedule != previous_job.schedule and not job_state.paused:
                job_state = replace(job_state, due=self._compute_first_slot(job))
            await self._save_job(job, replace(job_state, failures=0, backoff_until=0))
        return await self.load_job_info(job.name)

    async def set_paused(self, job_name: str, paused: bool = True) -> JobInfo:
        async with self._begin_job_update(job_name) as (job, job_state):
            due_at = None if paused else job_state.due or job.schedule.find_next_slot(self._clock.get_time())
            if not (paused or due_at):
                raise MuntinError(
                    f"{job.name} was to run {job.schedule_description}, which is past. Edit its time first."
                )
            await self._save_job(
                job, JobState(due_at, paused, usage=job_state.usage, rewound_until=job_state.rewound_until)
            )
        return await self.load_job_info(job_name)

    async def remove_job(self, job_name: str) -> None:
        async with self._db.begin_transaction():
            job, job_state = await self.load_job(job_name)
            await self._save_job(job, replace(job_state, due=None, paused=True))
        await self._executor.kill_runs(job.name)
        async with self._db.begin_transaction():
            await self._job_store.delete_job(job.name)
            await self._grants.delete_job_grants(job.name)
            self._executor.publish_job_change(job.name)

    async def trigger_job(self, job_name: str) -> RunInfo:
        async with self._begin_job_update(job_name) as (job, job_state):
            await self._executor.start_run(job, job_state, round(self._clock.get_time(), 3), manual=True)
            (run,) = await self._ledger.list_runs(job, limit=1)
        return run

    async def fire_due_jobs(self) -> None:
        """Record every due slot. A job that fails to start is retried after `STORAGE_RETRY_SECONDS`."""
        self._config_view.reload_config()
        retry_at = 0.0
        for job_name in await retry_on_storage_error(
            self._db, lambda: self._job_store.list_due_job_names(self._clock.get_time())
        ):
            try:
                async with self._db.begin_transaction():
                    await self._fire_job_if_due(job_name)
            except Exception:
                logger.exception("The job %s could not be started", job_name)
                retry_at = self._clock.get_time() + STORAGE_RETRY_SECONDS
        self._reset_timer(retry_at)

    async def _watch_clock(self) -> None:
        while True:
            await self._clock.wait_for_adjustment()
            self._tasks.start_task(retry_on_storage_error(self._db, self._rewind_jobs))

    async def _recheck_clock(self) -> None:
        """Rewind at growing intervals, in case a late slot meant that the clock was ahead."""
        for delay_seconds in _CLOCK_RECHECK_DELAYS_SECONDS:
            await asyncio.sleep(delay_seconds)
            await retry_on_storage_error(self._db, self._rewind_jobs)

    async def _rewind_jobs(self) -> None:
        async with self._db.begin_transaction():
            for job_name in await rewind_jobs(self._db, self._clock.get_time()):
                self._executor.publish_job_change(job_name)
                self._db.on_commit(self._reset_timer)

    def _reset_timer(self, not_before: float = 0) -> None:
        if self._timer_task:
            self._timer_task.cancel()
        self._timer_task = self._tasks.start_task(self._wait_for_next_slot(not_before))

    async def _wait_for_next_slot(self, not_before: float) -> None:
        if not (next_due := await retry_on_storage_error(self._db, self._job_store.find_next_due_job)):
            return
        due_at, job = next_due
        if not job.check:  # importing a provider SDK takes about 1 s, which would delay the run
            await self._clock.sleep_until(due_at - MODEL_PRELOAD_LEAD_SECONDS)
            self._tasks.start_task(self._preload_model(job))
        await self._clock.sleep_until(max(due_at, not_before))
        if self._clock.get_time() - due_at > MAX_CLOCK_SKEW_SECONDS:
            self._tasks.start_task(self._recheck_clock())
        # Use a separate task, so that `_reset_timer` cannot cancel it.
        self._tasks.start_task(self.fire_due_jobs())

    async def _preload_model(self, job: CronJob) -> None:
        with suppress(MuntinError):  # the run reports the error
            await self._preload_job_model(job)

    async def _fire_job_if_due(self, job_name: str) -> None:
        now, job_and_state = self._clock.get_time(), await self._job_store.find_job(job_name)
        if not job_and_state or (due_at := job_and_state[1].due) is None or due_at > now:
            return
        job, job_state = job_and_state
        missed_slots, slot = partition_due_slots(job.schedule, due_at, now)
        if missed_slots:
            await self._ledger.record_missed_slots(job_name, missed_slots)
        elif slot <= job_state.rewound_until and now - slot < MAX_CLOCK_SKEW_SECONDS:
            # A late slot is not released: the clock was behind, and the slot's run was on time.
            await self._ledger.release_slot(job_name, slot)
        await self._job_store.save_job(job, replace(job_state, due=job.schedule.find_next_slot(slot)))
        await self._executor.start_run(job, job_state, slot)

    @asynccontextmanager
    async def _begin_job_update(self, job_name: str) -> AsyncIterator[tuple[CronJob, JobState]]:
        """Record the due slots of `job_name` so that an update loses none, then open a transaction."""
        async with self._db.begin_transaction():
            await self._fire_job_if_due(normalize_job_name(job_name))
        async with self._db.begin_transaction():
            yield await self.load_job(job_name)

    async def _save_job(self, job: CronJob, job_state: JobState) -> None:
        await self._job_store.save_job(job, job_state)
        self._executor.publish_job_change(job.name)
        self._db.on_commit(self._reset_timer)

    def _compute_first_slot(self, job: CronJob) -> int | None:
        """Return the first slot of `job`. A one-time slot that passed during a confirm is due immediately."""
        if isinstance(job.schedule, OneTimeSchedule):
            return job.schedule.at
        return job.schedule.find_next_slot(self._clock.get_time())

    async def _reject_duplicate_name(self, job_name: str, creator: JobCreator | None) -> None:
        """Raise `MuntinError` if `job_name` exists, unless it has finished and `creator` may replace it."""
        guest_id = creator.guest if creator else None
        for summary in await self._job_store.list_job_summaries(job_name):
            is_finished = build_job_info(self._agent_id, summary).state == "finished"
            previous_guest_id = summary.job.creator.guest if summary.job.creator else None
            if not is_finished or guest_id not in (None, previous_guest_id):
                raise MuntinError(
                    f"{self._agent_id} already has a job {job_name}. Edit it, or choose another name."
                )
