"""The screen's asynchronous connection to the gateway."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from threading import Thread
from typing import Any, Protocol

import msgspec

from ...core.errors import MuntinError
from ...core.protocol import wire
from ...core.protocol.pushes import Push
from ...core.protocol.wire import GatewayRequest, ResponseFrame
from .connectors import Connector, SshConnector
from .errors import GatewayDisconnectedError
lazy from .port_forwarder import SshPortForwarder

INITIAL_RETRY_DELAY_SECONDS = 0.1
MAX_RETRY_DELAY_SECONDS = 3.0


class ConnectionListener(Protocol):
    """Receives the state changes and pushes of a `GatewayConnection`."""

    def on_connect(self) -> None: ...

    def on_push(self, push: Push) -> None: ...

    def on_disconnect(self, reason: str) -> None: ...


class GatewayConnection:
    """Sends requests and receives pushes. It reconnects with exponential backoff."""

    def __init__(self, connector: Connector) -> None:
        self._connector = connector
        self._port_forwarder = (
            SshPortForwarder(connector.build_tunnel_command) if isinstance(connector, SshConnector) else None
        )
        self._request_ids = count(1)
        self._pending_responses: dict[int, asyncio.Future[ResponseFrame]] = {}
        self._writer: asyncio.StreamWriter | None = None
        self._connected_event = asyncio.Event()
        self._retry_event = asyncio.Event()  # ends the backoff delay early
        self._waiter_count = 0

    @property
    def is_connected(self) -> bool:
        return self._writer is not None

    async def send_request[R](self, request: GatewayRequest[R]) -> R:
        """Send `request` and return its result. Raise `MuntinError` if the gateway rejects it.

        While disconnected, wait for a connection. Requests are sent in call order and at most once: a request
        that a disconnect interrupts raises `GatewayDisconnectedError`.
        """
        while self._writer is None:
            self._waiter_count += 1
            self._retry_event.set()
            try:
                await self._connected_event.wait()
            finally:
                self._waiter_count -= 1
        request_id = next(self._request_ids)
        self._writer.write(wire.encode_request(request_id, request))
        response_future = self._pending_responses[request_id] = asyncio.get_running_loop().create_future()
        try:
            return wire.decode_result(request, await response_future)
        finally:
            del self._pending_responses[request_id]

    def send_notification(self, request: GatewayRequest[Any]) -> None:
        """Send `request` and ignore its response. While disconnected, discard it."""
        if self._writer:
            self._writer.write(wire.encode_request(next(self._request_ids), request))

    async def run_until_cancelled(self, listener: ConnectionListener) -> None:
        """Keep the connection open and report to `listener`. Raise only if the first attempt fails."""
        reader, writer = await self._open_connection(start_gateway=True)
        while True:
            await self._receive_frames(reader, writer, listener)
            listener.on_disconnect("Reconnecting to the gateway. What you type is kept.")
            reader, writer = await self._reconnect_with_backoff(listener.on_disconnect)

    async def _open_connection(
        self, start_gateway: bool
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        connection = await _connect_in_daemon_thread(lambda: self._connector(start_gateway))
        reader, writer = await asyncio.open_connection(sock=connection, limit=wire.MAX_FRAME_BYTES)
        try:
            wire.check_version(await _read_hello(reader))
        except BaseException:
            writer.close()
            raise
        return reader, writer

    async def _reconnect_with_backoff(
        self, on_error: Callable[[str], None]
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        delay_seconds = INITIAL_RETRY_DELAY_SECONDS
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._retry_event.wait(), delay_seconds)
            self._retry_event.clear()
            try:
                return await self._open_connection(start_gateway=self._waiter_count > 0)
            except MuntinError as error:
                on_error(str(error))
            delay_seconds = min(2 * delay_seconds, MAX_RETRY_DELAY_SECONDS)

    async def _receive_frames(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, listener: ConnectionListener
    ) -> None:
        self._writer = writer
        self._retry_event.clear()
        self._connected_event.set()
        listener.on_connect()
        try:
            while line := await _read_line(reader):
                frame = wire.decode_frame(line)
                if not isinstance(frame, ResponseFrame):
                    listener.on_push(
                        self._port_forwarder.translate_push(frame) if self._port_forwarder else frame
                    )
                elif (
                    response_future := self._pending_responses.get(frame.id)
                ) and not response_future.done():
                    response_future.set_result(frame)
        finally:
            if self._port_forwarder:
                self._port_forwarder.close()
            self._writer = None
            self._connected_event.clear()
            writer.close()
            for response_future in self._pending_responses.values():
                if not response_future.done():
                    response_future.set_exception(GatewayDisconnectedError())


async def _read_line(reader: asyncio.StreamReader) -> bytes:
    """Return the next complete line from `reader`, or empty bytes if the connection has ended."""
    try:
        return await reader.readuntil()
    except OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError:
        return b""


async def _read_hello(reader: asyncio.StreamReader) -> wire.Hello:
    if not (line := await _read_line(reader)):
        raise GatewayDisconnectedError
    try:
        return wire.decode_hello(line)
    except msgspec.MsgspecError:
        raise MuntinError(
            f"Expected muntin's greeting, but got {line[:60].decode(errors='replace')!r}. "
            "Over SSH, the shell's start-up files must print nothing."
        ) from None


async def _connect_in_daemon_thread(connect_socket: Callable[[], socket.socket]) -> socket.socket:
    """Call `connect_socket` in a daemon thread. Unlike `asyncio.to_thread`, a slow host cannot delay exit."""
    socket_future: Future[socket.socket] = Future()
    socket_future.set_running_or_notify_cancel()

    def resolve_future() -> None:
        try:
            socket_future.set_result(connect_socket())
        except Exception as error:
            socket_future.set_exception(error)

    def close_unused_socket(future: Future[socket.socket]) -> None:
        if future.exception() is None:
            future.result().close()

    Thread(target=resolve_future, daemon=True).start()
    try:
        return await asyncio.wrap_future(socket_future)
    except asyncio.CancelledError:
        socket_future.add_done_callback(close_unused_socket)
        raise
