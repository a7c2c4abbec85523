"""The limit on how many sub-agents or cron runs work at once."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager


class ConcurrencyLimiter:
    """A FIFO semaphore whose size is read from `get_limit` at each acquire and release."""

    def __init__(self, get_limit: Callable[[], int]) -> None:
        self._get_limit = get_limit
        self._queue: list[asyncio.Event] = []  # holders first, then waiters

    @asynccontextmanager
    async def acquire_slot(self, on_queued: Callable[[], object]) -> AsyncIterator[None]:
        """Hold a slot for the duration of the block. If none is free, call `on_queued` and wait."""
        self._queue.append(admitted := asyncio.Event())
        try:
            self._admit_waiters()
            if not admitted.is_set():
                on_queued()
                await admitted.wait()
            yield
        finally:
            self._queue.remove(admitted)
            self._admit_waiters()

    def _admit_waiters(self) -> None:
        for admitted in self._queue[: self._get_limit()]:
            admitted.set()
