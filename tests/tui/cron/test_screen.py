"""The cron screen, connected to a real gateway."""

import pytest
from msgspec.structs import replace

from muntin.core.protocol.cron import AddJob, FindJob, JobSettings, ListJobs, RunJob
from tests.fakes.provider import make_text_response
from tests.tui.screen_driver import LEADER, open_screen

pytestmark = pytest.mark.usefixtures("isolated_env")


async def test_cron_form_validates_and_describes_schedule_then_adds_job(gateway):
    async with open_screen(gateway.home) as screen:
        await screen.press_keys(LEADER, "c")
        await screen.wait_for_text("No jobs yet")
        await screen.press_keys("ctrl+o", *"news", "tab", *"0 25 * * *")
        await screen.wait_for_text("the hour cannot be 25")
        await screen.press_keys("ctrl+u", *"0 8 * * mon", "enter")
        await screen.wait_for_text("needs a message")
        await screen.press_keys("tab", *"[b]Compile it", "tab", *"Asia/Tokyo")
        await screen.wait_for_text("every Monday at 08:00 (Asia/Tokyo)", "Next: Mon")
        await screen.press_keys("enter")
        await screen.wait_for_text("Cron jobs", "news")
    assert (await gateway.send_request(FindJob("news"))).settings.message == "[b]Compile it"


async def test_cron_screen_edits_pauses_and_removes_job(gateway):
    settings = JobSettings(every="1h", message="two\nlines", grants=("git pull",))
    added_job = await gateway.send_request(AddJob("news", settings))
    async with open_screen(gateway.home, size=(80, 24)) as screen:
        await screen.submit_text("/cron")
        await screen.wait_for_text("every hour")
        await screen.press_keys("ctrl+e")
        await screen.wait_for_text("Edit news", "'git pull'")
        await screen.press_keys("tab", "tab", "tab", *"lab/large", "enter")
        await screen.wait_for_text("Cron jobs")
        edited_job = await gateway.send_request(FindJob("news"))
        assert (edited_job.next, edited_job.settings) == (
            added_job.next,
            replace(added_job.settings, model="lab/large"),
        )
        await screen.press_keys("ctrl+t")
        await screen.wait_for_text("paused")
        await screen.press_keys("ctrl+d", "y")
        await screen.wait_for_text("No jobs yet")
    assert await gateway.send_request(ListJobs()) == []


async def test_cron_screen_runs_job_and_opens_past_run(gateway, provider):
    await gateway.send_request(AddJob("news", JobSettings(every="1d", message="Compile it", deliver="none")))
    provider.add_responses("Compile it", make_text_response("the first edition"))
    await gateway.wait_for_session((await gateway.send_request(RunJob("news"))).session, "done")
    provider.add_responses("Compile it", make_text_response("the second edition"))
    async with open_screen(gateway.home) as screen:
        await screen.press_keys(LEADER, "c")
        await screen.wait_for_text("every day")
        await screen.press_keys("ctrl+r")
        await screen.wait_for_text("the second edition")
        await screen.press_keys(LEADER, "c")
        await screen.wait_for_text("✓✓")
        await screen.press_keys("enter")
        await screen.wait_for_text("Runs of news", "run by hand")
        await screen.press_keys("down", "enter")
        await screen.wait_for_text("the first edition")
