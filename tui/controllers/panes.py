"""The pane commands that need more than a reducer: geometry, a toast or the gateway."""

from collections.abc import Callable

from msgspec.structs import replace
from textual.geometry import Region

from ...core.protocol.sessions import MarkSeen
from ..client.connection import GatewayConnection
from ..state import reducer, windows
from ..state.layouts import LAYOUTS, find_neighbor
from ..state.view_state import ViewState
from .notice_store import NoticeStore
from .view_store import ViewStore


class PaneController:
    """Moves the focus between panes, resizes and closes them, and marks their results as seen."""

    def __init__(
        self,
        connection: GatewayConnection,
        view_store: ViewStore,
        notices: NoticeStore,
        get_pane_regions: Callable[[ViewState], dict[int, Region]],
    ) -> None:
        self._connection = connection
        self._view_store = view_store
        self._notices = notices
        self._get_pane_regions = get_pane_regions

    def focus_neighbor(self, dx: int, dy: int) -> None:
        """Focus the adjacent pane in direction (`dx`, `dy`). If only one pane fits, cycle the focus."""
        view = replace(self._view_store.view, zoomed=False)
        regions = self._get_pane_regions(view)
        if len(regions) > 1:
            self._view_store.set_view(reducer.focus_pane(view, find_neighbor(regions, view.focus, dx, dy)))
        else:
            self._view_store.set_view(reducer.cycle_focus(view, dx + dy))

    def resize_main_pane(self, column_delta: int) -> None:
        """Move the main pane's right edge by `column_delta`, clamped to the minimum pane widths."""
        view = self._view_store.view
        resized_width = self._get_first_pane_width(replace(view, shift=view.shift + column_delta))
        default_width = self._get_first_pane_width(replace(view, shift=0))
        self._view_store.set_view(replace(view, shift=resized_width - default_width))

    def cycle_layout(self) -> None:
        self._view_store.set_view(reducer.cycle_layout(self._view_store.view))
        self._notices.show_toast(f"Layout: {LAYOUTS[self._view_store.view.layout].title}")

    def cycle_window(self) -> None:
        if not windows.list_other_windows(self._view_store.view):
            self._notices.show_toast("No other project is open. Open one with /project DIR.")
        self._view_store.set_view(reducer.cycle_window(self._view_store.view))

    def close_pane(self) -> None:
        if self._view_store.view.focus == 0 and not windows.list_other_windows(self._view_store.view):
            self._notices.show_toast("The main pane stays open.")
        self._view_store.set_view(reducer.close_pane(self._view_store.view))

    def mark_all_seen(self) -> None:
        for session_info in self._view_store.view.unseen_sessions:
            self._connection.send_notification(MarkSeen(session_info.key))

    def mark_visible_seen(self) -> None:
        """Mark the result of the focused pane as seen, and that of the main pane if it is visible."""
        view = self._view_store.view
        for pane_number in {view.focus, 0}.intersection(view.panes):
            session_info = view.get_session(pane_number)
            if not session_info.seen and pane_number in self._get_pane_regions(view):
                self._connection.send_notification(MarkSeen(session_info.key))

    def _get_first_pane_width(self, view: ViewState) -> int:
        regions = self._get_pane_regions(view)
        return regions[min(regions)].width
