import asyncio
from pathlib import Path

from muntin.core.clock import WallClock


async def test_sleep_until_wakes_at_deadline_and_cancellation_leaks_no_timer():
    clock, descriptor_count = WallClock(), len(list(Path("/proc/self/fd").iterdir()))
    long_sleep_task = asyncio.create_task(clock.sleep_until(1e30))
    deadline = clock.get_time() + 0.02
    await clock.sleep_until(deadline)
    assert clock.get_time() >= deadline
    assert not long_sleep_task.done()

    long_sleep_task.cancel()
    await asyncio.wait([long_sleep_task])
    assert len(list(Path("/proc/self/fd").iterdir())) <= descriptor_count
