"""What the channels package requires of agents. The gateway provides the implementation."""

from collections.abc import Sequence
from typing import Protocol

from ..approvals.confirm_service import ConfirmService
from ..boxes.box import Box
from ..commands.registry import CommandRegistry
from ..sessions.manager import SessionManager
from ..sessions.session import Session
from ..tasks import BackgroundTasks
from .outbox import ChannelOutbox


class ChannelAgent(Protocol):
    """The services of one agent that handle channel messages."""

    @property
    def box(self) -> Box: ...

    @property
    def sessions(self) -> SessionManager: ...

    @property
    def confirms(self) -> ConfirmService: ...

    @property
    def commands(self) -> CommandRegistry: ...

    @property
    def outbox(self) -> ChannelOutbox: ...

    @property
    def tasks(self) -> BackgroundTasks: ...


class AgentLookup(Protocol):
    """Finds agents and sessions, and opens their boxes if necessary."""

    async def get_agent(self, agent_name: str, /) -> ChannelAgent: ...

    async def apply_identities(self, agent_id: str, /) -> None: ...

    async def list_agents(self) -> Sequence[ChannelAgent]: ...

    async def resolve_session(self, reference: str, /) -> Session: ...
