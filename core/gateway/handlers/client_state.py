"""Handlers that store a screen's layout and drafts, so that they survive a detach."""

from ...protocol.sessions import LoadDraft, LoadLayout, SavedDraft, SaveDraft, SaveLayout
from ...storage.event_store import EventStore
from ...storage.session_store import SessionStore
from ..agent_registry import AgentRegistry
from ..layout_store import LayoutStore
from .registry import register_handler

MAX_HISTORY_MESSAGES = 100
_MAX_HISTORY_MESSAGE_CHARS = 20_000


@register_handler
async def handle_save_layout(request: SaveLayout, layout_store: LayoutStore) -> None:
    await layout_store.save_layout(request.name, request.value)


@register_handler
async def handle_load_layout(request: LoadLayout, layout_store: LayoutStore) -> str | None:
    return await layout_store.load_layout(request.name)


@register_handler
async def handle_save_draft(request: SaveDraft, agents: AgentRegistry) -> None:
    session = await agents.resolve_session(request.session)
    agent = await agents.get_agent(session.agent_id)
    await SessionStore(agent.box.db).save_draft(session.key, request.text)


@register_handler
async def handle_load_draft(request: LoadDraft, agents: AgentRegistry) -> SavedDraft:
    session = await agents.resolve_session(request.session)
    agent = await agents.get_agent(session.agent_id)
    draft = await SessionStore(agent.box.db).load_draft(session.key)
    messages = await EventStore(agent.box.db).list_owner_messages(
        session.key, max_chars=_MAX_HISTORY_MESSAGE_CHARS, limit=MAX_HISTORY_MESSAGES
    )
    return SavedDraft(draft, tuple(messages))
