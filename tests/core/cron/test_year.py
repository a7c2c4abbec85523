import random

from muntin.core.protocol.cron import ListJobs
from muntin.core.protocol.sessions import ListSessions
from tests.core.cron.oracle import (
    PREDICATE_BY_EXPRESSION,
    TRANSITION_YEAR_BY_ZONE,
    get_year_start,
    list_fire_times,
    parse_timestamp,
)

DAY_SECONDS = 86400
START, END = get_year_start(2026), get_year_start(2027)
JOBS = {
    f"job-{number}": job
    for number, job in enumerate(zip(PREDICATE_BY_EXPRESSION, TRANSITION_YEAR_BY_ZONE, strict=True))
}


async def test_each_slot_has_one_outcome_over_year_with_random_restarts(cron, gateway, clock):
    rng = random.Random(14)
    gateway.write_config(defaults='cron = {keep_slots = 9999, keep_runs = 9999, timeout = "400d"}')
    clock.advance_time(START - clock.get_time())
    for name, (expression, zone) in JOBS.items():
        await cron.add_job(name, cron=expression, tz=zone, deliver="none")

    while clock.get_time() < END:
        jump_seconds = rng.choice([900, 3600, DAY_SECONDS, 14 * DAY_SECONDS]) * rng.uniform(0.5, 1.5)
        if is_stopped := rng.random() < 0.3:
            await gateway.stop()
        clock.advance_time(min(round(jump_seconds), END - clock.get_time()))
        if is_stopped:
            await gateway.start()
        # Vary whether the next clock jump or restart finds unclaimed slots or active runs.
        awaited_states = rng.choice([(), ("due",), ("due", "running"), ("due", "running")])
        while await has_job_in_states(gateway, ("due",) if clock.get_time() == END else awaited_states):
            pass

    for name, (expression, zone) in JOBS.items():
        runs, expected_slots = (
            await cron.wait_for_finished_runs(name=name),
            list_fire_times(expression, zone, START, END),
        )
        recorded_slots = []
        for run in runs:
            first_slot, until = parse_timestamp(run.slot), parse_timestamp(run.until or run.slot)
            recorded_slots += [first_slot, *(slot for slot in expected_slots if first_slot < slot < until)]
        assert recorded_slots == expected_slots, (expression, zone)
        assert {"ok", "missed"} <= {run.outcome for run in runs} <= {"ok", "missed", "skipped"}
        session_keys = [info.key for info in await gateway.send_request(ListSessions()) if info.job == name]
        assert session_keys == [run.session for run in runs if run.outcome == "ok"]


async def has_job_in_states(gateway, states):
    return any(
        ("due" if parse_timestamp(job.next) <= gateway.clock.get_time() else job.state) in states
        for job in await gateway.send_request(ListJobs())
    )
