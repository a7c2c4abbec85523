import pytest

from muntin.core.channels.outbox import MAX_MESSAGE_AGE_SECONDS, TURN_FAILURE_REPLY
from muntin.core.channels.rate_limiter import RateLimiter
from muntin.core.protocol.channels import BlockContact, SendAs
from muntin.core.protocol.cron import AddJob, JobSettings, RunJob
from muntin.core.protocol.events import NoticeEvent, ToolEndedEvent
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import (
    StreamBarrier,
    make_error_response,
    make_text_response,
    make_tool_call_response,
)
from tests.fakes.slack import TEAM_ID
from tests.fakes.telegram import make_api_error


def configure_telegram(gateway, bot, toml="", **options):
    gateway.write_config(
        f'owner = "telegram:1001"\nchannels.telegram.base_url = "{bot.url}"\n{toml}', **options
    )


async def test_only_final_text_is_sent_to_channel(bot, gateway):
    failing_call = make_tool_call_response("read", path="/internal/path").with_changes(
        text="Let me look.", thinking="Hmm."
    )
    gateway.provider.add_responses("try", failing_call, make_text_response("I cannot."))
    bot.simulate_message(2002, "try")
    assert await bot.wait_for_replies(2002) == ["I cannot."]


async def test_turn_failure_detail_is_sent_only_to_owner(bot, gateway):
    gateway.provider.add_responses("break", lambda request: make_error_response(400, "inner detail"))
    bot.simulate_message(2002, "break")
    bot.simulate_message(1001, "break")
    assert await bot.wait_for_replies(2002) == [TURN_FAILURE_REPLY]
    assert "inner detail" in (await bot.wait_for_replies(1001))[0]


async def test_cut_reply_is_sent_with_note(bot, gateway):
    gateway.provider.add_responses("essay", make_text_response("half of", finish_reason="length"))
    bot.simulate_message(2002, "essay")

    (reply,) = await bot.wait_for_replies(2002)
    assert reply.startswith("half of") and "incomplete" in reply


async def test_terminal_turn_is_not_sent_to_channel(bot, gateway):
    gateway.provider.add_responses("terminal", make_text_response("private"))
    bot.simulate_message(1001, "first")
    await bot.wait_for_replies(1001)
    await gateway.send_and_wait("terminal")
    await gateway.wait_for_turn_end(await gateway.send_request(SendAs("terminal", "telegram:1001")))
    bot.simulate_message(1001, "second")
    assert await bot.wait_for_replies(1001, 2) == ["ok", "ok"]


async def test_subagent_result_is_relayed_to_originating_chat(bot, gateway):
    barrier = StreamBarrier()
    gateway.provider.add_responses(
        "delegate", make_tool_call_response("sessions_spawn", task="dig deep"), make_text_response("Started.")
    )
    gateway.provider.add_responses("dig deep", make_text_response("raw findings", barrier=barrier))
    gateway.provider.add_responses("raw findings", make_text_response("Here it is."))
    bot.simulate_message(1001, "delegate")
    await bot.wait_for_replies(1001)
    await gateway.send_and_wait("meanwhile, in the terminal")
    barrier.resume_stream()
    assert await bot.wait_for_replies(1001, 2) == ["Started.", "Here it is."]


async def test_long_reply_is_split_and_retry_duplicates_no_part(bot, gateway):
    paragraphs = [f"{index}{'😀' * 1500}" for index in range(3)]
    gateway.provider.add_responses("essay", make_text_response("\n\n".join(paragraphs)))
    bot.injected_faults["sendMessage"] = [
        None,
        make_api_error(502, "Bad Gateway"),
        make_api_error(429, "Slow down", retry_after=1),
    ]
    bot.simulate_message(2002, "essay")
    assert await bot.wait_for_replies(2002, 3) == paragraphs


async def test_stalled_chat_does_not_block_others_and_reply_survives_restart(bot, gateway):
    bot.injected_faults["sendMessage"] = ["hang"]
    bot.simulate_message(2002, "hello")
    await bot.wait_until(lambda: not bot.injected_faults["sendMessage"])
    bot.simulate_message(3003, "hello")
    await bot.wait_for_replies(3003)
    await gateway.restart()
    assert await bot.wait_for_replies(2002) == ["ok"]


async def test_rejected_reply_is_reported_and_next_reply_is_sent(bot, gateway):
    bot.injected_faults["sendMessage"] = [make_api_error(403, "Forbidden: bot was blocked by the user")]
    bot.simulate_message(2002, "hello")
    assert (
        "telegram:2002 was not delivered: Forbidden"
        in (await gateway.wait_for_event(MAIN_SESSION_KEY, NoticeEvent)).text
    )
    bot.simulate_message(2002, "again")
    assert await bot.wait_for_replies(2002) == ["ok"]


async def test_undelivered_reply_expires_after_one_day(clock, bot, gateway):
    bot.injected_faults["sendMessage"] = ["hang"]
    bot.simulate_message(2002, "hello")
    await bot.wait_until(lambda: not bot.injected_faults["sendMessage"])
    clock.advance_time(MAX_MESSAGE_AGE_SECONDS + 1)
    await gateway.restart()
    assert "within a day" in (await gateway.wait_for_event(MAIN_SESSION_KEY, NoticeEvent)).text


async def test_reply_is_dropped_when_recipient_is_blocked_during_turn(bot, gateway):
    barrier = StreamBarrier()
    gateway.provider.add_responses("hello", make_text_response("too late", barrier=barrier))
    bot.simulate_message(2002, "hello")
    await barrier.wait_until_paused()
    await gateway.send_request(BlockContact("telegram:2002"))
    barrier.resume_stream()
    assert "no longer admitted" in (await gateway.wait_for_event(MAIN_SESSION_KEY, NoticeEvent)).text
    assert bot.posted_messages == []


def test_rate_limiter_delays_messages_after_burst():
    rate_limiter = RateLimiter(burst_size=3)
    assert [round(rate_limiter.reserve_send("chat", 1000), -3) for _ in range(5)] == [0, 0, 0, 1000, 2000]
    assert rate_limiter.reserve_send("another", 1000) == 0


async def test_message_tool_requires_confirm_and_updates_only_recipient_session(bot, gateway):
    configure_telegram(
        gateway, bot, '[identities]\nsam = "telegram:2002"', defaults='tools.allow = ["message"]'
    )
    gateway.provider.add_responses(
        "ask Sam", make_tool_call_response("message", to="Sam", text="Pizza tonight?")
    )
    await gateway.send_message("ask Sam")
    confirm = await gateway.answer_next_confirm()
    assert "telegram:2002" in confirm.body and "Pizza tonight?" in confirm.body
    await assert_only_recipient_has_message(bot, gateway)


@pytest.mark.parametrize(
    ("recipient", "expected_error"),
    [
        ("telegram:9999", "not admitted"),
        ("telegram:3003", "another agent"),
        ("slack:U1", "No channel"),
        ("nobody", "names no sender"),
    ],
)
async def test_message_tool_rejects_recipient_not_admitted_for_agent(bot, gateway, recipient, expected_error):
    routing_config = '[agents.main]\n[agents.work]\n[[routes]]\nagent = "work"\npeer = 3003'
    configure_telegram(
        gateway, bot, routing_config, defaults='tools.allow = ["message"]\ntools.confirm = "never"'
    )
    gateway.provider.add_responses("write", make_tool_call_response("message", to=recipient, text="hello"))
    await gateway.send_and_wait("write")
    assert expected_error in (await gateway.wait_for_event(MAIN_SESSION_KEY, ToolEndedEvent)).output
    assert bot.posted_messages == []


async def test_message_to_owner_uses_account_routed_to_agent(telegram, slack, gateway, connect_channel):
    gateway.write_config(
        'owner = ["telegram:1001", "slack:U1"]\n[agents.home]\n[agents.main]\n'
        f'[[routes]]\nagent = "main"\nteam = "{TEAM_ID}"',
        defaults='tools.allow = ["message"]\ntools.confirm = "never"',
    )
    await connect_channel(telegram)
    await connect_channel(slack)
    gateway.provider.add_responses("tell me", make_tool_call_response("message", to="owner", text="Done."))
    await gateway.send_and_wait("tell me", agent_id="main")
    assert (await slack.wait_for_replies("U1"), telegram.posted_messages) == (["Done."], [])


async def test_cron_delivery_enters_only_recipient_session(bot, gateway):
    gateway.provider.add_responses("ask about dinner", make_text_response("Pizza tonight?"))
    await gateway.send_request(
        AddJob("dinner", JobSettings(every="1d", message="ask about dinner", deliver="telegram:2002"))
    )
    await gateway.send_request(RunJob("dinner"))
    await assert_only_recipient_has_message(bot, gateway)


async def assert_only_recipient_has_message(bot, gateway):
    assert await bot.wait_for_replies(2002) == ["Pizza tonight?"]
    bot.simulate_message(2002, "yes from A")
    bot.simulate_message(3003, "yes from B")
    assert "Pizza" in (await gateway.provider.wait_for_request("yes from A")).text
    assert "Pizza" not in (await gateway.provider.wait_for_request("yes from B")).text
