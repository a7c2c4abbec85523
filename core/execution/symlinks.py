"""Path resolution that records the symlinks it follows, and reads that a sandbox cannot redirect."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

_MAX_SYMLINK_DEPTH = 40


class ResolvedPath(NamedTuple):
    """A symlink-free path, and the location of each symlink that led to it."""

    path: str
    links: tuple[str, ...]


class SymlinkResolver:
    """Resolves absolute paths, and caches each component. It uses strings, because `Path` is much slower."""

    def __init__(self) -> None:
        self._cache: dict[str, ResolvedPath | None] = {"": ResolvedPath("/", ()), "/": ResolvedPath("/", ())}

    def resolve_path(self, path: str, depth: int = 0) -> ResolvedPath | None:
        """Return None if `path` does not exist, cannot be searched or leads into a cycle."""
        if path not in self._cache:
            self._cache[path] = self._resolve_uncached(path, depth)
        return self._cache[path]

    def _resolve_uncached(self, path: str, depth: int) -> ResolvedPath | None:
        parent_path, _, name = path.rpartition("/")
        if depth > _MAX_SYMLINK_DEPTH or path.count("/") > 64:
            return None
        if not (parent := self.resolve_path(parent_path, depth)) or name in ("", "."):
            return parent
        if name == "..":
            return ResolvedPath(parent.path.rpartition("/")[0] or "/", parent.links)
        location = f"{parent.path.rstrip('/')}/{name}"
        try:
            if not stat.S_ISLNK(os.lstat(location).st_mode):
                return ResolvedPath(location, parent.links)
            target = os.readlink(location)  # noqa: PTH115
            resolved = self.resolve_path(target if target[0] == "/" else f"{parent.path}/{target}", depth + 1)
        except OSError, ValueError, RecursionError:
            return None
        return resolved and ResolvedPath(resolved.path, (*parent.links, location, *resolved.links))


def read_file_head(path: str | Path, max_bytes: int) -> bytes:
    """Return the first `max_bytes` of `path`, or nothing if it is a symlink, unreadable or not a file."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return b""
    try:
        return os.read(fd, max_bytes) if stat.S_ISREG(os.fstat(fd).st_mode) else b""
    finally:
        os.close(fd)


def is_inside(path: str, directories: frozenset[str] | set[str] | dict[str, str]) -> bool:
    """Return True if the normalized `path` or one of its ancestors is in `directories`."""
    while path:
        if path in directories:
            return True
        path = path.rpartition("/")[0]
    return False
