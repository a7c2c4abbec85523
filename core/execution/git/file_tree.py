"""File access below one directory that follows no symlink, and obeys git's lock files."""

import errno
import os
import shutil
import stat
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ....sandbox.worker.files import get_file_identity, open_directory

MAX_READ_BYTES = 256 << 20
_DIRECTORY_FLAGS = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW

type Signature = tuple[int, int, int]  # the inode, size and ctime, which a command cannot forge


class ConcurrentUpdateError(OSError):
    """A file is locked by git, or no longer has the expected signature."""


class FileContent(NamedTuple):
    data: bytes  # for a symlink, its target
    mode: int = stat.S_IFREG | 0o644
    mtime_ns: int | None = None  # git compares an index's mtime with those of its entries

    @property
    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def is_executable(self) -> bool:
        return bool(self.mode & 0o111)

    def is_equivalent(self, other: FileContent | None) -> bool:
        return other is not None and (self.data, self.is_symlink, self.is_executable) == (
            other.data,
            other.is_symlink,
            other.is_executable,
        )


def _to_signature(stat_result: os.stat_result) -> Signature:
    return stat_result.st_ino, stat_result.st_size, stat_result.st_ctime_ns


class FileTree:
    """The directory that was at `root` on construction. Each `path` is relative to it, with no `..`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        with open_directory(root) as directory_fd:
            self._root_fd = os.dup(directory_fd)  # also prevents the reuse of its inode number
        weakref.finalize(self, os.close, self._root_fd)
        stat_result = os.fstat(self._root_fd)
        self._root_identity = [stat_result.st_dev, stat_result.st_ino]

    @property
    def is_at_root(self) -> bool:
        """False once the directory has been removed or renamed."""
        with suppress(OSError):
            # The kernel's path for a descriptor has no symlink, so a match needs no check of each component.
            if os.readlink(f"/proc/self/fd/{self._root_fd}") == str(self.root):  # noqa: PTH115
                stat_result = os.lstat(self.root)
                return [stat_result.st_dev, stat_result.st_ino] == self._root_identity
            return get_file_identity(self.root) == self._root_identity
        return False

    def find_stat(self, path: str) -> os.stat_result | None:
        with suppress(FileNotFoundError, NotADirectoryError), self._open_parent(path) as (parent_fd, name):
            return os.lstat(name or ".", dir_fd=parent_fd)
        return None

    def is_directory(self, path: str) -> bool:
        return (stat_result := self.find_stat(path)) is not None and stat.S_ISDIR(stat_result.st_mode)

    def list_directory(self, path: str) -> tuple[dict[str, Signature], list[str]]:
        """Return the files and symlinks in `path` by name, and the names of its subdirectories."""
        files: dict[str, Signature] = {}
        subdirectories: list[str] = []
        with (
            suppress(FileNotFoundError, NotADirectoryError),
            self._open_parent(f"{path}/") as (directory_fd, _),
            os.scandir(f"/proc/self/fd/{directory_fd}") as entries,
        ):
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    subdirectories.append(entry.name)
                elif entry.is_symlink() or entry.is_file():
                    with suppress(FileNotFoundError):
                        files[entry.name] = _to_signature(entry.stat(follow_symlinks=False))
        return files, subdirectories

    def list_files(self, path: str) -> dict[str, Signature]:
        """Return the files and symlinks at any depth below `path`, by their path in this tree."""
        signatures: dict[str, Signature] = {}
        directories = [path]
        for directory in directories:
            files, subdirectories = self.list_directory(directory)
            prefix = f"{directory}/" if directory else ""
            signatures |= {prefix + name: signature for name, signature in files.items()}
            directories += [prefix + name for name in subdirectories]
        return signatures

    @contextmanager
    def open_file(self, path: str) -> Iterator[BinaryIO]:
        with self._open_parent(path) as (parent_fd, name):
            file_fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent_fd)
        if not stat.S_ISREG(os.fstat(file_fd).st_mode):
            os.close(file_fd)
            raise OSError(errno.EINVAL, "It is not a regular file", path)
        with os.fdopen(file_fd, "rb") as file:
            yield file

    def read_file(self, path: str) -> FileContent | None:
        """Read the file or symlink at `path`. Return None if there is neither."""
        stat_result = self.find_stat(path)
        if stat_result and stat.S_ISLNK(stat_result.st_mode):
            with self._open_parent(path) as (parent_fd, name):
                return FileContent(os.fsencode(os.readlink(name, dir_fd=parent_fd)), stat_result.st_mode)
        if not stat_result or not stat.S_ISREG(stat_result.st_mode):
            return None
        if stat_result.st_size > MAX_READ_BYTES:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), path)
        with self.open_file(path) as file:
            return FileContent(file.read(stat_result.st_size), stat_result.st_mode, stat_result.st_mtime_ns)

    def read_data(self, path: str) -> bytes:
        """Return the content of the regular file at `path`, or b"" if there is none."""
        content = self.read_file(path)
        return content.data if content and not content.is_symlink else b""

    def find_signature(self, path: str) -> Signature | None:
        stat_result = self.find_stat(path)
        return _to_signature(stat_result) if stat_result and not stat.S_ISDIR(stat_result.st_mode) else None

    def replace_file(
        self,
        path: str,
        source: FileContent | BinaryIO | None,
        expected: Signature | None,
        precondition: Callable[[], bool] = lambda: True,
    ) -> Signature | None:
        """Replace `path` with `source`, or delete it if that is None, under git's lock for `path`.

        Return the new signature. Raise `ConcurrentUpdateError` if the lock is held, or the current signature
        is not `expected`, or `precondition` is false while the lock is held.
        """
        if source is None and self.find_signature(path) is None:
            return None
        with self._open_parent(path, create=True) as (parent_fd, name):
            lock_name = f"{name}.lock"
            try:
                _create_file(parent_fd, lock_name, source or FileContent(b""))
            except FileExistsError:
                raise ConcurrentUpdateError(errno.EBUSY, "Git has locked it", path) from None
            try:
                if self.find_signature(path) != expected or not precondition():
                    raise ConcurrentUpdateError(errno.EBUSY, "It is being changed", path)
                if source is not None:
                    with suppress(OSError):
                        os.rmdir(name, dir_fd=parent_fd)  # git leaves the directories of deleted refs
                    os.rename(lock_name, name, src_dir_fd=parent_fd, dst_dir_fd=parent_fd)
                    return _to_signature(os.lstat(name, dir_fd=parent_fd))
                os.unlink(name, dir_fd=parent_fd)
            except BaseException:
                os.unlink(lock_name, dir_fd=parent_fd)
                raise
            os.unlink(lock_name, dir_fd=parent_fd)
        return None

    def overwrite_file(self, path: str, source: FileContent | BinaryIO | None) -> None:
        """Replace `path` with `source`, or delete it if that is None, whatever lock file exists."""
        with self._open_parent(path, create=True) as (parent_fd, name):
            if source is None:
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=parent_fd)
            else:
                _create_file(parent_fd, temporary_name := f".muntin-{os.urandom(6).hex()}", source)
                os.rename(temporary_name, name, src_dir_fd=parent_fd, dst_dir_fd=parent_fd)

    def create_directory(self, path: str) -> None:
        with self._open_parent(f"{path}/", create=True):
            pass

    def remove_directory(self, path: str, *, recursive: bool) -> None:
        """Remove the directory `path` if it exists, and is empty or `recursive` is set."""
        with suppress(OSError), self._open_parent(path) as (parent_fd, name):
            if recursive:
                shutil.rmtree(name, ignore_errors=True, dir_fd=parent_fd)
            else:
                os.rmdir(name, dir_fd=parent_fd)

    def grant_owner_access(self, path: str, *, writable: bool) -> None:
        """Make the directory `path` readable by its owner, and `writable`, after a command's chmod."""
        with suppress(OSError), self._open_parent(f"{path}/") as (directory_fd, _):
            mode = os.fstat(directory_fd).st_mode | (0o700 if writable else 0o500)
            Path(f"/proc/self/fd/{directory_fd}").chmod(stat.S_IMODE(mode))

    @contextmanager
    def _open_parent(self, path: str, create: bool = False) -> Iterator[tuple[int, str]]:
        *parent_names, name = path.split("/")
        directory_fd = self._root_fd
        try:
            for parent_name in filter(None, parent_names):
                parent_fd, directory_fd = directory_fd, _open_subdirectory(directory_fd, parent_name, create)
                if parent_fd != self._root_fd:
                    os.close(parent_fd)
            yield directory_fd, name
        finally:
            if directory_fd != self._root_fd:
                os.close(directory_fd)


def _open_subdirectory(parent_fd: int, name: str, create: bool) -> int:
    """Open `name`. If `create` adds it, it gets its parent's mode, since the gateway's umask is 077."""
    try:
        return os.open(name, _DIRECTORY_FLAGS, dir_fd=parent_fd)
    except FileNotFoundError:
        if not create:
            raise
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent_fd)
    directory_fd = os.open(name, _DIRECTORY_FLAGS, dir_fd=parent_fd)
    with suppress(OSError):
        Path(f"/proc/self/fd/{directory_fd}").chmod(stat.S_IMODE(os.fstat(parent_fd).st_mode))
    return directory_fd


def _create_file(directory_fd: int, name: str, source: FileContent | BinaryIO) -> None:
    if isinstance(source, FileContent) and source.is_symlink:
        os.symlink(source.data, name, dir_fd=directory_fd)
        return
    mode = source.mode & 0o777 if isinstance(source, FileContent) else 0o644
    file_fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=directory_fd)
    try:
        with os.fdopen(file_fd, "wb") as file:
            os.fchmod(file_fd, mode)
            if isinstance(source, FileContent):
                file.write(source.data)
                file.flush()
                if source.mtime_ns:
                    os.utime(file_fd, ns=(source.mtime_ns, source.mtime_ns))
            else:
                shutil.copyfileobj(source, file)
    except BaseException:
        os.unlink(name, dir_fd=directory_fd)
        raise
