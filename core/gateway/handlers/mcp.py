"""Handlers that probe MCP servers, and sign in to and out of one."""

import asyncio

from ...protocol.mcp import (
    FinishMcpLogin,
    ListMcpServers,
    LogOutOfMcpServer,
    McpLogin,
    McpServerInfo,
    StartMcpLogin,
)
from ..agent_registry import AgentRegistry
from .registry import register_handler
lazy from ...tools.mcp.admin import finish_login, log_out, probe_server, start_login
lazy from ...tools.mcp.connection import McpConnection


@register_handler
async def handle_list_mcp_servers(request: ListMcpServers, agents: AgentRegistry) -> list[McpServerInfo]:
    selected_agents = await agents.list_agents(request.agent)
    servers = [
        server
        for agent in selected_agents
        for server in await agent.mcp_servers.list_connections(request.project)
    ]
    return await asyncio.gather(*(probe_server(server) for server in servers))


@register_handler
async def handle_start_mcp_login(request: StartMcpLogin, agents: AgentRegistry) -> McpLogin:
    server = await _get_connection(request, agents)
    return await start_login(server, request.free_port)


@register_handler
async def handle_finish_mcp_login(request: FinishMcpLogin, agents: AgentRegistry) -> McpServerInfo:
    server = await _get_connection(request, agents)
    return await finish_login(server, request.callback_url)


@register_handler
async def handle_log_out_of_mcp_server(request: LogOutOfMcpServer, agents: AgentRegistry) -> None:
    server = await _get_connection(request, agents)
    await log_out(server)


async def _get_connection(
    request: StartMcpLogin | FinishMcpLogin | LogOutOfMcpServer, agents: AgentRegistry
) -> McpConnection:
    agent = await agents.get_agent(request.agent)
    return await agent.mcp_servers.get_connection(request.server, request.project)
