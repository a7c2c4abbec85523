"""The text that a session has streamed but not yet logged."""

from typing import Literal

from ..event_bus import EventBus
from ..protocol.events import AssistantMessageEvent, LogEvent, ToolEndedEvent, TurnEndedEvent
from ..protocol.pushes import DeltaPush
from ..protocol.views import StreamSnapshot

MAX_BUFFERED_OUTPUT_CHARS = 16_000


class StreamBuffer:
    """Publishes a session's deltas, and buffers them so that a client can attach mid-stream."""

    def __init__(self, session_key: str, event_bus: EventBus) -> None:
        self._session_key = session_key
        self._event_bus = event_bus
        self._reply_chunks: dict[str, list[str]] = {}
        self._output_by_call_id: dict[str, str] = {}

    def append_delta(
        self, kind: Literal["text", "thinking", "output", "discard"], text: str, call_id: str | None
    ) -> None:
        if kind == "discard":
            self._reply_chunks.clear()
        elif call_id is not None:
            text = text[-MAX_BUFFERED_OUTPUT_CHARS:]
            output = self._output_by_call_id.get(call_id, "") + text
            self._output_by_call_id[call_id] = output[-MAX_BUFFERED_OUTPUT_CHARS:]
        else:
            self._reply_chunks.setdefault(kind, []).append(text)
        self._event_bus.publish_push(DeltaPush(self._session_key, kind, text, call_id))

    def discard_superseded(self, event: LogEvent) -> None:
        """Discard the buffered text that the newly logged `event` contains in full."""
        if isinstance(event, AssistantMessageEvent | TurnEndedEvent):
            self._reply_chunks.clear()
        elif isinstance(event, ToolEndedEvent):
            self._output_by_call_id.pop(event.call, None)

    def get_snapshot(self) -> StreamSnapshot:
        thinking, text = ("".join(self._reply_chunks.get(kind, ())) for kind in ("thinking", "text"))
        return StreamSnapshot(thinking, text, dict(self._output_by_call_id))
