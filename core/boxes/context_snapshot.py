"""The trusted version of a workspace's context files: its prompt files, notes and skills.

Prompts and searches read context files only from `ContextSnapshot.get_trusted_root`. While an untrusted
writer is active, and until each change that appeared meanwhile is approved or rejected, it is a copy outside
every mount. Changes are found by comparing files, so it does not matter which command made them.
"""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from threading import RLock
from typing import NamedTuple

import msgspec

from ..paths import ensure_private_directory, write_private_file
from .prompt_files import PROMPT_FILE_NAMES
from .workspace import (
    IGNORED_DIRECTORY_NAMES,
    append_confined_text,
    open_confined_file,
    remove_confined_entry,
)

UNTRUSTED_DIRECTORY = "memory/untrusted/"
MAX_CHANGE_BYTES = 10_000_000  # no reader of context files reads further
_MAX_LISTED_NAMES = 10
_TOP_LEVEL_NAMES = frozenset(name.lower() for name in (*PROMPT_FILE_NAMES, "memory", "skills"))


class _FileVersion(NamedTuple):
    resolved_name: str  # relative to the workspace, with links resolved
    fingerprint: str


class ContextChange(NamedTuple):
    """A context file that differs from its trusted version. None stands for a missing file."""

    name: str
    old_data: bytes | None
    new_data: bytes | None
    version: _FileVersion | None


def format_change_names(changes: list[ContextChange]) -> str:
    names = [change.name for change in changes[:_MAX_LISTED_NAMES]]
    return ", ".join(names) + (", …" if len(changes) > _MAX_LISTED_NAMES else "")


class ContextSnapshot:
    """One workspace's snapshot, stored in `directory`. Its methods block, and are thread-safe."""

    def __init__(self, workspace: Path, directory: Path) -> None:
        self._workspace = workspace
        self._files_directory = directory / "files"
        self._manifest_path = directory / "manifest.json"
        self._marker_path = (
            directory / "unverified"
        )  # exists while the snapshot may be the only trusted version
        self._lock = RLock()
        self._writers: dict[object, Callable[[], bool]] = {}
        self._has_unverified_writes = self._marker_path.exists()
        self._versions: dict[str, _FileVersion] = {}
        with suppress(OSError, msgspec.DecodeError):
            self._versions = msgspec.json.decode(
                self._manifest_path.read_bytes(), type=dict[str, _FileVersion]
            )

    @property
    def is_pinned(self) -> bool:
        """True if the workspace may contain text from an untrusted writer that nobody has approved."""
        if self._has_untrusted_writer():
            self._has_unverified_writes = True
        return self._has_unverified_writes

    def get_trusted_root(self) -> Path:
        """Return the directory from which prompts and searches must read context files."""
        return self._files_directory if self.is_pinned else self._workspace

    def refresh_files(self) -> list[ContextChange]:
        """Copy the workspace's context files to the snapshot, or during a hold, list the held changes."""
        with self._lock:
            changes = self.list_changes()
            if not self.is_pinned:
                self._copy_files(self._list_modified(dict(_iter_context_files(self._workspace))))
            return changes

    def add_writer(self, key: object, is_untrusted: Callable[[], bool]) -> None:
        """Register a writer after `refresh_files`, before it starts. `is_untrusted` may become true later."""
        with self._lock:
            ensure_private_directory(self._files_directory)
            self._marker_path.touch(0o600)
            self._writers[key] = is_untrusted

    def remove_writer(self, key: object) -> None:
        """Unregister a writer whose processes have all exited."""
        with self._lock:
            if self._writers.get(key, bool)():
                self._has_unverified_writes = True
            self._writers.pop(key, None)
            self.list_changes()

    def list_changes(self) -> list[ContextChange]:
        """List the changes that are held back. If there is none and no untrusted writer, end the hold."""
        with self._lock:
            changes = list(self._iter_changes()) if self.is_pinned else []
            if not changes and not self._has_untrusted_writer():
                self._has_unverified_writes = False
                if not self._writers:
                    self._marker_path.unlink(missing_ok=True)
            return changes

    def approve_changes(self, changes: list[ContextChange]) -> None:
        """Trust `changes` as they were listed. A file that has changed again stays held."""
        with self._lock:
            for change in changes:
                self._store_file(change.name, change.version, change.new_data)
            self._save_manifest()
            self.list_changes()

    def reject_changes(self, changes: list[ContextChange], label: str) -> str:
        """Restore the trusted version of each of `changes`, and return a description of the outcome.

        No content is lost, because a file may contain an edit that the owner made meanwhile: the rejected
        version is saved, and a file that has changed again since `changes` was listed stays as it is.
        """
        rejected_directory = f"{UNTRUSTED_DIRECTORY}rejected-{label}"
        with self._lock:
            current_changes = self.list_changes()
            for change in changes:
                if change in current_changes:
                    with suppress(OSError):  # the change stays held
                        self._restore_file(change, rejected_directory)
            pending_names = {change.name for change in self.list_changes()}
        sentences = []
        if restored := [change for change in changes if change.name not in pending_names]:
            sentences.append(
                f"The changes to {format_change_names(restored)} were undone, "
                f"and saved in {rejected_directory}."
            )
        if held := [change for change in changes if change.name in pending_names]:
            sentences.append(
                f"The changes to {format_change_names(held)} were not undone: the file has changed again, "
                "or cannot be restored. They reach no prompt until the owner approves them with /notes."
            )
        return " ".join(sentences)

    def append_trusted_text(self, name: str, text: str) -> None:
        """Append `text` to the context file `name`, and to its trusted version during a hold."""
        with self._lock:
            append_confined_text(self._workspace, name, text)
            if self.is_pinned:
                append_confined_text(self._files_directory, name, text)
                self._versions[name] = self._versions.get(name, _FileVersion(name, ""))._replace(
                    fingerprint=""
                )
                self._save_manifest()

    def append_untrusted_text(self, name: str, text: str) -> None:
        """Append `text` to `name`. If that is a link to a trusted file, the change to that file is held."""
        with self._lock:
            self.refresh_files()
            self.add_writer(name, lambda: True)
            try:
                append_confined_text(self._workspace, name, text)
            finally:
                self.remove_writer(name)

    def _has_untrusted_writer(self) -> bool:
        return any(is_untrusted() for is_untrusted in list(self._writers.values()))

    def _list_modified(self, versions: dict[str, _FileVersion]) -> dict[str, _FileVersion | None]:
        """Return those of `versions` that differ from the manifest, after None for each deleted file."""
        deleted = dict.fromkeys(sorted(self._versions.keys() - versions.keys()))
        return deleted | {
            name: version for name, version in versions.items() if version != self._versions.get(name)
        }

    def _iter_changes(self) -> Iterator[ContextChange]:
        for name, version in self._list_modified(dict(_iter_context_files(self._workspace))).items():
            old_data = _read_file(self._files_directory, name) if name in self._versions else None
            new_data = _read_file(self._workspace, name) if version else None
            if name.startswith(UNTRUSTED_DIRECTORY):  # searches mark these as untrusted
                self._store_file(name, version, new_data)
                self._save_manifest()
            elif old_data != new_data:
                yield ContextChange(name, old_data, new_data, version)
            elif version and new_data is not None:
                self._versions[name] = version

    def _copy_files(self, versions: dict[str, _FileVersion | None]) -> None:
        for name, version in versions.items():
            data = _read_file(self._workspace, name) if version else None
            if self.is_pinned:  # a running writer has just become untrusted, and may have written `data`
                break
            self._store_file(name, version, data)
        if versions:
            self._save_manifest()

    def _store_file(self, name: str, version: _FileVersion | None, data: bytes | None) -> None:
        path = self._files_directory / name
        if path.is_dir():
            shutil.rmtree(path)
        if version is None or data is None:
            with suppress(FileNotFoundError, NotADirectoryError):
                path.unlink()
            self._versions.pop(name, None)
            return
        temporary_path = ensure_private_directory(self._files_directory).with_name("incoming")
        temporary_path.write_bytes(data)
        ensure_private_directory(path.parent)
        temporary_path.replace(path)  # atomic, since prompts read the snapshot without the lock
        self._versions[name] = version

    def _save_manifest(self) -> None:
        write_private_file(self._manifest_path, msgspec.json.encode(self._versions).decode())

    def _restore_file(self, change: ContextChange, rejected_directory: str) -> None:
        trusted_version = self._versions.get(change.name)
        if max(len(change.old_data or b""), len(change.new_data or b"")) >= MAX_CHANGE_BYTES:
            return  # `change` has only the head of the file
        if change.new_data is not None:
            with open_confined_file(
                self._workspace, f"{rejected_directory}/{change.name}", append=True
            ) as file:
                file.write(change.new_data)
        is_same_file = trusted_version and change.version and trusted_version[0] == change.version[0]
        if not is_same_file:
            self._remove_entry(change.name)
        if change.old_data is not None:
            with open_confined_file(self._workspace, change.name, append=True) as file:
                file.truncate(0)
                file.write(change.old_data)

    def _remove_entry(self, name: str) -> None:
        """Remove the first link in `name` that leads to no trusted file, or else the file itself."""
        parts = name.split("/")
        for length in range(1, len(parts) + 1):
            prefix = "/".join(parts[:length])
            is_trusted_link = any(
                other.startswith(f"{prefix}/") and version.resolved_name != other
                for other, version in self._versions.items()
            )
            if prefix == name or ((self._workspace / prefix).is_symlink() and not is_trusted_link):
                with suppress(FileNotFoundError):
                    remove_confined_entry(self._workspace, prefix)
                return


def _read_file(root: Path, name: str) -> bytes | None:
    try:
        with open_confined_file(root, name) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, MAX_CHANGE_BYTES))
    except OSError:
        return None


def _iter_context_files(workspace: Path) -> Iterator[tuple[str, _FileVersion]]:
    """Yield the name and version of each context file, following the links that stay inside `workspace`."""
    root = f"{os.path.realpath(workspace)}/"
    visited_directories = set()
    directories = [("", root)]
    for prefix, directory in directories:
        try:
            with os.scandir(directory) as iterator:
                entries = sorted(iterator, key=lambda entry: entry.name)
        except OSError:
            continue
        for entry in entries:
            name = prefix + entry.name
            if not entry.name.isprintable() or (not prefix and name.lower() not in _TOP_LEVEL_NAMES):
                continue
            path = os.path.realpath(entry) if entry.is_symlink() else entry.path
            with suppress(OSError):
                stat_result = entry.stat()
                if not f"{path}/".startswith(root):
                    continue
                if stat.S_ISDIR(stat_result.st_mode):
                    # Keyed by the top-level name, so that a link under memory/ cannot hide a skill.
                    key = (name.partition("/")[0], path)
                    is_skill = name.startswith("skills")
                    is_followed = (
                        entry.name not in IGNORED_DIRECTORY_NAMES if is_skill else not entry.is_symlink()
                    )
                    if is_followed and key not in visited_directories:
                        visited_directories.add(key)
                        directories.append((f"{name}/", path))
                elif stat.S_ISREG(stat_result.st_mode) and (
                    name.lower().endswith(".md") or name.startswith("skills/")
                ):
                    fingerprint = f"{stat_result.st_ino} {stat_result.st_size} {stat_result.st_ctime_ns}"
                    yield name, _FileVersion(path[len(root) :], fingerprint)
