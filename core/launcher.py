"""Find, start and stop a home's gateway. Clients import this module, so its imports must stay fast."""

import fcntl
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
lazy import subprocess
lazy import threading

from .errors import MuntinError
from .paths import HomePaths, ensure_private_directory
from .systemd import try_start_unit

GATEWAY_COMMAND = (sys.executable, "-P", "-m", "muntin.core.gateway")
EXIT_ALREADY_RUNNING = 75  # the exit status of a gateway that cannot acquire the lock
START_TIMEOUT_SECONDS = 30
STOP_TIMEOUT_SECONDS = 15
_MAX_SOCKET_PATH_BYTES = 100
_POLL_INTERVAL_SECONDS = 0.005


@contextmanager
def open_socket_address(path: Path) -> Iterator[str]:
    """Yield an address for `path` that fits the length limit of a Unix socket, however long `path` is."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
        yield str(path)
        return
    directory_fd = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{directory_fd}/{path.name}"
    finally:
        os.close(directory_fd)


def try_connect(home: HomePaths) -> socket.socket | None:
    """Connect to the gateway of `home`, or return None if it is not running."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        with open_socket_address(home.socket_path) as address:
            connection.connect(address)
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            return None
        raise MuntinError(f"Cannot connect to {home.socket_path}: {error.strerror}.") from None
    return connection


def connect_or_start(home: HomePaths) -> socket.socket:
    """Connect to the gateway of `home`, starting it if necessary. The first frame received is `Hello`."""
    return try_connect(home) or _start_gateway(home)


def _start_gateway(home: HomePaths) -> socket.socket:
    env = os.environ | (
        {"MUNTIN_HOME": str(home.state_directory)} if home.config_directory == home.state_directory else {}
    )
    is_started_by_systemd = try_start_unit(home)
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    process = None
    while not (connection := try_connect(home)):
        if time.monotonic() > deadline:
            raise MuntinError(
                f"The gateway does not answer after {START_TIMEOUT_SECONDS} seconds. "
                f"See {home.log_file}, or run: muntin gateway restart"
            )
        exit_status = process.poll() if process else EXIT_ALREADY_RUNNING
        if exit_status not in (None, EXIT_ALREADY_RUNNING):
            reason = home.log_file.read_text("utf-8", "replace").rstrip().rpartition("\n")[2]
            raise MuntinError(f"The gateway could not start: {reason} (see {home.log_file})")
        if exit_status == EXIT_ALREADY_RUNNING and not (is_started_by_systemd or find_gateway_pid(home)):
            try:
                ensure_private_directory(home.run_directory)
                log_fd = os.open(home.log_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            except OSError as error:
                raise MuntinError(f"Cannot write to {error.filename}: {error.strerror}.") from None
            process = subprocess.Popen(
                (*GATEWAY_COMMAND, "--on-demand"),
                stdin=subprocess.DEVNULL,
                stdout=log_fd,
                stderr=log_fd,
                env=env,
                cwd="/",
                start_new_session=True,
            )
            os.close(log_fd)
        time.sleep(_POLL_INTERVAL_SECONDS)
    if process:
        # The gateway outlives this call. Reap it when it exits, or it stays a zombie while the client runs.
        threading.Thread(target=process.wait, daemon=True).start()
    return connection


def find_gateway_pid(home: HomePaths) -> int | None:
    """Return the pid of the process that holds the lock of `home`, or None."""
    with suppress(FileNotFoundError), home.lock_file.open() as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(lock_file.read() or 0) or None
    return None


def stop_gateway(home: HomePaths) -> bool:
    """Stop the gateway of `home`, of any version, and wait until it exits.

    Return False if none was running.
    """
    pid = find_gateway_pid(home)
    if pid is None:
        return False
    for stop_signal in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.kill(pid, stop_signal)
            os.kill(pid, signal.SIGCONT)  # a suspended process handles no SIGTERM
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            if find_gateway_pid(home) != pid:
                return True
            time.sleep(_POLL_INTERVAL_SECONDS)
    raise MuntinError(f"The gateway (process {pid}) is still running after SIGTERM and SIGKILL.")
