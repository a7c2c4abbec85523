"""Merge consecutive text deltas of a server-sent event stream, so that the SDKs parse fewer events."""

from typing import Any, NamedTuple

import msgspec

_EVENT_SEPARATOR = b"\n\n"
# These fields differ in every event and do not affect the reply.
_VOLATILE_FIELDS = ("created", "obfuscation", "sequence_number")
_CHAT_TEXT_FIELDS = ("content", "reasoning_content", "reasoning")
_ANTHROPIC_TEXT_FIELDS = {"text_delta": "text", "thinking_delta": "thinking"}
_RESPONSES_TEXT_EVENT_TYPES = ("response.output_text.delta", "response.reasoning_summary_text.delta")


class _TextDelta(NamedTuple):
    """An event that only appends text, with the text moved from `data` to `texts`."""

    merge_key: object  # Equal for events that differ only in their text.
    prefix: bytes  # The bytes before the JSON payload.
    data: Any
    text_container: dict[str, Any]  # The dict in `data` that contained the text.
    text_field: str
    texts: list[str]

    def to_bytes(self) -> bytes:
        self.text_container[self.text_field] = "".join(self.texts)
        return self.prefix + msgspec.json.encode(self.data)


class SseCoalescer:
    """Rewrites a server-sent event stream one chunk at a time. It buffers no bytes between chunks."""

    def __init__(self) -> None:
        self.ends_with_text_delta = False  # True if the last complete event was a text delta.
        self._at_event_boundary = True

    def coalesce_chunk(self, chunk: bytes) -> bytes:
        *events, partial_event = chunk.split(_EVENT_SEPARATOR)
        coalesced_events: list[bytes | _TextDelta] = []
        for event in events:
            delta = _parse_text_delta(event) if coalesced_events or self._at_event_boundary else None
            if (
                delta
                and coalesced_events
                and isinstance(previous_delta := coalesced_events[-1], _TextDelta)
                and previous_delta.merge_key == delta.merge_key
            ):
                previous_delta.texts.extend(delta.texts)
            else:
                coalesced_events.append(delta or event)
        self.ends_with_text_delta = bool(coalesced_events) and isinstance(coalesced_events[-1], _TextDelta)
        self._at_event_boundary = not partial_event
        return _EVENT_SEPARATOR.join(
            [
                *(part.to_bytes() if isinstance(part, _TextDelta) else part for part in coalesced_events),
                partial_event,
            ]
        )


def _parse_text_delta(event: bytes) -> _TextDelta | None:
    prefix, data_label, payload = event.partition(b"data: ")
    if b"\n" in payload or not (
        prefix == b"" or (prefix.startswith(b"event: ") and prefix.count(b"\n") == 1)
    ):
        return None
    try:
        data = msgspec.json.decode(payload)
        text_container, text_field = _locate_text_field(data)
        delta_text, text_container[text_field] = text_container[text_field], ""
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return None  # The SDK validates all other events.
    if not isinstance(delta_text, str):
        return None
    stable_fields = {name: value for name, value in data.items() if name not in _VOLATILE_FIELDS}
    return _TextDelta(
        (prefix, text_field, stable_fields),
        prefix + data_label,
        data,
        text_container,
        text_field,
        [delta_text],
    )


def _locate_text_field(data: Any) -> tuple[dict[str, Any], str]:
    """Return the dict and the key that hold the text of `data`. Raise if it is not only a text delta."""
    if data.get("type") == "content_block_delta":
        return data["delta"], _ANTHROPIC_TEXT_FIELDS[data["delta"]["type"]]
    if data.get("type") in _RESPONSES_TEXT_EVENT_TYPES and not data.get("logprobs"):
        return data, "delta"
    (choice,) = data["choices"]
    (text_field,) = (name for name, value in choice["delta"].items() if value and name != "role")
    if (
        text_field not in _CHAT_TEXT_FIELDS
        or data.get("usage")
        or choice.get("finish_reason")
        or choice.get("logprobs")
    ):
        raise LookupError(text_field)
    return choice["delta"], text_field
