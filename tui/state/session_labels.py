"""The labels that describe a session, shared by every widget and overlay."""

from collections.abc import Callable, Iterable
from math import ceil, inf
from pathlib import PurePosixPath
from typing import NamedTuple

from ...core.protocol import number_format
from ...core.protocol.views import QUESTION_TOOL_NAME, Confirm, SessionInfo
from ..text.confirms import format_request_phrase
from ..text.glyphs import GLYPHS
from ..text.sanitize import truncate_line
from ..text.summaries import format_spending, join_with_dots
from .view_state import ACTIVE_STATES, RUN_KINDS, ViewState

MAX_AWAY_SUMMARY_LINES = 6
NEARLY_FULL_CONTEXT_RATIO = 0.7
DEFAULT_AGENT_ID = "main"

_WARNINGS_BY_LOCATION = {"host": "ran outside the sandbox", "podman rootful": "sandbox runs as root"}
_GLYPHS_BY_URGENCY = (
    GLYPHS.waiting,
    GLYPHS.failed,
    GLYPHS.ok,
    GLYPHS.stopped,
    GLYPHS.working,
    GLYPHS.queued,
    GLYPHS.idle,
)


class StatusBadge(NamedTuple):
    """The display form of a session's status."""

    glyph: str
    label: str
    color_role: str


IDLE_BADGE = StatusBadge(GLYPHS.idle, "idle", "muted")
_PAUSED_BADGE = StatusBadge(GLYPHS.waiting, "paused", "warning")
_BADGES_BY_STATE = {
    "idle": IDLE_BADGE,
    "queued": StatusBadge(GLYPHS.queued, "queued", "muted"),
    "working": StatusBadge(GLYPHS.working, "working", "secondary"),
    "waiting": StatusBadge(GLYPHS.waiting, "needs you", "warning"),
    "done": StatusBadge(GLYPHS.ok, "done", "success"),
    "failed": StatusBadge(GLYPHS.failed, "failed", "error"),
}
_BADGES_BY_OUTCOME = {
    "timeout": StatusBadge(GLYPHS.failed, "timed out", "error"),
    "killed": StatusBadge(GLYPHS.stopped, "killed", "warning"),
    "interrupted": StatusBadge(GLYPHS.stopped, "stopped", "warning"),
}


def get_status_badge(session_info: SessionInfo) -> StatusBadge:
    if session_info.paused:
        return _PAUSED_BADGE
    if session_info.state in ACTIVE_STATES:
        return _BADGES_BY_STATE[session_info.state]
    if session_info.kind in RUN_KINDS and session_info.outcome in _BADGES_BY_OUTCOME:
        return _BADGES_BY_OUTCOME[session_info.outcome]
    return _BADGES_BY_STATE[
        "done" if session_info.state == "idle" and not session_info.seen else session_info.state
    ]


def format_session_name(session_info: SessionInfo, max_chars: int = 40) -> str:
    return truncate_line(session_info.label, max_chars) or session_info.kind


def format_model_name(session_info: SessionInfo) -> str:
    return truncate_line(session_info.model.rpartition("/")[2], 40) or "no model"


def format_project_name(session_info: SessionInfo) -> str:
    return truncate_line(PurePosixPath(session_info.project or "").name, 30)


def list_setting_labels(session_info: SessionInfo) -> list[str]:
    """Return the agent, thinking, project, branch and model of `session_info`, the least important first."""
    project, branch = format_project_name(session_info), truncate_line(session_info.branch, 30)
    if project == session_info.label:  # the title already shows it
        project_label = branch and f"branch {branch}"
    else:
        project_label = f"{project} on {branch}" if branch else project
    labels = (
        "" if session_info.agent == DEFAULT_AGENT_ID else f"agent {session_info.agent}",
        f"thinking {session_info.thinking}",
        project_label,
        format_model_name(session_info),
    )
    return [label for label in labels if label]


def format_context_percentage(session_info: SessionInfo) -> str:
    """Format how full the context of `session_info` is, or return "" if its window is unknown."""
    if not session_info.context_window:
        return ""
    return f"{min(100, ceil(100 * session_info.context_tokens / session_info.context_window))}%"


def is_context_nearly_full(session_info: SessionInfo) -> bool:
    return session_info.context_tokens >= NEARLY_FULL_CONTEXT_RATIO * (session_info.context_window or inf)


def list_usage_labels(session_info: SessionInfo, now: float) -> list[str]:
    """Return the cost, elapsed time at `now` and context of `session_info`, the least important first."""
    elapsed_seconds = session_info.seconds + (
        max(0.0, now - session_info.working_since) if session_info.working_since else 0.0
    )
    percentage = format_context_percentage(session_info)
    context_label = (
        f"context {percentage} full"
        if percentage
        else f"context {number_format.format_count(session_info.context_tokens)}"
    )
    labels = (
        format_spending(session_info.usage),
        number_format.format_duration(int(elapsed_seconds)).replace(".0s", "s")
        if elapsed_seconds >= 1
        else "",
        context_label if session_info.context_tokens else "",
    )
    return [label for label in labels if label]


def list_warning_labels(session_info: SessionInfo) -> list[str]:
    """Return the labels for what is unusual in `session_info`: a status, a guest or a weaker sandbox."""
    labels = (
        truncate_line(session_info.status),
        "guest's permissions" if session_info.guest else "",
        _WARNINGS_BY_LOCATION.get(session_info.execution_location, ""),
    )
    return [label for label in labels if label]


def find_attention_badge(session_infos: Iterable[SessionInfo]) -> StatusBadge | None:
    """Return the most urgent badge among `session_infos`: a confirm, a failure, a result, then activity."""
    badges = map(get_status_badge, session_infos)
    return min(badges, key=lambda badge: _GLYPHS_BY_URGENCY.index(badge.glyph), default=None)


def get_composer_placeholder(session_info: SessionInfo) -> str:
    """Return the text that explains what a message to `session_info` does."""
    if session_info.paused:
        return "Type what it should do next"
    if session_info.kind in RUN_KINDS:
        return "Type to steer it" if session_info.state in ACTIVE_STATES else "Type to give it more to do"
    return "Type a message, or / for commands"


def format_empty_pane_text(session_info: SessionInfo, get_key_label: Callable[[str], str]) -> str:
    """Return the text for an empty transcript. `get_key_label` maps a command ID to its key."""
    if session_info.kind != "main":
        return "It starts when a slot is free." if session_info.state == "queued" else "Nothing here yet."
    project_suffix = f", in {truncate_line(session_info.project)}" if session_info.project else ""
    return (
        f"\nYou are talking to {session_info.agent}{project_suffix}.\n\n"
        "Ask for several things at once: each sub-agent gets a live pane beside this one.\n\n"
        f"{get_key_label('palette')} finds any command, {get_key_label('help')} shows the keys, "
        f"and {get_key_label('detach')} leaves everything running."
    )


def format_age(age_seconds: float) -> str:
    for unit, unit_seconds in (("d", 86400), ("h", 3600), ("m", 60)):
        if age_seconds >= unit_seconds:
            return f"{age_seconds // unit_seconds:.0f}{unit} ago"
    return "just now"


def format_confirm_notice(confirm: Confirm, view: ViewState) -> str:
    """Return a two-line summary of `confirm`, for use while its pane is hidden."""
    session_name = (
        format_session_name(session_info)
        if (session_info := view.sessions.get(confirm.session))
        else "A session"
    )
    subject = confirm.body if confirm.body_kind != "diff" else str(confirm.arguments.get("path", ""))
    request = (
        "" if confirm.tool == QUESTION_TOOL_NAME else f" to {truncate_line(format_request_phrase(confirm))}"
    )
    return f"{session_name} asks{request}:\n{truncate_line(subject, 100)}"


def format_away_summary(ended_sessions: list[SessionInfo], now: float) -> str:
    """Summarize `ended_sessions`, the most recent first. Return "" if there are none."""
    lines = []
    for session_info in sorted(ended_sessions, key=lambda session_info: -session_info.updated_at):
        glyph, status_label, _ = get_status_badge(session_info)
        lines.append(
            join_with_dots(
                f"{glyph} {format_session_name(session_info)} {status_label}",
                format_age(now - session_info.updated_at),
            )
        )
    if len(lines) > MAX_AWAY_SUMMARY_LINES:
        lines[MAX_AWAY_SUMMARY_LINES - 1 :] = [f"and {len(lines) - MAX_AWAY_SUMMARY_LINES + 1} more"]
    return "\n".join(["While you were away:", *lines]) if lines else ""


def format_alert_text(previous_info: SessionInfo | None, session_info: SessionInfo) -> str:
    """Return the alert for a change from `previous_info` to `session_info`, or "" if it has no new result."""
    if (
        previous_info is None
        or session_info.seen
        or session_info.state in ACTIVE_STATES
        or not (previous_info.seen or previous_info.state in ACTIVE_STATES)
    ):
        return ""
    status_label = "replied" if session_info.state == "idle" else get_status_badge(session_info).label
    return f"{format_session_name(session_info)} {status_label}"
