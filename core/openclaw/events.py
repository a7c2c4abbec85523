"""Convert an OpenClaw transcript to muntin events. Both storage layouts use the same entry format."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from ..protocol.events import (
    AssistantMessageEvent,
    CompactionEvent,
    ContextResetEvent,
    LogEvent,
    NoticeEvent,
    TokenUsage,
    ToolCall,
    ToolEndedEvent,
    UserMessageEvent,
)
from .providers import convert_model_name


class _ContentBlock(msgspec.Struct):
    type: str = ""
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    arguments: Any = None


class _MessageUsage(msgspec.Struct, rename="camel"):
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


class _SenderMetadata(msgspec.Struct, rename="camel"):
    sender_is_owner: bool = True


class _TranscriptMessage(msgspec.Struct, rename="camel"):
    """One message of an OpenClaw transcript."""

    role: str = ""
    content: str | list[_ContentBlock] | None = None
    provider: str = "openclaw"
    model: str = "unknown"
    usage: _MessageUsage | None = None
    tool_call_id: str = ""
    tool_name: str = ""
    is_error: bool = False
    sender: _SenderMetadata | None = msgspec.field(default=None, name="__openclaw")

    @property
    def blocks(self) -> list[_ContentBlock]:
        return self.content if isinstance(self.content, list) else [_ContentBlock("text", self.content or "")]

    @property
    def text(self) -> str:
        return "\n".join(
            filter(None, ("[image]" if block.type == "image" else block.text for block in self.blocks))
        )


class _TranscriptEntry(msgspec.Struct, rename="camel"):
    type: str
    id: str | None = None
    parent_id: str | msgspec.UnsetType | None = msgspec.UNSET
    timestamp: str | float | None = None
    message: _TranscriptMessage | None = None
    summary: str = ""
    first_kept_entry_id: str | None = None


class ImportedEvent(NamedTuple):
    """An event that has no `seq` yet, so `CompactionEvent.first_retained_seq` holds a list index."""

    timestamp: float
    event: LogEvent


_entry_decoder = msgspec.json.Decoder(_TranscriptEntry)
_UNTRUSTED_TOOL_PREFIXES = ("web_", "browser", "x_search")


def convert_transcript(
    lines: Iterable[str | bytes], guest: str | None, call_id_prefix: str
) -> list[ImportedEvent]:
    """Convert the JSON `lines` of one transcript to events.

    Every tool call gets a result, so that muntin never resumes an imported call as unfinished work.
    """
    imported_events: list[ImportedEvent] = []
    start_indexes: dict[str | None, int] = {}  # Maps an entry id to the index of its first event.
    pending_call_ids: dict[str, str] = {}  # Maps OpenClaw's id to muntin's, for calls with no result yet.
    entries, unreadable_count = _parse_current_branch(lines)
    timestamp = 0.0

    def close_pending_calls() -> Iterator[ImportedEvent]:
        while pending_call_ids:
            yield ImportedEvent(
                timestamp,
                ToolEndedEvent(pending_call_ids.popitem()[1], "OpenClaw stored no result.", "unknown"),
            )

    for entry in entries:
        timestamp, message = (
            _parse_timestamp(entry.timestamp) or timestamp,
            entry.message or _TranscriptMessage(),
        )
        if message.role in ("user", "assistant") or entry.type in ("compaction", "reset"):
            imported_events += close_pending_calls()
        start_indexes[entry.id] = len(imported_events)
        event: LogEvent | None = None
        if message.role == "user":
            is_untrusted_sender = guest is not None or (
                message.sender is not None and not message.sender.sender_is_owner
            )
            event = UserMessageEvent(
                message.text,
                guest or ("guest" if is_untrusted_sender else "owner"),
                guest is not None,
                is_untrusted_sender,
            )
        elif message.role == "assistant":
            blocks = [block for block in message.blocks if block.type == "toolCall"]
            pending_call_ids = {
                block.id: f"{call_id_prefix}_{len(imported_events)}_{index}"
                for index, block in enumerate(blocks)
            }
            calls = {
                block.id: ToolCall(pending_call_ids[block.id], block.name, json.dumps(block.arguments or {}))
                for block in blocks
            }
            event = _build_assistant_event(message, tuple(calls.values()))
        elif message.tool_call_id in pending_call_ids:
            is_untrusted_result = (
                message.tool_name.startswith(_UNTRUSTED_TOOL_PREFIXES) or "__" in message.tool_name
            )
            call_id = pending_call_ids.pop(message.tool_call_id)
            event = ToolEndedEvent(
                call_id, message.text, "failed" if message.is_error else "ok", untrusted=is_untrusted_result
            )
        elif entry.type == "compaction" and entry.summary:
            event = CompactionEvent(
                entry.summary, start_indexes.get(entry.first_kept_entry_id or "", len(imported_events))
            )
        elif entry.type == "reset":
            event = ContextResetEvent()
        if event:
            imported_events.append(ImportedEvent(timestamp, event))
    imported_events += close_pending_calls()
    if unreadable_count:
        imported_events.append(
            ImportedEvent(
                timestamp,
                NoticeEvent(
                    f"{unreadable_count} entries of OpenClaw's transcript could not be read.", "warning"
                ),
            )
        )
    return imported_events


def _parse_current_branch(lines: Iterable[str | bytes]) -> tuple[list[_TranscriptEntry], int]:
    """Return the entries from the root of the tree to the last entry, and the count of unreadable `lines`."""
    entries, unreadable_count = [], 0
    for line in lines:
        try:
            if line.strip():
                entries.append(_entry_decoder.decode(line))
        except ValueError, RecursionError:
            unreadable_count += 1
    index_by_id = {entry.id: index for index, entry in enumerate(entries)}
    branch, index = [], len(entries) - 1
    while index >= 0:
        branch.append(entries[index])
        parent_id = entries[index].parent_id
        # If the parent is missing, fall back to the previous entry.
        index = -1 if parent_id is None else min(index_by_id.get(parent_id or "", index), index - 1)
    return branch[::-1], unreadable_count


def _build_assistant_event(message: _TranscriptMessage, calls: tuple[ToolCall, ...]) -> AssistantMessageEvent:
    usage = message.usage or _MessageUsage()
    input_tokens = usage.input + usage.cache_read + usage.cache_write
    return AssistantMessageEvent(
        convert_model_name(f"{message.provider}/{message.model}"),
        message.text,
        "\n".join(block.thinking for block in message.blocks if block.thinking),
        calls,
        TokenUsage(
            input_tokens,
            usage.output,
            usage.cache_read,
            usage.cache_write,
            unpriced_tokens=input_tokens + usage.output,
        ),
    )


def _parse_timestamp(timestamp: str | float | None) -> float | None:
    try:
        if isinstance(timestamp, str):
            return datetime.fromisoformat(timestamp).timestamp()
        return timestamp and datetime.fromtimestamp(timestamp / 1000).timestamp()
    except ValueError, OverflowError, OSError:
        return None
