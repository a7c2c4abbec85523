"""Interrupting, pausing and reusing a sub-agent, and withdrawing a queued message."""

import asyncio

import pytest

from muntin.core.protocol.events import SubagentResultEvent, ToolEndedEvent, TurnEndedEvent, UserMessageEvent
from muntin.core.protocol.sessions import InterruptSession, KillSession, SendMessage, WithdrawMessage
from tests.core.sessions.test_subagents import start_paused_subagent
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import StreamBarrier, make_text_response, make_tool_call_response

HOST_DEFAULTS = 'sandbox.mode = "off"\ntools.confirm = "never"'


async def pause_subagent(gateway, **spawn_arguments):
    child = await start_paused_subagent(gateway, "a", StreamBarrier(), **spawn_arguments)
    await gateway.send_request(InterruptSession(child.key))
    await gateway.provider.wait_for_request('The owner paused sub-agent "a"')
    await gateway.wait_for_event(MAIN_SESSION_KEY, TurnEndedEvent, count=2)
    return await gateway.wait_for_session("a", "waiting")


async def test_interrupt_with_queued_message_stops_command_and_acts_on_message(gateway, provider):
    gateway.write_config(defaults=HOST_DEFAULTS)
    provider.add_responses("long job", make_tool_call_response("exec", command="echo started; sleep 600"))
    provider.add_responses("leave it", make_text_response("Left alone."))
    await gateway.send_message("/spawn long job")
    await gateway.wait_for_stream_text("long job", "started")
    await gateway.send_message("leave it", "long job")
    await gateway.send_request(InterruptSession("long job"))

    result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
    assert (result.outcome, result.summary) == ("ok", "Left alone.")
    assert [event.status for event in await gateway.get_events(result.child, ToolEndedEvent)] == [
        "interrupted"
    ]
    assert not provider.get_requests("The owner paused")


async def test_paused_subagent_survives_timeout_and_restart_and_frees_its_slot(clock, gateway, provider):
    gateway.write_config(defaults="subagents.max_concurrent = 1")
    child = await pause_subagent(gateway, timeout=30)
    clock.advance_time(3600)
    await gateway.restart()
    assert (await gateway.wait_for_session("a", "waiting")).paused
    await gateway.send_message("/spawn other")
    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).label == "other"

    provider.add_responses("go on", make_text_response("Finished."))
    await gateway.send_message("go on", child.key)
    result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent, count=2)
    assert (result.outcome, result.summary, result.run) == ("ok", "Finished.", 1)


@pytest.mark.parametrize("stop_request", [KillSession("a"), SendMessage("/stop all")])
async def test_kill_ends_paused_subagent(gateway, stop_request):
    await pause_subagent(gateway)
    await gateway.send_request(stop_request)

    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).outcome == "killed"
    assert not (await gateway.wait_for_session("a", "failed")).paused


async def test_parent_cannot_resume_paused_subagent(gateway, provider):
    await pause_subagent(gateway)
    provider.add_responses(
        "manage", make_tool_call_response("subagents", action="steer", target="a", message="go on")
    )
    await gateway.send_and_wait("manage")

    assert "only the owner can resume" in (await gateway.get_events(event_type=ToolEndedEvent))[-1].output


async def test_each_run_reports_its_own_usage_and_changed_files(gateway, provider):
    gateway.write_config(defaults=HOST_DEFAULTS)
    for name in ("first", "second", "third"):
        provider.add_responses(
            f"{name} file",
            make_tool_call_response("write", path=f"{name}.txt", content="x").with_changes(usage=(10, 1)),
            make_text_response("Written.", usage=(20, 2)),
        )
    provider.add_responses(
        "reuse it",
        make_tool_call_response("subagents", action="steer", target="first file", message="third file"),
    )
    for count, (text, session_key) in enumerate(
        [("/spawn first file", None), ("second file", "first file"), ("reuse it", None)], 1
    ):
        await gateway.send_message(text, session_key)
        await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent, count=count)

    assert [
        (result.run, result.changed_files, result.usage.total_tokens)
        for result in await gateway.get_events(event_type=SubagentResultEvent)
    ] == [(1, ("first.txt",), 33), (2, ("second.txt",), 33), (3, ("third.txt",), 33)]
    await provider.wait_for_request("Files changed: third.txt")


async def test_parent_cannot_reuse_subagent_that_has_outdated_permissions(gateway, provider):
    await gateway.send_message("/spawn look")
    await gateway.wait_for_event(MAIN_SESSION_KEY, TurnEndedEvent)
    gateway.write_config(defaults='tools.deny = ["exec"]')
    provider.add_responses(
        "reuse it", make_tool_call_response("subagents", action="steer", target="look", message="more")
    )
    await gateway.send_and_wait("reuse it")

    assert "permissions have changed" in (await gateway.get_events(event_type=ToolEndedEvent))[-1].output


async def test_withdrawn_message_never_reaches_model_and_fails_its_waiting_sender(gateway, provider):
    barrier = StreamBarrier()
    provider.add_responses("hello", make_text_response("Hi there.", barrier=barrier))
    receipt = await gateway.send_message("hello")
    await barrier.wait_until_paused()
    sender = asyncio.create_task(gateway.run_cli("send", "never mind"))
    await gateway.wait_until(lambda: gateway.sessions[MAIN_SESSION_KEY].queued)

    assert await gateway.send_request(WithdrawMessage(MAIN_SESSION_KEY)) == "never mind"
    assert await gateway.send_request(WithdrawMessage(MAIN_SESSION_KEY)) is None
    assert (await sender).returncode == 1 and "taken back" in sender.result().stderr
    barrier.resume_stream()
    await gateway.wait_for_turn_end(receipt)
    assert [event.text for event in await gateway.get_events(event_type=UserMessageEvent)] == ["hello"]


async def test_report_names_files_that_a_command_changed(gateway, provider):
    gateway.write_config(defaults=HOST_DEFAULTS)
    provider.add_responses("make it", make_tool_call_response("exec", command="echo x > made.txt"))
    await gateway.send_message("/spawn make it")

    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).changed_files == (
        "made.txt",
    )
