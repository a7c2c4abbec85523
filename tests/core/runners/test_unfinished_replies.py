"""Whoever waits for a turn gets its answer, or is told that it is missing or incomplete."""

import pytest

from muntin.core.protocol.events import SubagentResultEvent, ToolEndedEvent, ToolStartedEvent
from muntin.core.sessions.turn_reply import NO_REPLY_TEXT, OUTPUT_LIMIT_NOTE
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import (
    StreamBarrier,
    make_raw_call_response,
    make_text_response,
    make_tool_call_response,
)

TAGGED_CALL = '<tool_call>\n{"name": "subagents", "arguments": {}}\n</tool_call>'


@pytest.mark.parametrize(("text", "expected_reply"), [("It is 42.", "It is 42."), ("", NO_REPLY_TEXT)])
async def test_empty_final_reply_falls_back_to_text_beside_call(gateway, provider, text, expected_reply):
    await gateway.send_and_wait("an earlier turn")
    provider.add_responses(
        "question", make_tool_call_response("subagents").with_changes(text=text), make_text_response("")
    )

    assert (await gateway.send_and_wait("question")).reply == expected_reply


@pytest.mark.parametrize(
    ("text", "expected_outcome", "expected_text"),
    [("", "failed", "cut off at its length limit"), ("half of", "failed", f"half of\n\n{OUTPUT_LIMIT_NOTE}")],
)
async def test_parent_is_told_that_reply_was_cut(gateway, provider, text, expected_outcome, expected_text):
    provider.add_responses("errand", make_text_response(text, thinking="hm", finish_reason="length"))
    await gateway.send_message("/spawn errand")

    result = await gateway.wait_for_event(MAIN_SESSION_KEY, SubagentResultEvent)
    assert result.outcome == expected_outcome
    assert expected_text in result.summary


async def test_send_prints_cut_reply_and_fails(gateway, provider):
    provider.add_responses("essay", make_text_response("half of", finish_reason="length"))
    result = await gateway.run_cli("send", "essay")

    assert (result.returncode, result.stdout) == (1, f"half of\n\n{OUTPUT_LIMIT_NOTE}\n")
    assert "max_output_tokens" in result.stderr
    assert (await gateway.send_and_wait("continue")).outcome == "ok"


@pytest.mark.parametrize("finish_reason", ["model_length", "MAX_TOKENS"])
async def test_nonstandard_length_reason_marks_reply_as_cut(gateway, provider, finish_reason):
    provider.add_responses("essay", make_text_response("half of", finish_reason=finish_reason))

    assert (await gateway.send_and_wait("essay")).reply.endswith(OUTPUT_LIMIT_NOTE)


async def test_model_is_told_of_stop_by_denied_limit_confirm(gateway, provider):
    gateway.write_config(defaults="limits.steps = 1")
    provider.add_responses("delete it", make_tool_call_response("subagents"))
    receipt = await gateway.send_message("delete it")
    await gateway.answer_next_confirm("deny")
    assert (await gateway.wait_for_turn_end(receipt)).outcome == "failed"
    provider.add_responses("hello", make_text_response("hi"))
    await gateway.send_and_wait("hello")

    assert "was stopped" in provider.requests[-1].messages[-2].text


async def test_call_cut_at_length_limit_does_not_run(gateway, provider):
    provider.add_responses("go", make_raw_call_response("subagents", "").with_changes(finish_reason="length"))
    await gateway.send_and_wait("go")

    assert "length limit" in (await gateway.get_events(event_type=ToolEndedEvent))[0].output
    assert await gateway.get_events(event_type=ToolStartedEvent) == []


async def test_model_is_told_of_stop_before_first_token(gateway, provider):
    provider.add_responses("delete it", make_text_response("", barrier=(barrier := StreamBarrier())))
    await gateway.send_message("delete it")
    await barrier.wait_until_paused()
    await gateway.send_message("/stop")
    provider.add_responses("hello", make_text_response("hi"))
    await gateway.send_and_wait("hello")

    _, stop_note, _ = provider.requests[-1].messages
    assert "was stopped" in stop_note.text


@pytest.mark.parametrize(
    "text",
    [
        TAGGED_CALL,
        "Let me look.\n<function=subagents>\n</function>",
        '[TOOL_CALLS] [{"name": "subagents"}]',
        '{"name": "subagents", "parameters": {}}',
    ],
)
async def test_call_written_as_text_is_retried(gateway, provider, text):
    provider.add_responses(
        "go", make_text_response(text), make_tool_call_response("subagents"), make_text_response("none")
    )

    assert (await gateway.send_and_wait("go")).reply == "none"
    assert "written as text" in provider.requests[1].last_user_text


@pytest.mark.parametrize("second_text", [TAGGED_CALL, ""])
async def test_call_written_as_text_twice_fails_turn(gateway, provider, second_text):
    provider.add_responses("go", make_text_response(TAGGED_CALL), make_text_response(second_text))

    assert "as text twice" in (await gateway.send_and_wait("go")).error


@pytest.mark.parametrize(
    "text",
    [f"Qwen writes:\n```\n{TAGGED_CALL}\n```", "The <tool_call> tag.", '{"name": "tea", "arguments": 1}'],
)
async def test_quoted_call_markup_is_an_ordinary_reply(gateway, provider, text):
    provider.add_responses("explain", make_text_response(text))

    assert (await gateway.send_and_wait("explain")).reply == text


async def test_spawn_with_default_model_inherits_model(gateway, provider):
    provider.add_responses(
        "delegate", make_tool_call_response("sessions_spawn", task="errand", model="default")
    )
    await gateway.send_message("/model lab/large")
    await gateway.send_message("delegate")

    assert (await provider.wait_for_request("errand")).model == "large"


async def test_missing_model_error_names_agent(gateway):
    gateway.home.config_file.write_text("[agents.main]\n[agents.work]\n")

    assert "muntin setup --agent work" in (await gateway.send_and_wait("hello", agent_id="work")).error
