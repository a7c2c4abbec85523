"""One comparison of what git would run below a directory with its last trusted state."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ...boxes.workspace import read_confined_text
from . import config, references
from .config import GitSettings, SettingsPolicy
from .file_tree import FileContent, FileTree
from .report import GitReport, WithheldChange, describe_file_change
from .scanner import ScanResult

_MAX_CONFIG_BYTES = 4 << 20
_CONFIG_NAMES = ("config", "config.worktree")


@dataclass(slots=True)
class Baseline:
    """The trusted state below one directory, by relative path."""

    files: dict[str, FileContent] = field(default_factory=dict)
    pointer_targets: dict[str, str] = field(default_factory=dict)
    inode_by_git_directory: dict[str, int] = field(default_factory=dict)
    referenced_paths: set[str] = field(default_factory=set)  # includes those that do not exist

    def copy_entries(self, old_prefix: str, new_prefix: str) -> None:
        """Trust below `new_prefix` what is trusted below `old_prefix`."""
        for path in [path for path in self.files if path.startswith(old_prefix)]:
            self.files.setdefault(new_prefix + path.removeprefix(old_prefix), self.files[path])
        self.referenced_paths |= {
            new_prefix + path.removeprefix(old_prefix)
            for path in self.referenced_paths
            if path.startswith(old_prefix)
        }


@dataclass(frozen=True, slots=True)
class AuditScope:
    policy: SettingsPolicy
    user_settings: GitSettings  # the owner's global config
    user_config_paths: Collection[Path]
    is_protected: Callable[[Path], bool]  # true for a directory that no command could write
    # These write a confirmed change, and trust it. The last argument of the first is a pointer's target.
    restore_file: Callable[[str, FileContent, str | None], None]
    restore_settings: Callable[[str, GitSettings], None]


class AuditPass:
    """Reverts each hook, executable setting and pointer that differs from `baseline`, and renews it.

    A deletion runs nothing, so it is not reverted. A config is reverted before the paths that it names are
    visited, so that a command cannot make the audit remove other files.
    """

    def __init__(self, tree: FileTree, baseline: Baseline, scope: AuditScope, report: GitReport) -> None:
        self.next_baseline = Baseline()
        self._tree = tree
        self._baseline = baseline
        self._scope = scope
        self._report = report
        self._is_in_root_repository = False

    def audit_repositories(self, scan: ScanResult) -> None:
        self._follow_renames(scan.inode_by_git_directory)
        self.next_baseline.inode_by_git_directory = scan.inode_by_git_directory
        for prefix in scan.inode_by_git_directory:
            self._is_in_root_repository = prefix == ".git/"
            git_directory = self._tree.root / prefix
            is_trusted = self._scope.is_protected(git_directory)
            for name in _CONFIG_NAMES:
                self._audit_config(prefix, name, is_trusted)
            self._audit_pointer(f"{prefix}commondir", is_trusted)
            self._audit_path(
                f"{prefix}hooks", is_trusted, is_new=prefix not in self._baseline.inode_by_git_directory
            )
            self._audit_references(
                git_directory, git_directory.parent if git_directory.name == ".git" else git_directory
            )
        for path in scan.pointers:
            self._is_in_root_repository = path == ".git"
            work_tree = (self._tree.root / path).parent
            if target := self._audit_pointer(path, self._scope.is_protected(work_tree)):
                common_directory = Path(os.path.normpath(target / _read_text(target / "commondir").strip()))
                main_prefix = self._find_relative_path(common_directory.parent)
                if (
                    path not in self._baseline.pointer_targets
                    and common_directory != target
                    and main_prefix is not None
                ):
                    self._baseline.copy_entries(main_prefix and f"{main_prefix}/", path.removesuffix(".git"))
                self._audit_references(common_directory, work_tree)
        self._is_in_root_repository = True
        for config_path in self._scope.user_config_paths:
            self._audit_reference(config_path)
        # A command may have changed a file, and then removed the link to it, which a checkout would restore.
        referenced_paths = set(self.next_baseline.referenced_paths)
        for path in self._baseline.referenced_paths - referenced_paths:
            self._audit_reference(self._tree.root / path)
        self.next_baseline.referenced_paths = referenced_paths

    def _follow_renames(self, inode_by_git_directory: dict[str, int]) -> None:
        old_prefixes = {inode: prefix for prefix, inode in self._baseline.inode_by_git_directory.items()}
        for prefix, inode in inode_by_git_directory.items():
            if (old_prefix := old_prefixes.get(inode, prefix)) != prefix:
                self._baseline.copy_entries(old_prefix, prefix)
                if old_prefix.endswith(".git/") and prefix.endswith(".git/"):
                    self._baseline.copy_entries(
                        old_prefix.removesuffix(".git/"), prefix.removesuffix(".git/")
                    )

    def _find_relative_path(self, path: Path) -> str | None:
        if not path.is_relative_to(self._tree.root):
            return None
        return "/".join(path.relative_to(self._tree.root).parts)

    def _read_file(self, path: str) -> FileContent | None:
        """Read `path`. A file that cannot be read, but may be executable, is represented by its signature."""
        try:
            return self._tree.read_file(path)
        except OSError:
            with suppress(OSError):
                return FileContent(f"\0{self._tree.find_signature(path)}".encode(), 0o111)
        return None

    def _audit_config(self, prefix: str, name: str, is_trusted: bool) -> None:
        path = prefix + name
        old, new = self._baseline.files.get(path), self._read_file(path)
        if new and not (is_trusted or new.is_equivalent(old) or new.is_symlink or (old and old.is_symlink)):
            with suppress(OSError):  # a config that git cannot parse is reverted as a whole, below
                old_settings = config.parse_config(old.data if old else b"")
                unsafe_updates = {
                    key: values
                    for key, values in config.diff_settings(
                        old_settings, config.parse_config(new.data)
                    ).items()
                    if values and not self._scope.policy.is_harmless(self._tree.root / prefix, key, values)
                }
                if unsafe_updates:
                    data = config.update_config(
                        new.data, {key: old_settings.get(key, ()) for key in unsafe_updates}
                    )
                    self._revert_file(path, cleaned := FileContent(data, new.mode), new, unsafe_updates)
                    new = cleaned
                self.next_baseline.files[path] = new
                return
            is_trusted = b"[" not in new.data and new.mode != 0o111  # without a section, it is not git's
        if new:
            self._audit_file(path, is_trusted)

    def _audit_pointer(self, path: str, is_trusted: bool) -> Path | None:
        """Return the git directory that `path` names. Revert it if it newly names one that is not audited."""
        if (content := self._read_file(path)) is None:
            return None
        text = os.fsdecode(content.data[:5000].partition(b"\0")[0])
        if not content.is_symlink:
            text = (text.removeprefix("gitdir: ") if path.lower().endswith(".git") else text).rstrip("\r\n")
        target = Path(os.path.realpath((self._tree.root / path).parent / text))
        old_target = self._baseline.pointer_targets.get(path)
        is_redirecting_root = self._is_in_root_repository and (old_target or path != ".git")
        is_audited = self._scope.policy.is_inside_roots(target) and not is_redirecting_root
        if not (is_trusted or is_audited or str(target) == old_target):
            old = self._baseline.files.get(path)
            self._revert_file(
                path, old := None if content.is_equivalent(old) else old, content, target=str(target)
            )
            if old and old_target:
                self.next_baseline.files[path], self.next_baseline.pointer_targets[path] = old, old_target
            return None
        self.next_baseline.files[path], self.next_baseline.pointer_targets[path] = content, str(target)
        return target

    def _audit_references(self, git_directory: Path, work_tree: Path) -> None:
        """Audit the paths that the config in `git_directory`, its includes and the owner's config name."""
        all_settings = [self._scope.user_settings]
        config_paths = [git_directory / name for name in _CONFIG_NAMES]
        for config_path in config_paths:
            with suppress(OSError):
                all_settings.append(settings := config.parse_config(_read_text(config_path).encode()))
                for included_path in references.list_included_files(settings, config_path.parent):
                    if included_path not in config_paths:
                        self._audit_reference(included_path)
                        config_paths.append(included_path)
        for settings in all_settings:
            for path in (
                *references.list_hooks_directories(settings, work_tree),
                *references.iter_program_files(settings, work_tree),
            ):
                self._audit_reference(path)

    def _audit_reference(self, absolute_path: Path) -> None:
        """Audit a path that a trusted config or link names. Its first state is trusted with the reference."""
        path = self._find_relative_path(absolute_path)
        if path is None or path in self.next_baseline.referenced_paths:
            return
        self.next_baseline.referenced_paths.add(path)
        is_trusted = path not in self._baseline.referenced_paths or self._scope.is_protected(absolute_path)
        if not os.path.lexists(absolute_path):  # a checkout removed it, and the next one may bring it back
            self.next_baseline.files |= {
                file_path: content
                for file_path, content in self._baseline.files.items()
                if f"{file_path}/".startswith(f"{path}/")
            }
        parts = path.split("/")
        for depth in range(1, len(parts)):
            ancestor = "/".join(parts[:depth])
            if (self._tree.root / ancestor).is_symlink():
                self._audit_file(ancestor, is_trusted, link_suffix="/".join(parts[depth:]))
                return
        self._audit_path(path, is_trusted)

    def _audit_path(self, path: str, is_trusted: bool, is_new: bool = False) -> None:
        if not self._tree.is_directory(path):
            self._audit_file(path, is_trusted)
            return
        # In a work tree, or in a directory that only resembles a git directory, most files are not hooks.
        is_work_tree = self._tree.find_stat(f"{path}/.git") is not None
        file_names, subdirectory_names = self._tree.list_directory(path)
        files = {f"{path}/{name}".lstrip("/") for name in file_names}
        nested_files = [
            file_path
            for name in (() if is_work_tree else subdirectory_names)
            for file_path in self._tree.list_files(f"{path}/{name}".lstrip("/"))
        ]
        for file_path in sorted(files.union(nested_files)):
            is_hook = file_path in files and references.HOOK_NAME_PATTERN.fullmatch(
                file_path.rpartition("/")[2].lower()
            )
            if is_hook or not (is_work_tree or file_path.endswith(".sample")):
                is_unused = (
                    not is_hook
                    and (is_new or "/.git/" not in f"/{path}")
                    and not self._has_trusted_file(path)
                )
                self._audit_file(file_path, is_trusted or is_unused)

    def _has_trusted_file(self, directory: str) -> bool:
        """Return whether `directory` has a trusted hook, which may run the other files in it."""
        return any(
            path.startswith(f"{directory}/")
            and references.HOOK_NAME_PATTERN.fullmatch(path.rpartition("/")[2])
            for path in self._baseline.files
        )

    def _is_template_hook(self, path: str, content: FileContent) -> bool:
        """Return whether `content` is what the owner's `init.templateDir` gives each new clone at `path`."""
        _, separator, name = path.rpartition("/.git/hooks/")
        template = Path(os.path.expanduser(self._scope.user_settings.get("init.templatedir", ("",))[-1]))  # noqa: PTH111
        if not (separator and template.is_absolute()):
            return False
        directory = Path(os.path.realpath(template / "hooks"))
        with suppress(OSError):
            return not self._scope.policy.is_inside_roots(directory) and content.is_equivalent(
                FileTree(directory).read_file(name)
            )
        return False

    def _audit_file(self, path: str, is_trusted: bool, link_suffix: str = "") -> None:
        old, content = self._baseline.files.get(path), self._read_file(path)
        if content and not (
            is_trusted or content.is_equivalent(old) or self._is_template_hook(path, content)
        ):
            self._revert_file(path, restored := old if old and old.mode != 0o111 else None, content)
            content = restored
        if content:
            self.next_baseline.files[path] = content
            if content.is_symlink:
                target = (self._tree.root / path).parent / os.fsdecode(content.data) / link_suffix
                self._audit_reference(Path(os.path.normpath(target)))

    def _revert_file(
        self,
        path: str,
        old: FileContent | None,
        new: FileContent,
        settings: GitSettings | None = None,
        target: str | None = None,
    ) -> None:
        """Replace `new` with `old`. Pass the reverted `settings` of a config, or a pointer's `target`."""
        try:
            self._tree.grant_owner_access(path.rpartition("/")[0], writable=True)
            self._tree.overwrite_file(path, old)
        except OSError as error:
            self._report.warnings.append(
                f"{self._tree.root / path} changed, and could not be quarantined: {error.strerror}. "
                "Inspect it before you run git there."
            )
            return
        apply: Callable[[], None] | None = None
        if settings:
            apply = partial(self._scope.restore_settings, path, settings)
        elif new.mode != 0o111:
            apply = partial(self._scope.restore_file, path, new, target)
        description = config.format_settings(settings) if settings else describe_file_change(old, new)
        self._report.changes.append(
            WithheldChange(self._tree.root / path, description, new, apply, not self._is_in_root_repository)
        )


def _read_text(path: Path) -> str:
    if path.name in _CONFIG_NAMES and not os.path.lexists(path):  # cheaper than resolving each component
        return ""
    real_path = Path(os.path.realpath(path))
    return read_confined_text(real_path.parent, real_path.name, _MAX_CONFIG_BYTES)
