"""`muntin mcp`: start the MCP servers and list their tools, and sign in to one."""

import sys
from pathlib import Path
lazy import threading
lazy import webbrowser

import click

from ...core.errors import MuntinError
from ...core.paths import find_repository_root
from ...core.protocol.mcp import FinishMcpLogin, ListMcpServers, LogOutOfMcpServer, StartMcpLogin
from .client import send_request
from .options import agent_option, format_examples, json_option
from .output import print_json, print_stdout, print_table
lazy from .oauth_callback import CallbackReceiver, has_local_browser

_project_option = click.option(
    "--project",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    default=lambda: find_repository_root(Path.cwd()),
    help="Include the servers of this project, if not of the current repository.",
)


@click.group(
    "mcp",
    invoke_without_command=True,
    epilog=format_examples("muntin mcp", "muntin mcp --agent work --json", "muntin mcp login tracker"),
)
@_project_option
@agent_option
@json_option
@click.pass_context
def list_mcp_servers(ctx: click.Context, /, project: str | None, agent_id: str | None, as_json: bool) -> None:
    """Start each configured MCP server, and list its tools or why it failed. Exits 1 if any did."""
    if ctx.invoked_subcommand:
        ctx.default_map = {ctx.invoked_subcommand: {"agent_id": agent_id, "project": project}}
        return
    servers = send_request(ListMcpServers(agent_id, project))
    if as_json:
        print_json(servers)
    else:
        rows = (
            (server.name, server.agent, server.state, line)
            for server in servers
            for line in [*server.tools, *server.prompts, *(f"skipped {item}" for item in server.skipped)]
            or [server.problem]
        )
        empty_message = "There are no MCP servers. Add [defaults.mcp.NAME] with: muntin config edit"
        print_table(("server", "agent", "state", "tool"), rows, empty_message=empty_message)
    if any(server.problem for server in servers):
        sys.exit(1)


@list_mcp_servers.command("login")
@click.argument("server")
@_project_option
@agent_option
def log_in(server: str, project: str | None, agent_id: str | None) -> None:
    """Sign in to an HTTP server with OAuth. Over SSH, paste the address that the browser ends on."""
    with CallbackReceiver() as receiver:
        login = send_request(StartMcpLogin(server, receiver.port, agent_id, project))
        receiver.expect_callback(login.port, login.state)
        print_stdout(
            f"Open this address in a browser:\n\n{login.url}\n\n"
            "If the browser is on another machine, it ends on a page that does not load. "
            "Paste that page's address here."
        )
        if has_local_browser():
            threading.Thread(target=webbrowser.open, args=[login.url], daemon=True).start()
        callback_url = receiver.wait_for_callback()
    server_info = send_request(FinishMcpLogin(server, callback_url, agent_id, project))
    if server_info.problem:
        raise MuntinError(server_info.problem)
    print_stdout(f"{server_info.agent} is signed in to {server_info.name}.")


@list_mcp_servers.command("logout")
@click.argument("server")
@_project_option
@agent_option
def log_out(server: str, project: str | None, agent_id: str | None) -> None:
    """Revoke and delete the agent's OAuth tokens for a server."""
    send_request(LogOutOfMcpServer(server, agent_id, project))
    print_stdout(f"Signed out of {server}.")
