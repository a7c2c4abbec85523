"""A job's definition and state, and their construction from user-supplied settings."""

import re
from typing import Literal, get_args

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from ..config.loader import format_suggestion
from ..errors import MuntinError, UsageError
from ..protocol.cron import JobSettings
from ..protocol.events import ReplyAddress, ThinkingLevel, TokenUsage
from ..protocol.views import SessionKind
from .schedule import Schedule
from .schedule_formatter import describe_schedule, format_duration
from .schedule_parser import parse_duration, parse_schedule, to_job_settings

MAX_NAME_CHARS = 64
MAX_TEXT_CHARS = 100_000
NO_DELIVERY_TARGET = "none"
MAIN_DELIVERY_TARGET = "main"

JobSessionTarget = Literal["isolated", "main"]


class JobCreator(Struct, frozen=True):
    """The session that created a job with the `cron` tool. The job has at most its permissions."""

    session: str
    kind: SessionKind
    address: ReplyAddress | None
    project: str | None
    guest: str | None
    untrusted: bool
    rules: tuple[dict[str, object], ...]  # the session's `ToolRule`s when it created the job
    requested_at: float = field(name="asked_at")  # the base of "in 20m", independent of the confirm delay
    author: str | None = None  # the guest who requested the job, as CHANNEL:ID


class CronJob(Struct, frozen=True, omit_defaults=True):
    """A job's validated definition, as stored."""

    name: str
    schedule: Schedule
    schedule_description: str = field(name="words")
    message: str
    model: str | None = None
    thinking: ThinkingLevel | None = None
    session_target: JobSessionTarget = "isolated"
    deliver: str | None = None
    check: str | None = None
    tools: tuple[str, ...] | None = None
    timeout: float | None = None
    budget: float | None = None
    creator: JobCreator | None = None

    @property
    def channel_recipient(self) -> str | None:
        """`deliver`, if it names a recipient on a channel."""
        return None if self.deliver in (NO_DELIVERY_TARGET, MAIN_DELIVERY_TARGET) else self.deliver

    @property
    def settings(self) -> JobSettings:
        """The settings that reproduce this job, except its grants, which are in the `GrantStore`."""
        return replace(
            to_job_settings(self.schedule),
            message=self.message,
            model=self.model,
            thinking=self.thinking,
            session_target=self.session_target,
            deliver=self.deliver,
            check=self.check,
            tools=self.tools,
            timeout=format_duration(self.timeout) if self.timeout else None,
            budget=f"{self.budget:g}" if self.budget else None,
        )


class JobState(Struct, frozen=True, omit_defaults=True):
    """The part of a job that its runs change."""

    due: int | None = None  # the first slot that is not in the ledger; None if paused or finished
    paused: bool = False
    failures: int = 0  # consecutive
    backoff_until: float = field(default=0, name="held_until")  # slots before this timestamp are skipped
    note: str = ""
    usage: TokenUsage = TokenUsage()
    rewound_until: float = 0  # slots up to this timestamp may have been claimed while the clock was ahead


def normalize_job_name(raw_name: str) -> str:
    """Return `raw_name` in lowercase with hyphens for spaces, validated for use in session keys."""
    name = "-".join(raw_name.lower().split())
    if not re.fullmatch(r"\w[\w.-]*", name) or len(name) > MAX_NAME_CHARS:
        raise UsageError(
            f"{raw_name[:100]!r} cannot name a job. "
            f"Use up to {MAX_NAME_CHARS} letters, digits, -, _ and dots."
        )
    return name


def build_job(name: str, settings: JobSettings, now: float, schedule: Schedule | None = None) -> CronJob:
    """Return the job that `settings` describes, or raise `MuntinError` for a setting that cannot apply.

    `schedule`, if given, is used instead of the schedule in `settings`.
    """
    default_fields = {
        field_name: None
        for field_name in ("thinking", "session_target", "timeout", "budget", "deliver")
        if (getattr(settings, field_name) or "").strip().lower() == "default"
    }
    settings = replace(settings, **default_fields)
    schedule = schedule or parse_schedule(settings, now)
    if not (message := (settings.message or "").strip()):
        raise UsageError("A job needs a message: what the agent should do.")
    if max(len(message), len(settings.check or "")) > MAX_TEXT_CHARS:
        raise MuntinError(f"A job's message and check may each have up to {MAX_TEXT_CHARS:,} characters.")
    job = CronJob(
        normalize_job_name(name),
        schedule,
        describe_schedule(schedule),
        message,
        model=(settings.model or "").strip() or None,
        thinking=_parse_choice(get_args(ThinkingLevel), settings.thinking, "thinking level"),
        session_target=_parse_choice(get_args(JobSessionTarget), settings.session_target, "session target")
        or "isolated",
        deliver=_normalize_delivery_target((settings.deliver or "").strip()),
        check=(settings.check or "").strip() or None,
        tools=settings.tools or None,
        timeout=parse_duration(settings.timeout) if settings.timeout else None,
        budget=_parse_budget_usd(settings.budget) if settings.budget else None,
    )
    for setting_name in ("model", "thinking", "tools", "grants", "timeout", "budget"):
        if job.session_target == "main" and getattr(settings, setting_name):
            raise MuntinError(
                f"A job that runs in the main session cannot set its own {setting_name}. "
                "Leave that out, or make the job isolated."
            )
    return job


def apply_job_changes(job: CronJob, changes: JobSettings, now: float) -> CronJob:
    """Return `job` with `changes` applied. Its slots stay the same unless `changes` sets the schedule or
    zone.
    """
    changed_settings = {name: value for name, value in asdict(changes).items() if value is not None}
    settings = job.settings
    if changed_settings.keys() & {"cron", "every", "at"}:
        settings = replace(settings, cron=None, every=None, at=None)
    schedule = None if changed_settings.keys() & {"cron", "every", "at", "tz"} else job.schedule
    return replace(
        build_job(job.name, replace(settings, **changed_settings), now, schedule), creator=job.creator
    )


def _parse_choice[T](choices: tuple[T, ...], raw_value: str | None, setting_label: str) -> T | None:
    choice = next((choice for choice in choices if choice == (raw_value or "").strip().lower()), None)
    if raw_value and choice is None:
        raise UsageError(
            f"{raw_value} is not a {setting_label}. {format_suggestion(raw_value, map(str, choices))}"
        )
    return choice


def _normalize_delivery_target(raw_target: str) -> str | None:
    """Convert `raw_target` to lowercase, unless it contains a peer id, which is case-sensitive."""
    return raw_target if ":" in raw_target else raw_target.lower() or None


def _parse_budget_usd(raw_budget: str) -> float:
    amount_match = re.fullmatch(r"\$?(\d{0,9}\.?\d{1,9})", raw_budget.strip())
    if not amount_match or not float(amount_match[1]):
        raise UsageError(f"{raw_budget} is not a budget. Give dollars above zero, such as 0.50.")
    return float(amount_match[1])
