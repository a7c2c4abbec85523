"""Rate limiting and exponential backoff."""

import time
from collections.abc import Iterator


class RateLimiter:
    """A token bucket for each key: `burst_size` sends without delay, then one for each interval."""

    def __init__(self, burst_size: int) -> None:
        self._burst_size = burst_size
        self._refilled_at: dict[str, float] = {}

    def get_delay_seconds(self, key: str, min_interval_seconds: float) -> float:
        """Return the delay until `key` may send again, without reserving a send."""
        return max(
            0,
            self._refilled_at.get(key, 0) - time.monotonic() - (self._burst_size - 1) * min_interval_seconds,
        )

    def reserve_send(self, key: str, min_interval_seconds: float) -> float:
        """Reserve the next send for `key` and return the delay in seconds.

        After `burst_size` sends, sends are `min_interval_seconds` apart.
        """
        now, delay_seconds = time.monotonic(), self.get_delay_seconds(key, min_interval_seconds)
        self._refilled_at = {
            tracked_key: refilled_at
            for tracked_key, refilled_at in self._refilled_at.items()
            if refilled_at > now
        }
        self._refilled_at[key] = self._refilled_at.get(key, now) + min_interval_seconds
        return delay_seconds


def iter_backoff_delays(delay_seconds: float = 1, max_delay_seconds: float = 60) -> Iterator[float]:
    while True:
        yield delay_seconds
        delay_seconds = min(delay_seconds * 2, max_delay_seconds)
