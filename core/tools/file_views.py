"""What the model has seen of a file, as a function of its context.

`write` replaces a file only if the context shows all of its current content. That holds across sessions and
restarts, and ends when a compaction or `/new` removes the reads.
"""

from collections.abc import Sequence
from hashlib import sha256

from ..protocol.events import AssistantMessageEvent, FileView, ToolEndedEvent, UserMessageEvent
from ..storage.event_store import ContextEntry


def compute_digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def build_complete_view(path: str, data: bytes, *, is_written: bool = False) -> FileView:
    return FileView(path, compute_digest(data), is_written=is_written)


def find_overwrite_error(context: Sequence[ContextEntry], path: str, data: bytes) -> str | None:
    """Return why `context` does not show all of `data`, the content of `path`, or None if it does."""
    views: list[FileView] = []
    pending_views: list[FileView] = []
    for entry in context:
        if isinstance(entry.event, AssistantMessageEvent):
            views += pending_views
            pending_views = []
        elif isinstance(entry.event, UserMessageEvent):
            pending_views += [file.view for file in entry.event.files if file.view and file.view.path == path]
        elif (
            isinstance(entry.event, ToolEndedEvent) and (view := entry.event.file_view) and view.path == path
        ):
            # The model has not seen the result of a read in the same reply as the write.
            (views if view.is_written else pending_views).append(view)
    digest, seen_chars = compute_digest(data), 0
    current_views = sorted((view for view in views if view.digest == digest), key=lambda view: view.start)
    for view in current_views:
        if view.start <= seen_chars:
            if view.end is None:
                return None
            seen_chars = max(seen_chars, view.end)
    if not data:
        return None
    if current_views:
        return "you have read only a part of it. Read the rest, or use edit"
    if views:
        return "it has changed since you read it. Read it again, or use edit"
    return "it exists, and this conversation does not show its content. Read it first, or use edit"
