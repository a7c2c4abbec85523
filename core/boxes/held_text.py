"""Detection of held text: what a change to a prompt file, note or skill added, before it is approved."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..text_encoding import decode_text
from .context_snapshot import ContextChange
from .untrusted_content import MIN_DISTINCTIVE_LINE_CHARS, has_shared_text, split_stripped_lines

_MAX_COMPARED_LINES = 2000


def may_contain_held_text(
    text: str, changes: Iterable[ContextChange], workspace: Path, *, path: str = "", command: str = ""
) -> bool:
    """Return whether `text`, read from the resolved `path` or printed by `command`, may come from `changes`.

    The source is checked as well as the content, because `text` may have only fragments of a line.
    """
    name = os.path.relpath(path, os.path.realpath(workspace)) if path else ""
    for change in changes:
        if not (change.version and (added_lines := _find_added_lines(change))):
            continue
        names = (change.name, change.version.resolved_name)
        if name in names or (text and any(Path(name).name in command for name in names)):
            return True
        lines = [line for line in added_lines if len(line) >= MIN_DISTINCTIVE_LINE_CHARS]
        if len(lines) > _MAX_COMPARED_LINES or any(line in text for line in lines):
            return True
        if has_shared_text(text, added_lines):
            return True
    return False


def lists_held_name(
    directory: Path, changes: Iterable[ContextChange], workspace: Path, trusted_root: Path
) -> bool:
    """Return whether a listing of the resolved `directory` has an entry that one of `changes` created."""
    root = Path(os.path.realpath(workspace))
    for change in changes:
        if not change.version or change.old_data is not None:
            continue
        for name in map(Path, (change.name, change.version.resolved_name)):
            # The top-level names of context files are fixed, so they contain no untrusted text.
            entries = [entry for entry in (name, *name.parents) if len(entry.parts) > 1]
            if any(
                root / entry.parent == directory and not (trusted_root / entry).exists() for entry in entries
            ):
                return True
    return False


def _find_added_lines(change: ContextChange) -> set[str]:
    old_lines, new_lines = (
        split_stripped_lines(decode_text(data or b"")) for data in (change.old_data, change.new_data)
    )
    return new_lines - old_lines
