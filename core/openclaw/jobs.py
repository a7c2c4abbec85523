"""Plan the cron jobs. Each keeps its recipient, and stays enabled or paused as it was."""

import re
from datetime import UTC, datetime
from itertools import count

from ..channels.recipients import OWNER_RECIPIENT_NAME
from ..errors import MuntinError
from ..protocol.channels import CHANNELS
from ..protocol.cron import JobSettings
from .channels import strip_id_prefixes
from .node import JsonNode
from .plan import AgentPlan, ImportPlan, get_first_not_none, normalize_id
from .policy import convert_thinking_level
from .providers import convert_model_name
from .source import OpenclawState
from .tools import list_allowed_tools
from .transcripts import list_transcripts


def plan_jobs(source: OpenclawState, plan: ImportPlan) -> None:
    """Add each job to its agent's plan. OpenClaw's maintenance jobs, with a `declarationKey`, are skipped."""
    stored_jobs = source.query_json_nodes(source.database_path, "cron_jobs", "SELECT job_json FROM cron_jobs")
    store_path = source.resolve_path(source.config["cron"].get_string("store") or "cron/jobs.json")
    for job in stored_jobs or source.load_json_store(store_path).get_node_list("jobs"):
        job_name = job.get_string("name") or job.get_string("id") or "job"
        try:
            _plan_job(source, plan, job, "-".join(re.findall(r"\w+", job_name.lower()))[:36] or "job")
        except MuntinError as error:
            plan.report.skipped.append(f"The job {job_name}: {error}")


def _plan_job(source: OpenclawState, plan: ImportPlan, job: JsonNode, base_name: str) -> None:
    if job.get_raw("declarationKey"):
        raise MuntinError("it is one of OpenClaw's maintenance jobs.")
    if not (agent_plan := plan.agents.get(normalize_id(job.get_string("agentId") or plan.default_agent_id))):
        raise MuntinError(f"there is no agent {job.get_string('agentId')}.")
    candidate_names = (f"{base_name}-{suffix}" if suffix > 1 else base_name for suffix in count(1))
    job_name = next(name for name in candidate_names if name not in agent_plan.jobs)
    is_paused = False in (job.get_bool("enabled"), source.config["cron"].get_bool("enabled"))
    recipient = _find_recipient(source, plan, agent_plan, job)
    agent_plan.jobs[job_name] = _build_job_settings(job, recipient, agent_plan.sandboxed_tools)
    if is_paused:
        agent_plan.paused_jobs.add(job_name)


def _build_job_settings(
    job: JsonNode, recipient: str | None, sandboxed_tools: list[str] | None
) -> JobSettings:
    schedule, payload = job["schedule"], job["payload"]
    message, interval_ms = (
        payload.get_string("message") or payload.get_string("text"),
        schedule.get_number("everyMs"),
    )
    cron_expression, run_at = schedule.get_string("expr"), _parse_run_time(schedule)
    if not (message and (cron_expression or interval_ms or run_at)) or job.get_raw("trigger"):
        raise MuntinError("muntin's jobs send a message, at a time, with no trigger.")
    targets_main_session = job.get_lowercase_string("sessionTarget") == "main"
    model, tools = payload.get_string("model"), payload.get_strings("toolsAllow")
    allowed_tools = None if tools is None or "*" in tools else list_allowed_tools(tools)
    if sandboxed_tools is not None and not targets_main_session:
        allowed_tools = tuple(
            name for name in sandboxed_tools if allowed_tools is None or name in allowed_tools
        )
    if allowed_tools == ():
        raise MuntinError("it may use no tool of muntin's, and without a list of tools it would have all.")
    timeout_seconds = payload.get_number("timeoutSeconds")
    return JobSettings(
        cron=cron_expression,
        every=f"{max(1, round(interval_ms / 1000))}s" if interval_ms else None,
        at=run_at,
        tz=schedule.get_string("tz"),
        message=message,
        session_target="main" if targets_main_session else "isolated",
        model=model and convert_model_name(model),
        thinking=convert_thinking_level(payload.get_lowercase_string("thinking")),
        timeout=f"{timeout_seconds:.0f}s" if timeout_seconds else None,
        tools=allowed_tools,
        deliver=recipient,
    )


def _parse_run_time(schedule: JsonNode) -> str | None:
    """Return the run time of a one-shot `schedule`. In OpenClaw, a time with no offset is in UTC."""
    raw_time, timestamp_ms = schedule.get_string("at"), schedule.get_number("atMs")
    try:
        if timestamp_ms:
            return datetime.fromtimestamp(timestamp_ms / 1000, UTC).isoformat()
        run_at = datetime.fromisoformat(raw_time or "")
    except ValueError, OverflowError, OSError:
        return raw_time
    return run_at.replace(tzinfo=run_at.tzinfo or UTC).isoformat()


def _find_recipient(
    source: OpenclawState, plan: ImportPlan, agent_plan: AgentPlan, job: JsonNode
) -> str | None:
    """Return the recipient of `job`, from `delivery` or, in the early layout, from `payload`.

    The reply to an event in the main session went to the heartbeat's target. That session is now the owner's
    alone, so unless the target names a chat, the reply goes to the owner.
    """
    is_main_event = job.get_lowercase_string("sessionTarget") == "main"
    layers = agent_plan.get_layers("heartbeat") if is_main_event else [job["delivery"], job["payload"]]
    channel, recipient_id = (
        get_first_not_none(*(layer.get_string(key) for layer in layers))
        for key in ("target" if is_main_event else "channel", "to")
    )
    channel, mode = (channel or "last").lower(), job["delivery"].get_lowercase_string("mode")
    if mode == "none" or channel == "none" or job["payload"].get_bool("deliver") is False:
        return "none"
    if mode == "webhook":
        plan.report.skipped.append(f"The webhook of the job {job.get_string('name')}: it reports to main.")
        return None
    if not (recipient_id and channel != "last"):
        last_channel, last_id = _find_last_route(source, agent_plan, job.get_string("sessionKey"))
        if channel in ("last", last_channel):
            channel, recipient_id = last_channel, recipient_id or (None if is_main_event else last_id)
    if channel in CHANNELS and recipient_id:
        return f"{channel}:{strip_id_prefixes(channel, recipient_id)}"
    return OWNER_RECIPIENT_NAME if plan.accounts else None


def _find_last_route(
    source: OpenclawState, agent_plan: AgentPlan, session_key: str | None
) -> tuple[str, str | None]:
    """Return the channel and the chat id that last wrote to `session_key`, by default the main session."""
    key_suffix = re.sub(r"^agent:[^:]+:", "", session_key or "main")
    for transcript in list_transcripts(source, agent_plan):
        if transcript.session_key == key_suffix and (entry := transcript.index_entry):
            context = entry["deliveryContext"]
            channel = entry.get_lowercase_string("lastChannel") or context.get_lowercase_string("channel")
            return channel or "", entry.get_string("lastTo") or context.get_string("to")
    return "", None
