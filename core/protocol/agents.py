"""Requests that list, add and remove agents."""

from .events import FrozenStruct
from .wire import GatewayRequest


class AgentInfo(FrozenStruct, frozen=True):
    """A summary of one agent's configuration."""

    id: str
    default: bool
    model: str | None
    sandbox: str
    confirm: str
    workspace: str


class ListAgents(GatewayRequest[list[AgentInfo]], frozen=True):
    pass


class ListSkills(GatewayRequest[list[str]], frozen=True):
    """List the names of an agent's skills and MCP prompts, which are also slash commands."""

    agent: str
    project: str | None = None


class AddAgent(GatewayRequest[AgentInfo], frozen=True):
    id: str
    model: str | None = None


class RemovedAgent(FrozenStruct, frozen=True):
    id: str
    replaced_boxes: tuple[str, ...]  # the paths of its boxes that a restore replaced, which are not deleted


class RemoveAgent(GatewayRequest[RemovedAgent], frozen=True):
    """Delete an agent's box, keys and containers. With `dry_run`, only validate the request."""

    id: str
    dry_run: bool = False
