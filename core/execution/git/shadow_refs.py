"""The synchronization of refs between a git directory and its mirror."""

import errno
import os
from abc import ABC
from contextlib import suppress

from . import layout, merges
from .file_tree import ConcurrentUpdateError, FileContent, FileTree, Signature
from .host_git import run_git
from .report import GitReport
from .shadow import ShadowDirectory

_CONFLICT_REF_PREFIX = "refs/muntin/conflicts/"


class RefMergingShadow(ShadowDirectory, ABC):
    """Keeps, in its state's "refs", each git directory's ref files as the mirror last had them."""

    def _synchronize_refs(self, prefix: str, report: GitReport) -> None:
        """Merge by ref, not by file, since either side may have moved a ref into `packed-refs`."""
        mirror_files = _list_ref_files(self._mirror, prefix)
        base_texts = self._state["refs"].get(prefix, {})
        mirror_texts = {
            name: base_texts[name]
            if name in base_texts and signature == self._signatures.get(prefix + name, (None, None))[1]
            else os.fsdecode(self._mirror.read_data(prefix + name))
            for name, signature in mirror_files.items()
        }
        if mirror_texts != base_texts:
            _require_unchanged_refs(self._mirror, prefix, mirror_files)
            self._export_refs(prefix, merges.parse_refs(base_texts), merges.parse_refs(mirror_texts), report)
        self._state["refs"] = self._state["refs"] | {prefix: mirror_texts}
        host_files = _list_ref_files(self.host, prefix)
        changed_names = {
            name
            for name in {*host_files, *mirror_files, *base_texts}
            if (host_files.get(name), mirror_files.get(name))
            != self._signatures.get(prefix + name, (None, None))
        }
        has_deletion = not host_files.keys() >= changed_names
        if "packed-refs" in changed_names or (has_deletion and "packed-refs" in mirror_files):
            # It gets the host's loose refs too. A running `git pack-refs` may be about to delete the
            # mirror's, and they would then seem deleted by a command.
            text = merges.format_packed_refs(self._read_host_refs(prefix, host_files))
            path = f"{prefix}packed-refs"
            signature = self._mirror.replace_file(
                path,
                FileContent(os.fsencode(text)),
                mirror_files.get("packed-refs"),
                # Git deletes a ref under the same lock, and `text` would bring it back.
                lambda: mirror_files.keys() <= _list_ref_files(self._mirror, prefix).keys(),
            )
            self._record_signatures(path, host_files.get("packed-refs"), signature)
            mirror_texts["packed-refs"] = text
        # The deletions come first, since they may free a name for a directory.
        for name in sorted(changed_names - {"packed-refs"}, key=host_files.__contains__):
            if content := self._import_file(prefix + name, mirror_files.get(name)):
                mirror_texts[name] = os.fsdecode(content.data)
            else:
                mirror_texts.pop(name, None)
                remove_stale_directories(prefix, name, self.host, self._mirror)

    def _read_host_refs(self, prefix: str, files: dict[str, Signature]) -> dict[str, str]:
        refs = merges.parse_refs({name: os.fsdecode(self.host.read_data(prefix + name)) for name in files})
        _require_unchanged_refs(self.host, prefix, files)
        return refs

    def _export_refs(
        self, prefix: str, base: dict[str, str], sandbox: dict[str, str], report: GitReport
    ) -> None:
        host_files = _list_ref_files(self.host, prefix)
        host = self._read_host_refs(prefix, host_files)
        changes = {
            name: sandbox.get(name)
            for name in base.keys() | sandbox.keys()
            if sandbox.get(name) not in (base.get(name), host.get(name))
        }
        missing_ids = self._find_missing_objects(prefix, {value for value in changes.values() if value})
        host_only_names = host.keys() - base.keys()
        rebased_names = self._list_newly_rebased_branches()
        updates: dict[str, str | None] = {}
        for name, value in changes.items():
            has_name_conflict = any(
                other.startswith(f"{name}/") or name.startswith(f"{other}/") for other in host_only_names
            )
            if has_name_conflict:  # the reflog's path conflicts too
                self._mirror.overwrite_file(f"{prefix}logs/{name}", None)
            if value in missing_ids:
                report.warnings.append(
                    f"{name} was not updated on the host, because the object {value} does not exist there. "
                    "A concurrent `git gc --prune=now` can cause this."
                )
            elif host.get(name) == base.get(name) and not (has_name_conflict or name in rebased_names):
                updates[name] = value
            elif value and not name.startswith("refs/remotes/") and " " not in value:
                updates[saved_name := f"{_CONFLICT_REF_PREFIX}{value[:12]}"] = value
                report.warnings.append(
                    f"{name} conflicts with a change on the host. The host's was kept, "
                    f"and the command's commit is at {saved_name}."
                )
        _require_unchanged_refs(self.host, prefix, host_files)
        if deleted_names := {name for name, value in updates.items() if value is None}:
            data = self.host.read_data(f"{prefix}packed-refs")
            if (new_data := merges.remove_packed_refs(data, deleted_names)) != data:
                self.host.replace_file(
                    f"{prefix}packed-refs", FileContent(new_data), host_files.get("packed-refs")
                )
        for name, value in sorted(updates.items(), key=lambda item: item[1] is not None):
            content = FileContent(os.fsencode(f"{value}\n")) if value else None
            self.host.replace_file(prefix + name, content, host_files.get(name))
            if content is None:
                remove_stale_directories(prefix, name, self._mirror, self.host)

    def _list_newly_rebased_branches(self) -> set[str]:
        """List the branches of the rebases that the host has started since the last synchronization.

        Git could not finish such a rebase if its branch moved.
        """
        return {
            os.fsdecode(self.host.read_data(path)).strip()
            for prefix in self._state["prefixes"]
            for path in (f"{prefix}rebase-merge/head-name", f"{prefix}rebase-apply/head-name")
            if self.host.find_signature(path) != self._signatures.get(path, (None, None))[0]
        }

    def _find_missing_objects(self, prefix: str, values: set[str]) -> set[str]:
        """Return the object ids among the ref `values` that the shared object store of `prefix` lacks."""
        object_ids = [value for value in values if " " not in value]
        if object_ids and f"{prefix}objects" in self._state["shared"]:
            with suppress(OSError):  # the host's git may be missing, or too old for the repository
                output = run_git(
                    *("--git-dir", self.host.root / prefix, "cat-file", "--batch-check"),
                    stdin="\n".join(object_ids).encode(),
                )
                return {line.split()[0] for line in output.decode().splitlines() if line.endswith(" missing")}
        return set()


def _require_unchanged_refs(tree: FileTree, prefix: str, files: dict[str, Signature]) -> None:
    """Raise unless `files` is still current. A ref that is packed while it is read would seem deleted."""
    if _list_ref_files(tree, prefix) != files:
        raise ConcurrentUpdateError(errno.EBUSY, "It is being changed", f"{prefix}refs")


def _list_ref_files(tree: FileTree, prefix: str) -> dict[str, Signature]:
    files = {
        path.removeprefix(prefix): signature
        for path, signature in tree.list_files(f"{prefix}refs").items()
        if not path.endswith(".lock")
    }
    signature = tree.find_signature(f"{prefix}packed-refs")
    return files | ({"packed-refs": signature} if signature else {})


def remove_stale_directories(prefix: str, name: str, source: FileTree, target: FileTree) -> None:
    """Remove from `target` the directories of the deleted file `name` that `source` no longer has."""
    directory = name
    while directory := directory.rpartition("/")[0]:
        if not source.is_directory(prefix + directory):
            target.remove_directory(prefix + directory, recursive=directory in layout.OPERATION_DIRECTORIES)
