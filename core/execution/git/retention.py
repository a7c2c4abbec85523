"""Deletion of the stored git files that nothing needs any more."""

import json
import os
import shutil
import time
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

QUARANTINE_RETENTION_SECONDS = 30 * 86_400
MIRROR_RETENTION_SECONDS = 7 * 86_400  # the repository may be on a disk that is only unmounted


def prune_storage(storage_directory: Path, open_directories: Container[Path]) -> None:
    """Delete old quarantined files, and the mirrors of deleted directories, except `open_directories`."""
    now = time.time()
    for path in storage_directory.glob("quarantine/*"):
        with suppress(OSError):
            if now - path.lstat().st_mtime > QUARANTINE_RETENTION_SECONDS:
                path.unlink()
    for path in storage_directory.glob("shadows/*/state.json"):
        with suppress(OSError, ValueError, KeyError):
            if (
                path.parent not in open_directories
                and now - path.stat().st_mtime > MIRROR_RETENTION_SECONDS
                and not os.path.lexists(json.loads(path.read_bytes())["host_path"])
            ):
                shutil.rmtree(path.parent)
    for path in storage_directory.glob("audit/*"):
        with suppress(OSError):  # it is not empty if a crash left a baseline
            if path not in open_directories:
                path.rmdir()
    for path in storage_directory.glob("settings/*"):  # those that an earlier gateway process left
        if not path.name.startswith(f"{os.getpid()}-"):
            shutil.rmtree(path, ignore_errors=True)
