"""File operations. All except `resolve_path` take a path that it returned, and follow no symlink.

The path that was checked and confirmed is therefore the one that is read or written, even if a command
replaces a directory with a symlink in between.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from . import env_files
from .frames import MAX_FILE_BYTES

MAX_DIRECTORY_ENTRIES = 200_000
_PACKAGE_DIRECTORY_NAMES = frozenset(("node_modules", "site-packages"))
_READ_CHUNK_BYTES = 1 << 20
_METADATA_ERRNOS = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.EROFS)
_DIRECTORY_OPEN_FLAGS = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def open_directory(path: Path, create: bool = False) -> Iterator[int]:
    """Yield a descriptor for the directory `path`, following no symlink.

    `create` adds missing directories.
    """
    directory_fd = os.open("/", _DIRECTORY_OPEN_FLAGS)
    try:
        for name in path.parts[1:]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=directory_fd)
            parent_fd, directory_fd = directory_fd, os.open(name, _DIRECTORY_OPEN_FLAGS, dir_fd=directory_fd)
            os.close(parent_fd)
        yield directory_fd
    finally:
        os.close(directory_fd)


def get_file_identity(path: Path) -> list[int]:
    """Return the device and inode numbers of `path`, following no symlink."""
    with open_directory(path.parent) as directory_fd:
        stat_result = os.lstat(path.name, dir_fd=directory_fd)
    if stat.S_ISLNK(stat_result.st_mode):
        raise OSError(errno.ELOOP, "It is a symlink", str(path))
    return [stat_result.st_dev, stat_result.st_ino]


def _create_replacement(directory_fd: int, name: str, data: bytes, old_fd: int | None) -> None:
    """Create the file `name` with `data`, and with the metadata of `old_fd` if there is one."""
    flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if old_fd is None else 0o600
    with os.fdopen(os.open(name, flags, mode, dir_fd=directory_fd), "wb") as file:
        file.write(data)
        file.flush()
        if old_fd is None:
            return
        old_stat, new_stat = os.fstat(old_fd), os.fstat(file.fileno())
        if (old_stat.st_uid, old_stat.st_gid) != (new_stat.st_uid, new_stat.st_gid):
            os.fchown(file.fileno(), old_stat.st_uid, old_stat.st_gid)
        for attribute in os.listxattr(old_fd):
            os.setxattr(file.fileno(), attribute, os.getxattr(old_fd, attribute))
        os.fchmod(file.fileno(), stat.S_IMODE(old_stat.st_mode))


def _overwrite_in_place(fd: int, data: bytes) -> None:
    if data:
        os.posix_fallocate(fd, 0, len(data))  # so that a full disk is reported before any byte changes
    with os.fdopen(fd, "wb", closefd=False) as file:
        file.write(data)
        file.truncate()


def _is_installed_path(path: Path) -> bool:
    return not _PACKAGE_DIRECTORY_NAMES.isdisjoint(path.parts)


class FileOperations:
    """Operations on the files under `roots`. Files under `read_only_paths` cannot be modified."""

    def __init__(self, roots: list[str], read_only_paths: list[str]) -> None:
        self._roots = roots
        self._read_only_paths = read_only_paths

    def resolve_path(self, path: str) -> dict[str, Any]:
        resolved_path = self._require_inside_roots(os.path.realpath(path))
        try:
            stat_result = resolved_path.lstat()
        except FileNotFoundError:
            return {"path": str(resolved_path), "kind": "missing", "size": 0}
        kind = "folder" if stat.S_ISDIR(stat_result.st_mode) else "file"
        return {"path": str(resolved_path), "kind": kind, "size": stat_result.st_size}

    def list_directory(self, path: str, skip_count: int, max_count: int) -> dict[str, Any]:
        """List at most `max_count` sorted entries of `path`, after the first `skip_count`.

        The name of a directory ends with a slash.
        """
        with (
            open_directory(self._require_inside_roots(path)) as directory_fd,
            os.scandir(f"/proc/self/fd/{directory_fd}") as entries,
        ):
            names = [
                f"{entry.name}/" if entry.is_dir() else entry.name
                for entry in islice(entries, MAX_DIRECTORY_ENTRIES)
            ]
        return {"names": sorted(names)[skip_count : skip_count + max_count], "total": len(names)}

    def read_file(self, path: str, skip_line_count: int, max_bytes: int) -> bytes:
        """Read at most `max_bytes` of `path`, after its first `skip_line_count` lines."""
        with self._open_regular_file(self._require_inside_roots(path)) as file:
            while skip_line_count and (chunk := file.read(_READ_CHUNK_BYTES)):
                line_count = min(skip_line_count, chunk.count(b"\n"))
                if not (skip_line_count := skip_line_count - line_count):
                    file.seek(-len(chunk.split(b"\n", line_count)[-1]), os.SEEK_CUR)
            return file.read(min(max_bytes, MAX_FILE_BYTES))

    def read_env_files(self, root: str) -> tuple[list[str], bool]:
        return env_files.read_env_files(str(self._require_inside_roots(root)))

    def write_file(self, path: str, text: str, expected_digest: str | None = None) -> None:
        """Replace the content of `path` with `text`, creating missing directories.

        The mode, owner, group and extended attributes stay. The write is atomic unless a new file cannot be
        given them. It is refused if `expected_digest` is not the file's SHA-256, or "" for a missing file.

        pnpm and uv install packages as hard links. An installed file is detached from the shared store, and a
        source file is changed together with its installed links. Any other file with hard links is refused.
        """
        target = self._require_inside_roots(path)
        if any(map(target.is_relative_to, self._read_only_paths)):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        data = text.encode(errors="surrogateescape")
        temporary_name = f".muntin-{os.urandom(6).hex()}"
        with open_directory(target.parent, create=True) as directory_fd, ExitStack() as exit_stack:
            old_fd = None
            with suppress(FileNotFoundError):
                old_fd = exit_stack.enter_context(self._open_regular_file(target, os.O_RDWR)).fileno()
            is_linked = old_fd is not None and os.fstat(old_fd).st_nlink > 1
            if old_fd is not None and is_linked and not _is_installed_path(target):
                self._require_installed_links(target, os.fstat(old_fd))
                self._require_digest(target, expected_digest)
                _overwrite_in_place(old_fd, data)
                return
            try:
                try:
                    _create_replacement(directory_fd, temporary_name, data, old_fd)
                except OSError as error:
                    if old_fd is None or is_linked or error.errno not in _METADATA_ERRNOS:
                        raise
                    self._require_digest(target, expected_digest)
                    _overwrite_in_place(old_fd, data)
                else:
                    self._require_digest(target, expected_digest)
                    os.replace(temporary_name, target.name, src_dir_fd=directory_fd, dst_dir_fd=directory_fd)
            finally:
                with suppress(OSError):
                    os.unlink(temporary_name, dir_fd=directory_fd)

    def _require_installed_links(self, path: Path, file_stat: os.stat_result) -> None:
        """Raise `OSError` unless every other hard link of `path` is in a package directory of its root."""
        root = next(root for root in self._roots if path.is_relative_to(root))
        remaining_count = file_stat.st_nlink - 1
        for directory, _, names in islice(os.walk(root), MAX_DIRECTORY_ENTRIES):
            if path.name in names and _is_installed_path(link_path := Path(directory, path.name)):
                remaining_count -= os.path.samestat(link_path.lstat(), file_stat)
                if not remaining_count:
                    return
        raise OSError(
            errno.EMLINK,
            f"It has {file_stat.st_nlink} hard links, so the others would either change too or be detached. "
            "Use a command",
        )

    def _require_digest(self, path: Path, expected_digest: str | None) -> None:
        if expected_digest is None:
            return
        import hashlib  # here, because loading OpenSSL would slow the start of every worker

        digest = ""
        with suppress(FileNotFoundError), self._open_regular_file(path) as file:
            digest = hashlib.sha256(file.read(MAX_FILE_BYTES + 1)).hexdigest()
        if digest != expected_digest:
            raise OSError(errno.ESTALE, "It changed during the write, which was not made. Read it again")

    def _require_inside_roots(self, path: str) -> Path:
        normalized_path = Path(os.path.normpath(path))
        if not any(map(normalized_path.is_relative_to, self._roots)):
            raise OSError(errno.EACCES, f"It is outside {' and '.join(self._roots)}")
        return normalized_path

    @staticmethod
    def _open_regular_file(path: Path, flags: int = os.O_RDONLY) -> BinaryIO:
        with open_directory(path.parent) as directory_fd:
            fd = os.open(path.name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory_fd)
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            os.close(fd)
            raise OSError(errno.EINVAL, "It is not a regular file")
        return os.fdopen(fd, "rb")
