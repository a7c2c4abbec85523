"""What a synchronization or an audit withheld from the host."""

import difflib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from ...paths import ensure_private_directory
from .file_tree import FileContent, FileTree

_MAX_DIFF_BYTES = 100_000


@dataclass(frozen=True, slots=True)
class WithheldChange:
    """A change to something that git would run on the host. `apply` makes it, and may raise `OSError`."""

    path: Path
    description: str  # the whole change, for its confirm
    content: FileContent | None  # the file as the command left it
    apply: Callable[[], object] | None  # None if the file could not be read
    is_nested: bool = False  # it is not in the repository at the top of a mount


@dataclass(slots=True)
class GitReport:
    changes: list[WithheldChange] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def describe_file_change(old: FileContent | None, new: FileContent | None) -> str:
    if new is None:
        return "deleted"
    if new.is_symlink:
        return f"a link to {os.fsdecode(new.data)}"
    if b"\0" in new.data or len(new.data) > _MAX_DIFF_BYTES:
        return f"{len(new.data):,} bytes that cannot be shown, with SHA-256 {sha256(new.data).hexdigest()}"
    old_lines, new_lines = (
        content.data.decode(errors="backslashreplace").split("\n") if content else []
        for content in (old, new)
    )
    diff_lines = list(difflib.unified_diff(old_lines, new_lines, lineterm=""))[2:]
    return "\n".join(diff_lines) or f"mode {new.mode & 0o777:o}"


def save_to_quarantine(directory: Path, name: str, content: FileContent) -> Path:
    """Store `content` in `directory` as a plain file that is not executable, and return its path."""
    file_name = f"{sha256(content.data).hexdigest()[:12]}-{name[:50]}"
    FileTree(ensure_private_directory(directory).resolve()).overwrite_file(
        file_name, FileContent(content.data)
    )
    return directory / file_name
