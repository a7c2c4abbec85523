"""After any interruption, the next request is valid, no call runs twice and each child reports once."""

import asyncio
import itertools
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from muntin.core.paths import HomePaths
from muntin.core.protocol.events import SubagentResultEvent, ToolEndedEvent, TurnEndedEvent, UserMessageEvent
from muntin.core.protocol.pushes import LogEntryPush
from muntin.core.protocol.sessions import FindSession, ListSessions
from tests.core.sessions.test_isolation import make_spawn_response
from tests.driver import MAIN_SESSION_KEY, GatewayHarness
from tests.fakes.provider import (
    StreamBarrier,
    make_parallel_calls_response,
    make_text_response,
    make_tool_call_response,
)

HOST_NO_CONFIRM_SETTINGS = 'sandbox.mode = "off"\ntools.confirm = "never"'


def add_subagent_turn_responses(provider):
    """Script a turn in which each `memory_save` appends a line to MEMORY.md, to detect repeated calls."""
    first_response = make_parallel_calls_response(
        make_tool_call_response("memory_save", text="by main"),
        make_spawn_response("a"),
        make_spawn_response("b"),
        text="On it.",
        thinking="plan",
    )
    provider.add_responses(
        "the job",
        first_response,
        make_tool_call_response("memory_save", text="by main again"),
        make_text_response("Started."),
    )
    for label in "ab":
        provider.add_responses(
            f"task-{label}",
            make_tool_call_response("memory_save", text=f"by {label}"),
            make_text_response(f"summary {label}"),
        )


async def assert_consistent_when_idle(gateway):
    gateway.provider.add_responses("are you well?", make_text_response("Yes."))
    await gateway.wait_until(
        lambda: all(
            info.state in ("idle", "done", "failed") and not info.queued for info in gateway.sessions.values()
        )
    )
    assert (await gateway.send_and_wait("are you well?")).outcome == "ok"
    child_keys = [info.key for info in await gateway.send_request(ListSessions()) if info.parent]
    memory_path = gateway.get_workspace() / "MEMORY.md"
    assert gateway.provider.validation_errors == []
    assert sorted(
        result.child for result in await gateway.get_events(event_type=SubagentResultEvent)
    ) == sorted(child_keys)
    assert len(child_keys) <= 2
    assert set(Counter(memory_path.read_text().split("\n- ") if memory_path.exists() else []).values()) <= {1}
    assert [message.text for message in await gateway.get_events(event_type=UserMessageEvent)] == [
        "the job",
        "are you well?",
    ]


@pytest.mark.parametrize("outcome", ["interrupted", "killed"])
async def test_stop_at_any_event_leaves_valid_history(tmp_path, provider, outcome):
    add_subagent_turn_responses(provider)
    for event_number in itertools.count(1):
        gateway = await GatewayHarness(
            HomePaths.from_directory(tmp_path / str(event_number)), provider
        ).start()
        session, observed_pushes, stop_tasks = (
            await gateway.server.agents.resolve_session(MAIN_SESSION_KEY),
            [],
            [],
        )

        def stop_at_target_event(
            push,
            event_number=event_number,
            session=session,
            observed_pushes=observed_pushes,
            stop_tasks=stop_tasks,
        ):
            if isinstance(push, LogEntryPush):
                observed_pushes.append(push)
                if len(observed_pushes) == event_number:
                    stop_tasks.append(asyncio.ensure_future(session.stop(outcome)))

        try:
            gateway.server.event_bus.listeners.append(stop_at_target_event)
            await gateway.send_and_wait("the job")
            gateway.server.event_bus.listeners.remove(stop_at_target_event)
            await asyncio.gather(*stop_tasks)
            await assert_consistent_when_idle(gateway)
        finally:
            await gateway.stop()
        if not stop_tasks:
            break
    assert event_number > 13


async def test_crash_after_any_event_loses_and_duplicates_nothing(gateway, provider, tmp_path):
    """A copy of the home taken just after a commit equals the state that `kill -9` would leave."""
    add_subagent_turn_responses(provider)
    copies = []

    def copy_home(push):
        if isinstance(push, LogEntryPush):
            copies.append(tmp_path / str(len(copies)))
            shutil.copytree(
                gateway.home.state_directory, copies[-1], ignore=shutil.ignore_patterns("run", "*-shm")
            )

    gateway.server.event_bus.listeners.append(copy_home)
    await gateway.send_and_wait("the job")
    await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent, count=2)
    await gateway.stop()

    assert len(copies) > 25
    for copy in copies:
        recovered_gateway = await GatewayHarness(HomePaths.from_directory(copy), provider).start()
        try:
            await recovered_gateway.wait_for_event(MAIN_SESSION_KEY, TurnEndedEvent)
            await assert_consistent_when_idle(recovered_gateway)
        finally:
            await recovered_gateway.stop()


async def test_sigkill_marks_running_call_unknown_and_delivers_pending_result_once(stopped_gateway, provider):
    stopped_gateway.use_subprocess = True
    stopped_gateway.write_config(defaults=HOST_NO_CONFIRM_SETTINGS)
    gateway = await stopped_gateway.start()
    long_call = make_tool_call_response("exec", command="echo ran >> count; echo begun; sleep 600")
    provider.add_responses(
        "the job",
        make_parallel_calls_response(make_spawn_response("a"), long_call),
        make_text_response("Carried on."),
    )
    receipt = await gateway.send_message("the job")
    await gateway.wait_for_stream_text(MAIN_SESSION_KEY, "begun")
    await gateway.wait_for_session("a", "done")
    await gateway.kill_and_restart()

    assert (await gateway.wait_for_turn_end(receipt)).outcome == "ok"
    assert [tool_result.status for tool_result in await gateway.get_events(event_type=ToolEndedEvent)] == [
        "ok",
        "unknown",
    ]
    assert len(await gateway.get_events(event_type=SubagentResultEvent)) == 1
    assert (gateway.get_workspace() / "count").read_text() == "ran\n"
    with closing(sqlite3.connect(gateway.home.agents_directory / "main/box.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_shutdown_does_not_wait_for_stalled_provider_or_count_as_resume_attempt(gateway, provider):
    barrier = StreamBarrier()
    provider.add_responses("errand", make_text_response("the findings", barrier=barrier))
    await gateway.send_message("/spawn errand")
    for attempt_number in range(1, 6):
        await provider.wait_for_request("errand", count=attempt_number)
        await gateway.restart()
    barrier.resume_stream()

    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).summary == "the findings"


async def test_turn_crashing_at_same_step_is_aborted_after_three_resumes(stopped_gateway, provider):
    stopped_gateway.use_subprocess = True
    stopped_gateway.write_config(defaults='subagents.max_concurrent = 1\ntools.confirm = "always"')
    gateway = await stopped_gateway.start()
    provider.add_responses("doomed", make_text_response("never ends", barrier=StreamBarrier()))
    provider.add_responses(
        "careful", make_tool_call_response("memory_search", query="x"), make_text_response("found nothing")
    )
    provider.add_responses("ended. Status", make_text_response("Noted."))
    await gateway.send_message("/spawn doomed")
    await gateway.send_message("/spawn in line")
    receipt = await gateway.send_message("careful")
    await gateway.wait_for_confirm()
    for attempt_number in range(1, 5):
        await provider.wait_for_request("doomed", count=attempt_number)
        await gateway.kill_and_restart()

    assert (
        "Turn aborted"
        in (
            await gateway.wait_for_event(
                (await gateway.send_request(FindSession("doomed"))).key, TurnEndedEvent
            )
        ).error
    )
    assert len(provider.get_requests("spawned you]\ndoomed")) == 4
    # Sessions that were only waiting, for a concurrency slot or a confirm, used no resume attempts.
    await gateway.wait_for_session("in line", "done")
    await gateway.answer_next_confirm()
    assert (await gateway.wait_for_turn_end(receipt)).outcome == "ok"


async def test_full_disk_rejects_messages_and_turn_resumes_when_space_is_freed(
    gateway, provider, monkeypatch
):
    monkeypatch.setattr("muntin.core.sessions.worker.STORAGE_RETRY_SECONDS", 0.3)
    barrier, db = StreamBarrier(), (await gateway.server.agents.get_agent()).box.db
    provider.add_responses("essay", make_text_response("long" * 30_000 + " end", barrier=barrier))
    receipt = await gateway.send_message("essay")
    await barrier.wait_until_paused()
    await db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(Exception, match="full"):
        await gateway.send_message("x" * 100_000)
    barrier.resume_stream()
    await gateway.wait_until(lambda: "full" in gateway.sessions[MAIN_SESSION_KEY].status)
    await db.execute("PRAGMA max_page_count = 1000000")

    assert (await gateway.wait_for_turn_end(receipt)).reply.endswith(" end")


async def test_turn_waiting_for_disk_space_can_be_stopped(gateway, provider):
    barrier, db = StreamBarrier(), (await gateway.server.agents.get_agent()).box.db
    provider.add_responses("essay", make_text_response("long" * 30_000 + " end", barrier=barrier))
    receipt = await gateway.send_message("essay")
    await barrier.wait_until_paused()
    await db.execute("PRAGMA max_page_count = 1")
    barrier.resume_stream()
    await gateway.wait_until(lambda: "full" in gateway.sessions[MAIN_SESSION_KEY].status)
    await db.execute("PRAGMA max_page_count = 1000000")
    await gateway.send_message("/stop")

    assert (await gateway.wait_for_turn_end(receipt)).outcome == "interrupted"
