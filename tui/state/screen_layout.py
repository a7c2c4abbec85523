"""The region of each part of the screen, as a pure function of the view and the content sizes."""

from typing import NamedTuple

from textual.geometry import Region, Size

from .layouts import get_pane_capacity, tile_panes
from .view_state import ViewState

_MIN_FOOTER_HEIGHT = 2  # one row of the composer, and the session strip


class ContentSizes(NamedTuple):
    """The preferred size of each part's content. A part with a zero size is hidden."""

    composer_height: int = 1
    notice_height: int = 0
    leader_hints_height: int = 0
    toast: Size = Size()
    completion_menu: Size = Size()
    overlay: Size = Size()


class ScreenLayout(NamedTuple):
    """The regions of one render. The first five tile the screen, and the others are drawn over them."""

    pane_area: Region
    panes: dict[int, Region]  # by pane number, within `pane_area`
    notices: Region
    composer: Region
    session_strip: Region
    toast: Region
    completion_menu: Region
    overlay: Region
    leader_hints: Region


def compute_layout(view: ViewState, screen_size: Size, content_sizes: ContentSizes) -> ScreenLayout:
    """Return the regions for `view` on a screen of `screen_size`.

    The composer gets at most a third of the height, and the notices at most half of the rows above it.
    """
    width, height = screen_size
    strip_top = height - 1
    composer_height = min(content_sizes.composer_height, max(1, height // 3))
    composer_top = strip_top - composer_height
    notice_height = min(content_sizes.notice_height, max(0, composer_top) // 2)
    pane_area_height = max(0, composer_top - notice_height)
    toast_width, toast_height = content_sizes.toast
    menu_height = min(content_sizes.completion_menu.height, composer_top)
    overlay_width = min(content_sizes.overlay.width, width)
    overlay_height = min(content_sizes.overlay.height, strip_top)
    hints_height = min(content_sizes.leader_hints_height, strip_top)
    return ScreenLayout(
        pane_area=Region(0, 0, width, pane_area_height),
        panes=compute_pane_regions(view, screen_size, pane_area_height),
        notices=Region(0, pane_area_height, width, notice_height),
        composer=Region(0, composer_top, width, composer_height),
        session_strip=Region(0, strip_top, width, 1),
        toast=Region(min(2, width - toast_width), pane_area_height - toast_height, toast_width, toast_height),
        completion_menu=Region(
            0, composer_top - menu_height, min(content_sizes.completion_menu.width, width), menu_height
        ),
        overlay=Region(
            (width - overlay_width) // 2, (strip_top - overlay_height) // 3, overlay_width, overlay_height
        ),
        leader_hints=Region(0, strip_top - hints_height, width, hints_height),
    )


def compute_pane_regions(view: ViewState, screen_size: Size, pane_area_height: int) -> dict[int, Region]:
    """Return the region of each visible pane. A smaller `pane_area_height` never hides a pane."""
    pane_numbers = list_visible_panes(view, screen_size)
    weights = [view.panes[pane_number].weight for pane_number in pane_numbers]
    regions = tile_panes(view.layout, _get_max_pane_area(screen_size), weights, view.shift, pane_area_height)
    return dict(zip(pane_numbers, regions, strict=True))


def list_visible_panes(view: ViewState, screen_size: Size) -> list[int]:
    return view.list_visible_panes(get_pane_capacity(view.layout, _get_max_pane_area(screen_size)))


def get_overlay_area_size(screen_size: Size) -> Size:
    """Return the size available to an overlay, which never covers the session strip."""
    return Size(screen_size.width, screen_size.height - 1)


def _get_max_pane_area(screen_size: Size) -> Size:
    return Size(screen_size.width, screen_size.height - _MIN_FOOTER_HEIGHT)
