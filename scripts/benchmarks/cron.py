"""Measure the idle CPU use and the start latency of a gateway with 1,000 cron jobs."""

import asyncio
import json
import time
from datetime import datetime

from muntin.core.protocol.cron import AddJob, JobSettings, ListJobs
from tests.fakes.provider import make_text_response

from .fixtures import run_gateway
from .metrics import ProcessTree, summarize_latencies

SAMPLE_COUNT = 20


async def measure_scheduler(job_count: int = 1000, idle_seconds: float = 20) -> dict:
    """Measure with `job_count` jobs. Start latency runs from the slot time to the model request's arrival."""
    process_tree = ProcessTree()
    async with run_gateway() as gateway:
        for index in range(job_count):
            leap_day_schedule = f"{index % 60} {index % 24} 29 2 *"
            await gateway.send_request(
                AddJob(f"job-{index}", JobSettings(cron=leap_day_schedule, tz="Europe/Paris", message="wait"))
            )
        await gateway.restart()
        await asyncio.sleep(3)
        initial_cpu_seconds = process_tree.read_cpu_seconds()
        await asyncio.sleep(idle_seconds)
        idle_cpu_seconds = process_tree.read_cpu_seconds() - initial_cpu_seconds

        started_at = time.monotonic()
        await gateway.send_request(ListJobs())
        list_seconds = time.monotonic() - started_at

        arrival_times = []
        gateway.provider.add_responses(
            "tick", lambda request: arrival_times.append(time.time()) or make_text_response("NO_REPLY")
        )
        for index in range(SAMPLE_COUNT + 1):
            job = await gateway.send_request(AddJob(f"tick-{index}", JobSettings(at="in 1s", message="tick")))
            await gateway.wait_for_session(job.name, "done")
            arrival_times[-1] -= datetime.fromisoformat(job.next).timestamp()
    return {
        "jobs": job_count,
        "idle_cpu_percent": round(100 * idle_cpu_seconds / idle_seconds, 2),
        "list_ms": round(1000 * list_seconds, 1),
        "first_start_ms": round(1000 * arrival_times[0], 1),
        "start_ms": summarize_latencies(arrival_times[1:]),
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(measure_scheduler()), indent=2))
