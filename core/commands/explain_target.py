"""Resolve the subject and resource that a user names in `explain`, and load the explanation's inputs."""

import asyncio
import re
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from ..approvals.grant_store import GrantStore
from ..boxes.box import Box
from ..config.store import ConfigStore
from ..config.tools import TOOL_NAMES
from ..errors import MuntinError, UsageError
from ..execution.mount_plan import MountPlan
from ..paths import HomePaths
from ..policy.session_spec import build_chat_spec, build_run_spec
from ..protocol.channel_ids import parse_sender
from ..protocol.channels import CHANNELS
from ..protocol.explain import SessionExplanation, VisibilityResult
from ..protocol.session_key import SessionKey
from ..routing.rules import MessageSource, match_route
from ..routing.session_target import get_owner_ids, resolve_session_target
from ..sessions.manager import SessionManager
from ..sessions.session import Session
from ..tools.registry import ToolRegistry
from .explain import ExplainSubject, build_explanation
from .visibility import BOX_PATH_BY_KEYWORD, ResourceRef, check_visibility


class ExplainedAgent(Protocol):
    """The services of an agent that an explanation reads."""

    @property
    def box(self) -> Box: ...
    @property
    def sessions(self) -> SessionManager: ...
    @property
    def grants(self) -> GrantStore: ...
    @property
    def tools(self) -> ToolRegistry: ...


class ExplainedAgentLookup(Protocol):
    """Finds agents and sessions by the names that a user types."""

    async def get_agent(self, agent_name: str | None = None) -> ExplainedAgent: ...
    async def resolve_session(self, reference: str, agent_id: str | None = None) -> Session: ...


class _ResolvedSubject(NamedTuple):
    agent: ExplainedAgent
    subject: ExplainSubject
    session: Session | None = None  # None for a hypothetical session


class ExplainService:
    """Answers `muntin explain` and `/explain`. Only the owner may call it, because it reads every box."""

    def __init__(self, home: HomePaths, config_store: ConfigStore, agents: ExplainedAgentLookup) -> None:
        self._home = home
        self._config_store = config_store
        self._agents = agents

    async def explain_subject(self, subject_name: str, agent_id: str | None) -> SessionExplanation:
        """Explain the permissions of the session that `subject_name` denotes."""
        agent, subject, session = await self._resolve_subject(subject_name, agent_id)
        tool_names = await agent.tools.list_tools(session) if session else TOOL_NAMES
        active_grants = await agent.grants.load_active_grants(session)
        mount_plan = await self._build_mount_plan(subject)
        return build_explanation(subject, agent.box, mount_plan, tool_names, active_grants)

    async def explain_visibility(
        self, subject_name: str, resource_name: str, agent_id: str | None
    ) -> VisibilityResult:
        """Explain whether the session that `subject_name` denotes can read `resource_name`."""
        subject = (await self._resolve_subject(subject_name, agent_id)).subject
        resource = await self._resolve_resource(resource_name.strip(), subject.agent_id)
        return check_visibility(self._home, subject, await self._build_mount_plan(subject), resource)

    async def _build_mount_plan(self, subject: ExplainSubject) -> MountPlan:
        return await asyncio.to_thread(
            MountPlan.from_spec,
            self._home,
            subject.agent_id,
            subject.spec,
            on_host=not subject.spec.sandboxed,
            extra_mounts_only=False,
            owner_key=None,
        )

    async def _resolve_subject(self, subject_name: str, agent_id: str | None) -> _ResolvedSubject:
        """Resolve a session reference, an agent id (its main session), a sender, `subagent` or `cron`."""
        name = re.sub(r"^the | agent$", "", subject_name.strip().lower())
        if name in self._config_store.config.resolved_agents and (name != "main" or agent_id is None):
            agent = await self._agents.get_agent(name)
            return await self._resolve_session_subject(await agent.sessions.open_main_session())
        if name in ("subagent", "cron"):
            return await self._resolve_run_subject("cron" if name == "cron" else "subagent", agent_id)
        if name.count(":") == 1 and name.partition(":")[0] in CHANNELS:
            return await self._resolve_sender_subject(subject_name)
        return await self._resolve_session_subject(await self._agents.resolve_session(subject_name, agent_id))

    async def _resolve_session_subject(self, session: Session) -> _ResolvedSubject:
        agent = await self._agents.get_agent(session.agent_id)
        subject = ExplainSubject(
            session.agent_id, session.key, session.info.kind, session.next_spec, session.info
        )
        return _ResolvedSubject(agent, subject, session)

    async def _resolve_run_subject(
        self, kind: Literal["subagent", "cron"], agent_id: str | None
    ) -> _ResolvedSubject:
        """Return the run of `kind` that the main session of `agent_id` would create."""
        agent = await self._agents.get_agent(agent_id)
        agent_config = self._config_store.get_agent_config(agent.box.id)
        main_spec = build_chat_spec(agent_config, "main", project=None, guest=None)
        session_key = str(SessionKey(agent.box.id, f"{kind}:(new)"))
        spec = build_run_spec(main_spec, agent_config, kind)
        return _ResolvedSubject(agent, ExplainSubject(agent.box.id, session_key, kind, spec))

    async def _resolve_sender_subject(self, raw_sender: str) -> _ResolvedSubject:
        """Return the session that would receive a message from `raw_sender`."""
        config, sender = self._config_store.config, parse_sender(raw_sender)
        source = MessageSource.from_peer(*sender)
        is_owner = str(sender) in get_owner_ids(config)
        agent_id = match_route(config, source).agent_id
        agent = await self._agents.get_agent(agent_id)
        target = resolve_session_target(config, agent_id, source, is_owner)
        guest = target.guest or (None if is_owner else target.key)
        session = await agent.sessions.find_session(target.key)
        if session and guest == session.spec.guest:
            return await self._resolve_session_subject(session)
        spec = build_chat_spec(config.resolved_agents[agent_id], target.kind, project=None, guest=guest)
        return _ResolvedSubject(agent, ExplainSubject(agent_id, target.key, target.kind, spec))

    async def _resolve_resource(self, user_input: str, default_agent_id: str) -> ResourceRef:
        """Resolve a path, a part of a box ("work's keys", "work:memory", "work/notes.md"), or a session."""
        if user_input.startswith(("/", "~/")):
            return ResourceRef(Path(user_input).expanduser().resolve())
        first_token, *remainder = re.split(
            r"(?: agent)?(?:['’]s | |:|/)", user_input.removeprefix("the "), maxsplit=1
        )
        if first_token.lower() in self._config_store.config.resolved_agents:
            agent_id, resource_name = first_token.lower(), "".join(remainder)
        else:
            agent_id, resource_name = default_agent_id, user_input
        box_directory = self._home.agents_directory / agent_id
        keywords = resource_name.lower().split()
        if keywords and (relative_path := BOX_PATH_BY_KEYWORD.get(keywords[-1])):
            return ResourceRef(box_directory / relative_path)
        try:
            agent, subject, session = await self._resolve_subject(user_input, None)
        except MuntinError:
            path = (box_directory / "workspace" / resource_name).resolve()
            if not (path.suffix or path.exists()):
                raise UsageError(
                    f"There is no resource {user_input}. Name a path, a session, or an agent's memory, keys "
                    f'or history, as in: "{default_agent_id}\'s keys".'
                ) from None
            return ResourceRef(path)
        return ResourceRef(agent.box.db.path, subject.session_key, session.info.parent if session else None)
