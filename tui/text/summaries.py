"""Sanitized one-line summaries of tool calls and events, shared by the TUI, the CLI and exports."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from ...core.protocol import number_format
from ...core.protocol.escape import escape_invisible
from ...core.protocol.events import (
    CompactionEvent,
    ConfirmResolvedEvent,
    ContextResetEvent,
    DeliveryEvent,
    FilesChangedEvent,
    LogEvent,
    NoticeEvent,
    SubagentResultEvent,
    TokenUsage,
    ToolCall,
    ToolEndedEvent,
    TurnEndedEvent,
    UserMessageEvent,
)
from .glyphs import GLYPHS
from .sanitize import sanitize_text, truncate_line

APPROXIMATE_CHANGES_NOTE = "files changed during the scan, so the list of changes may be inexact"
_DISPLAY_NAME_BY_TOOL = {
    "sessions_spawn": "spawn",
    "web_search": "search",
    "web_fetch": "fetch",
    "ask_user": "ask",
}
_MAX_LISTED_PATH_COUNT = 8
_SUBJECT_ARGUMENTS_BY_TOOL = {  # a call's subject is the first of these arguments that it has
    "exec": ("command",),
    "read": ("path",),
    "write": ("path",),
    "edit": ("path",),
    "sessions_spawn": ("label", "task"),
    "web_search": ("query",),
    "web_fetch": ("url",),
    "memory_search": ("query",),
    "memory_save": ("text",),
    "ask_user": ("question",),
}
_OUTCOME_STYLES = {  # (glyph, color role, label)
    "ok": (GLYPHS.ok, "success", ""),
    "failed": (GLYPHS.failed, "error", "failed"),
    "timeout": (GLYPHS.failed, "error", "timed out"),
    "interrupted": (GLYPHS.stopped, "warning", "interrupted"),
    "killed": (GLYPHS.stopped, "warning", "killed"),
}
_LEVEL_STYLES = {
    "info": (GLYPHS.dot, "muted"),
    "warning": (GLYPHS.waiting, "warning"),
    "error": (GLYPHS.failed, "error"),
}
_CHOICE_STYLES = {
    "once": (GLYPHS.ok, "success", "allowed once"),
    "session": (GLYPHS.ok, "success", "allowed for this session"),
    "always": (GLYPHS.ok, "success", "allowed always"),
    "granted": (GLYPHS.ok, "success", "allowed by a grant"),
    "deny": (GLYPHS.failed, "warning", "denied"),
    "expired": (GLYPHS.failed, "warning", "denied, as nobody answered"),
}


class EventHeadline(NamedTuple):
    """The summary of an event that is not a message or tool call. `body` is markdown."""

    glyph: str
    color_role: str
    title: str
    details: str = ""
    body: str = ""
    footer: str = ""  # plain text after `body`, which is never folded

    def __str__(self) -> str:
        return f"{self.glyph} {join_with_dots(self.title, self.details)}"


def join_with_dots(*parts: str) -> str:
    return f" {GLYPHS.dot} ".join(filter(None, parts))


def parse_call_arguments(call: ToolCall) -> dict[str, str]:
    """Return the unsanitized arguments of `call` as text.

    If they are not a JSON object, the raw text is returned under the key "arguments".
    """
    try:
        decoded_arguments = msgspec.json.decode(call.arguments or "{}", type=dict[str, object])
        return {
            name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
            for name, value in decoded_arguments.items()
        }
    except ValueError, RecursionError:
        return {"arguments": call.arguments}


def summarize_call(call: ToolCall) -> tuple[str, str]:
    """Return the display name and subject of `call`, such as ("exec", "rg -n TODO")."""
    if call.name == "update_plan":  # the pane shows the steps
        return "plan", "updated"
    arguments = parse_call_arguments(call)
    subject_values = [
        arguments[name] for name in _SUBJECT_ARGUMENTS_BY_TOOL.get(call.name, ()) if arguments.get(name)
    ]
    subject = (
        subject_values[0]
        if subject_values
        else " ".join(f"{name}={value}" for name, value in arguments.items())
    )
    return truncate_line(_DISPLAY_NAME_BY_TOOL.get(call.name, call.name), 60), truncate_line(subject)


def summarize_result(tool_end: ToolEndedEvent) -> str:
    """Format the status and duration of `tool_end`, such as "ok 0.1s" or "denied"."""
    status = "outcome unknown" if tool_end.status == "unknown" else tool_end.status
    return (
        f"{status} {number_format.format_duration(tool_end.seconds)}" if tool_end.seconds >= 0.05 else status
    )


def format_speaker(message: UserMessageEvent) -> str:
    """Format the sender of `message`. Only the owner is ever "you", regardless of a guest's name."""
    name = truncate_line(message.sender, 24)
    if message.guest:
        return f"guest {name}"
    return "you" if message.sender == "owner" else name


def build_headline(event: LogEvent, logged_at: float | None = None) -> EventHeadline | None:
    """Build the headline of `event`, or return None for a message, a tool event or a successful turn end.

    A result that arrives on its own, from a sub-agent or a job, includes the local time of `logged_at`.
    """
    match event:
        case SubagentResultEvent():
            glyph, color_role, outcome_label = _OUTCOME_STYLES[event.outcome]
            details = join_with_dots(
                f"{outcome_label or 'done'} {_format_time(logged_at)}".rstrip(),
                f"run {event.run}" if event.run > 1 else "",
                number_format.format_duration(event.seconds),
                _format_usage(event.usage),
            )
            return EventHeadline(
                glyph,
                color_role,
                truncate_line(event.label),
                details,
                sanitize_text(event.summary),
                _format_changed_paths(event.changed_files),
            )
        case DeliveryEvent():
            glyph, color_role, outcome_label = _OUTCOME_STYLES[event.outcome]
            details = join_with_dots(
                f"{outcome_label} {_format_time(logged_at)}".strip(), _format_usage(event.usage)
            )
            return EventHeadline(
                glyph, color_role, truncate_line(event.source), details, sanitize_text(event.text)
            )
        case ConfirmResolvedEvent():
            glyph, color_role, choice_label = _CHOICE_STYLES[event.choice]
            return EventHeadline(
                glyph,
                color_role,
                choice_label,
                join_with_dots(truncate_line(event.subject), truncate_line(event.note, 1000)),
            )
        case FilesChangedEvent():
            paths = [change.path for change in event.changes]
            note = APPROXIMATE_CHANGES_NOTE if event.is_approximate else ""
            title = join_with_dots(_format_changed_paths(paths, event.omitted_count), note)
            return EventHeadline(GLYPHS.dot, "muted", title)
        case NoticeEvent():
            return EventHeadline(*_LEVEL_STYLES[event.level], sanitize_text(event.text).rstrip())
        case CompactionEvent():
            return EventHeadline(
                GLYPHS.rule * 2, "muted", "older turns summarised", body=sanitize_text(event.summary)
            )
        case ContextResetEvent():
            return EventHeadline(GLYPHS.rule * 2, "muted", "new context")
        case TurnEndedEvent() if event.outcome != "ok":
            glyph, color_role, outcome_label = _OUTCOME_STYLES[event.outcome]
            return EventHeadline(glyph, color_role, truncate_line(event.error, 1000) or outcome_label)
    return None


def format_spending(usage: TokenUsage) -> str:
    """Format the known cost of `usage`, or return "" if it has none."""
    if not usage.total_tokens or (usage.unpriced_tokens and not usage.priced_usd):
        return ""
    if usage.unpriced_tokens:
        return f"over ${usage.priced_usd:.2f}"
    return number_format.format_cost(usage)


def format_file_path(path: str, max_chars: int = 200) -> str:
    """Format `path` with its invisible characters as code points, so that it cannot pass for another path."""
    return truncate_line(escape_invisible(path).replace("\n", "<U+000A>"), max_chars)


def _format_usage(usage: TokenUsage) -> str:
    return (
        join_with_dots(number_format.format_tokens(usage), format_spending(usage))
        if usage.total_tokens
        else ""
    )


def _format_time(timestamp: float | None) -> str:
    """Format `timestamp` with its date, because a transcript may stay open for days."""
    return "" if timestamp is None else f"{datetime.fromtimestamp(timestamp).astimezone():%-d %b %H:%M}"


def _format_changed_paths(paths: Sequence[str], omitted_count: int = 0) -> str:
    if not paths:
        return ""
    listed_paths = [format_file_path(path) for path in paths[:_MAX_LISTED_PATH_COUNT]]
    hidden_count = len(paths) - len(listed_paths) + omitted_count
    return f"changed {', '.join(listed_paths)}" + (f" and {hidden_count:,} more" if hidden_count else "")
