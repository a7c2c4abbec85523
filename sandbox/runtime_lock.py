"""The lifetime of a Podman service's runtime directory.

A runtime directory exists only while a process holds a `flock` on it. The lock keeps systemd-tmpfiles from
cleaning the directory, and a directory without a holder is deleted, with its containers, at the next start.
"""

import fcntl
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from .errors import SandboxError
from .orphan_cleanup import kill_conmon_processes, kill_pause_process

_LOCK_MARKER_NAME = "uses-flock"  # absent in the directories of 0.1.0, which takes no lock


def lock_runtime_directory(directory: Path) -> int:
    """Create `directory` in a parent private to this user, and return a descriptor that holds its lock."""
    directory.parent.mkdir(mode=0o700, exist_ok=True)
    stat_result = directory.parent.lstat()
    if (
        not stat.S_ISDIR(stat_result.st_mode)
        or stat_result.st_uid != os.geteuid()
        or stat_result.st_mode & 0o066
    ):
        raise SandboxError(
            f"{directory.parent} is not a directory private to this user. Remove it, and try again."
        )
    for sibling in directory.parent.glob("*/"):
        # Podman's cleanup of a container can recreate a part of a deleted directory, with neither file.
        if (sibling / _LOCK_MARKER_NAME).exists() or not (sibling / "containers.conf").exists():
            with suppress(OSError):
                _remove_if_unlocked(sibling)
    while True:
        directory.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            directory_fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(directory_fd, fcntl.LOCK_SH)
                # This fails if another process deleted the directory before the lock was granted.
                os.close(os.open(_LOCK_MARKER_NAME, os.O_CREAT | os.O_WRONLY, 0o600, dir_fd=directory_fd))
            except BaseException:
                os.close(directory_fd)
                raise
            return directory_fd


def release_runtime_directory(directory: Path, directory_fd: int) -> None:
    """Release the lock `directory_fd`, then delete `directory` and kill the processes that use it."""
    os.close(directory_fd)
    with suppress(OSError):
        _remove_if_unlocked(directory)


def _remove_if_unlocked(directory: Path) -> None:
    directory_fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(directory_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(directory_fd), directory.stat()):
            kill_conmon_processes(directory)
            kill_pause_process(directory)
            shutil.rmtree(directory, ignore_errors=True)
    finally:
        os.close(directory_fd)
