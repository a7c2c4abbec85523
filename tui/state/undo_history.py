"""The undo history of one draft."""

from .draft import TextDraft

MAX_UNDO_STEPS = 200
MAX_UNDO_CHARS = 10_000_000


class UndoHistory:
    """Earlier versions of a draft. A word that is typed without a cursor move is one step."""

    def __init__(self) -> None:
        self._drafts: list[TextDraft] = []
        self._last_insert_draft: TextDraft | None = None  # set if the last edit inserted a character

    def record_edit(self, previous_draft: TextDraft, draft: TextDraft) -> None:
        """Record the change from `previous_draft` to `draft`, unless it only moves the cursor."""
        if draft.text == previous_draft.text:
            return
        is_typing = len(draft.text) - len(previous_draft.text) == 1 == draft.cursor - previous_draft.cursor
        if not (is_typing and previous_draft is self._last_insert_draft):
            self._drafts = [*self._drafts[1 - MAX_UNDO_STEPS :], previous_draft]
            while sum(len(stored_draft.text) for stored_draft in self._drafts[1:]) > MAX_UNDO_CHARS:
                del self._drafts[0]
        self._last_insert_draft = draft if is_typing and not draft.text[draft.cursor - 1].isspace() else None

    def pop_draft(self) -> TextDraft | None:
        """Remove and return the draft before the last step, or None if there is none."""
        self._last_insert_draft = None
        return self._drafts.pop() if self._drafts else None
