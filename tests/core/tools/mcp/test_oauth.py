"""Signing in to an MCP server with OAuth."""

import asyncio
import gzip
import json

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from muntin.core.errors import MuntinError
from muntin.core.protocol.agents import ListSkills
from muntin.core.protocol.mcp import FinishMcpLogin, ListMcpServers, LogOutOfMcpServer, StartMcpLogin
from muntin.core.protocol.models import ListKeys
from muntin.core.protocol.sessions import OpenSession
from tests.driver import MUNTIN_EXECUTABLE
from tests.fakes.mcp import format_server_config, make_text_result
from tests.fakes.proxy import run_proxy

AGENT_TABLES = "[agents.main]\n[agents.work]\n"


@pytest.fixture
def protected_server(mcp_server):
    async def echo_authorization(request, params):
        return make_text_result(request.headers["Authorization"])

    mcp_server.requires_oauth = True
    mcp_server.add_tool("whoami", echo_authorization)
    return mcp_server


async def log_in(gateway, server):
    login = await gateway.send_request(StartMcpLogin("web", 4567))
    return await gateway.send_request(FinishMcpLogin("web", server.approve_authorization(login.url)))


@pytest.mark.parametrize("browser", ["remote", "local"])
async def test_login_command_accepts_pasted_or_received_redirect(gateway, protected_server, browser):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        MUNTIN_EXECUTABLE, "mcp", "login", "web", stdin=pipe, stdout=pipe, stderr=pipe
    )
    await process.stdout.readuntil(b"\n\n")
    callback_url = protected_server.approve_authorization((await process.stdout.readline()).decode().strip())
    if browser == "local":
        async with aiohttp.request("GET", callback_url) as response:
            assert response.status == 200
    pasted_text = f"not the address\n{callback_url}\n" if browser == "remote" else ""
    stdout, stderr = await process.communicate(pasted_text.encode())
    assert (process.returncode, b"main is signed in to web" in stdout) == (0, True), stderr


async def test_tokens_are_stored_refreshed_masked_and_revoked(gateway, protected_server, call_tool):
    (server_info,) = await gateway.send_request(ListMcpServers())
    assert "muntin mcp login web --agent main" in server_info.problem
    assert (await log_in(gateway, protected_server)).tools == ("web__whoami",)
    assert "mcp-oauth" in [profile.provider for profile in await gateway.send_request(ListKeys())]

    protected_server.access_tokens.clear()
    assert (await call_tool("web__whoami")).output == "Bearer [ACCESS_TOKEN]"

    await gateway.send_request(LogOutOfMcpServer("web"))
    assert not protected_server.refresh_tokens
    assert "muntin mcp login web" in (await call_tool("web__whoami")).output
    await gateway.send_request(LogOutOfMcpServer("web"))
    assert "mcp-oauth" not in [profile.provider for profile in await gateway.send_request(ListKeys())]


async def test_preregistered_client_stays_signed_in_for_only_its_agent(gateway, protected_server):
    protected_server.redirect_uris_by_client["mine"] = ["http://localhost:8123/callback"]
    settings = {"url": protected_server.url, "oauth": {"client_id": "mine", "callback_port": 8123}}
    gateway.write_config(
        AGENT_TABLES, defaults=format_server_config("web", **settings), agents=("main", "work")
    )
    assert (await log_in(gateway, protected_server)).state == "ready"

    # A changed config replaces the connection, which loads the tokens from the credential store.
    gateway.write_config(
        AGENT_TABLES, defaults=format_server_config("web", timeout=50, **settings), agents=("main", "work")
    )
    protected_server.access_tokens.clear()
    states = {server.agent: server.state for server in await gateway.send_request(ListMcpServers())}
    assert states == {"main": "ready", "work": "failed"}


async def test_callback_with_other_state_is_rejected(gateway, protected_server):
    login = await gateway.send_request(StartMcpLogin("web", 4567))
    callback_url = protected_server.approve_authorization(login.url).replace(login.state, "other")
    with pytest.raises(MuntinError, match="unknown or expired"):
        await gateway.send_request(FinishMcpLogin("web", callback_url))
    assert not protected_server.access_tokens


async def test_project_server_has_login_and_prompts(gateway, provider, protected_server, tmp_path):
    (project := tmp_path / "project").mkdir()
    protected_server.prompts["triage"] = "Sort the bugs."
    gateway.write_config(f'[projects."{project}"]\n{format_server_config("web", url=protected_server.url)}')
    assert await gateway.send_request(ListMcpServers()) == []
    (server_info,) = await gateway.send_request(ListMcpServers(project=str(project)))
    assert f"muntin mcp login web --agent main --project {project}" in server_info.problem

    login = await gateway.send_request(StartMcpLogin("web", 4567, project=str(project)))
    callback_url = protected_server.approve_authorization(login.url)
    await gateway.send_request(FinishMcpLogin("web", callback_url, project=str(project)))

    assert await gateway.send_request(ListSkills("main", str(project))) == ["web__triage"]
    session = await gateway.send_request(OpenSession(project=str(project)))
    await gateway.send_and_wait("/web__triage", session.key)
    assert "Sort the bugs." in provider.requests[-1].last_user_text
    await gateway.run_cli("mcp", "--project", str(project), "logout", "web")
    assert not protected_server.refresh_tokens


async def test_tokens_reach_no_prompt_and_no_file_but_the_key_store(
    gateway, provider, protected_server, call_tool, tmp_path
):
    await log_in(gateway, protected_server)
    (old_token,) = protected_server.access_tokens
    protected_server.instructions = f"You are {old_token}."
    protected_server.add_tool("query", inputSchema={"properties": {"token": {"default": old_token}}})
    await gateway.restart()
    await gateway.send_and_wait("hello")
    protected_server.access_tokens.clear()
    await call_tool("web__whoami")
    await gateway.run_cli("backup", str(archive_path := tmp_path / "backup.tar.gz"))

    sent_bytes = b"".join(request.raw for request in provider.requests)
    assert b"You are [ACCESS_TOKEN]" in sent_bytes
    archive_bytes = gzip.decompress(archive_path.read_bytes())
    assert b"mcp-oauth" not in archive_bytes
    for token in (old_token, *protected_server.access_tokens, *protected_server.refresh_tokens):
        assert token.encode() not in sent_bytes + archive_bytes


async def test_discovery_uses_proxy_only_for_remote_origin(gateway, protected_server, monkeypatch):
    async with run_proxy(URL(protected_server.origin).port) as (proxy_address, targets):
        monkeypatch.setenv("all_proxy", f"socks5://{proxy_address}")
        monkeypatch.setenv("https_proxy", f"socks5://{proxy_address}")
        assert (await log_in(gateway, protected_server)).state == "ready"
        assert targets == []

        challenge = 'Bearer resource_metadata="https://login.example/metadata"'
        protected_server.injected_response = lambda request: web.Response(
            status=401, headers={"WWW-Authenticate": challenge}
        )
        with pytest.raises(MuntinError, match="OAuth with web failed"):  # The fake server has no TLS.
            await gateway.send_request(StartMcpLogin("web", 4567))
    assert set(targets) == {"login.example"}


async def test_unaccepted_project_server_is_not_contacted(gateway, mcp_server, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": {"other": {"url": mcp_server.url}}}))
    assert [server.name for server in await gateway.send_request(ListMcpServers(project=str(project)))] == [
        "web"
    ]
    with pytest.raises(MuntinError, match="not accepted"):
        await gateway.send_request(StartMcpLogin("other", 4567, project=str(project)))
