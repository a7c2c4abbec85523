"""Load themes: TOML files of colors that define Textual's variables and the transcript's styles."""

import os
import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any
lazy from difflib import get_close_matches

from rich.style import Style
from textual.theme import Theme as TextualTheme

from ...core.errors import MuntinError
from ...core.paths import HomePaths, read_user_file
from ...themes import __file__ as themes_file

DEFAULT_THEME = "dark"

_BUILT_IN_DIRECTORY = Path(themes_file).parent
_ANSI_COLORS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_TERMINAL_COLORS = ("default", *_ANSI_COLORS, *(f"bright_{hue}" for hue in _ANSI_COLORS))
_BACKGROUND_ROLES = (
    "background",
    "surface",
    "panel",
    "selection",
    "added",
    "removed",
    "added_word",
    "removed_word",
)
_HIGHLIGHT_ROLES = ("selection", "added_word", "removed_word")  # in reverse video if they have no color
_TEXT_ATTRIBUTES = ("bold", "italic", "underline", "strike", "reverse")
_TEXTUAL_COLOR_ROLES = (
    "background",
    "surface",
    "panel",
    "foreground",
    "primary",
    "secondary",
    "accent",
    "success",
    "warning",
    "error",
)
_ROLES_BY_CSS_VARIABLE = {  # for style sheets, in addition to Textual's variables
    "muted": "muted",
    "text": "foreground",
    "text-muted": "muted",
    "border": "primary",
    "border-blurred": "border",
    "selection": "selection",
    "scrollbar": "border",
    "scrollbar-background": "background",
    "ansi-background": "background",
    "ansi-foreground": "foreground",
}


class ColorTheme(TextualTheme):
    """A Textual theme that also maps color roles to Rich styles. Transcripts use the app's current theme."""

    def __init__(self, name: str, is_dark: bool, colors: Mapping[str, str]) -> None:
        css_colors = {role: value if value[0] == "#" else f"ansi_{value}" for role, value in colors.items()}
        textual_colors: dict[str, Any] = {role: css_colors[role] for role in _TEXTUAL_COLOR_ROLES}
        variables = {variable: css_colors[role] for variable, role in _ROLES_BY_CSS_VARIABLE.items()}
        uses_ansi = not all(value.startswith("#") for value in colors.values())
        super().__init__(name, dark=is_dark, ansi=uses_ansi, variables=variables, **textual_colors)
        self.colors = colors
        self._styles: dict[str, Style] = {}

    def get_style(self, roles: str) -> Style:
        """Return the style for space-separated `roles`, such as "muted italic surface".

        Later roles take priority.
        """
        if (style := self._styles.get(roles)) is None:
            style = self._styles[roles] = self._build_style(roles.split())
        return style

    def _build_style(self, roles: list[str]) -> Style:
        background_roles = ["background", *(role for role in roles if role in _BACKGROUND_ROLES)]
        foreground_roles = [
            "foreground",
            *(role for role in roles if role not in _BACKGROUND_ROLES + _TEXT_ATTRIBUTES),
        ]
        attributes: dict[str, Any] = {role: True for role in roles if role in _TEXT_ATTRIBUTES}
        if (
            background_roles[-1] in _HIGHLIGHT_ROLES
            and self.colors[background_roles[-1]] == self.colors["background"]
        ):
            attributes["reverse"] = not attributes.get("reverse")
        return Style(
            color=self.colors[foreground_roles[-1]], bgcolor=self.colors[background_roles[-1]], **attributes
        )


def list_theme_names(home: HomePaths) -> list[str]:
    """List the built-in themes, then the user's themes in `home`."""
    return list(_list_theme_files(home))


def load_theme(name: str, home: HomePaths) -> ColorTheme:
    """Load the theme `name`, honoring `NO_COLOR`. Raise `MuntinError` if it is missing or invalid."""
    theme_files = _list_theme_files(home)
    name = name.strip().lower()
    if name not in theme_files:
        raise MuntinError(f"There is no theme called {name!r}. {_format_suggestion(name, theme_files)}")
    is_dark, colors = _read_theme_file(theme_files[name])
    if os.environ.get("NO_COLOR"):
        colors = dict.fromkeys(colors, "default")
    return ColorTheme(name, is_dark, colors)


def _list_theme_files(home: HomePaths) -> dict[str, Path]:
    directories = (_BUILT_IN_DIRECTORY, home.themes_directory)
    return {path.stem.lower(): path for directory in directories for path in sorted(directory.glob("*.toml"))}


def _read_theme_file(path: Path) -> tuple[bool, dict[str, str]]:
    """Return whether the theme at `path` is dark, and its colors merged over the built-in dark or light
    theme.
    """
    try:
        table = {key.lower(): value for key, value in tomllib.loads(read_user_file(path)).items()}
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise MuntinError(f"{path} is not valid TOML: {error}.") from None
    is_dark = table.pop("dark", True)
    if not isinstance(is_dark, bool):
        raise MuntinError(f"{path}: dark must be true or false.")
    default_sections = tomllib.loads(
        read_user_file(_BUILT_IN_DIRECTORY / ("dark.toml" if is_dark else "light.toml"))
    )
    del default_sections["dark"]
    colors = {role: value for section in default_sections.values() for role, value in section.items()}
    for section, user_section in table.items():
        default_section = default_sections.get(section.replace("colours", "colors"))
        if default_section is None or not isinstance(user_section, dict):
            raise MuntinError(f"{path}: {section} is out of place. A theme has dark, [colors] and [syntax].")
        for role, value in user_section.items():
            if role.lower() not in default_section:
                suggestion = _format_suggestion(role.lower(), default_section)
                raise MuntinError(f"{path}: there is no {section}.{role}. {suggestion}")
            colors[role.lower()] = _parse_color(value, f"{path}: {section}.{role}")
    return is_dark, colors


def _parse_color(value: object, location: str) -> str:
    color = re.sub("[ -]", "_", str(value).strip().lower())
    if re.fullmatch("#[0-9a-f]{3}", color):
        return "#" + "".join(digit * 2 for digit in color[1:])
    if re.fullmatch("#[0-9a-f]{6}", color) or color in _TERMINAL_COLORS:
        return color
    raise MuntinError(
        f'{location} is {value!r}, which is not a colour. Write "#rrggbb", "default", '
        'or a terminal colour such as "blue" or "bright-blue".'
    )


def _format_suggestion(name: str, choices: Collection[str]) -> str:
    matches = get_close_matches(name, choices, n=1)
    return f"Did you mean {matches[0]}?" if matches else f"Choose from: {', '.join(choices)}."
