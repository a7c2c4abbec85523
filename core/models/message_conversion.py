"""Convert muntin's conversation messages to pydantic-ai's, and its responses to `ModelReply`."""

import re
import secrets
from collections.abc import Iterator
from hashlib import sha256
from itertools import groupby
from typing import Any, Literal

import msgspec
from pydantic_ai import messages as ai
lazy from pydantic_ai.profiles.anthropic import anthropic_model_profile

from ..protocol.events import AssistantMessageEvent, ImageAttachment, ToolCall
from .conversation import ConversationMessage, ModelPrompt, ModelReply, ToolResultMessage, UserMessage
from .registry import ModelTarget
from .role_order import arrange_messages

_MISTRAL_MODEL_PATTERN = re.compile(r"(mi[sx]|magis|minis|codes|devs|pix)tral", re.IGNORECASE)
_NONSTANDARD_LENGTH_REASONS = ("model_length", "max_tokens", "max_output_tokens")


class _NativePart(msgspec.Struct, omit_defaults=True):
    kind: Literal["text", "thinking", "call"]  # A call's name, id and arguments are in the event.
    content: str = ""
    id: str | None = None
    signature: str | None = None
    provider_name: str | None = None
    provider_details: dict[str, Any] | None = None


class _NativeReply(msgspec.Struct, tag="1", tag_field="version", omit_defaults=True):
    """A reply's parts in order, with the ids and signatures that only the originating model accepts."""

    api: str
    provider_name: str | None
    parts: list[_NativePart]
    prefix_digest: str | None = None  # of its request, if the model binds thinking to that
    is_replay_boundary: bool = False  # the provider rejected the thinking of the replies before this one


_native_reply_decoder = msgspec.json.Decoder(_NativeReply)


def to_model_messages(
    prompt: ModelPrompt, target: ModelTarget, replay_thinking: bool
) -> list[ai.ModelMessage]:
    """Convert the history in `prompt` for `target`.

    If `replay_thinking` is True, the thinking that `target` produced is included. Another model's thinking is
    never included.
    """
    messages: list[ai.ModelMessage] = []
    history, _ = _select_native_replies(prompt, target, replay_thinking)
    for is_reply, group in groupby(history, lambda entry: isinstance(entry[0], ModelReply)):
        if is_reply:
            messages += (
                _build_model_response(reply.event, native, target)
                for reply, native in group
                if isinstance(reply, ModelReply)
            )
        else:
            messages.append(ai.ModelRequest([_build_request_part(message, target) for message, _ in group]))
    return messages


def _select_native_replies(
    prompt: ModelPrompt, target: ModelTarget, replay_thinking: bool
) -> tuple[list[tuple[ConversationMessage, _NativeReply | None]], str | None]:
    """Return the messages to send, each with the native data to replay, and the digest of the request.

    Native data is replayed only if `target` will accept it: not if it has rejected it before, and for a model
    that binds thinking to its prefix, not if that prefix has changed. For other models the digest is None.
    """
    has_tool_role = target.settings.api == "openai-chat"
    messages = arrange_messages(prompt.messages, has_tool_role=has_tool_role)
    natives = [_decode_native_reply(message, target) if replay_thinking else None for message in messages]
    for index, native in enumerate(natives):
        if native and native.is_replay_boundary:
            natives[:index] = [None] * index
    if not _binds_thinking_to_prefix(target):
        return list(zip(messages, natives, strict=True)), None
    prefix_hash = sha256(msgspec.json.encode((prompt.system, prompt.tools)))
    for index, (message, native) in enumerate(zip(messages, natives, strict=True)):
        if native and native.prefix_digest != prefix_hash.hexdigest():
            natives[index] = None
        content = (
            (message.event.text, message.event.calls, natives[index] is not None)
            if isinstance(message, ModelReply)
            else (message.text, [len(image.data) for image in message.images])
        )
        prefix_hash.update(msgspec.json.encode(content))
    return list(zip(messages, natives, strict=True)), prefix_hash.hexdigest()


def _decode_native_reply(message: ConversationMessage, target: ModelTarget) -> _NativeReply | None:
    if not (isinstance(message, ModelReply) and message.native and message.event.model == target.name):
        return None
    native = _native_reply_decoder.decode(message.native)
    return native if native.api == target.settings.api else None


def _binds_thinking_to_prefix(target: ModelTarget) -> bool:
    """Return whether `target` rejects its thinking after the system prompt, tools or history change."""
    # OpenRouter's name for claude-opus-5-5 is anthropic/claude-opus-5.5.
    model_name = target.model.rpartition("/")[2].replace(".", "-")
    return model_name.startswith("claude") and bool(
        (anthropic_model_profile(model_name) or {}).get("anthropic_binds_thinking_blocks")
    )


def _build_request_part(message: ConversationMessage, target: ModelTarget) -> ai.ModelRequestPart:
    assert isinstance(message, UserMessage | ToolResultMessage)
    text = message.text if message.text.strip() else "(empty)"
    content: Any = (
        [text, *(_build_image_content(image, target) for image in message.images)] if message.images else text
    )
    if message.images and not target.settings.supports_images:
        content = "\n".join(content)
    if isinstance(message, UserMessage):
        return ai.UserPromptPart(content)
    outcome: Any = "failed" if message.is_error and target.settings.api == "anthropic" else "success"
    return ai.ToolReturnPart(
        _sanitize_tool_name(message.call.name),
        content,
        _format_call_id(message.call.id, target),
        outcome=outcome,
    )


def _build_image_content(image: ImageAttachment, target: ModelTarget) -> ai.BinaryContent | str:
    if target.settings.supports_images:
        return ai.BinaryContent(image.data, media_type=image.media_type)
    return "[An image is left out here: this model takes none.]"


def _build_model_response(
    event: AssistantMessageEvent, native: _NativeReply | None, target: ModelTarget
) -> ai.ModelResponse:
    if native is None:
        native = _NativeReply(
            target.settings.api,
            None,
            [_NativePart("text", event.text), *[_NativePart("call")] * len(event.calls)],
        )
    calls = iter(event.calls)
    parts: list[ai.ModelResponsePart] = []
    for part in native.parts:
        provider_fields: Any = {
            "id": part.id,
            "provider_name": part.provider_name,
            "provider_details": part.provider_details,
        }
        if part.kind == "thinking":
            parts.append(ai.ThinkingPart(part.content, signature=part.signature, **provider_fields))
        elif part.kind == "text" and part.content.strip():
            parts.append(ai.TextPart(part.content, **provider_fields))
        elif part.kind == "call" and (call := next(calls, None)):
            parts.append(
                ai.ToolCallPart(
                    _sanitize_tool_name(call.name),
                    _ensure_json_object(call.arguments),
                    _format_call_id(call.id, target),
                    **provider_fields,
                )
            )
    return ai.ModelResponse(parts, model_name=target.model, provider_name=native.provider_name)


def _format_call_id(call_id: str, target: ModelTarget) -> str:
    """Return `call_id` in a form that `target` accepts. Mistral's models require 9 letters or digits."""
    if _MISTRAL_MODEL_PATTERN.search(target.model) and not re.fullmatch(r"[A-Za-z0-9]{9}", call_id):
        return sha256(call_id.encode()).hexdigest()[:9]
    return call_id


def _sanitize_tool_name(tool_name: str) -> str:
    """Make `tool_name` valid in a history. A model may invent a name that providers reject."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", tool_name)[:64] or "_"


def _ensure_json_object(arguments: str) -> str:
    """Return `arguments`, wrapped in a JSON object if it is not one.

    Servers parse the tool calls in a history, so one invalid call would make every later request fail.
    """
    try:
        msgspec.json.decode(arguments, type=dict[str, Any])
    except ValueError, RecursionError:
        return msgspec.json.encode({"invalid_json": arguments}).decode()
    return arguments


def to_model_reply(
    response: ai.ModelResponse, prompt: ModelPrompt, target: ModelTarget, replay_thinking: bool
) -> ModelReply:
    """Convert `response`. The other arguments are those that `to_model_messages` received."""
    parts = [native_part for part in response.parts if (native_part := _to_native_part(part))]
    event = AssistantMessageEvent(
        target.name,
        text="".join(part.content for part in parts if part.kind == "text"),
        thinking="".join(part.content for part in parts if part.kind == "thinking"),
        calls=tuple(_iter_tool_calls(response, prompt)),
        reached_output_limit=has_reached_output_limit(response),
    )
    if replay_thinking and not any(
        part.kind == "thinking" or part.id or part.provider_details for part in parts
    ):
        return ModelReply(event)
    _, prefix_digest = _select_native_replies(prompt, target, replay_thinking)
    native = _NativeReply(
        target.settings.api, response.provider_name, parts, prefix_digest, not replay_thinking
    )
    return ModelReply(event, msgspec.json.encode(native, enc_hook=str))


def has_reached_output_limit(response: ai.ModelResponse) -> bool:
    """Return whether `response` stopped at a length limit, by the standard reason or a server's own."""
    provider_reason = str((response.provider_details or {}).get("finish_reason")).lower()
    return response.finish_reason == "length" or provider_reason in _NONSTANDARD_LENGTH_REASONS


def _to_native_part(part: ai.ModelResponsePart) -> _NativePart | None:
    match part:
        case ai.TextPart():
            return _NativePart(
                "text",
                replace_lone_surrogates(part.content),
                part.id,
                None,
                part.provider_name,
                part.provider_details,
            )
        case ai.ThinkingPart():
            content = replace_lone_surrogates(part.content)
            return _NativePart(
                "thinking", content, part.id, part.signature, part.provider_name, part.provider_details
            )
        case ai.ToolCallPart():
            return _NativePart("call", "", part.id, None, part.provider_name, part.provider_details)
    return None


def _iter_tool_calls(response: ai.ModelResponse, prompt: ModelPrompt) -> Iterator[ToolCall]:
    """Yield the calls in `response`, with ids that are unique in `prompt` and valid for all providers."""
    used_call_ids = {message.call.id for message in prompt.messages if isinstance(message, ToolResultMessage)}
    for part in response.parts:
        if isinstance(part, ai.ToolCallPart):
            call_id = part.tool_call_id
            if call_id in used_call_ids or not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call_id):
                call_id = f"call_{secrets.token_hex(8)}"
            used_call_ids.add(call_id)
            arguments = part.args if isinstance(part.args, str) else part.args_as_json_str()
            yield ToolCall(
                call_id,
                replace_lone_surrogates(part.tool_name),
                replace_lone_surrogates(arguments).strip() or "{}",
            )


def replace_lone_surrogates(text: str) -> str:
    """Replace the unpaired surrogates in `text`, which JSON can encode and UTF-8 cannot."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
