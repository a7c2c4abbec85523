"""Jobs across a clock jump, a locked database, a failing check and near misses in their input."""

import sqlite3
from contextlib import closing

import pytest

from muntin.core.cron.run_result import is_silent_reply, strip_silence_token
from muntin.core.errors import MuntinError
from muntin.core.protocol.cron import JobSettings, PreviewSchedule
from muntin.core.protocol.pushes import BannerPush, JobChangedPush


@pytest.mark.parametrize("restart", [False, True])
async def test_job_continues_after_clock_was_ahead(cron, gateway, clock, caplog, restart):
    first_slot = (await cron.add_job()).next
    await cron.fire_next_slot(86400)
    if restart:
        await gateway.stop()
    push_count = len(gateway.pushes)
    clock.advance_time(-86400)
    if restart:
        await gateway.start()
    else:
        await gateway.wait_until(lambda: JobChangedPush("main", "job") in gateway.pushes[push_count:])

    run = await cron.fire_next_slot()
    assert (run.slot, run.outcome) == (first_slot, "ok")
    assert "missed" not in [run.outcome for run in await cron.wait_for_runs()]
    assert "The clock was ahead" in caplog.text


async def test_reminder_that_ran_early_runs_again_on_time(cron, gateway, clock):
    await cron.add_job(at="in 1h")
    await cron.fire_next_slot(86400)
    await gateway.stop()
    clock.advance_time(-86400)
    await gateway.start()

    assert (await cron.fire_next_slot(3601)).outcome == "ok"
    assert [run.manual for run in await cron.wait_for_runs()] == [True, False]


async def test_cron_starts_after_lock_on_database_is_released(cron, gateway, monkeypatch):
    for module_name in ("gateway.agent_registry", "storage.retry"):
        monkeypatch.setattr(f"muntin.core.{module_name}.STORAGE_RETRY_SECONDS", 0.01)
    monkeypatch.setattr("muntin.core.storage.database.LOCK_TIMEOUT_SECONDS", 0)
    await cron.add_job()
    await gateway.stop()
    with closing(sqlite3.connect(gateway.home.agents_directory / "main/box.db", autocommit=True)) as db:
        db.execute("BEGIN IMMEDIATE")
        await gateway.start()
    await gateway.wait_until(lambda: BannerPush("agent:main", "") in gateway.pushes)

    assert (await cron.fire_next_slot()).outcome == "ok"


async def test_check_fails_if_any_pipeline_stage_fails(cron, gateway):
    gateway.write_config(defaults='sandbox.mode = "off"')
    expected_notes = {
        "grep URGENT missing.md | head": "missing.md: No such file",
        "cat missing.md | grep URGENT | head; true": "missing.md: No such file",
        "(exit 6) | grep URGENT": "status 6",
        "echo calm | grep URGENT | head": "printed nothing",
        "yes | head -c 0": "printed nothing",
    }
    for job_number, (check, expected_note) in enumerate(expected_notes.items()):
        await cron.add_job(f"job{job_number}", check=check, at="in 1m")
        run = await cron.fire_next_slot(61, f"job{job_number}")
        assert expected_note in run.note
        assert run.outcome == ("ok" if expected_note == "printed nothing" else "failed")


async def test_finished_job_name_is_reusable(cron):
    await cron.add_job("tea", at="in 1m")
    with pytest.raises(MuntinError, match="already has a job"):
        await cron.add_job("tea", at="in 2m")
    await cron.fire_next_slot(61, "tea")

    assert (await cron.add_job("tea", "again", at="in 1m")).state == "scheduled"
    assert (await cron.fire_next_slot(61, "tea")).outcome == "ok"


async def test_job_inherits_default_model_and_timezone(cron, gateway):
    gateway.write_config(defaults='timezone = "Pacific/Auckland"')
    settings = (await cron.add_job(model="default", thinking="Default")).settings
    assert (settings.model, settings.thinking, settings.tz) == (None, None, "Pacific/Auckland")


async def test_last_weekday_suffix_is_accepted(gateway):
    for weekday in ("5L", "friL", "5#L"):
        request = PreviewSchedule(JobSettings(cron=f"0 8 * * {weekday}", tz="UTC"), "2030-01-01T00:00", 1)
        assert (await gateway.send_request(request)).times == ("2030-01-25T08:00:00+00:00",)


@pytest.mark.parametrize(
    ("reply", "expected_delivery"),
    [
        ("Nothing new today.\n\nNO_REPLY", None),
        ("**NO_REPLY** (the inbox is empty)", None),
        ("Mail from no_reply", "Mail from no_reply"),
        ("The flag NO_REPLY is set.", "The flag NO_REPLY is set."),
        ("x" * 301 + "\n`NO_REPLY`", "x" * 301),
    ],
)
def test_silence_token_is_never_delivered_at_edge_of_reply(reply, expected_delivery):
    assert (None if is_silent_reply(reply) else strip_silence_token(reply)) == expected_delivery
