"""Requests about sessions. Each `session` is a key, a unique prefix of one, or a label."""

from typing import Literal

from msgspec import field

from .events import FrozenStruct, LogEntry, TokenUsage
from .views import SessionInfo
from .wire import GatewayRequest

MAX_MESSAGE_CHARS = 2_000_000


class AttachClient(GatewayRequest[None], frozen=True):
    """Subscribe to an `OverviewPush`, followed by every change to sessions, confirms and banners."""


class WatchSession(GatewayRequest[SessionInfo], frozen=True):
    """Subscribe to a `ReplayPush` of at most `limit` entries after `after`, then new entries and deltas."""

    session: str
    after: int | None = None
    limit: int = 100


class UnwatchSession(GatewayRequest[None], frozen=True):
    session: str


class HistoryPage(FrozenStruct, frozen=True):
    entries: tuple[LogEntry, ...]  # oldest first
    has_more: bool  # in the requested direction


class ReadHistory(GatewayRequest[HistoryPage], frozen=True):
    """Read the `limit` entries following `after` if it is given, else preceding `before`, else the newest."""

    session: str
    before: int | None = None
    after: int | None = None
    limit: int = 100


class SendResult(FrozenStruct, frozen=True):
    """The gateway's acknowledgement of a message or slash command."""

    session: str  # the receiving session, or the session that a slash command switches to
    cursor: int  # `WatchSession` from this cursor receives every entry that the message causes
    message: int | None = None  # appears in `TurnEndedEvent.messages`; None if it starts no turn
    output: str = ""  # a slash command's plain-text output
    command: str = ""  # a `!` command, whose output follows in a `DeliveryEvent`


class SendMessage(GatewayRequest[SendResult], frozen=True):
    """Send the owner's message or slash command, by default to the agent's main session."""

    text: str
    session: str | None = None
    agent: str | None = None
    client_images: dict[str, bytes] = field(default_factory=dict)  # a remote client's, by path in `text`


class OpenSession(GatewayRequest[SessionInfo], frozen=True):
    """Open an agent's main session, or the session of the directory `project`, an absolute path."""

    agent: str | None = None
    project: str | None = None
    shell_env: dict[str, str] | None = None  # from `get_shell_env`, if the client is on the gateway's host
    directory: str | None = None  # without `project`, open the git repository that contains it, if any


class FindSession(GatewayRequest[SessionInfo], frozen=True):
    session: str
    agent: str | None = None


class ListSessions(GatewayRequest[list[SessionInfo]], frozen=True):
    """List sessions, including finished ones, oldest first."""

    agent: str | None = None


class InterruptSession(GatewayRequest[None], frozen=True):
    """Stop the session's current step, and act on any queued message. Its sub-agents keep running.

    Without a queued message, a sub-agent pauses until the owner's next message, and any other turn ends.
    """

    session: str


class WithdrawMessage(GatewayRequest[str | None], frozen=True):
    """Delete the owner's newest queued terminal message and return its text, or None if there is none."""

    session: str


class KillSession(GatewayRequest[None], frozen=True):
    """Terminate the session's turn, its descendants and their commands. Their work so far is kept."""

    session: str


class RemoveSession(GatewayRequest[list[str]], frozen=True):
    """Kill the session and erase its transcript. Its usage is kept. Returns notes about remaining copies."""

    session: str


class RenameSession(GatewayRequest[None], frozen=True):
    session: str
    label: str


class MarkSeen(GatewayRequest[None], frozen=True):
    session: str


class HistoryMatch(FrozenStruct, frozen=True):
    session: str
    label: str
    seq: int
    at: float
    excerpt: str


class SearchHistory(GatewayRequest[list[HistoryMatch]], frozen=True):
    """Search one agent's messages, commands and tool outputs for every word of `query`, newest first."""

    query: str
    agent: str | None = None
    limit: int = 50


class UsageRow(FrozenStruct, frozen=True):
    agent: str
    name: str  # of the agent, session, job or day
    usage: TokenUsage


class ReportUsage(GatewayRequest[list[UsageRow]], frozen=True):
    group_by: Literal["agent", "session", "job", "day"] = "agent"
    agent: str | None = None
    days: int | None = None


class SaveLayout(GatewayRequest[None], frozen=True):
    """Store a client's layout in `gateway.db`. `value` must therefore contain no conversation text."""

    name: str
    value: str


class LoadLayout(GatewayRequest[str | None], frozen=True):
    name: str


class SaveDraft(GatewayRequest[None], frozen=True):
    """Store unsent text in the session's own box."""

    session: str
    text: str


class SavedDraft(FrozenStruct, frozen=True):
    draft: str
    history: tuple[str, ...]  # the owner's latest messages in the session, oldest first


class LoadDraft(GatewayRequest[SavedDraft], frozen=True):
    session: str
