"""Format cron jobs and their runs for the TUI and the CLI."""

from datetime import datetime
from itertools import takewhile

from ...core.protocol import number_format
from ...core.protocol.cron import JobInfo, RecentOutcome, RunInfo
from .glyphs import GLYPHS
from .summaries import format_spending, join_with_dots

GLYPH_BY_OUTCOME: dict[RecentOutcome | None, str] = {
    "ok": GLYPHS.ok,
    "failed": GLYPHS.failed,
    "killed": GLYPHS.stopped,
    "missed": GLYPHS.idle,
    "skipped": GLYPHS.dot,
    None: GLYPHS.working,
}
_CLAUSES_BY_OUTCOME = {
    "ok": "the last run went well",
    "failed": "the last run failed",
    "killed": "the last run was killed",
    "missed": "the last run was missed",
    "skipped": "the last run was skipped",
}


def format_recent_outcomes(job: JobInfo) -> str:
    """Format the recent outcomes of `job` as glyphs, oldest first."""
    return "".join(GLYPH_BY_OUTCOME[outcome] for outcome in job.recent)


def format_last_outcome(job: JobInfo) -> str:
    """Format the latest outcome of `job` as a clause, with the length of any run of failures."""
    if not job.recent:
        return ""
    failure_count = len(list(takewhile("failed".__eq__, reversed(job.recent))))
    return (
        f"the last {failure_count} runs failed" if failure_count > 1 else _CLAUSES_BY_OUTCOME[job.recent[-1]]
    )


def format_slot_time(iso_time: str | None) -> str:
    """Format `iso_time` in its own UTC offset, which is that of the job's schedule."""
    return f"{datetime.fromisoformat(iso_time):%a %Y-%m-%d %H:%M:%S}".removesuffix(":00") if iso_time else ""


def format_run_summary(run: RunInfo) -> str:
    outcome = "killed" if run.killed else run.outcome or "running"
    parts = [f"{outcome}, as was each slot before {format_slot_time(run.until)}" if run.until else outcome]
    if run.manual:
        parts.append("run by hand")
    if run.seconds:
        parts.append(number_format.format_duration(run.seconds))
    if run.usage.total_tokens:
        parts += [number_format.format_tokens(run.usage), format_spending(run.usage)]
    return join_with_dots(*parts, run.note)
