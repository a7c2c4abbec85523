"""A form of labeled single-line fields."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from textual.geometry import Size
from textual.strip import Strip

from ..compat.canvas import BLANK_STRIP
from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..state.draft import TextDraft
from ..state.keymap import KeyPress
from ..text.sanitize import sanitize_text
from ..widgets.panel import clamp_scroll_offset
from .base import BaseOverlay

_INDEX_DELTAS_BY_KEY = {"tab": 1, "down": 1, "shift+tab": -1, "up": -1}


class FormField(NamedTuple):
    """The definition of one field. A secret value is drawn as asterisks."""

    label: str
    value: str = ""
    placeholder: str = ""  # shown while the value is empty
    is_secret: bool = False


class FormOverlay(BaseOverlay):
    """Enter calls `on_submit` with the values by label. The form closes on success, or shows the error."""

    def __init__(
        self,
        overlay_stack: OverlayStack,
        scheduler: UiScheduler,
        title: str,
        fields: Sequence[FormField],
        on_submit: Callable[[dict[str, str]], Awaitable[object]],
        *,
        description: str = "",
        submit_label: str = "save",
    ) -> None:
        super().__init__(overlay_stack, scheduler, title)
        self._fields = fields
        self._submit_callback = on_submit
        self._description = description
        self._submit_label = submit_label
        self._drafts = [TextDraft.from_text(field.value) for field in fields]
        self._focused_index = 0

    @property
    def values(self) -> dict[str, str]:
        return {
            field.label: draft.text.strip() for field, draft in zip(self._fields, self._drafts, strict=True)
        }

    def handle_edit(self) -> None:
        """React to an edit of a field, for example with a preview in the status line."""

    def list_key_hints(self) -> Sequence[tuple[str, str]]:
        hints = [("Enter", self._submit_label)]
        if len(self._fields) > 1:
            hints.append(("Tab", "next field"))
        return hints

    def get_preferred_size(self, available_size: Size) -> Size:
        return Size(
            80, len(self._render_description(min(available_size.width, 80) - 4)) + len(self._fields) + 7
        )

    def process_key(self, key: KeyPress) -> None:
        if key.name == "enter" and not self.is_busy:
            self.start_task(self._submit_form(), "Working…")
        elif key.name in _INDEX_DELTAS_BY_KEY:
            self._focused_index = (self._focused_index + _INDEX_DELTAS_BY_KEY[key.name]) % len(self._fields)
        elif draft := key.edit_draft(self._drafts[self._focused_index]):
            self._drafts[self._focused_index] = draft
            self.handle_edit()

    def process_paste(self, text: str) -> None:
        self._drafts[self._focused_index] = self._drafts[self._focused_index].insert_text(
            sanitize_text(text).strip("\n")
        )
        self.handle_edit()

    def render_body(self, width: int, height: int) -> list[Strip]:
        label_width = max(len(field.label) for field in self._fields) + 2
        rows = self._render_description(width)
        focused_row_index = len(rows) + self._focused_index
        for index, (field, draft) in enumerate(zip(self._fields, self._drafts, strict=True)):
            display_draft = draft._replace(text="*" * len(draft.text)) if field.is_secret else draft
            if index == self._focused_index:
                label_roles = "primary bold"
                value_strip = self.render_input_field(display_draft, width - label_width, field.placeholder)
            else:
                label_roles = "muted"
                value_part = (display_draft.text[:width], "") if draft.text else (field.placeholder, "muted")
                value_strip = self.build_strip(value_part)
            rows.append(self.build_strip((field.label.ljust(label_width), label_roles)) + value_strip)
        return rows[clamp_scroll_offset(len(rows), height, 0, focused_row_index) :]

    def _render_description(self, width: int) -> list[Strip]:
        return (
            [*self.render_paragraph(self._description, width), BLANK_STRIP]
            if self._description
            else [BLANK_STRIP]
        )

    async def _submit_form(self) -> None:
        await self._submit_callback(self.values)
        self.close()
