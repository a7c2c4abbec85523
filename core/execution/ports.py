"""TCP tunnels between the host's loopback interface and a container, which has no network of its own."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import Any

from ...sandbox.container import TUNNEL_SOCKET_PATH
from ...sandbox.errors import SandboxError
from ...sandbox.worker.tcp_table import is_peer_current_user
from ...sandbox.worker_client import WorkerClient
from ..launcher import open_socket_address
from ..protocol.views import ForwardedPort

MAX_FORWARDED_PORTS = 32
MAX_CONNECTIONS = 256
_HANDSHAKE_TIMEOUT_SECONDS = 30
_LOOPBACK_ADDRESS = "127.0.0.1"

type _Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

logger = logging.getLogger(__name__)


class PortTunnels:
    """Joins one container to the host's ports in both directions, through one Unix socket.

    Any process in the container can connect to that socket, so its first line is untrusted. `host PORT`
    reaches only `host_ports`, and `accept TOKEN` only a connection of this user that waits for the container.
    """

    def __init__(self, host_ports: Iterable[int]) -> None:
        self.failure_reason = ""  # of the latest connection that was dropped
        self._host_ports = {str(port) for port in host_ports}
        self._listeners: dict[int, asyncio.Server] = {}  # by the port in the container
        self._last_host_ports: dict[int, int] = {}
        self._waiters_by_token: dict[str, asyncio.Future[_Streams]] = {}
        self._connection_tasks: set[asyncio.Task[None]] = set()
        self._watch_task: asyncio.Task[None] | None = None
        self._server: asyncio.Server

    async def start(self, socket_path: Path) -> None:
        with open_socket_address(socket_path) as address:
            self._server = await asyncio.start_unix_server(self._accept_container_connection, address)
        socket_path.chmod(0o600)

    def forward_listening_ports(
        self, worker: WorkerClient, on_change: Callable[[tuple[ForwardedPort, ...]], object]
    ) -> None:
        """Keep a host listener for each port on which a command of `worker` listens, and report them."""
        updates: asyncio.Queue[list[int]] = asyncio.Queue(1)

        def replace_update(ports: list[int]) -> None:
            if updates.full():
                updates.get_nowait()
            updates.put_nowait(ports)

        async def apply_updates() -> None:
            try:
                while True:
                    await self._update_listeners(worker, await updates.get())
                    on_change(
                        tuple(
                            ForwardedPort(port, self._last_host_ports[port])
                            for port in sorted(self._listeners)
                        )
                    )
            finally:
                await self._update_listeners(worker, [])
                on_change(())

        worker.watch_ports(replace_update, on_close=lambda: replace_update([]))
        self._watch_task = asyncio.create_task(apply_updates())

    async def close(self) -> None:
        self._server.close()
        tasks = [*self._connection_tasks, *filter(None, [self._watch_task])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _update_listeners(self, worker: WorkerClient, ports: list[int]) -> None:
        for port in self._listeners.keys() - set(ports):
            self._listeners.pop(port).close()
        for port in ports:
            if port in self._listeners:
                continue
            if len(self._listeners) >= MAX_FORWARDED_PORTS:
                self.failure_reason = (
                    f"port {port} is not forwarded, since the limit is {MAX_FORWARDED_PORTS} ports"
                )
                return
            try:
                self._listeners[port] = await self._open_listener(worker, port)
            except OSError as error:
                self.failure_reason = f"port {port} is not forwarded: {error.strerror}"
                logger.warning("%s", self.failure_reason)

    async def _open_listener(self, worker: WorkerClient, port: int) -> asyncio.Server:
        """Listen on a port that the kernel chooses, so that no container can pose as a service of the host.

        A server that restarts gets its previous host port, if that is still free.
        """

        def accept_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._start_connection_task(
                partial(self._relay_to_container, worker, port, reader, writer), writer
            )

        try:
            listener = await asyncio.start_server(
                accept_connection, _LOOPBACK_ADDRESS, self._last_host_ports.get(port, 0)
            )
        except OSError:
            listener = await asyncio.start_server(accept_connection, _LOOPBACK_ADDRESS, 0)
        self._last_host_ports[port] = listener.sockets[0].getsockname()[1]
        return listener

    def _accept_container_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._start_connection_task(partial(self._handle_container_connection, reader, writer), writer)

    def _start_connection_task(
        self, handle_connection: Callable[[], Coroutine[Any, Any, None]], writer: asyncio.StreamWriter
    ) -> None:
        if len(self._connection_tasks) >= 2 * MAX_CONNECTIONS:  # an inbound connection has two tasks
            self.failure_reason = (
                f"a connection was dropped, since the limit is {MAX_CONNECTIONS} connections"
            )
            writer.close()
            return
        task = asyncio.create_task(handle_connection())
        self._connection_tasks.add(task)
        task.add_done_callback(self._connection_tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _relay_to_container(
        self, worker: WorkerClient, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        peer, local = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
        if not peer or not await asyncio.to_thread(is_peer_current_user, peer, local):
            return
        token = token_hex(16)
        waiter = self._waiters_by_token[token] = asyncio.get_running_loop().create_future()
        try:
            with suppress(SandboxError, TimeoutError):
                async with asyncio.timeout(_HANDSHAKE_TIMEOUT_SECONDS):
                    await worker.open_tunnel(port, TUNNEL_SOCKET_PATH, f"accept {token}\n")
                    container_streams = await waiter
                await _relay_streams((reader, writer), container_streams)
        finally:
            del self._waiters_by_token[token]
            if waiter.done() and not waiter.cancelled():
                waiter.result()[1].close()

    async def _handle_container_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError, ValueError):
            header = await asyncio.wait_for(reader.readline(), _HANDSHAKE_TIMEOUT_SECONDS)
            kind, argument = header.decode().split()
            if kind == "accept" and (waiter := self._waiters_by_token.get(argument)) and not waiter.done():
                waiter.set_result((reader, writer))
                await writer.wait_closed()
            elif kind == "host" and argument in self._host_ports:
                await self._relay_to_host(int(argument), reader, writer)

    async def _relay_to_host(
        self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        for address in (_LOOPBACK_ADDRESS, "::1"):
            try:
                host_streams = await asyncio.open_connection(address, port)
            except OSError:
                continue
            with closing(host_streams[1]):
                await _relay_streams((reader, writer), host_streams)
            return
        self.failure_reason = f"sandbox.host_ports has {port}, but nothing on the host listens on it"


async def _relay_streams(client: _Streams, server: _Streams) -> None:
    """Copy in both directions until both have ended. The end of one is passed on as a half-close."""
    await asyncio.gather(_copy_stream(client[0], server[1]), _copy_stream(server[0], client[1]))


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while chunk := await reader.read(1 << 18):
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()
    except OSError, RuntimeError:  # uvloop raises RuntimeError for a closed connection
        writer.close()
