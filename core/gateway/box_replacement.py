"""The invariant that no client and no parent session waits forever on a box that a restore replaces."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from ..errors import MuntinError
from ..event_bus import EventBus
from ..protocol.events import SubagentResultEvent, TurnEndedEvent
from ..protocol.pushes import BoxReplacedPush
from ..protocol.session_key import SessionKey
from ..sessions.report_store import ReportStore, get_report_id
from ..sessions.session import Session
from ..sessions.subagents import is_cross_agent, kill_subagents
from .agent_registry import AgentRegistry
from .agent_services import AgentServices

MAX_RELAY_DELAY_SECONDS = 86400  # a result that was this old at a snapshot is presumed to be in it


@asynccontextmanager
async def begin_box_replacement(
    agents: AgentRegistry, event_bus: EventBus, snapshot_times: Mapping[str, float]
) -> AsyncIterator[None]:
    """Let the block replace the boxes whose agent ids are the keys of `snapshot_times`, then reopen them.

    Afterwards, each parent has exactly one result from each child in another box, or still awaits it.
    """
    running_children = [
        session
        for agent in await agents.list_agents()
        for session in agent.sessions.loaded_sessions
        if session.parent
        and is_cross_agent(session)
        and snapshot_times.keys() & {session.agent_id, session.parent.agent_id}
    ]
    for agent_id in snapshot_times:
        event_bus.publish_push(BoxReplacedPush(agent_id))
    try:
        yield
    finally:
        await agents.reconcile_agents()
        for child in running_children:
            await _relink_child(agents, child)
        for agent in await agents.list_agents():
            await _resend_results(agents, agent, snapshot_times)


async def _find_session(agents: AgentRegistry, session_key: str | None) -> Session | None:
    with suppress(MuntinError):  # its agent is not in the config
        if session_key:
            agent = await agents.get_agent(SessionKey.parse(session_key).agent_id)
            return await agent.sessions.find_session(session_key)
    return None


async def _relink_child(agents: AgentRegistry, old_child: Session) -> None:
    """Link `old_child`, which was running before the restore, to its parent, or report that it is gone."""
    parent = await _find_session(agents, old_child.info.parent)
    child = await _find_session(agents, old_child.key)
    if child is old_child:
        if parent is None:
            await kill_subagents([child], "Its parent is not in the backup that was restored.")
        elif child.parent is not parent:
            child.parent = None
            await (await agents.get_agent(child.agent_id)).subagents.restore_parent_links([child])
        return
    if parent is None:
        return
    if old_child in parent.children:
        parent.children.remove(old_child)
    run_start = old_child.metadata.run_start
    if child is None or child.metadata.run_start.number < run_start.number:
        result = SubagentResultEvent(
            old_child.key,
            old_child.info.label,
            "killed",
            f"The agent {old_child.agent_id} was restored from a backup that predates this task.",
            old_child.working_seconds - run_start.seconds,
            old_child.info.usage - run_start.usage,
            run=run_start.number,
        )
        await parent.enqueue_message(result, old_child.metadata.reply_to, get_report_id(result))


async def _resend_results(
    agents: AgentRegistry, agent: AgentServices, snapshot_times: Mapping[str, float]
) -> None:
    """Resend the result of each finished child in `agent` to its restored parent, idempotently."""
    for info in await agent.sessions.list_sessions():
        parent_agent_id = SessionKey.parse(info.parent).agent_id if info.parent else agent.id
        if parent_agent_id == agent.id or parent_agent_id not in snapshot_times or info.outcome is None:
            continue
        if (
            not info.created_at
            <= snapshot_times[parent_agent_id]
            <= info.updated_at + MAX_RELAY_DELAY_SECONDS
        ):
            continue
        parent, child = await _find_session(agents, info.parent), await agent.sessions.find_session(info.key)
        if not (parent and child and parent.info.created_at <= info.created_at):
            continue
        async with child.begin_transaction():
            events = [entry.event for entry in await child.event_log.load_context()]
            turn_end = next((event for event in reversed(events) if isinstance(event, TurnEndedEvent)), None)
            pending_keys = {report.result.child for report in await ReportStore(agent.box.db).list_reports()}
            if turn_end and child.info.outcome and child.key not in pending_keys:
                await agent.subagents.report_result(child, turn_end)
    await agent.subagents.relay_results()
