"""A private copy of a host directory, which a container sees in its place."""

import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ....sandbox.container import BindMount
from ...paths import ensure_private_directory
from .config import SettingsPolicy
from .file_tree import ConcurrentUpdateError, FileContent, FileTree, Signature
from .report import GitReport, WithheldChange, describe_file_change

_MAX_SYNC_ATTEMPTS = 3
_MAX_REPORTED_ERRORS = 5


class ShadowDirectory(ABC):
    """Mirrors the directory `host_path` in `storage_directory`. Containers can write only to the mirror.

    The mount is of a directory, so no rename inside `host_path` detaches it. The signatures of the last
    synchronization are stored, so a change that a crash left in the mirror is found by the next one.
    """

    def __init__(self, host_path: Path, storage_directory: Path) -> None:
        self.host = FileTree(host_path)
        self._storage = FileTree(ensure_private_directory(storage_directory).resolve())
        self._lock = threading.Lock()
        self._errors: list[str] = []  # of the current attempt; "" for a file that git was changing
        self._is_blocked = False
        try:
            self._state: dict[str, Any] = json.loads(self._storage.read_data("state.json"))
        except ValueError:
            self._state = {}
        if self._state.get("identity") != self._read_identity() or not self._storage.is_directory("mirror"):
            for name in ("mirror", "base"):
                self._storage.remove_directory(name, recursive=True)
            self._state = {"files": {}}
        self._storage.create_directory("mirror")
        self._mirror = FileTree(self._storage.root / "mirror")
        # For each path, its signatures on the host and in the mirror after its last synchronization.
        self._signatures: dict[str, tuple[Signature | None, Signature | None]] = {
            path: (host_signature and tuple(host_signature), mirror_signature and tuple(mirror_signature))
            for path, (host_signature, mirror_signature) in self._state["files"].items()
        }

    @property
    def is_intact(self) -> bool:
        """False once the host has removed or replaced a directory that containers have mounted."""
        return self.host.is_at_root

    @property
    def is_blocked(self) -> bool:
        """True if the last synchronization skipped a file that git on the host had locked or was changing."""
        return self._is_blocked

    def list_mounts(self) -> list[BindMount]:
        return [BindMount(self._mirror.root, self.host.root, writable=True)]

    def list_protected_paths(self) -> list[Path]:
        """List the host's git or hooks directories that no container with `list_mounts` can write."""
        return [self.host.root]

    def synchronize(self, policy: SettingsPolicy, report: GitReport) -> None:
        """Carry the harmless changes in the mirror to the host, then make the mirror equal to the host.

        Every other change is added to `report`. A file that git has locked is left for the next call.
        """
        with self._lock:
            if not self.is_intact:
                self._is_blocked = False
                return
            previous_state = self._state | {"files": dict(self._signatures)}
            for _ in range(_MAX_SYNC_ATTEMPTS):
                self._errors.clear()
                self._is_blocked = False
                with self._collect_errors(""):
                    self._synchronize_files(policy, report)
                if not self._errors:
                    break
            report.warnings += list(filter(None, self._errors))[:_MAX_REPORTED_ERRORS]
            if previous_state != self._state | {"files": self._signatures}:
                self._save_state()

    @abstractmethod
    def _synchronize_files(self, policy: SettingsPolicy, report: GitReport) -> None: ...

    def _read_identity(self) -> list[int]:
        """Return the inode numbers that tell the host's directory from a later one at the same path."""
        stat_result = self.host.find_stat("")
        return [stat_result.st_ino] if stat_result else []

    def _save_state(self) -> None:
        state = self._state | {
            "files": self._signatures,
            "identity": self._read_identity(),
            "host_path": str(self.host.root),
        }
        self._storage.overwrite_file("state.json", FileContent(json.dumps(state).encode()))

    @contextmanager
    def _collect_errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = error.strerror
            if isinstance(error, ConcurrentUpdateError):
                lock_path = f"{error.filename}.lock"
                self._is_blocked |= not self._mirror.find_signature(lock_path)
                reason = (
                    f"git holds {self.host.root / lock_path}" if self.host.find_signature(lock_path) else ""
                )
            self._errors.append(
                f"{self.host.root / path} is not yet synchronized with the sandbox: {reason}."
                if reason
                else ""
            )

    def _list_changed_paths(
        self, host_files: dict[str, Signature], mirror_files: dict[str, Signature]
    ) -> list[str]:
        return sorted(
            path
            for path in host_files.keys() | mirror_files.keys() | self._signatures.keys()
            if (host_files.get(path), mirror_files.get(path)) != self._signatures.get(path, (None, None))
        )

    def _record_signatures(self, path: str, host: Signature | None, mirror: Signature | None) -> None:
        if host or mirror:
            self._signatures[path] = (host, mirror)
        else:
            self._signatures.pop(path, None)

    def _build_mirror_content(self, path: str) -> FileContent | None:
        return self.host.read_file(path)

    def _import_file(self, path: str, mirror_signature: Signature | None) -> FileContent | None:
        """Copy `path` from the host to the mirror, where it must still have `mirror_signature`."""
        host_signature, content = self.host.find_signature(path), self._build_mirror_content(path)
        self._record_signatures(
            path, host_signature, self._mirror.replace_file(path, content, mirror_signature)
        )
        return content

    def _withhold_file(self, path: str, mirror_signature: Signature | None, report: GitReport) -> None:
        """Report a command's change to `path`, if there is one, and restore the host's version."""
        if mirror_signature != self._signatures.get(path, (None, None))[1]:
            old, new = self.host.read_file(path), self._mirror.read_file(path)
            if not (old.is_equivalent(new) if old else new is None):
                apply = partial(self.host.replace_file, path, new, self.host.find_signature(path))
                description = describe_file_change(old, new)
                report.changes.append(WithheldChange(self.host.root / path, description, new, apply))
        self._import_file(path, mirror_signature)


class ShadowHooksDirectory(ShadowDirectory):
    """A hooks directory in the work tree. Each change that a command makes there needs a confirm."""

    def _synchronize_files(self, policy: SettingsPolicy, report: GitReport) -> None:
        mirror_files = self._mirror.list_files("")
        for path in self._list_changed_paths(self.host.list_files(""), mirror_files):
            with self._collect_errors(path):
                self._withhold_file(path, mirror_files.get(path), report)
