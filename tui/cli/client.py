"""A blocking gateway client, which spares CLI commands the import time of asyncio."""

import math
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Self

from ...core import launcher
from ...core.errors import MuntinError
from ...core.paths import HomePaths
from ...core.protocol import wire
from ...core.protocol.pushes import Push
from ...core.protocol.wire import GatewayRequest, ResponseFrame
from ..client.errors import GatewayDisconnectedError
from .output import print_stderr

IDLE_CHECK_SECONDS = 2
MAX_SUSPENDED_SECONDS = 6
_CHUNK_BYTES = 1 << 16


class BlockingGatewayClient:
    """One synchronous connection to the gateway. The constructor verifies the gateway's version.

    No call blocks indefinitely on a gateway that is suspended, or that never completes the handshake.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._socket.settimeout(IDLE_CHECK_SECONDS)
        self._read_buffer = bytearray()
        self._buffered_pushes: deque[Push] = deque()
        self._request_count = 0
        try:
            self.hello = wire.decode_hello(self._read_line(launcher.START_TIMEOUT_SECONDS))
            wire.check_version(self.hello)
        except MuntinError:
            connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def send_request[R](
        self, request: GatewayRequest[R], *, warn: bool = True, on_push: Callable[[Push], None] | None = None
    ) -> R:
        """Send `request` and return its result, or raise the gateway's error.

        Pushes that arrive first are passed to `on_push`, or else buffered for `iter_pushes`.
        """
        self._request_count += 1
        unsent_data = memoryview(wire.encode_request(self._request_count, request))
        while unsent_data:
            unsent_data = unsent_data[self._retry_while_running(partial(self._socket.send, unsent_data)) :]
        while not isinstance(frame := wire.decode_frame(self._read_line()), ResponseFrame):
            (on_push or self._buffered_pushes.append)(frame)
        if frame.warning and warn:
            _print_warning_once(frame.warning)
        return wire.decode_result(request, frame)

    def iter_pushes(self) -> Iterator[Push]:
        """Yield every push in order until `GatewayDisconnectedError`.

        `send_request` may be called between pushes.
        """
        while True:
            frame = (
                self._buffered_pushes.popleft()
                if self._buffered_pushes
                else wire.decode_frame(self._read_line())
            )
            if not isinstance(frame, ResponseFrame):
                yield frame

    def _read_line(self, timeout_seconds: float = math.inf) -> bytes:
        search_offset = 0
        while (end_offset := self._read_buffer.find(b"\n", search_offset)) < 0:
            search_offset = len(self._read_buffer)
            chunk = self._retry_while_running(partial(self._socket.recv, _CHUNK_BYTES), timeout_seconds)
            if not chunk or search_offset > wire.MAX_FRAME_BYTES:
                raise GatewayDisconnectedError
            self._read_buffer += chunk
        return self._read_buffer.take_bytes(end_offset + 1)

    def _retry_while_running[T](self, socket_call: Callable[[], T], timeout_seconds: float = math.inf) -> T:
        """Repeat `socket_call` while it times out, for `timeout_seconds`, unless the gateway is suspended."""
        deadline, suspended_seconds = time.monotonic() + timeout_seconds, 0.0
        while time.monotonic() < deadline:
            try:
                return socket_call()
            except ConnectionError:
                raise GatewayDisconnectedError from None
            except TimeoutError:
                pid = _find_suspended_gateway()
            suspended_seconds = suspended_seconds + IDLE_CHECK_SECONDS if pid else 0
            if suspended_seconds >= MAX_SUSPENDED_SECONDS:
                outcome = (
                    "The request may go on when it resumes." if self._request_count else "Nothing was sent."
                )
                raise MuntinError(f"The gateway is suspended. {outcome} Resume it with: kill -CONT {pid}")
        raise MuntinError(
            f"The gateway does not answer after {timeout_seconds:g} seconds. Run: muntin gateway restart"
        )


def _find_suspended_gateway() -> int | None:
    """Return the pid of the gateway if a signal or a debugger has stopped it. Only Linux reports that."""
    pid = launcher.find_gateway_pid(HomePaths.from_env())
    try:
        process_state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
    except OSError:
        return None
    return pid if process_state in (b"T", b"t") else None


@cache
def _print_warning_once(warning: str) -> None:
    print_stderr(f"muntin: {warning}")


def connect_gateway() -> BlockingGatewayClient:
    """Connect to the gateway, starting it if necessary."""
    return BlockingGatewayClient(launcher.connect_or_start(HomePaths.from_env()))


def send_request[R](request: GatewayRequest[R], *, warn: bool = True) -> R:
    """Send `request` on a new connection.

    If `warn` is false, no warning about an invalid config is printed.
    """
    with connect_gateway() as client:
        return client.send_request(request, warn=warn)
