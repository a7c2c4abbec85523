"""The checked-out branch of a project, read from git's files because a sandbox can write git's config."""

import os
import re
from pathlib import Path

from ..boxes.workspace import read_confined_text

_MAX_FILE_BYTES = 4096
_HEAD_PATTERN = re.compile(r"ref: refs/heads/(?!\.)(\S{1,200})|([0-9a-f]{7})[0-9a-f]{33,57}")


def read_branch(project: str | None) -> str:
    """Return the branch of the work tree that contains `project`, its short commit id if detached, or ""."""
    if project is None:
        return ""
    for directory in (Path(project), *Path(project).parents):
        if os.path.lexists(directory / ".git"):
            head = read_confined_text(directory, ".git/HEAD", _MAX_FILE_BYTES) or _read_linked_head(directory)
            head_match = _HEAD_PATTERN.fullmatch(head.strip())
            return head_match[1] or head_match[2] if head_match else ""
    return ""


def _read_linked_head(work_tree: Path) -> str:
    """Return the HEAD of a linked worktree or submodule, whose `.git` file names its git directory."""
    pointer_match = re.fullmatch(
        r"gitdir: ([^\0\n]+)\n?", read_confined_text(work_tree, ".git", _MAX_FILE_BYTES)
    )
    return read_confined_text(work_tree / pointer_match[1], "HEAD", _MAX_FILE_BYTES) if pointer_match else ""
