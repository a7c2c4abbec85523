"""The notes that marked sessions saved, which enter no prompt until the owner approves them."""

import re
from typing import NamedTuple

from ...boxes.box import Box
from ...boxes.context_snapshot import UNTRUSTED_DIRECTORY
from ...boxes.workspace import open_confined_file, read_confined_text
from ...text_encoding import decode_text
from .index import MAX_FILE_BYTES

_NOTE_PATTERN = re.compile(r"\n- .*(?:\n  .*)*(?<= \(\d{4}-\d\d-\d\d\))\n")


class PendingNote(NamedTuple):
    file_name: str
    text: str  # a list item, as `NoteStore` appended it


def list_pending_notes(box: Box) -> list[PendingNote]:
    file_names = sorted(
        UNTRUSTED_DIRECTORY + path.name for path in (box.workspace / UNTRUSTED_DIRECTORY).glob("*.md")
    )
    return [
        PendingNote(file_name, text)
        for file_name in file_names
        for text in dict.fromkeys(
            _NOTE_PATTERN.findall(read_confined_text(box.workspace, file_name, MAX_FILE_BYTES))
        )
    ]


def resolve_pending_note(box: Box, note: PendingNote, *, is_approved: bool) -> None:
    """Remove `note` from its file, after appending it to MEMORY.md if it `is_approved`."""
    if is_approved:
        box.context.append_trusted_text("MEMORY.md", note.text)
    with open_confined_file(box.workspace, note.file_name) as file:
        text = decode_text(file.read())
    with open_confined_file(box.workspace, note.file_name, append=True) as file:
        file.truncate(0)
        file.write(text.replace(note.text, "").encode())
