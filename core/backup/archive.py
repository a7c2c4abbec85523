"""The archive format: `manifest.json`, then each box as `agents/<id>/`. Archives are untrusted input."""

import gzip
import io
import os
import shutil
import stat
import tarfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath

import msgspec

from ..errors import MuntinError
from ..paths import ensure_private_directory
from ..protocol.channels import ContactInfo
from ..protocol.events import FrozenStruct

FORMAT_VERSION = 1
MAX_ARCHIVE_ENTRIES = 2_000_000
MAX_PATH_DEPTH = 200
MIN_FREE_DISK_BYTES = 100 << 20  # A restore leaves at least this much free.
_MANIFEST_FILE_NAME = "manifest.json"
_MAX_READ_BYTES = 16 << 20
# The depth, within each storage area, of the directories that tools can write to.
_MOUNT_DEPTH_BY_STORAGE_AREA = frozendict({"workspace": 0, "scratch": 1})

SecretEntries = list[tuple[str, str, str]]  # Provider, profile name and value.


class BackupManifest(FrozenStruct, frozen=True):
    """The first entry of an archive: everything in the backup that is not a file of a box."""

    format: int
    agents: tuple[str, ...]
    config: str
    contacts: list[ContactInfo]
    keys: dict[str, SecretEntries]  # By agent id.
    tokens: dict[str, SecretEntries]  # By CHANNEL:ACCOUNT.


@contextmanager
def create_archive(path: Path, manifest: BackupManifest) -> Iterator[tarfile.TarFile]:
    with tarfile.open(path, "w:gz", compresslevel=1, dereference=True) as tar:
        manifest_json = msgspec.json.encode(manifest)
        entry = tarfile.TarInfo(_MANIFEST_FILE_NAME)
        entry.size, entry.mode = len(manifest_json), 0o600
        tar.addfile(entry, io.BytesIO(manifest_json))
        yield tar


def add_directory(tar: tarfile.TarFile, root: Path, archive_name: str) -> list[Path]:
    """Add the files, directories and symlinks under `root` to `tar` as `archive_name`.

    No symlink is followed, even one that a tool creates during the walk. Return the symlinks that lead out of
    `root`, since `tar` does not have their content.
    """
    outward_links, real_root = [], root.resolve()

    def raise_unless_missing(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise MuntinError(f"Cannot back up {error.filename} in {root}: {error.strerror}.")

    for directory, directory_names, file_names, directory_fd in os.fwalk(
        root.resolve(), onerror=raise_unless_missing
    ):
        for entry_name in sorted(directory_names + file_names):
            relative_path = Path(directory, entry_name).relative_to(root.resolve())
            try:
                entry = _add_entry(tar, directory_fd, entry_name, f"{archive_name}/{relative_path}")
                if entry.issym() and not (real_root / relative_path).resolve().is_relative_to(real_root):
                    outward_links.append(root / relative_path)
            except OSError as error:
                raise_unless_missing(
                    OSError(
                        error.errno, error.strerror or "it was truncated during the read", str(relative_path)
                    )
                )
    return outward_links


def _add_entry(
    tar: tarfile.TarFile, directory_fd: int, entry_name: str, archive_name: str
) -> tarfile.TarInfo:
    stat_result, entry = os.lstat(entry_name, dir_fd=directory_fd), tarfile.TarInfo(archive_name)
    entry.mode, entry.mtime = stat.S_IMODE(stat_result.st_mode), int(stat_result.st_mtime)
    if stat.S_ISREG(stat_result.st_mode):
        with os.fdopen(os.open(entry_name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory_fd), "rb") as file:
            entry.size = os.fstat(file.fileno()).st_size
            tar.addfile(entry, file)
    elif stat.S_ISLNK(stat_result.st_mode):
        entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(entry_name, dir_fd=directory_fd)
        tar.addfile(entry)
    elif stat.S_ISDIR(stat_result.st_mode):
        entry.type = tarfile.DIRTYPE
        tar.addfile(entry)
    return entry


class _BoundedGzipFile(gzip.GzipFile):
    """Limits the size of one read, because tarfile reads a header of any declared size into memory."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _MAX_READ_BYTES:
            raise tarfile.ReadError("a header is too long")
        return super().read(size)


@contextmanager
def _open_archive(path: Path) -> Iterator[tarfile.TarFile]:
    if path.exists() and not path.is_file():
        raise MuntinError(f"{path} is not a file.")
    try:
        with _BoundedGzipFile(path) as stream, tarfile.TarFile(fileobj=stream) as tar:
            yield tar
    except (
        tarfile.TarError,
        gzip.BadGzipFile,
        zlib.error,
        EOFError,
        ValueError,
        OverflowError,
        RecursionError,
    ) as error:
        raise MuntinError(
            f"{path} is not a muntin backup, or is damaged ({error}). Nothing was restored."
        ) from None


def read_manifest(path: Path) -> BackupManifest:
    with _open_archive(path) as tar:
        entry = tar.next()
        if not (
            entry and entry.name == _MANIFEST_FILE_NAME and entry.isreg() and (file := tar.extractfile(entry))
        ):
            raise ValueError(f"it does not start with {_MANIFEST_FILE_NAME}")
        if entry.size > _MAX_READ_BYTES:
            raise ValueError(f"its {_MANIFEST_FILE_NAME} is too long")
        manifest = msgspec.json.decode(file.read(), type=BackupManifest)
    if manifest.format > FORMAT_VERSION:
        raise MuntinError(f"{path} was written by a newer muntin. Upgrade to restore it.")
    return manifest


def extract_boxes(path: Path, agent_ids: Collection[str], output_directory: Path) -> None:
    """Extract each box of `agent_ids` to `output_directory/<id>`. Nothing is written anywhere else."""
    symlinks: dict[Path, str] = {}
    with _open_archive(path) as tar:
        for index, entry in enumerate(islice(tar, 1, None)):
            if index >= MAX_ARCHIVE_ENTRIES:
                raise ValueError(f"it has over {MAX_ARCHIVE_ENTRIES:,} files")
            agent_id, *path_parts = _parse_entry_path(entry)
            if agent_id not in agent_ids:
                continue
            target = output_directory.joinpath(agent_id, *path_parts)
            ensure_private_directory(target if entry.isdir() else target.parent)
            if entry.issym():
                symlinks[target] = entry.linkname
            elif entry.isreg():
                _extract_file(tar, entry, target)
        while tar.fileobj.read(1 << 20):  # gzip verifies its checksum at the end of the stream.
            pass
    # Symlinks are created after all files and directories, so that no entry is written through one.
    for link_path, link_target in symlinks.items():
        if link_path.exists():
            raise MuntinError(
                f"{path} has an entry under a symlink, which is not valid in a backup. Nothing was restored."
            )
        link_path.symlink_to(link_target)


def _parse_entry_path(entry: tarfile.TarInfo) -> list[str]:
    """Return the agent id and the path components of `entry`, or raise `ValueError` if it is unsafe.

    A symlink is allowed only inside a directory that tools can write to.
    """
    parts = PurePosixPath(entry.name).parts
    is_safe = ".." not in parts and len(parts) <= MAX_PATH_DEPTH and not entry.issparse()
    match parts:
        case ["agents", agent_id, "box.db"] if is_safe and entry.isreg():
            return [agent_id, "box.db"]
        case ["agents", agent_id, "workspace" | "scratch" | "state" as storage_area, *path_parts] if is_safe:
            is_link_allowed = entry.linkname and len(path_parts) > _MOUNT_DEPTH_BY_STORAGE_AREA.get(
                storage_area, MAX_PATH_DEPTH
            )
            if entry.isdir() or (entry.isreg() and path_parts) or (entry.issym() and is_link_allowed):
                return [agent_id, storage_area, *path_parts]
    raise ValueError(f"the entry {entry.name[:200]!r} is not valid in a backup")


def _extract_file(tar: tarfile.TarFile, entry: tarfile.TarInfo, target: Path) -> None:
    if entry.size > shutil.disk_usage(target.parent).free - MIN_FREE_DISK_BYTES:
        raise MuntinError(f"There is not enough disk space for {entry.name[:200]}. Nothing was restored.")
    tar.makefile(entry, str(target))
    target.chmod(entry.mode & 0o700 | 0o400)
    os.utime(target, (entry.mtime, entry.mtime))
