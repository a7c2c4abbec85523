"""Every due slot gets exactly one outcome."""

import asyncio

import pytest

from muntin.core.errors import MuntinError
from muntin.core.protocol.cron import EditJob, JobSettings, ListJobs, PauseJob, RemoveJob, RunJob
from muntin.core.protocol.events import DeliveryEvent
from muntin.core.protocol.sessions import KillSession, ListSessions, RemoveSession, WatchSession
from tests.core.cron.conftest import CronDriver
from tests.core.cron.oracle import parse_timestamp
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import (
    StreamBarrier,
    make_error_response,
    make_text_response,
    make_tool_call_response,
)


def get_outcomes(runs):
    return [run.outcome for run in runs]


async def test_listing_jobs_after_due_time_loses_no_run(cron, gateway, clock, provider):
    job = await cron.add_job()
    clock.advance_time(61)
    await asyncio.gather(*(gateway.send_request(ListJobs()) for _ in range(5)))
    (run,) = await cron.wait_for_finished_runs()
    assert (run.slot, run.outcome, run.session) == (job.next, "ok", "agent:main:cron:job:run:1")
    assert len(provider.requests) == 1


async def test_scheduler_uses_one_timer_for_all_jobs_and_none_without_jobs(cron, gateway, clock, provider):
    clock.advance_time(30 * 86400)
    assert await gateway.send_request(ListJobs()) == [] == clock.sleep_deadlines == provider.requests
    for index in range(1, 20):
        await cron.add_job(f"job-{index}", every=f"{index}h")
    await clock.wait_for_sleeper(3600)
    assert len(clock.sleep_deadlines) == 1


async def test_job_catches_up_once_after_downtime(cron, gateway, clock, provider):
    first_slot = parse_timestamp((await cron.add_job()).next)
    await gateway.stop()
    clock.advance_time(4 * 60 + 30)
    await gateway.start()
    runs = await cron.wait_for_finished_runs(4)
    assert get_outcomes(runs) == ["missed", "missed", "missed", "ok"]
    assert [parse_timestamp(run.slot) - first_slot for run in runs] == [0, 60, 120, 180]
    assert parse_timestamp((await cron.get_job()).next) == first_slot + 240
    assert len(provider.requests) == 1


@pytest.mark.parametrize("schedule", [{"every": "1s"}, {"cron": "* * * * * *"}])
async def test_long_run_of_missed_slots_is_collapsed_into_one_row(cron, clock, schedule):
    first_slot = parse_timestamp((await cron.add_job(**schedule)).next)
    clock.advance_time(30 * 86400)
    *missed, span, catch_up_run = await cron.wait_for_finished_runs()
    assert [parse_timestamp(run.slot) for run in (*missed, span)] == [
        first_slot + second for second in range(100)
    ]
    assert (span.outcome, span.until) == ("missed", catch_up_run.slot)
    assert (catch_up_run.outcome, parse_timestamp(catch_up_run.slot)) == ("ok", int(clock.get_time()))


async def test_backward_clock_jump_does_not_duplicate_run(cron, gateway, clock, provider):
    await cron.add_job()
    first_run = await cron.fire_next_slot()
    clock.advance_time(-45)
    await gateway.send_request(PauseJob("job"))
    await gateway.send_request(PauseJob("job", paused=False))
    clock.advance_time(45)
    await (await gateway.server.agents.get_agent()).cron.fire_due_jobs()
    second_run = await cron.fire_next_slot()
    assert await cron.wait_for_runs() == [first_run, second_run]
    assert len(provider.requests) == 2


async def test_slot_overlapping_active_run_is_recorded_as_skipped(cron, gateway, clock, provider):
    provider.add_responses(
        "do the job", make_text_response("slow work", barrier=(barrier := StreamBarrier()))
    )
    await cron.add_job()
    clock.advance_time(60)
    await barrier.wait_until_paused()
    assert (await cron.fire_next_slot()).outcome == "skipped"
    assert (await gateway.send_request(RunJob("job"))).outcome == "skipped"
    assert (await cron.get_job()).state == "running"
    barrier.resume_stream()
    assert get_outcomes(await cron.wait_for_finished_runs()) == ["ok", "skipped", "skipped"]
    assert (await cron.fire_next_slot()).outcome == "ok"


@pytest.mark.parametrize("request_type", [KillSession, RemoveSession])
async def test_manually_ended_run_does_not_block_next_slot(cron, gateway, clock, provider, request_type):
    provider.add_responses(
        "do the job", make_text_response("slow work", barrier=(barrier := StreamBarrier()))
    )
    await cron.add_job()
    clock.advance_time(60)
    await barrier.wait_until_paused()
    await gateway.send_request(request_type((await cron.wait_for_runs())[0].session))
    barrier.resume_stream()
    await cron.fire_next_slot()
    assert get_outcomes(await cron.wait_for_runs()) == ["failed", "ok"]


@pytest.mark.parametrize("trigger_event", ["UPDATE ON ledger", "UPDATE ON jobs", "INSERT ON inbox"])
async def test_run_finishes_once_after_storage_failure(
    cron, gateway, clock, provider, monkeypatch, trigger_event
):
    monkeypatch.setattr("muntin.core.sessions.worker.STORAGE_RETRY_SECONDS", 0.01)
    provider.add_responses("do the job", make_text_response("the news", barrier=(barrier := StreamBarrier())))
    await cron.add_job()
    clock.advance_time(60)
    await barrier.wait_until_paused()
    db = (await gateway.server.agents.get_agent()).box.db
    await db.execute(f"CREATE TEMP TRIGGER fault BEFORE {trigger_event} BEGIN SELECT json('{{'); END")
    barrier.resume_stream()
    await gateway.wait_until(lambda: any("malformed JSON" in str(push) for push in gateway.pushes))
    await db.execute("DROP TRIGGER fault")
    assert get_outcomes(await cron.wait_for_finished_runs()) == ["ok"]
    await gateway.wait_for_event(MAIN_SESSION_KEY, DeliveryEvent)
    assert (len(provider.requests), len(await gateway.get_events(MAIN_SESSION_KEY, DeliveryEvent))) == (1, 1)
    assert (await cron.fire_next_slot()).outcome == "ok"


async def test_timed_out_run_is_killed_before_next_run_starts(cron, gateway, clock, provider):
    gateway.write_config(defaults='tools.confirm = "never"')
    command = "flock -n lock sh -c 'echo ran >> effects; echo held; test -e second || sleep 600'"
    provider.add_responses(
        "do the job", make_tool_call_response("exec", command=command), make_text_response("done")
    )
    await cron.add_job(timeout="30s")
    await gateway.send_request(RunJob("job"))
    await gateway.send_request(WatchSession("agent:main:cron:job:run:1"))
    await gateway.wait_until(lambda: any("held\n" in getattr(push, "text", "") for push in gateway.pushes))
    clock.advance_time(31)
    (run,) = await cron.wait_for_finished_runs()
    assert (run.outcome, run.note) == ("failed", "The run exceeded its timeout of 30 s.")
    (gateway.get_workspace() / "second").touch()
    assert (await cron.fire_next_slot(30)).outcome == "ok"
    assert (gateway.get_workspace() / "effects").read_text() == "ran\nran\n"


async def test_one_shot_job_runs_once_despite_crash_and_second_gateway(stopped_gateway, provider):
    stopped_gateway.use_subprocess = True
    cron = CronDriver(gateway := await stopped_gateway.start())
    provider.add_responses("do the job", make_text_response("all done", barrier=(barrier := StreamBarrier())))
    await cron.add_job(at="in 1s")
    await barrier.wait_until_paused()
    second_gateway_result = await gateway.run_cli("gateway", "run")
    assert second_gateway_result.returncode == 1
    await gateway.kill_and_restart()
    barrier.resume_stream()
    assert get_outcomes(await cron.wait_for_finished_runs()) == ["ok"]
    await gateway.wait_for_event(MAIN_SESSION_KEY, DeliveryEvent)
    assert [event.text for event in await gateway.get_events(MAIN_SESSION_KEY, DeliveryEvent)] == ["all done"]
    assert [job.state for job in await gateway.send_request(ListJobs())] == ["finished"]
    with pytest.raises(MuntinError, match="which is past"):
        await gateway.send_request(PauseJob("job", paused=False))


async def test_consecutive_failures_back_off_then_pause_job(cron, gateway, clock, provider):
    provider.add_responses("do the job", lambda request: make_error_response(401))
    await cron.add_job()
    outcome_initials = "".join([(await cron.fire_next_slot()).outcome[0] for _ in range(16)])
    assert outcome_initials == "ffsfsssfsssssssf"
    job = await cron.get_job()
    assert (job.state, job.next, job.note) == ("paused", None, "Paused after 5 failed runs in a row.")
    await gateway.wait_for_event(
        MAIN_SESSION_KEY, DeliveryEvent, lambda delivery: "muntin cron enable job" in delivery.text
    )
    provider.add_responses("do the job", make_text_response("mended"))
    clock.advance_time(86400)
    await gateway.send_request(PauseJob("job", paused=False))
    assert (await cron.fire_next_slot()).outcome == "ok"
    assert (len(await cron.wait_for_runs()), len(provider.requests)) == (17, 6)


async def test_backoff_skips_no_slot_of_daily_job(cron, provider):
    provider.add_responses("do the job", lambda request: make_error_response(401))
    await cron.add_job(every="1d")
    assert [(await cron.fire_next_slot(86400)).outcome for _ in range(3)] == ["failed"] * 3


async def test_pruning_old_runs_preserves_usage_total(cron, gateway, provider):
    gateway.write_config(defaults="cron.keep_runs = 2\ncron.keep_slots = 3")
    provider.add_responses("do the job", make_text_response("done", usage=(10, 1)))
    await cron.add_job()
    session_keys = [(await cron.fire_next_slot()).session for _ in range(5)]
    await gateway.wait_until(lambda: session_keys[2] not in gateway.sessions)
    assert [run.session for run in await cron.wait_for_runs()] == [None, *session_keys[3:]]
    assert [
        info.key for info in await gateway.send_request(ListSessions()) if info.kind == "cron"
    ] == session_keys[3:]
    assert (await cron.get_job()).usage.total_tokens == 55


async def test_edit_preserves_next_slot_unless_schedule_changes(cron, gateway, clock, provider):
    added_job = await cron.add_job("Morning Briefing", every="10m", model="lab/large")
    clock.advance_time(100)
    edited_job = await gateway.send_request(
        EditJob("morning briefing", JobSettings(message="new words", model=""))
    )
    assert (edited_job.name, edited_job.next, edited_job.settings.model) == (
        "morning-briefing",
        added_job.next,
        None,
    )
    edited_job = await gateway.send_request(
        EditJob(added_job.name, JobSettings(cron="@daily", tz="Asia/Tokyo"))
    )
    assert edited_job.next.endswith("T00:00:00+09:00")
    await cron.fire_next_slot(86400, added_job.name)
    assert [(request.model, "new words" in request.last_user_text) for request in provider.requests] == [
        ("small", True)
    ]


async def test_remove_job_kills_run_and_preserves_transcript(cron, gateway, provider):
    provider.add_responses(
        "do the job", make_text_response("slow work", barrier=(barrier := StreamBarrier()))
    )
    await cron.add_job(grants=("make",))
    first_run = await gateway.send_request(RunJob("job"))
    await barrier.wait_until_paused()
    await gateway.send_request(RemoveJob("job"))
    assert (await gateway.wait_for_session(first_run.session)).outcome == "killed"
    assert (await cron.add_job()).settings.grants is None
    assert await cron.wait_for_runs() == []
    assert (await gateway.send_request(RunJob("job"))).session != first_run.session


async def test_runs_over_concurrency_limit_are_queued(cron, gateway, clock, provider):
    gateway.write_config(defaults="cron.max_concurrent = 1")
    provider.add_responses(
        "do the job", make_text_response("slow work", barrier=(barrier := StreamBarrier()))
    )
    await cron.add_job("first")
    await cron.add_job("second", every="61s")
    clock.advance_time(61)
    await barrier.wait_until_paused()
    await gateway.wait_for_session("second", "queued")
    assert len(provider.requests) == 1
    barrier.resume_stream()
    assert get_outcomes(await cron.wait_for_finished_runs(name="second")) == ["ok"]


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ({"name": "JOB"}, "already has a job job"),
        ({"name": "a:b"}, "cannot name a job"),
        ({"message": " "}, "needs a message"),
        ({"message": "x" * 100_001}, "up to 100,000"),
        ({"model": "nowhere/big"}, "nowhere"),
        ({"thinking": "hihg"}, "Did you mean high"),
        ({"session_target": "main", "model": "lab/large"}, "cannot set its own model"),
        ({"session_target": "main", "thinking": "high"}, "cannot set its own thinking"),
        ({"tools": ("raed",)}, "Did you mean read"),
        ({"tools": ("message",)}, "cannot have message"),
        ({"deliver": "telegram:5"}, "No channel"),
        ({"budget": "lots"}, "not a budget"),
        ({"grants": ("tool:nothing",)}, "nothing"),
    ],
)
async def test_add_job_rejects_invalid_settings(cron, gateway, settings, expected_error):
    await cron.add_job()
    with pytest.raises(MuntinError, match=expected_error):
        await cron.add_job(**{"name": "other"} | settings)
    assert [job.name for job in await gateway.send_request(ListJobs())] == ["job"]


async def test_job_retains_timezone_configured_at_creation(cron, gateway):
    gateway.write_config(defaults='cron.timezone = "asia/tokyo"')
    await cron.add_job(cron="@daily")
    gateway.write_config(defaults='cron.timezone = "Europe/Paris"')
    assert (await cron.get_job()).schedule == "every day at 00:00 (Asia/Tokyo)"
    assert (await gateway.send_request(EditJob("job", JobSettings(tz="")))).settings.tz == "Europe/Paris"


async def test_job_name_resolves_agent_unless_ambiguous(cron, gateway):
    gateway.write_config("[agents.main]\n[agents.work]", agents=("main", "work"))
    await cron.add_job(agent_id="work")
    assert (await cron.get_job()).agent == "work"
    await cron.add_job()
    with pytest.raises(MuntinError, match="a job job: main, work"):
        await cron.get_job()
