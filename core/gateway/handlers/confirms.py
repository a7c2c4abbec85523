"""Handlers for confirms and grants."""

from ...errors import MuntinError
from ...protocol.confirms import AnswerConfirm, GrantInfo, ListConfirms, ListGrants, RevokeGrant
from ...protocol.views import Confirm
from ..agent_registry import AgentRegistry
from .registry import register_handler

MAX_NOTE_CHARS = 10_000


@register_handler
async def handle_list_confirms(request: ListConfirms, agents: AgentRegistry) -> list[Confirm]:
    selected_agents = await agents.list_agents(request.agent)
    pending_confirms = [*agent.confirms.list_pending_confirms() for agent in selected_agents]
    return sorted(pending_confirms, key=lambda confirm: confirm.created_at)


@register_handler
async def handle_answer_confirm(request: AnswerConfirm, agents: AgentRegistry) -> None:
    confirm_id = request.id.strip().lower()
    if len(request.note) > MAX_NOTE_CHARS:
        raise MuntinError(
            f"The note has {len(request.note):,} characters, and the limit is {MAX_NOTE_CHARS:,}."
        )
    for agent in await agents.list_agents():
        if await agent.confirms.answer_confirm(
            confirm_id, request.choice, request.note, request.grant_option
        ):
            return
    raise MuntinError(
        f"No confirm {confirm_id} waits: it may have been answered, or expired. See: muntin approvals list"
    )


@register_handler
async def handle_list_grants(request: ListGrants, agents: AgentRegistry) -> list[GrantInfo]:
    selected_agents = await agents.list_agents(request.agent)
    return [grant for agent in selected_agents for grant in await agent.grants.list_grants()]


@register_handler
async def handle_revoke_grant(request: RevokeGrant, agents: AgentRegistry) -> None:
    for agent in await agents.list_agents():
        if await agent.grants.revoke_grant(request.id):
            return
    raise MuntinError(f"There is no grant {request.id}. See: muntin grants list")
