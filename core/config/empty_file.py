"""Protection against a config file that lost its content, as when an editor dies while it saves.

Defaults may be more permissive than the lost settings. A file with no setting therefore replaces one that
had settings only if it contains `DEFAULTS_ONLY_MARKER`.
"""

from pathlib import Path

from ..errors import MuntinError

DEFAULTS_ONLY_MARKER = "# defaults only"


def has_settings(text: str) -> bool:
    """Return whether the TOML `text` has a line that is neither blank nor a comment."""
    return any(line.strip()[:1] not in ("", "#") for line in text.splitlines())


def is_unintentionally_empty(text: str) -> bool:
    return not has_settings(text) and DEFAULTS_ONLY_MARKER not in text


def mark_if_empty(text: str) -> str:
    """Return `text`, the result of a deliberate edit, with `DEFAULTS_ONLY_MARKER` if it has no setting."""
    return f"{DEFAULTS_ONLY_MARKER}\n{text}" if is_unintentionally_empty(text) else text


def get_last_good_path(path: Path) -> Path:
    """Return the location of the copy of the last valid content of `path`."""
    return path.with_name(f".{path.name}.last-good")


def build_empty_file_error(path: Path) -> MuntinError:
    copy_path = get_last_good_path(path)
    restore_hint = f"Copy {copy_path} over it" if copy_path.exists() else "Write its settings again"
    return MuntinError(
        f"{path} is {'empty' if path.exists() else 'missing'}, and it had settings. {restore_hint}, "
        f"or, to use the defaults, write the line '{DEFAULTS_ONLY_MARKER}' in it."
    )


def reject_emptied_file(path: Path, text: str) -> None:
    """Raise `MuntinError` if `text`, the content of `path`, has lost the settings of its last good copy."""
    if is_unintentionally_empty(text) and get_last_good_path(path).exists():
        raise build_empty_file_error(path)
