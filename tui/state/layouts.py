"""Pane layouts. A layout assigns a pane count to each column. The first pane is the main chat."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from math import ceil, isqrt
from typing import NamedTuple

from textual.geometry import Region, Size

MIN_SPLIT_WIDTH = 100  # a narrower screen shows one pane
MIN_LEGIBLE_PANE_SIZE = Size(48, 10)
MIN_PANE_SIZE = Size(24, 4)  # the limit of manual resizing


class PaneLayout(NamedTuple):
    """A layout. `max_columns` and `max_rows` are the largest grid of legible panes that fits."""

    title: str
    get_capacity: Callable[[int, int], int]  # takes max_columns and max_rows
    get_column_pane_counts: Callable[[int, int, int], list[int]]  # takes pane_count first


def _split_evenly(pane_count: int, column_count: int) -> list[int]:
    """Distribute `pane_count` over `column_count` as evenly as possible, with the fuller columns last."""
    return [(pane_count + column_index) // column_count for column_index in range(column_count)]


LAYOUTS = {
    "stack": PaneLayout(
        "main and stack",
        lambda max_columns, max_rows: 1 + max(1, max_columns * 3 // 5) * max_rows,
        lambda pane_count, max_columns, max_rows: [
            1,
            *_split_evenly(pane_count - 1, ceil((pane_count - 1) / max_rows)),
        ],
    ),
    "grid": PaneLayout(
        "grid",
        lambda max_columns, max_rows: max_columns * max_rows,
        lambda pane_count, max_columns, max_rows: _split_evenly(
            pane_count, min(max_columns, max(isqrt(pane_count - 1) + 1, ceil(pane_count / max_rows)))
        ),
    ),
    "columns": PaneLayout(
        "columns",
        lambda max_columns, max_rows: max_columns,
        lambda pane_count, max_columns, max_rows: [1] * pane_count,
    ),
    "single": PaneLayout(
        "single", lambda max_columns, max_rows: 1, lambda pane_count, max_columns, max_rows: [1]
    ),
}


def _get_max_grid_size(size: Size) -> tuple[int, int]:
    return max(1, size.width // MIN_LEGIBLE_PANE_SIZE.width), max(
        1, size.height // MIN_LEGIBLE_PANE_SIZE.height
    )


def get_pane_capacity(layout_name: str, size: Size) -> int:
    """Return the number of legible panes that `layout_name` fits in `size`."""
    return 1 if size.width < MIN_SPLIT_WIDTH else LAYOUTS[layout_name].get_capacity(*_get_max_grid_size(size))


def tile_panes(
    layout_name: str, size: Size, weights: Sequence[int], main_width_delta: int, height: int
) -> list[Region]:
    """Return a region for each of `weights`. The regions exactly cover the width of `size` and `height`.

    The number of columns and rows depends on `size` alone. `main_width_delta` widens the first column.
    """
    if len(weights) <= 1:
        return [Region(0, 0, size.width, height)] * len(weights)
    column_pane_counts = LAYOUTS[layout_name].get_column_pane_counts(len(weights), *_get_max_grid_size(size))
    side_column_count = len(column_pane_counts) - 1
    first_column_width = (
        size.width * 2 // 5
        if layout_name == "stack" and side_column_count > 1
        else size.width // len(column_pane_counts)
    )
    first_column_width = max(
        MIN_PANE_SIZE.width,
        min(first_column_width + main_width_delta, size.width - side_column_count * MIN_PANE_SIZE.width),
    )
    column_edges = [
        0,
        *(
            first_column_width + (size.width - first_column_width) * column_index // side_column_count
            for column_index in range(side_column_count + 1)
        ),
    ]
    regions: list[Region] = []
    for pane_count, (left, right) in zip(column_pane_counts, pairwise(column_edges), strict=True):
        row_edges = _split_height(height, weights[len(regions) :][:pane_count])
        regions += [Region(left, top, right - left, bottom - top) for top, bottom in pairwise(row_edges)]
    return regions


def _split_height(height: int, weights: Sequence[int]) -> list[int]:
    min_height = min(MIN_PANE_SIZE.height, height // len(weights))
    extra_height = height - min_height * len(weights)
    cumulative_weights = accumulate(weights, initial=0)
    return [
        min_height * index + extra_height * cumulative_weight // sum(weights)
        for index, cumulative_weight in enumerate(cumulative_weights)
    ]


def find_neighbor(regions: dict[int, Region], pane_number: int, dx: int, dy: int) -> int:
    """Return the pane adjacent to `pane_number` in direction (`dx`, `dy`), or `pane_number` at an edge."""
    current_region = regions[pane_number]
    shifted_region = current_region.translate((dx, dy))
    adjacent_numbers = [
        candidate_number
        for candidate_number, region in regions.items()
        if candidate_number != pane_number and region.overlaps(shifted_region)
    ]
    return min(
        adjacent_numbers,
        key=lambda candidate_number: abs(regions[candidate_number].y - current_region.y),
        default=pane_number,
    )
