"""The owner's operations on a server: probing it, and signing in and out."""

from collections.abc import Iterator
from contextlib import contextmanager

from mcp.client import oauth

from ...config.mcp import McpServerConfig
from ...errors import MuntinError, UsageError
from ...protocol.mcp import McpLogin, McpServerInfo
from .connection import McpConnection
from .prompts import fetch_prompts, format_prompt_usage
from .selection import ToolSearchTool
from .transports import has_authorization_header


async def probe_server(server: McpConnection) -> McpServerInfo:
    try:
        await server.ensure_ready()
    except MuntinError as error:
        return McpServerInfo(server.name, server.agent_id, "failed", (), str(error))
    skipped = [f"{name}: {reason}" for name, reason in server.skipped_tools.items()]
    try:
        prompts = await fetch_prompts(server)
    except MuntinError as error:
        prompts = {}
        skipped.append(f"prompts: {error}")
    return McpServerInfo(
        server.name,
        server.agent_id,
        "ready",
        tuple(tool.name for tool in server.tools if not isinstance(tool, ToolSearchTool)),
        prompts=tuple(format_prompt_usage(name, prompt.arguments or []) for name, prompt in prompts.items()),
        skipped=tuple(map(server.mask_secrets, skipped)),
    )


async def start_login(server: McpConnection, free_port: int) -> McpLogin:
    config = await _resolve_http_config(server)
    if has_authorization_header(config):
        raise UsageError(f"{server.name} has an Authorization header. Remove it to sign in with OAuth.")
    with _translate_oauth_errors(server):
        return await server.authorizer.start_login(config, free_port)


async def finish_login(server: McpConnection, callback_url: str) -> McpServerInfo:
    with _translate_oauth_errors(server):
        await server.authorizer.finish_login(callback_url)
    await server.disconnect()
    return await probe_server(server)


async def log_out(server: McpConnection) -> None:
    config = await _resolve_http_config(server)
    await server.disconnect()
    with _translate_oauth_errors(server):
        await server.authorizer.delete_tokens(config)


async def _resolve_http_config(server: McpConnection) -> McpServerConfig:
    if not server.config.url:
        raise UsageError(f"{server.name} is a stdio server, which takes its credentials from env.")
    return await server.resolve_config()


@contextmanager
def _translate_oauth_errors(server: McpConnection) -> Iterator[None]:
    try:
        yield
    except (oauth.OAuthError, ValueError) as error:
        raise MuntinError(f"OAuth with {server.name} failed: {server.describe_error(error)}") from None
