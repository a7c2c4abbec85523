"""A sample of every event type."""

import json

from muntin.core.protocol import events


def make_tool_call(call_id, tool_name, **arguments):
    return events.ToolCall(call_id, tool_name, json.dumps(arguments))


def make_all_events(text):
    """Return one event of each type, with `text` in every field that can contain untrusted text."""
    calls = (
        make_tool_call("1", "exec", command=text),
        events.ToolCall("2", text, text),
        make_tool_call("3", "edit", **{text: text}),
    )
    return [
        events.UserMessageEvent(text, sender=text, guest=True),
        events.AssistantMessageEvent(text, text, text, calls, is_truncated=True),
        events.ConfirmResolvedEvent("1", text, "once", text),
        events.ToolStartedEvent("1", text),
        events.ToolEndedEvent("1", text, "failed", refusals=(text,)),
        events.FilesChangedEvent("1", (events.FileChange(text, "added"),)),
        events.ToolEndedEvent("3", text, diff=text),
        events.ConfirmResolvedEvent(None, text, "expired"),
        events.SubagentResultEvent(
            text, text, "timeout", text, 1.0, events.TokenUsage(), changed_files=(text,)
        ),
        events.DeliveryEvent("!", text, command=text),
        events.DeliveryEvent(text, text),
        events.NoticeEvent(text, "warning"),
        events.CompactionEvent(text, 1),
        events.ContextResetEvent(),
        events.TurnEndedEvent("failed", error=text),
    ]
