import os
import socket

import pytest

from muntin.core.models.conversation import ContextOverflowError, ModelError
from muntin.core.models.provider_env import clear_provider_env
from tests.fakes.provider import ScriptedResponse, StreamBarrier, make_error_response, make_text_response

parametrize_both_apis = pytest.mark.parametrize("model", ["lab/small", "claude/small"])


async def add_api_keys(chat, *keys):
    for key in keys:
        await chat.credential_store.add_credential("paid", key, key)


@parametrize_both_apis
async def test_retry_honors_retry_after_and_reports_delay(conversation, model):
    conversation.provider.add_responses(
        "go",
        make_error_response(429, headers={"Retry-After": "7"}),
        make_error_response(503),
        make_error_response(529),
        make_text_response("at last"),
    )

    assert (await conversation.request_reply("go", model)).text == "at last"
    assert conversation.clock.sleep_durations == [7, 0.5, 1]
    assert conversation.get_progress_messages("status")[:2] == [
        f"{model.split('/')[0]} is rate limiting, retry 1 of 9 in 7.0s",
        "",
    ]


async def test_exhausted_retries_raise_single_line_error(conversation):
    conversation.provider.add_responses(
        "go", lambda request: make_error_response(500, "the disk\nis on fire")
    )

    with pytest.raises(ModelError, match=r"^lab failed: the disk is on fire \(500\)\.$"):
        await conversation.request_reply("go")
    assert len(conversation.provider.requests) == 5


async def test_excessive_retry_after_raises_without_waiting(conversation):
    conversation.provider.add_responses("go", make_error_response(429, headers={"Retry-After": "7200"}))

    with pytest.raises(ModelError, match="wait of 2h00m"):
        await conversation.request_reply("go")
    assert not conversation.clock.sleep_durations


async def test_invalid_key_fails_without_retry_and_is_not_in_error(conversation):
    await add_api_keys(conversation, "sk-wrong")
    conversation.provider.accepted_keys = {"sk-right"}

    with pytest.raises(
        ModelError, match=r"paid refused the key.*muntin auth add paid --agent main"
    ) as exc_info:
        await conversation.request_reply("go", "paid/small")
    assert "sk-wrong" not in str(exc_info.value)
    assert len(conversation.provider.requests) == 1


async def test_rate_limited_key_is_reused_after_cooldown(conversation):
    await add_api_keys(conversation, "sk-one", "sk-two")
    conversation.provider.add_responses("go", make_error_response(429))

    await conversation.request_reply("go", "paid/small")
    await conversation.request_reply("again", "paid/small")
    conversation.clock.timestamp += 61
    await conversation.request_reply("later", "paid/small")

    assert [request.api_key for request in conversation.provider.requests] == [
        "sk-one",
        "sk-two",
        "sk-two",
        "sk-one",
    ]
    assert not conversation.clock.sleep_durations


async def test_revoked_key_rotates_to_next_key(conversation):
    await add_api_keys(conversation, "sk-old", "sk-new")
    conversation.provider.accepted_keys = {"sk-new"}

    await conversation.request_reply("go", "paid/small")
    await conversation.request_reply("again", "paid/small")

    assert [request.api_key for request in conversation.provider.requests] == ["sk-old", "sk-new", "sk-new"]


async def test_all_keys_rate_limited_retries_then_fails(conversation):
    await add_api_keys(conversation, "sk-one", "sk-two")
    conversation.provider.add_responses(
        "go", lambda request: make_error_response(429, headers={"Retry-After": "90"})
    )

    with pytest.raises(ModelError, match="rate limiting"):
        await conversation.request_reply("go", "paid/small")
    assert conversation.clock.sleep_durations == [90] * 9


async def test_missing_key_sends_no_request_despite_environment_key(conversation, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "canary")

    with pytest.raises(ModelError, match=r"main has no key for anthropic\. Run: muntin auth add anthropic"):
        await conversation.request_reply("go", "sonnet")
    assert not conversation.provider.requests


@parametrize_both_apis
async def test_environment_variables_do_not_reach_provider(conversation, monkeypatch, model):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        os.environ[name] = "canary"
    os.environ["OPENAI_CUSTOM_HEADERS"] = os.environ["ANTHROPIC_CUSTOM_HEADERS"] = "Authorization: canary"
    clear_provider_env()

    await conversation.request_reply("go", model)

    assert "canary" not in str(conversation.provider.requests[0].headers)


async def test_unreachable_server_error_names_url(conversation):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}/v1"
        conversation.write_models_config(f'[providers.gone]\nbase_url = "{url}"\nauth = "none"')

        with pytest.raises(ModelError) as exc_info:
            await conversation.request_reply("go", "gone/small")
    assert str(exc_info.value) == f"gone cannot be reached: connection refused at {url}."
    assert sum(conversation.clock.sleep_durations) < 2


@parametrize_both_apis
async def test_truncated_stream_is_discarded_and_retried(conversation, model):
    conversation.provider.add_responses(
        "go", make_text_response("half of this", truncated=True), make_text_response("whole")
    )

    assert (await conversation.request_reply("go", model)).text == "whole"
    events_after_discard = conversation.progress_events[conversation.progress_events.index(("discard", "")) :]
    assert [text for kind, text in events_after_discard if kind == "text"] == ["whole"]


@parametrize_both_apis
@pytest.mark.parametrize(
    "response",
    [
        make_text_response("half of this", truncated=True),
        ScriptedResponse(raw=b""),
        ScriptedResponse(raw=b"data: {not json\n\n"),
        ScriptedResponse(raw=b'event: message_start\ndata: {"choices": 7, "message": 7}\n\n'),
        ScriptedResponse(raw=b"\xff\xfe\x00garbage"),
        ScriptedResponse(raw=b"<html>Sign in</html>", headers={"Content-Type": "text/html"}),
        ScriptedResponse(
            raw=b'event: error\ndata: {"type": "error", "error": {"message": "upstream died"}}\n\n'
        ),
        ScriptedResponse(raw=b"<html>\n<h1>Bad gateway</h1>\n</html>", status=502),
    ],
)
async def test_malformed_stream_raises_single_line_error(conversation, model, response):
    conversation.provider.add_responses("go", lambda request: response)

    with pytest.raises(ModelError, match=r"^(lab|claude) [^\n<]{5,200}$"):
        await conversation.request_reply("go", model)


async def test_stalled_stream_times_out(conversation):
    await conversation.request_reply("load the libraries")
    conversation.write_models_config("stall_timeout = 0.2")
    conversation.provider.add_responses("go", make_text_response("one two", barrier=StreamBarrier()))

    with pytest.raises(ModelError, match=r"lab timed out: no data for 0\.2s"):
        await conversation.request_reply("go")


@pytest.mark.parametrize(
    ("model", "status", "error_message"),
    [
        ("lab/small", 400, "This model's maximum context length is 8192 tokens."),
        ("lab/small", 400, "the request exceeds the available context size, try increasing it"),
        ("lab/small", 413, "Request too large"),
        ("claude/small", 400, "prompt is too long: 210000 tokens > 200000 maximum"),
    ],
)
async def test_context_overflow_raises_distinct_error_without_fallback(
    conversation, model, status, error_message
):
    conversation.provider.add_responses("go", make_error_response(status, error_message))

    with pytest.raises(ContextOverflowError):
        await conversation.request_reply("go", model, fallbacks=("lab/large",))
    assert len(conversation.provider.requests) == 1


async def test_context_overflow_inside_stream_is_detected(conversation):
    conversation.provider.add_responses(
        "go", ScriptedResponse(raw=b'data: {"error": {"message": "Context size has been exceeded."}}\n\n')
    )

    with pytest.raises(ContextOverflowError):
        await conversation.request_reply("go")


async def test_configured_fallback_is_used_with_warning(conversation):
    conversation.provider.add_responses(
        "go",
        lambda request: (
            make_error_response(404, "no such model")
            if request.model == "small"
            else make_text_response("hi")
        ),
    )

    reply = await conversation.request_reply("go", fallbacks=("paid/keyless", "claude/large"))

    assert (reply.model, reply.text) == ("claude/large", "hi")
    assert [
        warning.rpartition("Falling back to ")[2] for warning in conversation.get_progress_messages("warning")
    ] == [
        "paid/keyless.",
        "claude/large.",
    ]
