"""The tools that one agent has, and the subset that each session is offered."""

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from ..models.conversation import ToolSchema
from ..policy.gate import Permissions, check_tool_access
from ..protocol.events import NoticeEvent
from ..sessions.session import Session
from .base import BaseTool
from .mcp.pool import McpServerPool
from .mcp.selection import build_offered_schemas, describe_unreachable_tools


class ToolRegistry:
    """Lists `tools` in their given order, then the MCP tools. A stable order keeps prompt caches valid."""

    def __init__(self, tools: Iterable[BaseTool[Any]], mcp_servers: McpServerPool) -> None:
        self._tools_by_name = {tool.name: tool for tool in tools}
        self._mcp_servers = mcp_servers
        self._last_warnings: WeakKeyDictionary[Session, str] = WeakKeyDictionary()

    async def list_tools(self, session: Session) -> dict[str, BaseTool[Any]]:
        """Return the tools that exist for `session` by name, including those that its rules deny."""
        return self._tools_by_name | await self._mcp_servers.load_tools(session.spec)

    async def list_schemas(self, session: Session) -> tuple[ToolSchema, ...]:
        """Return the schemas of the tools that `session` may call, and warn once if some do not fit."""
        permissions = Permissions.from_spec(session.spec, session.info)
        permitted_tools = [
            tool
            for tool in (await self.list_tools(session)).values()
            if check_tool_access(permissions, tool.name).verdict == "run"
        ]
        schemas = build_offered_schemas(permitted_tools, session)
        warning = describe_unreachable_tools(permitted_tools, schemas)
        if warning and warning != self._last_warnings.get(session):
            self._last_warnings[session] = warning
            await session.append_event(NoticeEvent(warning, "warning"))
        return schemas
