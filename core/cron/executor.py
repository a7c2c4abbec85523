"""Execution of a slot, from its claim to its outcome."""

import asyncio
import logging
from collections import deque

from msgspec.structs import replace

from ..channels.contacts import ContactStore
from ..clock import WallClock
from ..config.store import AgentConfigView
from ..errors import MuntinError
from ..event_bus import EventBus
from ..protocol.channel_ids import SenderId
from ..protocol.cron import SlotOutcome
from ..protocol.events import DeliveryEvent, TurnEndedEvent, UserMessageEvent
from ..protocol.pushes import JobChangedPush
from ..protocol.session_key import SessionKey
from ..sessions.manager import SessionManager
from ..sessions.session import Session
from ..storage.database import Database, StorageError
from ..storage.retry import retry_on_storage_error
from ..tasks import BackgroundTasks
from .check import CheckRunner
from .delivery import CronDeliveryService
from .job import CronJob, JobState
from .job_store import JobStore
from .ledger import CronLedger
from .permissions import find_revoked_sender
from .run_result import (
    CronRunResult,
    compute_next_state,
    is_silent_reply,
    load_run_result,
    strip_silence_token,
)
from .spec_builder import JobSpecBuilder

logger = logging.getLogger(__name__)


class CronExecutor:
    """Runs one agent's slots. Each step commits in the same transaction as its change to the ledger."""

    def __init__(
        self,
        *,
        db: Database,
        config_view: AgentConfigView,
        clock: WallClock,
        event_bus: EventBus,
        tasks: BackgroundTasks,
        sessions: SessionManager,
        contacts: ContactStore,
        spec_builder: JobSpecBuilder,
        check_runner: CheckRunner,
        deliveries: CronDeliveryService,
    ) -> None:
        self._agent_id = config_view.agent_id
        self._db = db
        self._job_store = JobStore(db)
        self._ledger = CronLedger(db)
        self._config_view = config_view
        self._clock = clock
        self._event_bus = event_bus
        self._tasks = tasks
        self._sessions = sessions
        self._contacts = contacts
        self._spec_builder = spec_builder
        self._check_runner = check_runner
        self._deliveries = deliveries
        self._check_tasks: dict[int, asyncio.Task[None]] = {}  # keyed by run id

    async def recover_runs(self) -> None:
        """Fail the runs that did not survive the last shutdown, and resume pending deliveries."""
        async with self._db.begin_transaction():
            await self._fail_orphaned_runs()
        self._deliveries.start_pending_deliveries()

    async def start_run(
        self, job: CronJob, job_state: JobState, slot: float, *, manual: bool = False
    ) -> None:
        """Claim `slot`, then run or skip it. Do nothing more if it was already claimed.

        Call it inside a transaction. A `manual` run ignores the job's backoff.
        """
        is_running = await self._fail_orphaned_runs(job.name)
        if (run_id := await self._ledger.claim_slot(job.name, slot, manual=manual)) is None:
            return
        if is_running:
            await self._ledger.record_outcome(run_id, "skipped", "The last run had not ended.")
        elif revoked_guest := await self._find_revoked_guest(job):
            note = f"Paused, since {revoked_guest} asked for it and is no longer admitted."
            await self._ledger.record_outcome(run_id, "skipped", note)
            await self._job_store.save_job(job, replace(job_state, due=None, paused=True, note=note))
            await self._deliveries.deliver_to_main_session(DeliveryEvent(job.name, note, outcome="failed"))
        elif slot < job_state.backoff_until and not manual:
            note = f"Backing off after {job_state.failures} failures."
            await self._ledger.record_outcome(run_id, "skipped", note)
        elif command := job.check:
            self._db.on_commit(lambda: self._start_check_task(run_id, job, command))
        else:
            await self._launch_turn(run_id, job)
        await self._ledger.prune_runs(job.name, self._config_view.config.cron.keep_slots)
        self.publish_job_change(job.name)

    async def kill_runs(self, job_name: str) -> None:
        """Cancel the check or kill the isolated run of `job_name`. A turn of the main session continues."""
        for run in await self._ledger.list_unfinished_runs(job_name):
            if check_task := self._check_tasks.get(run.run_id):
                check_task.cancel()
                await asyncio.wait([check_task])
            elif (
                run.session_key
                and (session := await self._sessions.find_session(run.session_key))
                and session.is_run
            ):
                await session.stop("killed", "Its job was removed.")

    async def finish_session_runs(self, session: Session, turn_end: TurnEndedEvent) -> None:
        """Record the outcome of each run whose message was answered by the turn that `turn_end` ends."""
        if session.info.kind not in ("cron", "main"):
            return
        for run in await self._ledger.list_unfinished_session_runs(session.key):
            if run.inbox_item_id in turn_end.messages:
                await self._finish_run(run.run_id, run.job_name, await load_run_result(session, turn_end))

    def publish_job_change(self, job_name: str) -> None:
        """Notify clients that `job_name` changed, when the current transaction commits."""
        self._db.on_commit(lambda: self._event_bus.publish_push(JobChangedPush(self._agent_id, job_name)))

    async def _find_revoked_guest(self, job: CronJob) -> SenderId | None:
        if job.creator and job.creator.guest:
            return await find_revoked_sender(self._contacts, job.creator)
        return None

    async def _fail_orphaned_runs(self, job_name: str | None = None) -> bool:
        """Fail each unfinished run that has neither an inbox item nor a check task.

        Consider only `job_name`, or every job if it is None. Return whether any run is still active.
        """
        has_active_run = False
        for run in await self._ledger.list_unfinished_runs(job_name):
            if run.is_in_inbox or run.run_id in self._check_tasks:
                has_active_run = True
            else:
                phase = "run" if run.inbox_item_id else "check"
                result = CronRunResult("interrupted", f"Its {phase} was cut short.")
                await self._finish_run(run.run_id, run.job_name, result)
        return has_active_run

    def _start_check_task(self, run_id: int, job: CronJob, command: str) -> None:
        self._check_tasks[run_id] = self._tasks.start_task(self._execute_check(run_id, job, command))
        self._check_tasks[run_id].add_done_callback(lambda _: self._check_tasks.pop(run_id))

    async def _execute_check(self, run_id: int, job: CronJob, command: str) -> None:
        """Run `command`, then start the turn of `run_id` if it printed anything, or else end the run."""
        check_output = ""
        try:
            check_output = await self._check_runner.run_check(job, command)
            result = CronRunResult("ok", "The check printed nothing.")
        except MuntinError as error:
            result = CronRunResult("failed", str(error))
        except Exception:
            logger.exception("The check of %s could not be run", job.name)
            result = CronRunResult("failed", "The check could not be run. See: muntin logs")
        await retry_on_storage_error(
            self._db, lambda: self._store_check_result(run_id, job, check_output, result)
        )

    async def _store_check_result(
        self, run_id: int, job: CronJob, check_output: str, result: CronRunResult
    ) -> None:
        self._config_view.reload_config()
        async with self._db.begin_transaction():
            if check_output and await self._ledger.is_run_unfinished(run_id):
                await self._launch_turn(run_id, job, check_output)
                self.publish_job_change(job.name)
            else:
                await self._finish_run(run_id, job.name, result)

    async def _launch_turn(self, run_id: int, job: CronJob, check_output: str = "") -> None:
        """Enqueue `job.message` and `check_output`. Any `MuntinError` but a storage error fails the run."""
        try:
            session = await self._open_run_session(run_id, job)
            inbox_item_id = await session.enqueue_message(UserMessageEvent(job.message, sender="cron"))
            if check_output:
                await session.enqueue_message(
                    UserMessageEvent(f"The check printed:\n{check_output}", sender="cron", untrusted=True)
                )
        except StorageError:
            raise
        except MuntinError as error:
            await self._finish_run(run_id, job.name, CronRunResult("failed", str(error)))
        else:
            await self._ledger.attach_session(run_id, session.key, inbox_item_id)

    async def _open_run_session(self, run_id: int, job: CronJob) -> Session:
        if job.session_target == "main":
            return await self._sessions.open_main_session()
        return await self._sessions.create_run_session(
            str(SessionKey.from_cron_run(self._agent_id, job.name, run_id)),
            "cron",
            job.name,
            self._spec_builder.build_job_spec(job),
            job_name=job.name,
            untrusted=bool(job.creator and job.creator.untrusted),
        )

    async def _finish_run(self, run_id: int, job_name: str, result: CronRunResult) -> None:
        """Record `result` for `run_id`, update the job's state, and deliver the reply or the failure."""
        if not (job_and_state := await self._job_store.find_job(job_name)):
            return
        job, previous_state = job_and_state
        outcome: SlotOutcome = "ok" if result.outcome == "ok" else "failed"
        await self._ledger.record_outcome(
            run_id, outcome, result.note, result.duration_seconds, result.usage, is_killed=result.is_killed
        )
        max_failure_count = self._config_view.config.cron.pause_after
        next_state = compute_next_state(
            job, previous_state, result, max_failure_count, self._clock.get_time()
        )
        await self._job_store.save_job(job, next_state)
        delivery = DeliveryEvent(
            job_name,
            strip_silence_token(result.reply),
            result.session_key,
            result.outcome,
            result.usage,
            result.untrusted,
        )
        ran_in_main_session = result.session_key and job.session_target == "main"
        if result.reached_output_limit or (result.outcome == "ok" and not is_silent_reply(result.reply)):
            if job.channel_recipient or not ran_in_main_session:  # the main session already has the reply
                await self._deliveries.deliver_run_result(job, delivery)
        elif next_state.failures > previous_state.failures and not ran_in_main_session:
            await self._deliveries.deliver_to_main_session(replace(delivery, text=result.note))
        if next_state.paused and not previous_state.paused:
            enable_command = f"muntin cron enable {job_name} --agent {self._agent_id}"
            alert_text = f"{job_name}: {next_state.note} To go on, run: {enable_command}"
            await self._deliveries.send_owner_alert(DeliveryEvent(job_name, alert_text, outcome="failed"))
        self.publish_job_change(job_name)
        self._db.on_commit(lambda: self._tasks.start_task(self._prune_transcripts(job_name)))

    async def _prune_transcripts(self, job_name: str) -> None:
        """Delete the idle run sessions of `job_name` beyond `cron.keep_runs`, and their descendants."""
        retained_count = self._config_view.config.cron.keep_runs
        session_keys = deque(await self._ledger.list_expired_session_keys(job_name, retained_count))
        while session_keys:
            session = await self._sessions.find_session(session_keys.popleft())
            if session and not session.worker.is_busy:
                children = await self._sessions.list_child_sessions(session.key)
                session_keys.extend(child.key for child in children)
                await self._sessions.delete_idle_session(session)
