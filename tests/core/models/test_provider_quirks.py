"""Errors and stream shapes of real providers, and the request that follows each."""

import asyncio
import json

import pytest
from aiohttp import web

from muntin.core.errors import MuntinError
from muntin.core.models.conversation import ContextOverflowError, ModelError
from muntin.core.models.failures import classify_failure
from muntin.core.models.headers import list_header_secrets
from tests.fakes.provider import (
    ScriptedResponse,
    make_error_response,
    make_text_response,
    make_tool_call_response,
)


def encode_events(*events):
    return b"".join(f"data: {json.dumps(event)}\n\n".encode() for event in events)


def make_chat_chunk(**fields):
    choice = {"index": 0, "delta": {"role": "assistant", "content": "hi"}, "finish_reason": "stop"}
    return {
        "id": "1",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "a/b",
        "choices": [choice],
    } | fields


def reject_requests(conversation, should_reject, message, status=400):
    conversation.provider.add_responses(
        "go",
        lambda request: (
            make_error_response(status, message) if should_reject(request) else make_text_response("hi")
        ),
    )


@pytest.fixture
async def openrouter(conversation):
    await conversation.credential_store.add_credential("openrouter", "default", "sk-or")
    return conversation


@pytest.fixture
async def serve_provider(conversation):
    """A function that serves a request handler as the provider "raw", with extra settings in TOML."""
    runners = []

    async def serve_provider(handle_request, settings=""):
        runners.append(runner := web.ServerRunner(web.Server(handle_request)))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        conversation.write_models_config(f'[providers.raw]\nbase_url = "{url}"\nauth = "none"\n{settings}')
        return url

    yield serve_provider
    for runner in runners:
        await runner.cleanup()


async def test_headers_are_sent_with_secrets_that_errors_do_not_show(conversation):
    conversation.write_models_config('headers = { x-workspace = "w1", x-api-key = "${GATE}" }')
    with pytest.raises(MuntinError, match="muntin auth add GATE --secret"):
        await conversation.request_reply("go")
    await conversation.credential_store.add_credential("secret", "GATE", "canary-value")
    conversation.provider.add_responses("go", make_error_response(400, "canary-value is blocked"))

    with pytest.raises(ModelError, match=r"\[key\] is blocked"):
        await conversation.request_reply("go")
    assert conversation.provider.requests[0].headers["x-workspace"] == "w1"
    assert conversation.provider.requests[0].api_key == "canary-value"


async def test_secret_inside_header_value_is_masked(conversation):
    conversation.write_models_config('headers = { cookie = "session=${GATE}; v=1" }')
    await conversation.credential_store.add_credential("secret", "GATE", "canary-value")
    conversation.provider.add_responses("go", make_error_response(400, "canary-value is blocked"))
    with pytest.raises(ModelError, match=r"request: \[key\] is blocked"):
        await conversation.request_reply("go")


async def test_keep_alives_extend_stall_timeout(conversation, serve_provider):
    async def send_keep_alives(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(15):
            await response.write(b": ping\n\n")
            await asyncio.sleep(0.1)
        await response.write(encode_events(make_chat_chunk()))
        return response

    await conversation.request_reply("load the libraries")
    await serve_provider(send_keep_alives, "stall_timeout = 1")
    assert (await conversation.request_reply("go", "raw/a")).text == "hi"


@pytest.mark.parametrize("status", [429, 529])
async def test_overload_is_outlasted_unless_fallback_exists(conversation, status):
    clock, recovery_time = conversation.clock, conversation.clock.timestamp + 150
    reject_requests(
        conversation,
        lambda request: request.model == "small" and clock.timestamp < recovery_time,
        "busy",
        status,
    )
    assert (await conversation.request_reply("go", fallbacks=("lab/large",))).model == "lab/large"
    assert sum(clock.sleep_durations) < 20
    assert (await conversation.request_reply("go")).model == "lab/small"


async def test_request_over_token_rate_limit_overflows_and_sets_window(conversation):
    message = (
        "Request too large for gpt-6 in organization o on tokens per min (TPM): Limit 30000, Requested 45000."
    )
    conversation.provider.add_responses("go", make_error_response(429, message))
    with pytest.raises(ContextOverflowError):
        await conversation.request_reply("go")
    assert conversation.model_catalog.resolve_model("lab/small").context_window == 30_000


@pytest.mark.parametrize(
    ("status", "message", "expected_kind"),
    [
        (400, "Prompt too long", "overflow"),
        (400, "prompt token count of 140000 exceeds the limit of 128000", "overflow"),
        (400, "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000", "overflow"),
        (503, "Too many tokens, please wait before trying again", "overloaded"),
    ],
)
def test_overflow_is_distinguished_from_throttling(status, message, expected_kind):
    assert classify_failure(status, message) == expected_kind


@pytest.mark.parametrize(
    "message",
    ["This model does not support the effort parameter.", "adaptive thinking is not supported on this model"],
)
async def test_model_without_thinking_gets_no_level(conversation, message):
    reject_requests(conversation, lambda request: "reasoning_effort" in request, message)
    assert (await conversation.request_reply("go", thinking="high")).text == "hi"


@pytest.mark.parametrize("status", [400, 200])
async def test_openrouter_upstream_error_is_shown_and_classified(openrouter, status):
    raw = json.dumps({"error": {"message": "Input length 9000 exceeds the maximum allowed input length"}})
    metadata = {"raw": raw, "provider_name": "Upstream"}
    body = {"error": {"code": 400, "message": "Provider returned error", "metadata": metadata}}
    encoded_body = encode_events(body) if status == 200 else json.dumps(body).encode()
    openrouter.provider.add_responses("go", ScriptedResponse(status=status, raw=encoded_body))
    with pytest.raises(ContextOverflowError, match="Upstream: Input length 9000"):
        await openrouter.request_reply("go", "openrouter/a/b")


async def test_openrouter_cost_window_and_prices_are_used(openrouter):
    pricing = {"prompt": "0.000002", "completion": "0.00001"}
    openrouter.provider.models = [{"id": "a/b", "context_length": 40_000, "pricing": pricing}]
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100, "cost": 0.25}
    openrouter.provider.add_responses("go", ScriptedResponse(raw=encode_events(make_chat_chunk(usage=usage))))

    reply = await openrouter.request_reply("go", "openrouter/a/b")

    assert (reply.usage.priced_usd, reply.usage.unpriced_tokens) == (0.25, 0)
    assert openrouter.provider.requests[0]["max_tokens"] == 10_000
    assert openrouter.model_catalog.resolve_model("openrouter/a/b").context_window == 40_000
    assert openrouter.model_catalog.add_cost("openrouter/a/b", reply.usage).priced_usd == pytest.approx(0.003)


async def test_small_balance_lowers_output_limit_for_one_request(openrouter):
    message = "This request requires more credits, or fewer max_tokens. You can only afford 4000."
    reject_requests(openrouter, lambda request: request["max_tokens"] > 4000, message, 402)
    await openrouter.request_reply("go", "openrouter/a/b")
    await openrouter.request_reply("again", "openrouter/a/b")
    assert [request["max_tokens"] for request in openrouter.provider.requests] == [32_000, 3600, 32_000]


@pytest.mark.parametrize(
    ("message", "is_temporary"),
    [
        ("max_tokens is too large: 16384. This model supports at most 8192 completion tokens.", False),
        ("max_tokens: 16384 > 8192, which is the maximum allowed number of output tokens", False),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", False),
        ("`max_tokens` must be less than or equal to `8192`, which is less than the `context_window`", False),
        ("maxOutputTokens is 16384 but the supported range is from 1 (inclusive) to 8193 (exclusive)", False),
        ("`max_tokens` is too large", False),
        ("input length and `max_tokens` exceed context limit: 191808 + 16384 > 200000", True),
        (
            "'max_tokens' or 'max_completion_tokens' is too large: 16384. This model's maximum context "
            "length is 10000 tokens and your request has 1808 input tokens (16384 > 10000 - 1808).",
            True,
        ),
        (
            "This model's maximum context length is 10000 tokens. However, you requested 18192 tokens "
            "(1808 in the messages, 16384 in the completion).",
            True,
        ),
    ],
)
async def test_rejected_output_limit_is_lowered(conversation, message, is_temporary):
    conversation.write_models_config("max_output_tokens = 16384")
    reject_requests(conversation, lambda request: request["max_tokens"] > 8192, message)
    await conversation.request_reply("go")
    await conversation.request_reply("again")
    limits = [request["max_tokens"] for request in conversation.provider.requests]
    assert limits == [16384, 8192, 16384 if is_temporary else 8192]


async def test_nearly_full_window_overflows_instead_of_lowering_output_limit(conversation):
    conversation.write_models_config("max_output_tokens = 16384")
    message = "input length and `max_tokens` exceed context limit: 199000 + 16384 > 200000"
    reject_requests(conversation, lambda request: True, message)
    with pytest.raises(ContextOverflowError):
        await conversation.request_reply("go")
    assert len(conversation.provider.requests) == 1


async def test_model_output_limit_replaces_limit_from_balance(openrouter):
    def respond(request):
        if request["max_tokens"] > 4000:
            return make_error_response(402, "You can only afford 4000.")
        if request["max_tokens"] > 2048:
            return make_error_response(400, "Range of max_tokens should be [1, 2048]")
        return make_text_response("hi")

    openrouter.provider.add_responses("go", respond)
    await openrouter.request_reply("go", "openrouter/a/b")
    assert [request["max_tokens"] for request in openrouter.provider.requests] == [32_000, 3600, 2048]


async def test_mandatory_reasoning_selects_lowest_level(openrouter):
    message = "Reasoning is mandatory for this endpoint and cannot be disabled."
    reject_requests(openrouter, lambda request: request["reasoning"]["effort"] == "none", message)
    assert (await openrouter.request_reply("go", "openrouter/openai/gpt-5.1")).text == "hi"
    assert [request["reasoning"]["effort"] for request in openrouter.provider.requests] == ["none", "low"]


@pytest.mark.parametrize(
    "message",
    [
        "Unsupported value: 'reasoning_effort' does not support 'xhigh' with this model.",
        "Unsupported value: 'xhigh' is not supported with the 'gpt-5.1' model.",
        "Invalid value: 'xhigh'. Supported values are: 'low', 'medium', and 'high'.",
    ],
)
async def test_rejected_effort_value_costs_only_that_level(conversation, message):
    reject_requests(conversation, lambda request: request["reasoning_effort"] == "xhigh", message)
    for level in ("max", "max", "low"):
        await conversation.request_reply("go", thinking=level)
    efforts = [request["reasoning_effort"] for request in conversation.provider.requests]
    assert efforts == ["xhigh", "high", "high", "low"]


@pytest.mark.parametrize(("model", "request_count"), [("lab/gpt-6", 1), ("lab/my-deployment", 2)])
async def test_gpt_on_custom_url_gets_max_completion_tokens(conversation, model, request_count):
    conversation.write_models_config("max_output_tokens = 500")
    message = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    reject_requests(conversation, lambda request: "max_tokens" in request, message)
    await conversation.request_reply("go", model)
    assert len(conversation.provider.requests) == request_count
    assert conversation.provider.requests[-1]["max_completion_tokens"] == 500


async def test_responses_api_is_selected_and_refused_summary_is_dropped(conversation, serve_provider):
    reasoning_settings = []

    async def reject_request(request):
        message = (
            "Function tools with reasoning_effort are not supported here. Please use /v1/responses instead."
        )
        if request.path == "/v1/responses":
            reasoning_settings.append(reasoning := (await request.json())["reasoning"])
            has_summary = "summary" in reasoning
            message = (
                "You must be verified to generate reasoning summaries." if has_summary else "last request"
            )
        return web.json_response({"error": {"message": message}}, status=400)

    await serve_provider(reject_request)
    with pytest.raises(ModelError, match="last request"):
        await conversation.request_reply("go", "raw/gpt-6", "high")
    assert [(item["effort"], item.get("summary")) for item in reasoning_settings] == [
        ("high", "auto"),
        ("high", None),
    ]


async def test_refusal_stop_returns_no_calls_and_falls_back(conversation):
    conversation.provider.add_responses(
        "go",
        lambda request: (
            make_tool_call_response("read", path="a").with_changes(finish_reason="refusal")
            if request.model == "small"
            else make_text_response("hi")
        ),
    )
    reply = await conversation.request_reply("go", "claude/small", fallbacks=("lab/large",))
    assert (reply.text, reply.calls, len(conversation.provider.requests)) == ("hi", (), 2)
    assert "claude stopped the reply: refusal" in conversation.get_progress_messages("warning")[0]


async def test_gemini_other_stop_is_failure(conversation, serve_provider):
    async def stop_early(request):
        candidate = {"content": {"role": "model", "parts": [{"text": "half"}]}, "finishReason": "OTHER"}
        return web.Response(body=encode_events({"candidates": [candidate]}), content_type="text/event-stream")

    await serve_provider(stop_early, 'api = "google"')
    with pytest.raises(ModelError, match="raw stopped the reply: OTHER"):
        await conversation.request_reply("go", "raw/gemini-3.8-flash")


async def test_ollama_window_follows_server(conversation, serve_provider):
    windows = [32_768, 4096]

    async def handle_request(request):
        if request.path == "/api/ps":
            return web.json_response({"models": [{"name": "qwen:latest", "context_length": windows.pop()}]})
        return web.Response(body=encode_events(make_chat_chunk()), content_type="text/event-stream")

    url = await serve_provider(handle_request)
    conversation.model_catalog.registry_file.path.write_text(
        f'providers.ollama.base_url = "{url}"\nmodels."ollama/qwen".context_window = 4096\n'
    )
    for expected_window in (4096, 32_768):
        await conversation.request_reply("go", "ollama/qwen")
        assert conversation.model_catalog.resolve_model("ollama/qwen").context_window == expected_window
        conversation.clock.timestamp += 60


def test_header_secret_that_consists_of_short_parts_is_listed():
    assert list_header_secrets(["Bearer user1:pw1234"]) == ["user1:pw1234"]
