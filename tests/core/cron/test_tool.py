"""Jobs that the model creates with the `cron` tool."""

import pytest

from muntin.core.errors import MuntinError
from muntin.core.protocol.cron import ListJobs, RunJob
from muntin.core.protocol.events import DeliveryEvent, ToolEndedEvent, TurnEndedEvent, UserMessageEvent
from muntin.core.protocol.sessions import OpenSession
from tests.core.cron.oracle import get_year_start, parse_timestamp
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import make_text_response, make_tool_call_response

ADD_ARGUMENTS = {"action": "add", "name": "job", "message": "do the job", "every": "1m"}


@pytest.fixture
def call_cron_tool(cron, gateway, provider):
    """A function that makes a session call the `cron` tool, and returns the result."""

    async def call_tool(session_key=MAIN_SESSION_KEY, **arguments):
        provider.add_responses(
            "use the tool", make_tool_call_response("cron", **arguments), make_text_response("done")
        )
        await gateway.send_and_wait("use the tool", session_key)
        return (await gateway.get_events(session_key, ToolEndedEvent))[-1]

    return call_tool


async def test_add_confirm_shows_schedule_and_next_three_slots(cron, gateway, clock, provider):
    clock.advance_time(get_year_start(2030) - clock.get_time())
    briefing = {
        "name": "Briefing",
        "message": "Compile a briefing",
        "cron": "0 8 * * *",
        "tz": "Europe/Paris",
    }
    provider.add_responses(
        "every morning",
        make_tool_call_response("cron", action="add", **briefing),
        make_text_response("Scheduled."),
    )
    receipt = await gateway.send_message("every morning at 8, compile a briefing")
    confirm = await gateway.wait_for_confirm()
    for expected_text in (
        "every day at 08:00 (Europe/Paris)",
        "Tue 01 Jan 2030 08:00",
        "Thu 03 Jan 2030 08:00",
    ):
        assert expected_text in confirm.body
    assert await gateway.send_request(ListJobs()) == []
    await gateway.answer_next_confirm()
    await gateway.wait_for_turn_end(receipt)
    assert (await cron.get_job("briefing")).next == "2030-01-01T08:00:00+01:00"
    assert "briefing · scheduled · every day at 08:00" in (await gateway.send_message("/cron")).output


async def test_reminder_retains_confirmed_time_when_answer_is_delayed(cron, gateway, clock, provider):
    provider.add_responses(
        "remind me",
        make_tool_call_response("cron", action="add", name="job", message="do the job", at="in 1m"),
        make_text_response("ok"),
    )
    requested_at = clock.get_time()
    await gateway.send_message("remind me")
    await gateway.wait_for_confirm()
    clock.advance_time(300)
    await gateway.answer_next_confirm()
    await gateway.wait_for_event(MAIN_SESSION_KEY, TurnEndedEvent)
    (run,) = await cron.wait_for_finished_runs()
    assert run.outcome == "ok"
    assert 60 <= parse_timestamp(run.slot) - requested_at < 61


async def test_job_permissions_do_not_exceed_creator_permissions(cron, gateway, provider, call_cron_tool):
    gateway.write_config(defaults='tools.confirm = "never"\ntools.allow = ["cron", "read", "web_search"]')
    assert "exec" in (await call_cron_tool(**ADD_ARGUMENTS, check="ls")).output
    assert (await call_cron_tool(**ADD_ARGUMENTS, session_target="main")).status == "failed"
    assert (await call_cron_tool(**ADD_ARGUMENTS, grants=["rm *"])).status == "failed"
    assert (await call_cron_tool(**ADD_ARGUMENTS)).status == "ok"
    gateway.write_config(defaults='tools.allow = ["cron", "read", "exec"]')
    await cron.fire_next_slot()
    assert set((await provider.wait_for_request("do the job")).tool_names) == {"read"}


async def test_check_fails_after_creator_loses_exec(cron, gateway, call_cron_tool):
    gateway.write_config(defaults='tools.confirm = "never"')
    await call_cron_tool(**ADD_ARGUMENTS, check="touch checked")
    gateway.write_config(defaults='tools.deny = ["exec"]')
    run = await cron.fire_next_slot()
    assert run.outcome == "failed" and "cannot have exec" in run.note
    assert not (gateway.get_workspace() / "checked").exists()


async def test_job_delivers_to_creating_session(cron, gateway, provider, call_cron_tool, tmp_path):
    gateway.write_config(defaults='tools.confirm = "never"')
    project = await gateway.send_request(OpenSession(project=str(tmp_path)))
    await call_cron_tool(project.key, **ADD_ARGUMENTS)
    provider.add_responses("do the job", make_text_response("the news"))
    run = await cron.fire_next_slot()
    assert (await gateway.wait_for_event(project.key, DeliveryEvent)).text == "the news"
    assert (await gateway.wait_for_session(run.session)).project == str(tmp_path)
    assert await gateway.get_events(MAIN_SESSION_KEY, DeliveryEvent) == []


async def test_tool_manages_jobs_and_edit_drops_owner_grants(cron, gateway, call_cron_tool):
    gateway.write_config(defaults='tools.confirm = "never"')
    await cron.add_job(grants=("make deploy",))
    await cron.add_job("in-main", session_target="main")
    assert (
        "only the owner" in (await call_cron_tool(action="edit", name="in-main", message="mine now")).output
    )
    await call_cron_tool(action="edit", name="job", message="deploy twice")
    assert (await cron.get_job()).settings.grants is None
    assert "paused" in (await call_cron_tool(action="pause", name="job")).output
    assert "deploy twice" in (await call_cron_tool(action="list")).output
    assert "scheduled" in (await call_cron_tool(action="resume", name="job")).output
    await call_cron_tool(action="run", name="job")
    await cron.wait_for_finished_runs()
    await call_cron_tool(action="remove", name="job")
    with pytest.raises(MuntinError, match="no job"):
        await cron.get_job()


async def test_guest_accesses_only_its_jobs_which_run_as_guest(cron, gateway, provider):
    gateway.write_config(defaults='tools.confirm = "never"\nguests.tools.allow = ["cron", "group:memory"]')
    await cron.add_job("private")
    (gateway.get_workspace() / "USER.md").write_text("canary")
    responses = [
        make_tool_call_response("cron", action="remove", name="private"),
        make_tool_call_response("cron", **ADD_ARGUMENTS),
        make_tool_call_response("cron", action="list"),
    ]
    provider.add_responses("a guest's wish", *responses, make_text_response("done"))
    guest = await (await gateway.server.agents.get_agent()).sessions.open_chat_session(
        "agent:main:telegram:direct:2", "peer", "Sam", "sam"
    )
    await guest.enqueue_message(UserMessageEvent("a guest's wish", "Sam", guest=True))
    await gateway.wait_for_event(guest.key, TurnEndedEvent)
    remove_result, add_result, list_result = await gateway.get_events(guest.key, ToolEndedEvent)
    assert (remove_result.output, add_result.status) == ("This chat has no job private.", "ok")
    assert "private" not in list_result.output
    run = await gateway.wait_for_session((await gateway.send_request(RunJob("job"))).session, "done")
    request = provider.requests[-1]
    assert run.guest and "canary" not in request.text
    assert set(request.tool_names) == {"memory_search", "memory_save"}
