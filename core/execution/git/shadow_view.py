"""The read-only git directory of a container that sees only one subdirectory of its work tree."""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ....sandbox.container import BindMount
from .config import SettingsPolicy
from .file_tree import FileContent
from .host_git import run_git
from .report import GitReport
from .shadow_git import ShadowGitDirectory


class ReadOnlyGitDirectory(ShadowGitDirectory):
    """A mirror that no container can write, since a commit could change any file of the repository.

    Its index marks the files outside `subdirectory` as skipped, so that git does not report them as deleted.
    """

    def __init__(
        self,
        host_path: Path,
        storage_directory: Path,
        policy: SettingsPolicy,
        report: GitReport,
        subdirectory: Path,
    ) -> None:
        self._path_prefix = os.fsencode(subdirectory.relative_to(host_path.parent)) + b"/"
        super().__init__(host_path, storage_directory, policy, report)

    def list_mounts(self) -> list[BindMount]:
        return [replace(mount, writable=False) for mount in super().list_mounts()]

    def _build_mirror_content(self, path: str) -> FileContent | None:
        content = super()._build_mirror_content(path)
        if path != "index" or content is None:
            return content
        with TemporaryDirectory() as directory:
            (index_path := Path(directory, "index")).write_bytes(content.data)
            if content.mtime_ns:  # git treats the entries that are as new as the index as possibly changed
                os.utime(index_path, ns=(content.mtime_ns, content.mtime_ns))
            arguments = ("-C", directory, "--git-dir", self.host.root, "-c", "core.splitIndex=false")
            env = {"GIT_INDEX_FILE": str(index_path), "GIT_WORK_TREE": directory}
            hidden_paths = [
                entry.partition(b"\t")[2] + b"\0"
                for entry in run_git(*arguments, "ls-files", "--stage", "-z", env=env).split(b"\0")
                if entry.partition(b"\t")[0].endswith(b" 0")  # an unmerged entry cannot be marked
                and not entry.partition(b"\t")[2].startswith(self._path_prefix)
            ]
            stdin = b"".join(hidden_paths)
            run_git(*arguments, "update-index", "--skip-worktree", "-z", "--stdin", stdin=stdin, env=env)
            return content._replace(data=index_path.read_bytes())
