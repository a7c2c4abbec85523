"""Interrupting, pausing and reusing a sub-agent from its pane."""

import pytest

from muntin.core.protocol.events import SubagentResultEvent, UserMessageEvent
from tests.core.sessions.test_subagent_steering import HOST_DEFAULTS
from tests.fakes.provider import make_text_response, make_tool_call_response
from tests.tui.screen_driver import LEADER, MAIN_SESSION_KEY, open_screen

pytestmark = pytest.mark.usefixtures("isolated_env")


@pytest.fixture
async def running_subagent(gateway):
    """Start a sub-agent whose command does not end."""
    gateway.write_config(defaults=HOST_DEFAULTS)
    gateway.provider.add_responses("scan", make_tool_call_response("exec", command="echo begun; sleep 600"))
    gateway.provider.add_responses("leave it", make_text_response("Left alone."))
    gateway.provider.add_responses('agent "scan"', make_text_response("Noted."))
    await gateway.send_message("/spawn scan")
    await gateway.wait_for_stream_text("scan", "begun")


async def queue_message(screen, text):
    await screen.press_keys(LEADER, "1", *text, "enter")
    await screen.wait_until(lambda: screen.view.focused_session.queued == (text,))


async def test_queued_message_is_taken_back_by_up_and_acted_on_after_interrupt(gateway, running_subagent):
    async with open_screen(gateway.home) as screen:
        await queue_message(screen, "typo")
        await screen.press_keys("up")
        await screen.wait_until(lambda: screen.draft == "typo" and not screen.view.focused_session.queued)
        await screen.press_keys("ctrl+u")
        await queue_message(screen, "leave it")
        await screen.press_keys("escape", "escape")

        result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
        assert (result.outcome, result.summary) == ("ok", "Left alone.")
        messages = await gateway.get_events(result.child, UserMessageEvent)
        assert [message.text for message in messages] == ["scan", "leave it"]


async def test_interrupt_pauses_subagent_and_more_work_reports_again(gateway, running_subagent):
    gateway.provider.add_responses(
        "one more", make_tool_call_response("write", path="extra.txt", content="x")
    )
    async with open_screen(gateway.home) as screen:
        await screen.press_keys(LEADER, "1", "escape", "escape")
        await screen.wait_for_text("Paused by the owner", 'The owner paused sub-agent "scan"')
        await screen.submit_text("leave it")
        await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
        await screen.submit_text("one more")

        result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent, count=2)
        assert (result.run, result.changed_files) == (2, ("extra.txt",))
        await screen.press_keys(LEADER, "0", LEADER, "z")
        await screen.wait_for_text("changed extra.txt")


async def test_stop_all_ends_paused_subagent(gateway, running_subagent):
    async with open_screen(gateway.home) as screen:
        await screen.press_keys(LEADER, "1", "escape", "escape")
        await screen.wait_for_text("Paused by the owner")
        await screen.press_keys(LEADER, "0")
        await screen.submit_text("/stop all")

        assert (await gateway.wait_for_session("scan", "failed")).outcome == "killed"
        await screen.wait_for_text("killed")
