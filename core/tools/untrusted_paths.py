"""The directories whose files hold untrusted text, so that reading one marks the session."""

from ..boxes.context_snapshot import UNTRUSTED_DIRECTORY
from ..boxes.inbox_paths import UNTRUSTED_INBOX_DIRECTORY


def mentions_untrusted_directory(text: str) -> bool:
    """Return whether `text`, a path, a command or its output, names one of those directories."""
    return any(
        directory.rstrip("/") in text for directory in (UNTRUSTED_DIRECTORY, UNTRUSTED_INBOX_DIRECTORY)
    )
