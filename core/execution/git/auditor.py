"""The guard of the repositories that a container can write directly, such as nested ones."""

import errno
import json
import threading
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...paths import ensure_private_directory
from .audit import AuditPass, AuditScope, Baseline
from .config import GitSettings, SettingsPolicy, update_config
from .file_tree import FileContent, FileTree
from .report import GitReport
from .scanner import RepositoryScanner
from .shadow import ShadowDirectory
from .user_settings import list_user_config_paths, read_user_settings


class RepositoryAuditor:
    """Keeps hooks and executable config below `root` as the owner left them. All containers share one.

    A change is the owner's only if no container could have made it: one that runs a process holds a lease.
    While there is a lease the baseline is stored in `storage_directory`, so that a crash hides no change.
    """

    def __init__(self, root: Path, storage_directory: Path | None) -> None:
        self.tree = FileTree(root)
        self._storage = storage_directory and FileTree(ensure_private_directory(storage_directory).resolve())
        self._scanner = RepositoryScanner(self.tree, use_watches=storage_directory is not None)
        self._lock = threading.RLock()
        self._shadows_by_lease: dict[object, Collection[ShadowDirectory]] = {}
        self._stored_baseline = self._load_baseline()
        self._baseline = self._stored_baseline or Baseline()

    @property
    def lease_count(self) -> int:
        return len(self._shadows_by_lease)

    def acquire_lease(
        self,
        lease: object,
        shadows: Collection[ShadowDirectory],
        policy: SettingsPolicy,
        user_settings: GitSettings,
        report: GitReport,
    ) -> None:
        """Record the owner's changes so far, and distrust later ones. The holder has `shadows` mounted."""
        with self._lock:
            if not self._shadows_by_lease:
                self.audit_repositories(policy, user_settings, report)
            self._shadows_by_lease[lease] = shadows
            self._store_baseline()

    def release_lease(self, lease: object) -> None:
        """End `lease`. Call it after an audit that began when its holder had no process left."""
        with self._lock:
            self._shadows_by_lease.pop(lease, None)
            self._store_baseline()

    def audit_repositories(
        self, policy: SettingsPolicy, user_settings: GitSettings, report: GitReport
    ) -> None:
        """Revert the changes that a container may have made, and add them to `report`."""
        with self._lock:
            is_trusted = not self._shadows_by_lease and self._stored_baseline is None
            protected_sets = [
                {path for shadow in shadows if shadow.is_intact for path in shadow.list_protected_paths()}
                for shadows in self._shadows_by_lease.values()
            ]
            protected_paths = set.intersection(*protected_sets) if protected_sets else set()
            scope = AuditScope(
                policy,
                user_settings,
                list_user_config_paths(),
                lambda path: is_trusted or path in protected_paths,
                self._restore_file,
                self._restore_settings,
            )
            audit_pass = AuditPass(self.tree, self._baseline, scope, report)
            audit_pass.audit_repositories(self._scanner.scan_directories(restore_access=not is_trusted))
            self._baseline = audit_pass.next_baseline
            self._store_baseline()

    def list_guarded_paths(self) -> list[Path]:
        """List the hooks, configs and pointers that the last audit found, and the paths that they name."""
        paths = [*self._baseline.pointer_targets, *filter(None, self._baseline.referenced_paths)]
        for prefix in self._baseline.inode_by_git_directory:
            paths += [prefix + name for name in ("hooks", "config", "config.worktree", "commondir")]
        return [self.tree.root / path for path in paths]

    def _restore_file(self, path: str, content: FileContent, pointer_target: str | None) -> None:
        with self._lock:
            self.tree.overwrite_file(path, content)
            self._trust_file(path, content)
            if pointer_target:
                self._baseline.pointer_targets[path] = pointer_target

    def _restore_settings(self, path: str, updates: GitSettings) -> None:
        """Apply `updates` to the config `path`, keeping its later changes without trusting them."""
        with self._lock:
            signature, content = self.tree.find_signature(path), self.tree.read_file(path)
            if content is None or content.is_symlink:
                raise OSError(errno.ENOENT, "It is no longer a regular file", path)
            self.tree.replace_file(
                path, FileContent(update_config(content.data, updates), content.mode), signature
            )
            trusted_data = self._baseline.files.get(path, FileContent(b"")).data
            self._trust_file(path, FileContent(update_config(trusted_data, updates), content.mode))

    def _trust_file(self, path: str, content: FileContent) -> None:
        self._baseline = replace(self._baseline, files=self._baseline.files | {path: content})
        self._store_baseline()

    def _store_baseline(self) -> None:
        baseline = self._baseline if self._shadows_by_lease else None
        if self._storage and baseline != self._stored_baseline:
            self._storage.overwrite_file(
                "baseline.json", FileContent(_encode_baseline(baseline)) if baseline else None
            )
        self._stored_baseline = baseline

    def _load_baseline(self) -> Baseline | None:
        with suppress(ValueError):
            files, pointer_targets, inodes, referenced_paths = json.loads(
                self._storage.read_data("baseline.json") if self._storage else b""
            )
            contents = {
                path: FileContent(text.encode("latin-1"), mode) for path, (text, mode) in files.items()
            }
            return Baseline(contents, pointer_targets, inodes, set(referenced_paths))
        return None


def list_guarded_paths(root: Path, data_directory: Path) -> list[Path]:
    """List the real paths below `root` that git runs or reads as config."""
    auditor = RepositoryAuditor(root, None)
    auditor.audit_repositories(SettingsPolicy([root], data_directory), read_user_settings(root), GitReport())
    return [path.resolve() for path in auditor.list_guarded_paths()]


def _encode_baseline(baseline: Baseline) -> bytes:
    files = {path: (content.data.decode("latin-1"), content.mode) for path, content in baseline.files.items()}
    fields = [
        files,
        baseline.pointer_targets,
        baseline.inode_by_git_directory,
        sorted(baseline.referenced_paths),
    ]
    return json.dumps(fields).encode()
