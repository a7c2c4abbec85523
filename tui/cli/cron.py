"""`muntin cron`: add, change and watch scheduled jobs."""

import sys
from collections.abc import Callable
from typing import Any

import click
from msgspec.structs import asdict

from ...core.errors import UsageError
from ...core.protocol import number_format
from ...core.protocol.cron import (
    AddJob,
    EditJob,
    FindJob,
    JobInfo,
    JobSettings,
    ListJobs,
    ListRuns,
    PauseJob,
    PreviewSchedule,
    RemoveJob,
    RunJob,
)
from ..text.jobs import format_recent_outcomes, format_run_summary, format_slot_time
from ..text.summaries import join_with_dots
from .client import send_request
from .cron_tail import follow_runs
from .options import agent_option, format_examples, json_option, require_confirmation, yes_option
from .output import print_json, print_stderr, print_stdout, print_table

CommandCallback = Callable[..., None]

SCHEDULE_OPTIONS = (
    click.option("--cron", metavar="EXPR", help="Five fields, six with seconds first, or such as @daily."),
    click.option("--every", metavar="LENGTH", help="Such as 30s, 10m, 2h or 1d."),
    click.option("--at", metavar="TIME", help="Once: such as 2030-01-31T08:00, 08:00 or 'in 20m'."),
    click.option("--tz", metavar="ZONE", help="An IANA zone. By default the config's, else the host's."),
)
JOB_OPTIONS = (
    *SCHEDULE_OPTIONS,
    click.option("--message", metavar="TEXT", help="What the agent should do; - reads stdin."),
    click.option("--model", help="By default the agent's configured one."),
    click.option("--thinking", metavar="LEVEL", help="off, minimal, low, medium, high or max."),
    click.option("--session-target", metavar="isolated|main", help="A fresh session (the default), or main."),
    click.option("--deliver", metavar="TO", help="main (the default), none, owner, or CHANNEL:PEER."),
    click.option("--check", metavar="COMMAND", help="Run first. The model is called only if it prints."),
    click.option("--tool", "tools", metavar="NAME", multiple=True, help="Offer only these. Repeatable."),
    click.option(
        "--grant",
        "grants",
        metavar="WHAT",
        multiple=True,
        help="Needs no confirm: a command, 'pytest *', host:NAME or tool:NAME. Repeatable.",
    ),
    click.option("--timeout", metavar="LENGTH", help="How long a run may work."),
    click.option("--budget", metavar="USD", help="What a run may spend."),
)


def _add_options(
    *options: Callable[[CommandCallback], CommandCallback],
) -> Callable[[CommandCallback], CommandCallback]:
    def decorate_command(command: CommandCallback) -> CommandCallback:
        for option in reversed((*options, agent_option, json_option)):
            command = option(command)
        return command

    return decorate_command


def _build_job_settings(option_values: dict[str, Any]) -> JobSettings:
    if option_values["message"] == "-":
        option_values["message"] = sys.stdin.read()
    for option_name in ("tools", "grants"):
        option_values[option_name] = (
            tuple(filter(None, option_values[option_name])) if option_values[option_name] else None
        )
    return JobSettings(**option_values)


def _print_job_result(action_label: str, job: JobInfo, as_json: bool) -> None:
    if as_json:
        print_json(job)
    else:
        print_stdout(
            f"{action_label} {job.name}: {job.schedule}."
            + (f" Next: {format_slot_time(job.next)}." if job.next else "")
        )


@click.group(
    "cron",
    epilog=format_examples(
        "muntin cron add briefing --cron '0 8 * * mon-fri' --message 'Compile my briefing'",
        "muntin cron add todo --every 10m --check 'grep URGENT todo.md' --message 'Deal with these'",
        "muntin cron add tea --at 'in 4m' --message 'Tell me that the tea is ready'",
        "muntin cron tail briefing",
        "muntin cron next --cron '30 2 * * *' --tz Europe/Paris",
    ),
)
def cron_group() -> None:
    """Add, change and watch scheduled jobs."""


@cron_group.command("add")
@click.argument("job_name", metavar="NAME")
@_add_options(*JOB_OPTIONS, click.option("--paused", is_flag=True, help="Do not fire until it is enabled."))
def add_job(job_name: str, paused: bool, agent_id: str | None, as_json: bool, **option_values: Any) -> None:
    """Add a job. It needs --message, and one of --cron, --every and --at."""
    _print_job_result(
        "Added", send_request(AddJob(job_name, _build_job_settings(option_values), agent_id, paused)), as_json
    )


@cron_group.command("edit")
@click.argument("job_name", metavar="NAME")
@_add_options(*JOB_OPTIONS)
def edit_job(job_name: str, agent_id: str | None, as_json: bool, **option_values: Any) -> None:
    """Change the settings that are given. An empty value, as in --model '', resets one."""
    if (changes := _build_job_settings(option_values)) == JobSettings():
        raise UsageError("Give a setting to change. See them with: muntin cron edit --help")
    _print_job_result("Changed", send_request(EditJob(job_name, changes, agent_id)), as_json)


@cron_group.command("list")
@_add_options()
def list_jobs(agent_id: str | None, as_json: bool) -> None:
    """List the jobs of every agent."""
    jobs = send_request(ListJobs(agent_id))
    if as_json:
        print_json(jobs)
        return
    print_table(
        ("name", "agent", "state", "next", "recent", "cost", "schedule"),
        (
            (
                job.name,
                job.agent,
                job.state,
                format_slot_time(job.next),
                format_recent_outcomes(job),
                number_format.format_cost(job.usage),
                job.schedule,
            )
            for job in jobs
        ),
        empty_message="There are no jobs. Add one with: muntin cron add NAME --every 1h --message TEXT",
    )


@cron_group.command("show")
@click.argument("job_name", metavar="NAME")
@_add_options()
def show_job(job_name: str, agent_id: str | None, as_json: bool) -> None:
    """Print all of a job's settings."""
    job = send_request(FindJob(job_name, agent_id))
    if as_json:
        print_json(job)
        return
    job_fields = {"name": job.name, "agent": job.agent, "state": join_with_dots(job.state, job.note)}
    job_fields |= {"schedule": job.schedule, "next": format_slot_time(job.next), "made by": job.creator or ""}
    for label, value in (job_fields | asdict(job.settings)).items():
        lines = value if isinstance(value, tuple) else (value or "").splitlines()
        for index, line in enumerate(lines):
            print_stdout(f"{'' if index else label.replace('_', ' '):16}{line}")


@cron_group.command("rm")
@click.argument("job_name", metavar="NAME")
@agent_option
@yes_option
def remove_job(job_name: str, agent_id: str | None, assume_yes: bool) -> None:
    """Remove a job and its ledger, and kill its run. The transcripts stay. At a terminal it asks first."""
    job = send_request(FindJob(job_name, agent_id))
    require_confirmation(
        f"Remove {job.name} ({job.schedule}), with its ledger and grants?",
        assume_yes or not sys.stdin.isatty(),
    )
    send_request(RemoveJob(job.name, job.agent))
    print_stdout(f"Removed {job_name}.")


@cron_group.command("enable")
@click.argument("job_name", metavar="NAME")
@_add_options()
def enable_job(job_name: str, agent_id: str | None, as_json: bool) -> None:
    """Let a paused job fire again, from its next slot."""
    _print_job_result("Enabled", send_request(PauseJob(job_name, False, agent_id)), as_json)


@cron_group.command("disable")
@click.argument("job_name", metavar="NAME")
@_add_options()
def disable_job(job_name: str, agent_id: str | None, as_json: bool) -> None:
    """Pause a job. A run that has started goes on."""
    _print_job_result("Paused", send_request(PauseJob(job_name, True, agent_id)), as_json)


@cron_group.command("run")
@click.argument("job_name", metavar="NAME")
@_add_options(click.option("--wait", is_flag=True, help="Follow the run to its end, and exit 1 if it fails."))
def run_job(job_name: str, wait: bool, agent_id: str | None, as_json: bool) -> None:
    """Run a job now, exactly as its schedule would, even if it is paused."""
    job = send_request(FindJob(job_name, agent_id))
    run_info = send_request(RunJob(job.name, job.agent))
    if wait:
        run_info = next(follow_runs(job, run_info.id - 1, quiet=as_json))
    if as_json:
        print_json(run_info)
    elif run_info.outcome is None:
        print_stdout(f"Started {run_info.session or job.name}. Follow it with: muntin cron tail {job.name}")
    elif not wait:
        print_stderr(f"{job.name}: {format_run_summary(run_info)}")
    if run_info.outcome not in (None, "ok"):
        sys.exit(1)


@cron_group.command("runs")
@click.argument("job_name", metavar="NAME")
@_add_options(click.option("--limit", "-n", type=click.IntRange(1, 10**9), help="Only the newest so many."))
def list_runs(job_name: str, limit: int | None, agent_id: str | None, as_json: bool) -> None:
    """Print a job's ledger, oldest first: each slot, and how it ended."""
    run_infos = send_request(ListRuns(job_name, agent_id, limit))
    if as_json:
        print_json(run_infos)
        return
    rows = (
        (format_slot_time(run_info.slot), run_info.session, format_run_summary(run_info))
        for run_info in run_infos
    )
    print_table(("slot", "session", "outcome"), rows, empty_message=f"{job_name} has not been due yet.")


@cron_group.command("tail")
@click.argument("job_name", metavar="NAME")
@_add_options(
    click.option(
        "--last", "-n", "replay_count", type=click.IntRange(0, 1000), default=1, help="Earlier slots to show."
    )
)
def tail_job(job_name: str, replay_count: int, agent_id: str | None, as_json: bool) -> None:
    """Follow a job's runs as they stream, until interrupted. JSON is one finished slot to a line."""
    job = send_request(FindJob(job_name, agent_id))
    previous_runs = send_request(ListRuns(job.name, job.agent))
    replayed_runs = [
        run_info
        for index, run_info in enumerate(previous_runs)
        if not run_info.outcome or index >= len(previous_runs) - replay_count
    ]
    print_stderr(
        f"Following {job.name}: {job.schedule}. "
        + (f"Next: {format_slot_time(job.next)}." if job.next else job.note)
    )
    for run_info in follow_runs(
        job,
        replayed_runs[0].id - 1 if replayed_runs else previous_runs[-1].id if previous_runs else 0,
        quiet=as_json,
    ):
        if as_json:
            print_json(run_info, indent=0)


@cron_group.command("next")
@_add_options(
    *SCHEDULE_OPTIONS,
    click.option("--from", "after", metavar="TIME", help="By default, now."),
    click.option("--count", type=click.IntRange(1), default=5, help="How many times to print."),
)
def preview_schedule(
    after: str | None, count: int, agent_id: str | None, as_json: bool, **option_values: Any
) -> None:
    """Print when a schedule would fire, without adding a job."""
    preview = send_request(PreviewSchedule(JobSettings(**option_values), after, count, agent_id))
    if as_json:
        print_json(preview.times)
    else:
        print_stderr(preview.schedule)
        print_stdout("\n".join(preview.times))
