"""Requests about MCP servers."""

from typing import Literal

from .events import FrozenStruct
from .wire import GatewayRequest

OAUTH_PROVIDER = "mcp-oauth"  # the provider name of a server's tokens in the credential store


class McpServerInfo(FrozenStruct, frozen=True):
    name: str
    agent: str
    state: Literal["ready", "failed"]
    tools: tuple[str, ...]
    problem: str = ""
    prompts: tuple[str, ...] = ()  # the usage of each prompt's slash command
    skipped: tuple[str, ...] = ()  # each item that cannot be used, with the reason


class ListMcpServers(GatewayRequest[list[McpServerInfo]], frozen=True):
    """Start each enabled server that is not running, and list the state of each."""

    agent: str | None = None
    project: str | None = None


class McpLogin(FrozenStruct, frozen=True):
    """A started sign-in. After the owner opens `url`, the browser is redirected to `port` with `state`."""

    url: str
    state: str
    port: int


class StartMcpLogin(GatewayRequest[McpLogin], frozen=True):
    """Start an OAuth sign-in. `free_port` is a loopback port on which the client listens."""

    server: str
    free_port: int
    agent: str | None = None
    project: str | None = None


class FinishMcpLogin(GatewayRequest[McpServerInfo], frozen=True):
    """Exchange the code in `callback_url` for tokens, store them, and connect to the server."""

    server: str
    callback_url: str
    agent: str | None = None
    project: str | None = None


class LogOutOfMcpServer(GatewayRequest[None], frozen=True):
    server: str
    agent: str | None = None
    project: str | None = None
