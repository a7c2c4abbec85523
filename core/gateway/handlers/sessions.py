"""Handlers that watch, control and list sessions."""

from contextlib import suppress
from zoneinfo import ZoneInfo

from ...clock import WallClock
from ...commands.session_commands import open_project, open_repository
from ...errors import UsageError
from ...execution.project_state import ProjectState
from ...paths import HomePaths
from ...protocol import sessions as protocol
from ...protocol.views import SessionInfo
from ...sessions import usage
from ...sessions.search import search_messages
from ...sessions.subagents import MAX_LABEL_CHARS
from ..agent_registry import AgentRegistry
from ..client import ClientConnection
from ..session_removal import remove_and_erase_session
from .registry import register_handler


@register_handler
async def handle_attach_client(
    request: protocol.AttachClient, client: ClientConnection, agents: AgentRegistry
) -> None:
    await client.subscribe_overview()
    # Load the model's SDK while the user types, so that the first message does not wait for it.
    for agent in await agents.list_agents():
        main_session = await agent.sessions.open_main_session()
        agent.tasks.start_task(agent.model_client.preload_model(main_session.spec.model))


@register_handler
async def handle_watch_session(
    request: protocol.WatchSession, client: ClientConnection, agents: AgentRegistry
) -> SessionInfo:
    session = await agents.resolve_session(request.session)
    session.refresh_branch()
    await client.watch_session(session, request.after, request.limit)
    return session.info


@register_handler
async def handle_unwatch_session(request: protocol.UnwatchSession, client: ClientConnection) -> None:
    client.unwatch_session(request.session)


@register_handler
async def handle_read_history(request: protocol.ReadHistory, agents: AgentRegistry) -> protocol.HistoryPage:
    session = await agents.resolve_session(request.session)
    return await session.event_log.read_page(before=request.before, after=request.after, limit=request.limit)


@register_handler
async def handle_send_message(request: protocol.SendMessage, agents: AgentRegistry) -> protocol.SendResult:
    session = await agents.resolve_session(request.session or "main", request.agent)
    agent = await agents.get_agent(session.agent_id)
    return await agent.commands.handle_owner_input(session, request.text, client_images=request.client_images)


@register_handler
async def handle_open_session(
    request: protocol.OpenSession, agents: AgentRegistry, home: HomePaths
) -> SessionInfo:
    agent = await agents.get_agent(request.agent)
    if request.project:
        session = await open_project(home, agent.sessions, agent.id, request.project)
    else:
        session = await open_repository(home, agent.sessions, agent.id, request.directory)
    if request.shell_env:
        with suppress(OSError):  # with a full disk, the session opens with the variables stored before
            ProjectState(home, agent.id, session.info.project).save_shell_env(request.shell_env)
    return session.info


@register_handler
async def handle_find_session(request: protocol.FindSession, agents: AgentRegistry) -> SessionInfo:
    return (await agents.resolve_session(request.session, request.agent)).info


@register_handler
async def handle_list_sessions(request: protocol.ListSessions, agents: AgentRegistry) -> list[SessionInfo]:
    session_infos = []
    for agent in await agents.list_agents(request.agent):
        await agent.sessions.open_main_session()
        session_infos += await agent.sessions.list_sessions()
    return session_infos


@register_handler
async def handle_interrupt_session(request: protocol.InterruptSession, agents: AgentRegistry) -> None:
    await (await agents.resolve_session(request.session)).stop("interrupted")


@register_handler
async def handle_withdraw_message(request: protocol.WithdrawMessage, agents: AgentRegistry) -> str | None:
    return await (await agents.resolve_session(request.session)).inbox.withdraw_message()


@register_handler
async def handle_kill_session(request: protocol.KillSession, agents: AgentRegistry) -> None:
    await (await agents.resolve_session(request.session)).stop("killed", "The owner killed it.")


@register_handler
async def handle_remove_session(
    request: protocol.RemoveSession, agents: AgentRegistry, home: HomePaths
) -> list[str]:
    session = await agents.resolve_session(request.session)
    agent = await agents.get_agent(session.agent_id)
    return await remove_and_erase_session(home, session, agent.box, agent.sessions, agent.tasks)


@register_handler
async def handle_rename_session(request: protocol.RenameSession, agents: AgentRegistry) -> None:
    label = " ".join(request.label.split())
    if not 0 < len(label) <= MAX_LABEL_CHARS:
        raise UsageError(f"The label has {len(label):,} characters, and must have 1 to {MAX_LABEL_CHARS}.")
    await (await agents.resolve_session(request.session)).save_info(label=label)


@register_handler
async def handle_mark_seen(request: protocol.MarkSeen, agents: AgentRegistry) -> None:
    session = await agents.resolve_session(request.session)
    if not session.info.seen:
        await session.save_info(seen=True, updated_at=session.info.updated_at)


@register_handler
async def handle_search_history(
    request: protocol.SearchHistory, agents: AgentRegistry
) -> list[protocol.HistoryMatch]:
    agent = await agents.get_agent(request.agent)
    return await search_messages(agent.box.db, request.query, request.limit)


@register_handler
async def handle_report_usage(
    request: protocol.ReportUsage, agents: AgentRegistry, clock: WallClock
) -> list[protocol.UsageRow]:
    def get_start_day(zone: ZoneInfo | None) -> str:
        return usage.compute_start_day(request.days, clock.get_time(), zone) if request.days else ""

    return [
        protocol.UsageRow(agent.id, name or agent.id, total)
        for agent in await agents.list_agents(request.agent)
        for name, total in await usage.UsageStore(agent.box.db).query_totals(
            request.group_by, get_start_day(agent.config.config.owner_zone)
        )
    ]
