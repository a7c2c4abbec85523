"""The events in a session's log. They are stored as JSON: give new fields defaults, and keep stored names."""

from typing import Literal

from msgspec import Struct, field

ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "max"]
TurnOutcome = Literal["ok", "failed", "interrupted", "timeout", "killed"]
ConfirmChoice = Literal["once", "session", "always", "deny"]


class FrozenStruct(Struct, frozen=True):
    """Immutable data that is sent over the socket or stored."""


class TokenUsage(FrozenStruct, frozen=True):
    """Token counts and cost. `input` includes cached tokens, and `output` includes reasoning tokens."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    priced_usd: float = 0.0
    unpriced_tokens: int = 0  # tokens on models whose price is unknown
    estimated: bool = False  # the provider sent no counts, so they are estimated from the text length

    def __add__(self, other: TokenUsage) -> TokenUsage:
        return TokenUsage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.reasoning + other.reasoning,
            self.priced_usd + other.priced_usd,
            self.unpriced_tokens + other.unpriced_tokens,
            self.estimated or other.estimated,
        )

    def __sub__(self, other: TokenUsage) -> TokenUsage:
        return TokenUsage(
            self.input - other.input,
            self.output - other.output,
            self.cache_read - other.cache_read,
            self.cache_write - other.cache_write,
            self.reasoning - other.reasoning,
            self.priced_usd - other.priced_usd,
            self.unpriced_tokens - other.unpriced_tokens,
            self.estimated,
        )

    @property
    def total_tokens(self) -> int:
        return self.input + self.output


class ImageAttachment(FrozenStruct, frozen=True):
    media_type: str
    data: bytes  # empty in events that are sent to a client


class FileView(FrozenStruct, frozen=True):
    """The range of characters that a tool result shows of one version of a file."""

    path: str
    digest: str  # the SHA-256 of the whole file
    start: int = 0
    end: int | None = None  # None for the end of the file
    is_written: bool = False  # the call produced this version
    placeholders: tuple[str, ...] = ()  # those that stand for secrets in the result


class FileAttachment(FrozenStruct, frozen=True):
    """The content of a file that the owner named with `@`."""

    path: str
    text: str
    view: FileView | None = None  # set if `text` shows the whole file
    untrusted: bool = False


class ToolCall(FrozenStruct, frozen=True):
    id: str  # unique within the session
    name: str
    arguments: str  # the model's raw text, which may be invalid JSON


class ReplyAddress(FrozenStruct, frozen=True):
    """The channel chat that receives a reply. A reply without an address is for the terminal."""

    channel: str
    account: str
    chat: str
    thread: str | None = None


class _BaseEvent(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class UserMessageEvent(_BaseEvent, frozen=True, tag="Said"):
    """A message to the model. `sender` is "owner", "parent", "cron", "muntin", or a guest's name."""

    text: str
    sender: str = "owner"
    guest: bool = False  # not from the owner, regardless of `sender`
    untrusted: bool = False
    images: tuple[ImageAttachment, ...] = ()
    guest_id: str | None = None  # selects the turn's memory in a main session that guests share
    author: str | None = None  # a guest's CHANNEL:ID
    files: tuple[FileAttachment, ...] = ()
    command: str = ""  # the slash command as the owner typed it, if `text` is its expansion

    @property
    def has_untrusted_file(self) -> bool:
        return any(file.untrusted for file in self.files)


class AssistantMessageEvent(_BaseEvent, frozen=True, tag="Replied"):
    """One model response. `is_truncated` is true if the stream was interrupted or failed before its end."""

    model: str
    text: str = ""
    thinking: str = ""
    calls: tuple[ToolCall, ...] = ()
    usage: TokenUsage = TokenUsage()
    is_truncated: bool = field(default=False, name="cut")
    reached_output_limit: bool = False  # the provider stopped the response at the model's length limit


class ToolStartedEvent(_BaseEvent, frozen=True, tag="ToolStarted"):
    """The start of a tool call, stored before it runs so that crash recovery never repeats it."""

    call: str
    execution_location: str = field(name="place")  # "podman", "podman rootful", "host" or "gateway"


class ToolEndedEvent(_BaseEvent, frozen=True, tag="ToolEnded"):
    """A tool call's result. A rejected or denied call has no preceding `ToolStartedEvent`."""

    call: str
    output: str
    status: Literal["ok", "failed", "denied", "interrupted", "unknown"] = "ok"
    seconds: float = 0.0
    diff: str = ""  # a unified diff, for display only
    untrusted: bool = False
    images: tuple[ImageAttachment, ...] = ()
    refusals: tuple[str, ...] = ()  # what muntin denied to a call that ran, whatever its `status`
    file_view: FileView | None = None


class FileChange(FrozenStruct, frozen=True):
    path: str  # relative to the project or workspace; that of an ignored directory ends with a slash
    status: Literal["added", "modified", "deleted"]


class FilesChangedEvent(_BaseEvent, frozen=True, tag="FilesChanged"):
    """The files that a command changed. It may be logged before or after the call's `ToolEndedEvent`."""

    call: str
    changes: tuple[FileChange, ...]
    omitted_count: int = 0  # of further changes
    is_ambiguous: bool = False  # another command ran in the same directory, and may have made some of them
    is_approximate: bool = False  # a scan overlapped the changes, so a deletion may be missing or extra


class ConfirmResolvedEvent(_BaseEvent, frozen=True, tag="Decided"):
    """The resolution of a confirm, or the use of an existing grant that made a confirm unnecessary."""

    call: str | None
    subject: str  # a one-line summary of the request
    choice: ConfirmChoice | Literal["expired", "granted"]
    note: str = ""


class SubagentResultEvent(_BaseEvent, frozen=True, tag="Reported"):
    """A sub-agent's result, as delivered to its parent."""

    child: str
    label: str
    outcome: TurnOutcome
    summary: str
    seconds: float
    usage: TokenUsage
    untrusted: bool = False
    run: int = 1  # each message to a finished sub-agent starts its next run
    changed_files: tuple[str, ...] = ()


class DeliveryEvent(_BaseEvent, frozen=True, tag="Delivered"):
    """Text that a cron job or another session sent to this session's user. It starts no turn."""

    source: str  # the job's name, or the sending session's label
    text: str
    session: str | None = None  # the run that produced it
    outcome: TurnOutcome = "ok"
    usage: TokenUsage = TokenUsage()
    untrusted: bool = False
    is_command_report: bool = False  # it reports the failure of one of this session's background commands
    command: str = ""  # if set, the owner ran it with `!`, and `text` is its output
    is_project_rules: bool = False  # `text` is an instruction file of a directory that the session works in


class NoticeEvent(_BaseEvent, frozen=True, tag="Noted"):
    """A notice for the owner. It is never sent to the model."""

    text: str
    level: Literal["info", "warning", "error"] = "info"
    withdrawn_message: int | None = None  # the id of an inbox row that no turn will handle
    is_pause: bool = False  # the sub-agent now waits for the owner
    excluded_seqs: tuple[int, ...] = ()  # messages that are too long, and are replaced by a note in requests
    saved_path: str = ""  # the file that holds the excluded message, as the session's tools name it


class CompactionEvent(_BaseEvent, frozen=True, tag="Compacted"):
    """A compaction: in later requests, `summary` replaces the entries before `first_retained_seq`.

    The entries in `pinned_seqs`, which are the requests of the turn that was running, are retained too.
    """

    summary: str
    first_retained_seq: int = field(name="kept_from")
    pinned_seqs: tuple[int, ...] = ()


class ContextResetEvent(_BaseEvent, frozen=True, tag="Reset"):
    """The result of `/new`: earlier events are excluded from the model's context."""


class TurnEndedEvent(_BaseEvent, frozen=True, tag="TurnEnded"):
    """The outcome of a turn."""

    outcome: TurnOutcome
    messages: tuple[int, ...] = ()  # the ids of the inbox rows that the turn handled
    reply: str = ""  # the turn's final text
    error: str = ""
    reached_output_limit: bool = False  # the turn failed only because `reply` is incomplete
    is_denied: bool = False  # the turn failed because the owner denied a confirm at a limit


IncomingEvent = UserMessageEvent | SubagentResultEvent | DeliveryEvent
LogEvent = (
    IncomingEvent
    | AssistantMessageEvent
    | ToolStartedEvent
    | ToolEndedEvent
    | FilesChangedEvent
    | ConfirmResolvedEvent
    | NoticeEvent
    | CompactionEvent
    | ContextResetEvent
    | TurnEndedEvent
)


class LogEntry(FrozenStruct, frozen=True):
    """An event with its sequence number and timestamp. `seq` increases within a session, with gaps."""

    seq: int
    at: float
    event: LogEvent
