"""`compute_layout`, without a screen."""

from hypothesis import given
from hypothesis import strategies as st
from textual.geometry import Region, Size

from muntin.tui.state.screen_layout import ContentSizes, compute_layout
from muntin.tui.state.view_state import Pane, ViewState
from tests.tui.screen_driver import make_session_info

SESSIONS = [make_session_info("main", "idle", "main"), *map(make_session_info, "abcde")]
VIEW = ViewState(
    panes={pane_number: Pane(session.key) for pane_number, session in enumerate(SESSIONS)},
    sessions={session.key: session for session in SESSIONS},
)


@given(st.integers(20, 300), st.integers(6, 90), st.integers(1, 8), st.integers(0, 200))
def test_regions_tile_screen_and_footer_hides_no_pane(width, height, composer_height, notice_height):
    size = Size(width, height)
    layout = compute_layout(VIEW, size, ContentSizes(composer_height, notice_height))
    regions = [*layout.panes.values(), layout.notices, layout.composer, layout.session_strip]
    assert sum(region.area for region in regions) == size.area
    assert all(size.region.contains_region(region) for region in regions)
    assert layout.panes.keys() == compute_layout(VIEW, size, ContentSizes()).panes.keys()


def test_oversized_overlay_is_clamped_above_session_strip():
    layout = compute_layout(VIEW, Size(80, 24), ContentSizes(overlay=Size(140, 30)))
    assert layout.overlay == Region(0, 0, 80, 23)
