"""The `cron` tool."""

from itertools import islice
from typing import Literal

from pydantic import Field

from ..errors import MuntinError
from ..policy.action import ToolAction
from ..policy.gate import Permissions, check_tool_access
from ..protocol.cron import JobInfo, JobSettings
from ..protocol.events import ThinkingLevel
from ..sessions.session import Session
from ..storage.event_store import EventStore
from ..tools.base import BaseTool, ToolArguments, ToolContext, ToolOutput
from .job import MAIN_DELIVERY_TARGET, NO_DELIVERY_TARGET, CronJob, JobCreator
from .job_description import describe_job
from .permissions import build_job_creator
from .schedule import iter_slots_after
from .scheduler import CronScheduler
from .timezones import to_wall_time


class CronArguments(ToolArguments):
    action: Literal["add", "list", "edit", "remove", "pause", "resume", "run"]
    name: str = ""
    message: str | None = Field(None, description="The whole task: a run sees none of this chat")
    cron: str | None = Field(None, description="Such as 0 8 * * 1-5")
    every: str | None = Field(None, description="Such as 10m")
    at: str | None = Field(None, description="Once: ISO time, 08:00 or in 20m")
    tz: str | None = Field(None, description="IANA zone, if not the owner's")
    model: str | None = None
    thinking: ThinkingLevel | None = None
    check: str | None = Field(None, description="Command run first; no output skips the run")
    deliver: str | None = Field(None, description="none or CHANNEL:PEER, if not this chat")

    @property
    def settings(self) -> JobSettings:
        return JobSettings(**self.model_dump(exclude={"action", "name"}))


class CronTool(BaseTool[CronArguments]):
    """Lets a session manage jobs. A job that it creates or edits has at most that session's permissions."""

    name = "cron"
    description = "Manage scheduled jobs. add takes name, message and one of cron, every, at."
    arguments_model = CronArguments

    def __init__(self, scheduler: CronScheduler, event_store: EventStore) -> None:
        self._scheduler = scheduler
        self._event_store = event_store

    async def plan_action(self, context: ToolContext, arguments: CronArguments) -> ToolAction:
        if arguments.action == "list":
            return ToolAction("list cron jobs")
        creator = await self._load_creator(context.session)
        job = await self._resolve_job(context.session, creator, arguments)
        stops_job = arguments.action in ("remove", "pause")
        preview_count = 0 if stops_job or arguments.action == "run" else 3
        return ToolAction(
            f"{arguments.action} cron job {job.name}",
            "elsewhere" if stops_job else "schedule",
            details=_format_job_details(job, creator.requested_at, preview_count),
            description=describe_job(job, creator.requested_at, preview_count),
        )

    async def run(self, context: ToolContext, arguments: CronArguments) -> ToolOutput:
        session, scheduler = context.session, self._scheduler
        if arguments.action == "list":
            job_infos = await scheduler.list_jobs(guest_id=session.spec.guest)
            lines = [_format_job_line(session.key, job_info) for job_info in job_infos]
            return ToolOutput("\n".join(lines) or "There are no jobs.")
        creator = await self._load_creator(session)
        job_name = (await self._resolve_job(session, creator, arguments)).name
        match arguments.action:
            case "add":
                job_info = await scheduler.add_job(job_name, arguments.settings, creator=creator)
            case "edit":
                job_info = await scheduler.edit_job(job_name, arguments.settings, creator)
            case "pause" | "resume":
                job_info = await scheduler.set_paused(job_name, arguments.action == "pause")
            case "remove":
                await scheduler.remove_job(job_name)
                return ToolOutput(f"Removed {job_name}.")
            case "run":
                run = await scheduler.trigger_job(job_name)
                return ToolOutput(f"{job_name}: {run.outcome or 'started'}.", failed=run.outcome is not None)
        return ToolOutput(_format_job_line(session.key, job_info))

    async def _load_creator(self, session: Session) -> JobCreator:
        return build_job_creator(session, await self._event_store.read_last_reply_time(session.key))

    async def _resolve_job(self, session: Session, creator: JobCreator, arguments: CronArguments) -> CronJob:
        """Return the job with `arguments` applied. Raise `MuntinError` if `session` may not modify it."""
        scheduler, guest_id, job_name = self._scheduler, session.spec.guest, arguments.name
        if arguments.action == "add":
            job = await scheduler.validate_new_job(job_name, arguments.settings, creator)
        elif guest_id and job_name.lower() not in [
            job_info.name for job_info in await scheduler.list_jobs(guest_id=guest_id)
        ]:
            raise MuntinError(f"This chat has no job {job_name}.")
        elif arguments.action == "edit":
            job = await scheduler.validate_job_changes(job_name, arguments.settings, creator)
        elif arguments.settings != JobSettings():
            raise MuntinError(f"{arguments.action} takes only a name.")
        else:
            return (await scheduler.load_job(job_name))[0]
        _check_job_settings(session, job)
        return job


def _check_job_settings(session: Session, job: CronJob) -> None:
    """Raise `MuntinError` if `job` targets the main session, or needs a tool that `session` lacks."""
    if job.session_target == "main":
        raise MuntinError(f"{job.name} runs in the main session, so only the owner can edit it.")
    delivers_externally = job.deliver not in (None, NO_DELIVERY_TARGET) and (
        session.spec.guest or job.deliver != MAIN_DELIVERY_TARGET
    )
    permissions = Permissions.from_spec(session.spec, session.info)
    for setting, tool_name, is_set in (
        ("check", "exec", job.check),
        ("deliver", "message", delivers_externally),
    ):
        if is_set and check_tool_access(permissions, tool_name).verdict == "deny":
            raise MuntinError(
                f"This session does not have the {tool_name} tool, so its jobs cannot set {setting}."
            )


def _format_job_details(job: CronJob, now: float, preview_count: int) -> str:
    """Format the settings of `job` that a grant covers. Grants hash this text: keep it stable."""
    slots = islice(iter_slots_after(job.schedule, now), preview_count)
    local_times = (f"{to_wall_time(slot, job.schedule.zone):%a %d %b %Y %H:%M:%S}" for slot in slots)
    fields = {
        "When": job.schedule_description,
        "Next": "\n      ".join(local_time.removesuffix(":00") for local_time in local_times),
        "Model": job.model,
        "Thinking": job.thinking,
        "Delivers to": job.deliver or (job.creator.session if job.creator else MAIN_DELIVERY_TARGET),
        "First runs": job.check,
        "Message": job.message,
    }
    return "\n".join(f"{label}: {value}" for label, value in fields.items() if value)


def _format_job_line(session_key: str, job_info: JobInfo) -> str:
    """Format `job_info` for `session_key`. Another session's message is omitted, as it may be a guest's."""
    fields = [
        f"{job_info.name}: {job_info.schedule}",
        job_info.state,
        job_info.next and f"next {job_info.next}",
        job_info.recent and f"lately {' '.join(job_info.recent)}",
        job_info.creator in (None, session_key) and f"message: {job_info.settings.message}",
    ]
    return "; ".join(value for value in fields if isinstance(value, str) and value)
