"""The paths that an execution environment can read and write."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from stat import S_ISREG
from typing import Self

from ...sandbox.runtime import get_podman_label
from ..config.sandbox import SandboxConfig
from ..errors import MuntinError
from ..paths import HomePaths, ensure_private_directory
from ..policy.action import WriteScope
from ..policy.session_spec import SessionSpec
from .git.repository import find_enclosing_repository, find_git_directory, find_main_repository
from .mount_validation import validate_mount_path, validate_project_directory
lazy from .git.auditor import list_guarded_paths
lazy from .git.user_settings import list_user_config_paths

SCRATCH_DIRECTORY = Path("/scratch")
TMP_DIRECTORY = Path("/tmp")
# The workspace entries that later sessions read, most sensitive first.
_CONTEXT_FILE_SCOPES: dict[str, WriteScope] = {
    "agents.md": "prompt",
    "soul.md": "prompt",
    "user.md": "prompt",
    "skills": "prompt",
    "memory.md": "memory",
    "memory": "notes",
}


def format_execution_location(spec: SessionSpec, elevated: bool = False) -> str:
    """Describe where a call would run, for a confirm. Grants store and hash this text: keep it stable."""
    if elevated or not spec.sandboxed:
        return "host"
    network = spec.sandbox.network
    hosts = network if isinstance(network, str) else ", ".join(network)
    return f"{get_podman_label()} · network {hosts if hosts not in ('', 'none') else 'off'}"


def get_command_write_scope(spec: SessionSpec, elevated: bool = False) -> WriteScope:
    """Return the widest scope that any command under `spec` can write to."""
    if (
        elevated
        or not spec.sandboxed
        or any(parse_mount_spec(mount_spec)[1] for mount_spec in spec.sandbox.mounts)
    ):
        return "elsewhere"
    if spec.sandbox.workspace_access != "rw":
        return "elsewhere" if spec.sandbox.host_ports else "scratch"
    return "project" if spec.project else "workspace"


def resolve_extra_mounts(home: HomePaths, agent_id: str, sandbox_config: SandboxConfig) -> dict[Path, bool]:
    """Validate `sandbox_config.mounts`, and map each resolved path to whether it is writable."""
    mounts = {}
    for raw_path, is_writable in map(parse_mount_spec, sandbox_config.mounts):
        path = validate_mount_path(home, raw_path, agent_id)
        if not os.access(path, os.R_OK):
            raise MuntinError(
                f"sandbox.mounts has {raw_path}, which cannot be read. Create it, or remove the entry."
            )
        mounts[path] = is_writable
    return mounts


def get_scratch_directory(home: HomePaths, agent_id: str, owner_key: str) -> Path:
    """Return the directory for the files of `owner_key`, a session or guest without workspace access."""
    return home.agents_directory / agent_id / "scratch" / sha256(owner_key.encode()).hexdigest()[:24]


@dataclass(frozen=True, slots=True)
class MountPlan:
    """The mounts of one environment. A container sees host paths unchanged, except `SCRATCH_DIRECTORY`."""

    working_directory: Path  # the base of commands and relative paths
    writable_by_path: dict[Path, bool]  # the visible paths; the longest matching prefix applies
    workspace: Path | None = None
    project: Path | None = None
    scratch: Path | None = None
    extra_mounts: tuple[Path, ...] = ()
    main_repository: Path | None = None  # the git directory that `project` shares, if it is a linked worktree
    enclosing_repository: Path | None = None  # the git directory above `project`, which is shown read-only

    @classmethod
    def from_spec(
        cls,
        home: HomePaths,
        agent_id: str,
        spec: SessionSpec,
        *,
        on_host: bool,
        extra_mounts_only: bool,
        owner_key: str | None,
    ) -> Self:
        """Validate the directories that `spec` names, and plan their mounts.

        `extra_mounts_only` omits all but `sandbox.mounts`. `owner_key`, a session key or guest id, selects
        the scratch directory; None means no scratch directory.
        """
        workspace = project = scratch = main_repository = enclosing_repository = None
        access = "rw" if on_host and spec.sandboxed else spec.sandbox.workspace_access  # rw if elevated
        writable_by_path = {} if on_host else resolve_extra_mounts(home, agent_id, spec.sandbox)
        extra_mounts = tuple(writable_by_path)
        if not extra_mounts_only and access != "none":
            workspace = validate_mount_path(
                home, ensure_private_directory(home.agents_directory / agent_id / "workspace"), agent_id
            )
            writable_by_path[workspace] = access == "rw"
        if not extra_mounts_only and spec.project:
            if (project := validate_project_directory(home, spec.project, agent_id)) != Path(spec.project):
                raise MuntinError(
                    f"The project {spec.project} is now a link to {project}. Open that instead."
                )
            writable_by_path[project] = access == "rw"
            if not on_host and (main_repository := find_main_repository(project)):
                writable_by_path[validate_mount_path(home, main_repository, agent_id)] = access == "rw"
            if not (on_host or spec.guest) and (work_tree := find_enclosing_repository(project)):
                with suppress(MuntinError):  # such as a repository at the home directory
                    is_mounted = _find_longest_prefix(writable_by_path, work_tree / ".git")
                    if not is_mounted and find_git_directory(work_tree) == work_tree / ".git":
                        enclosing_repository = validate_mount_path(home, work_tree, agent_id) / ".git"
        if not extra_mounts_only and access == "none" and owner_key:
            scratch = ensure_private_directory(get_scratch_directory(home, agent_id, owner_key))
            if on_host:
                scratch = scratch.resolve()
                writable_by_path[scratch] = True
                return cls(project or scratch, writable_by_path, None, project, scratch)
        working_directory = project or workspace or (SCRATCH_DIRECTORY if scratch else TMP_DIRECTORY)
        return cls(
            working_directory,
            writable_by_path,
            workspace,
            project,
            scratch,
            extra_mounts,
            main_repository,
            enclosing_repository,
        )

    def list_writable_roots(self) -> list[Path]:
        """List the writable directories that the owner also uses on the host."""
        roots = (self.workspace, self.project, self.main_repository, *self.extra_mounts)
        return list(
            dict.fromkeys(root for root in roots if root and self.writable_by_path[root] and root.is_dir())
        )

    def apply_write_protection(self, home: HomePaths, on_host: bool) -> Self:
        """Return a copy in which muntin's code, the user's git config and `.git` pointers are read-only.

        `GitGuard` covers a container's repositories. `on_host`, their hooks and config are read-only too.
        """
        read_only_paths = [*list_user_config_paths(), *_iter_installed_code_paths()]
        for root in self.list_writable_roots():
            if (pointer := root / ".git").is_file() and not pointer.is_symlink():
                read_only_paths.append(pointer)
        writable_by_path = _mark_paths_read_only(self.writable_by_path, read_only_paths)
        for root in self.list_writable_roots() if on_host else ():
            writable_by_path |= dict.fromkeys(list_guarded_paths(root, home.agents_directory), False)
        return replace(self, writable_by_path=writable_by_path)

    def compute_fingerprint(self) -> list[object]:
        """Return a value that changes when a rename on the host detaches one of the mounts."""
        fingerprint: list[object] = []
        for path in self.writable_by_path:
            with suppress(OSError):
                stat_result = path.lstat()
                fingerprint.append(
                    (stat_result.st_ino, S_ISREG(stat_result.st_mode) and stat_result.st_ctime_ns)
                )
        return fingerprint

    def get_write_scope(self, path: Path) -> WriteScope | None:
        """Return the scope of a write to `path`, which must be symlink-free, or None if it is read-only."""
        if mount := _find_longest_prefix(self.writable_by_path, path):
            if not self.writable_by_path[mount]:
                return None
        elif not (self.scratch and SCRATCH_DIRECTORY in path.parents) and TMP_DIRECTORY not in path.parents:
            return None
        # Git reads program names from `.git` and from dotfiles in HOME (/tmp), and read-only git commands
        # need no confirm.
        if ".git" in map(str.lower, path.parts) or (not mount and str(path).startswith(f"{TMP_DIRECTORY}/.")):
            return "elsewhere"
        if self.workspace and self.workspace in path.parents:
            if context_file_scope := self._get_context_file_scope(self.workspace, path):
                return context_file_scope
            return "project" if self.project and self.project in path.parents else "workspace"
        if self.project and self.project in path.parents:
            return "project"
        return "elsewhere" if mount and mount != self.scratch else "scratch"

    @staticmethod
    def _get_context_file_scope(workspace: Path, path: Path) -> WriteScope | None:
        """Return the scope of `path` if it is a prompt file, skill or note, or the symlink target of one."""
        top_level_name = path.relative_to(workspace).parts[0].lower()
        entries = [
            *workspace.glob("*.md"),
            workspace / "memory",
            workspace / "skills",
            *workspace.glob("skills/*"),
            *workspace.glob("skills/*/*"),
        ]
        symlinks = [
            entry for entry in entries if entry.is_symlink() and path.is_relative_to(os.path.realpath(entry))
        ]
        names = {top_level_name, *(link.relative_to(workspace).parts[0].lower() for link in symlinks)}
        return next(
            (write_scope for name, write_scope in _CONTEXT_FILE_SCOPES.items() if name in names), None
        )


def parse_mount_spec(mount_spec: str) -> tuple[str, bool]:
    return re.sub(r"(?i)\s*:\s*r[ow]$", "", mount_spec), bool(re.search(r"(?i):\s*rw$", mount_spec))


def _iter_installed_code_paths() -> Iterator[Path]:
    """Yield the directories from which the gateway loads code at its next start."""
    package_directory = Path(__file__).parents[2]
    source_directories = [str(package_directory / name) for name in ("core", "tui", "sandbox", "themes")]
    for directory in (*source_directories, sys.prefix, *sys.path):
        # The gateway runs in `/`, so `PYTHONPATH=.` adds that, which would make every mount read-only.
        if directory and (path := Path(directory).resolve()) != Path("/"):
            yield path


def _mark_paths_read_only(
    writable_by_path: dict[Path, bool], read_only_paths: list[Path]
) -> dict[Path, bool]:
    """Return `writable_by_path` with a read-only mount for each of `read_only_paths` that was writable.

    Each intermediate directory becomes a mount point too, so that a command cannot rename it to replace the
    protected path.
    """
    protected_paths = set(read_only_paths)
    mounts = {
        path: is_writable and not _find_longest_prefix(protected_paths, path)
        for path, is_writable in writable_by_path.items()
    }
    for path in sorted(protected_paths):
        if (mount := _find_longest_prefix(mounts, path)) and mounts[mount] and os.path.lexists(path):
            mounts[path] = False
    for path in list(mounts):
        if (mount := _find_longest_prefix(mounts, path.parent)) and mounts[mount]:
            mounts |= {directory: True for directory in path.parents if mount in directory.parents}
    return mounts


def _find_longest_prefix(prefixes: dict[Path, bool] | set[Path], path: Path) -> Path | None:
    return next((candidate for candidate in (path, *path.parents) if candidate in prefixes), None)
