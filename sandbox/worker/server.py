"""Serve requests from stdin until it closes, which terminates every command that the worker started."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from . import container
from .command import SupervisedCommand
from .files import FileOperations
from .frames import FAILURE_FRAME, RESULT_FRAME, STDOUT_FRAME, pack_frame
from .ports import PortRelay
from .subreaper import PR_SET_DUMPABLE, PR_SET_NAME, prctl


class WorkerServer:
    """Dispatches requests to commands and file operations, and writes response frames to stdout."""

    def __init__(self) -> None:
        self._send_lock = threading.Lock()
        self._exit_waiter_lock = threading.Lock()
        self._exit_waiter_ids: list[int] = []
        self._files = FileOperations([], [])
        self._limits: dict[int, int] = {}
        self._commands: dict[int, SupervisedCommand] = {}
        self._ports = PortRelay()
        self._command_ended = threading.Condition()

    def handle_request(self, id: int, op: str, **arguments: Any) -> None:
        if op == "start":
            self._start_command(id, **arguments)
        elif op == "wait_for_all_exits":
            self._notify_exit_waiters(id)
        elif op == "type":
            if command := self._commands.get(id):
                command.write_stdin(arguments["text"])
        elif op == "kill":
            if command := self._commands.get(id):
                command.kill()
        elif op == "wait_until_idle":
            wait = partial(self._wait_until_idle, **arguments)
            threading.Thread(target=self._run_operation, args=(id, wait), daemon=True).start()
        elif op == "setup":
            self._run_operation(id, partial(self._apply_setup, **arguments))
        elif op == "watch_ports":
            self._ports.watch_ports(
                lambda: bool(self._commands),
                lambda ports: self.send_frame(STDOUT_FRAME, id, json.dumps(ports).encode()),
            )
        else:  # these operations run in a thread, so that a slow disk or server never delays a kill
            operation = partial(getattr(self._ports if op == "open_tunnel" else self._files, op), **arguments)
            threading.Thread(target=self._run_operation, args=(id, operation), daemon=True).start()

    def _apply_setup(
        self,
        roots: list[str],
        read_only: list[str],
        env: dict[str, str],
        programs: list[str],
        mounts: list[dict[str, Any]],
        limits: dict[str, int],
        forwards: list[tuple[int, str, str]],
    ) -> dict[str, Any]:
        container.verify_mounts(mounts)
        for port, socket_path, header in forwards:
            self._ports.forward_port(port, socket_path, header)
        fallback_rlimits = container.select_fallback_rlimits(limits)
        self._limits = dict(fallback_rlimits.values())
        self._files = FileOperations(roots, read_only)
        os.environ.update(env, PATH=os.pathsep.join(dict.fromkeys([*programs, *os.get_exec_path()])))
        shell = next((path for path in ("/bin/bash", "/usr/bin/bash") if os.access(path, os.X_OK)), "/bin/sh")
        return {"shell": shell, "unenforced_limits": list(fallback_rlimits)}

    def _start_command(self, request_id: int, **arguments: Any) -> None:
        command = self._commands[request_id] = SupervisedCommand(limits=self._limits, **arguments)
        self._ports.notify_command_started()

        def forward_command_output() -> None:
            command.forward_until_exit(
                lambda kind, data: self.send_frame(kind, request_id, data),
                partial(self._send_result, request_id),
            )
            with self._command_ended:
                del self._commands[request_id]
                self._command_ended.notify_all()
            self._notify_exit_waiters()

        try:
            threading.Thread(target=forward_command_output, daemon=True).start()
        except RuntimeError:
            self._commands.pop(request_id).kill()
            raise

    def _wait_until_idle(self, timeout_seconds: float) -> bool:
        with self._command_ended:
            return self._command_ended.wait_for(lambda: not self._commands, timeout_seconds)

    def _run_operation(self, request_id: int, operation: Callable[[], object]) -> None:
        try:
            result = operation()
        except (OSError, ValueError, OverflowError) as error:
            self.send_failure(request_id, error)
            return
        if isinstance(result, bytes):
            self.send_frame(STDOUT_FRAME, request_id, result)
            result = None
        self._send_result(request_id, result)

    def _notify_exit_waiters(self, *new_request_ids: int) -> None:
        """Add `new_request_ids` to the waiters, and answer all of them if no command has a process left."""
        with self._exit_waiter_lock:
            self._exit_waiter_ids += new_request_ids
            while self._exit_waiter_ids and not self._commands:
                self._send_result(self._exit_waiter_ids.pop(), None)

    def _send_result(self, request_id: int, result: object) -> None:
        self.send_frame(
            RESULT_FRAME, request_id, json.dumps(result, ensure_ascii=False).encode(errors="replace")
        )

    def send_failure(self, request_id: int, error: Exception) -> None:
        self.send_frame(
            FAILURE_FRAME, request_id, str(getattr(error, "strerror", None) or error).encode(errors="replace")
        )

    def send_frame(self, kind: int, request_id: int, payload: bytes) -> None:
        frame = memoryview(pack_frame(kind, request_id, payload))
        with self._send_lock, suppress(BrokenPipeError, ConnectionResetError):
            while frame:
                frame = frame[os.write(1, frame) :]


def serve_requests() -> NoReturn:
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # prevents a command from opening this stdout and forging responses
    prctl(PR_SET_NAME, b"muntin-worker", 0, 0, 0)  # prevents `pkill python` from matching the subreapers
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps exited children
    threading.stack_size(1 << 18)
    os.umask(0o022)
    worker = WorkerServer()
    with suppress(ConnectionResetError):
        while (line := sys.stdin.buffer.readline()).endswith(b"\n"):
            request = json.loads(line)
            try:
                worker.handle_request(**request)
            except (OSError, RuntimeError) as error:  # the process or descriptor limit is reached
                worker.send_failure(request["id"], error)
    os._exit(0)
