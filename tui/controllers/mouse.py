"""Clicks and drags on the panes and the session strip."""

from textual import events

from ..state import reducer
from ..widgets.confirm_card import ConfirmCard
from ..widgets.main_screen import MainScreen
from ..widgets.session_strip import SessionStrip
from .confirm import ConfirmController
from .overlay_stack import OverlayStack
from .panes import PaneController
from .view_store import ViewStore


class MouseController:
    """Focuses the clicked pane or confirm card, and resizes the main pane when its edge is dragged."""

    def __init__(
        self,
        main_screen: MainScreen,
        view_store: ViewStore,
        overlay_stack: OverlayStack,
        confirms: ConfirmController,
        panes: PaneController,
    ) -> None:
        self._main_screen = main_screen
        self._view_store = view_store
        self._overlay_stack = overlay_stack
        self._confirms = confirms
        self._panes = panes
        self._drag_start_x: int | None = None

    def handle_mouse_event(self, event: events.MouseEvent) -> None:
        x, y = event.screen_offset
        if isinstance(event, events.MouseDown):
            self._handle_button_press(x, y)
        elif self._drag_start_x is not None:
            self._panes.resize_main_pane(x - self._drag_start_x)
            self._drag_start_x = None if isinstance(event, events.MouseUp) else x

    def _handle_button_press(self, x: int, y: int) -> None:
        if self._overlay_stack.top_overlay:
            return
        pane_regions = self._main_screen.get_pane_regions(self._view_store.view)
        clicked_widget = self._main_screen.find_widget_at(x, y)
        pane_number = next((number for number, region in pane_regions.items() if region.contains(x, y)), None)
        if isinstance(clicked_widget, ConfirmCard):
            self._confirms.focus_confirm(clicked_widget.confirm)
        elif (
            len(pane_regions) > 1
            and pane_number is not None
            and x - pane_regions[min(pane_regions)].right in (-1, 0)
        ):
            self._drag_start_x = x
        elif (
            isinstance(clicked_widget, SessionStrip)
            and (window_id := clicked_widget.find_window_at(x)) is not None
        ):
            self._confirms.release_focus()
            self._view_store.set_view(reducer.switch_window(self._view_store.view, window_id))
        elif isinstance(clicked_widget, SessionStrip):
            self._focus_pane(clicked_widget.find_pane_at(x))
        else:
            self._focus_pane(pane_number)

    def _focus_pane(self, pane_number: int | None) -> None:
        if pane_number is not None:
            self._confirms.release_focus()
            self._view_store.set_view(reducer.focus_pane(self._view_store.view, pane_number))
