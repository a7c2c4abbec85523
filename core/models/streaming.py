"""One streaming attempt at a model request, through pydantic-ai."""

import logging
from collections.abc import Callable

from msgspec.structs import replace
from pydantic_ai import exceptions as errors
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.tools import ToolDefinition

from ..protocol.events import TokenUsage
from ..protocol.number_format import format_duration
from .conversation import ModelError, ModelPrompt, ModelReply, ProgressCallback
from .failures import FailureKind, ProviderError, classify_failure, describe_root_cause, format_error_detail
from .headers import list_header_secrets
from .message_conversion import (
    has_reached_output_limit,
    replace_lone_surrogates,
    to_model_messages,
    to_model_reply,
)
from .model_factory import build_model_settings
from .prices import add_usage_cost
from .registry import ModelTarget
from .stall_timeout import detect_stall
from .token_estimate import estimate_message_tokens, estimate_prompt_tokens

logger = logging.getLogger(__name__)

_MAX_TOKEN_COUNT = 10**9
_FAILURE_KIND_BY_ERROR_TYPE: dict[type[Exception], FailureKind] = {
    errors.ModelContextWindowExceededError: "overflow",
    errors.ModelQuotaExceededError: "quota",
    errors.ModelRateLimitError: "limit",
    errors.ModelTimeoutError: "stalled",
    errors.ModelUnavailableError: "overloaded",
    errors.ModelServerError: "busy",
}
# pydantic-ai maps these to no finish reason, although the provider ended the reply before the model did.
_UNMAPPED_STOP_REASONS = ("OTHER", "IMAGE_OTHER", "refusal", "sensitive", "content_filter", "safety")
_STOP_DETAIL_FIELDS = ("finish_reason", "block_reason", "refusal_category", "refusal", "block_reason_message")


async def stream_completion(
    model: Model,
    target: ModelTarget,
    api_key: str | None,
    prompt: ModelPrompt,
    replay_thinking: bool,
    on_progress: ProgressCallback,
) -> ModelReply:
    """Stream one reply to `prompt`, or raise `ProviderError`. Cancellation closes the connection."""
    messages = to_model_messages(prompt, target, replay_thinking)
    streams: list[StreamedResponse] = []
    try:
        response = await _stream_checked_response(
            model, target, api_key, prompt, messages, on_progress, streams.append
        )
    except ProviderError as error:
        if streams:
            error.usage = _compute_partial_usage(streams[0].get(), prompt, target)
        raise
    reply = to_model_reply(response, prompt, target, replay_thinking)
    usage = _get_reported_usage(response) or TokenUsage(
        estimate_prompt_tokens(prompt), estimate_message_tokens(reply), estimated=True
    )
    billed_usd = response.usage.cost if target.is_openrouter else None
    return ModelReply(replace(reply.event, usage=add_usage_cost(target, usage, billed_usd)), reply.native)


def _compute_partial_usage(
    response: ai.ModelResponse, prompt: ModelPrompt, target: ModelTarget
) -> TokenUsage:
    """Return the usage of the unfinished `response`. Servers report the output count only at the end."""
    usage = _get_reported_usage(response) or TokenUsage(estimate_prompt_tokens(prompt), estimated=True)
    output_tokens = estimate_message_tokens(to_model_reply(response, prompt, target, replay_thinking=True))
    if output_tokens > usage.output:
        usage = replace(usage, output=output_tokens, estimated=True)
    return add_usage_cost(target, usage)


async def _stream_checked_response(
    model: Model,
    target: ModelTarget,
    api_key: str | None,
    prompt: ModelPrompt,
    messages: list[ai.ModelMessage],
    on_progress: ProgressCallback,
    on_stream_opened: Callable[[StreamedResponse], None],
) -> ai.ModelResponse:
    """Return the complete response to `messages`, or raise `ProviderError`."""
    try:
        response = await _stream_response(model, target, prompt, messages, on_progress, on_stream_opened)
    except ModelError:
        raise
    except Exception as error:
        raise _to_provider_error(error, target, api_key) from None
    if reason := _get_refusal_reason(response):
        raise ProviderError(target.provider, "filtered", format_error_detail(reason, api_key))
    if reason := _get_incomplete_reason(response):
        raise ProviderError(target.provider, "cut", format_error_detail(reason, api_key))
    if has_reached_output_limit(response):
        on_progress("warning", "The reply stopped at the model's length limit.")
    return response


async def _stream_response(
    model: Model,
    target: ModelTarget,
    prompt: ModelPrompt,
    messages: list[ai.ModelMessage],
    on_progress: ProgressCallback,
    on_stream_opened: Callable[[StreamedResponse], None],
) -> ai.ModelResponse:
    parameters = ModelRequestParameters(
        function_tools=[
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.parameters,
                strict=False,
            )
            for tool in prompt.tools
        ],
        instruction_parts=[ai.InstructionPart(prompt.system)] if prompt.system else [],
    )
    settings, timeout_seconds = build_model_settings(target, prompt.thinking), target.settings.stall_timeout
    async with (
        detect_stall(timeout_seconds) as record_content,
        model_request_stream(
            model, messages, model_settings=settings, model_request_parameters=parameters, instrument=False
        ) as stream,
    ):
        on_stream_opened(stream)
        async for event in stream:
            record_content()
            _report_progress(event, on_progress)
        return stream.get()


def _report_progress(event: ai.ModelResponseStreamEvent, on_progress: ProgressCallback) -> None:
    match event:
        case (
            ai.PartStartEvent(part=ai.TextPart(content=text))
            | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
        ) if text:
            on_progress("text", replace_lone_surrogates(text))
        case (
            ai.PartStartEvent(part=ai.ThinkingPart(content=thinking_text))
            | ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=thinking_text))
        ) if thinking_text:
            on_progress("thinking", replace_lone_surrogates(thinking_text))


def _get_refusal_reason(response: ai.ModelResponse) -> str | None:
    """Return the provider's reason if it refused or filtered `response`, whose calls must then not run."""
    details = response.provider_details or {}
    if (
        response.finish_reason != "content_filter"
        and details.get("finish_reason") not in _UNMAPPED_STOP_REASONS
    ):
        return None
    return (
        ", ".join(str(details[name]) for name in _STOP_DETAIL_FIELDS if details.get(name)) or "content filter"
    )


def _get_incomplete_reason(response: ai.ModelResponse) -> str | None:
    provider_finish_reason = (response.provider_details or {}).get("finish_reason")
    if response.finish_reason == "error" or provider_finish_reason in (
        "error",
        "abort",
        "insufficient_system_resource",
    ):
        return f"it ended with {provider_finish_reason or 'an error'}"
    # pydantic-ai does not map the nonstandard finish reasons of some servers.
    finish_reason = response.finish_reason or provider_finish_reason
    return None if finish_reason and response.state == "complete" else "the stream ended early"


def _get_reported_usage(response: ai.ModelResponse) -> TokenUsage | None:
    """Return the token counts in `response`, or None if they are missing or out of range."""
    usage = response.usage
    reasoning_tokens = usage.output_reasoning_tokens or usage.details.get("reasoning_tokens", 0)
    token_counts = (
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        reasoning_tokens,
    )
    return (
        TokenUsage(*token_counts)
        if usage.input_tokens and all(0 <= token_count < _MAX_TOKEN_COUNT for token_count in token_counts)
        else None
    )


def _to_provider_error(error: Exception, target: ModelTarget, api_key: str | None) -> ProviderError:
    provider_name = target.provider
    if isinstance(error, TimeoutError):
        return ProviderError(
            provider_name, "stalled", f"no data for {format_duration(target.settings.stall_timeout)}"
        )
    if isinstance(error, errors.ModelConnectionError) and error.phase in ("pool", "connect"):
        kind: FailureKind = "stalled" if isinstance(error, errors.ModelTimeoutError) else "unreachable"
        return ProviderError(
            provider_name,
            kind,
            f"{format_error_detail(describe_root_cause(error), api_key)} at {target.settings.base_url}",
        )
    if isinstance(error, errors.ModelAPIError):
        # For an error inside a stream, only the SDK's own exception keeps OpenRouter's metadata.
        sdk_body = getattr(error.__cause__, "body", None)
        body = sdk_body if isinstance(sdk_body, dict) and "metadata" in sdk_body else error.body
        header_secrets = list_header_secrets(target.settings.headers.values())
        detail = format_error_detail(body or error.message, api_key, *header_secrets)
        status_code = error.status_code if isinstance(error, errors.ModelHTTPError) else None
        kind_from_type = next(
            (
                kind
                for error_type, kind in _FAILURE_KIND_BY_ERROR_TYPE.items()
                if isinstance(error, error_type)
            ),
            None,
        )
        kind_from_detail = classify_failure(status_code, detail)
        kind = (
            kind_from_detail
            if kind_from_detail in ("overflow", "overloaded")
            else kind_from_type or kind_from_detail
        )
        return ProviderError(
            provider_name,
            kind,
            f"{detail} ({status_code})".strip() if status_code else detail,
            error.retry_after,
        )
    if isinstance(error, errors.ContentFilterError):
        return ProviderError(provider_name, "filtered", format_error_detail(error.message, api_key))
    if isinstance(error, errors.UserError):
        return ProviderError(provider_name, "refused", format_error_detail(error, api_key))
    logger.warning("The SDK could not parse the response from %s: %s", provider_name, type(error).__name__)
    return ProviderError(provider_name, "cut", f"the response is not in the {target.settings.api} format")
