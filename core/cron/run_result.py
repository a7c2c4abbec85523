"""The result of a run, and its effect on the state of its job."""

import re
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from ..protocol.events import (
    AssistantMessageEvent,
    SubagentResultEvent,
    TokenUsage,
    TurnEndedEvent,
    TurnOutcome,
)
from ..sessions.session import Session
from .job import CronJob, JobState
from .slots import compute_backoff_deadline

MAX_REMARK_CHARS = 300
_EDGE_SILENCE_TOKEN = re.compile(
    r"""\A[\s*_`"'(\[]*NO_REPLY(?![A-Za-z0-9])[*_`"')\].:]*|[*_`"'(\[]{0,5}(?<![A-Za-z0-9])NO_REPLY[\s*_`"')\].!]*\Z"""
)


class CronRunResult(NamedTuple):
    outcome: TurnOutcome
    note: str = ""
    reply: str = ""
    session_key: str | None = None
    duration_seconds: float = 0.0
    usage: TokenUsage = TokenUsage()
    untrusted: bool = False
    reached_output_limit: bool = False  # the run failed, but its incomplete `reply` is delivered

    @property
    def is_killed(self) -> bool:
        return self.outcome in ("interrupted", "killed")


def strip_silence_token(reply: str) -> str:
    """Return `reply` without a `NO_REPLY` at its start or end."""
    return _EDGE_SILENCE_TOKEN.sub("", reply).strip()


def is_silent_reply(reply: str) -> bool:
    """Return whether `reply` is empty, or is `NO_REPLY` with a remark of up to `MAX_REMARK_CHARS`."""
    if reply.strip(" \n*_`\"'.").upper() in ("", "NO_REPLY"):
        return True
    remark = strip_silence_token(reply)
    return remark != reply.strip() and len(remark) <= MAX_REMARK_CHARS


async def load_run_result(session: Session, turn_end: TurnEndedEvent) -> CronRunResult:
    """Return the result of the turn that `turn_end` ends. Call it before `turn_end` is committed."""
    newest_first = (entry.event for entry in reversed(await session.event_log.load_context()))
    turn_events = list(takewhile(lambda event: not isinstance(event, TurnEndedEvent), newest_first))
    note = turn_end.error or ("" if turn_end.outcome == "ok" else f"It was {turn_end.outcome}.")
    if not session.is_run:
        turn_usage = sum(
            (event.usage for event in turn_events if isinstance(event, AssistantMessageEvent)), TokenUsage()
        )
        return CronRunResult(
            turn_end.outcome,
            note,
            turn_end.reply,
            session.key,
            usage=turn_usage,
            untrusted=session.info.untrusted,
            reached_output_limit=turn_end.reached_output_limit,
        )
    if not note and is_silent_reply(turn_end.reply):
        note = " ".join(["It had nothing to say.", *strip_silence_token(turn_end.reply).split()])
    subagent_usages = (event.usage for event in turn_events if isinstance(event, SubagentResultEvent))
    return CronRunResult(
        turn_end.outcome,
        note,
        turn_end.reply,
        session.key,
        session.working_seconds,
        usage=sum(subagent_usages, session.info.usage),
        untrusted=session.info.untrusted or session.info.guest,
        reached_output_limit=turn_end.reached_output_limit,
    )


def compute_next_state(
    job: CronJob, previous_state: JobState, result: CronRunResult, max_failure_count: int, now: float
) -> JobState:
    """Return the state of `job` after `result`.

    A success resets the failure count, and an interrupted or killed run leaves it unchanged. A failure
    starts a backoff, or pauses the job at `max_failure_count` consecutive failures.
    """
    job_state = replace(previous_state, usage=previous_state.usage + result.usage)
    if result.outcome == "ok":
        return replace(job_state, failures=0, backoff_until=0, note="")
    if result.is_killed:
        return job_state
    failure_count = previous_state.failures + 1
    if failure_count >= max_failure_count and previous_state.due:
        note = f"Paused after {failure_count} failed runs in a row."
        return replace(job_state, failures=failure_count, paused=True, due=None, note=note)
    backoff_until = compute_backoff_deadline(job.schedule, failure_count, now)
    return replace(job_state, failures=failure_count, backoff_until=backoff_until)
