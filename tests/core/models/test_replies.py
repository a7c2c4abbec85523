import asyncio
import json

import pytest

from muntin.core.models.conversation import ModelPrompt, ModelReply, ToolSchema, UserMessage
from muntin.core.protocol.events import AssistantMessageEvent, ImageAttachment
from tests.fakes.images import make_image_bytes
from tests.fakes.provider import (
    ScriptedResponse,
    StreamBarrier,
    make_error_response,
    make_parallel_calls_response,
    make_raw_call_response,
    make_text_response,
    make_tool_call_response,
)

parametrize_both_apis = pytest.mark.parametrize("model", ["lab/small", "claude/small"])
PNG_IMAGE = ImageAttachment("image/png", make_image_bytes())


def make_chunk_response(*deltas, finish_reason="stop", usage=None):
    """Return a response whose chat completions stream has one chunk for each of `deltas`."""
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    events = [{"choices": [choice]} for choice in choices]
    events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}], "usage": usage})
    chunk_fields = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "small"}
    return ScriptedResponse(
        raw="".join(f"data: {json.dumps(chunk_fields | event)}\n\n" for event in events).encode()
    )


def make_tool_call_delta(index, call_id=None, name=None, arguments="", **extra_fields):
    return {
        "tool_calls": [
            {
                "index": index,
                "id": call_id,
                "function": {"name": name, "arguments": arguments},
                **extra_fields,
            }
        ]
    }


@parametrize_both_apis
async def test_tool_call_turn_streams_text_and_thinking(conversation, model):
    response = make_tool_call_response("read", path="a").with_changes(
        text="Let me look", thinking="Which file?", usage=(120, 7)
    )
    conversation.provider.add_responses("go", response, make_text_response("It says yes"))

    first_reply = await conversation.request_reply("go", model, "high")
    second_reply = await conversation.request_reply(None, model, "high")

    assert (first_reply.text, first_reply.thinking, first_reply.model) == (
        "Let me look",
        "Which file?",
        model,
    )
    assert [(tool_call.name, json.loads(tool_call.arguments)) for tool_call in first_reply.calls] == [
        ("read", {"path": "a"})
    ]
    assert (first_reply.usage.input, first_reply.usage.output, first_reply.usage.estimated) == (120, 7, False)
    assert "".join(conversation.get_progress_messages("text")) == first_reply.text + second_reply.text
    assert conversation.get_progress_messages("thinking") == ["Which file?"]
    request = conversation.provider.requests[-1]
    assert (request.system_prompt, request.tool_names, request.tool_results) == (
        "Be brief.",
        ["read"],
        ["result"],
    )
    assert request.messages[1].thinking == "Which file?"


@parametrize_both_apis
async def test_cancellation_closes_stream_immediately(conversation, model):
    barrier = StreamBarrier()
    conversation.provider.add_responses("go", make_text_response("one two three four", barrier=barrier))
    reply_task = asyncio.create_task(conversation.request_reply("go", model))
    await barrier.wait_until_paused()

    reply_task.cancel()

    await barrier.wait_for_disconnect()
    with pytest.raises(asyncio.CancelledError):
        await reply_task
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_thinking_level_maps_to_api_specific_setting(conversation):
    await conversation.request_reply("a", thinking="high")
    await conversation.request_reply("b", thinking="off")
    await conversation.request_reply("c", "claude/small", "high")
    conversation.write_models_config("supports_thinking = false")
    await conversation.request_reply("d", thinking="high")

    high, off, claude, unsupported = conversation.provider.requests
    assert high["reasoning_effort"] == "high"
    assert claude["thinking"]["type"] in ("enabled", "adaptive")
    assert "reasoning_effort" not in off | unsupported


@pytest.mark.parametrize(
    ("first_model", "second_model"), [("claude/a", "claude/b"), ("claude/a", "lab/a"), ("lab/a", "claude/a")]
)
async def test_thinking_is_not_replayed_to_different_model(conversation, first_model, second_model):
    conversation.provider.add_responses(
        "go",
        make_tool_call_response("read", path="a").with_changes(thinking="a private thought"),
        make_text_response("done"),
    )
    await conversation.request_reply("go", first_model, "high")

    assert (await conversation.request_reply(None, second_model, "high")).text == "done"
    assert "private thought" not in conversation.provider.requests[-1].text


async def test_deepseek_reasoning_is_replayed_after_restart(conversation):
    await conversation.credential_store.add_credential("deepseek", "default", "sk-deep")
    conversation.provider.add_responses(
        "go",
        make_tool_call_response("read", path="a").with_changes(thinking="step one"),
        make_text_response("done"),
    )
    await conversation.request_reply("go", "deepseek/deepseek-flash", "high")
    await conversation.model_client.close()
    conversation.create_model_services()

    await conversation.request_reply(None, "deepseek/deepseek-flash", "high")

    assert conversation.provider.requests[-1]["messages"][2]["reasoning_content"] == "step one"


async def test_thinking_with_rejected_signature_is_omitted_on_retry(conversation):
    def reject_signed_thinking(request):
        return (
            make_error_response(400, "Invalid `signature` in `thinking` block")
            if "signed" in request.text
            else make_text_response("fine")
        )

    conversation.provider.add_responses(
        "go", make_text_response("first", thinking="hm"), reject_signed_thinking
    )
    await conversation.request_reply("go", "claude/a", "high")

    assert (await conversation.request_reply("on", "claude/a", "high")).text == "fine"


@parametrize_both_apis
async def test_duplicate_call_ids_are_made_unique(conversation, model):
    duplicate_call = make_raw_call_response("read", "{}", call_id="call_0")
    conversation.provider.add_responses(
        "go",
        make_parallel_calls_response(duplicate_call, duplicate_call),
        duplicate_call,
        make_raw_call_response("read", "{}", call_id="functions.read:0"),
        make_text_response("done"),
    )

    replies = [
        await conversation.request_reply("go", model),
        *[await conversation.request_reply(None, model) for _ in range(3)],
    ]

    call_ids = [tool_call.id for reply in replies for tool_call in reply.calls]
    assert len(set(call_ids)) == 4
    assert all(call_id.replace("_", "").isalnum() for call_id in call_ids)


@parametrize_both_apis
async def test_invalid_json_arguments_are_stored_verbatim_and_replayed_as_json(conversation, model):
    conversation.provider.add_responses("go", make_raw_call_response("read", '{"path": oops'))

    assert (await conversation.request_reply("go", model)).calls[0].arguments == '{"path": oops'
    await conversation.request_reply(None, model)
    assert json.loads(conversation.provider.requests[-1].messages[1].calls[0].arguments) == {
        "invalid_json": '{"path": oops'
    }


async def test_invalid_tool_name_is_sanitized_on_replay(conversation):
    conversation.provider.add_responses("go", make_tool_call_response("read<|channel|> file"))

    assert (await conversation.request_reply("go")).calls[0].name == "read<|channel|> file"
    await conversation.request_reply()
    assert conversation.provider.requests[-1].messages[1].calls[0].name.isidentifier()


@parametrize_both_apis
async def test_empty_messages_are_not_sent(conversation, model):
    conversation.provider.add_responses("go", make_text_response(""))
    assert (await conversation.request_reply("go", model)).text == ""
    conversation.messages.append(
        ModelReply(AssistantMessageEvent(model, text=" ", thinking="cut short", is_truncated=True))
    )

    await conversation.request_reply(" ", model)

    assert {message.role for message in conversation.provider.requests[-1].messages} == {"user"}


@pytest.mark.parametrize(
    "deltas",
    [
        pytest.param(
            [
                make_tool_call_delta(0, "a", "read", '{"n":1}'),
                make_tool_call_delta(0, "b", "read", '{"n":2}'),
            ],
            id="every index is 0",
        ),
        pytest.param(
            [
                make_tool_call_delta(None, "a", "read", '{"n":1}'),
                make_tool_call_delta(None, "b", "read", '{"n":2}'),
            ],
            id="no index",
        ),
        pytest.param(
            [
                make_tool_call_delta(0, None, "read", '{"n":1}'),
                make_tool_call_delta(1, None, "read", '{"n":2}'),
            ],
            id="no ids",
        ),
        pytest.param(
            [
                make_tool_call_delta(None, "", "read", '{"n":1}'),
                make_tool_call_delta(None, "", "read", '{"n":2}'),
            ],
            id="neither",
        ),
        pytest.param(
            [
                make_tool_call_delta(0, "a", "read", '{"n"'),
                make_tool_call_delta(0, "a", "read", ":1}"),
                make_tool_call_delta(1, "b", "read", '{"n":2}'),
            ],
            id="name repeated",
        ),
        pytest.param(
            [
                make_tool_call_delta(0, "a", "read"),
                make_tool_call_delta(1, "b", "read", '{"n":2}'),
                make_tool_call_delta(0, "", "", '{"n":1}'),
            ],
            id="interleaved",
        ),
    ],
)
async def test_parallel_calls_are_separated_for_each_delta_format(conversation, deltas):
    conversation.provider.add_responses("go", make_chunk_response(*deltas))

    reply = await conversation.request_reply("go")

    assert [(tool_call.name, tool_call.arguments) for tool_call in reply.calls] == [
        ("read", '{"n":1}'),
        ("read", '{"n":2}'),
    ]


async def test_gemini_thought_signature_is_replayed_with_call(conversation):
    signature = {"google": {"thought_signature": "abc"}}
    conversation.provider.add_responses(
        "go", make_chunk_response(make_tool_call_delta(0, "a", "read", "{}", extra_content=signature))
    )
    await conversation.request_reply("go")

    await conversation.request_reply()

    assert conversation.provider.requests[-1]["messages"][2]["tool_calls"][0]["extra_content"] == signature


@pytest.mark.parametrize(
    "deltas",
    [
        [{"reasoning": "hm"}, {"content": "yes"}],
        [{"content": "<think>"}, {"content": "hm"}, {"content": "</think>"}, {"content": "yes"}],
    ],
)
async def test_reasoning_is_parsed_from_field_or_think_tags(conversation, deltas):
    conversation.provider.add_responses("go", make_chunk_response(*deltas))

    reply = await conversation.request_reply("go")

    assert (reply.thinking, reply.text) == ("hm", "yes")


async def test_split_surrogate_pair_does_not_break_reply(conversation):
    conversation.provider.add_responses(
        "go", make_chunk_response({"content": "a\ud83d"}, {"content": "\ude00b\ud83d"})
    )

    assert (await conversation.request_reply("go")).text == "a😀b\ufffd"
    assert "".join(conversation.get_progress_messages("text")).encode()


async def test_unknown_finish_reason_is_accepted_unless_it_indicates_failure(conversation):
    responses = iter(
        [
            make_chunk_response({"content": "ha"}, finish_reason="abort"),
            make_chunk_response({"content": "whole"}, finish_reason="eos"),
        ]
    )
    conversation.provider.add_responses("go", lambda request: next(responses))

    assert (await conversation.request_reply("go")).text == "whole"


async def test_tool_schema_omits_constraints_that_llama_cpp_rejects(conversation):
    string_schema = {"type": "string", "pattern": "\\S", "maxLength": 100_000}
    tool = ToolSchema("find", "Find.", {"type": "object", "properties": {"pattern": string_schema}})

    await conversation.model_client.complete_with_fallbacks(
        ModelPrompt("lab/small", "off", "", (UserMessage("go"),), (tool,)), print
    )

    sent_schema = conversation.provider.requests[0]["tools"][0]["function"]["parameters"]
    assert sent_schema["properties"] == {"pattern": {"type": "string"}}


async def test_reply_at_length_limit_emits_warning(conversation):
    conversation.provider.add_responses(
        "go", make_chunk_response({"content": "and then"}, finish_reason="length")
    )

    assert (await conversation.request_reply("go")).text == "and then"
    assert conversation.get_progress_messages("warning") == ["The reply stopped at the model's length limit."]


@parametrize_both_apis
async def test_images_are_sent_to_model_that_supports_them(conversation, model):
    conversation.provider.add_responses("go", make_tool_call_response("read", path="a.png"))
    await conversation.request_reply("go", model, images=(PNG_IMAGE,))
    await conversation.request_reply(None, model, images=(PNG_IMAGE,))

    assert sum(message.image_count for message in conversation.provider.requests[-1].messages) == 2


async def test_rejected_images_are_omitted_on_retry(conversation):
    def reject_images(request):
        return (
            make_error_response(500, "image input is not supported")
            if request.messages[0].image_count
            else make_text_response("no eyes")
        )

    conversation.provider.add_responses("go", reject_images)

    assert (await conversation.request_reply("go", images=(PNG_IMAGE,))).text == "no eyes"
    assert "no images" in conversation.get_progress_messages("warning")[0]
    assert not conversation.model_catalog.resolve_model("lab/small").supports_images


async def test_rejected_thinking_level_is_omitted_with_one_warning(conversation):
    conversation.provider.add_responses(
        "go",
        lambda request: (
            make_error_response(400, '"x" does not support thinking')
            if "reasoning_effort" in request
            else make_text_response("hi")
        ),
    )

    replies = [await conversation.request_reply("go", "ollama/x", "medium") for _ in range(2)]

    assert [reply.text for reply in replies] == ["hi", "hi"]
    assert len(conversation.provider.requests) == 3
    assert ["no thinking level" in warning for warning in conversation.get_progress_messages("warning")] == [
        True
    ]


async def test_request_has_previous_request_as_prefix(conversation):
    conversation.provider.add_responses(
        "go",
        make_tool_call_response("read", path="a").with_changes(thinking="hm"),
        make_text_response("done"),
    )
    await conversation.request_reply("go")
    await conversation.request_reply()
    await conversation.request_reply("more")

    _, previous_request, next_request = conversation.provider.requests
    assert next_request["messages"][: len(previous_request["messages"])] == previous_request["messages"]
    assert next_request["tools"] == previous_request["tools"]


async def test_anthropic_request_enables_caching_and_usage_is_priced(conversation):
    await conversation.credential_store.add_credential("anthropic", "default", "sk-ant")
    conversation.provider.add_responses("go", make_text_response("hi", usage=(100_000, 10_000)))

    usage = (await conversation.request_reply("go", "sonnet")).usage

    assert "cache_control" in conversation.provider.requests[0].text
    assert (usage.priced_usd, usage.unpriced_tokens) == (pytest.approx(0.3), 0)


async def test_usage_counts_cached_reasoning_and_unpriced_tokens(conversation):
    token_counts = {
        "prompt_tokens": 90,
        "completion_tokens": 10,
        "total_tokens": 100,
        "prompt_tokens_details": {"cached_tokens": 64},
        "completion_tokens_details": {"reasoning_tokens": 6},
    }
    conversation.provider.add_responses("go", make_chunk_response({"content": "hi"}, usage=token_counts))

    usage = (await conversation.request_reply("go", "lab/gpt-5")).usage

    assert (usage.cache_read, usage.reasoning, usage.priced_usd, usage.unpriced_tokens) == (64, 6, 0, 100)


async def test_price_in_models_toml_is_used(conversation):
    conversation.write_models_config('[models."lab/small"]\ninput_usd = 2\noutput_usd = 10')
    conversation.provider.add_responses("go", make_text_response("hi", usage=(500_000, 100_000)))

    assert (await conversation.request_reply("go")).usage.priced_usd == pytest.approx(2)


@pytest.mark.filterwarnings("ignore:Failed to extract usage")
@pytest.mark.parametrize("token_counts", [False, (0, 0), (10**30, 5), (90, -5)])
async def test_missing_or_implausible_usage_is_estimated(conversation, token_counts):
    conversation.provider.add_responses("go", make_text_response("word " * 400, usage=token_counts))

    usage = (await conversation.request_reply("go " * 4000)).usage

    assert usage.estimated
    assert 2500 < usage.input < 4500
    assert 400 < usage.output < 600


async def test_truncated_prompt_emits_warning_and_updates_context_window(conversation):
    conversation.write_models_config("context_window = 128000")
    conversation.provider.add_responses("go", make_text_response("hi", usage=(4090, 1)))

    await conversation.request_reply("go on and on " * 5000)

    assert "truncated" in conversation.get_progress_messages("warning")[0]
    assert conversation.model_catalog.resolve_model("lab/small").context_window == 4096


async def test_whitespace_heavy_prompt_is_not_reported_as_truncated(conversation):
    conversation.provider.add_responses("go", make_text_response("hi", usage=(2000, 1)))

    await conversation.request_reply(f"go{' ' * 60}" * 1000)

    assert not conversation.get_progress_messages("warning")
