"""HTTP clients for providers, which read a text stream in batches instead of once per token."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from pathlib import Path
from typing import ClassVar

import httpx2

from ..config.network_env import create_tls_context, find_proxy_url
from .conversation import ModelError
from .sse_coalescer import SseCoalescer

CONNECT_TIMEOUT_SECONDS = 8.0
MAX_STREAM_BYTES = 128 << 20
# Maps a minimum number of throttled streams to the interval between reads.
_READ_INTERVAL_SECONDS_BY_STREAM_COUNT = frozendict({40: 0.4, 4: 0.1, 1: 0.05})
_BACKLOG_BYTES = 1 << 16  # A batch of this size indicates that more data is buffered.
_READ_LOOP_ITERATIONS = 4  # Event loop iterations that the reader needs to drain the socket.


# Called for each batch of response bytes in this context, including keep-alives, which the SDKs discard.
data_listener: ContextVar[Callable[[], None] | None] = ContextVar("data_listener", default=None)


def create_http_client(base_url: str, socket_path: Path | None = None) -> httpx2.AsyncClient:
    """Create a client for `base_url`. It follows no redirects, which could send a key to another host."""
    transport = httpx2.AsyncHTTPTransport(
        verify=create_tls_context(),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=16, keepalive_expiry=60),
        proxy=None if socket_path else find_proxy_url(base_url),
        uds=str(socket_path) if socket_path else None,
    )
    return httpx2.AsyncClient(
        timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS),
        trust_env=False,
        transport=transport,
        event_hooks={"response": [_wrap_response_stream]},
    )


async def _wrap_response_stream(response: httpx2.Response) -> None:
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    is_uncompressed = "content-encoding" not in response.headers
    is_event_stream = response.headers.get("content-type", "").startswith("text/event-stream")
    response.stream = _BatchedByteStream(response.stream, should_coalesce=is_uncompressed and is_event_stream)


class _BatchedByteStream(httpx2.AsyncByteStream):
    """Coalesces batches, and pauses reads until the next tick after a batch that ends in a text delta.

    The first text is never delayed, nor is data that follows another kind of event. All streams share the
    same ticks, so the gateway and its clients wake once for all of them.
    """

    # The reader task of each open stream that has been paused at least once.
    _throttled_readers: ClassVar[set[asyncio.Task[None]]] = set()

    def __init__(self, source: httpx2.AsyncByteStream, should_coalesce: bool) -> None:
        self._source, self._should_coalesce = source, should_coalesce
        self._on_data = data_listener.get()
        self._chunks: list[bytes] = []
        self._data_available, self._read_enabled = asyncio.Event(), asyncio.Event()
        self._read_enabled.set()
        self._reader_task = asyncio.create_task(self._read_source())
        self._reader_task.add_done_callback(lambda _: self._data_available.set())
        self._reader_task.add_done_callback(self._throttled_readers.discard)

    async def _read_source(self) -> None:
        total_bytes = 0
        async for chunk in self._source:
            if (total_bytes := total_bytes + len(chunk)) > MAX_STREAM_BYTES:
                raise ModelError(f"The reply is too large: the limit is {MAX_STREAM_BYTES >> 20} MB.")
            self._chunks.append(chunk)
            self._data_available.set()
            await self._read_enabled.wait()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        coalescer = SseCoalescer()
        while self._chunks or not self._reader_task.done():
            await self._data_available.wait()
            self._data_available.clear()
            batch, self._chunks = b"".join(self._chunks), []
            if batch:
                if self._on_data:
                    self._on_data()
                yield coalescer.coalesce_chunk(batch) if self._should_coalesce else batch
            if self._reader_task.done():
                self._data_available.set()
            elif coalescer.ends_with_text_delta and len(batch) < _BACKLOG_BYTES:
                await self._pause_reader()
        self._reader_task.result()

    async def _pause_reader(self) -> None:
        self._read_enabled.clear()
        self._throttled_readers.add(self._reader_task)
        interval_seconds = next(
            seconds
            for min_stream_count, seconds in _READ_INTERVAL_SECONDS_BY_STREAM_COUNT.items()
            if len(self._throttled_readers) >= min_stream_count
        )
        await asyncio.sleep(
            interval_seconds - (asyncio.get_running_loop().time() + 0.001) % interval_seconds + 0.001
        )
        self._read_enabled.set()
        for _ in range(_READ_LOOP_ITERATIONS):
            await asyncio.sleep(0)

    async def aclose(self) -> None:
        self._reader_task.cancel()
        await asyncio.gather(self._reader_task, return_exceptions=True)
        await self._source.aclose()
