"""The `send` command, and the commands that read its sessions and answer its confirms."""

import asyncio
import json
import signal
from asyncio.subprocess import PIPE

import pytest

from muntin.core import launcher
from muntin.core.protocol.events import NoticeEvent
from tests.driver import MAIN_SESSION_KEY, MUNTIN_EXECUTABLE
from tests.fakes.provider import (
    StreamBarrier,
    make_error_response,
    make_text_response,
    make_tool_call_response,
)


async def start_cli(*arguments):
    return await asyncio.create_subprocess_exec(MUNTIN_EXECUTABLE, *arguments, stdout=PIPE, stderr=PIPE)


async def test_send_joins_arguments_with_stdin_and_prints_only_reply(gateway, provider):
    provider.add_responses("Review", make_text_response("Looks \x1b[2Jfine.", thinking="hmm"))
    result = await gateway.run_cli("send", "Review", "this:", "-", input="a diff\r\n")
    assert (result.returncode, result.stdout, result.stderr) == (0, "Looks fine.\n", "")
    assert provider.requests[-1].last_user_text.endswith("Review this:\n\na diff")


async def test_send_exits_1_with_error_when_turn_fails(gateway, provider):
    provider.add_responses("hello", make_error_response(400, "no such model"))
    result = await gateway.run_cli("send", "hello", "--json")
    assert (result.returncode, result.json["outcome"]) == (1, "failed")
    assert "no such model" in result.stderr


async def test_agent_option_is_accepted_before_or_after_command(gateway):
    gateway.write_config("[agents.main]\n[agents.work]", agents=("main", "work"))
    send_result = await gateway.run_cli("--agent", "work", "send", "/think high", "--json")
    list_result = await gateway.run_cli("sessions", "list", "--agent", "work", "--json")
    assert send_result.json["session"] == "agent:work:main"
    assert [(info["key"], info["thinking"], info["usage"]["input"]) for info in list_result.json] == [
        ("agent:work:main", "high", 0)
    ]


async def test_send_reports_pending_confirm_and_continues_after_approval(gateway, provider):
    gateway.write_config(defaults='sandbox.mode = "off"\ntools.confirm = "always"')
    provider.add_responses(
        "note it",
        make_tool_call_response("write", path="note", content="x\u202ey"),
        make_text_response("Noted."),
    )
    send_process = await start_cli("send", "note it")
    assert b"Waiting for you to confirm write" in await send_process.stderr.readline()
    (confirm,) = (await gateway.run_cli("approvals", "list", "--json")).json
    assert (confirm["session"], confirm["tool"], confirm["arguments"]["path"]) == (
        MAIN_SESSION_KEY,
        "write",
        "note",
    )
    assert "x<U+202E>y" in (await gateway.run_cli("approvals", "list")).stdout

    assert (await gateway.run_cli("approvals", "allow", confirm["id"], "--session")).returncode == 0
    assert (await send_process.communicate())[0] == b"Noted.\n"
    assert (await gateway.run_cli("approvals", "deny", confirm["id"])).returncode == 1
    (grant,) = (await gateway.run_cli("grants", "list", "--json")).json
    await gateway.run_cli("grants", "revoke", grant["id"])
    assert (await gateway.run_cli("grants", "list", "--json")).json == []


@pytest.mark.parametrize("restart_method", ["kill_and_restart", "restart"])
async def test_send_receives_reply_after_gateway_restart(stopped_gateway, provider, restart_method):
    stopped_gateway.use_subprocess, barrier = True, StreamBarrier()
    gateway = await stopped_gateway.start()
    provider.add_responses("slowly", make_text_response("one two three four", barrier=barrier))
    send_process = await start_cli("send", "slowly")
    await barrier.wait_until_paused()
    await getattr(gateway, restart_method)()
    barrier.resume_stream()
    assert await send_process.communicate() == (b"one two three four\n", b"")


async def test_waiting_send_does_not_restart_stopped_gateway(stopped_gateway, provider):
    stopped_gateway.use_subprocess, barrier = True, StreamBarrier()
    gateway = await stopped_gateway.start()
    provider.add_responses("slowly", make_text_response("one two", barrier=barrier))
    send_process = await start_cli("send", "slowly")
    await barrier.wait_until_paused()
    tail_process = await start_cli("sessions", "tail")
    await tail_process.stdout.readuntil(b"one")
    await gateway.stop()
    for process in (send_process, tail_process):
        assert b"gateway was stopped" in (await process.communicate())[1]
    assert launcher.find_gateway_pid(gateway.home) is None


async def test_send_exits_130_on_sigint_and_turn_continues(gateway, provider):
    barrier = StreamBarrier()
    provider.add_responses("slowly", make_text_response("one two", barrier=barrier))
    send_process = await start_cli("send", "slowly")
    await barrier.wait_until_paused()
    send_process.send_signal(signal.SIGINT)
    assert ((await send_process.communicate())[1].strip(), send_process.returncode) == (b"", 130)
    barrier.resume_stream()
    assert (await gateway.wait_for_session("main", "idle")).outcome == "ok"


async def test_sessions_tail_follows_subagent_until_done(gateway, provider):
    barrier = StreamBarrier()
    provider.add_responses(
        "delegate",
        make_tool_call_response("sessions_spawn", task="count up", label="counter"),
        make_text_response("Started."),
    )
    provider.add_responses("count up", make_text_response("one two three four", barrier=barrier))
    await gateway.send_and_wait("delegate")
    await barrier.wait_until_paused()
    tail_process = await start_cli("sessions", "tail", "counter")
    initial_output = await tail_process.stdout.readuntil(b"one")
    barrier.resume_stream()
    assert (initial_output + (await tail_process.communicate())[0]).count(b"one two three four") == 1
    second_result = await gateway.run_cli("sessions", "tail", "counter")
    assert (second_result.returncode, second_result.stdout.count("one two three four")) == (0, 1)


async def test_sessions_show_and_export_include_entire_long_transcript(gateway, tmp_path):
    session = await gateway.server.agents.resolve_session(MAIN_SESSION_KEY)
    async with session.begin_transaction():
        for index in range(1200):
            await session.append_event(NoticeEvent(f"line {index}"))
    show_output = (await gateway.run_cli("sessions", "show", "main")).stdout
    assert [line.split()[-1] for line in show_output.splitlines()] == [str(index) for index in range(1200)]

    export_file = tmp_path / "all.json"
    await gateway.run_cli("send", f"/export {export_file}")
    assert "exists already" in (await gateway.run_cli("sessions", "export", "main", str(export_file))).stderr
    assert (len(json.loads(export_file.read_text())["entries"]), export_file.stat().st_mode & 0o777) == (
        1200,
        0o600,
    )


async def test_sessions_rm_requires_confirmation_and_retains_usage(gateway, provider):
    provider.add_responses("hello", make_text_response("a walrus", usage=(1500, 20)))
    assert (await gateway.run_cli("send", "hello", "--as", "telegram:7")).stdout == "a walrus\n"
    (hit,) = (await gateway.run_cli("sessions", "search", "walrus", "--json")).json
    assert (await gateway.run_cli("sessions", "rm", hit["session"])).returncode == 1
    assert (await gateway.run_cli("sessions", "rm", hit["session"], input="y\n")).returncode == 0
    assert (await gateway.run_cli("sessions", "search", "walrus", "--json")).json == []
    assert (await gateway.run_cli("usage")).stdout.splitlines()[1].split()[:4] == ["main", "1.5k", "0", "20"]
