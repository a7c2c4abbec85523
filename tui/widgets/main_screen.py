"""The only Textual screen."""

from collections.abc import Callable, Sequence
from typing import override

from textual import events
from textual.geometry import NULL_OFFSET, NULL_SPACING, Region, Size
from textual.layout import DockArrangeResult, WidgetPlacement
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget

from ...core.protocol.views import Confirm
from ..compat.canvas import CanvasWidget
from ..compat.internals import is_being_removed
from ..state import screen_layout, screen_state, session_labels
from ..state.completion import CompletionState
from ..state.draft import TextDraft
from ..state.keymap import KeyMap
from ..state.screen_layout import ContentSizes, ScreenLayout
from ..state.screen_state import ScreenState
from ..state.view_state import ViewState
from .completion_menu import CompletionMenu
from .composer import ComposerPanel
from .leader_hints import LeaderHints
from .notices import NoticePanel
from .overlay_panel import OverlayPanel
from .panel import TextPanel
from .panes import PaneWidgets
from .session_strip import SessionStrip


class MainScreen(Screen[None], inherit_bindings=False):
    """Draws a `ScreenState`: it measures the content, calls `compute_layout` and positions the widgets.

    It changes no state. It reports mouse events to `on_mouse_event`, and calls `on_size_change` when it is
    mounted or resized.
    """

    DEFAULT_CSS = "MainScreen { overflow: hidden; }"

    def __init__(
        self,
        keymap: KeyMap,
        host: str,
        pane_widgets: PaneWidgets,
        *,
        on_size_change: Callable[[], None],
        on_mouse_event: Callable[[events.MouseEvent], None],
    ) -> None:
        super().__init__()
        self.notice_panel = NoticePanel()
        self._pane_widgets = pane_widgets
        self._size_callback = on_size_change
        self._mouse_callback = on_mouse_event
        self._toast_panel = NoticePanel()
        self._composer = ComposerPanel()
        self._completion_menu = CompletionMenu()
        self._leader_hints = LeaderHints(keymap)
        self._session_strip = SessionStrip(keymap, host)
        self._quoted_confirm: Confirm | None = None
        self._widget_regions: dict[Widget, Region] = {}  # from back to front
        self._pane_area_height = 22

    @property
    def has_running_clocks(self) -> bool:
        return bool(self._pane_widgets.running_frames)

    def show_state(self, state: ScreenState, overlays: Sequence[OverlayPanel]) -> ScreenLayout:
        """Draw `state` and the last of `overlays`, and return the layout. The other overlays stay mounted."""
        top_overlay = overlays[-1] if overlays else None
        self._update_composer(state, has_overlay=top_overlay is not None)
        self._update_notices(state)
        self._session_strip.view = state.view
        content_sizes = self._measure_content(state, top_overlay)
        layout = screen_layout.compute_layout(state.view, self.app.size, content_sizes)
        self._pane_area_height = layout.pane_area.height
        regions = self._pane_widgets.arrange_panes(state, layout, has_overlay=top_overlay is not None)
        regions |= {
            self.notice_panel: layout.notices,
            self._composer: layout.composer,
            self._session_strip: layout.session_strip,
            self._toast_panel: layout.toast,
            self._completion_menu: layout.completion_menu,
        }
        if top_overlay:
            regions[top_overlay] = layout.overlay
            regions |= top_overlay.get_inset_regions(layout.overlay)
        regions[self._leader_hints] = layout.leader_hints
        self._remove_stale_widgets(overlays)
        self._apply_regions({widget: region for widget, region in regions.items() if min(region.size) > 0})
        return layout

    def try_show_draft(self, draft: TextDraft, completion: CompletionState) -> bool:
        """Redraw only the composer. Return False if `draft` or `completion` requires a full render."""
        composer = self._composer
        composer.draft = draft.collapse_folds()
        composer_region = self._widget_regions.get(composer, Region())
        if composer.measure_height(composer_region.width) != composer_region.height:
            return False
        composer.redraw_changes()
        return completion == self._completion_menu.completion

    def list_draft_row_ranges(self, draft: TextDraft) -> list[tuple[int, int]]:
        return self._composer.list_row_ranges(draft, self.app.size.width)

    def redraw_clocks(self) -> None:
        for frame in self._pane_widgets.running_frames:
            frame.redraw_changes()

    def repaint_widgets(self) -> None:
        for child in self.children:
            if isinstance(child, CanvasWidget):
                child.repaint_all()

    def get_pane_regions(self, view: ViewState) -> dict[int, Region]:
        """Return the regions that the visible panes of `view` would have in the current pane area."""
        return screen_layout.compute_pane_regions(view, self.app.size, self._pane_area_height)

    def find_widget_at(self, x: int, y: int) -> Widget | None:
        regions = reversed(self._widget_regions.items())
        return next((widget for widget, region in regions if region.contains(x, y)), None)

    def is_confirm_quoted(self, confirm: Confirm) -> bool:
        """Return whether the last render hid the card of `confirm`, but showed its whole body in a notice."""
        return confirm == self._quoted_confirm

    @override
    def arrange(self, size: Size, optimal: bool = False) -> DockArrangeResult:
        placements = [
            WidgetPlacement(region, NULL_OFFSET, NULL_SPACING, widget, order)
            for order, (widget, region) in enumerate(self._widget_regions.items())
        ]
        return DockArrangeResult(placements, set(self._widget_regions), NULL_SPACING)

    @override
    def render_lines(self, crop: Region) -> list[Strip]:
        """Repeat one blank row, because the widgets cover the whole screen."""
        return [Strip.blank(crop.width, self._session_strip.theme.get_style("background"))] * crop.height

    def on_mount(self) -> None:
        self._size_callback()

    def on_resize(self) -> None:
        self._size_callback()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._mouse_callback(event)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        self._mouse_callback(event)

    def on_mouse_up(self, event: events.MouseUp) -> None:
        self._mouse_callback(event)

    def _update_composer(self, state: ScreenState, has_overlay: bool) -> None:
        composer = self._composer
        transcript_view = self._pane_widgets.find_focused_transcript_view(state.view)
        is_in_copy_mode = transcript_view is not None and transcript_view.is_in_copy_mode
        composer.draft = state.draft.collapse_folds()
        composer.has_key_focus = not (has_overlay or state.confirm_focus or is_in_copy_mode)
        if session_info := state.view.focused_session:
            max_name_chars = max(8, self.app.size.width // 5)
            composer.session_name = session_labels.format_session_name(session_info, max_name_chars)
            composer.placeholder = session_labels.get_composer_placeholder(session_info)
        self._completion_menu.completion = state.completion

    def _update_notices(self, state: ScreenState) -> None:
        visible_pane_numbers = screen_layout.list_visible_panes(state.view, self.app.size)
        confirm = screen_state.find_hidden_confirm(state.view, visible_pane_numbers)
        self.notice_panel.set_notices(screen_state.list_notices(state, confirm))
        self._toast_panel.set_notices([state.toast] if state.toast else [])
        is_quoted = confirm and confirm.body in session_labels.format_confirm_notice(confirm, state.view)
        self._quoted_confirm = confirm if is_quoted else None

    def _measure_content(self, state: ScreenState, top_overlay: OverlayPanel | None) -> ContentSizes:
        width = self.app.size.width
        toast_size = overlay_size = Size()
        if state.toast:
            toast_width = min(width, len(state.toast.text) + 5)
            toast_size = Size(toast_width, self._toast_panel.measure_height(toast_width))
        if top_overlay:
            overlay_size = top_overlay.get_preferred_size(screen_layout.get_overlay_area_size(self.app.size))
        return ContentSizes(
            composer_height=self._composer.measure_height(width),
            notice_height=self.notice_panel.measure_height(width),
            leader_hints_height=self._leader_hints.measure_height(width) if state.is_leader_pending else 0,
            toast=toast_size,
            completion_menu=self._completion_menu.measure_size() if self._composer.has_key_focus else Size(),
            overlay=overlay_size,
        )

    def _remove_stale_widgets(self, overlays: Sequence[OverlayPanel]) -> None:
        retained_widgets = {
            self.notice_panel,
            self._toast_panel,
            self._completion_menu,
            self._leader_hints,
            self._composer,
            self._session_strip,
            *self._pane_widgets.widgets,
            *overlays,
            *[*overlay.get_inset_regions(Region()) for overlay in overlays],
        }
        if stale_widgets := [
            child for child in self.children if child not in retained_widgets and not is_being_removed(child)
        ]:
            self.remove_children(stale_widgets)

    def _apply_regions(self, regions: dict[Widget, Region]) -> None:
        previous_regions, self._widget_regions = self._widget_regions, regions
        if unmounted_widgets := [widget for widget in regions if widget.parent is None]:
            self.mount_all(unmounted_widgets)
        if list(regions.items()) != list(previous_regions.items()):
            self.refresh(layout=True, repaint=False)
        for widget, region in regions.items():
            # A widget whose size changes is repainted by Textual's layout pass.
            if isinstance(widget, TextPanel) and widget.region.size in (region.size, Size()):
                widget.redraw_changes()
