"""The main session's turns, and its slash commands."""

import pytest

from muntin.core.errors import MuntinError, UsageError
from muntin.core.protocol.events import (
    AssistantMessageEvent,
    DeliveryEvent,
    ReplyAddress,
    ToolEndedEvent,
    TurnEndedEvent,
    UserMessageEvent,
)
from muntin.core.protocol.sessions import MAX_MESSAGE_CHARS, InterruptSession, SearchHistory
from muntin.core.protocol.slash import SLASH_COMMANDS
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import (
    StreamBarrier,
    make_error_response,
    make_text_response,
    make_tool_call_response,
)


async def test_text_and_thinking_are_streamed_then_stored(gateway, provider):
    barrier = StreamBarrier()
    provider.add_responses(
        "hello",
        make_text_response("one two three four", thinking="pondering", barrier=barrier, usage=(12, 4)),
    )
    receipt = await gateway.send_message("hello")
    assert (await gateway.wait_for_stream_text(MAIN_SESSION_KEY, "one two")).thinking == "pondering"
    barrier.resume_stream()

    assert (await gateway.wait_for_turn_end(receipt)).reply == "one two three four"
    (reply,) = await gateway.get_events(event_type=AssistantMessageEvent)
    assert (reply.thinking, reply.usage.total_tokens, gateway.sessions[MAIN_SESSION_KEY].context_tokens) == (
        "pondering",
        16,
        16,
    )


async def test_message_sent_during_turn_is_queued_for_next_step(gateway, provider):
    barrier = StreamBarrier()
    provider.add_responses(
        "begin", make_tool_call_response("subagents").with_changes(text="let me look", barrier=barrier)
    )
    first_receipt = await gateway.send_message("begin")
    await barrier.wait_until_paused()
    second_receipt = await gateway.send_message("also this\nand more")
    assert gateway.sessions[MAIN_SESSION_KEY].queued == ("also this",)
    barrier.resume_stream()

    assert (await gateway.wait_for_turn_end(first_receipt)).messages == (
        first_receipt.message,
        second_receipt.message,
    )
    assert [message.role for message in provider.requests[1].messages] == [
        "user",
        "assistant",
        "tool",
        "user",
    ]
    assert gateway.sessions[MAIN_SESSION_KEY].queued == ()


async def test_inbox_items_with_different_addresses_get_separate_turns(gateway, provider):
    barrier, session = StreamBarrier(), await gateway.server.agents.resolve_session(MAIN_SESSION_KEY)
    provider.add_responses(
        "from the terminal",
        make_tool_call_response("subagents").with_changes(text="let me look", barrier=barrier),
    )
    receipt = await gateway.send_message("from the terminal")
    await barrier.wait_until_paused()
    await session.enqueue_message(UserMessageEvent("from a chat"), ReplyAddress("telegram", "default", "1"))
    barrier.resume_stream()

    assert (await gateway.wait_for_turn_end(receipt)).messages == (receipt.message,)
    assert "from a chat" not in provider.requests[1].text
    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, TurnEndedEvent, count=2)).outcome == "ok"


async def test_delivery_enters_context_without_model_call(gateway, provider):
    await (await gateway.server.agents.resolve_session(MAIN_SESSION_KEY)).enqueue_message(
        DeliveryEvent("briefing", "Three meetings today")
    )
    await gateway.wait_for_event(MAIN_SESSION_KEY, DeliveryEvent)
    await gateway.send_and_wait("when is the first?")

    (request,) = provider.requests
    assert "Three meetings today" in request.text


async def test_interrupt_preserves_partial_reply_and_session_continues(gateway, provider):
    barrier = StreamBarrier()
    provider.add_responses("tell me", make_text_response("once upon a time", barrier=barrier))
    receipt = await gateway.send_message("tell me")
    await gateway.wait_for_stream_text(MAIN_SESSION_KEY, "once upon")
    await gateway.send_request(InterruptSession(MAIN_SESSION_KEY))
    await barrier.wait_for_disconnect()

    assert (await gateway.wait_for_turn_end(receipt)).outcome == "interrupted"
    assert (await gateway.send_and_wait("go on")).outcome == "ok"
    request, partial_reply, stop_note, next_request = (
        message.text for message in provider.requests[-1].messages
    )
    assert (request, partial_reply, next_request) == ("tell me", "once upon", "go on")
    assert "was stopped" in stop_note


async def test_failed_turn_has_single_line_error_and_retains_message(gateway, provider):
    provider.add_responses("my question", make_error_response(401, "bad key"))
    turn_end = await gateway.send_and_wait("my question")
    assert (turn_end.outcome, gateway.sessions[MAIN_SESSION_KEY].state) == ("failed", "failed")
    assert "\n" not in turn_end.error

    assert (await gateway.send_and_wait("again")).outcome == "ok"
    assert "my question" in provider.requests[-1].text


async def test_empty_reply_leaves_session_usable(gateway, provider):
    provider.add_responses("hush", make_text_response(""))
    provider.add_responses("speak", make_text_response("ok"))
    assert "empty" in (await gateway.send_and_wait("hush")).error
    assert (await gateway.send_and_wait("speak")).reply == "ok"
    assert provider.validation_errors == []


async def test_request_has_previous_request_as_prefix(gateway, provider):
    provider.add_responses(
        "first", make_tool_call_response("memory_save", text="likes tea"), make_text_response("Noted.")
    )
    await gateway.send_and_wait("first")
    await gateway.send_and_wait("second")

    for previous_request, next_request in zip(provider.requests, provider.requests[1:], strict=False):
        assert next_request["messages"][: len(previous_request["messages"])] == previous_request["messages"]
        assert next_request["tools"] == previous_request["tools"]


async def test_huge_output_is_truncated_for_model_and_complete_in_log(gateway, provider):
    gateway.write_config(defaults='sandbox.mode = "off"\ntools.confirm = "never"')
    provider.add_responses("count", make_tool_call_response("exec", command="seq 1 30000"))
    await gateway.send_and_wait("count")

    (sent_output,), (tool_result,) = (
        provider.requests[-1].tool_results,
        await gateway.get_events(event_type=ToolEndedEvent),
    )
    assert len(sent_output) < 31_000
    assert "1\n2\n3\n" in sent_output
    assert "29999\n30000" in sent_output
    assert "\n15000\n" in tool_result.output


async def test_new_clears_context_and_preserves_transcript_and_settings(gateway, provider):
    await gateway.send_message("/model lab/large")
    await gateway.send_and_wait("old talk")
    await gateway.send_message("/new")
    await gateway.restart()
    await gateway.send_and_wait("new talk")

    assert "old talk" not in provider.requests[-1].text
    assert provider.requests[-1].model == "large"
    assert [message.text for message in await gateway.get_events(event_type=UserMessageEvent)] == [
        "old talk",
        "new talk",
    ]


async def test_usage_and_context_commands_report_tokens_and_unknown_cost(gateway, provider):
    provider.add_responses("hello", make_text_response("hi", usage=(1200, 34)))
    await gateway.send_and_wait("hello")

    assert "1.2k tokens, cost unknown" in (await gateway.send_message("/usage")).output
    assert "1.2k of 400k" in (await gateway.send_message("/context")).output


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        ("/thnk off", "Did you mean /think"),
        ("/think hihg", "Did you mean high"),
        ("/model lba/x", "lab"),
        (" \n", "empty"),
    ],
)
async def test_invalid_input_raises_hint_without_model_call(gateway, provider, line, expected_error):
    with pytest.raises(MuntinError, match=expected_error):
        await gateway.send_message(line)
    assert (provider.requests, await gateway.get_events()) == ([], [])


async def test_message_starting_with_path_is_not_slash_command(gateway):
    assert (await gateway.send_and_wait("/etc/hosts looks odd")).reply == "ok"


async def test_oversized_message_is_rejected(gateway):
    with pytest.raises(MuntinError, match="the limit is"):
        await gateway.send_message("x" * (MAX_MESSAGE_CHARS + 1))


async def test_every_listed_slash_command_has_handler(gateway):
    for command in SLASH_COMMANDS:
        try:
            output = (await gateway.send_message(f"/{command.name}")).output
        except UsageError as error:
            output = str(error)
        assert output
        assert "There is no command" not in output


@pytest.mark.parametrize("query", ["PARIS train", "巴黎的火车", "火车", '"paris', "to rain"])
async def test_search_matches_literal_terms_in_any_script(gateway, query):
    await gateway.send_and_wait('a train to "Paris": 去巴黎的火车')
    await gateway.send_and_wait("a bus to Rome")

    assert [
        (hit.session, "Paris" in hit.excerpt) for hit in await gateway.send_request(SearchHistory(query))
    ] == [(MAIN_SESSION_KEY, True)]


async def test_think_default_takes_effect_during_turn(gateway, provider):
    provider.add_responses(
        "take your time", make_text_response("one two", barrier=(barrier := StreamBarrier()))
    )
    await gateway.send_message("/think high")
    await gateway.send_message("take your time")
    await barrier.wait_until_paused()

    assert (await gateway.send_message("/think default")).output == "Thinking is now off."
