"""The shadows and auditors that cover one container's writable directories. Every method blocks."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from weakref import WeakValueDictionary

from ....sandbox.container import BindMount
from ....sandbox.worker.files import open_directory
from . import config, host_settings, references
from .auditor import RepositoryAuditor
from .config import GitSettings, SettingsPolicy
from .file_tree import FileContent, FileTree
from .report import GitReport
from .repository import find_git_directory
from .retention import prune_storage
from .shadow import ShadowDirectory, ShadowHooksDirectory
from .shadow_git import ShadowGitDirectory
from .shadow_view import ReadOnlyGitDirectory
from .ssh_relay import SshContext
from .user_settings import read_user_settings

_registry_lock = threading.Lock()
_shadows_by_storage: WeakValueDictionary[Path, ShadowDirectory] = WeakValueDictionary()
_auditors_by_root: WeakValueDictionary[Path, RepositoryAuditor] = WeakValueDictionary()


class GuardedDirectories:
    """Shadows the repository at each of `roots`, and audits every other repository below them.

    An agent's containers share one shadow of a repository, stored below `storage_directory`, so git's own
    locks order their commands. `settings_tree` receives the files of `host_settings.CONTAINER_DIRECTORY`.
    """

    def __init__(
        self,
        policy: SettingsPolicy,
        working_directory: Path,
        main_repository: Path | None,
        enclosing_repository: Path | None,
        storage_directory: Path,
        settings_tree: FileTree | None,
    ) -> None:
        self.pattern_settings: dict[str, str] = {}
        self._policy = policy
        self._working_directory = working_directory
        self._main_repository = main_repository
        self._enclosing_repository = enclosing_repository
        self._storage_directory = storage_directory
        self._settings_tree = settings_tree
        self._user_settings: GitSettings = {}
        self._container_files: dict[str, bytes] = {}
        self._shadows: dict[Path, ShadowDirectory] = {}
        self._auditors: list[RepositoryAuditor] = []

    def open_directories(self, report: GitReport) -> list[BindMount]:
        """Bring the shadows up to date, and return their mounts."""
        with _registry_lock:
            audit_paths = [self._get_storage_path("audit", root) for root in _auditors_by_root]
            prune_storage(self._storage_directory, {*_shadows_by_storage, *audit_paths})
            for root in self._policy.roots:
                auditor = _auditors_by_root.get(root)
                if not (auditor and auditor.tree.is_at_root):
                    auditor = _auditors_by_root[root] = RepositoryAuditor(
                        root, self._get_storage_path("audit", root)
                    )
                self._auditors.append(auditor)
            for path in self._iter_git_directories():
                self._open_shadow(
                    path, lambda path, storage: ShadowGitDirectory(path, storage, self._policy, report)
                )
            if self._enclosing_repository:
                self._open_shadow(
                    self._enclosing_repository,
                    lambda path, storage: ReadOnlyGitDirectory(
                        path, storage, self._policy, report, self._working_directory
                    ),
                    key=self._working_directory / ".git" / "enclosing",
                )
            self._refresh_settings()
            for path in self._iter_hooks_directories():
                with suppress(OSError), open_directory(path, create=True):  # otherwise the audit covers it
                    self._open_shadow(path, ShadowHooksDirectory)
        self.synchronize_shadows(report)
        return [mount for shadow in self._shadows.values() for mount in shadow.list_mounts()]

    @property
    def has_roots(self) -> bool:
        return bool(self._policy.roots)

    @property
    def has_other_lease(self) -> bool:
        """True if, besides this container's lease, another container has one on the same directory."""
        return any(auditor.lease_count > 1 for auditor in self._auditors)

    @property
    def has_blocked_shadow(self) -> bool:
        return any(shadow.is_blocked for shadow in self._shadows.values())

    @property
    def has_lost_git_directory(self) -> bool:
        return any(
            isinstance(shadow, ShadowGitDirectory) and not shadow.is_intact
            for shadow in self._shadows.values()
        )

    @property
    def has_unshadowed_directory(self) -> bool:
        """True if a new container would shadow a directory that this one can write directly."""
        return any(
            not (path in self._shadows and self._shadows[path].is_intact)
            for path in (*self._iter_git_directories(), *self._iter_hooks_directories())
        )

    def acquire_leases(self, report: GitReport) -> None:
        self._refresh_settings()
        for auditor in self._auditors:
            auditor.acquire_lease(
                self, list(self._shadows.values()), self._policy, self._user_settings, report
            )

    def release_leases(self) -> None:
        for auditor in self._auditors:
            auditor.release_lease(self)

    def synchronize_shadows(self, report: GitReport) -> None:
        for shadow in self._shadows.values():
            shadow.synchronize(self._policy, report)

    def audit_repositories(self, report: GitReport) -> None:
        for auditor in self._auditors:
            auditor.audit_repositories(self._policy, self._user_settings, report)

    def load_ssh_context(self) -> SshContext:
        shadow = self._find_project_shadow()
        settings = _read_project_settings(shadow)
        configured_command = (self._user_settings | settings).get("core.sshcommand", ("ssh",))[-1]
        urls = {url for key, values in settings.items() if config.is_url_key(key) for url in values}
        return SshContext(
            os.environ.get("GIT_SSH_COMMAND") or configured_command,
            sorted(urls.difference(shadow.added_urls)) if shadow else [],
            shadow.host.root if shadow else None,
        )

    def _get_storage_path(self, kind: str, path: Path) -> Path:
        return self._storage_directory / kind / sha256(os.fsencode(path)).hexdigest()[:24]

    def _open_shadow(
        self, path: Path, create_shadow: Callable[[Path, Path], ShadowDirectory], key: Path | None = None
    ) -> None:
        """Open the shadow of `path`. Containers that pass the same `key`, by default `path`, share it."""
        shadow = _shadows_by_storage.get(storage_path := self._get_storage_path("shadows", key or path))
        if not (shadow and shadow.is_intact):
            shadow = _shadows_by_storage[storage_path] = create_shadow(path, storage_path)
        self._shadows[path] = shadow

    def _iter_git_directories(self) -> Iterator[Path]:
        for root in self._policy.roots:
            if path := root if root == self._main_repository else find_git_directory(root):
                yield path

    def _find_project_shadow(self) -> ShadowGitDirectory | None:
        path = self._main_repository or find_git_directory(self._working_directory)
        shadow = self._shadows.get(path) if path else None
        return shadow if isinstance(shadow, ShadowGitDirectory) and shadow.is_intact else None

    def _iter_hooks_directories(self) -> Iterator[Path]:
        """Yield the project's hooks directories that lie in its work tree."""
        if shadow := self._find_project_shadow():
            work_tree, settings = (
                self._working_directory,
                self._user_settings | _read_project_settings(shadow),
            )
            for path in (shadow.host.root / "hooks", *references.list_hooks_directories(settings, work_tree)):
                path = Path(os.path.realpath(path))
                if (
                    work_tree in path.parents
                    and not path.is_relative_to(shadow.host.root)
                    and not path.is_file()
                ):
                    yield path

    def _refresh_settings(self) -> None:
        if not self._settings_tree:
            return
        self._user_settings = read_user_settings(self._working_directory)
        settings = self._user_settings | _read_project_settings(self._find_project_shadow())
        self.pattern_settings = host_settings.build_pattern_settings(settings)
        files = host_settings.build_container_files(self._user_settings, settings, self._policy)
        for name, data in files.items():
            if data != self._container_files.get(name):
                self._settings_tree.overwrite_file(name, FileContent(data))
        self._container_files = files


def _read_project_settings(shadow: ShadowGitDirectory | None) -> GitSettings:
    """Read the project's config only behind `shadow`, and without includes: a command can write those."""
    with suppress(OSError):
        if shadow:
            return config.parse_config(shadow.host.read_data("config"))
    return {}
