"""Run a gateway in the foreground. The socket listens before the slow imports, so clients connect sooner."""

import fcntl
import logging
import os
import socket
import sys
from contextlib import suppress
from typing import TextIO
lazy from logging.handlers import RotatingFileHandler

from ..errors import MuntinError
from ..launcher import EXIT_ALREADY_RUNNING, GATEWAY_COMMAND, find_gateway_pid, open_socket_address
from ..paths import HomePaths, ensure_private_directory
lazy from .process import run_gateway

MAX_LOG_BYTES = 5_000_000


def acquire_lock(home: HomePaths) -> TextIO | None:
    """Lock `home` until the returned file is closed. Return None if another process holds the lock."""
    ensure_private_directory(home.run_directory).chmod(0o700)
    lock_file = home.lock_file.open("a+")
    try:
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock_file.close()
        return None
    lock_file.truncate(0)
    print(os.getpid(), file=lock_file, flush=True)
    return lock_file


def _wait_for_previous_gateway(home: HomePaths) -> None:
    """Block until a gateway whose lock file was deleted has exited, so that two never share a database."""
    with suppress(OSError):  # a network file system may not support locks on directories
        fcntl.flock(os.open(home.state_directory, os.O_RDONLY), fcntl.LOCK_EX)


def create_listener(home: HomePaths) -> socket.socket:
    """Listen on `home.socket_path`. The caller must hold the lock: any existing socket is replaced."""
    home.socket_path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with open_socket_address(home.socket_path) as address:
        listener.bind(address)
    home.socket_path.chmod(0o600)
    listener.listen(128)
    return listener


def _strip_expected_traceback(record: logging.LogRecord) -> bool:
    """Reduce a `MuntinError` in `record` to one line, so that a logged traceback always indicates a bug."""
    if record.exc_info and isinstance(error := record.exc_info[1], MuntinError):
        record.msg, record.args, record.exc_info = f"{record.getMessage()}: {error}", None, None
    return True


def _configure_logging(home: HomePaths) -> None:
    handlers: list[logging.Handler] = [RotatingFileHandler(home.log_file, "a", MAX_LOG_BYTES, 1, "utf-8")]
    if sys.stderr.isatty():
        handlers.append(logging.StreamHandler())
    for handler in handlers:
        handler.addFilter(_strip_expected_traceback)
    logging.raiseExceptions = False  # a full disk is reported elsewhere
    logging.basicConfig(handlers=handlers, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    # Libraries stay at WARNING: at lower levels, some of them log URLs that contain tokens.
    logging.getLogger("muntin").setLevel(logging.INFO)


def main() -> int:
    os.umask(0o077)
    home = HomePaths.from_env()
    try:
        lock_file = acquire_lock(home)
        if lock_file is None:
            print(
                f"A gateway already runs for {home.state_directory} (process {find_gateway_pid(home)}).",
                file=sys.stderr,
            )
            return EXIT_ALREADY_RUNNING if "--on-demand" in sys.argv else 1
        _wait_for_previous_gateway(home)
        listener = create_listener(home)
        _configure_logging(home)
        if not run_gateway(home, listener) and home.database_file.exists():
            os.execv(sys.executable, [*GATEWAY_COMMAND, *sys.argv[1:]])
    except (MuntinError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    # Skip interpreter shutdown: the lock must be held until the process ends, and a thread that is blocked
    # in a keyring call must not delay the exit.
    logging.shutdown()
    os._exit(0)


if __name__ == "__main__":
    sys.exit(main())
