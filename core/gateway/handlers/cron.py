"""Handlers for cron jobs and their ledgers."""

import copy
from itertools import islice

from ...clock import WallClock
from ...config.store import ConfigStore
from ...config.timezones import resolve_zone_name
from ...cron.schedule import iter_slots_after
from ...cron.schedule_formatter import describe_schedule
from ...cron.schedule_parser import parse_schedule, parse_time
from ...cron.scheduler import CronScheduler
from ...cron.timezones import format_iso_time
from ...errors import MuntinError
from ...protocol.cron import (
    AddJob,
    EditJob,
    FindJob,
    JobInfo,
    ListJobs,
    ListRuns,
    PauseJob,
    PreviewSchedule,
    RemoveJob,
    RunInfo,
    RunJob,
    SchedulePreview,
)
from ..agent_registry import AgentRegistry
from .registry import register_handler

MAX_PREVIEW_SLOTS = 10_000


@register_handler
async def handle_add_job(request: AddJob, agents: AgentRegistry) -> JobInfo:
    agent = await agents.get_agent(request.agent)
    return await agent.cron.add_job(request.name, request.settings, paused=request.paused)


@register_handler
async def handle_edit_job(request: EditJob, agents: AgentRegistry) -> JobInfo:
    return await (await _resolve_scheduler(agents, request)).edit_job(request.name, request.settings)


@register_handler
async def handle_pause_job(request: PauseJob, agents: AgentRegistry) -> JobInfo:
    return await (await _resolve_scheduler(agents, request)).set_paused(request.name, request.paused)


@register_handler
async def handle_remove_job(request: RemoveJob, agents: AgentRegistry) -> None:
    await (await _resolve_scheduler(agents, request)).remove_job(request.name)


@register_handler
async def handle_run_job(request: RunJob, agents: AgentRegistry) -> RunInfo:
    return await (await _resolve_scheduler(agents, request)).trigger_job(request.name)


@register_handler
async def handle_find_job(request: FindJob, agents: AgentRegistry) -> JobInfo:
    return await (await _resolve_scheduler(agents, request)).load_job_info(request.name)


@register_handler
async def handle_list_runs(request: ListRuns, agents: AgentRegistry) -> list[RunInfo]:
    scheduler = await _resolve_scheduler(agents, request)
    return await scheduler.list_runs(request.name, request.limit, request.after)


@register_handler
async def handle_list_jobs(request: ListJobs, agents: AgentRegistry) -> list[JobInfo]:
    selected_agents = [await agents.get_agent(request.agent)] if request.agent else await agents.list_agents()
    return [job for agent in selected_agents for job in await agent.cron.list_jobs()]


@register_handler
async def handle_preview_schedule(
    request: PreviewSchedule, config_store: ConfigStore, clock: WallClock
) -> SchedulePreview:
    if not 0 < request.count <= MAX_PREVIEW_SLOTS:
        raise MuntinError(f"The slot count must be between 1 and {MAX_PREVIEW_SLOTS:,}, not {request.count}.")
    config, now = config_store.config, clock.get_time()
    zone = resolve_zone_name(
        request.settings.tz or config.resolved_agents[config.resolve_agent_id(request.agent)].job_timezone
    )
    after = parse_time(request.after, zone, now) if request.after else now
    schedule = parse_schedule(copy.replace(request.settings, tz=zone), after)
    slots = islice(iter_slots_after(schedule, after), request.count)
    return SchedulePreview(describe_schedule(schedule), tuple(format_iso_time(slot, zone) for slot in slots))


async def _resolve_scheduler(
    agents: AgentRegistry, request: EditJob | PauseJob | RemoveJob | RunJob | FindJob | ListRuns
) -> CronScheduler:
    """Return the scheduler of `request.agent`, else of the job's only agent, else of the default agent."""
    candidate_agents = [] if request.agent else await agents.list_agents()
    matching_agents = [agent for agent in candidate_agents if await agent.cron.has_job(request.name)]
    if len(matching_agents) > 1:
        agent_ids = ", ".join(agent.id for agent in matching_agents)
        raise MuntinError(f"Several agents have a job {request.name}: {agent_ids}. Choose one with --agent.")
    return (matching_agents[0] if matching_agents else await agents.get_agent(request.agent)).cron
