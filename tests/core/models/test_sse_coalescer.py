"""Coalescing deltas changes only the number of events that the libraries parse."""

import json
from itertools import pairwise

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muntin.core.models.conversation import ModelPrompt, UserMessage
from muntin.core.models.model_factory import build_model
from muntin.core.models.registry import BUILT_IN_PROVIDERS, ModelTarget, ProviderConfig
from muntin.core.models.sse_coalescer import SseCoalescer
from muntin.core.models.streaming import stream_completion
from tests.fakes.formats import AnthropicFormat, OpenAiChatFormat, RecordedRequest, WireToolCall
from tests.fakes.provider import ScriptedResponse

TEXT_DELTAS = st.lists(
    st.sampled_from(["a", " b", "\n\n", " ", '"', "\\", "é", "😀", "data: ", "<think>", "</think>", "<", ""]),
    max_size=25,
)


def encode_sse_event(data, name=""):
    return f"{name and f'event: {name}{chr(10)}'}data: {json.dumps(data)}\n\n".encode()


def iter_responses_api_events(request, step, deltas):
    response_fields = {"id": "resp_1", "object": "response", "created_at": 1, "model": "small", "output": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": []}
    position_fields = {"item_id": "msg_1", "output_index": 0, "content_index": 0, "logprobs": []}
    usage = {"input_tokens": 9, "output_tokens": 2, "total_tokens": 11}
    events = [
        ("created", {"response": response_fields | {"status": "in_progress"}}),
        ("output_item.added", {"output_index": 0, "item": item}),
        *(
            ("output_text.delta", position_fields | {"delta": delta, "obfuscation": delta})
            for delta in deltas
        ),
        ("completed", {"response": response_fields | {"status": "completed", "usage": usage}}),
    ]
    for sequence_number, (name, data) in enumerate(events):
        yield encode_sse_event(
            {"type": f"response.{name}", "sequence_number": sequence_number} | data, f"response.{name}"
        )


STREAM_BUILDER_BY_PROVIDER = {
    "lab": OpenAiChatFormat.encode_stream,
    "openrouter": OpenAiChatFormat.encode_stream,
    "anthropic": AnthropicFormat.encode_stream,
    "openai": iter_responses_api_events,
}


def coalesce_stream(stream, split_offsets):
    coalescer = SseCoalescer()
    boundaries = [0, *sorted(offset % len(stream) for offset in split_offsets), len(stream)]
    return b"".join(
        coalescer.coalesce_chunk(stream[start:end]) for start, end in pairwise(boundaries) if end > start
    )


async def parse_stream(provider_name, stream):
    def serve_stream(request):
        return httpx2.Response(200, content=stream, headers={"content-type": "text/event-stream"})

    target = ModelTarget(
        provider_name, "maker/small", BUILT_IN_PROVIDERS.get(provider_name, ProviderConfig())
    ).with_capabilities(base_url="http://127.0.0.1/v1")
    streamed_text = {"text": "", "thinking": ""}
    async with httpx2.AsyncClient(transport=httpx2.MockTransport(serve_stream)) as http:
        reply = await stream_completion(
            build_model(target, None, http),
            target,
            None,
            ModelPrompt(target.name, "off", "", (UserMessage("go"),)),
            True,
            lambda kind, text: streamed_text.update({kind: streamed_text[kind] + text}),
        )
    return reply.event, streamed_text


@pytest.mark.parametrize("provider_name", STREAM_BUILDER_BY_PROVIDER)
@settings(max_examples=40)
@given(
    deltas=TEXT_DELTAS,
    has_thinking=st.booleans(),
    call_count=st.integers(0, 2),
    split_offsets=st.lists(st.integers(0, 9999), max_size=8),
)
async def test_coalescing_does_not_change_parsed_reply(
    provider_name, deltas, has_thinking, call_count, split_offsets
):
    tool_calls = tuple(WireToolCall(f"call_{n}", "read", '{"path": "a"}') for n in range(call_count))
    step = ScriptedResponse(thinking="hm" * has_thinking, calls=tool_calls, usage=(9, 2))
    stream = b"".join(
        STREAM_BUILDER_BY_PROVIDER[provider_name](
            RecordedRequest("", {}, b'{"model": "small"}'), step, deltas
        )
    )

    assert await parse_stream(provider_name, coalesce_stream(stream, split_offsets)) == await parse_stream(
        provider_name, stream
    )


@pytest.mark.parametrize("provider_name", STREAM_BUILDER_BY_PROVIDER)
def test_deltas_in_one_read_coalesce_into_one_event(provider_name):
    def build_stream(deltas):
        return b"".join(
            STREAM_BUILDER_BY_PROVIDER[provider_name](
                RecordedRequest("", {}, b'{"model": "small"}'), ScriptedResponse(usage=(9, 2)), deltas
            )
        )

    assert coalesce_stream(build_stream(["a"] * 50), []).count(b"data: ") == build_stream(["a" * 50]).count(
        b"data: "
    )


@given(
    st.lists(
        st.binary()
        | st.sampled_from(
            [
                b": keep-alive\n\n",
                b"data: [DONE]\n\n",
                b"data: 7\n\n",
                b'data: {"choices": [{"delta": {"content": "a"}}]}\r\n\r\n',
                encode_sse_event({"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}]}),
                encode_sse_event(
                    {"choices": [{"delta": {"content": "a"}}], "usage": {"completion_tokens": 1}}
                ),
                encode_sse_event({"choices": [{"delta": {"content": "a", "tool_calls": [{"index": 0}]}}]}),
                encode_sse_event({"choices": [{"delta": {"content": ["a"]}}]}),
                encode_sse_event(
                    {"type": "content_block_delta", "delta": {"type": "signature_delta", "signature": "s"}}
                ),
            ]
        )
    ),
    st.lists(st.integers(0, 9999), max_size=5),
)
def test_non_delta_data_passes_through_unchanged(pieces, split_offsets):
    stream = b"".join(pieces) + b"."

    assert coalesce_stream(stream, split_offsets) == stream
