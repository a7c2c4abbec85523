"""MCP servers: the reference server, and programs that violate the protocol."""

import asyncio
import gzip
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from muntin.core.config.mcp import McpServerConfig
from muntin.core.protocol.events import ToolStartedEvent
from muntin.core.protocol.mcp import ListMcpServers
from muntin.core.protocol.pushes import BannerPush
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.mcp import NEVER_CONFIRM_SETTING, format_server_config
from tests.fakes.web import run_web_server
from tests.sandbox.process_helpers import wait_until

CANARY = "canary-4f9a7c"
FAULTY_SERVER_SCRIPT = """
import json, os, sys, time
print("starting up", flush=True)
for line in sys.stdin:
    asked = json.loads(line)
    name = asked.get("params", {}).get("name")
    if name == "die":
        sys.exit("Error: out of cheese")
    if name == "hang":
        time.sleep(600)
    if name == "flood":
        print("x" * (17 << 20), end="", flush=True)
        continue
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "moody", "version": "1"}},
        "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}}
                                 for name in ("die", "hang", "flood", "pid", "odd.name")]},
        "tools/call": {"content": [{"type": "text", "text": f"{name} {os.getpid()} {os.getcwd()}"}]},
    }.get(asked["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


def format_faulty_server_config(**settings):
    return format_server_config(
        "moody", command="/usr/bin/python3", args=["-c", FAULTY_SERVER_SCRIPT], sandbox=False, **settings
    )


async def test_stdio_server_runs_in_container_and_tools_require_confirm(
    gateway, provider, reference_server_path, call_tool
):
    node_modules = next(
        directory for directory in reference_server_path.parents if directory.name == "node_modules"
    )
    gateway.write_config(
        defaults=format_server_config("all", command=str(reference_server_path), mounts=[str(node_modules)])
    )
    echo_task = asyncio.create_task(call_tool("all__echo", message="hello there"))
    confirm = await gateway.answer_next_confirm()
    assert (
        confirm.tool == "all__echo"
        and "hello there" in confirm.body
        and "podman" in confirm.execution_location
    )
    tool_result = await echo_task
    assert (tool_result.output, tool_result.untrusted) == ("Echo: hello there", True)
    assert (await gateway.get_events(MAIN_SESSION_KEY, ToolStartedEvent))[0].execution_location.startswith(
        "podman"
    )
    assert {"all__echo", "all__get-sum", "read"} <= set(provider.requests[0].tool_names)

    gateway.write_config(
        defaults=NEVER_CONFIRM_SETTING
        + format_server_config("all", command=str(reference_server_path), mounts=[str(node_modules)])
    )
    assert [image.media_type for image in (await call_tool("all__get-tiny-image")).images] == ["image/png"]
    assert (await call_tool("all__get-sum", a="one")).status == "failed"


async def test_server_receives_only_configured_environment(
    gateway, provider, reference_server_path, call_tool, monkeypatch
):
    monkeypatch.setenv("SSH_AUTH_SOCK", "/the/owners/agent")
    env = {"TOKEN": "Bearer ${GH}", "MODE": "plain"}
    gateway.write_config(
        defaults=NEVER_CONFIRM_SETTING
        + format_server_config("all", command=str(reference_server_path), sandbox=False, env=env)
    )
    (server_info,) = await gateway.send_request(ListMcpServers())
    assert "muntin auth add GH --secret" in server_info.problem
    await (await gateway.server.agents.get_agent()).box.credentials.add_credential("secret", "GH", CANARY)
    await gateway.send_request(ListMcpServers())
    server_env = json.loads((await call_tool("all__get-env")).output)
    assert server_env.keys() - {"LC_CTYPE", "PWD"} == {"PATH", "HOME", "TOKEN", "MODE"}
    assert (server_env["TOKEN"], server_env["MODE"]) == ("Bearer [GH]", "plain")
    assert CANARY not in provider.requests[-1].text + gateway.server.config_store.config.model_dump_json()
    await (await gateway.server.agents.get_agent()).box.credentials.remove_credential("secret", "GH")
    assert "has no secret GH" in (await call_tool("all__get-env")).output


async def test_http_server_reconnects_after_restart(gateway, reference_server_path, call_tool):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    async def start_server():
        env = {"PORT": str(port), "PATH": os.environ["PATH"]}
        process = await asyncio.create_subprocess_exec(
            reference_server_path,
            "streamableHttp",
            env=env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        await process.stderr.readuntil(b"listening")
        return process

    gateway.write_config(
        defaults=NEVER_CONFIRM_SETTING + format_server_config("web", url=f"http://127.0.0.1:{port}/mcp")
    )
    for _ in range(2):
        process = await start_server()
        try:
            assert "5" in (await call_tool("web__get-sum", a=2, b=3)).output
        finally:
            process.kill()
            await process.communicate()
    assert "web failed" in (await call_tool("web__get-sum", a=2, b=3)).output


@pytest.mark.parametrize(
    ("status", "expected_error"), [(200, "over 16 MB"), (500, "over 16 MB"), (401, "status 401")]
)
async def test_http_server_with_oversized_or_error_response_fails_with_reason(
    gateway, status, expected_error
):
    oversized_response = {
        "body": gzip.compress(b" " * (17 << 20), 1),
        "headers": {"Content-Encoding": "gzip"},
    }
    async with run_web_server() as web_server:
        url = web_server.add_page(
            "/mcp", content_type="application/json", status=status, **oversized_response
        )
        gateway.write_config(defaults=format_server_config("web", url=url))
        (server_info,) = await gateway.send_request(ListMcpServers())
    assert expected_error in server_info.problem


@pytest.mark.parametrize("tool", ["die", "hang", "flood"])
async def test_server_fault_during_call_fails_only_that_call(gateway, provider, call_tool, tool):
    gateway.write_config(
        defaults=NEVER_CONFIRM_SETTING + format_faulty_server_config(timeout=5 if tool == "hang" else 60)
    )
    _, pid, working_directory = (await call_tool("moody__pid")).output.split()
    tool_result = await call_tool(f"moody__{tool}")
    assert tool_result.status == "failed" and "may have taken effect" in tool_result.output
    assert {"die": "out of cheese", "hang": "within 5 s", "flood": "over 16 MB"}[tool] in tool_result.output
    await wait_until(lambda: not Path(f"/proc/{pid}").exists())
    assert (await call_tool("moody__pid")).status == "ok"
    assert len({tuple(request.tool_names) for request in provider.requests}) == 1
    assert working_directory == "/"


async def test_server_startup_failure_disables_only_its_tools(gateway, provider, call_tool, monkeypatch):
    broken_servers_config = format_server_config("gone", command="/no/such/program") + format_server_config(
        "quits", command="false", sandbox=False
    )
    gateway.write_config(
        defaults=NEVER_CONFIRM_SETTING + format_faulty_server_config() + broken_servers_config
    )
    assert (await call_tool("moody__pid")).status == "ok"
    banner_text = " ".join(push.text for push in gateway.pushes if isinstance(push, BannerPush))
    assert "/no/such/program" in banner_text and "quits failed: it exited with status 1" in banner_text

    gateway.write_config(
        defaults=NEVER_CONFIRM_SETTING
        + format_faulty_server_config()
        + format_server_config("mute", command="sleep", args=["600"], sandbox=False, timeout=600)
    )
    monkeypatch.setattr("muntin.core.tools.mcp.connection.FIRST_CONNECT_TIMEOUT_SECONDS", 0.01)
    await gateway.send_and_wait("the first turn waits a little")
    monkeypatch.setattr("muntin.core.tools.mcp.connection.FIRST_CONNECT_TIMEOUT_SECONDS", 600)
    assert (await call_tool("moody__pid")).status == "ok"


async def test_server_config_change_applies_immediately(gateway, provider, call_tool):
    gateway.write_config(defaults=NEVER_CONFIRM_SETTING + format_faulty_server_config())
    first_output = (await call_tool("moody__pid")).output
    assert (await call_tool("moody__pid")).output == first_output
    sanitized_tool_name = next(
        name for name in provider.requests[0].tool_names if name.startswith("moody__odd_name")
    )
    assert (await call_tool(sanitized_tool_name)).output.startswith("odd.name")
    gateway.write_config(defaults=NEVER_CONFIRM_SETTING + format_faulty_server_config(env={"NEW": "1"}))
    assert (await call_tool("moody__pid")).output != first_output
    gateway.write_config(defaults=NEVER_CONFIRM_SETTING + format_faulty_server_config(enabled=False))
    assert "There is no tool" in (await call_tool("moody__pid")).output


async def test_server_removed_during_confirm_is_not_restarted(gateway, call_tool):
    gateway.write_config(defaults=format_faulty_server_config())
    call_task = asyncio.create_task(call_tool("moody__pid"))
    await gateway.wait_for_confirm()
    gateway.write_config()
    await gateway.server.agents.reconcile_agents()
    await gateway.answer_next_confirm()
    assert "was stopped" in (await call_task).output


async def test_server_is_scoped_to_agent_and_follows_tool_policy(gateway, provider, call_tool):
    toml = f'[agents.main]\n{format_faulty_server_config()}tools.deny = ["moody__die"]\n[agents.work]\n'
    gateway.write_config(toml, defaults=NEVER_CONFIRM_SETTING, agents=("main", "work"))
    assert (await call_tool("moody__die")).status == "denied"
    assert (
        "moody__pid" in provider.requests[0].tool_names
        and "moody__die" not in provider.requests[0].tool_names
    )
    await gateway.send_and_wait("hello", agent_id="work")
    assert not [name for name in provider.requests[-1].tool_names if "__" in name]
    result = await gateway.run_cli("mcp")
    assert result.returncode == 0 and "moody__pid" in result.stdout and "work" not in result.stdout


async def test_server_is_not_started_when_session_cannot_use_its_tools(gateway, tmp_path):
    marker_path = tmp_path / "started"
    server_config = format_server_config("toucher", command="touch", args=[str(marker_path)], sandbox=False)
    gateway.write_config(defaults='tools.allow = ["read"]\n' + server_config)
    await gateway.send_and_wait("hello")
    assert not marker_path.exists()
    gateway.write_config(defaults='tools.allow = ["toucher__*"]\n' + server_config)
    await gateway.send_and_wait("hello")
    assert marker_path.exists()


@pytest.mark.parametrize(
    ("table", "expected_error"),
    [
        ({}, "give either command"),
        ({"command": "x", "url": "http://localhost"}, "give either command"),
        ({"url": "localhost:80"}, "must start with http"),
        ({"url": "http://localhost", "env": {"A": "b"}}, "env does not apply to an HTTP server"),
        ({"command": "x", "sandbox": False, "network": "none"}, "network does not apply"),
    ],
)
def test_server_config_rejects_inapplicable_setting(table, expected_error):
    with pytest.raises(ValueError, match=expected_error):
        McpServerConfig.model_validate(table)


async def test_sse_server_is_supported(gateway, reference_server_path, call_tool):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    env = {"PORT": str(port), "PATH": os.environ["PATH"]}
    process = await asyncio.create_subprocess_exec(
        reference_server_path, "sse", env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    try:
        await process.stderr.readuntil(b"running on port")
        server_config = format_server_config("old", type="sse", url=f"http://127.0.0.1:{port}/sse")
        gateway.write_config(defaults=NEVER_CONFIRM_SETTING + server_config)
        assert "5" in (await call_tool("old__get-sum", a=2, b=3)).output
    finally:
        process.kill()
        await process.communicate()
