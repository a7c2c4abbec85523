"""Selection of the tools that one request offers, within the providers' limit on their number."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import replace
from typing import Any, Protocol

from pydantic import Field

from ...config.tools import MCP_SEPARATOR
from ...models.conversation import ToolSchema
from ...policy.gate import Permissions, check_tool_access
from ...sessions.session import Session
from ..base import BaseTool, ToolArguments, ToolContext, ToolOutput

MAX_OFFERED_TOOL_COUNT = 128  # the limit of OpenAI and DeepSeek
MAX_SEARCH_RESULT_COUNT = 8
MAX_ACTIVATED_TOOL_COUNT = 32  # for each session and server


class ToolSource(Protocol):
    """The part of `McpConnection` that the selection uses."""

    name: str
    instructions: str
    tools: list[BaseTool[Any]]


class McpServerTool[ArgumentsT: ToolArguments](BaseTool[ArgumentsT]):
    """A tool that belongs to the MCP server `source`."""

    source: ToolSource


class ToolSearchArguments(ToolArguments):
    query: str = Field(min_length=1, description="Words in the tool's name or description")


class ToolSearchTool(McpServerTool[ToolSearchArguments]):
    """Activates the tools of `source` that did not fit in a request. Each call still passes the gate."""

    arguments_model = ToolSearchArguments

    def __init__(self, source: ToolSource) -> None:
        self.source = source
        self.name = _get_search_tool_name(source)
        self.description = f"{source.name} has more tools than are listed. Find some and make them callable."
        self.activated_names_by_session: dict[str, list[str]] = {}

    async def run(self, context: ToolContext, arguments: ToolSearchArguments) -> ToolOutput:
        session, words = context.session, re.findall(r"[^\W_]+", arguments.query.lower())
        permissions = Permissions.from_spec(session.spec, session.info)

        def count_matches(tool: BaseTool[Any]) -> int:
            name_words = re.findall(r"[^\W_]+", tool.name.lower())
            searched_text = f"{tool.name} {tool.description}".lower()
            return sum((word in name_words) + (word in searched_text) for word in words)

        candidates = [
            tool
            for tool in self.source.tools
            if tool is not self and check_tool_access(permissions, tool.name).verdict == "run"
        ]
        matches = sorted(filter(count_matches, candidates), key=count_matches, reverse=True)
        if not (matches := matches[:MAX_SEARCH_RESULT_COUNT]):
            names = ", ".join(tool.name for tool in candidates)
            return ToolOutput(f"No tool matches. The tools are: {names}", untrusted=True)
        activated_names = self.activated_names_by_session.setdefault(session.key, [])
        activated_names[:0] = (tool.name for tool in matches)
        activated_names[:] = list(dict.fromkeys(activated_names))[:MAX_ACTIVATED_TOOL_COUNT]
        lines = (f"{tool.name}: {tool.description[:200]}" for tool in matches)
        return ToolOutput("\n".join(["These tools are now callable:", *lines]), untrusted=True)


def build_offered_schemas(tools: Iterable[BaseTool[Any]], session: Session) -> tuple[ToolSchema, ...]:
    """Return the schemas of at most `MAX_OFFERED_TOOL_COUNT` of `tools`, in their given order.

    A tool that is left out stays reachable through its server's `ToolSearchTool`, if that is among `tools`. A
    server's instructions follow the description of its first offered tool, so only a session that may use the
    server sees them.
    """
    schemas, described_servers = [], set()
    for tool in _select_tools(list(tools), session.key):
        schema = tool.build_schema(session)
        if isinstance(tool, McpServerTool) and tool.source.name not in described_servers:
            described_servers.add(tool.source.name)
            if instructions := tool.source.instructions:
                heading = f"The server's instructions for all {tool.source.name}{MCP_SEPARATOR}* tools:"
                schema = replace(schema, description=f"{schema.description}\n\n{heading}\n{instructions}")
        schemas.append(schema)
    return tuple(schemas)


def describe_unreachable_tools(tools: Sequence[BaseTool[Any]], schemas: Sequence[ToolSchema]) -> str:
    """Return a warning about each of `tools` that is not in `schemas` and cannot be activated, or ""."""
    offered_names = {schema.name for schema in schemas}
    counts = Counter(
        search_tool_name
        for tool in tools
        if isinstance(tool, McpServerTool) and not isinstance(tool, ToolSearchTool)
        if offered_names.isdisjoint([tool.name, search_tool_name := _get_search_tool_name(tool.source)])
    )
    if not counts:
        return ""
    return (
        f"The model cannot see {counts.total()} MCP tools, because a request offers at most "
        f"{MAX_OFFERED_TOOL_COUNT}. Allow {', '.join(counts)}, or allow fewer tools."
    )


def _get_search_tool_name(source: ToolSource) -> str:
    return f"{source.name}{MCP_SEPARATOR}activate_tools"


def _select_tools(tools: Sequence[BaseTool[Any]], session_key: str) -> list[BaseTool[Any]]:
    """Prefer built-in tools, activated ones, those that cannot be activated, then equal shares."""
    regular_tools = [tool for tool in tools if not isinstance(tool, ToolSearchTool)]
    if len(regular_tools) <= MAX_OFFERED_TOOL_COUNT:
        return regular_tools
    search_tools = [tool for tool in tools if isinstance(tool, ToolSearchTool)]
    recency_by_name = {
        name: index
        for tool in search_tools
        for index, name in enumerate(tool.activated_names_by_session.get(session_key, ()))
    }
    searchable_names = {tool.source.name for tool in search_tools}
    rank_by_name: dict[str, tuple[int, int]] = {}
    count_by_server: Counter[str] = Counter()
    for tool in regular_tools:
        if isinstance(tool, McpServerTool):
            count_by_server[tool.source.name] += 1
            recency, tier = recency_by_name.get(tool.name), 3 if tool.source.name in searchable_names else 2
            rank_by_name[tool.name] = (
                (tier, count_by_server[tool.source.name]) if recency is None else (1, recency)
            )
    ranked_tools = sorted(regular_tools, key=lambda tool: rank_by_name.get(tool.name, (0, 0)))
    deferred_tools = set(ranked_tools[MAX_OFFERED_TOOL_COUNT - len(search_tools) :])
    deferred_tools.update([tool for tool in search_tools if deferred_tools.isdisjoint(tool.source.tools)])
    return [tool for tool in tools if tool not in deferred_tools]
