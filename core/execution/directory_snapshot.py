"""Snapshots of a directory tree's metadata.

A sandbox can write the tree, so a scan runs no program and follows no symlink.
"""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

lazy from pathspec import GitIgnoreSpec
lazy from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from ...sandbox.worker.files import open_directory
from ..boxes.workspace import read_confined_text

CTIME_RESOLUTION_NS = 10_000_000  # the kernel takes ctime from a clock that lags by up to one tick
_MAX_DEPTH = 64
_MAX_PATTERN_WILDCARDS = 3
_MAX_IGNORE_FILE_BYTES = 100_000
_DIRECTORY_OPEN_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_OMITTED_NAMES = frozenset({".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})
_DEPENDENCY_DIRECTORY_NAMES = frozenset({"node_modules", ".venv"})

type _IgnoreRules = tuple[tuple[str, GitIgnoreSpec], ...]  # each with its directory's prefix, innermost first


class EntryLimitError(Exception):
    """The tree has more entries than the scan's `max_entry_count`."""


@dataclass(slots=True, frozen=True)
class DirectoryListing:
    """The entries of one directory, by their paths relative to the tree's root.

    An ignored directory is not entered. It is one entry of `files`, whose path ends with a slash.
    """

    files: dict[str, tuple[int, int]]  # the ctime and size of each
    subdirectories: list[str]
    ignore_spec: GitIgnoreSpec | None
    ctime_ns: int
    started_at_ns: int
    ended_at_ns: int

    def is_valid_at(self, time_ns: int) -> bool:
        """Return whether the listing reflects no creation or deletion after `time_ns`."""
        return self.ended_at_ns <= time_ns or self.ctime_ns < time_ns - CTIME_RESOLUTION_NS


type DirectorySnapshot = dict[str, DirectoryListing]  # by path with a trailing slash; the root is ""


def scan_directory(
    root: Path, max_entry_count: int, previous: DirectorySnapshot, stale_subtrees: set[str] | None = None
) -> DirectorySnapshot:
    """Snapshot `root`, omitting unreadable entries. Raise `EntryLimitError` past `max_entry_count`.

    A directory that is unchanged since `previous` costs one stat. Its names are then current, but the
    ctimes and sizes of its files are those of `previous`. If `stale_subtrees` is given, every other subtree
    in `previous` is known to be unchanged, and costs no system call.
    """
    snapshot: DirectorySnapshot = {}
    entry_count = 0

    def add_listing(prefix: str, listing: DirectoryListing) -> None:
        nonlocal entry_count
        snapshot[prefix] = listing
        entry_count += len(listing.files) + len(listing.subdirectories)
        if entry_count > max_entry_count:
            raise EntryLimitError

    def copy_subtree(prefix: str) -> None:
        if listing := previous.get(prefix):
            add_listing(prefix, listing)
            for path in listing.subdirectories:
                copy_subtree(path)

    def scan_subtree(parent_fd: int, name: str, prefix: str, ignore_rules: _IgnoreRules) -> None:
        directory_fd = os.open(name, _DIRECTORY_OPEN_FLAGS, dir_fd=parent_fd)
        try:
            listing = previous.get(prefix)
            if not (
                listing
                and listing.ctime_ns == os.fstat(directory_fd).st_ctime_ns
                and listing.is_valid_at(listing.started_at_ns)
            ):
                listing = _list_directory(root, directory_fd, prefix, ignore_rules)
            add_listing(prefix, listing)
            if listing.ignore_spec:
                ignore_rules = ((prefix, listing.ignore_spec), *ignore_rules)
            for path in listing.subdirectories:
                if stale_subtrees is not None and path not in stale_subtrees and path in previous:
                    copy_subtree(path)
                    continue
                with suppress(OSError):
                    scan_subtree(directory_fd, path[len(prefix) : -1], path, ignore_rules)
        finally:
            os.close(directory_fd)

    with suppress(OSError), open_directory(Path(os.path.realpath(root.parent))) as parent_fd:
        scan_subtree(parent_fd, root.name, "", ())
    return snapshot


def _list_directory(
    root: Path, directory_fd: int, prefix: str, ignore_rules: _IgnoreRules
) -> DirectoryListing:
    started_at_ns = time.time_ns()
    with os.scandir(directory_fd) as iterator:
        entries = [entry for entry in iterator if entry.name not in _OMITTED_NAMES]
    ignore_spec = None
    if any(entry.name == ".gitignore" for entry in entries):
        ignore_spec = _read_ignore_file(root, f"{prefix}.gitignore")
        ignore_rules = ((prefix, ignore_spec), *ignore_rules)
    files: dict[str, tuple[int, int]] = {}
    subdirectories: list[str] = []
    for entry in entries:
        with suppress(OSError):
            path = prefix + entry.name
            if entry.is_dir(follow_symlinks=False):
                path += "/"
                if not _should_skip_directory(entry.name, path, ignore_rules):
                    subdirectories.append(path)
                    continue
            stat_result = entry.stat(follow_symlinks=False)
            files[path] = (stat_result.st_ctime_ns, stat_result.st_size)
    ctime_ns = os.fstat(directory_fd).st_ctime_ns
    return DirectoryListing(files, subdirectories, ignore_spec, ctime_ns, started_at_ns, time.time_ns())


def _should_skip_directory(name: str, path: str, ignore_rules: _IgnoreRules) -> bool:
    if name in _DEPENDENCY_DIRECTORY_NAMES or path.count("/") > _MAX_DEPTH:
        return True
    for prefix, ignore_spec in ignore_rules:
        if (is_ignored := ignore_spec.check_file(path.removeprefix(prefix)).include) is not None:
            return is_ignored
    return False


def _read_ignore_file(root: Path, name: str) -> GitIgnoreSpec:
    """Parse the ignore file `name`, omitting invalid patterns as git does.

    A pattern with many wildcards is omitted too, because its regular expression can backtrack for minutes.
    """
    patterns: list[GitIgnoreSpecPattern] = []
    for line in read_confined_text(root, name, _MAX_IGNORE_FILE_BYTES).splitlines():
        with suppress(ValueError, re.error):
            if line.replace("**", "*").count("*") <= _MAX_PATTERN_WILDCARDS:
                patterns += GitIgnoreSpec.from_lines([line]).patterns
    return GitIgnoreSpec(patterns)
