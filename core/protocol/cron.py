"""Requests about cron jobs. A time is ISO 8601 with the UTC offset of the job's time zone.

A job's `name` is case-insensitive, and spaces are read as hyphens. Without `agent`, it refers to the only
agent that has a job of that name.
"""

from typing import Literal

from .events import FrozenStruct, TokenUsage
from .wire import GatewayRequest

SlotOutcome = Literal["ok", "failed", "missed", "skipped"]
RecentOutcome = Literal[SlotOutcome, "killed"]


class JobSettings(FrozenStruct, frozen=True, omit_defaults=True):
    """A job's settings as raw user input. None leaves a setting unchanged, and an empty value resets it."""

    cron: str | None = None  # five fields, six with seconds first, or a name such as @daily
    every: str | None = None  # such as "90s" or "1h30m"
    at: str | None = None  # such as "2030-01-31T08:00", "08:00" or "in 20m"
    tz: str | None = None
    message: str | None = None
    model: str | None = None
    thinking: str | None = None
    session_target: str | None = None  # "isolated" or "main"
    # "none", CHANNEL:PEER, or a session; by default the session that created the job
    deliver: str | None = None
    check: str | None = None  # a command; the model is called only if it produces output
    tools: tuple[str, ...] | None = None  # restricts the agent's tools
    grants: tuple[str, ...] | None = None  # calls that need no confirm
    timeout: str | None = None
    budget: str | None = None  # dollars per run


class RunInfo(FrozenStruct, frozen=True):
    """One row of a job's ledger."""

    id: int
    slot: str
    outcome: SlotOutcome | None  # None while unfinished
    session: str | None  # None if no model was called, or the transcript has been pruned
    note: str = ""  # why it failed, was skipped or produced no reply
    manual: bool = False
    # if set, the row covers every slot from `slot` up to, but not including, this time
    until: str | None = None
    seconds: float = 0.0
    usage: TokenUsage = TokenUsage()
    killed: bool = False  # it was killed or interrupted; its `outcome` is "failed"


class JobInfo(FrozenStruct, frozen=True):
    """A job's settings and current state."""

    name: str
    agent: str
    schedule: str  # a human-readable description
    state: Literal["scheduled", "running", "paused", "finished"]
    enabled: bool
    next: str | None
    settings: JobSettings
    recent: tuple[RecentOutcome, ...] = ()  # oldest first
    usage: TokenUsage = TokenUsage()  # the total of all its runs, including pruned ones
    note: str = ""  # why it was paused automatically, or is backing off
    creator: str | None = None  # the session that created it with the cron tool


class AddJob(GatewayRequest[JobInfo], frozen=True):
    name: str
    settings: JobSettings
    agent: str | None = None
    paused: bool = False


class EditJob(GatewayRequest[JobInfo], frozen=True):
    name: str
    settings: JobSettings
    agent: str | None = None


class PauseJob(GatewayRequest[JobInfo], frozen=True):
    """Pause or resume a job. No slot is due while it is paused, and a run in progress continues."""

    name: str
    paused: bool = True
    agent: str | None = None


class RemoveJob(GatewayRequest[None], frozen=True):
    """Remove a job, kill its run and delete its ledger. Its transcripts are kept."""

    name: str
    agent: str | None = None


class RunJob(GatewayRequest[RunInfo], frozen=True):
    """Add a slot that is due now, even if the job is paused."""

    name: str
    agent: str | None = None


class FindJob(GatewayRequest[JobInfo], frozen=True):
    name: str
    agent: str | None = None


class ListJobs(GatewayRequest[list[JobInfo]], frozen=True):
    """List jobs sorted by name, of `agent` or else of every agent."""

    agent: str | None = None


class ListRuns(GatewayRequest[list[RunInfo]], frozen=True):
    """List the newest `limit` rows of a job's ledger, or all retained rows, oldest first."""

    name: str
    agent: str | None = None
    limit: int | None = None
    after: int = 0  # only the rows with a greater `id`


class SchedulePreview(FrozenStruct, frozen=True):
    schedule: str  # a human-readable description
    times: tuple[str, ...]


class PreviewSchedule(GatewayRequest[SchedulePreview], frozen=True):
    """List the first `count` slots of the schedule in `settings` after the time `after`, by default now."""

    settings: JobSettings
    after: str | None = None
    count: int = 5
    agent: str | None = None
