"""Moving a guest's notes to another memory directory."""

import shutil
from pathlib import Path

from ..paths import ensure_private_directory
from .workspace import append_confined_text

_UNTRUSTED_DIRECTORY = "memory/untrusted"


def merge_notes(source_directory: Path, target_directory: Path, *, is_untrusted: bool) -> None:
    """Append each file in `source_directory` to its namesake in `target_directory`, then delete the source.

    With `is_untrusted`, every file goes under `memory/untrusted/`, so that none enters a prompt.
    """
    if not source_directory.is_dir():
        return
    ensure_private_directory(target_directory)
    for path in sorted(source_directory.rglob("*")):
        if path.is_file():
            name = (
                f"{_UNTRUSTED_DIRECTORY}/{path.name}" if is_untrusted else path.relative_to(source_directory)
            )
            append_confined_text(target_directory, str(name), path.read_text("utf-8", "replace"))
            path.unlink()
    shutil.rmtree(source_directory)
