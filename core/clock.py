"""Wall-clock time, behind one object that tests can replace."""

import asyncio
import os
import sys
import time

_MAX_SLEEP_SECONDS = 60.0
_MAX_TIMER_SECONDS = 365 * 86_400.0
_TFD_TIMER_CANCEL_ON_SET = 2  # from <sys/timerfd.h>; a Python built against old headers lacks it


class WallClock:
    """Reads the system's real-time clock and sleeps on it."""

    def get_time(self) -> float:
        """Return the seconds since the Unix epoch."""
        return time.time()

    def get_monotonic_time(self) -> float:
        """Return seconds from an arbitrary origin, excluding suspends and clock adjustments."""
        return time.monotonic()

    async def sleep_until(self, timestamp: float) -> None:
        """Sleep until the wall clock reaches `timestamp`, even across a suspend or a clock adjustment."""
        while (remaining_seconds := timestamp - self.get_time()) > 0:
            if sys.platform == "linux":
                await _wait_for_timerfd(min(timestamp, self.get_time() + _MAX_TIMER_SECONDS))
            else:
                await asyncio.sleep(min(remaining_seconds, _MAX_SLEEP_SECONDS))

    async def wait_for_adjustment(self) -> None:
        """Return when the wall clock may have been set. Without Linux's notification, return periodically."""
        if sys.platform == "linux":
            await _wait_for_timerfd(self.get_time() + _MAX_TIMER_SECONDS)
        else:
            await asyncio.sleep(_MAX_SLEEP_SECONDS)


async def _wait_for_timerfd(timestamp: float) -> None:
    """Wait until `CLOCK_REALTIME` reaches `timestamp` or is set. The event loop's timers are monotonic."""
    loop, expired = asyncio.get_running_loop(), asyncio.Event()
    timer_fd = os.timerfd_create(time.CLOCK_REALTIME, flags=os.TFD_CLOEXEC | os.TFD_NONBLOCK)
    try:
        os.timerfd_settime(timer_fd, flags=os.TFD_TIMER_ABSTIME | _TFD_TIMER_CANCEL_ON_SET, initial=timestamp)
        loop.add_reader(timer_fd, expired.set)
        await expired.wait()
    finally:
        loop.remove_reader(timer_fd)
        os.close(timer_fd)
