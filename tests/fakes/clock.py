"""A clock that advances only when a test calls `advance_time`."""

import asyncio
import time

from muntin.core.clock import WallClock


class FakeClock(WallClock):
    def __init__(self, start_time=None):
        self._now = time.time() if start_time is None else start_time
        self._monotonic_time = 0.0
        self._changed = asyncio.Event()
        self._set_back = asyncio.Event()
        self.sleep_deadlines = []

    def get_time(self):
        return self._now

    def get_monotonic_time(self):
        return self._monotonic_time

    def advance_time(self, seconds):
        self._monotonic_time += max(0, seconds)
        self.simulate_suspend(seconds)

    def simulate_suspend(self, seconds):
        """Advance only the wall clock."""
        self._now += seconds
        if seconds < 0:
            self._set_back.set()
            self._set_back.clear()
        self._notify_waiters()

    async def sleep_until(self, deadline):
        self.sleep_deadlines.append(deadline)
        self._notify_waiters()
        try:
            while self._now < deadline:
                await self._changed.wait()
        finally:
            self.sleep_deadlines.remove(deadline)

    async def wait_for_adjustment(self):
        await self._set_back.wait()

    async def wait_for_sleeper(self, within_seconds):
        """Wait until a task sleeps with a deadline at most `within_seconds` away."""
        while not any(
            self._now < deadline <= self._now + within_seconds for deadline in self.sleep_deadlines
        ):
            await self._changed.wait()

    def _notify_waiters(self):
        self._changed.set()
        self._changed.clear()
