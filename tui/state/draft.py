"""Editable text, and the operation of each editing command."""

from collections.abc import Callable, Iterator
from typing import NamedTuple
from unicodedata import iter_graphemes

from rich.cells import cell_len

MAX_UNFOLDED_LINES = 5
MAX_UNFOLDED_CHARS = 1000
_GRAPHEME_CONTEXT_CHARS = 256  # how far before the cursor segmentation starts

type RowRangeLister = Callable[[TextDraft], list[tuple[int, int]]]
"""Returns the start and end offsets of the rows that are drawn around a draft's cursor."""


class PasteFold(NamedTuple):
    """A range of a draft that is drawn as `label`, and that editing treats as one character."""

    start: int
    end: int
    label: str


class TextDraft(NamedTuple):
    """Text with a cursor, which is a character offset and is never inside a fold.

    `text` always includes the whole of each fold, so saving or sending it loses nothing.
    """

    text: str = ""
    cursor: int = 0
    kill_buffer: str = ""  # the last deleted range, which `yank` inserts
    folds: tuple[PasteFold, ...] = ()  # in ascending order

    @classmethod
    def from_text(cls, text: str) -> TextDraft:
        return cls(text, len(text))

    def insert_text(self, text: str) -> TextDraft:
        return self.replace_range(self.cursor, self.cursor, text)

    def insert_paste(self, text: str) -> TextDraft:
        """Insert `text`, as a fold if it exceeds `MAX_UNFOLDED_LINES` or `MAX_UNFOLDED_CHARS`."""
        draft, line_count = self.insert_text(text), text.removesuffix("\n").count("\n") + 1
        if line_count <= MAX_UNFOLDED_LINES and len(text) <= MAX_UNFOLDED_CHARS:
            return draft
        size_label = f"{line_count:,} lines" if line_count > 1 else f"1 line, {len(text):,} characters"
        fold = PasteFold(self.cursor, draft.cursor, f"[pasted {size_label}]")
        return draft._replace(folds=tuple(sorted((*draft.folds, fold))))

    def replace_range(self, start: int, end: int, text: str) -> TextDraft:
        """Replace the range from `start` to `end` with `text`. A fold that it overlaps is unfolded."""
        shift = len(text) - (end - start)
        folds = tuple(
            fold if fold.end <= start else PasteFold(fold.start + shift, fold.end + shift, fold.label)
            for fold in self.folds
            if fold.end <= start or fold.start >= end
        )
        return TextDraft(
            self.text[:start] + text + self.text[end:], start + len(text), self.kill_buffer, folds
        )

    def move_cursor(self, cursor: int) -> TextDraft:
        return self._replace(cursor=cursor)

    def delete_range(self, first_offset: int, second_offset: int) -> TextDraft:
        """Move the text between `first_offset` and `second_offset`, in either order, to `kill_buffer`."""
        start, end = sorted((first_offset, second_offset))
        return self.replace_range(start, end, "")._replace(
            kill_buffer=self.text[start:end] or self.kill_buffer
        )

    def collapse_folds(self) -> TextDraft:
        """Return the draft as it is drawn, with each fold replaced by its label."""
        text, cursor = self.text, self.cursor
        for start, end, label in reversed(self.folds):
            text = text[:start] + label + text[end:]
            if self.cursor >= end:
                cursor += len(label) - (end - start)
        return TextDraft(text, cursor)

    @property
    def previous_offset(self) -> int:
        context_start = max(0, self.cursor - _GRAPHEME_CONTEXT_CHARS)
        for fold in self.folds:
            if fold.end == self.cursor:
                return fold.start
            if fold.end < self.cursor:
                context_start = max(context_start, fold.end)
        ranges = _iter_grapheme_ranges(self.text, context_start, self.cursor)
        return max((start for start, _ in ranges), default=0)

    @property
    def next_offset(self) -> int:
        next_fold = next((fold for fold in self.folds if fold.start >= self.cursor), None)
        if next_fold and next_fold.start == self.cursor:
            return next_fold.end
        ranges = _iter_grapheme_ranges(
            self.text, self.cursor, next_fold.start if next_fold else len(self.text)
        )
        return next((end for _, end in ranges), self.cursor)

    @property
    def word_start(self) -> int:
        preceding_text = self._masked_text[: self.cursor].rstrip()
        return len(preceding_text) - len(preceding_text.rsplit(maxsplit=1)[-1]) if preceding_text else 0

    @property
    def word_end(self) -> int:
        following_text = self._masked_text[self.cursor :].lstrip()
        return (
            len(self.text)
            - len(following_text)
            + len(following_text.split(maxsplit=1)[0] if following_text else "")
        )

    @property
    def line_start(self) -> int:
        return self._masked_text.rfind("\n", 0, self.cursor) + 1

    @property
    def line_end(self) -> int:
        end = self._masked_text.find("\n", self.cursor)
        return len(self.text) if end < 0 else end

    def move_to_adjacent_row(self, direction: int, list_row_ranges: RowRangeLister) -> TextDraft | None:
        """Move the cursor to the same column of the drawn row in `direction`. Return None without one."""
        drawn = self.collapse_folds()
        row_ranges = list_row_ranges(drawn)
        row_index = max(index for index, (start, _) in enumerate(row_ranges) if start <= drawn.cursor)
        if not 0 <= row_index + direction < len(row_ranges):
            return None
        column = cell_len(drawn.text[row_ranges[row_index][0] : drawn.cursor])
        start, end = row_ranges[row_index + direction]
        offsets = [grapheme_start for grapheme_start, _ in _iter_grapheme_ranges(drawn.text, start, end)]
        if drawn.text[end : end + 1] in ("", "\n") or not offsets:  # the end of a wrapped row starts the next
            offsets.append(end)
        cursor = max(offset for offset in offsets if cell_len(drawn.text[start:offset]) <= column)
        for fold in self.folds:
            if fold.start < cursor < fold.start + len(fold.label):
                return self.move_cursor(fold.end if direction > 0 else fold.start)
            if fold.start < cursor:
                cursor += fold.end - fold.start - len(fold.label)
        return self.move_cursor(cursor)

    @property
    def _masked_text(self) -> str:
        """`text` with each fold overwritten by a word of the same length."""
        text = self.text
        for start, end, _ in self.folds:
            text = text[:start] + "x" * (end - start) + text[end:]
        return text


def _iter_grapheme_ranges(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for grapheme in iter_graphemes(text, start, end):
        yield grapheme.start, grapheme.end  # type: ignore[attr-defined]  # typeshed declares it as str


def _clear_line(draft: TextDraft) -> TextDraft:
    """Delete the current line's text, or if it is empty the preceding newline, so that a repeat continues."""
    start, end = draft.line_start, draft.line_end
    return (
        draft.delete_range(start, end) if start < end else draft.replace_range(draft.previous_offset, end, "")
    )


EDIT_OPERATIONS: dict[str, Callable[[TextDraft], TextDraft]] = {
    "left": lambda draft: draft.move_cursor(draft.previous_offset),
    "right": lambda draft: draft.move_cursor(draft.next_offset),
    "word-left": lambda draft: draft.move_cursor(draft.word_start),
    "word-right": lambda draft: draft.move_cursor(draft.word_end),
    "line-start": lambda draft: draft.move_cursor(draft.line_start),
    "line-end": lambda draft: draft.move_cursor(draft.line_end),
    "backspace": lambda draft: draft.replace_range(draft.previous_offset, draft.cursor, ""),
    "delete": lambda draft: draft.replace_range(draft.cursor, draft.next_offset, ""),
    "delete-word": lambda draft: draft.delete_range(draft.word_start, draft.cursor),
    "delete-to-end": lambda draft: draft.delete_range(draft.cursor, max(draft.line_end, draft.next_offset)),
    "clear-line": _clear_line,
    "yank": lambda draft: draft.insert_text(draft.kill_buffer),
}
