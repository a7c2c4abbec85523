"""Helpers that build themed rows of plain text."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from rich.segment import Segment
from textual.strip import Strip

from ..compat.canvas import BLANK_STRIP, CanvasWidget
from ..compat.internals import list_wrap_offsets
from ..state.draft import TextDraft
from ..text.glyphs import ASCII_GLYPHS, GLYPHS
from ..text.sanitize import sanitize_text

TextPart = tuple[str, str]
"""A text and its theme roles, such as "muted bold"."""

LEVEL_STYLES = {
    "info": (GLYPHS.dot, "primary"),
    "warning": (GLYPHS.waiting, "warning"),
    "error": (GLYPHS.failed, "error"),
}

_SINGLE_ROW_TRANSLATION = str.maketrans("\n\t", "  ") | (
    str.maketrans("╭╮╰╯─│❯←→↑↓·…", "++++-|><>^v-~") if GLYPHS is ASCII_GLYPHS else {}
)


class TextPanel(CanvasWidget):
    """A canvas whose text all passes through `build_strip`, which sanitizes it and never parses markup."""

    def build_strip(self, *parts: TextPart, background_role: str = "") -> Strip:
        get_style, background_role = self.theme.get_style, background_role or self.background_role
        sanitized_parts = (
            (sanitize_text(text).translate(_SINGLE_ROW_TRANSLATION), roles) for text, roles in parts
        )
        return Strip(
            [
                Segment(text, get_style(f"{background_role} {roles}"))
                for text, roles in sanitized_parts
                if text
            ]
        )

    def render_paragraph(self, text: str, width: int, roles: str = "") -> list[Strip]:
        return [self.build_strip((row, roles)) for row in wrap_text(sanitize_text(text).expandtabs(4), width)]

    def truncate_strip(self, row: Strip, width: int) -> Strip:
        """Crop `row` to `width`, and end it with an ellipsis if it was longer."""
        if row.cell_length <= width:
            return row
        if width < 1:
            return BLANK_STRIP
        cropped_row = row.crop(0, width - 1)
        ellipsis = "…".translate(_SINGLE_ROW_TRANSLATION)
        return Strip([*cropped_row, Segment(ellipsis, next(reversed(cropped_row or row)).style)])

    def pad_strip(self, row: Strip, width: int) -> Strip:
        return row.adjust_cell_length(width, self.theme.get_style(self.background_role))

    def join_justified(
        self, left: Strip, right: Strip, width: int, filler: TextPart = (" ", ""), background_role: str = ""
    ) -> Strip:
        """Align `left` and `right` to the ends of a row of `width`. Truncate `left` first."""
        right = self.truncate_strip(right, width)
        left = self.truncate_strip(left, width - right.cell_length)
        filler_strip = self.build_strip(
            (filler[0] * (width - left.cell_length - right.cell_length), filler[1]),
            background_role=background_role,
        )
        return Strip.join([left, filler_strip, right])

    def render_border_row(self, corners: str, left: Strip, right: Strip, width: int, roles: str) -> Strip:
        """Render a top or bottom border between `corners`, with `left` and `right` embedded in it."""
        middle = self.join_justified(left, right, max(0, width - 4), ("─", roles))
        return Strip.join(
            [self.build_strip((f"{corners[0]}─", roles)), middle, self.build_strip((f"─{corners[1]}", roles))]
        )

    def render_key_hints(
        self, hints: Iterable[tuple[str, str]], width: int, color_role: str = "accent"
    ) -> list[Strip]:
        """Render `hints`, which are (key label, description) pairs, wrapped to `width`."""
        rows: list[Strip] = []
        for key, description in hints:
            hint = self.build_strip((key, f"{color_role} bold"), (f" {description}  ", "muted"))
            if rows and rows[-1].cell_length + hint.cell_length - 2 <= width:
                rows[-1] += hint
            else:
                rows.append(hint)
        return rows

    def render_input_field(self, draft: TextDraft, width: int, placeholder: str = "") -> Strip:
        """Render `draft` on one row of `width`, scrolled horizontally to keep the cursor visible."""
        before_cursor = self.build_strip((draft.text[max(0, draft.cursor - width) : draft.cursor], ""))
        cursor = self.build_strip((draft.text[draft.cursor : draft.next_offset] or " ", "reverse"))
        placeholder_strip = self.truncate_strip(self.build_strip((placeholder, "muted")), width - 1)
        after_cursor = (
            self.build_strip((draft.text[draft.next_offset : draft.next_offset + width], ""))
            if draft.text
            else placeholder_strip
        )
        scroll_offset = max(0, before_cursor.cell_length + cursor.cell_length - width)
        return Strip.join([before_cursor, cursor, after_cursor]).crop(scroll_offset, scroll_offset + width)


def get_wrap_ranges(line: str, width: int) -> list[tuple[int, int]]:
    """Return the start and end offsets of each row of `line` when it is wrapped to `width`."""
    return list(pairwise([0, *list_wrap_offsets(line, max(2, width)), len(line)]))


def wrap_text(text: str, width: int) -> list[str]:
    return [
        line[start:end].rstrip() for line in text.split("\n") for start, end in get_wrap_ranges(line, width)
    ]


def indent_rows(rows: Sequence[Strip], margin: Strip) -> list[Strip]:
    return [margin + row for row in rows]


def clamp_scroll_offset(row_count: int, height: int, scroll_offset: int, target_index: int) -> int:
    """Return the offset nearest to `scroll_offset` at which row `target_index` is visible."""
    return max(0, min(max(scroll_offset, target_index - height + 1), target_index, row_count - height))
