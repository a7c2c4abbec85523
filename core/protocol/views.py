"""The state of sessions and confirms that is sent to clients."""

from typing import Literal

from msgspec import field

from .events import ConfirmChoice, FrozenStruct, ThinkingLevel, TokenUsage, TurnOutcome

SessionKind = Literal["main", "peer", "group", "subagent", "cron"]
SessionState = Literal["idle", "queued", "working", "waiting", "done", "failed"]

_LABELS_BY_OUTCOME = {"killed": "killed", "timeout": "timed out", "interrupted": "stopped"}


class ForwardedPort(FrozenStruct, frozen=True):
    """A TCP port on which a session's container listens, and the host's loopback port that leads to it."""

    port: int
    host_port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.host_port}"

    @property
    def ssh_option(self) -> str:
        """The option with which `ssh` makes `url` work on the machine that runs it."""
        return f"-L {self.host_port}:127.0.0.1:{self.host_port}"


class OwnerCommandInfo(FrozenStruct, frozen=True):
    """An unfinished `!command`. Until `is_running`, it waits for the session's turn to end."""

    command: str
    is_running: bool = False


class BackgroundCommandInfo(FrozenStruct, frozen=True):
    """A running background command. `id` is the one that the `process` tool takes."""

    id: int
    command: str  # untrusted text, shortened to one line


QUESTION_TOOL_NAME = "ask_user"  # a confirm for this tool is a question, and the answer is its note


class PlanStep(FrozenStruct, frozen=True):
    """One item of the to-do list that `update_plan` sets."""

    text: str
    status: Literal["pending", "in_progress", "done"] = "pending"


class SessionInfo(FrozenStruct, frozen=True):
    """A session's summary.

    `state` is "waiting" while it is blocked on the owner. Only a sub-agent or cron run is ever "done".
    """

    key: str
    agent: str
    kind: SessionKind
    label: str
    state: SessionState
    model: str  # provider/model, or "" before one is chosen
    thinking: ThinkingLevel
    usage: TokenUsage = TokenUsage()
    parent: str | None = None
    job: str | None = None  # for a cron run, the job's name
    project: str | None = None
    guest: bool = False
    untrusted: bool = False  # it has read untrusted text since `/new`
    execution_location: str = field(default="", name="place")  # of its last `ToolStartedEvent`, or ""
    status: str = ""  # a transient status, such as "rate limited, retry 2 in 8s"
    outcome: TurnOutcome | None = None  # of its last turn
    seen: bool = True  # false from the end of a turn until the owner views the session
    context_tokens: int = 0
    context_window: int | None = None
    created_at: float = 0.0
    updated_at: float = 0.0
    working_since: float | None = None
    seconds: float = 0.0  # the total working time before `working_since`
    paused: bool = False  # an interrupted sub-agent that waits for the owner's next message
    queued: tuple[str, ...] = ()  # the first line of each message not yet sent to the model
    plan: tuple[PlanStep, ...] = ()
    ports: tuple[ForwardedPort, ...] = ()  # transient
    background_commands: tuple[BackgroundCommandInfo, ...] = ()  # transient
    owner_commands: tuple[OwnerCommandInfo, ...] = ()  # transient
    branch: str = ""  # of `project`, as of the last change of state, command or `WatchSession`

    @property
    def status_label(self) -> str:
        """`state` for display, which distinguishes a killed, timed-out or paused run."""
        if self.paused:
            return "paused"
        if self.state == "failed" and self.outcome in _LABELS_BY_OUTCOME:
            return _LABELS_BY_OUTCOME[self.outcome]
        return self.state


class GrantOption(FrozenStruct, frozen=True):
    """A grant that is broader than the call, which the owner may select instead."""

    id: str
    text: str  # such as "any command that starts with: pytest"


class CallEnvironment(FrozenStruct, frozen=True):
    """Where a call would run: the facts of `Confirm.execution_location`, as fields."""

    is_sandboxed: bool
    network: Literal["none", "ask", "all"] | tuple[str, ...] = "all"  # the sandbox's setting
    is_rootful: bool = False


class Confirm(FrozenStruct, frozen=True):
    """A pending request for the owner's approval."""

    id: str
    session: str
    tool: str  # or "network" for a new host, "budget" for a limit that was reached
    arguments: dict[str, object]
    reason: str  # one sentence that states why approval is required
    execution_location: str = field(name="place")  # such as "podman · network off"
    body: str  # the whole command, diff or description
    body_kind: Literal["command", "diff", "text"]
    choices: tuple[ConfirmChoice, ...]
    created_at: float
    deadline: float
    call: str | None = None
    grant_options: tuple[GrantOption, ...] = field(default=(), name="widenings")
    blocks_agent: bool = False  # every session of the agent waits for this answer (the daily limit)
    options: tuple[str, ...] = ()  # a question's suggested answers
    environment: CallEnvironment | None = None  # None if the call runs in the gateway, or in a 0.1.0 row


class StreamSnapshot(FrozenStruct, frozen=True):
    """A session's streamed content that is not yet in its log."""

    thinking: str = ""
    text: str = ""
    output: dict[str, str] = {}  # noqa: RUF012 - the output tail of each running call, by call id
