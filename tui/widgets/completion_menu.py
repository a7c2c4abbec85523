"""The completion menu."""

from textual.geometry import Size
from textual.strip import Strip

from ..state.completion import CompletionState
from .panel import TextPanel, clamp_scroll_offset

MAX_ROW_COUNT = 8
MAX_WIDTH = 90


class CompletionMenu(TextPanel):
    """Lists the completion options above the composer."""

    background_role = "panel"

    def __init__(self) -> None:
        super().__init__()
        self.completion = CompletionState()
        self._first_row_index = 0

    def measure_size(self) -> Size:
        return Size(MAX_WIDTH, min(len(self.completion.options), MAX_ROW_COUNT))

    def draw_rows(self, width: int, height: int) -> list[Strip]:
        options, selected_index = self.completion.options, self.completion.selected_index or 0
        first_row_index = self._first_row_index = clamp_scroll_offset(
            len(options), height, self._first_row_index, selected_index
        )
        label_width = max((len(option.label) for option in options), default=0)
        rows = []
        for index, option in enumerate(options[first_row_index : first_row_index + height], first_row_index):
            background_role = "selection" if index == selected_index else ""
            left_strip = self.build_strip(
                (f" {option.label:{label_width}}  ", "bold"),
                (option.help, "" if background_role else "muted"),
                background_role=background_role,
            )
            hint_text = " Tab " if index == selected_index else ""
            hint_strip = self.build_strip((hint_text, "bold"), background_role=background_role)
            rows.append(self.join_justified(left_strip, hint_strip, width, background_role=background_role))
        return rows
