"""Search in the messages that were sent from the composer."""

from collections.abc import Sequence

from ..controllers.composer import ComposerController
from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..state.draft import TextDraft
from ..state.keymap import KeyPress
from .picker import PickerAction, PickerOverlay, PickerRow


class InputHistoryPicker(PickerOverlay[str]):
    """Lists the session's input history, newest first. Enter replaces the draft, and sends nothing."""

    def __init__(
        self, overlay_stack: OverlayStack, scheduler: UiScheduler, composer: ComposerController
    ) -> None:
        actions = [PickerAction[str]("enter", "edit", self._restore_message)]
        super().__init__(
            overlay_stack, scheduler, "Your messages", actions, empty_text="You have sent nothing here yet."
        )
        self._composer = composer
        self.set_rows([PickerRow(text, text) for text in dict.fromkeys(reversed(composer.input_history))])

    def filter_rows(self, rows: Sequence[PickerRow[str]]) -> Sequence[PickerRow[str]]:
        search_terms = self.filter_draft.text.casefold().split()
        return [row for row in rows if all(term in row.value.casefold() for term in search_terms)]

    def process_key(self, key: KeyPress) -> None:
        """Handle `key`. As in a shell, the key that opened the search selects the next older match."""
        super().process_key(KeyPress("down") if key.command_id == "input-history" else key)

    def _restore_message(self, text: str) -> None:
        self.close()
        self._composer.set_draft(TextDraft.from_text(text), show_completions=False)
