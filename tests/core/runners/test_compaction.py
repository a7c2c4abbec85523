import asyncio

import pytest

from muntin.core.protocol.events import CompactionEvent, NoticeEvent, SubagentResultEvent, UserMessageEvent
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import (
    StreamBarrier,
    make_error_response,
    make_parallel_calls_response,
    make_raw_call_response,
    make_text_response,
    make_tool_call_response,
)


async def run_turns(gateway, turn_count=4):
    for turn_index in range(turn_count):
        gateway.provider.add_responses(
            f"topic-{turn_index}",
            make_tool_call_response("subagents"),
            make_text_response(f"answer-{turn_index} " + "word " * 200),
        )
        await gateway.send_and_wait(f"topic-{turn_index}")


def add_summary_response(provider, response):
    """Script `response` for summary requests, by text that occurs in no other user message."""
    provider.add_responses("Assistant called", response)


async def test_compact_retains_recent_turns_and_deletes_no_events(gateway, provider):
    await run_turns(gateway)
    add_summary_response(provider, make_text_response("they spoke of topics"))
    assert "Compacted" in (await gateway.send_message("/compact the dates")).output
    assert "the dates" in provider.requests[-1].system_prompt
    await gateway.restart()
    estimated_tokens = gateway.sessions[MAIN_SESSION_KEY].context_tokens
    await gateway.send_and_wait("and then?")

    request = provider.requests[-1]
    assert estimated_tokens == pytest.approx(len(request.raw) / 4, rel=0.3)
    assert "they spoke of topics" in request.messages[0].text
    assert "answer-0" not in request.text
    assert "topic-3" in request.text
    assert "answer-3" in request.text
    assert provider.validation_errors == []
    assert len(await gateway.get_events(event_type=UserMessageEvent)) == 5


async def test_compaction_runs_before_context_is_full_and_saves_note(gateway, provider):
    gateway.write_config(context_window=20_000)
    await run_turns(gateway)
    add_summary_response(provider, make_text_response("the boat is called Petrel"))
    provider.add_responses("nearly full", make_text_response("yes", usage=(17_000, 10)))
    await gateway.send_and_wait("nearly full")
    provider.add_responses("recall", make_tool_call_response("memory_search", query="boat"))
    await gateway.send_and_wait("recall")

    assert len(await gateway.get_events(event_type=CompactionEvent)) == 1
    assert "answer-0" not in provider.get_requests("recall")[0].text
    assert "Petrel" in provider.requests[-1].tool_results[-1]


async def test_large_window_is_compacted_at_default_context_limit(gateway, provider):
    gateway.write_config(context_window=1_000_000)
    await run_turns(gateway)
    add_summary_response(provider, make_text_response("a summary"))
    provider.add_responses("long", make_text_response("yes", usage=(190_000, 10)))
    for text in ("long", "next"):
        await gateway.send_and_wait(text)
    assert len(await gateway.get_events(event_type=CompactionEvent)) == 1


async def test_context_overflow_triggers_compaction_and_retry(gateway, provider):
    await run_turns(gateway)
    add_summary_response(provider, make_text_response("a summary"))
    provider.add_responses(
        "one more",
        make_error_response(400, "This model's maximum context length is 8192 tokens"),
        make_text_response("it fits"),
    )

    assert (await gateway.send_and_wait("one more")).reply == "it fits"
    assert len(await gateway.get_events(event_type=CompactionEvent)) == 1


async def test_history_larger_than_context_window_is_summarized_in_chunks(gateway, provider):
    await run_turns(gateway, turn_count=12)
    gateway.write_config(context_window=2000)
    request_count = len(provider.requests)
    add_summary_response(provider, make_text_response("the opening"))
    await gateway.send_message("/compact")

    summary_requests = provider.requests[request_count:]
    assert len(summary_requests) > 1
    assert all(len(request.raw) < 4 * 2000 for request in summary_requests)
    assert "the opening" in summary_requests[1].text
    assert all(
        f"answer-{turn} " in "".join(request.text for request in summary_requests) for turn in range(10)
    )


@pytest.mark.parametrize(
    "response",
    [make_text_response(" "), lambda request: make_error_response(400, "no")],
    ids=["empty", "error"],
)
async def test_failed_summary_leaves_context_unchanged(gateway, provider, response):
    await run_turns(gateway)
    add_summary_response(provider, response)
    assert "unchanged" in (await gateway.send_message("/compact")).output
    await gateway.send_and_wait("and then?")

    assert "answer-0" in provider.requests[-1].text
    assert "Could not compact" in (await gateway.get_events(event_type=NoticeEvent))[0].text


async def test_result_arriving_during_compaction_is_processed_afterward(gateway, provider):
    child_barrier, summary_barrier = StreamBarrier(), StreamBarrier()
    await run_turns(gateway)
    provider.add_responses("errand", make_text_response("the findings", barrier=child_barrier))
    add_summary_response(provider, make_text_response("a slow summary", barrier=summary_barrier))
    await gateway.send_message("/spawn errand")
    compact_task = asyncio.create_task(gateway.send_message("/compact"))
    await summary_barrier.wait_until_paused()
    child_barrier.resume_stream()
    await gateway.wait_until(lambda: gateway.sessions[MAIN_SESSION_KEY].queued)
    summary_barrier.resume_stream()
    await compact_task

    assert "a slow summary" in (await provider.wait_for_request("the findings")).text
    assert len(await gateway.get_events(event_type=SubagentResultEvent)) == 1


def make_length_limited_response(max_chars, response):
    return lambda request: (
        make_error_response(400, "context length exceeded") if len(request.text) > max_chars else response
    )


async def test_compaction_repeats_until_request_fits_unknown_context_window(gateway, provider):
    await run_turns(gateway, turn_count=16)
    add_summary_response(provider, make_text_response("a summary"))
    provider.add_responses(
        "one more",
        make_length_limited_response(len(provider.requests[0].text) + 3000, make_text_response("it fits")),
    )

    assert (await gateway.send_and_wait("one more")).reply == "it fits"
    assert len(await gateway.get_events(event_type=CompactionEvent)) > 1


async def test_unrecoverable_overflow_fails_turn_and_session_stays_usable(gateway, provider):
    await run_turns(gateway)
    provider.add_responses("a tome", lambda request: make_error_response(400, "context length exceeded"))

    assert "too long" in (await gateway.send_and_wait("a tome")).error
    provider.add_responses("shorter", make_text_response("fine"))
    assert (await gateway.send_and_wait("shorter")).reply == "fine"


async def test_compaction_retains_last_turn_regardless_of_size(gateway, provider):
    await gateway.send_and_wait("hello")
    await run_turns(gateway, turn_count=1)
    await gateway.send_message("/compact")
    await gateway.send_and_wait("and then?")

    assert "hello" not in provider.requests[-1].messages[1].text
    assert "topic-0" in provider.requests[-1].messages[1].text


@pytest.mark.parametrize("read_count", [1, 8])
async def test_oversized_tool_results_do_not_fail_turn(gateway, provider, read_count):
    gateway.write_config(defaults='sandbox.mode = "off"', context_window=8000)
    (gateway.get_workspace() / "big").write_text("some words in a line\n" * 1900)
    read_calls = make_parallel_calls_response(*[make_tool_call_response("read", path="big")] * read_count)
    provider.add_responses(
        "look",
        lambda request: make_text_response("seen") if "a summary" in request.text else read_calls,
        make_length_limited_response(32_000, make_text_response("seen")),
    )
    provider.add_responses("[Summary of what came before]", make_text_response("a summary"))
    provider.add_responses("User: look", make_text_response("a summary"))
    add_summary_response(provider, make_text_response("a summary"))

    assert (await gateway.send_and_wait("look")).reply == "seen"
    assert bool(await gateway.get_events(event_type=CompactionEvent)) == (read_count > 1)
    assert provider.validation_errors == []


async def test_summary_by_fallback_model_emits_notice(gateway, provider):
    gateway.write_config(defaults='fallbacks = ["lab/large"]')
    await run_turns(gateway)
    add_summary_response(
        provider,
        lambda request: (
            make_error_response(400) if request.model == "small" else make_text_response("a summary")
        ),
    )
    await gateway.send_message("/compact")

    assert "Falling back to lab/large" in (await gateway.wait_for_event(MAIN_SESSION_KEY, NoticeEvent)).text


async def test_confirm_answer_is_not_reused_for_call_id_repeated_after_compaction(gateway, provider):
    gateway.write_config(defaults='tools.confirm = "always"', context_window=20_000)
    duplicate_call = make_raw_call_response("memory_search", '{"query": "x"}', call_id="call_0")
    large_call = make_tool_call_response("subagents").with_changes(usage=(17_000, 10))
    provider.add_responses(
        "search",
        duplicate_call,
        lambda request: duplicate_call if "a summary" in request.text else large_call,
    )
    add_summary_response(provider, make_text_response("a summary"))
    await gateway.send_message("search")
    first_confirm, _ = await gateway.answer_next_confirm(), await gateway.answer_next_confirm()

    repeated_confirm = await gateway.wait_for_confirm()
    assert (repeated_confirm.call, repeated_confirm.arguments) == (
        first_confirm.call,
        first_confirm.arguments,
    )


async def test_summary_cut_at_length_limit_is_refused(gateway, provider):
    await run_turns(gateway)
    add_summary_response(provider, make_text_response("they spoke", finish_reason="length"))

    assert "length limit" in (await gateway.send_message("/compact")).output
    assert await gateway.get_events(event_type=CompactionEvent) == []


async def test_request_survives_repeated_compaction_within_its_turn(gateway, provider):
    gateway.write_config(context_window=20_000)
    request_text, step_numbers = "Rename the module; keep « every » word.", iter(range(10))

    def respond(request):
        if (step_number := next(step_numbers)) == 4:
            return make_text_response("renamed")
        return make_tool_call_response("memory_search", query=f"step{step_number}").with_changes(
            usage=(17_000, 10)
        )

    provider.add_responses(request_text, *[respond] * 5)
    add_summary_response(provider, make_text_response("a summary"))
    provider.add_responses("User: " + request_text, make_text_response("a summary"))
    assert (await gateway.send_and_wait(request_text)).reply == "renamed"
    await gateway.restart()
    gateway.write_config()
    await gateway.send_and_wait("thanks")

    assert len(await gateway.get_events(event_type=CompactionEvent)) == 3
    for request in filter(lambda request: request.tool_names, provider.requests):
        assert [message.text for message in request.messages].count(request_text) == 1
    assert "step0" not in provider.requests[-1].text


async def test_large_context_window_compacts_at_token_limit(gateway, provider):
    gateway.write_config(context_window=1_000_000)
    await run_turns(gateway, turn_count=2)
    add_summary_response(provider, make_text_response("a summary"))
    provider.add_responses("grown", make_text_response("yes", usage=(190_000, 10)))
    await gateway.send_and_wait("grown")
    await gateway.send_and_wait("and then?")

    assert len(await gateway.get_events(event_type=CompactionEvent)) == 1


async def test_long_message_is_summarized_without_omissions(gateway, provider):
    words = [f"w{index:04}" for index in range(4000)]
    await gateway.send_and_wait(" ".join(words))
    await gateway.send_and_wait("next")
    gateway.write_config(context_window=4000)
    await gateway.send_message("/compact")

    chunks = [request.last_user_text.rpartition("\nok\n\n")[2] for request in provider.requests[2:]]
    assert " ".join(words) in "".join(chunk.replace("\n\n", "") for chunk in chunks)
