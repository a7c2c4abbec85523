"""Cron jobs that involve channel contacts."""

import pytest

from muntin.core.protocol.channels import AdmitContact, BlockContact
from muntin.core.protocol.cron import AddJob, JobSettings, PauseJob, RunJob
from muntin.core.protocol.events import DeliveryEvent
from tests.core.cron.conftest import CronDriver
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import (
    StreamBarrier,
    make_error_response,
    make_text_response,
    make_tool_call_response,
)


@pytest.fixture
def cron(bot, gateway):
    gateway.write_config(
        f'owner = "telegram:1001"\nchannels.telegram.base_url = "{bot.url}"',
        defaults='tools.confirm = "never"\nguests.tools.allow = ["cron"]\ncron.pause_after = 1',
    )
    add_job_response = make_tool_call_response(
        "cron", action="add", name="job", message="do the job", every="1d"
    )
    gateway.provider.add_responses("each day", add_job_response, make_text_response("Scheduled."))
    return CronDriver(gateway)


async def test_auto_paused_job_notifies_owner_on_channel(cron, bot, gateway, provider):
    provider.add_responses("do the job", lambda request: make_error_response(401))
    await cron.add_job(every="1d")
    await gateway.send_request(RunJob("job"))
    (alert,) = await bot.wait_for_replies(1001)
    assert "Paused after" in alert and "muntin cron enable job" in alert


@pytest.mark.parametrize(("chat_id", "blocked_id"), [(2002, 2002), (-100, -100), (-100, 2002)])
async def test_guest_job_is_paused_when_guest_is_blocked(cron, bot, gateway, provider, chat_id, blocked_id):
    await gateway.send_request(AdmitContact("telegram:-100"))
    provider.add_responses(
        "do the job", make_text_response("the late news", barrier=(barrier := StreamBarrier()))
    )
    bot.simulate_message(2002, "@helper_bot each day", group=chat_id if chat_id < 0 else None)
    await bot.wait_for_replies(chat_id)
    await gateway.send_request(RunJob("job"))
    await barrier.wait_until_paused()
    await gateway.send_request(BlockContact(f"telegram:{blocked_id}"))
    barrier.resume_stream()
    assert "not delivered" in (await gateway.wait_for_event(MAIN_SESSION_KEY, DeliveryEvent)).text

    run = await gateway.send_request(RunJob("job"))
    assert (run.outcome, (await cron.get_job()).state) == ("skipped", "paused")
    assert (
        f"telegram:{blocked_id}"
        in run.note
        == (await gateway.wait_for_event(MAIN_SESSION_KEY, DeliveryEvent, count=2)).text
    )
    assert len(provider.get_requests("do the job")) == 1

    await gateway.send_request(AdmitContact(f"telegram:{blocked_id}"))
    await gateway.send_request(PauseJob("job", paused=False))
    await gateway.send_request(RunJob("job"))
    assert await bot.wait_for_replies(chat_id, 2) == ["Scheduled.", "the late news"]


async def test_main_session_job_delivers_its_reply_to_channel(bot, gateway, provider):
    provider.add_responses("remind me", make_text_response("Water the plants."))
    settings = JobSettings(every="1d", message="remind me", session_target="main", deliver="owner")
    await gateway.send_request(AddJob("plants", settings))
    await gateway.send_request(RunJob("plants"))

    await bot.wait_for_replies(1001)
    assert bot.get_posted_texts(1001) == ["Water the plants."]
