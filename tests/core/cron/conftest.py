import pytest

from muntin.core.protocol.cron import AddJob, FindJob, JobSettings, ListRuns
from muntin.core.protocol.pushes import JobChangedPush


class CronDriver:
    """Manages jobs through the gateway's socket."""

    def __init__(self, gateway):
        self.gateway = gateway

    async def add_job(self, name="job", message="do the job", agent_id=None, paused=False, **settings):
        schedule = {} if settings.keys() & {"cron", "every", "at"} else {"every": "1m"}
        return await self.gateway.send_request(
            AddJob(name, JobSettings(message=message, **schedule, **settings), agent_id, paused)
        )

    async def get_job(self, name="job"):
        return await self.gateway.send_request(FindJob(name))

    async def wait_for_runs(self, predicate=lambda runs: True, name="job"):
        """Return the ledger of the job `name` once it satisfies `predicate`."""
        pushes = self.gateway.pushes
        while True:
            push_count = len(pushes)
            if predicate(runs := await self.gateway.send_request(ListRuns(name))):
                return runs
            await self.gateway.wait_until(
                lambda start=push_count: any(isinstance(push, JobChangedPush) for push in pushes[start:])
            )

    async def wait_for_finished_runs(self, run_count=1, name="job"):
        """Return the ledger of the job `name` once it has `run_count` rows, each with an outcome."""
        return await self.wait_for_runs(
            lambda runs: len(runs) >= run_count and all(run.outcome for run in runs), name
        )

    async def fire_next_slot(self, seconds=60, name="job"):
        """Advance the clock by `seconds`, and return the next run of the job `name` once it has ended."""
        last_run_id = max((run.id for run in await self.wait_for_runs(name=name)), default=0)
        self.gateway.clock.advance_time(seconds)
        return (
            await self.wait_for_runs(
                lambda runs: runs and runs[-1].id > last_run_id and runs[-1].outcome, name
            )
        )[-1]


@pytest.fixture
def cron(clock, gateway):
    return CronDriver(gateway)
