"""Find the entries of a mounted toolchain directory that may hold credentials, so that they can be masked."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from .installations import GENERIC_ENTRIES
from .symlinks import read_file_head

# The directories in which the owner keeps scripts, and often their data, relative to the owner's home.
PERSONAL_PROGRAM_DIRECTORIES = ("bin", ".bin", "sbin", ".local/bin")
_LIBRARY_SUFFIXES = (".jar", ".so", ".py", ".pm", ".rb", ".js", ".phar")
_INSTALLATION_SETTINGS_FILES = ("etc/npmrc", "pip.conf", ".condarc", "conf/settings.xml")
# A version manager's directory is mounted whole. These patterns match the installations in it.
_INSTALLATION_PATTERNS = {"versions": "*/", "installs": "*/*/"}


def list_installation_settings(directory: Path) -> list[Path]:
    """List the settings files of the installations in a version manager's `directory`."""
    pattern = _INSTALLATION_PATTERNS.get(directory.name)
    return [
        path
        for prefix in (directory.glob(pattern) if pattern else ())
        for name in _INSTALLATION_SETTINGS_FILES
        if (path := prefix / name).is_file() and path.resolve() == path
    ]


def list_private_entries(directory: Path, program_paths: Collection[str], *, is_personal: bool) -> list[Path]:
    """List the dot entries of the program `directory`, and if `is_personal` all of its data.

    A symlink is never listed, since it exposes nothing, nor an entry that is or holds one of `program_paths`.
    """
    entries = []
    with suppress(OSError):
        entries = [
            entry
            for entry in sorted(directory.iterdir())
            if (entry.name.startswith(".") or is_personal) and not entry.is_symlink() and not _is_code(entry)
        ]
    return [
        entry for entry in entries if not any(f"{path}/".startswith(f"{entry}/") for path in program_paths)
    ]


def is_executable_file(path: Path) -> bool:
    """Check the content too, because some file systems mark every file as executable."""
    return os.access(path, os.X_OK) and read_file_head(path.resolve(), 4).startswith((b"#!", b"\x7fELF"))


def _is_code(path: Path) -> bool:
    if path.is_dir():
        return path.name in GENERIC_ENTRIES or (path / "bin").is_dir()
    return path.suffix in _LIBRARY_SUFFIXES or is_executable_file(path)
