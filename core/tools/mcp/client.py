"""The SDK's client, configured to tolerate what real servers do."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

import anyio
import mcp
from mcp import types
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared._per_request_error import PerRequestError

# Lazy, because this private name is needed only by the type checker.
lazy from mcp.client._transport import TransportStreams

from ...config.mcp import McpServerConfig
from ...errors import MuntinError
from ...protocol import VERSION
from .schemas import JsonObject, normalize_tool_definition

MAX_PAGE_COUNT = 500
MAX_TOOL_COUNT = 500
# Some older servers never answer `server/discover`. If a newer one is only slow, the SDK probes it again.
STDIO_DISCOVER_TIMEOUT_SECONDS = 1
HTTP_DISCOVER_TIMEOUT_SECONDS = 3
RESUBSCRIBE_DELAY_SECONDS = 5


def create_client(
    transport: AbstractAsyncContextManager[TransportStreams],
    config: McpServerConfig,
    *,
    should_discover: bool,
    tools_changed: asyncio.Event,
    skipped_tools: dict[str, str],
) -> mcp.Client:
    """Create a client that sets `tools_changed`, and records the reason for each of `skipped_tools`."""
    discover_timeouts = iter(
        [HTTP_DISCOVER_TIMEOUT_SECONDS if config.url else STDIO_DISCOVER_TIMEOUT_SECONDS]
    )

    async def on_message(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            tools_changed.set()

    async def intercept_request(
        message: Any, call_next: Callable[[Any], Awaitable[JsonObject]]
    ) -> JsonObject:
        if message.method == "server/discover":
            with anyio.move_on_after(next(discover_timeouts, None)):
                return await call_next(message)
            raise mcp.RequestTimeoutError(code=types.REQUEST_TIMEOUT, message="server/discover timed out")
        result = await call_next(message)
        if message.method == "tools/list" and isinstance(definitions := result.get("tools"), list):
            return result | {"tools": await asyncio.to_thread(_normalize_tools, definitions, skipped_tools)}
        return {"content": []} | result if message.method == "tools/call" else result

    return mcp.Client(
        transport,
        mode="auto" if should_discover else "legacy",
        read_timeout_seconds=config.timeout,
        message_handler=on_message,
        middleware=[intercept_request],
        client_info=types.Implementation(name="muntin", version=VERSION),
        validate_tool_results=False,  # The tool has run, whether or not its result matches `outputSchema`.
        cache=None,
    )


def _normalize_tools(definitions: list[Any], skipped_tools: dict[str, str]) -> list[JsonObject]:
    if len(definitions) > MAX_TOOL_COUNT:
        raise MuntinError(f"it has over {MAX_TOOL_COUNT} tools.")
    usable_definitions = []
    for definition in definitions:
        try:
            usable_definitions.append(normalize_tool_definition(definition))
        except ValueError as error:
            name = definition.get("name") if isinstance(definition, dict) else None
            skipped_tools[str(name or "a tool")[:100]] = str(error)
    return usable_definitions


async def fetch_all_pages[PageT: types.PaginatedResult](
    fetch_page: Callable[..., Awaitable[PageT]], is_supported: object = True
) -> list[PageT]:
    """Follow the cursors of a list method, also past an empty page. A repeated cursor ends the list."""
    pages: list[PageT] = []
    used_cursors: set[str | None] = set()
    cursor = None
    while is_supported and cursor not in used_cursors:
        if len(pages) == MAX_PAGE_COUNT:
            raise MuntinError(f"it sent a list of over {MAX_PAGE_COUNT} pages.")
        used_cursors.add(cursor)
        pages.append(await fetch_page(cursor=cursor))
        cursor = pages[-1].next_cursor or None
    return pages


async def fetch_tools(client: mcp.Client) -> list[types.Tool]:
    """Return the server's tools. A server that has only resources or prompts may lack the method."""
    try:
        tools = [*page.tools for page in await fetch_all_pages(client.list_tools)]
    except mcp.MCPError:
        capabilities = client.server_capabilities
        if capabilities.tools or not (capabilities.resources or capabilities.prompts):
            raise
        return []
    if len(tools) > MAX_TOOL_COUNT:
        raise MuntinError(f"it has over {MAX_TOOL_COUNT} tools.")
    return tools


async def watch_tool_changes(client: mcp.Client, tools_changed: asyncio.Event) -> None:
    """Set `tools_changed` on each change. From protocol 2026-07-28 on, only subscribers are notified."""
    tools_capability = client.server_capabilities.tools
    with suppress(ListenNotSupportedError, mcp.MCPError, PerRequestError):
        while tools_capability and tools_capability.list_changed:
            with suppress(SubscriptionLost, TimeoutError, mcp.ConnectionClosedError):
                async with client.listen(tools_list_changed=True) as subscription:
                    tools_changed.set()  # A change before the acknowledgment is not replayed.
                    async for _ in subscription:
                        tools_changed.set()
            await asyncio.sleep(RESUBSCRIBE_DELAY_SECONDS)
