"""The help overlay."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from math import ceil

from textual.strip import Strip

from ...core.protocol.slash import SLASH_COMMANDS
from ..compat.canvas import BLANK_STRIP
from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..state.command_table import COMMAND_GROUPS
from ..state.keymap import KeyMap, KeyPress
from ..widgets.overlay_panel import WheelKeyMessage
from .base import BaseOverlay

COLUMN_WIDTH, KEY_COLUMN_WIDTH = 57, 18
_SCROLL_ROWS_BY_KEY = {"up": -1, "down": 1, "k": -1, "j": 1, "pageup": -15, "pagedown": 15, "space": 15}


class HelpOverlay(BaseOverlay):
    """Lists the current key bindings and every slash command."""

    def __init__(self, overlay_stack: OverlayStack, scheduler: UiScheduler, keymap: KeyMap) -> None:
        super().__init__(overlay_stack, scheduler, "Keys")
        self._keymap = keymap
        self._first_row_index = 0

    def list_key_hints(self) -> Sequence[tuple[str, str]]:
        return [("↑↓", "scroll")]

    def process_key(self, key: KeyPress) -> None:
        self._first_row_index += _SCROLL_ROWS_BY_KEY.get(key.name, 0)
        if key.name in ("q", "enter"):
            self.close()

    def on_mouse_scroll_up(self) -> None:
        self.post_message(WheelKeyMessage("up"))

    def on_mouse_scroll_down(self) -> None:
        self.post_message(WheelKeyMessage("down"))

    def render_body(self, width: int, height: int) -> list[Strip]:
        column_count = max(1, width // COLUMN_WIDTH)
        lines = list(self._iter_help_rows(width // column_count - 1))
        column_height = ceil(len(lines) / column_count)
        columns = [lines[start : start + column_height] for start in range(0, len(lines), column_height)]
        self._first_row_index = max(0, min(self._first_row_index, column_height - height))
        rows = list(zip_longest(*columns, fillvalue=BLANK_STRIP))[self._first_row_index :][:height]
        return [Strip.join(self.pad_strip(cell, width // column_count) for cell in row) for row in rows]

    def _iter_help_rows(self, width: int) -> Iterator[Strip]:
        for title, entries in self._build_sections().items():
            yield self.build_strip((title, "primary bold"))
            for key_label, help_text in entries:
                prefix = self.build_strip((f"{key_label} ".ljust(KEY_COLUMN_WIDTH), "accent"))
                for row in self.render_paragraph(help_text, width - prefix.cell_length):
                    yield prefix + row
                    prefix = self.build_strip((" " * prefix.cell_length, ""))
            yield BLANK_STRIP

    def _build_sections(self) -> dict[str, list[tuple[str, str]]]:
        keymap = self._keymap
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in COMMAND_GROUPS}
        for title, commands in COMMAND_GROUPS.items():
            for command in commands:
                key_labels = [keymap.format_binding(key) for key in keymap.list_keys(command.id)]
                if command.id == "pane-0" and key_labels:
                    sections[title].append((f"{key_labels[0]}-9", "Go to that pane"))
                elif key_labels and not command.id[-1].isdigit():
                    joined_labels = ", ".join(key_labels)
                    sections[title].append(
                        (
                            joined_labels if len(joined_labels) < KEY_COLUMN_WIDTH else key_labels[0],
                            command.help,
                        )
                    )
        return sections | {
            "Slash commands": [
                (f"/{slash_command.name}", slash_command.help) for slash_command in SLASH_COMMANDS
            ]
        }
