"""The `[ui]` table of muntin.toml."""

import tomllib
from typing import Any, NamedTuple

lazy import tomlkit

from ...core.errors import MuntinError
from ...core.paths import HomePaths, read_user_file, write_private_file


class UiSettings(NamedTuple):
    """The screen's settings. `keys` maps command IDs to their overriding keys."""

    keys: dict[str, list[str]]
    leader: str = "ctrl+x"
    theme: str = "dark"
    bell: bool = True
    ascii: bool = False
    mouse: bool = True
    keyboard_protocol: bool = True


def read_settings(home: HomePaths) -> UiSettings:
    """Read the settings in `home`. An invalid value gets its default, and the gateway reports the error."""
    try:
        ui_table = _coerce_table(tomllib.loads(read_user_file(home.config_file)).get("ui"))
    except tomllib.TOMLDecodeError, MuntinError:
        ui_table = {}
    normalized_table = {_normalize_key(key): value for key, value in ui_table.items()}
    keys = {
        command_id: [str(key) for key in (keys if isinstance(keys, list) else [keys])]
        for command_id, keys in _coerce_table(normalized_table.get("keys")).items()
    }
    overrides = {
        name: normalized_table[_normalize_key(name)]
        for name, default in UiSettings._field_defaults.items()
        if isinstance(normalized_table.get(_normalize_key(name)), type(default))
    }
    return UiSettings(keys, **overrides)


def save_theme(home: HomePaths, theme_name: str) -> None:
    """Write `theme_name` to `ui.theme` in the local config file, even for a remote gateway.

    Comments in the file are preserved.
    """
    try:
        document = tomlkit.parse(read_user_file(home.config_file))
        document.setdefault("ui", tomlkit.table())["theme"] = theme_name
        write_private_file(home.config_file.resolve(), tomlkit.dumps(document))
    except (tomlkit.exceptions.TOMLKitError, TypeError, OSError) as error:
        raise MuntinError(f"Cannot save the theme in {home.config_file}: {error}") from None


def _coerce_table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _normalize_key(key: str) -> str:
    return key.replace("_", "").replace("-", "").lower()
