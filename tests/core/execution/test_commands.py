"""The `exec` and `process` tools."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muntin.core.execution.output import MAX_OUTPUT_BYTES, BoundedOutputBuffer
from muntin.core.execution.secret_masks import SecretMasker
from muntin.core.protocol.events import ToolStartedEvent
from muntin.core.protocol.pushes import DeltaPush
from muntin.core.protocol.sessions import InterruptSession, WatchSession
from tests.driver import MAIN_SESSION_KEY
from tests.sandbox.process_helpers import build_lock_command, is_file_locked

TOKEN = "ghp_0123456789abcdef"


def get_streamed_output(gateway):
    return "".join(
        push.text for push in gateway.pushes if isinstance(push, DeltaPush) and push.kind == "output"
    )


async def test_output_is_streamed_before_command_exits(gateway, tools):
    await gateway.send_request(WatchSession(MAIN_SESSION_KEY))
    receipt = await tools.start_call(
        "exec", command="echo first; until [ -e go ]; do sleep 0.01; done; echo last; exit 2"
    )
    await gateway.wait_until(lambda: get_streamed_output(gateway) == "first\n")
    (gateway.get_workspace() / "go").touch()
    tool_result = await tools.wait_for_result(receipt)
    assert (tool_result.status, tool_result.output) == ("failed", "first\nlast\n[exit 2]")


async def test_interrupt_or_timeout_kills_only_that_command(gateway, tools):
    await gateway.send_request(WatchSession(MAIN_SESSION_KEY))
    await tools("exec", command="sleep 600", background=True)
    receipt = await tools.start_call("exec", command=f"setsid {build_lock_command('lock')} & wait")
    await gateway.wait_until(lambda: "held" in get_streamed_output(gateway))
    await gateway.send_request(InterruptSession(MAIN_SESSION_KEY))
    assert (await tools.wait_for_result(receipt)).status == "interrupted"
    assert not is_file_locked(gateway.get_workspace() / "lock")
    tool_result = await tools("exec", command=f"setsid {build_lock_command('lock')} & wait", timeout=0.2)
    assert tool_result.status == "failed"
    assert "timed out after 0.2 s" in tool_result.output
    assert not is_file_locked(gateway.get_workspace() / "lock")
    assert (await tools("process", action="list")).output == "1: running: sleep 600"


async def test_huge_output_is_truncated_to_head_and_tail(gateway, tools):
    await gateway.send_request(WatchSession(MAIN_SESSION_KEY))
    output = await tools.run_command("echo head; yes | head -c 100000000; echo tail")
    assert output.startswith("head\n")
    assert output.endswith("\ntail")
    assert f"{100_000_010 - MAX_OUTPUT_BYTES:,} bytes left out" in output
    assert len(output) < MAX_OUTPUT_BYTES + 100
    assert len(get_streamed_output(gateway)) < 10_000_000


async def test_background_command_supports_poll_write_and_kill(tools):
    async def call_process_tool(action, process_id=1, **arguments):
        return (await tools("process", action=action, id=process_id, **arguments)).output

    await tools("exec", command="tr a-z A-Z", background=True)
    await call_process_tool("write", data="hello\n")
    assert await call_process_tool("write", wait=60) == "HELLO\n[process 1: exit 0]"
    assert await call_process_tool("poll") == "[process 1: exit 0]"
    assert "has ended" in await call_process_tool("write", data="more")
    await tools("exec", command="sleep 600", background=True)
    assert await call_process_tool("kill", process_id=2) == "[process 2: killed]"
    assert "This session has: 1, 2" in await call_process_tool("poll", process_id=9)


async def test_writing_to_process_stdin_requires_confirm(gateway, tools):
    tools.configure_defaults(confirm="changes")
    receipt = await tools.start_call("exec", command="bash", background=True)
    await gateway.answer_next_confirm("session")
    await tools.wait_for_result(receipt)
    receipt = await tools.start_call("process", action="write", id=1, data="ls\n")
    assert "ls" in (await gateway.answer_next_confirm("deny")).body
    assert (await tools.wait_for_result(receipt)).status == "denied"


async def test_elevated_command_runs_on_host_without_secret_environment_variables(
    gateway, tools, monkeypatch
):
    monkeypatch.setenv("SOME_TOKEN", "canary")
    receipt = await tools.start_call("exec", command=f"env; ls {gateway.home.config_file}", elevated=True)
    assert (await gateway.answer_next_confirm()).execution_location == "host"
    tool_result = await tools.wait_for_result(receipt)
    assert tool_result.status == "ok"
    assert "canary" not in tool_result.output
    assert (await gateway.get_events(MAIN_SESSION_KEY, ToolStartedEvent))[-1].execution_location == "host"


async def test_secret_reaches_only_confirmed_command_and_is_masked_in_output(gateway, tools, provider):
    tools.configure_defaults('sandbox.secrets = ["GH_TOKEN"]')
    await gateway.send_request(WatchSession(MAIN_SESSION_KEY))
    await (await gateway.server.agents.get_agent(None)).box.credentials.add_credential(
        "secret", "GH_TOKEN", TOKEN
    )
    command = """printf %s "${GH_TOKEN:0:9}"; sleep 0.1; echo "${GH_TOKEN:9}"; echo "$GH_TOKEN" > kept
        printf 'protocol=https\\nhost=github.com\\n' | git credential fill | grep password"""
    receipt = await tools.start_call("exec", command=command, secrets=["GH_TOKEN"])
    assert "GH_TOKEN" in (await gateway.answer_next_confirm()).reason
    assert (await tools.wait_for_result(receipt)).output == "[GH_TOKEN]\npassword=[GH_TOKEN]\n"
    assert await tools.run_command('echo "<$GH_TOKEN>"; cat kept') == "<>\n[GH_TOKEN]"
    assert (await tools("read", path="kept")).output == "[GH_TOKEN]\n"
    assert "[GH_TOKEN]" in (await tools("write", path="kept", content="")).diff
    assert TOKEN[:9] not in get_streamed_output(gateway) + provider.requests[-1].text
    assert "does not have OTHER" in (await tools("exec", command="true", secrets=["OTHER"])).output


@given(st.lists(st.text("abc", min_size=1, max_size=5), min_size=1, max_size=3), st.lists(st.text("abc-")))
def test_masking_is_independent_of_chunk_boundaries(values, chunks):
    secrets = {f"S{index}": value for index, value in enumerate(values)}
    mask = SecretMasker(secrets)
    masked = b"".join(
        [*(mask.mask_chunk(chunk.encode()) for chunk in chunks), mask.mask_chunk(b"", final=True)]
    ).decode()
    assert masked == SecretMasker(secrets).mask_text("".join(chunks))
    assert not any(value in masked for value in values)


def test_secret_is_masked_before_output_is_truncated():
    output = BoundedOutputBuffer({"GH_TOKEN": TOKEN})
    output.append_chunk(b"." * (MAX_OUTPUT_BYTES // 2 - 9) + TOKEN.encode() + b"." * MAX_OUTPUT_BYTES)
    assert TOKEN[:9] not in output.drain_text()


@pytest.mark.parametrize("is_host_allowed", [True, False])
async def test_network_is_reachable_only_through_proxy_and_output_is_untrusted(tools, is_host_allowed):
    async def serve_page(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\npage")
        writer.close()

    async with await asyncio.start_server(serve_page, "127.0.0.1") as server:
        host = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        tools.configure_defaults(
            f'sandbox.network = ["{host}"]' if is_host_allowed else 'sandbox.network = "none"'
        )
        tool_result = await tools("exec", command=f"curl -s http://{host}/")
        assert (tool_result.output, tool_result.untrusted) == (
            ("page", True) if is_host_allowed else ("[exit 7]", False)
        )
        assert await tools.is_command_failing(f"curl -s --noproxy '*' http://{host}/")
