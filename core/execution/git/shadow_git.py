"""The git directory that a container sees, and the rules by which its changes reach the host's."""

import os
from contextlib import suppress
from pathlib import Path

from ....sandbox.container import BindMount
from . import layout, merges
from .config import SettingsPolicy
from .file_tree import FileContent, FileTree, Signature
from .report import GitReport
from .shadow_refs import RefMergingShadow, remove_stale_directories
from .shadow_settings import SettingsMergingShadow


class ShadowGitDirectory(RefMergingShadow, SettingsMergingShadow):
    """A repository's git directory, with those of its submodules and worktrees.

    Only the files that `layout` lists as inert, and the settings that `SettingsPolicy` allows, are exported.
    Where the host and a command changed the same thing, the host's version stays and no commit is lost.
    """

    def __init__(
        self, host_path: Path, storage_directory: Path, policy: SettingsPolicy, report: GitReport
    ) -> None:
        super().__init__(host_path, storage_directory)
        self._shared_trees: list[FileTree] = []
        for key in ("prefixes", "shared", "added_urls", "mounted_worktrees"):
            self._state.setdefault(key, [])
        self._state.setdefault("refs", {})
        if self._signatures:  # export what a crash left, before a mount hides its objects
            for path in filter(lambda path: path.endswith(".lock"), self._mirror.list_files("")):
                self._mirror.overwrite_file(path, None)
            self.synchronize(policy, report)
        shared_paths = [
            prefix + name
            for prefix in sorted(layout.list_git_prefixes(self.host))
            for name in layout.SHAREABLE_DIRECTORIES
            if self.host.is_directory(prefix + name)
        ]
        for path in set(shared_paths) ^ set(self._state["shared"]):
            self._mirror.remove_directory(path, recursive=True)
            self._forget_files(f"{path}/")
        self._state["shared"] = shared_paths
        self._shared_trees = [FileTree(host_path / path) for path in shared_paths]

    @property
    def is_intact(self) -> bool:
        return super().is_intact and all(tree.is_at_root for tree in self._shared_trees)

    @property
    def added_urls(self) -> list[str]:
        """The remote URLs in the host's config that a command added without a confirm."""
        return list(self._state["added_urls"])

    def list_mounts(self) -> list[BindMount]:
        mounts = super().list_mounts()
        for path in self._state["shared"]:
            self._mirror.create_directory(path)
            mounts.append(BindMount(self.host.root / path, self.host.root / path, writable=True))
            if path.rpartition("/")[2] == "objects":
                # info/alternates names repositories, in which a fetch on the host runs git.
                for tree in (self.host, self._mirror):
                    tree.create_directory(f"{path}/info")
                mounts.append(
                    BindMount(self._mirror.root / path / "info", self.host.root / path / "info", True)
                )
        return mounts

    def list_protected_paths(self) -> list[Path]:
        return [self.host.root / prefix for prefix in self._state["prefixes"]]

    def _forget_files(self, prefix: str) -> None:
        for path in [path for path in self._signatures if path.startswith(prefix)]:
            del self._signatures[path]
        self._state["refs"] = {
            key: refs for key, refs in self._state["refs"].items() if not key.startswith(prefix)
        }

    def _synchronize_files(self, policy: SettingsPolicy, report: GitReport) -> None:
        if self._signatures and not self._mirror.find_signature("HEAD"):
            self._forget_files("")  # the mirror is damaged, so its missing refs are not deletions
        for prefix in filter(None, self._state["prefixes"]):
            self._propagate_removal(prefix)
        prefixes = layout.list_git_prefixes(self.host)
        for prefix in sorted(layout.list_git_prefixes(self._mirror) - prefixes):
            if not layout.overlaps_git_directory(prefix, prefixes):
                prefixes.add(prefix)
        self._state["prefixes"] = sorted(prefixes)
        # Containers with different roots share this mirror, and any of them may synchronize it.
        self._state["mounted_worktrees"] = [
            prefix
            for prefix in filter(layout.is_worktree_prefix, sorted(prefixes))
            if (pointer := self._find_work_tree_pointer(prefix))
            and (prefix in self._state["mounted_worktrees"] or policy.is_inside_roots(pointer))
        ]
        host_files: dict[str, Signature] = {}
        mirror_files: dict[str, Signature] = {}
        for prefix in prefixes:
            host_files |= layout.scan_git_directory(self.host, prefix, self._state["shared"])
            mirror_files |= layout.scan_git_directory(self._mirror, prefix, self._state["shared"])
        changed_names: dict[tuple[str, layout.FileKind | None], list[str]] = {}
        for path in self._list_changed_paths(host_files, mirror_files):
            prefix = max((prefix for prefix in prefixes if path.startswith(prefix)), key=len)
            name = path.removeprefix(prefix)
            changed_names.setdefault((prefix, layout.classify_file(name)), []).append(name)
        for prefix in sorted({prefix for prefix, kind in changed_names if kind}):
            is_foreign = self._is_foreign_worktree(prefix)
            has_operation_conflict = self._has_operation_conflict(
                prefix, changed_names.get((prefix, "state"), []), host_files, mirror_files, report
            )
            for kind in layout.PATTERN_BY_KIND:
                names = changed_names.get((prefix, kind), [])
                if kind == "ref" and names:
                    with self._collect_errors(f"{prefix}refs"):
                        self._synchronize_refs(prefix, report)
                    continue
                # A reftable is consistent only as a whole, so it cannot be merged file by file.
                host_wins = is_foreign or (
                    kind == "reftable" and self._has_reftable_conflict(prefix, names, report)
                )
                if kind == "reftable":  # a table is deleted only after its entry in tables.list
                    names.sort(key=lambda name: prefix + name not in mirror_files)
                for name in names:
                    with self._collect_errors(path := prefix + name):
                        signatures = host_files.get(path), mirror_files.get(path)
                        is_discarded = host_wins or (
                            has_operation_conflict and layout.is_operation_file(name)
                        )
                        self._synchronize_file(prefix, name, kind, signatures, is_discarded, policy, report)
            if not layout.is_worktree_prefix(prefix):
                for name in ("objects", "refs"):
                    with suppress(NotADirectoryError):
                        self.host.create_directory(prefix + name)
                        self._mirror.create_directory(prefix + name)
                with suppress(NotADirectoryError):
                    self._mirror.create_directory(f"{prefix}hooks")

    def _find_work_tree_pointer(self, prefix: str) -> Path | None:
        """Return the path of the `.git` file that the host's git directory `prefix` belongs to, if linked."""
        data = self.host.read_data(f"{prefix}gitdir") if layout.is_worktree_prefix(prefix) else b""
        return self._resolve_pointer(prefix, data) if data else None

    def _is_foreign_worktree(self, prefix: str) -> bool:
        """Return whether `prefix` is of a work tree that no container sees, which git there would prune."""
        return prefix not in self._state["mounted_worktrees"] and bool(self._find_work_tree_pointer(prefix))

    def _resolve_pointer(self, prefix: str, data: bytes) -> Path:
        return Path(os.path.realpath(self.host.root / prefix / os.fsdecode(data.replace(b"\0", b"").strip())))

    def _propagate_removal(self, prefix: str) -> None:
        """Remove the git directory `prefix` on one side if it has been removed on the other."""
        directory = prefix.rstrip("/")
        if not self.host.is_directory(directory):
            if not any(path.startswith(prefix) and host for path, (host, _) in self._signatures.items()):
                return
            self._mirror.remove_directory(directory, recursive=True)
        elif self._mirror.is_directory(directory):
            return
        elif (
            any(path.startswith(prefix) and mirror for path, (_, mirror) in self._signatures.items())
            and f"{prefix}objects" not in self._state["shared"]
            and not self._is_foreign_worktree(prefix)
            and not ((pointer := self._find_work_tree_pointer(prefix)) and os.path.lexists(pointer))
        ):
            self.host.remove_directory(directory, recursive=True)
        self._forget_files(prefix)

    def _synchronize_file(
        self,
        prefix: str,
        name: str,
        kind: layout.FileKind,
        signatures: tuple[Signature | None, Signature | None],
        host_wins: bool,
        policy: SettingsPolicy,
        report: GitReport,
    ) -> None:
        path, (host_signature, mirror_signature) = prefix + name, signatures
        last_host_signature, last_mirror_signature = self._signatures.get(path, (None, None))
        has_conflict = host_signature != last_host_signature
        is_exported = mirror_signature != last_mirror_signature and not host_wins
        if kind == "object":
            source, target = (
                (self._mirror, self.host) if is_exported and not has_conflict else (self.host, self._mirror)
            )
            _copy_file(source, target, path)
            self._record_signatures(path, self.host.find_signature(path), self._mirror.find_signature(path))
            return
        content = self._mirror.read_file(path) if is_exported else None
        is_deleting_head = name == "HEAD" and content is None
        if is_exported and (
            kind == "guarded" or (kind in ("config", "pointer") and (not content or content.is_symlink))
        ):
            self._withhold_file(path, mirror_signature, report)
            mirror_signature = self._mirror.find_signature(path)
        elif not is_exported or is_deleting_head or (content and content.is_symlink):
            pass
        elif kind == "config" and content:
            self._export_settings(prefix, path, content, policy, report)
        elif content and not self._is_exportable(prefix, name, content.data, policy):
            # It stays in the mirror, so that the operation can continue in the sandbox.
            self._record_signatures(
                path,
                self.host.replace_file(path, None, host_signature) if kind == "state" else host_signature,
                mirror_signature,
            )
            if kind == "state":
                report.warnings.append(
                    f"{self.host.root / path} names a program to run, so it was not copied to the host. "
                    "Continue or abort that operation in the sandbox."
                )
            return
        elif not has_conflict:
            inert_content = content and content._replace(mode=content.mode & ~0o111)
            new_signature = self.host.replace_file(path, inert_content, host_signature)
            self._record_signatures(path, new_signature, mirror_signature)
            self._finish_copy(prefix, name, kind, content, self._mirror, self.host)
            return
        elif content and kind in ("index", "log"):
            self.host.replace_file(path, self._merge_file(prefix, name, content), host_signature)
        elif name == "HEAD" and content and content.data != self.host.read_data(path):
            report.warnings.append(
                f"{self.host.root / path} changed on the host too, and the host's was kept."
            )
        content = self._import_file(path, mirror_signature)
        self._finish_copy(prefix, name, kind, content, self.host, self._mirror)

    def _merge_file(self, prefix: str, name: str, content: FileContent) -> FileContent:
        """Merge `content`, a command's version of the index or reflog `name`, with the host's."""
        host_content = self.host.read_file(prefix + name) or FileContent(b"")
        if name != "index":
            return FileContent(merges.merge_reflogs(host_content.data, content.data))
        base_data = self._storage.read_data(f"base/{prefix}{name}")
        data = merges.merge_indexes(self.host.root / prefix, base_data, host_content.data, content.data)
        return FileContent(
            data, mtime_ns=min(filter(None, (host_content.mtime_ns, content.mtime_ns)), default=None)
        )

    def _finish_copy(
        self,
        prefix: str,
        name: str,
        kind: layout.FileKind,
        content: FileContent | None,
        source: FileTree,
        target: FileTree,
    ) -> None:
        """Store the base of the next merge, and remove the directories that `source` no longer has."""
        if kind in ("index", "config"):
            self._storage.overwrite_file(f"base/{prefix}{name}", content)
        if content is None:
            remove_stale_directories(prefix, name, source, target)

    def _is_exportable(self, prefix: str, name: str, data: bytes, policy: SettingsPolicy) -> bool:
        if name == "commondir":
            return layout.is_worktree_prefix(prefix) and data == b"../..\n"
        if name == "gitdir":
            return layout.is_worktree_prefix(prefix) and policy.is_inside_roots(
                self._resolve_pointer(prefix, data)
            )
        return layout.is_safe_content(name, data)

    def _has_operation_conflict(
        self,
        prefix: str,
        names: list[str],
        host_files: dict[str, Signature],
        mirror_files: dict[str, Signature],
        report: GitReport,
    ) -> bool:
        """Return whether both sides changed a stopped operation, whose files must never be mixed."""
        paths = [prefix + name for name in names if layout.is_operation_file(name)]
        has_conflict = all(
            any(files.get(path) != self._signatures.get(path, (None, None))[side] for path in paths)
            for side, files in enumerate((host_files, mirror_files))
        )
        if has_conflict:
            report.warnings.append(
                f"A merge, rebase or cherry-pick in {self.host.root / prefix} changed on the host too, and "
                "the host's was kept. To find the command's commits, run: git fsck --lost-found"
            )
        return has_conflict

    def _has_reftable_conflict(self, prefix: str, names: list[str], report: GitReport) -> bool:
        path = f"{prefix}reftable/tables.list"
        signatures = self.host.find_signature(path), self._mirror.find_signature(path)
        last_host_signature, last_mirror_signature = self._signatures.get(path, (None, None))
        if not names or signatures[0] == last_host_signature:
            return False
        if signatures[1] != last_mirror_signature:
            report.warnings.append(
                f"The refs of {self.host.root / prefix} changed on the host too, and the host's were kept. "
                "To find the command's commits, run: git fsck --lost-found"
            )
        return True


def _copy_file(source: FileTree, target: FileTree, path: str) -> None:
    """Stream `path` from `source` to `target`, or delete it there if `source` lacks it."""
    if source.find_signature(path) is None:
        target.overwrite_file(path, None)
    else:
        with source.open_file(path) as file:
            target.overwrite_file(path, file)
