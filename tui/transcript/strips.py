"""Render rows as themed strips for Textual's Line API."""

from rich.segment import Segment
from textual.strip import Strip

from ..text.theme import ColorTheme
from .lines import WrappedRow, measure_width, merge_spans


def render_row(row: WrappedRow, width: int, theme: ColorTheme, margin_width: int = 0) -> Strip:
    """Render `row` in `theme`. Only a row with a background role is padded to `width`."""
    spans = merge_spans((*row.prefix, *row.spans))
    used_width = measure_width(spans)
    if row.background_role:
        spans = (
            *((text, f"{row.background_role} {roles}") for text, roles in spans),
            (" " * (width - used_width), row.background_role),
        )
        used_width = max(used_width, width)
    spans = merge_spans(((" " * margin_width, ""), *spans))
    return Strip([Segment(text, theme.get_style(roles)) for text, roles in spans], margin_width + used_width)
