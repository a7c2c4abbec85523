"""Supervise one running command in the worker."""

from __future__ import annotations

import os
import select
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from .frames import STDERR_FRAME, STDOUT_FRAME
from .subreaper import run_subreaper

_READ_CHUNK_BYTES = 1 << 16
_MAX_PIPE_BYTES = 1 << 20


class SupervisedCommand:
    """A command that runs under its own subreaper process."""

    def __init__(
        self,
        argv: list[str],
        working_directory: str,
        env: dict[str, str],
        limits: dict[int, int],
        stdin: bool,
        stderr: bool,
    ) -> None:
        """Start `argv` in `working_directory`.

        If `stdin` is true, `write_stdin` can write to it; otherwise it reads /dev/null. If `stderr` is
        false, stderr is merged into stdout.
        """
        self._control_socket, child_control = socket.socketpair()
        self._stdin_queue: SimpleQueue[str | None] = SimpleQueue()
        self._is_killed = False
        # Not a closed pipe, which programs such as ripgrep would read instead of the working directory.
        stdin_read_fd, self._stdin_fd = (
            os.pipe() if stdin else (os.open(os.devnull, os.O_RDONLY), os.open(os.devnull, os.O_WRONLY))
        )
        pipes = {kind: os.pipe() for kind in ((STDOUT_FRAME, STDERR_FRAME) if stderr else (STDOUT_FRAME,))}
        self._frame_kind_by_fd = {read_fd: kind for kind, (read_fd, _) in pipes.items()}
        child_fds = [
            stdin_read_fd,
            pipes[STDOUT_FRAME][1],
            pipes.get(STDERR_FRAME, pipes[STDOUT_FRAME])[1],
            child_control.detach(),
        ]
        try:
            if os.fork() == 0:
                run_subreaper(argv, working_directory, env, limits, child_fds)
        except OSError:
            for fd in (self._stdin_fd, *self._frame_kind_by_fd):
                os.close(fd)
            raise
        finally:
            for fd in set(child_fds):
                os.close(fd)
        if stdin:
            threading.Thread(target=self._forward_stdin, daemon=True).start()
        else:
            os.close(self._stdin_fd)

    def write_stdin(self, text: str | None) -> None:
        """Queue `text` for the command's stdin. None closes stdin."""
        self._stdin_queue.put(text)

    def kill(self) -> None:
        self._is_killed = True
        with suppress(OSError):
            self._control_socket.shutdown(socket.SHUT_WR)

    def forward_until_exit(
        self, on_output: Callable[[int, bytes], None], on_exit: Callable[[int], None]
    ) -> None:
        """Pass the command's output to `on_output`, then its exit code to `on_exit`.

        Return after all its descendants have exited too.
        """
        self._forward_output(on_output)
        exit_code = int(self._control_socket.recv(16) or -signal.SIGKILL)
        if self._is_killed:
            self._control_socket.recv(1)
        for fd, kind in self._frame_kind_by_fd.items():
            # A background child may hold the pipe open, so read what is buffered without blocking.
            os.set_blocking(fd, False)
            with suppress(BlockingIOError):
                on_output(kind, os.read(fd, _MAX_PIPE_BYTES))
        self.write_stdin(None)
        on_exit(exit_code)
        self._forward_output(lambda kind, data: None)
        for fd in self._frame_kind_by_fd:
            os.close(fd)
        self._control_socket.close()

    def _forward_output(self, on_output: Callable[[int, bytes], None]) -> None:
        """Pass output to `on_output` until the subreaper's control socket is readable."""
        poller = select.poll()
        for fd in (self._control_socket.fileno(), *self._frame_kind_by_fd):
            poller.register(fd, select.POLLIN)
        while True:
            for fd, _ in poller.poll():
                if fd not in self._frame_kind_by_fd:
                    return
                if data := os.read(fd, _READ_CHUNK_BYTES):
                    on_output(self._frame_kind_by_fd[fd], data)
                else:
                    poller.unregister(fd)

    def _forward_stdin(self) -> None:
        with suppress(BrokenPipeError), os.fdopen(self._stdin_fd, "wb") as stdin:
            for text in iter(self._stdin_queue.get, None):
                stdin.write(text.encode(errors="replace"))
                stdin.flush()
