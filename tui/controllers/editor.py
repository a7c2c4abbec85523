"""Editing the draft in an external editor."""

import os
import subprocess
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory

from ...core.errors import MuntinError
from ..state.draft import TextDraft
from ..text.sanitize import sanitize_text
from .composer import ComposerController


def edit_draft(
    composer: ComposerController,
    suspend_screen: Callable[[], AbstractContextManager[None]],
    repaint_screen: Callable[[], object],
) -> None:
    """Open the draft of `composer` in $VISUAL, $EDITOR or vi. The saved text replaces it, and is not sent."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with TemporaryDirectory(prefix="muntin-") as temporary_directory:
        draft_path = Path(temporary_directory, "message.md")
        draft_path.write_text(composer.draft.text, "utf-8")
        with suspend_screen():
            exit_code = subprocess.call(["sh", "-c", f'{editor} "$1"', "sh", draft_path])
        repaint_screen()
        if exit_code or not draft_path.exists():
            raise MuntinError(
                f"{editor} exited with status {exit_code}, so the draft is unchanged. Is $EDITOR set?"
            )
        text = sanitize_text(draft_path.read_text("utf-8-sig", "replace")).rstrip("\n")
        composer.set_draft(TextDraft.from_text(text), show_completions=False)
