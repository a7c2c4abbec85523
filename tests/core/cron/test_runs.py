"""The inputs of a cron run, and the delivery of its output."""

import pytest

from muntin.core.protocol.cron import RunJob
from muntin.core.protocol.events import (
    ConfirmResolvedEvent,
    DeliveryEvent,
    ToolEndedEvent,
    ToolStartedEvent,
    UserMessageEvent,
)
from muntin.core.protocol.sessions import ListSessions
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import (
    StreamBarrier,
    make_parallel_calls_response,
    make_text_response,
    make_tool_call_response,
)
from tests.fakes.web import run_web_server


async def test_run_uses_job_settings_regardless_of_main_session(cron, gateway, provider):
    await cron.add_job(model="lab/large", thinking="High", tools=("read", "Web_Search"))
    await gateway.send_message("/model lab/other")
    await gateway.send_message("/think low")
    await gateway.send_and_wait("a private word")
    run = await cron.fire_next_slot()
    (request,) = provider.get_requests("do the job")
    assert (request.model, request["reasoning_effort"]) == ("large", "high")
    assert set(request.tool_names) == {"read", "web_search"}
    assert "a private word" not in request.text
    session_info = await gateway.wait_for_session(run.session)
    assert (session_info.kind, session_info.job, session_info.model, session_info.thinking) == (
        "cron",
        "job",
        "lab/large",
        "high",
    )


async def test_each_run_uses_new_session_and_configured_model(cron, gateway, provider):
    provider.add_responses("do the job", make_text_response("an earlier finding", usage=(10, 2)))
    await cron.add_job()
    await gateway.send_message("/model lab/other")
    first_run, second_run = await cron.fire_next_slot(), await cron.fire_next_slot()
    assert first_run.session != second_run.session
    assert first_run.usage.total_tokens == second_run.usage.total_tokens == 12
    assert "an earlier finding" not in provider.requests[1].text
    assert {request.model for request in provider.requests} == {"small"}
    assert not set(provider.requests[0].tool_names) & {"cron", "message"}


async def test_missing_model_fails_slot_and_notifies_owner(cron, gateway, provider):
    await cron.add_job(model="lab/large")
    (gateway.home.agents_directory / "main" / "state" / "models.toml").write_text("[aliases]")
    run = await cron.fire_next_slot()
    delivery = await gateway.wait_for_event(MAIN_SESSION_KEY, DeliveryEvent)
    assert (run.outcome, run.session, delivery.outcome, provider.requests) == ("failed", None, "failed", [])
    assert "lab" in run.note == delivery.text


async def test_delivery_adds_only_final_text_to_main_without_model_call(cron, gateway, provider):
    provider.add_responses(
        "do the job",
        make_tool_call_response("read", path="AGENTS.md").with_changes(text="Let me look."),
        make_text_response("Lunch at one?"),
    )
    await cron.add_job()
    await cron.fire_next_slot()
    await gateway.wait_for_event(MAIN_SESSION_KEY, DeliveryEvent)
    assert len(provider.requests) == 2
    await gateway.send_and_wait("yes")
    assert "Lunch at one?" in provider.requests[2].text
    assert "Let me look." not in provider.requests[2].text


@pytest.mark.parametrize(("deliver", "reply"), [(None, "**NO_REPLY**\n"), ("None", "the news")])
async def test_no_reply_or_deliver_none_suppresses_delivery(cron, gateway, provider, deliver, reply):
    provider.add_responses("do the job", make_text_response(reply))
    await cron.add_job(deliver=deliver)
    assert (await cron.fire_next_slot()).outcome == "ok"
    await gateway.send_and_wait("anything?")
    assert await gateway.get_events(MAIN_SESSION_KEY, DeliveryEvent) == []


async def test_main_target_job_queues_behind_active_turn(cron, gateway, clock, provider):
    provider.add_responses(
        "think hard", make_text_response("a long thought", barrier=(barrier := StreamBarrier()))
    )
    provider.add_responses("do the job", make_text_response("done in main"))
    await cron.add_job(session_target="main")
    await gateway.send_message("think hard")
    await barrier.wait_until_paused()
    clock.advance_time(60)
    await cron.wait_for_runs(len)
    assert (await cron.fire_next_slot()).outcome == "skipped"
    barrier.resume_stream()
    run, _ = await cron.wait_for_finished_runs()
    assert (run.outcome, run.session) == ("ok", MAIN_SESSION_KEY)
    assert "a long thought" in (await provider.wait_for_request("do the job")).text
    assert (await gateway.get_events(MAIN_SESSION_KEY, UserMessageEvent))[-1] == UserMessageEvent(
        "do the job", sender="cron"
    )
    assert await gateway.get_events(MAIN_SESSION_KEY, DeliveryEvent) == []


async def test_manual_run_gets_same_policy_decisions_as_scheduled_run(cron, gateway, clock, provider):
    provider.add_responses(
        "do the job",
        make_tool_call_response("exec", command="touch granted"),
        make_tool_call_response("exec", command="rm granted"),
        make_text_response("ok"),
    )
    await cron.add_job(grants=("touch granted",))
    await gateway.send_request(RunJob("job"))
    manual_confirm = await gateway.answer_next_confirm("deny")
    await cron.wait_for_finished_runs()
    clock.advance_time(60)
    scheduled_confirm = await gateway.answer_next_confirm("deny")
    manual_decisions, scheduled_decisions = [
        [
            (event.subject, event.choice)
            for event in await gateway.get_events(run.session, ConfirmResolvedEvent)
        ]
        for run in await cron.wait_for_finished_runs(2)
    ]
    assert [choice for _, choice in manual_decisions] == ["granted", "deny"]
    assert manual_decisions == scheduled_decisions
    assert (manual_confirm.reason, manual_confirm.execution_location) == (
        scheduled_confirm.reason,
        scheduled_confirm.execution_location,
    )
    assert (gateway.get_workspace() / "granted").exists()


async def test_expired_confirm_fails_run_and_is_reported(cron, gateway, clock, provider):
    provider.add_responses("do the job", make_tool_call_response("exec", command="rm -rf build"))
    await cron.add_job("other", grants=("rm -rf build",), every="9d")
    await cron.add_job(every="1d", timeout="1m")
    await gateway.send_request(RunJob("job"))
    await gateway.wait_for_session("job", "waiting")
    clock.advance_time(3600)
    (run,) = await cron.wait_for_finished_runs()
    delivery = await gateway.wait_for_event(MAIN_SESSION_KEY, DeliveryEvent)
    assert run.outcome == delivery.outcome == "failed"
    assert "expired" in delivery.text and "rm -rf build" in delivery.text
    assert await gateway.get_events(run.session, ToolStartedEvent) == []


async def test_run_stops_before_call_that_would_pass_budget(cron, gateway, provider):
    gateway.write_config(provider_settings="input_usd = 10\noutput_usd = 0")
    provider.add_responses(
        "do the job",
        make_tool_call_response("memory_search", query="x").with_changes(usage=(40_000, 1)),
        make_text_response("more"),
    )
    await cron.add_job(budget="$0.50")
    await gateway.send_request(RunJob("job"))
    assert "$0.40 of $0.50, and the next call" in (await gateway.answer_next_confirm("deny")).reason
    (run,) = await cron.wait_for_finished_runs()
    assert (run.outcome, run.usage.priced_usd, len(provider.requests)) == ("failed", 0.4, 1)
    assert len(await gateway.get_events(run.session, ToolEndedEvent)) == 1


async def test_subagents_share_budget_of_their_run(cron, gateway, provider):
    gateway.write_config(provider_settings="input_usd = 0\noutput_usd = 30")
    spawn_calls = [make_tool_call_response("sessions_spawn", task="errand", label=name) for name in "abcdef"]
    provider.add_responses("do the job", make_parallel_calls_response(*spawn_calls))
    provider.add_responses("errand", make_text_response("done", usage=(10, 30_000)))
    await cron.add_job(budget="$1")
    await gateway.send_request(RunJob("job"))
    assert "$0.9" in (await gateway.wait_for_confirm()).reason
    await gateway.restart()
    for label in "bcdef":
        await gateway.wait_for_session(label, "waiting", "done")

    assert "$0.9" in (await gateway.wait_for_confirm()).reason
    assert len(gateway.confirms) == 1
    assert sum("errand" in request.last_user_text for request in provider.requests) == 1


async def test_cut_reply_is_delivered_and_fails_run(cron, gateway, provider):
    provider.add_responses("do the job", make_text_response("half of", finish_reason="length"))
    await cron.add_job()
    run = await cron.fire_next_slot()

    assert run.outcome == "failed" and "length limit" in run.note
    delivery = await gateway.wait_for_event(MAIN_SESSION_KEY, DeliveryEvent)
    assert delivery.text.startswith("half of\n\n[This reply is incomplete")


async def test_model_is_called_only_when_check_has_output(cron, gateway, provider):
    await cron.add_job(check="grep URGENT todo && echo home is $HOME")
    failed_run = await cron.fire_next_slot()
    assert failed_run.outcome == "failed" and "todo: No such file" in failed_run.note
    (gateway.get_workspace() / "todo").write_text("water the plants\n")
    empty_output_run = await cron.fire_next_slot()
    assert (empty_output_run.outcome, empty_output_run.session, provider.requests) == ("ok", None, [])
    assert [info.kind for info in await gateway.send_request(ListSessions())] == ["main"]
    (gateway.get_workspace() / "todo").write_text("URGENT: the roof\n")
    output_run = await cron.fire_next_slot()
    (request,) = provider.requests
    assert "do the job" in request.text and "URGENT: the roof\\nhome is /tmp" in request.text
    assert output_run.outcome == "ok" and (await gateway.wait_for_session(output_run.session)).untrusted


async def test_check_reaches_only_hosts_granted_to_job(cron, gateway, provider):
    gateway.write_config(defaults='web.private_hosts = ["127.0.0.1"]')
    async with run_web_server() as web_server:
        check_command = f"curl -sf --noproxy '' {web_server.add_page('/', 'fresh news')}"
        await cron.add_job("undeclared", check=check_command, grants=("host:example.invalid",), paused=True)
        await gateway.send_request(RunJob("undeclared"))
        (denied_run,) = await cron.wait_for_finished_runs(name="undeclared")
        assert (denied_run.outcome, web_server.requests, gateway.confirms) == ("failed", [], {})
        await cron.add_job(check=check_command, grants=(f"Host: HTTP://{web_server.host}/",))
        assert (await cron.fire_next_slot()).outcome == "ok"
    assert "fresh news" in provider.requests[0].text


async def test_unexpected_check_error_fails_slot_immediately(cron, monkeypatch):
    monkeypatch.setattr("muntin.core.cron.check.CheckRunner.run_check", None)
    await cron.add_job(check="true")
    assert (await cron.fire_next_slot()).note == "The check could not be run. See: muntin logs"


async def test_check_interrupted_by_restart_is_recorded_and_not_rerun(cron, gateway, provider):
    await cron.add_job(check="sleep 600")
    await gateway.send_request(RunJob("job"))
    assert (await gateway.send_request(RunJob("job"))).outcome == "skipped"
    await gateway.restart()
    run, _ = await cron.wait_for_finished_runs()
    assert (run.outcome, run.note) == ("failed", "Its check was cut short.")
    assert (await cron.get_job()).state == "scheduled"
