import asyncio
import time
from datetime import UTC, datetime

import pytest

from muntin.core.protocol.config import SetConfig
from muntin.core.protocol.events import SubagentResultEvent, ToolEndedEvent, TurnEndedEvent, UserMessageEvent
from muntin.core.protocol.sessions import OpenSession, ReportUsage
from muntin.core.sessions.budget import RESERVATION_WAIT_STATUS
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import (
    StreamBarrier,
    make_parallel_calls_response,
    make_raw_call_response,
    make_text_response,
    make_tool_call_response,
)

DOLLAR_PER_100K_TOKENS = "input_usd = 10\noutput_usd = 10"
DAY_SECONDS = 86_400


@pytest.mark.parametrize(
    ("provider_settings", "limit"),
    [(DOLLAR_PER_100K_TOKENS, "limits.daily_usd = 1"), ("", "limits.daily_tokens = 100000")],
)
async def test_daily_limit_requires_confirm_even_after_restart(gateway, provider, provider_settings, limit):
    gateway.write_config(defaults=limit, provider_settings=provider_settings)
    provider.add_responses("costly", make_text_response("done", usage=(100_000, 10_000)))
    await gateway.send_and_wait("costly")
    await gateway.restart()

    denied_receipt = await gateway.send_message("more")
    assert limit.split()[0] in (await gateway.answer_next_confirm("deny")).reason
    assert (await gateway.wait_for_turn_end(denied_receipt)).outcome == "failed"
    assert len(provider.requests) == 1

    allowed_receipt = await gateway.send_message("more, please")
    await gateway.wait_for_session(MAIN_SESSION_KEY, "waiting")
    await gateway.answer_next_confirm("once")
    assert (await gateway.wait_for_turn_end(allowed_receipt)).outcome == "ok"


async def test_daily_limit_resets_each_day(clock, gateway, provider):
    gateway.write_config(defaults="limits.daily_usd = 1", provider_settings=DOLLAR_PER_100K_TOKENS)
    provider.add_responses("costly", make_text_response("done", usage=(60_000, 0)))
    await gateway.send_and_wait("costly")
    clock.advance_time(DAY_SECONDS + 3600)

    assert (await gateway.send_and_wait("costly")).outcome == "ok"
    assert [row.usage.priced_usd for row in await gateway.send_request(ReportUsage("day"))] == pytest.approx(
        [0.6, 0.6]
    )
    assert len(await gateway.send_request(ReportUsage("day", days=1))) == 1


async def test_sessions_reaching_daily_limit_share_one_confirm(gateway, provider):
    gateway.write_config(defaults="limits.daily_tokens = 100000")
    spawn_calls = make_parallel_calls_response(
        *(make_tool_call_response("sessions_spawn", task="errand", label=label) for label in "abc")
    )
    provider.add_responses("three jobs", spawn_calls.with_changes(usage=(100_000, 1)))
    await gateway.send_message("three jobs")
    for label in ("a", "b", "c", "main"):
        await gateway.wait_for_session(label, "waiting")
    await gateway.wait_for_confirm()
    assert len(gateway.confirms) == 1

    await gateway.answer_next_confirm()
    await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent, count=3)
    assert [result.outcome for result in await gateway.get_events(event_type=SubagentResultEvent)] == [
        "ok"
    ] * 3


async def test_step_limit_requires_confirm(gateway, provider):
    gateway.write_config(defaults="limits.steps = 3")
    provider.add_responses("loop", *[make_tool_call_response("subagents")] * 20)
    receipt = await gateway.send_message("loop")
    await gateway.answer_next_confirm("once")
    await gateway.answer_next_confirm("deny")

    assert "limits.steps" in (await gateway.wait_for_turn_end(receipt)).error
    assert len(provider.requests) == 6


async def test_user_message_during_run_resets_step_count(gateway, provider):
    gateway.write_config(defaults="limits.steps = 2")
    barrier = StreamBarrier()
    provider.add_responses(
        "loop",
        make_tool_call_response("subagents"),
        make_tool_call_response("subagents").with_changes(text="one more", barrier=barrier),
    )
    provider.add_responses("go on", make_tool_call_response("subagents"), make_text_response("done"))
    await gateway.send_message("loop")
    await barrier.wait_until_paused()
    receipt = await gateway.send_message("go on")
    barrier.resume_stream()

    assert (await gateway.wait_for_turn_end(receipt)).reply == "done"


@pytest.mark.parametrize(
    "responses",
    [
        [make_raw_call_response("read", "{not json")] * 20,
        [make_tool_call_response("web_fetch", url="denied"), make_tool_call_response("subagents")] * 20,
        [make_parallel_calls_response(*(make_tool_call_response("no_such_tool", n=n) for n in range(20)))],
    ],
    ids=["malformed", "denied between good calls", "all in one reply"],
)
async def test_repeated_failing_call_is_stopped_within_ten_calls(gateway, provider, responses):
    gateway.write_config(defaults='tools.deny = ["group:web"]')
    provider.add_responses("loop", *responses)
    receipt = await gateway.send_message("loop")
    await gateway.answer_next_confirm("deny")

    assert "limits.repeats" in (await gateway.wait_for_turn_end(receipt)).error
    assert (
        1
        < sum(
            tool_result.status in ("failed", "denied")
            for tool_result in await gateway.get_events(event_type=ToolEndedEvent)
        )
        <= 10
    )


async def test_idle_gateway_has_no_timers_or_model_calls(clock, gateway, provider):
    await gateway.send_message("/spawn errand")
    await provider.wait_for_request("ended. Status")
    await gateway.wait_for_session(MAIN_SESSION_KEY, "idle")
    request_count = len(provider.requests)
    clock.advance_time(30 * DAY_SECONDS)
    await asyncio.gather(gateway.send_message("/usage"), gateway.send_message("/context"))

    assert (clock.sleep_deadlines, len(provider.requests)) == ([], request_count)


@pytest.mark.parametrize(
    "response",
    [make_tool_call_response("subagents"), make_tool_call_response("no_such_tool")],
    ids=["steps", "repeats"],
)
async def test_run_paused_at_limit_stays_paused_after_restart(gateway, provider, response):
    gateway.write_config(defaults="limits.steps = 3\nlimits.repeats = 2")
    provider.add_responses("loop", *[response] * 20)
    receipt = await gateway.send_message("loop")
    original_confirm, request_count = await gateway.wait_for_confirm(), len(provider.requests)
    await gateway.restart()
    await gateway.wait_for_session(MAIN_SESSION_KEY, "waiting")

    assert await gateway.answer_next_confirm("deny") == original_confirm
    assert (await gateway.wait_for_turn_end(receipt)).outcome == "failed"
    assert len(provider.requests) == request_count


async def test_approval_after_midnight_does_not_raise_next_day_limit(clock, gateway, provider, tmp_path):
    gateway.write_config(defaults="limits.daily_tokens = 100000")
    provider.add_responses("costly", make_text_response("done", usage=(100_000, 10_000)))
    clock.advance_time((DAY_SECONDS / 2 - time.localtime(clock.get_time()).tm_hour * 3600) % DAY_SECONDS)
    await gateway.send_and_wait("costly")
    receipt = await gateway.send_message("more")
    await gateway.wait_for_confirm()
    clock.advance_time(DAY_SECONDS * 0.75)
    await gateway.send_and_wait(
        "costly", (await gateway.send_request(OpenSession(project=str(tmp_path)))).key
    )
    await gateway.answer_next_confirm()

    await gateway.answer_next_confirm("deny")
    assert (await gateway.wait_for_turn_end(receipt)).outcome == "failed"


async def test_spawn_command_resets_step_count(gateway):
    gateway.write_config(defaults="limits.steps = 2")
    for count in range(1, 5):
        await gateway.send_message("/spawn an errand")
        assert (await gateway.wait_for_event(MAIN_SESSION_KEY, TurnEndedEvent, count=count)).outcome == "ok"


async def test_raising_daily_limit_resumes_all_waiting_sessions(gateway):
    await gateway.send_and_wait("hello")
    gateway.write_config(defaults="limits.daily_tokens = 10")
    await gateway.send_message("/spawn an errand")
    await gateway.wait_for_confirm()
    receipt = await gateway.send_message("and me")
    await gateway.wait_for_session(MAIN_SESSION_KEY, "waiting")
    await gateway.send_request(SetConfig("limits.daily_tokens", "1000000"))

    assert (await gateway.wait_for_turn_end(receipt)).outcome == "ok"
    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)).outcome == "ok"
    assert gateway.confirms == {}


async def test_denial_after_midnight_ends_turn(clock, gateway, provider):
    clock.advance_time(
        DAY_SECONDS - 60 - (clock.get_time() + time.localtime(clock.get_time()).tm_gmtoff) % DAY_SECONDS
    )
    await gateway.send_and_wait("hello")
    gateway.write_config(defaults="limits.daily_tokens = 10")
    receipt = await gateway.send_message("go on all night")
    await gateway.wait_for_confirm()
    clock.advance_time(7200)
    await gateway.send_request(SetConfig("thinking", "low"))
    await gateway.answer_next_confirm("deny")

    assert (await gateway.wait_for_turn_end(receipt)).outcome == "failed"
    assert len(provider.requests) == 1


async def test_concurrent_calls_stay_within_daily_limit(gateway, provider):
    gateway.write_config(defaults="limits.daily_usd = 1", provider_settings="input_usd = 3\noutput_usd = 30")
    barrier = StreamBarrier()
    provider.add_responses("errand", make_text_response("all done", usage=(1000, 29_900), barrier=barrier))
    for index in range(6):
        await gateway.send_message(f"/spawn errand {index}")
    await gateway.wait_until(
        lambda: sum(info.status == RESERVATION_WAIT_STATUS for info in gateway.sessions.values()) == 5
    )
    barrier.resume_stream()

    assert "limits.daily_usd" in (await gateway.wait_for_confirm()).reason
    await gateway.wait_until(lambda: sum(info.state == "waiting" for info in gateway.sessions.values()) == 6)
    assert len(provider.requests) == 1
    assert (await gateway.send_request(ReportUsage("day")))[0].usage.priced_usd == pytest.approx(0.9)


@pytest.mark.parametrize("api", ["openai-chat", "anthropic"])
async def test_retried_attempt_is_counted(gateway, provider, api):
    gateway.write_config(
        defaults='model = "other/small"',
        provider_settings=f'[providers.other]\napi = "{api}"\nbase_url = "{provider.url}"\nauth = "none"',
    )
    provider.add_responses(
        "essay", make_text_response("word " * 400, truncated=True), make_text_response("done", usage=(10, 1))
    )
    await gateway.send_and_wait("essay")

    usage = gateway.sessions[MAIN_SESSION_KEY].usage
    assert usage.input == pytest.approx(len(provider.requests[0].raw) / 4, rel=0.3)
    assert usage.output == pytest.approx(250, rel=0.1)
    assert usage.estimated


async def test_interrupted_call_is_counted(gateway, provider):
    provider.add_responses("think", make_text_response("", barrier=(barrier := StreamBarrier())))
    await gateway.send_message("think")
    await barrier.wait_until_paused()
    await gateway.send_message("/stop")

    (row,) = await gateway.send_request(ReportUsage("day"))
    assert row.usage.input == pytest.approx(len(provider.requests[0].raw) / 4, rel=0.3)


@pytest.mark.parametrize("config_key", ["timezone", "cron.timezone"])
async def test_prompt_time_and_budget_day_use_owner_timezone(clock, gateway, provider, config_key):
    gateway.write_config(defaults=f'{config_key} = "Pacific/Auckland"')
    clock.advance_time(datetime(2040, 1, 2, 10, 59, 30, tzinfo=UTC).timestamp() - clock.get_time())
    await gateway.send_and_wait("late")
    clock.advance_time(60)
    await gateway.send_and_wait("early")

    first_request, second_request = provider.requests
    assert "[Monday 2040-01-02 23:59 Pacific/Auckland, UTC+13:00]" in first_request.text
    assert "[Tuesday 2040-01-03 00:00 " in second_request.wire_messages[-1].text
    assert second_request["messages"][:2] == first_request["messages"]
    assert [row.name for row in await gateway.send_request(ReportUsage("day"))] == [
        "2040-01-02",
        "2040-01-03",
    ]


@pytest.mark.parametrize("cycle_length", [1, 2])
async def test_repeated_successful_calls_are_warned_then_paused(gateway, provider, cycle_length):
    gateway.write_config(defaults="limits.repeats = 3")
    calls = [make_tool_call_response("memory_search", query=f"term{index}") for index in range(cycle_length)]
    provider.add_responses("loop", *calls * 200)
    receipt = await gateway.send_message("loop")
    await gateway.answer_next_confirm("deny")

    assert "limits.repeats" in (await gateway.wait_for_turn_end(receipt)).error
    assert len(provider.requests) == cycle_length + 6
    assert provider.requests[-1].text.count("You keep repeating") == 1


@pytest.mark.parametrize("sender", ["parent", "cron", "muntin"])
async def test_automated_message_during_turn_does_not_reset_step_count(gateway, provider, sender):
    gateway.write_config(defaults="limits.steps = 1")
    barrier, session = StreamBarrier(), await gateway.server.agents.open_main_session()
    provider.add_responses("loop", make_tool_call_response("subagents").with_changes(barrier=barrier))
    await gateway.send_message("loop")
    await barrier.wait_until_paused()
    await session.enqueue_message(UserMessageEvent("keep going", sender=sender))
    barrier.resume_stream()

    assert "taken 1 steps" in (await gateway.wait_for_confirm()).reason
