"""The base class of every widget: it draws rows, and writes only the changed cells to the terminal."""

from typing import ClassVar, cast

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from ..text.theme import ColorTheme
from .span_update import SpanUpdate, find_changed_span

BLANK_STRIP = Strip([], 0)


class CanvasWidget(Widget):
    """Implement `draw_rows`, and call `redraw_changes` when its result may have changed.

    Textual's `refresh` waits for a timer and then visits every widget. `redraw_changes` writes immediately
    and processes only this widget's changed rows, which keeps key echo fast beside eight streams.
    """

    ALLOW_SELECT = False
    auto_links = False
    background_role: ClassVar[str] = "background"  # the theme role of the padding

    def __init__(self) -> None:
        super().__init__()
        self._canvas_size = (0, 0)
        self._drawn_rows: list[Strip] = []
        self._padded_rows: list[Strip | None] = []

    def draw_rows(self, width: int, height: int) -> list[Strip]:
        """Return the rows from the top. They are padded or cropped to `width` and `height`."""
        raise NotImplementedError

    @property
    def theme(self) -> ColorTheme:
        return cast(ColorTheme, self.app.current_theme)

    def redraw_changes(self) -> None:
        if not self.is_attached or not (region := self.region):
            self._drawn_rows = []  # not visible: draw every row when it becomes visible
            return
        if not self._drawn_rows or region.size != self._canvas_size:
            self.repaint_all()
            return
        previous_rows, self._drawn_rows = self._drawn_rows, self._draw_all_rows()
        changed_row_indexes = [
            y
            for y, row in enumerate(self._drawn_rows)
            if row is not previous_rows[y] and row != previous_rows[y]
        ]
        occluding_regions = self._list_occluding_regions(region) if changed_row_indexes else []
        spans = []
        for y in changed_row_indexes:
            self._padded_rows[y] = None
            start, end = find_changed_span(previous_rows[y], self._drawn_rows[y])
            span = Region(start, y, min(end, region.width) - start, 1)
            if span.width <= 0:
                continue
            screen_region = span.translate(region.offset)
            if any(occluding_region.overlaps(screen_region) for occluding_region in occluding_regions):
                self.refresh(span)
            else:
                spans.append((screen_region, self._pad_row(self._drawn_rows[y].crop(start, end), span.width)))
        if spans:
            # `_display` accepts any `CompositorUpdate`, although its annotation is narrower.
            self.app._display(self.screen, SpanUpdate(spans))  # type: ignore[arg-type]

    def repaint_all(self) -> None:
        """Discard the cached rows and repaint the widget, for example after a theme change."""
        self._drawn_rows = []
        self.refresh()

    def render_lines(self, crop: Region) -> list[Strip]:
        width, height = self.outer_size
        if not self._drawn_rows or self._canvas_size != (width, height):
            self._canvas_size = (width, height)
            self._drawn_rows = self._draw_all_rows()
            self._padded_rows = [None] * height
        rows = []
        for y in crop.line_range:
            if (row := self._padded_rows[y]) is None:
                # Repeated rows, such as a frame's sides, share one strip and therefore its caches.
                is_repeated = y and self._drawn_rows[y] is self._drawn_rows[y - 1]
                row = (is_repeated and self._padded_rows[y - 1]) or self._pad_row(self._drawn_rows[y], width)
                self._padded_rows[y] = row
            rows.append(row.crop(crop.x, crop.right))
        return rows

    def _draw_all_rows(self) -> list[Strip]:
        width, height = self._canvas_size
        rows = self.draw_rows(width, height)[:height]
        return rows + [BLANK_STRIP] * (height - len(rows))

    def _pad_row(self, row: Strip, width: int) -> Strip:
        # Pad a copy, because a strip caches every padded version of itself.
        return Strip(row, row.cell_length).adjust_cell_length(
            width, self.theme.get_style(self.background_role)
        )

    def _list_occluding_regions(self, region: Region) -> list[Region]:
        """Return the regions of the widgets in front of this one that overlap `region`."""
        occluding_regions = []
        for widget, (widget_region, _) in self.screen._compositor.visible_widgets.items():
            if widget is self:
                break
            if widget_region.overlaps(region):
                occluding_regions.append(widget_region)
        return occluding_regions
