"""The timeout for a response stream that has gone silent."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from .transport import data_listener

MAX_KEEP_ALIVE_SECONDS = 3600


@asynccontextmanager
async def detect_stall(timeout_seconds: float) -> AsyncIterator[Callable[[], None]]:
    """Raise `TimeoutError` if no bytes arrive for `timeout_seconds`. Yield a function to call on content.

    Keep-alives count as bytes, since a server may send nothing else while it buffers a long tool call. They
    extend the wait to at most `MAX_KEEP_ALIVE_SECONDS` after the last content.
    """
    get_time = asyncio.get_running_loop().time
    content_received_at, is_active = get_time(), True

    def record_content() -> None:
        nonlocal content_received_at
        content_received_at = get_time()

    def extend_deadline() -> None:
        if is_active and not timeout.expired():
            timeout.reschedule(
                min(get_time(), content_received_at + MAX_KEEP_ALIVE_SECONDS) + timeout_seconds
            )

    async with asyncio.timeout(timeout_seconds) as timeout:
        try:
            with data_listener.set(extend_deadline):
                yield record_content
        finally:
            is_active = False
