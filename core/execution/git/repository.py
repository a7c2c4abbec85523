"""The git directory and the work tree that a project belongs to."""

import os
from collections.abc import Sequence
from pathlib import Path

from ...boxes.workspace import read_confined_text
lazy from .host_git import run_git

_MAX_CONFIG_BYTES = 1 << 20


def find_git_directory(work_tree: Path) -> Path | None:
    """Return the git directory of `work_tree` if it lies inside `work_tree`, or else None."""
    git_entry = work_tree / ".git"
    path = _resolve_gitdir_pointer(git_entry) if git_entry.is_file() else Path(os.path.realpath(git_entry))
    return path if work_tree in path.parents and _is_git_directory(path) else None


def find_main_repository(project: Path) -> Path | None:
    """Return the shared git directory that `project` needs if it is a linked worktree, or else None.

    A command can forge the `.git` pointer, so it is accepted only if its target points back to `project`.
    """
    worktree_git_directory = _resolve_gitdir_pointer(project / ".git")
    common_directory = worktree_git_directory.parent.parent
    back_pointer = read_confined_text(worktree_git_directory, "gitdir", 5000).strip()
    if (
        worktree_git_directory.is_relative_to(project)
        or worktree_git_directory.parent.name != "worktrees"
        or not back_pointer
        or not _is_git_directory(common_directory)
    ):
        return None
    return (
        common_directory
        if os.path.realpath(worktree_git_directory / back_pointer) == str(project / ".git")
        else None
    )


def find_enclosing_repository(project: Path) -> Path | None:
    """Return the work tree that strictly contains `project`, if any."""
    repository_root = next(
        (directory for directory in (project, *project.parents) if os.path.lexists(directory / ".git")), None
    )
    return None if repository_root == project else repository_root


def select_revision_names(project: Path, names: Sequence[str]) -> frozenset[str]:
    """Return those of `names` that are a revision of `project` or a branch of its `origin`.

    `git checkout` never takes such a name as a path.
    """
    candidates = [(name, f"{prefix}{name}") for name in names for prefix in ("", "refs/remotes/origin/")]
    queries = "".join(f"{revision}^{{commit}}\n" for _, revision in candidates)
    try:
        output = run_git("-C", project, "cat-file", "--batch-check=%(objecttype)", stdin=queries.encode())
    except OSError:
        return frozenset()
    return frozenset(
        name for (name, _), line in zip(candidates, output.splitlines(), strict=False) if line == b"commit"
    )


def _is_git_directory(path: Path) -> bool:
    return "repositoryformatversion" in read_confined_text(path, "config", _MAX_CONFIG_BYTES)


def _resolve_gitdir_pointer(pointer_file: Path) -> Path:
    text = (
        read_confined_text(pointer_file.parent, pointer_file.name, 5000)
        .removeprefix("gitdir:")
        .partition("\0")[0]
        .strip()
    )
    return Path(os.path.realpath(pointer_file.parent / text))
