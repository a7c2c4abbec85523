"""Input over a limit is rejected with a clear error, by a gateway with too little memory to load it."""

import asyncio
import os
import re
import resource
from contextlib import suppress
from pathlib import Path

import pytest

from muntin.core import launcher
from muntin.core.errors import MuntinError
from muntin.core.protocol.events import ToolEndedEvent
from muntin.core.protocol.sessions import MAX_MESSAGE_CHARS
from tests.fakes.provider import (
    ScriptedResponse,
    make_raw_call_response,
    make_text_response,
    make_tool_call_response,
)

MEMORY_HEADROOM_BYTES = 300 << 20
GIGABYTE = 1 << 30


@pytest.fixture
async def gateway(stopped_gateway):
    stopped_gateway.use_subprocess = True
    stopped_gateway.write_config(defaults='tools.confirm = "never"')
    stopped_gateway.provider.add_responses(
        "warm up", make_tool_call_response("exec", command="true"), make_text_response("Warm.")
    )
    await (await stopped_gateway.start()).send_and_wait("warm up")
    data_size_match = re.search(
        r"VmData:\s*(\d+)", Path(f"/proc/{stopped_gateway.hello.pid}/status").read_text()
    )
    resource.prlimit(
        stopped_gateway.hello.pid,
        resource.RLIMIT_DATA,
        (int(data_size_match[1]) * 1024 + MEMORY_HEADROOM_BYTES, resource.RLIM_INFINITY),
    )
    yield stopped_gateway
    assert (await stopped_gateway.send_and_wait("Are you still there?")).reply == "ok"
    assert "Traceback" not in stopped_gateway.home.log_file.read_text()


async def run_tool_call(gateway, response):
    gateway.provider.add_responses("try it", response, make_text_response("Tried."))
    await gateway.send_and_wait("try it")
    return (await gateway.get_events(event_type=ToolEndedEvent))[-1].output


async def test_gateway_rejects_oversized_message_and_frame(gateway):
    def send_oversized_frame():
        with launcher.try_connect(gateway.home) as socket, socket.makefile("rb") as lines:
            with suppress(ConnectionError):
                for _ in range(1024):
                    socket.sendall(b"a" * (1 << 20))
            return [lines.readline(), lines.readline()][-1]

    with pytest.raises(MuntinError, match="the limit is 2,000,000"):
        await gateway.send_message("a" * (MAX_MESSAGE_CHARS + 1))
    assert b"at most 16 MB" in await asyncio.to_thread(send_oversized_frame)


async def test_exec_truncates_oversized_output(gateway):
    output = await run_tool_call(
        gateway, make_tool_call_response("exec", command="yes | head -c 400M; echo the end")
    )
    assert len(output) < 3 << 20
    assert output.endswith("the end\n")


async def test_oversized_file_is_paginated_by_read_and_rejected_by_edit(gateway):
    for name in ("huge", "MEMORY.md"):
        (gateway.get_workspace() / name).write_text("a line\n" * 10_000)
        os.truncate(gateway.get_workspace() / name, GIGABYTE)
    assert "continue with offset" in await run_tool_call(
        gateway, make_tool_call_response("read", path="huge")
    )
    assert "the limit is 16 MB" in await run_tool_call(
        gateway, make_tool_call_response("edit", path="huge", old="a", new="b")
    )


async def test_tool_call_with_deeply_nested_arguments_is_not_run(gateway):
    assert "Not run" in await run_tool_call(
        gateway, make_raw_call_response("exec", '{"command": ' + "[" * 100_000)
    )


@pytest.mark.parametrize(("status", "content_type"), [(200, "text/event-stream"), (500, "application/json")])
async def test_oversized_provider_response_fails_turn(gateway, status, content_type):
    oversized_response = ScriptedResponse(
        status=status, raw=b"data: " + b"a" * (400 << 20), headers={"Content-Type": content_type}
    )
    gateway.provider.add_responses("go on and on", oversized_response)
    assert "too large" in (await gateway.send_and_wait("go on and on")).error
    await gateway.send_message("/new")


async def test_config_check_rejects_oversized_file(gateway):
    os.truncate(gateway.home.config_file, GIGABYTE)
    assert "too large" in (await gateway.run_cli("config", "check")).stderr
