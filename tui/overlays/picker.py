"""A list with a text filter."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from textual import events
from textual.geometry import Size
from textual.strip import Strip

from ..compat.canvas import BLANK_STRIP
from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..state.draft import TextDraft
from ..state.keymap import KeyPress, format_key
from ..text.sanitize import truncate_line
from ..widgets.overlay_panel import WheelKeyMessage
from ..widgets.panel import clamp_scroll_offset
from .base import BaseOverlay

_INDEX_DELTAS_BY_KEY = {
    "up": -1,
    "down": 1,
    "shift+tab": -1,
    "tab": 1,
    "ctrl+p": -1,
    "ctrl+n": 1,
    "pageup": -10,
    "pagedown": 10,
}


class PickerRow[T](NamedTuple):
    """One row. Its texts may be untrusted. The filter searches `label`, `detail` and `trailing_text`."""

    value: T
    label: str
    detail: str = ""
    trailing_text: str = ""  # right-aligned
    glyph: str = ""  # precedes the label, and includes any indentation
    glyph_color_role: str = ""
    id: str = ""  # preserves the selection across `set_rows`; defaults to `label`


class PickerAction[T](NamedTuple):
    """A key that acts on the selected value. Letters go to the filter, so use a key such as "ctrl+r"."""

    key: str
    hint: str
    callback: Callable[[T], object]


class PickerOverlay[T](BaseOverlay):
    """A filterable list that stays open after an action, unless the action closes it.

    Override `process_key` for a key that needs no selected row.
    """

    def __init__(
        self,
        overlay_stack: OverlayStack,
        scheduler: UiScheduler,
        title: str,
        actions: Sequence[PickerAction[T]],
        *,
        empty_text: str = "",
        description: str = "",
    ) -> None:
        super().__init__(overlay_stack, scheduler, title)
        self.actions = actions
        self.empty_text = empty_text  # shown when there are no rows
        self.description = description  # shown above the filter
        self.filter_draft = TextDraft()
        self._all_rows: Sequence[PickerRow[T]] | None = None
        self._matching_rows: Sequence[PickerRow[T]] = ()
        self._selected_index = self._first_row_index = self._first_row_y = 0

    @property
    def selected_value(self) -> T | None:
        return self._matching_rows[self._selected_index].value if self._matching_rows else None

    def set_rows(self, rows: Sequence[PickerRow[T]], selected_id: str = "") -> None:
        """Replace the rows with `rows`, and select `selected_id`, by default the previously selected row."""
        if self._matching_rows and not selected_id:
            selected_id = (
                self._matching_rows[self._selected_index].id
                or self._matching_rows[self._selected_index].label
            )
        self._all_rows, self._matching_rows = rows, self.filter_rows(rows)
        row_ids = [row.id or row.label for row in self._matching_rows]
        self._select_index(row_ids.index(selected_id) if selected_id in row_ids else self._selected_index)
        self.scheduler.schedule_render()

    def filter_rows(self, rows: Sequence[PickerRow[T]]) -> Sequence[PickerRow[T]]:
        """Return the `rows` that contain every filter term, starting with those that match by label."""
        search_terms = self.filter_draft.text.lower().split()
        matching_rows = [
            row
            for row in rows
            if all(term in f"{row.label} {row.detail} {row.trailing_text}".lower() for term in search_terms)
        ]
        return sorted(
            matching_rows, key=lambda row: not all(term in row.label.lower() for term in search_terms)
        )

    def handle_filter_change(self) -> None:
        """Apply the new filter text and select the first row."""
        self._matching_rows = self.filter_rows(self._all_rows or ())
        self._select_index(0)

    def handle_selection_change(self) -> None:
        """React to a possible change of `selected_value`."""

    def list_key_hints(self) -> Sequence[tuple[str, str]]:
        return [(format_key(action.key), action.hint) for action in self.actions]

    def get_preferred_size(self, available_size: Size) -> Size:
        width = min(100, available_size.width)
        description_height = (
            len(self.render_paragraph(self.description, width - 4)) + 1 if self.description else 0
        )
        return Size(width, description_height + 6 + max(3, min(len(self._all_rows or ()), 20)))

    def process_key(self, key: KeyPress) -> None:
        if action := next((action for action in self.actions if action.key == key.name), None):
            if self._matching_rows and not self.is_busy:
                action.callback(self._matching_rows[self._selected_index].value)
        elif key.name in _INDEX_DELTAS_BY_KEY:
            self._select_index(self._selected_index + _INDEX_DELTAS_BY_KEY[key.name])
        elif draft := key.edit_draft(self.filter_draft):
            self._set_filter(draft)

    def process_paste(self, text: str) -> None:
        self._set_filter(self.filter_draft.insert_text(truncate_line(text)))

    def on_mouse_scroll_up(self) -> None:
        self.post_message(WheelKeyMessage("up"))

    def on_mouse_scroll_down(self) -> None:
        self.post_message(WheelKeyMessage("down"))

    def on_click(self, event: events.Click) -> None:
        """Select the clicked row. A click on the selected row acts as Enter."""
        index = self._first_row_index + event.y - self._first_row_y
        if event.y >= self._first_row_y and index < len(self._matching_rows):
            if index == self._selected_index:
                self.process_key(KeyPress("enter"))
            else:
                self._select_index(index)
            self.scheduler.schedule_render()

    def render_body(self, width: int, height: int) -> list[Strip]:
        header_rows = (
            [*self.render_paragraph(self.description, width), BLANK_STRIP][: max(0, height - 5)]
            if self.description
            else []
        )
        header_rows += [
            self.build_strip(("❯ ", "primary bold"))
            + self.render_input_field(self.filter_draft, width - 2, "type to filter")
        ]
        header_rows += [self.build_strip(("─" * width, "border"))]
        self._first_row_y, list_height = len(header_rows) + 1, height - len(header_rows)
        if not self._matching_rows:
            placeholder = (
                "" if self._all_rows is None else "Nothing matches." if self._all_rows else self.empty_text
            )
            return header_rows + self.render_paragraph(placeholder, width, "muted")
        first_row_index = self._first_row_index = clamp_scroll_offset(
            len(self._matching_rows), list_height, self._first_row_index, self._selected_index
        )
        visible_rows = self._matching_rows[first_row_index : first_row_index + list_height]
        label_width = min(
            width // 2,
            max((cell_len(_format_row_label(row)) for row in visible_rows if row.detail), default=0),
        )
        return header_rows + [
            self._render_row(row, index == self._selected_index, label_width, width)
            for index, row in enumerate(visible_rows, first_row_index)
        ]

    def _render_row(self, row: PickerRow[T], is_selected: bool, label_width: int, width: int) -> Strip:
        background_role, detail_roles = ("selection", "") if is_selected else ("", "muted")
        glyph_part = (f"{row.glyph} " if row.glyph else "", row.glyph_color_role)
        label_strip = self.build_strip(
            (" ", ""),
            glyph_part,
            (truncate_line(row.label), "bold" if is_selected else ""),
            background_role=background_role,
        )
        padding = " " * max(2, label_width + 3 - label_strip.cell_length)
        left_strip = label_strip + self.build_strip(
            (padding + truncate_line(row.detail, 400) if row.detail else "", detail_roles),
            background_role=background_role,
        )
        right_strip = self.truncate_strip(
            self.build_strip(
                (f" {truncate_line(row.trailing_text)} ", detail_roles), background_role=background_role
            ),
            width // 2,
        )
        return self.join_justified(left_strip, right_strip, width, background_role=background_role)

    def _select_index(self, index: int) -> None:
        self._selected_index = max(0, min(index, len(self._matching_rows) - 1))
        self.handle_selection_change()

    def _set_filter(self, draft: TextDraft) -> None:
        previous_draft, self.filter_draft = self.filter_draft, draft
        if draft.text != previous_draft.text:
            self.handle_filter_change()


def _format_row_label[T](row: PickerRow[T]) -> str:
    label = truncate_line(row.label)
    return f"{row.glyph} {label}" if row.glyph else label
