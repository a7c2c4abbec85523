"""The commands that act on the focused pane's transcript."""

from collections.abc import Callable

from ..state.keymap import KeyMap
from ..widgets.notices import NoticePanel
from ..widgets.panes import PaneWidgets
from .scheduler import UiScheduler
from .view_store import ViewStore
lazy from ..transcript.clipboard import copy_to_clipboard
lazy from ..transcript.view import TranscriptView


class TranscriptController:
    """Scrolls, searches and copies from the focused transcript. Without one, each command does nothing."""

    def __init__(
        self,
        scheduler: UiScheduler,
        view_store: ViewStore,
        pane_widgets: PaneWidgets,
        notice_panel: NoticePanel,
        keymap: KeyMap,
    ) -> None:
        self._scheduler = scheduler
        self._view_store = view_store
        self._pane_widgets = pane_widgets
        self._notice_panel = notice_panel
        self._keymap = keymap

    def find_focused_view(self) -> TranscriptView | None:
        return self._pane_widgets.find_focused_transcript_view(self._view_store.view)

    def find_copy_mode_view(self) -> TranscriptView | None:
        """Return the focused transcript view if it is in copy mode."""
        transcript_view = self.find_focused_view()
        return transcript_view if transcript_view and transcript_view.is_in_copy_mode else None

    def scroll_by_page(self, direction: int) -> None:
        """Scroll the notices in `direction` if they overflow their panel, and otherwise the transcript."""
        if not self._notice_panel.scroll_by_page(direction):
            self._apply_to_focused_view(lambda view: view.scroll_by_page(direction))

    def follow_tail(self) -> None:
        self._apply_to_focused_view(lambda view: view.follow_tail())

    def toggle_folds(self) -> None:
        self._apply_to_focused_view(lambda view: view.toggle_folds())

    def start_search(self) -> None:
        self._apply_to_focused_view(lambda view: view.start_search(self._keymap))

    def enter_copy_mode(self) -> None:
        self._apply_to_focused_view(lambda view: view.enter_copy_mode(self._keymap))

    def copy_last_reply(self) -> None:
        self._apply_to_focused_view(lambda view: copy_to_clipboard(view.app, view.transcript.last_reply))

    def copy_last_code_block(self) -> None:
        def copy_code(view: TranscriptView) -> None:
            code_blocks = view.transcript.list_code_blocks()
            copy_to_clipboard(view.app, code_blocks[-1][1] if code_blocks else "")

        self._apply_to_focused_view(copy_code)

    def _apply_to_focused_view(self, operation: Callable[[TranscriptView], object]) -> None:
        if transcript_view := self.find_focused_view():
            operation(transcript_view)
            self._scheduler.schedule_render()
