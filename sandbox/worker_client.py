"""The client of a worker process, with the same interface for a container and for the host."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Literal

import msgspec

from .errors import SandboxError, WorkerLostError
from .worker.frames import (
    FAILURE_FRAME,
    REQUEST_ID_MODULUS,
    RESULT_FRAME,
    STDERR_FRAME,
    STDOUT_FRAME,
    WorkerFrameDecoder,
)

WORKER_PACKAGE_PATH = Path(__file__).resolve().parent / "worker"
START_TIMEOUT_SECONDS = 60
KILL_TIMEOUT_SECONDS = 10
_MAX_STDERR_BYTES = 2000

OutputCallback = Callable[[bytes], object]


def build_worker_arguments(package_path: Path) -> list[str]:
    """Build the Python arguments that run the worker package at `package_path`."""
    script = (
        "import sys; sys.path.append(sys.argv[1]); from worker.server import serve_requests; serve_requests()"
    )
    return ["-I", "-S", "-B", "-X", "utf8", "-c", script, str(package_path.parent)]


@dataclass(frozen=True, slots=True)
class WorkerTransport:
    """The byte streams to and from a worker, and the callback that terminates it."""

    label: str  # "podman", "podman rootful" or "host"
    chunks: AsyncIterator[tuple[bool, bytes]]  # (is_stderr, data)
    write: OutputCallback
    terminate: Callable[[], Awaitable[None]]  # terminates the worker and all its descendants
    is_intact: Callable[[], bool] = lambda: True  # false once a file that the worker needs has been deleted


class WorkerSetup(msgspec.Struct, frozen=True):
    """The arguments of a worker's first request."""

    roots: Sequence[str]
    read_only: Sequence[str] = ()
    env: Mapping[str, str] = {}
    programs: Sequence[str] = ()
    mounts: Sequence[Mapping[str, object]] = ()
    limits: Mapping[str, int] = {}
    forwards: Sequence[tuple[int, str, str]] = ()  # the arguments of `PortRelay.forward_port`


class WorkerInfo(msgspec.Struct, frozen=True):
    """A worker's response to `WorkerSetup`."""

    shell: str = "/bin/sh"
    unenforced_limits: tuple[str, ...] = ()  # limits that no cgroup enforces, for which an rlimit is used


class PathInfo(msgspec.Struct, frozen=True):
    path: str  # absolute, with every symlink resolved
    kind: Literal["file", "folder", "missing"]
    size: int


class DirectoryListing(msgspec.Struct, frozen=True):
    names: list[str]
    total: int


@dataclass(slots=True)
class _PendingRequest:
    """A request that was sent to the worker and awaits its response."""

    listeners: Mapping[int, OutputCallback]
    response: asyncio.Future[bytes | SandboxError] = field(default_factory=asyncio.Future)

    async def wait_for_result[T](self, result_type: type[T]) -> T:
        response = await asyncio.shield(self.response)
        if isinstance(response, SandboxError):
            raise response
        try:
            return msgspec.json.decode(response, type=result_type)
        except msgspec.DecodeError, UnicodeDecodeError:
            raise SandboxError(f"The worker's response is not a valid {result_type.__name__}.") from None


class WorkerClient:
    """Sends requests, which may be concurrent, to one worker.

    Once `is_alive` is False every request raises `WorkerLostError`, and the caller should start a new worker.
    """

    def __init__(self, transport: WorkerTransport) -> None:
        self.label = transport.label
        self.info = WorkerInfo()
        self._transport = transport
        self._request_ids = count()
        self._pending_requests: dict[int, _PendingRequest] = {}
        self._disconnect_error: WorkerLostError | None = None
        self._reader_task = asyncio.create_task(self._read_frames())
        self._shutdown_task: asyncio.Future[None] | None = None

    @classmethod
    async def open(cls, transport: WorkerTransport, setup: WorkerSetup) -> WorkerClient:
        worker = cls(transport)
        try:
            async with asyncio.timeout(START_TIMEOUT_SECONDS):
                worker.info = await worker._send_request(WorkerInfo, "setup", **msgspec.to_builtins(setup))
        except BaseException as error:
            await worker.close()
            if isinstance(error, TimeoutError):
                raise SandboxError(
                    f"The worker did not respond within {START_TIMEOUT_SECONDS} seconds."
                ) from None
            raise
        return worker

    @property
    def is_alive(self) -> bool:
        return self._disconnect_error is None

    @property
    def is_intact(self) -> bool:
        return self._transport.is_intact()

    async def close(self) -> None:
        """Terminate the worker and all its commands. Cancelling this call does not cancel the termination."""
        await asyncio.shield(self._begin_shutdown("was closed"))

    def start_process(
        self,
        command: str | Sequence[str],
        working_directory: Path,
        on_output: OutputCallback,
        *,
        on_stderr: OutputCallback | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bool = False,
    ) -> WorkerProcess:
        """Start `command`, a shell command line or an argv.

        If `on_stderr` is None, stderr is merged into stdout.
        """
        request_id, pending_request = self._begin_request(
            "start",
            {STDOUT_FRAME: on_output, STDERR_FRAME: on_stderr or on_output},
            argv=[self.info.shell, "-c", command] if isinstance(command, str) else list(command),
            working_directory=str(working_directory),
            env=dict(env or {}),
            stdin=stdin,
            stderr=on_stderr is not None,
        )
        return WorkerProcess(self, request_id, pending_request)

    def watch_ports(self, on_change: Callable[[list[int]], object], on_close: Callable[[], object]) -> None:
        """Call `on_change` with the TCP ports on which commands listen, and `on_close` at the end."""
        _, pending_request = self._begin_request(
            "watch_ports", {STDOUT_FRAME: lambda data: on_change(msgspec.json.decode(data, type=list[int]))}
        )
        pending_request.response.add_done_callback(lambda _: on_close())

    async def open_tunnel(self, port: int, socket_path: Path, header: str) -> None:
        """Make the worker connect to `port`, and relay to `socket_path` after sending it `header`."""
        await self._send_request(
            type(None), "open_tunnel", port=port, socket_path=str(socket_path), header=header
        )

    async def wait_until_idle(self, timeout_seconds: float) -> bool:
        """Return whether every command and all its descendants have exited within `timeout_seconds`."""
        return await self._send_request(bool, "wait_until_idle", timeout_seconds=timeout_seconds)

    async def resolve_path(self, path: Path) -> PathInfo:
        """Resolve the absolute `path`.

        The other file operations take the resolved path, and follow no symlink.
        """
        return await self._send_request(PathInfo, "resolve_path", path=str(path))

    async def list_directory(self, path: str, skip_count: int, max_count: int) -> DirectoryListing:
        return await self._send_request(
            DirectoryListing, "list_directory", path=path, skip_count=skip_count, max_count=max_count
        )

    async def read_file(self, path: str, max_bytes: int, skip_line_count: int = 0) -> bytes:
        """Read at most `max_bytes` of `path`, capped at `MAX_FILE_BYTES`, after `skip_line_count` lines."""
        chunks: list[bytes] = []
        _, pending_request = self._begin_request(
            "read_file",
            {STDOUT_FRAME: chunks.append},
            path=path,
            skip_line_count=skip_line_count,
            max_bytes=max_bytes,
        )
        await pending_request.wait_for_result(type(None))
        return b"".join(chunks)

    async def write_file(self, path: str, text: str, expected_digest: str | None = None) -> None:
        """Replace the content of `path` with `text`. See `FileOperations.write_file`."""
        await self._send_request(
            type(None), "write_file", path=path, text=text, expected_digest=expected_digest
        )

    async def read_env_files(self, root: str) -> tuple[list[bytes], bool]:
        """Return the content of each `.env` file under `root`, and whether no limit left anything out."""
        contents, is_complete = await self._send_request(tuple[list[str], bool], "read_env_files", root=root)
        return [content.encode("latin-1", "replace") for content in contents], is_complete

    async def wait_for_all_exits(self) -> None:
        """Wait until every command has exited, together with the processes that it left running."""
        await self._send_request(type(None), "wait_for_all_exits")

    async def _send_request[T](self, result_type: type[T], operation: str, **arguments: Any) -> T:
        return await self._begin_request(operation, {}, **arguments)[1].wait_for_result(result_type)

    def _begin_request(
        self, operation: str, listeners: Mapping[int, OutputCallback], **arguments: Any
    ) -> tuple[int, _PendingRequest]:
        if self._disconnect_error:
            raise self._disconnect_error
        request_id = next(self._request_ids) % REQUEST_ID_MODULUS
        pending_request = self._pending_requests[request_id] = _PendingRequest(listeners)
        self._write_message(request_id, operation, **arguments)
        return request_id, pending_request

    def _write_message(self, request_id: int, operation: str, **arguments: Any) -> None:
        if self.is_alive:
            with suppress(RuntimeError):  # the stream is closed, which `_read_frames` reports next
                self._transport.write(
                    json.dumps({"id": request_id, "op": operation, **arguments}).encode() + b"\n"
                )

    async def _read_frames(self) -> None:
        decoder, stderr_tail = WorkerFrameDecoder(), b""
        try:
            async for is_stderr, data in self._transport.chunks:
                if is_stderr:
                    stderr_tail = (stderr_tail + data)[-_MAX_STDERR_BYTES:]
                else:
                    for frame in decoder.decode_frames(data):
                        self._handle_frame(*frame)
        except OSError:
            pass
        except ValueError:
            stderr_tail = b"its worker sent an invalid frame"
        finally:
            reason = stderr_tail.decode(errors="replace").strip().rpartition("\n")[2]
            self._begin_shutdown(f"stopped ({reason})" if reason else "stopped")

    def _handle_frame(self, kind: int, request_id: int, payload: bytes) -> None:
        if not (pending_request := self._pending_requests.get(request_id)):
            return
        if kind in (RESULT_FRAME, FAILURE_FRAME):
            del self._pending_requests[request_id]
            pending_request.response.set_result(
                payload if kind == RESULT_FRAME else SandboxError(payload.decode(errors="replace"))
            )
        elif payload and kind in pending_request.listeners:
            pending_request.listeners[kind](payload)

    def _begin_shutdown(self, reason: str) -> asyncio.Future[None]:
        if not self._shutdown_task:
            subject = "worker" if self.label == "host" else "container"
            self._disconnect_error = WorkerLostError(f"The {subject} {reason}.")
            while self._pending_requests:
                self._pending_requests.popitem()[1].response.set_result(self._disconnect_error)
            self._shutdown_task = asyncio.ensure_future(self._terminate_transport())
        return self._shutdown_task

    async def _terminate_transport(self) -> None:
        try:
            await self._transport.terminate()
        finally:
            self._reader_task.cancel()
            await asyncio.wait([self._reader_task])


class WorkerProcess:
    """A command that runs until it exits, is killed, or its worker terminates."""

    def __init__(self, worker: WorkerClient, request_id: int, pending_request: _PendingRequest) -> None:
        self._worker = worker
        self._request_id = request_id
        self._pending_request = pending_request

    @property
    def is_running(self) -> bool:
        return not self._pending_request.response.done()

    async def wait_for_exit_code(self) -> int:
        """Wait for all output, then return the exit code, which is negative for a signal.

        Cancelling this call does not stop the command.
        """
        return await self._pending_request.wait_for_result(int)

    async def wait_until_finished(self, timeout_seconds: float | None) -> None:
        """Wait until the command has exited, for at most `timeout_seconds`."""
        await asyncio.wait([self._pending_request.response], timeout=timeout_seconds)

    def write_stdin(self, text: str | None) -> None:
        """Write `text` to the command's stdin. None closes stdin."""
        self._worker._write_message(self._request_id, "type", text=text)

    async def kill(self) -> None:
        """Kill the command and its descendants, and wait until they have exited.

        If they are still running after `KILL_TIMEOUT_SECONDS`, the worker is closed.
        """
        self._worker._write_message(self._request_id, "kill")
        await self.wait_until_finished(KILL_TIMEOUT_SECONDS)
        if self.is_running:
            await self._worker.close()
