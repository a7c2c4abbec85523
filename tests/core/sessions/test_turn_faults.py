"""Storage errors, exceptions and suspends neither lose a turn's work nor leave the turn open."""

import asyncio
import errno
import resource
import sqlite3
from contextlib import ExitStack, closing, contextmanager

import pytest

from muntin.core.boxes.context_snapshot import ContextSnapshot
from muntin.core.channels.outbox import ChannelOutbox
from muntin.core.cron.tool import CronTool
from muntin.core.execution.pool import EnvironmentPool
from muntin.core.protocol.cron import AddJob, JobSettings, ListJobs
from muntin.core.protocol.events import FilesChangedEvent, SubagentResultEvent, ToolEndedEvent
from muntin.core.protocol.sessions import ReportUsage
from muntin.core.sessions import turn_finalizer
from muntin.core.tools.interaction import AskUserTool, UpdatePlanTool
from muntin.core.tools.memory.tool import MemorySaveTool
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import (
    StreamBarrier,
    make_error_response,
    make_text_response,
    make_tool_call_response,
)


@pytest.fixture(autouse=True)
def short_retry_delay(monkeypatch):
    for module_name in ("sessions.worker", "storage.retry"):
        monkeypatch.setattr(f"muntin.core.{module_name}.STORAGE_RETRY_SECONDS", 0.05)


@contextmanager
def hold_write_lock(gateway):
    with closing(sqlite3.connect(gateway.home.agents_directory / "main" / "box.db")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


async def wait_for_lock_error(gateway):
    await gateway.wait_until(lambda: "locked" in gateway.sessions[MAIN_SESSION_KEY].status)


async def test_finished_reply_is_kept_while_database_is_locked(gateway, provider):
    gateway.write_config("[agents.main]\n[agents.work]", agents=("main", "work"))
    barrier = StreamBarrier()
    provider.add_responses("essay", make_text_response("one two", barrier=barrier, usage=(70, 7)))
    receipt = await gateway.send_message("essay")
    await barrier.wait_until_paused()
    with hold_write_lock(gateway):
        barrier.resume_stream()
        await wait_for_lock_error(gateway)
        assert (await gateway.send_and_wait("hello", agent_id="work")).outcome == "ok"

    assert (await gateway.wait_for_turn_end(receipt)).reply == "one two"
    assert len(provider.get_requests("essay")) == 1
    assert (await gateway.send_request(ReportUsage("day", agent="main")))[0].usage.total_tokens == 77


async def test_finished_command_is_kept_while_database_is_locked(gateway, provider, tmp_path):
    gateway.write_config(defaults='sandbox.mode = "off"\ntools.confirm = "never"')
    fifo_path = tmp_path / "fifo"
    command = f"mkfifo {fifo_path}; echo ready; cat {fifo_path}; echo finished"
    provider.add_responses("run", make_tool_call_response("exec", command=command))
    receipt = await gateway.send_message("run")
    await gateway.wait_for_stream_text(MAIN_SESSION_KEY, "ready")
    with hold_write_lock(gateway):
        fifo_path.write_text("")
        await wait_for_lock_error(gateway)
    await gateway.wait_for_turn_end(receipt)

    (result,) = await gateway.get_events(event_type=ToolEndedEvent)
    assert (result.status, result.output.split()) == ("ok", ["ready", "finished"])


@pytest.mark.parametrize(
    ("tool_type", "arguments", "expected_status"),
    [
        (CronTool, {"action": "add", "name": "job", "message": "go", "every": "1h"}, "failed"),
        (UpdatePlanTool, {"steps": [{"text": "first"}]}, "ok"),
        (AskUserTool, {"question": "Which?"}, "ok"),
        (MemorySaveTool, {"text": "a fact"}, "ok"),
    ],
)
async def test_storage_error_inside_tool_gives_its_true_outcome(
    gateway, provider, monkeypatch, tool_type, arguments, expected_status
):
    gateway.write_config(defaults='tools.confirm = "never"')
    monkeypatch.setattr("muntin.core.storage.database.LOCK_TIMEOUT_SECONDS", 0)
    session = await gateway.server.agents.open_main_session()
    run_tool = tool_type.run

    async def run_with_lock(*run_arguments):
        await session.save_info(untrusted=tool_type is MemorySaveTool)  # it then logs a notice
        lock_stack.enter_context(hold_write_lock(gateway))
        return await run_tool(*run_arguments)

    monkeypatch.setattr(tool_type, "run", run_with_lock)
    provider.add_responses("run", make_tool_call_response(tool_type.name, **arguments))
    with ExitStack() as lock_stack:
        receipt = await gateway.send_message("run")
        if tool_type is AskUserTool:
            await gateway.answer_next_confirm("once", note="first")
        await wait_for_lock_error(gateway)

    assert (await gateway.wait_for_turn_end(receipt)).outcome == "ok"
    (result,) = await gateway.get_events(event_type=ToolEndedEvent)
    assert (result.status, "was not stored" in result.output) == (expected_status, tool_type is CronTool)
    assert await gateway.send_request(ListJobs()) == []
    assert len(session.info.plan) == (tool_type is UpdatePlanTool)


async def test_request_waits_for_locked_database_while_reads_proceed(gateway):
    await gateway.send_and_wait("hello")
    other_client = await gateway.connect_client()
    with hold_write_lock(gateway):
        add_task = asyncio.create_task(
            other_client.send_request(AddJob("job", JobSettings(message="go", every="1h")))
        )
        for _ in range(20):
            assert await gateway.send_request(ListJobs()) == []
            assert await gateway.get_events()
        assert not add_task.done()

    assert (await add_task).name == "job"


@contextmanager
def simulate_full_disk(gateway):
    """Fail every write of the gateway's process past the first byte of a file."""
    resource.prlimit(gateway.hello.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    try:
        yield
    finally:
        resource.prlimit(gateway.hello.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


async def test_command_result_changed_files_and_reply_survive_full_disk(stopped_gateway, provider, tmp_path):
    stopped_gateway.use_subprocess = True
    stopped_gateway.write_config(defaults='sandbox.mode = "off"\ntools.confirm = "never"')
    gateway, fifo_path, barrier = await stopped_gateway.start(), tmp_path / "fifo", StreamBarrier()
    provider.add_responses(
        "run",
        make_tool_call_response(
            "exec", command=f"mkfifo {fifo_path}; echo ready; cat {fifo_path}; touch made; echo finished"
        ),
        make_text_response("one two", barrier=barrier),
    )
    receipt = await gateway.send_message("run")
    await gateway.wait_for_stream_text(MAIN_SESSION_KEY, "ready")
    with simulate_full_disk(gateway):
        fifo_path.write_text("")
        await gateway.wait_for_session(MAIN_SESSION_KEY, "failed")
    await barrier.wait_until_paused()
    await gateway.wait_for_session(MAIN_SESSION_KEY, "working")
    with simulate_full_disk(gateway):
        barrier.resume_stream()
        await gateway.wait_for_session(MAIN_SESSION_KEY, "failed")

    assert (await gateway.wait_for_turn_end(receipt)).reply == "one two"
    assert len(provider.requests) == 2
    (result,) = await gateway.get_events(event_type=ToolEndedEvent)
    assert (result.status, result.output.split()) == ("ok", ["ready", "finished"])
    (files_changed,) = await gateway.get_events(event_type=FilesChangedEvent)
    assert [change.path for change in files_changed.changes] == ["made"]


async def test_failed_turn_does_not_resume_after_database_is_unlocked(gateway, provider):
    barrier = StreamBarrier()
    provider.add_responses(
        "essay",
        make_text_response("one two", barrier=barrier, truncated=True),
        lambda request: make_error_response(400, "no"),
    )
    receipt = await gateway.send_message("essay")
    await barrier.wait_until_paused()
    with hold_write_lock(gateway):
        barrier.resume_stream()
        await wait_for_lock_error(gateway)

    assert (await gateway.wait_for_turn_end(receipt)).outcome == "failed"
    assert len(provider.requests) == 2


@pytest.mark.parametrize(
    ("owner", "attribute_name"), [(ChannelOutbox, "enqueue_message"), (turn_finalizer, "build_turn_reply")]
)
async def test_exception_while_turn_ends_fails_turn(gateway, monkeypatch, owner, attribute_name):
    with monkeypatch.context() as patch:
        patch.setattr(owner, attribute_name, lambda *arguments, **options: 1 / 0)
        assert "ZeroDivisionError" in (await gateway.send_and_wait("hello")).error
    await gateway.wait_for_session(MAIN_SESSION_KEY, "failed")

    assert (await gateway.send_and_wait("again")).outcome == "ok"


async def test_answer_in_finished_subagent_is_deleted_at_turn_end(gateway, provider):
    gateway.write_config(defaults='tools.confirm = "always"')
    await gateway.send_message("/spawn errand")
    result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
    provider.add_responses("more", make_tool_call_response("memory_search", query="x"))
    receipt = await gateway.send_message("more", result.child)
    await gateway.answer_next_confirm()
    await gateway.wait_for_turn_end(receipt)

    db = (await gateway.server.agents.get_agent()).box.db
    assert await db.fetch_all("SELECT id FROM confirms") == []


async def test_suspend_does_not_count_toward_timeout(clock, gateway, provider):
    gateway.write_config(defaults='subagents.timeout = "30s"')
    provider.add_responses("errand", make_text_response("one two", barrier=(barrier := StreamBarrier())))
    await gateway.send_message("/spawn errand")
    await barrier.wait_until_paused()
    clock.simulate_suspend(3600)
    await clock.wait_for_sleeper(30)
    clock.advance_time(31)

    result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
    assert (result.outcome, result.seconds) == ("timeout", 31)


async def test_timeout_pauses_while_child_waits_on_confirm(clock, gateway, provider):
    gateway.write_config(
        defaults='tools.confirm = "always"\nsubagents.timeout = "30s"\nsubagents.max_depth = 2'
    )
    provider.add_responses("outer", make_tool_call_response("sessions_spawn", task="inner", label="inner"))
    provider.add_responses("inner", make_tool_call_response("memory_search", query="x"))
    provider.add_responses("ended. Status", make_text_response("relayed"))
    await gateway.send_message("/spawn outer")
    await gateway.answer_next_confirm()
    await gateway.wait_for_session("inner", "waiting")
    clock.advance_time(3600)
    await gateway.answer_next_confirm()

    result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
    assert (result.outcome, result.seconds) == ("ok", 0)


async def test_subagent_result_keeps_its_text_after_exception_while_turn_ends(gateway, provider, monkeypatch):
    provider.add_responses("errand", make_text_response("the findings"))
    with monkeypatch.context() as patch:
        patch.setattr(EnvironmentPool, "release_session", lambda *arguments: 1 / 0)
        await gateway.send_message("/spawn errand")
        result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)

    assert result.outcome == "failed"
    assert "the findings" in result.summary


async def test_marked_session_keeps_command_result_if_snapshot_cannot_be_written(
    gateway, provider, monkeypatch
):
    list_changes = ContextSnapshot.list_changes

    def fail_after_command(snapshot):
        if (gateway.get_workspace() / "made").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        return list_changes(snapshot)

    gateway.write_config(defaults='sandbox.mode = "off"\ntools.confirm = "never"')
    session = await gateway.server.agents.open_main_session()
    await session.save_info(untrusted=True)
    monkeypatch.setattr(ContextSnapshot, "list_changes", fail_after_command)
    provider.add_responses("run", make_tool_call_response("exec", command="touch made; echo finished"))
    await gateway.send_and_wait("run")

    (result,) = await gateway.get_events(event_type=ToolEndedEvent)
    assert result.status == "ok"
    assert "finished" in result.output and "No space left" in result.output
