"""The paths outside a git directory that its config makes git run or read as config."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .config import GitSettings

HOOK_NAME_PATTERN = re.compile(
    r"(pre|post|p4)-[a-z-]+|(applypatch|prepare-commit|commit)-msg|update|proc-receive|reference-transaction"
    r"|push-to-checkout|sendemail-validate|fsmonitor-watchman"
)
_PROGRAM_KEY_PATTERN = re.compile(
    r"alias\..+|pager\..+"
    r"|.+\.(clean|smudge|process|textconv|\w*command|driver|fsmonitor|cmd|program|editor|pager|helper|external)"
)


def _join_path(base: Path, value: str) -> Path:
    return Path(os.path.normpath(base / os.path.expanduser(value)))  # noqa: PTH111 - Path.expanduser can raise


def list_hooks_directories(settings: GitSettings, work_tree: Path) -> list[Path]:
    """List the directories of `core.hooksPath`. Husky's `_` only calls the scripts in its parent."""
    paths = [_join_path(work_tree, value) for value in settings.get("core.hookspath", ()) if value]
    return [path.parent if path.name == "_" else path for path in paths]


def list_included_files(settings: GitSettings, config_directory: Path) -> list[Path]:
    return [
        _join_path(config_directory, value)
        for key, values in settings.items()
        if re.fullmatch(r"include(if\..+)?\.path", key)
        for value in values
    ]


def iter_program_files(settings: GitSettings, work_tree: Path) -> Iterator[Path]:
    """Yield the scripts that filters, drivers and aliases in `settings` name by a path."""
    for key in filter(_PROGRAM_KEY_PATTERN.fullmatch, settings):
        for value in settings[key]:
            if key.startswith("alias.") and not value.startswith("!"):
                continue  # its words are arguments of git
            with suppress(ValueError):
                for word in shlex.split(value.removeprefix("!"))[:2]:  # a program, or an interpreter's script
                    if re.search(r"/|\.\w+$", word) and not (path := _join_path(work_tree, word)).is_dir():
                        yield path
