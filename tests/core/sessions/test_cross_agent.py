"""A sub-agent in the box of an agent in `subagents.allow_agents`."""

import pytest

from muntin.core.protocol.events import SubagentResultEvent, ToolEndedEvent, TurnEndedEvent
from muntin.core.protocol.sessions import KillSession
from tests.core.sessions.test_subagents import start_paused_subagent
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import StreamBarrier, make_text_response, make_tool_call_response

PARENT_AGENT_CONFIG = '[agents.main]\nsubagents.allow_agents = ["reader"]\n'
READER_AGENT_CONFIG = '[agents.reader]\nmodel = "lab/careful"\ntools.allow = ["read"]\n'


@pytest.fixture
def barrier():
    return StreamBarrier()


@pytest.fixture
async def child(gateway, barrier):
    gateway.write_config(PARENT_AGENT_CONFIG + READER_AGENT_CONFIG, agents=("main", "reader"))
    return await start_paused_subagent(gateway, "a", barrier, agent="reader")


@pytest.mark.parametrize("restart", [False, True])
async def test_cross_agent_child_uses_target_agent_settings(gateway, provider, child, barrier, restart):
    if restart:
        await gateway.restart()
    barrier.resume_stream()
    parent_request = await provider.wait_for_request("ended. Status: ok")

    request = provider.get_requests("task-a")[-1]
    assert (child.agent, request.model, request.tool_names) == ("reader", "careful", ["read"])
    assert "<untrusted>\nhalf done and the rest\n</untrusted>" in parent_request.last_user_text
    assert len(await gateway.get_events(event_type=SubagentResultEvent)) == 1
    assert (await gateway.wait_for_session(MAIN_SESSION_KEY)).untrusted


async def test_parent_is_notified_when_child_agent_is_removed(gateway, child):
    gateway.write_config("[agents.main]")

    result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
    assert (result.outcome, result.summary) == ("killed", "The agent reader was removed.\n\nhalf done and")
    assert (await gateway.send_message("/stop")).output == "Stopped."


async def test_result_is_delivered_after_removed_parent_agent_returns(gateway, child, barrier):
    gateway.write_config(READER_AGENT_CONFIG)
    await gateway.wait_for_session("a", "failed")
    await gateway.wait_until(lambda: MAIN_SESSION_KEY not in gateway.sessions)
    gateway.write_config(PARENT_AGENT_CONFIG + READER_AGENT_CONFIG)

    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).child == child.key


async def test_child_continues_when_parent_box_is_corrupt(gateway, child, barrier):
    await gateway.stop()
    path = gateway.home.agents_directory / "main/box.db"
    path.write_bytes(path.read_bytes()[:8192].ljust(path.stat().st_size, b"\xff"))
    barrier.resume_stream()
    await gateway.start()

    assert (await gateway.wait_for_event(child.key, TurnEndedEvent)).outcome == "ok"


async def test_result_delivery_retries_when_parent_box_is_read_only(gateway, child, barrier, monkeypatch):
    monkeypatch.setattr("muntin.core.sessions.subagents.STORAGE_RETRY_SECONDS", 0.01)
    db = (await gateway.server.agents.get_agent("main")).box.db
    await gateway.wait_for_session(MAIN_SESSION_KEY, "idle")
    await db.execute("PRAGMA query_only = ON")
    await gateway.send_request(KillSession(child.key))
    await db.execute("PRAGMA query_only = OFF")

    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).child == child.key


async def steer_finished_child(gateway, barrier, config):
    """Let the child finish, apply `config`, and return the output of the parent's steer call."""
    barrier.resume_stream()
    await gateway.wait_for_event(MAIN_SESSION_KEY, TurnEndedEvent, count=2)
    gateway.write_config(config, agents=("main", "reader"))
    await gateway.restart()
    gateway.provider.add_responses("second page", make_text_response("Second result."))
    gateway.provider.add_responses(
        "reuse it", make_tool_call_response("subagents", action="steer", target="a", message="second page")
    )
    await gateway.send_and_wait("reuse it")
    return (await gateway.get_events(event_type=ToolEndedEvent))[-1].output


async def test_parent_gives_more_work_to_finished_cross_agent_child(gateway, child, barrier):
    assert child.key in await steer_finished_child(
        gateway, barrier, PARENT_AGENT_CONFIG + READER_AGENT_CONFIG
    )

    result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent, count=2)
    assert (result.child, result.run, result.summary) == (child.key, 2, "Second result.")
    assert "<untrusted>" in (await gateway.provider.wait_for_request("Second result.")).last_user_text


@pytest.mark.parametrize(
    ("config", "expected_error"),
    [
        ("[agents.main]\n" + READER_AGENT_CONFIG, "does not name one of your"),
        (PARENT_AGENT_CONFIG + READER_AGENT_CONFIG + 'tools.deny = ["read"]\n', "permissions have changed"),
    ],
)
async def test_finished_cross_agent_child_is_not_reused_after_config_change(
    gateway, child, barrier, config, expected_error
):
    assert expected_error in await steer_finished_child(gateway, barrier, config)
    assert not gateway.provider.get_requests("second page")
