"""The message input."""

from textual.geometry import Offset
from textual.strip import Strip

from ..state.draft import TextDraft
from .panel import TextPanel, clamp_scroll_offset, get_wrap_ranges

MAX_ROW_COUNT = 8
_LAYOUT_CHUNK_CHARS = 1500  # at least this many characters are wrapped on each side of the cursor


class ComposerPanel(TextPanel):
    """Draws the draft. The cost depends on the visible rows, not on the length of the draft."""

    background_role = "surface"

    def __init__(self) -> None:
        super().__init__()
        self.draft = TextDraft()  # with its folds collapsed
        self.session_name = "main"
        self.placeholder = ""
        self.has_key_focus = True
        self._first_row_index = 0

    def measure_height(self, width: int) -> int:
        return min(MAX_ROW_COUNT, len(self.list_row_ranges(self.draft, width)))

    def draw_rows(self, width: int, height: int) -> list[Strip]:
        draft, prompt, row_ranges = self.draft, self._render_prompt(), self.list_row_ranges(self.draft, width)
        cursor_row_index = max(
            row_index for row_index, (start, _) in enumerate(row_ranges) if start <= draft.cursor
        )
        first_row_index = self._first_row_index = clamp_scroll_offset(
            len(row_ranges), height, self._first_row_index, cursor_row_index
        )
        available_width, rows = width - prompt.cell_length, []
        for row_index, (start, end) in enumerate(
            row_ranges[first_row_index : first_row_index + height], first_row_index
        ):
            margin = (
                prompt if row_index == first_row_index else self.build_strip((" " * prompt.cell_length, ""))
            )
            if row_index == cursor_row_index and self.has_key_focus:
                row_draft = TextDraft(draft.text[start:end], draft.cursor - start)
                rows.append(
                    margin
                    + self.render_input_field(
                        row_draft, available_width, "" if draft.text else self.placeholder
                    )
                )
                # An input method shows its candidates at the terminal's cursor position.
                cursor_column = (
                    margin + self.build_strip((row_draft.text[: row_draft.cursor], ""))
                ).cell_length
                self.app.cursor_position = self.region.offset + Offset(
                    cursor_column, row_index - first_row_index
                )
            else:
                rows.append(margin + self.build_strip((draft.text[start:end], "")))
        return rows

    def _render_prompt(self) -> Strip:
        return self.build_strip(
            (f" {self.session_name} ❯ ", "primary bold" if self.has_key_focus else "muted")
        )

    def list_row_ranges(self, draft: TextDraft, width: int) -> list[tuple[int, int]]:
        """Return the start and end offsets in `draft` of each wrapped row near the cursor."""
        available_width = width - self._render_prompt().cell_length - 1
        chunk_index = draft.cursor // _LAYOUT_CHUNK_CHARS
        offset = max(0, chunk_index - 1) * _LAYOUT_CHUNK_CHARS
        row_ranges = []
        for line in (
            draft.text[offset : (chunk_index + 2) * _LAYOUT_CHUNK_CHARS].replace("\t", " ").split("\n")
        ):
            row_ranges += [
                (offset + start, offset + end) for start, end in get_wrap_ranges(line, available_width)
            ]
            offset += len(line) + 1
        return row_ranges
