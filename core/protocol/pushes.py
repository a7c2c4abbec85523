"""The messages that the gateway sends without a request. A client's view is a fold of them, in order.

A slow client misses some, then receives a new `OverviewPush` and a `ReplayPush` for each watched session.
"""

from typing import Literal

from msgspec import Struct

from .events import LogEntry
from .views import Confirm, SessionInfo, StreamSnapshot


class _BasePush(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class OverviewPush(_BasePush, frozen=True):
    """A snapshot that replaces the client's state.

    `sessions` has all active or unseen sessions, and recent ones.
    """

    agents: tuple[str, ...]
    main_session_key: str  # the key of the default agent's main session
    sessions: tuple[SessionInfo, ...]
    confirms: tuple[Confirm, ...]
    banners: tuple[BannerPush, ...] = ()


class BannerPush(_BasePush, frozen=True):
    """A persistent condition outside any session, such as an invalid config.

    Empty `text` removes the banner.
    """

    id: str
    text: str
    level: Literal["info", "warning", "error"] = "info"


class SessionChangedPush(_BasePush, frozen=True):
    session: SessionInfo


class SessionRemovedPush(_BasePush, frozen=True):
    session: str


class ConfirmOpenedPush(_BasePush, frozen=True):
    confirm: Confirm


class ConfirmClosedPush(_BasePush, frozen=True):
    id: str


class JobChangedPush(_BasePush, frozen=True):
    """A notification that a cron job or its ledger changed.

    A client that displays the job fetches it again.
    """

    agent: str
    name: str


class BoxReplacedPush(_BasePush, frozen=True):
    """A restore is replacing the box of `agent`, which ends its turns and runs. It is never dropped."""

    agent: str


class ReplayPush(_BasePush, frozen=True):
    """The newest entries of a watched session, and its current stream.

    If `is_contiguous`, the entries continue from the client's cursor. Otherwise they replace the client's
    entries, and `has_more` is true if `ReadHistory` can return older ones.
    """

    session: str
    entries: tuple[LogEntry, ...]
    stream_snapshot: StreamSnapshot
    is_contiguous: bool = False
    has_more: bool = False


class LogEntryPush(_BasePush, frozen=True):
    """A new log entry.

    An `AssistantMessageEvent` supersedes the streamed text and thinking, and a `ToolEndedEvent` supersedes
    its call's streamed output.
    """

    session: str
    entry: LogEntry


class DeltaPush(_BasePush, frozen=True):
    """A chunk of streamed text. "discard" drops the text and thinking so far, before a retry."""

    session: str
    kind: Literal["text", "thinking", "output", "discard"]
    text: str = ""
    call: str | None = None


Push = (
    OverviewPush
    | BannerPush
    | SessionChangedPush
    | SessionRemovedPush
    | ConfirmOpenedPush
    | ConfirmClosedPush
    | JobChangedPush
    | BoxReplacedPush
    | ReplayPush
    | LogEntryPush
    | DeltaPush
)
