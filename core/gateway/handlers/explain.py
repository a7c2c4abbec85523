"""Handlers for `muntin explain` and `muntin audit`."""

from ...channels.contacts import ContactStore
from ...commands.audit import AuditSubject, audit_agent
from ...commands.explain_target import ExplainService
from ...config.store import ConfigStore
from ...protocol.channel_ids import parse_sender
from ...protocol.explain import (
    AuditFinding,
    CheckVisibility,
    ExplainSession,
    RunAudit,
    SessionExplanation,
    VisibilityResult,
)
from ...protocol.session_key import SessionKey
from ...routing.rules import MessageSource, match_route
from ...routing.session_target import get_owner_ids
from ..agent_registry import AgentRegistry
from .registry import register_handler


@register_handler
async def handle_explain_session(
    request: ExplainSession, explain_service: ExplainService, config_store: ConfigStore
) -> SessionExplanation:
    subject_name = request.subject or str(
        SessionKey.from_main(config_store.config.resolve_agent_id(request.agent))
    )
    return await explain_service.explain_subject(subject_name, request.agent)


@register_handler
async def handle_check_visibility(
    request: CheckVisibility, explain_service: ExplainService
) -> VisibilityResult:
    return await explain_service.explain_visibility(request.subject, request.resource, request.agent)


@register_handler
async def handle_run_audit(
    request: RunAudit, agents: AgentRegistry, config_store: ConfigStore, contact_store: ContactStore
) -> list[AuditFinding]:
    config = config_store.config
    source_by_sender = {
        contact.sender: MessageSource(*parse_sender(contact.sender), account=contact.account)
        for contact in await contact_store.list_contacts("admitted")
        if contact.kind == "direct"
    }
    findings: list[AuditFinding] = []
    for agent in await agents.list_agents(request.agent):
        guest_senders = [
            sender
            for sender, source in source_by_sender.items()
            if sender not in get_owner_ids(config) and match_route(config, source).agent_id == agent.id
        ]
        permanent_grants = await agent.grants.load_active_grants(None)
        findings += audit_agent(AuditSubject(config, agent.id, guest_senders, len(permanent_grants)))
    return findings
