"""Copy a workspace into a box. No existing file is replaced, except an unmodified default prompt file."""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from ..boxes.workspace import is_unmodified_seed
from ..paths import ensure_private_directory

MAX_WORKSPACE_FILES = 100_000
MAX_WORKSPACE_BYTES = 2 << 30
_ESSENTIAL_PATHS = (
    "AGENTS.md",
    "SOUL.md",
    "USER.md",
    "MEMORY.md",
    "IDENTITY.md",
    "TOOLS.md",
    "memory",
    "skills",
)


def list_workspace_files(
    workspace: Path, private_directories: Iterable[Path]
) -> tuple[dict[Path, Path], bool]:
    """Return the files to copy, keyed by relative path, and whether they are all of the files in `workspace`.

    If `workspace` exceeds the limits or contains one of `private_directories`, which hold keys, only
    `_ESSENTIAL_PATHS` are listed.
    """
    workspace = workspace.resolve()
    if not any(directory.resolve().is_relative_to(workspace) for directory in private_directories):
        files = list(islice(_walk_files(workspace), MAX_WORKSPACE_FILES + 1))
        if (
            len(files) <= MAX_WORKSPACE_FILES
            and sum(file.lstat().st_size for file in files) <= MAX_WORKSPACE_BYTES
        ):
            return {file.relative_to(workspace): file for file in files}, True
    return {
        file.relative_to(workspace): file
        for name in _ESSENTIAL_PATHS
        for file in _walk_files(workspace / name)
    }, False


def _walk_files(path: Path) -> Iterator[Path]:
    if path.is_symlink() or path.is_file():
        yield path
    elif path.is_dir():
        for child_path in sorted(path.iterdir()):
            yield from _walk_files(child_path)


def copy_files(files: dict[Path, Path], workspace: Path) -> tuple[int, list[Path]]:
    """Copy `files` into `workspace`, following no symlink in the source or the destination.

    Return the number of files copied, and the relative paths that conflict with existing content.
    """
    workspace, copied_count, conflicting_paths = workspace.resolve(), 0, []
    for relative_path, source_path in files.items():
        target = workspace / relative_path
        if is_unmodified_seed(workspace, target):
            target.unlink()
        is_blocked = any(parent.is_symlink() or parent.is_file() for parent in target.parents)
        if not (is_blocked or os.path.lexists(target)):
            shutil.copy2(source_path, ensure_private_directory(target.parent), follow_symlinks=False)
            copied_count += 1
            if not target.is_symlink():
                target.chmod(target.stat().st_mode & 0o700)
        elif is_blocked or not (
            source_path.is_symlink() or (target.is_file() and filecmp.cmp(source_path, target))
        ):
            conflicting_paths.append(relative_path)
    return copied_count, conflicting_paths
