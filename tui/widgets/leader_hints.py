"""The key hints for leader chords."""

from textual.strip import Strip

from ..state.command_table import COMMANDS_BY_ID, LEADER
from ..state.keymap import KeyMap, format_key
from .panel import TextPanel, indent_rows


class LeaderHints(TextPanel):
    """Lists the keys that can follow the leader, while a chord is pending."""

    background_role = "panel"

    def __init__(self, keymap: KeyMap) -> None:
        super().__init__()
        self._leader_label = format_key(keymap.leader)
        keys_by_command_id = {
            command_id: format_key(key.removeprefix(f"{LEADER} "))
            for key, command_id in keymap.global_bindings.items()
            if key.startswith(f"{LEADER} ")
        }
        self._hints = [
            (keys_by_command_id[command_id], command.hint)
            for command_id, command in COMMANDS_BY_ID.items()
            if command.hint and command_id in keys_by_command_id
        ]
        if "pane-0" in keys_by_command_id:
            self._hints.insert(0, ("0-9", "pane"))

    def measure_height(self, width: int) -> int:
        return len(self.draw_rows(width, 0))

    def draw_rows(self, width: int, height: int) -> list[Strip]:
        leader_strip = self.build_strip((f" {self._leader_label} ", "accent bold reverse"), (" ", ""))
        first_row, *remaining_rows = self.render_key_hints(self._hints, width - leader_strip.cell_length) or [
            self.build_strip()
        ]
        return [
            leader_strip + first_row,
            *indent_rows(remaining_rows, self.build_strip((" " * leader_strip.cell_length, ""))),
        ]
