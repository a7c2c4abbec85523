"""Find and read the `.env` files under a directory, so that the gateway can mask their secrets."""

from __future__ import annotations

import os
import re
import stat
import time
from contextlib import suppress
from itertools import islice

MAX_SCANNED_DIRECTORIES = 100_000
NEAR_DIRECTORY_COUNT = 5000  # the nearest to the root, which every search scans
_FULL_SCAN_INTERVAL_SECONDS = 60
MAX_ENV_FILE_BYTES = 1 << 18
MAX_TOTAL_BYTES = 1 << 21  # fits in one frame, even if JSON escapes every byte
SEARCH_LIMIT_TEXT = (
    f"the search ends at {MAX_SCANNED_DIRECTORIES:,} directories, {MAX_ENV_FILE_BYTES >> 10} KB of one file "
    f"and {MAX_TOTAL_BYTES >> 20} MB in total"
)
_TIMESTAMP_GRANULARITY_NS = 20_000_000
_ENV_FILE_PATTERN = re.compile(r"(?is)\.env([._-].*)?|\.envrc(\..*)?|.+\.env|\.dev\.vars|\.flaskenv")
_TEMPLATE_PATTERN = re.compile(r"(?i)(^|[._-])(example|sample|template|tpl|dist)($|[._-])")
_SKIPPED_DIRECTORY_NAMES = frozenset(
    (".git", ".venv", ".tox", ".next", ".mypy_cache", "venv", "node_modules", "__pycache__", "target")
)
_listing_cache: dict[str, tuple[int, list[str], list[str]]] = {}
_full_scans: dict[str, tuple[float, list[str], bool]] = {}  # by root: the time, and `_find_paths`'s result


def is_env_file_name(name: str) -> bool:
    return bool(_ENV_FILE_PATTERN.fullmatch(name)) and not _TEMPLATE_PATTERN.search(name)


def read_env_files(root: str) -> tuple[list[str], bool]:
    """Return the content of each `.env` file under `root`, and whether no limit left anything out.

    The nearest file comes first, with one character per byte. A new file beyond `NEAR_DIRECTORY_COUNT`
    directories is found within `_FULL_SCAN_INTERVAL_SECONDS`.
    """
    paths, is_complete = _find_paths(root, NEAR_DIRECTORY_COUNT)
    if not is_complete:
        if root not in _full_scans or time.monotonic() - _full_scans[root][0] > _FULL_SCAN_INTERVAL_SECONDS:
            _full_scans[root] = (time.monotonic(), *_find_paths(root, MAX_SCANNED_DIRECTORIES))
        _, all_paths, is_complete = _full_scans[root]
        paths = list(dict.fromkeys(paths + all_paths))
    contents, remaining_bytes = [], MAX_TOTAL_BYTES
    for path in paths:
        with suppress(OSError):
            if stat.S_ISREG(os.stat(path).st_mode):  # noqa: PTH116
                with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                    contents.append(file.read(min(MAX_ENV_FILE_BYTES, remaining_bytes)).decode("latin-1"))
                    is_complete = is_complete and not file.read(1)
                remaining_bytes -= len(contents[-1])
    return contents, is_complete


def _find_paths(root: str, max_directory_count: int) -> tuple[list[str], bool]:
    """Return the `.env` files in the nearest `max_directory_count` directories, and whether that is all."""
    directories, paths = [root], []
    for directory in islice(directories, max_directory_count):
        with suppress(OSError):
            subdirectories, env_paths = _list_directory(directory)
            directories += subdirectories
            paths += env_paths
    return paths, len(directories) <= max_directory_count


def _list_directory(directory: str) -> tuple[list[str], list[str]]:
    """Return the subdirectories and `.env` files of `directory`, from a cache if it has not changed."""
    changed_at_ns = os.stat(directory).st_ctime_ns  # noqa: PTH116 - a Path for each directory is slow
    cached = _listing_cache.get(directory)
    if cached and cached[0] == changed_at_ns:
        return cached[1:]
    is_stable = time.time_ns() - changed_at_ns > _TIMESTAMP_GRANULARITY_NS
    subdirectories, env_paths = [], []
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in _SKIPPED_DIRECTORY_NAMES:
                    subdirectories.append(entry.path)
            elif is_env_file_name(entry.name):
                env_paths.append(entry.path)
    subdirectories.sort()
    env_paths.sort()
    if is_stable:
        _listing_cache[directory] = (changed_at_ns, subdirectories, env_paths)
    return subdirectories, env_paths
