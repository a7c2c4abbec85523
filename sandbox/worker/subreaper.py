"""One subreaper process per command, which adopts the command's descendants and can kill them all.

A process group would miss children that call setsid or double-fork. No descendant can escape a subreaper.
"""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

TERMINATION_GRACE_SECONDS = 0.5
SPAWN_FAILED_EXIT_CODE = 127
TEMPORARY_HOME_PREFIX = "/tmp/muntin-home-"
HOME_SKELETON_PATH = Path("/etc/muntin/home")
PR_SET_DUMPABLE, PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 4, 15, 36
prctl = ctypes.CDLL(None).prctl
_TERMINATION_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_CONTROL_FD = 3


def run_subreaper(
    argv: list[str], working_directory: str, env: dict[str, str], limits: dict[int, int], fds: list[int]
) -> NoReturn:
    """Run `argv` with this process as its subreaper. `fds` are stdin, stdout, stderr and a control socket.

    The exit code is sent on the socket, which stays open until the last descendant has exited. When the peer
    shuts the socket down or exits, every descendant is killed.

    A HOME in `env` that starts with `TEMPORARY_HOME_PREFIX` exists only until the last descendant has exited.
    """
    temporary_home = env["HOME"] if env.get("HOME", "").startswith(TEMPORARY_HOME_PREFIX) else None
    try:
        for target_fd, fd in enumerate(fds):
            os.dup2(fd, target_fd, inheritable=target_fd != _CONTROL_FD)
        os.closerange(_CONTROL_FD + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)  # noqa: PTH208
        control_socket = socket.socket(fileno=_CONTROL_FD)
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for signal_number in _TERMINATION_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)
        try:
            spawned = threading.Event()
            threading.Thread(target=_kill_on_request, args=(control_socket, spawned)).start()
            if temporary_home:
                _create_home(temporary_home)
            command_pid = _spawn_command(argv, working_directory, env, limits)
            spawned.set()
        except (OSError, ValueError, RuntimeError) as error:
            os.write(2, f"Cannot start {argv[0]}: {error}\n".encode(errors="replace"))
            control_socket.send(b"%d" % SPAWN_FAILED_EXIT_CODE)
        else:
            os.closerange(0, _CONTROL_FD)
            _reap_children(command_pid, control_socket, temporary_home)
    finally:
        os._exit(0)


def _spawn_command(
    argv: list[str], working_directory: str, env: dict[str, str], limits: dict[int, int]
) -> int:
    os.chdir(working_directory)
    for resource_id, limit_value in limits.items():
        with suppress(ValueError):  # the current hard limit is lower
            resource.setrlimit(resource_id, (limit_value, limit_value))
    os.environ.update(env, PWD=working_directory)
    reset_signals = (*_TERMINATION_SIGNALS, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ)
    return os.posix_spawnp(argv[0], argv, os.environ, setpgroup=0, setsigdef=reset_signals)


def _create_home(directory: str) -> None:
    Path(directory).mkdir(mode=0o700)
    for source in filter(Path.is_file, HOME_SKELETON_PATH.rglob("*")):
        target = directory / source.relative_to(HOME_SKELETON_PATH)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(source.read_bytes())


def _delete_home(directory: str) -> None:
    import shutil

    shutil.rmtree(directory, ignore_errors=True)


def _reap_children(command_pid: int, control_socket: socket.socket, temporary_home: str | None) -> None:
    with suppress(ChildProcessError):
        while True:
            pid, wait_status = os.wait()
            if pid == command_pid:
                if temporary_home and not _list_descendants():  # before the next command can start
                    _delete_home(temporary_home)
                with suppress(OSError):
                    control_socket.send(b"%d" % os.waitstatus_to_exitcode(wait_status))
    if temporary_home:
        _delete_home(temporary_home)


def _kill_on_request(control_socket: socket.socket, spawned: threading.Event) -> None:
    with suppress(OSError):
        control_socket.recv(1)
    spawned.wait()
    signal_number, delay_seconds = signal.SIGTERM, TERMINATION_GRACE_SECONDS
    while True:  # runs until `_reap_children` has no child left and the process exits
        for pid in _list_descendants():
            with suppress(OSError):
                os.kill(pid, signal_number)
        time.sleep(delay_seconds)
        signal_number, delay_seconds = signal.SIGKILL, 0.02


def _list_descendants() -> list[int]:
    children_by_parent: dict[int, list[int]] = {}
    for process_directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            parent_pid = (process_directory / "stat").read_bytes().rpartition(b")")[2].split()[1]
            children_by_parent.setdefault(int(parent_pid), []).append(int(process_directory.name))
    pids = [os.getpid()]
    for pid in pids:
        pids += children_by_parent.pop(pid, ())
    return pids[1:]
