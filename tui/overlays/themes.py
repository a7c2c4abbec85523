"""The theme picker."""

from textual.geometry import Size

from ...core.errors import MuntinError
from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..controllers.theme import ThemeController
from .picker import PickerAction, PickerOverlay, PickerRow


class ThemePicker(PickerOverlay[str]):
    """Previews the selected theme. Enter saves it, and closing without Enter restores the previous theme."""

    def __init__(self, overlay_stack: OverlayStack, scheduler: UiScheduler, themes: ThemeController) -> None:
        save_action = PickerAction[str](
            "enter", "keep", lambda theme_name: self.start_task(self._commit_theme(theme_name))
        )
        super().__init__(overlay_stack, scheduler, "Theme", [save_action])
        self._themes = themes
        self._saved_theme_name = themes.current_theme_name
        self.set_rows([PickerRow(name, name) for name in themes.list_theme_names()], self._saved_theme_name)

    def get_preferred_size(self, available_size: Size) -> Size:
        return super().get_preferred_size(available_size).with_width(64)

    def handle_selection_change(self) -> None:
        self._preview_theme(self.selected_value or self._saved_theme_name)

    def handle_close(self) -> None:
        self._preview_theme(self._saved_theme_name)

    def _preview_theme(self, theme_name: str) -> None:
        try:
            self._themes.apply_theme(theme_name)
            self.set_status("")
        except MuntinError as error:
            self.set_status(str(error), "error")

    async def _commit_theme(self, theme_name: str) -> None:
        self._themes.save_theme(theme_name)
        self._saved_theme_name = theme_name
        self.close()
