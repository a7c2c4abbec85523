"""The adapters from a server's tools and resources to `BaseTool`."""

import json
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import Any, Protocol
from urllib.parse import urlsplit

import mcp
from mcp import types
from mcp.shared.dispatcher import ProgressFnT
from pydantic import ConfigDict, Field

from ....sandbox.runtime import get_podman_label
from ...config.mcp import McpServerConfig
from ...config.tools import MCP_SEPARATOR
from ...errors import MuntinError
from ...models.conversation import ToolSchema
from ...policy.action import ToolAction
from ...policy.risks import detect_tool_risk
from ...sessions.session import Session
from ..base import GATEWAY_LOCATION, ToolArguments, ToolContext, ToolOutput
from .content import build_tool_output
from .selection import McpServerTool, ToolSource

MAX_NAME_CHARS = 64  # the limit of the providers
MAX_DESCRIPTION_CHARS = 4000
MAX_CALL_SECONDS = 24 * 3600  # for a call that keeps reporting progress

type McpRequest[ResultT] = Callable[[mcp.Client, ProgressFnT], Awaitable[ResultT]]


class McpToolServer(ToolSource, Protocol):
    """The part of `McpConnection` that its tools use."""

    config: McpServerConfig

    @property
    def mask_secrets(self) -> Callable[[str], str]: ...

    async def ensure_ready(self) -> None: ...

    async def prepare_call(self) -> None: ...

    async def send_request[ResultT](self, request: McpRequest[ResultT]) -> ResultT: ...


class _RemoteTool[ArgumentsT: ToolArguments](McpServerTool[ArgumentsT]):
    """A tool whose call is a request to the server."""

    def __init__(self, server: McpToolServer, raw_name: str, description: str) -> None:
        self.source = self._server = server
        self.name = sanitize_name(f"{server.name}{MCP_SEPARATOR}{raw_name}")
        self.description = server.mask_secrets(description)[:MAX_DESCRIPTION_CHARS]
        self._is_destructive = False

    async def plan_action(self, context: ToolContext, arguments: ArgumentsT) -> ToolAction:
        url = self._server.config.url
        server_location = urlsplit(url).hostname or self._server.name if url else self._execution_location
        return ToolAction(
            self.name,
            "elsewhere",
            execution_location=f"MCP · {server_location}",
            details=json.dumps(self._get_request_arguments(arguments), indent=2, ensure_ascii=False),
            risk="deleting" if self._is_destructive else detect_tool_risk(self.name),
            is_mcp_call=True,
        )

    async def prepare_environment(self, context: ToolContext, arguments: ArgumentsT) -> str:
        await self._server.prepare_call()
        return self._execution_location

    async def run(self, context: ToolContext, arguments: ArgumentsT) -> ToolOutput:
        """Return a failure as an untrusted result, because its message quotes the server."""
        try:
            return await self._send_call(arguments)
        except MuntinError as error:
            return ToolOutput(str(error), failed=True, untrusted=True)

    @abstractmethod
    async def _send_call(self, arguments: ArgumentsT) -> ToolOutput: ...

    def _get_request_arguments(self, arguments: ArgumentsT) -> dict[str, Any]:
        return arguments.model_dump(exclude_none=True)

    @property
    def _execution_location(self) -> str:
        config = self._server.config
        return GATEWAY_LOCATION if config.url else get_podman_label() if config.sandbox else "host"


class McpToolArguments(ToolArguments):
    """Accepts any arguments, because the server validates them."""

    model_config = ConfigDict(extra="allow")


class McpTool(_RemoteTool[McpToolArguments]):
    """A server's tool. A destructive hint adds a risk, but no hint from the server relaxes the gate."""

    arguments_model = McpToolArguments

    def __init__(self, server: McpToolServer, definition: types.Tool) -> None:
        super().__init__(server, definition.name, definition.description or "")
        hints, schema = definition.annotations, _mask_schema(definition.input_schema, server.mask_secrets)
        self._raw_name = definition.name
        self._is_destructive = bool(hints and hints.destructive_hint and not hints.read_only_hint)
        # Anthropic rejects a request if any tool has a parameter such as "$filter" or "ids[]".
        aliases = {
            name: name if re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) else sanitize_name(name)
            for name in schema["properties"]
        }
        self._parameter_by_alias = {alias: name for name, alias in aliases.items()}
        self._parameters = schema | {
            "properties": {aliases[name]: value for name, value in schema["properties"].items()}
        }
        if "required" in schema:
            self._parameters["required"] = [aliases[name] for name in schema["required"]]

    def build_schema(self, session: Session) -> ToolSchema:
        return ToolSchema(self.name, self.description, self._parameters)

    async def _send_call(self, arguments: McpToolArguments) -> ToolOutput:
        result = await self._server.send_request(
            lambda client, on_progress: client.call_tool(
                self._raw_name, self._get_request_arguments(arguments), MAX_CALL_SECONDS, on_progress
            )
        )
        return build_tool_output(result, self._server.mask_secrets)

    def _get_request_arguments(self, arguments: McpToolArguments) -> dict[str, Any]:
        given_arguments = arguments.model_extra or {}
        return {self._parameter_by_alias.get(name, name): value for name, value in given_arguments.items()}


def _mask_schema(value: Any, mask_secrets: Callable[[str], str]) -> Any:
    """Mask the texts in the schema `value`, where a server may show its own settings as defaults."""
    if isinstance(value, dict):
        return {
            key: item
            if key in ("type", "required", "$ref") and not isinstance(item, dict)
            else _mask_schema(item, mask_secrets)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_mask_schema(item, mask_secrets) for item in value]
    return mask_secrets(value) if isinstance(value, str) else value


class ListResourcesArguments(ToolArguments):
    cursor: str | None = Field(None, description="From the previous page")


class ListResourcesTool(_RemoteTool[ListResourcesArguments]):
    """Lists one page of a server's resources. The first page also has its URI templates."""

    arguments_model = ListResourcesArguments

    def __init__(self, server: McpToolServer) -> None:
        super().__init__(server, "list_resources", f"List the resources and URI templates of {server.name}.")

    async def _send_call(self, arguments: ListResourcesArguments) -> ToolOutput:
        lines = await self._server.send_request(
            lambda client, _: _fetch_resource_lines(client, arguments.cursor or None)
        )
        result = types.CallToolResult(content=[types.TextContent(text="\n".join(lines) or "No resources.")])
        return build_tool_output(result, self._server.mask_secrets)


async def _fetch_resource_lines(client: mcp.Client, cursor: str | None) -> list[str]:
    page = await client.list_resources(cursor=cursor)
    rows = [(resource.uri, resource.name, resource.description) for resource in page.resources]
    if cursor is None:
        try:
            templates = (await client.list_resource_templates()).resource_templates
            rows += [(template.uri_template, template.name, template.description) for template in templates]
        except mcp.MCPError as error:
            if error.code != types.METHOD_NOT_FOUND:
                raise
    lines = [" · ".join(filter(None, row)) for row in rows]
    return [*lines, f"[More follow: pass the cursor {page.next_cursor}]"] if page.next_cursor else lines


class ReadResourceArguments(ToolArguments):
    uri: str


class ReadResourceTool(_RemoteTool[ReadResourceArguments]):
    arguments_model = ReadResourceArguments

    def __init__(self, server: McpToolServer) -> None:
        super().__init__(server, "read_resource", f"Read a resource of {server.name}.")

    async def _send_call(self, arguments: ReadResourceArguments) -> ToolOutput:
        resource = await self._server.send_request(lambda client, _: client.read_resource(arguments.uri))
        result = types.CallToolResult(
            content=[types.EmbeddedResource(resource=contents) for contents in resource.contents]
        )
        return build_tool_output(result, self._server.mask_secrets)


def sanitize_name(raw_name: str) -> str:
    """Return `raw_name` in a form that providers accept. A changed name gets a hash to keep it unique."""
    sanitized_name = re.sub(r"[^A-Za-z0-9_-]", "_", raw_name)[:MAX_NAME_CHARS]
    if raw_name and sanitized_name == raw_name:
        return sanitized_name
    return f"{sanitized_name[: MAX_NAME_CHARS - 7]}_{sha256(raw_name.encode()).hexdigest()[:6]}"
