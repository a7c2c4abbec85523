"""Conversion of a stored job to the `JobInfo` that clients receive."""

from typing import Literal

from ..protocol.cron import JobInfo
from .job_store import JobSummary
from .timezones import format_iso_time


def build_job_info(agent_id: str, summary: JobSummary) -> JobInfo:
    job, job_state = summary.job, summary.state
    due_at, zone = job_state.due, job.schedule.zone
    note = job_state.note
    if due_at is not None and job_state.backoff_until > due_at:
        note = f"Backing off until {format_iso_time(int(job_state.backoff_until), zone)}."
    return JobInfo(
        job.name,
        agent_id,
        job.schedule_description,
        _get_job_status(summary),
        enabled=not job_state.paused,
        next=None if due_at is None else format_iso_time(due_at, zone),
        settings=job.settings,
        recent=summary.recent_outcomes,
        usage=job_state.usage,
        note=note,
        creator=job.creator.session if job.creator else None,
    )


def _get_job_status(summary: JobSummary) -> Literal["running", "paused", "scheduled", "finished"]:
    if summary.is_running:
        return "running"
    if summary.state.paused:
        return "paused"
    return "scheduled" if summary.state.due else "finished"
