"""Theme selection."""

from typing import Any

from textual.app import App

from ...core.paths import HomePaths
from ..state import settings
from ..text import theme
from ..widgets.main_screen import MainScreen


class ThemeController:
    """Applies a theme to the running screen, and saves the choice in this machine's config file."""

    def __init__(self, app: App[Any], main_screen: MainScreen, home: HomePaths) -> None:
        self._app = app
        self._main_screen = main_screen
        self._home = home

    @property
    def current_theme_name(self) -> str:
        return self._app.theme

    def list_theme_names(self) -> list[str]:
        return theme.list_theme_names(self._home)

    def apply_theme(self, theme_name: str) -> None:
        """Repaint in `theme_name` without saving it. Raise `MuntinError` if it is missing or invalid."""
        color_theme = theme.load_theme(theme_name, self._home)
        self._app.register_theme(color_theme)
        self._app.theme = color_theme.name
        self._main_screen.repaint_widgets()

    def save_theme(self, theme_name: str) -> None:
        """Apply `theme_name` and write it to `ui.theme`."""
        self.apply_theme(theme_name)
        settings.save_theme(self._home, self.current_theme_name)
