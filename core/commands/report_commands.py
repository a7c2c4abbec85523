"""Slash commands that report on a session or its agent."""

from pathlib import Path

from ..approvals.grant_store import GrantStore
from ..boxes.box import Box
from ..clock import WallClock
from ..config.store import AgentConfigView
from ..errors import MuntinError, UsageError
from ..execution.git_branch import read_branch
from ..execution.mount_plan import format_execution_location
from ..models.token_estimate import estimate_message_tokens, estimate_tokens
from ..protocol import VERSION
from ..protocol.explain import parse_visibility_question
from ..protocol.number_format import format_cost, format_count, format_tokens
from ..protocol.slash import SLASH_COMMANDS
from ..runners.agent_loop import BuiltinRunner
from ..runners.compaction import get_context_window
from ..sessions.manager import SessionManager
from ..sessions.usage import UsageStore, format_day
from ..tools.mcp.pool import McpServerPool
from .explain_target import ExplainService
from .registry import CommandContext, CommandRegistry
from .session_commands import log_notice
from .skill_commands import load_session_skills

_MAX_LISTED_SESSIONS = 30
_PROMPT_TIMEOUT_SECONDS = 5


async def handle_sessions(sessions: SessionManager, context: CommandContext) -> str:
    session_infos = (await sessions.list_overview_sessions())[-_MAX_LISTED_SESSIONS:]
    return "\n".join(
        f"{info.label} · {info.status_label} · {format_tokens(info.usage)} · {info.key}"
        for info in session_infos
    )


async def handle_usage(
    usage_store: UsageStore, config_view: AgentConfigView, clock: WallClock, context: CommandContext
) -> str:
    usage = context.session.info.usage
    lines = [
        f"This session: {format_tokens(usage)}, {format_cost(usage)}",
        f"  in {usage.input:,} (cache: {usage.cache_read:,} read, {usage.cache_write:,} written)",
        f"  out {usage.output:,} ({usage.reasoning:,} reasoning)",
    ]
    today = format_day(clock.get_time(), config_view.config.owner_zone)
    for _, daily_usage in await usage_store.query_totals("agent", since=today):
        lines.append(
            f"{context.session.agent_id} today: {format_tokens(daily_usage)}, {format_cost(daily_usage)} "
            f"(limit ${config_view.config.limits.daily_usd:.2f})"
        )
    return "\n".join(lines)


async def handle_status(workspace: Path, context: CommandContext) -> str:
    session = context.session
    info, spec = session.info, session.next_spec
    branch, context_window = read_branch(info.project), get_context_window(session)
    rows = {
        "Session": f"{info.label} ({info.key}), {info.status_label}",
        "Directory": f"{info.project or workspace}{f', on branch {branch}' if branch else ''}",
        "Model": f"{info.model or 'not set'}, thinking {info.thinking}",
        "Commands": f"{format_execution_location(spec)} · confirm {spec.confirm}",
        "Context": f"{format_count(info.context_tokens)} of {format_count(context_window)} tokens "
        f"({info.context_tokens / context_window:.0%})",
        "Usage": f"{format_tokens(info.usage)}, {format_cost(info.usage)}",
        "Sub-agents": ", ".join(child.info.label for child in session.children) or "none running",
        "Version": f"muntin {VERSION}",
    }
    return "\n".join(f"{name + ':':12}{value}" for name, value in rows.items())


async def handle_context(runner: BuiltinRunner, context: CommandContext) -> str:
    session = context.session
    prompt = await runner.build_prompt(session)
    tokens_by_part = {
        "system prompt": estimate_tokens(prompt.system),
        f"{len(prompt.tools)} tools": sum(estimate_tokens(repr(tool)) for tool in prompt.tools),
        f"{len(prompt.messages)} messages": sum(map(estimate_message_tokens, prompt.messages)),
    }
    used_tokens = session.info.context_tokens or sum(tokens_by_part.values())
    assumed_suffix = "" if session.info.context_window else " (assumed)"
    heading = (
        f"{format_count(used_tokens)} of {format_count(get_context_window(session))} tokens{assumed_suffix}. "
        f"It compacts at {format_count(runner.get_compaction_threshold(session))}."
    )
    rows = [f"  {name}: ~{format_count(token_count)}" for name, token_count in tokens_by_part.items()]
    return "\n".join([heading, *rows])


async def handle_explain(explain_service: ExplainService, context: CommandContext) -> str:
    session = context.session
    if question := parse_visibility_question(context.argument):
        subject_name, resource_name = question
        return str(await explain_service.explain_visibility(subject_name, resource_name, session.agent_id))
    return str(await explain_service.explain_subject(context.argument or session.key, session.agent_id))


async def handle_grants(grants: GrantStore, context: CommandContext) -> str:
    match context.argument.lower().split():
        case ["revoke", grant_id]:
            if not await grants.revoke_grant(grant_id):
                raise MuntinError(f"There is no grant {grant_id}. See: /grants")
            return await log_notice(context.session, f"Revoked {grant_id}.")
        case []:
            rows = [
                f"{grant.id} · {grant.scope_label} · {grant.text}" for grant in await grants.list_grants()
            ]
            if not rows:
                return "There are no grants."
            return "\n".join([*rows, "Take one back with /grants revoke ID"])
    raise UsageError("Use /grants, or /grants revoke ID.")


async def handle_help(
    commands: CommandRegistry, box: Box, mcp_servers: McpServerPool, context: CommandContext
) -> str:
    prompts = await mcp_servers.list_prompt_commands(context.session.spec.project, _PROMPT_TIMEOUT_SECONDS)
    rows = [(f"/{command.name} {command.arguments}", command.help) for command in [*SLASH_COMMANDS, *prompts]]
    rows += [
        (f"/{skill.name}", skill.description)
        for skill in load_session_skills(box, context.session.spec.project).skills
        if skill.is_user_invocable and not commands.has_command(skill.name)
    ]
    return "\n".join(f"{syntax:20} {description}" for syntax, description in rows)


async def handle_skills(box: Box, context: CommandContext) -> str:
    catalog = load_session_skills(box, context.session.spec.project)
    rows = [f"/{skill.name} · {skill.description}" for skill in catalog.skills]
    return "\n".join(
        [*(rows or [f"There are no skills. Add one in {box.workspace}/skills."]), *catalog.problems]
    )


async def handle_export(context: CommandContext) -> str:
    return f"Run: muntin sessions export {context.session.key}"


async def reject_tui_only_command(context: CommandContext) -> str:
    raise UsageError("That command works only on the screen. Run: muntin")
