"""One agent's MCP server connections."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from ...boxes.box import Box
from ...clock import WallClock
from ...config.loader import format_suggestion
from ...config.store import AgentConfigView
from ...config.tools import MCP_SEPARATOR, find_matching_entry
from ...errors import MuntinError, UsageError
from ...event_bus import EventBus
from ...execution.pool import EnvironmentPool
from ...policy.session_spec import SessionSpec
from ...protocol.events import UserMessageEvent
from ...protocol.slash import SlashCommand
from ...tasks import BackgroundTasks
from ..base import BaseTool
from .project_servers import MCP_FILE_NAME, ProjectConfigView, load_mcp_file
lazy from .connection import McpConnection
lazy from .prompts import build_prompt_command, fetch_prompt_message, fetch_prompts


class McpServerPool:
    """Starts each configured server on first use. A server that fails affects only its own tools."""

    def __init__(
        self,
        box: Box,
        config_view: AgentConfigView,
        environments: EnvironmentPool,
        clock: WallClock,
        event_bus: EventBus,
        tasks: BackgroundTasks,
    ) -> None:
        self._box = box
        self._config_view = config_view
        self._environments = environments
        self._clock = clock
        self._event_bus = event_bus
        self._tasks = tasks
        # By project and name. The project is None for the agent's own servers.
        self._connections: dict[tuple[str | None, str], McpConnection] = {}

    async def load_tools(self, spec: SessionSpec) -> dict[str, BaseTool[Any]]:
        """Return the servers' tools by name. A server whose tools `spec` cannot use is not started."""
        connections = await self.list_connections(spec.project, lambda name: _may_use_server(spec, name))
        await asyncio.gather(*(connection.ensure_tools_loaded() for connection in connections))
        return {tool.name: tool for connection in connections for tool in connection.tools}

    async def list_connections(
        self, project: str | None, is_selected: Callable[[str], bool] = lambda name: True
    ) -> list[McpConnection]:
        """Return the connections of the enabled servers in `project`, whose own override the agent's."""
        views: dict[str | None, AgentConfigView] = {None: self._config_view}
        if project:
            views[project] = ProjectConfigView(self._config_view, self._box, project)
        entries = {
            name: (scope, config) for scope, view in views.items() for name, config in view.config.mcp.items()
        }
        names = [name for name, (_, config) in entries.items() if config.enabled and is_selected(name)]
        if names and not self._connections:
            # The SDK is slow to import, so load it off the event loop.
            await asyncio.to_thread(import_module, f"{__package__}.connection")
        self.stop_outdated_servers()
        for name in names:
            scope, config = entries[name]
            if (scope, name) not in self._connections:
                self._connections[scope, name] = McpConnection(
                    name,
                    config,
                    box=self._box,
                    config_view=views[scope],
                    environments=self._environments,
                    clock=self._clock,
                    event_bus=self._event_bus,
                    tasks=self._tasks,
                    project=scope,
                )
        return [self._connections[entries[name][0], name] for name in names]

    async def get_connection(self, raw_name: str, project: str | None = None) -> McpConnection:
        """Return the connection of the enabled server `raw_name` in `project`, or raise `UsageError`."""
        connections = {connection.name: connection for connection in await self.list_connections(project)}
        if connection := connections.get(name := raw_name.strip().lower()):
            return connection
        if project and name in load_mcp_file(project).servers:
            raise UsageError(
                f"{name} is in the project's {MCP_FILE_NAME}, but is disabled or not accepted. "
                "A new or changed file is confirmed at the next message in the project's chat."
            )
        raise UsageError(f"There is no MCP server {raw_name}. {format_suggestion(raw_name, connections)}")

    async def find_prompt_message(
        self, project: str | None, command_name: str, argument: str
    ) -> UserMessageEvent | None:
        """Return the message of the prompt `/command_name`, or None if the name belongs to no server."""
        connections = await self.list_connections(
            project, lambda name: command_name.startswith(f"{name}{MCP_SEPARATOR}")
        )
        return await fetch_prompt_message(connections[0], command_name, argument) if connections else None

    async def list_prompt_commands(self, project: str | None, timeout_seconds: float) -> list[SlashCommand]:
        """Return the prompts of each server in `project` that lists them within `timeout_seconds`."""

        async def list_server_commands(connection: McpConnection) -> list[SlashCommand]:
            with suppress(TimeoutError, MuntinError):  # A banner reports a server that has failed.
                async with asyncio.timeout(timeout_seconds):
                    await connection.ensure_tools_loaded()
                    prompts = await fetch_prompts(connection) if connection.is_connected else {}
                    return [build_prompt_command(connection, *item) for item in prompts.items()]
            return []

        connections = await self.list_connections(project)
        return [*commands for commands in await asyncio.gather(*map(list_server_commands, connections))]

    def stop_outdated_servers(self) -> None:
        """Stop each server whose config has changed or been removed."""
        for key in [key for key, connection in self._connections.items() if connection.is_outdated]:
            self._connections.pop(key).stop()


def _may_use_server(spec: SessionSpec, server_name: str) -> bool:
    """Return False if the rules of `spec` exclude every tool that `server_name` could have."""
    tool_wildcard = f"{server_name}{MCP_SEPARATOR}*"
    return all(
        (
            find_matching_entry(tool_wildcard, rule.allow)
            or any(MCP_SEPARATOR in entry for entry in rule.allow)
        )
        and not find_matching_entry(tool_wildcard, rule.deny)
        for rule in spec.rules
    )
