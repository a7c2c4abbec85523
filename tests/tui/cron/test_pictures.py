"""Snapshots of the cron screen."""

import pytest

from muntin.core.protocol.cron import JobInfo, JobSettings, RunInfo, SchedulePreview
from muntin.core.protocol.events import TokenUsage
from tests.tui.screen_driver import LEADER, FakeGateway, ScreenDriver, build_app

pytestmark = pytest.mark.usefixtures("isolated_env")

SAMPLE_USAGE = TokenUsage(2100, 200, priced_usd=0.01)
OK, FAILED = ("ok",), ("failed",)


def make_job_info(name, schedule, state, next_run, recent_outcomes=(), usd=0.0, note=""):
    check = "git fetch -q\ngit log --oneline HEAD..origin/main"
    settings = JobSettings(
        cron="0 8 * * 1-5", tz="Europe/Paris", message="Compile my morning briefing", check=check
    )
    usage = TokenUsage(1000 * len(recent_outcomes), priced_usd=usd)
    next_run = next_run and f"2027-01-{next_run}:00+01:00"
    return JobInfo(
        name, "main", schedule, state, state != "paused", next_run, settings, recent_outcomes, usage, note
    )


def make_run_info(day, outcome, **fields):
    return RunInfo(day, f"2027-01-{day:02}T08:00:00+01:00", outcome, None, **fields)


JOBS = [
    make_job_info(
        "briefing",
        "every weekday at 08:00 (Europe/Paris)",
        "scheduled",
        "18T08:00",
        OK * 8 + ("missed", "ok"),
        0.42,
    ),
    make_job_info("deploy-watch", "every minute", "running", "15T09:01", (*OK * 7, "skipped", "ok"), 3.1),
    make_job_info(
        "inbox",
        "every 10 minutes",
        "paused",
        None,
        OK + FAILED * 5,
        0.07,
        "Paused after 5 failed runs in a row.",
    ),
    make_job_info("tea", "once, on Fri 15 Jan 2027 at 16:30 (Europe/Paris)", "scheduled", "15T16:30"),
]
RUNS = [
    make_run_info(11, "ok", seconds=14, usage=SAMPLE_USAGE),
    make_run_info(12, "failed", seconds=2, note="anthropic refused the key. Run: muntin auth add anthropic"),
    make_run_info(13, "missed"),
    make_run_info(14, "ok", seconds=9, usage=SAMPLE_USAGE, note="It had nothing to say."),
    make_run_info(15, None, manual=True),
]
PREVIEW = SchedulePreview(
    "every day at 00:00 (Europe/Paris)", tuple(f"2027-01-{day}T00:00:00+01:00" for day in (16, 17, 18))
)
SCENES = {
    "jobs": ((), "briefing"),
    "runs": (("enter",), "refused the key"),
    "form": (("ctrl+o", *"digest", "tab", *"@daily"), "Next:"),
}


@pytest.mark.parametrize("size", ["200x50", "80x24"])
@pytest.mark.parametrize("scene", SCENES)
def test_picture(snap_compare, home, scene, size):
    async def run_scene(pilot):
        screen, (keys, expected_text) = ScreenDriver(pilot), SCENES[scene]
        await screen.wait_until(lambda: screen.view.panes)
        await screen.press_keys(LEADER, "c")
        await screen.wait_for_text("briefing")
        await screen.press_keys(*keys)
        await screen.wait_for_text(expected_text)
        await screen.wait_for_idle()

    gateway = FakeGateway(ListJobs=JOBS, ListRuns=RUNS, PreviewSchedule=PREVIEW)
    assert snap_compare(
        build_app(home, gateway), terminal_size=tuple(map(int, size.split("x"))), run_before=run_scene
    )
