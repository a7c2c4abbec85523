"""The paths of files that arrive with messages, relative to a workspace or scratch directory."""

import logging
from hashlib import sha256
from pathlib import Path

from .box import Box
from .workspace import remove_confined_entry

INBOX_DIRECTORY = "inbox/"
UNTRUSTED_INBOX_DIRECTORY = "inbox/untrusted/"  # reading a file in it marks the session as untrusted

logger = logging.getLogger(__name__)


def get_message_file_name(session_key: str) -> str:
    """Return the name suffix of the oversized messages of `session_key`, which no other session shares."""
    return f"{sha256(session_key.encode()).hexdigest()[:12]}-message.txt"


def list_inbox_names(root: Path, pattern: str = "*") -> list[str]:
    """List the received files under `root` whose name matches the glob `pattern`, as relative paths."""
    return [
        f"{directory}{path.name}"
        for directory in (INBOX_DIRECTORY, UNTRUSTED_INBOX_DIRECTORY)
        for path in sorted((root / directory).glob(pattern))
        if not path.is_dir()
    ]


def delete_message_files(box: Box, session_key: str) -> None:
    """Delete the oversized messages of `session_key`, which are copies of text from its transcript."""
    for root in (box.workspace, *box.workspace.with_name("scratch").glob("*")):
        for name in list_inbox_names(root, f"*-{get_message_file_name(session_key)}"):
            try:
                remove_confined_entry(root, name)
            except FileNotFoundError:
                continue
            except OSError as error:
                logger.warning("Cannot delete %s: %s", root / name, error)
