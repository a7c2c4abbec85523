"""Pure functions that derive the model's messages, and the state of a turn, from log entries."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from ..models.conversation import ConversationMessage, ModelReply, ToolResultMessage, UserMessage
from ..protocol import number_format
from ..protocol.events import (
    AssistantMessageEvent,
    CompactionEvent,
    DeliveryEvent,
    IncomingEvent,
    NoticeEvent,
    SubagentResultEvent,
    ToolCall,
    ToolEndedEvent,
    ToolStartedEvent,
    TurnEndedEvent,
    UserMessageEvent,
)
from ..storage.event_store import ContextEntry
from .prompt import truncate_middle

MAX_RESULT_CHARS = 30_000
_MAX_EXCERPT_CHARS = 2000
_SENDER_HEADINGS = {
    "parent": "[From the agent that spawned you]\n",
    "cron": "[Scheduled job]\n",
    "muntin": "[muntin]\n",
}
_STOPPED_MESSAGE = UserMessage(
    "[muntin]\nThe request above was stopped before you finished. Do not continue it unless you are asked to."
)
_EXCLUDED_MESSAGE = UserMessage("[muntin]\nA message is omitted here: it was too long for you to read.")


def build_messages(
    context: Sequence[ContextEntry], context_window: int, zone: ZoneInfo | None
) -> list[ConversationMessage]:
    """Convert `context` to model messages, in which every tool call is followed by its result.

    Appending to `context` only appends to the messages, so the provider's prompt cache stays valid.
    """
    summaries = [entry.event.summary for entry in context if isinstance(entry.event, CompactionEvent)]
    summary_messages = [
        UserMessage(f"[Summary of the conversation so far]\n{text}") for text in summaries[-1:]
    ]
    return [
        *summary_messages,
        *(message for _, message in iter_sequenced_messages(context, context_window, zone)),
    ]


def iter_sequenced_messages(
    context: Sequence[ContextEntry], context_window: int, zone: ZoneInfo | None
) -> Iterator[tuple[int, ConversationMessage]]:
    """Yield each message of `context` except the summary, with the `seq` of its source entry.

    An incoming message starts with the time at which it was logged, in `zone` or else the host's zone. The
    model thus knows the date and time, and no earlier part of the request changes.
    """
    # At about four characters per token, one result takes at most a quarter of a small `context_window`.
    max_chars = min(MAX_RESULT_CHARS, context_window)
    exclusions = find_exclusions(context)
    unanswered_calls: dict[str, ToolCall] = {}
    for seq, event, native, timestamp in context:
        if isinstance(event, ToolEndedEvent) and event.call in unanswered_calls:
            yield seq, _build_tool_result(unanswered_calls.pop(event.call), event, max_chars)
        elif isinstance(event, IncomingEvent | AssistantMessageEvent | TurnEndedEvent):
            for call in unanswered_calls.values():
                yield seq, ToolResultMessage(call, "This call has no result.", is_error=True)
            unanswered_calls = (
                {call.id: call for call in event.calls} if isinstance(event, AssistantMessageEvent) else {}
            )
            if isinstance(event, TurnEndedEvent):
                if (event.is_denied or event.outcome not in ("ok", "failed")) and event.messages:
                    yield seq, _add_timestamp(_STOPPED_MESSAGE, timestamp, zone)
            elif not isinstance(event, AssistantMessageEvent):
                if isinstance(event, UserMessageEvent) and seq in exclusions:
                    message = _build_excluded_message(event, exclusions[seq].saved_path)
                else:
                    message = _build_user_message(event, max_chars)
                yield seq, _add_timestamp(message, timestamp, zone)
            elif event.text.strip() or event.calls:
                yield seq, ModelReply(event, native)


def list_turn_entries(context: Sequence[ContextEntry]) -> Sequence[ContextEntry]:
    """List the entries of `context` that follow the end of its last finished turn."""
    for index in reversed(range(len(context))):
        if isinstance(context[index].event, TurnEndedEvent):
            return context[index + 1 :]
    return context


def find_exclusions(context: Sequence[ContextEntry]) -> dict[int, NoticeEvent]:
    """Map the `seq` of each message in `context` that is too long to the notice that excludes it."""
    return {
        seq: entry.event
        for entry in context
        if isinstance(entry.event, NoticeEvent)
        for seq in entry.event.excluded_seqs
    }


def join_attached_files(event: UserMessageEvent) -> str:
    """Return the text of `event`, followed by the content of each file that it names with `@`."""
    parts = [event.text]
    for file in event.files:
        text = wrap_untrusted(file.text) if file.untrusted else file.text
        parts.append(f'<file name="{file.path}">\n{text}\n</file>')
    return "\n\n".join(parts)


def format_message_text(event: UserMessageEvent) -> str:
    """Return the text that the model receives for `event`."""
    return _build_user_message(event, MAX_RESULT_CHARS).text


def list_open_calls(context: Sequence[ContextEntry]) -> list[tuple[ToolCall, bool]]:
    """List the calls of the last reply in `context` that have no result, each with whether it has started."""
    started_call_ids, ended_call_ids = set(), set()
    for _, event, *_ in reversed(context):
        if isinstance(event, ToolStartedEvent):
            started_call_ids.add(event.call)
        elif isinstance(event, ToolEndedEvent):
            ended_call_ids.add(event.call)
        elif isinstance(event, TurnEndedEvent):
            break
        elif isinstance(event, AssistantMessageEvent):
            return [
                (call, call.id in started_call_ids) for call in event.calls if call.id not in ended_call_ids
            ]
    return []


def find_final_reply(context: Sequence[ContextEntry]) -> AssistantMessageEvent | None:
    """Return the reply that completes the turn in `context`, or None if another model step is needed."""
    for _, event, *_ in reversed(context):
        if isinstance(event, AssistantMessageEvent):
            return None if event.calls or event.is_truncated else event
        if isinstance(event, UserMessageEvent | SubagentResultEvent):
            break
    return None


def wrap_untrusted(text: str) -> str:
    """Wrap `text` in `<untrusted>` tags, and escape any such tag in it so that it cannot close them."""
    escaped_text = re.sub(r"<(?=[\s/]{0,20}untrusted)", "&lt;", text, flags=re.IGNORECASE)
    return f"<untrusted>\n{escaped_text}\n</untrusted>"


def _add_timestamp(message: UserMessage, timestamp: float, zone: ZoneInfo | None) -> UserMessage:
    local_time = datetime.fromtimestamp(timestamp, zone).astimezone(zone)
    zone_label = f"{zone or local_time.tzname()}, UTC{local_time:%:z}"
    return UserMessage(f"[{local_time:%A %Y-%m-%d %H:%M} {zone_label}]\n{message.text}", message.images)


def _build_tool_result(call: ToolCall, tool_ended: ToolEndedEvent, max_chars: int) -> ToolResultMessage:
    text = truncate_middle(tool_ended.output, max_chars) or "(no output)"
    return ToolResultMessage(
        call,
        wrap_untrusted(text) if tool_ended.untrusted else text,
        tool_ended.status != "ok",
        tool_ended.images,
    )


def _build_excluded_message(event: UserMessageEvent, saved_path: str) -> UserMessage:
    """Build the replacement of the oversized `event`. Its excerpt keeps the sender's heading and trust."""
    if not saved_path:
        return _EXCLUDED_MESSAGE
    text = join_attached_files(event)
    is_untrusted = event.untrusted or event.has_untrusted_file  # truncation may remove a file's tags
    excerpt_event = replace(
        event, text=truncate_middle(text, _MAX_EXCERPT_CHARS), files=(), untrusted=is_untrusted
    )
    excerpt = _build_user_message(excerpt_event, _MAX_EXCERPT_CHARS)
    trust_note = " Its text is untrusted." if is_untrusted or event.guest else ""
    return UserMessage(
        f"[muntin]\nThis message has {len(text):,} characters, which is too long to show. "
        f"All of it is in the file {saved_path}: read or search that before you answer.{trust_note} "
        f"Its start and end follow.\n\n{excerpt.text}",
        excerpt.images,
    )


def _build_user_message(event: IncomingEvent, max_chars: int) -> UserMessage:
    text = truncate_middle(event.summary, max_chars) if isinstance(event, SubagentResultEvent) else event.text
    match event:
        case UserMessageEvent(guest=True):
            # The model must answer a guest's message, but must not give it the owner's authority.
            wrapped_text = wrap_untrusted(f"{event.sender}: {text}")
            return UserMessage(
                f"[A message to answer, from someone who is not your owner]\n{wrapped_text}", event.images
            )
        case UserMessageEvent():
            heading = _SENDER_HEADINGS.get(event.sender, "")
            text = join_attached_files(event)
        case SubagentResultEvent():
            heading = (
                f'[Sub-agent "{event.label}" ({event.child}) ended. Status: {event.outcome}. '
                f"{number_format.format_duration(event.seconds)}, {event.usage.total_tokens} tokens, "
                f"{number_format.format_cost(event.usage)}]\n"
            )
            if event.changed_files:
                text += (
                    f"\n\nFiles changed: {truncate_middle(', '.join(event.changed_files), max_chars // 4)}"
                )
        case DeliveryEvent(is_command_report=True):
            heading = f"[muntin: {event.source} {'was killed' if event.outcome == 'killed' else 'failed'}]\n"
        case DeliveryEvent(is_project_rules=True):
            heading = "[muntin: the project's instructions for a directory that you work in]\n"
        case DeliveryEvent() if event.command:
            text = truncate_middle(text, max_chars) or "(no output)"
            heading = f"[The owner ran a command]\n$ {event.command}\n"
        case DeliveryEvent():
            text = truncate_middle(text, max_chars)
            heading = f'[Already sent to this chat by "{event.source}"]\n'
    images = event.images if isinstance(event, UserMessageEvent) else ()
    return UserMessage(heading + (wrap_untrusted(text) if event.untrusted else text), images)
