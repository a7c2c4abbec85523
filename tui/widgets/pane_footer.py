"""The panel at the bottom of a pane, below its transcript."""

from textual.strip import Strip

from ..state.pane_footer import FooterRow
from .panel import TextPanel


class PaneFooter(TextPanel):
    """Draws `rows`, each truncated to the width of the pane."""

    background_role = "surface"

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[FooterRow] = []

    def draw_rows(self, width: int, height: int) -> list[Strip]:
        return [self.truncate_strip(self.build_strip((" ", ""), *row), width - 1) for row in self.rows]
