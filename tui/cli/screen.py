"""Open the TUI from the command line. This module is on the startup path, so it does not import click."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...core.errors import MuntinError
from ...core.paths import HomePaths
lazy from ..app import run_screen
lazy from .output import print_stderr


def open_screen(
    run_command: Callable[[list[str]], None],
    agent_id: str | None = None,
    project_directory: str | None = None,
    host: str | None = None,
) -> None:
    """Run the TUI. If it exits with a command line, pass that to `run_command`, then restart the TUI."""
    if not (os.isatty(0) and os.isatty(1)):
        raise MuntinError(
            "The screen needs a terminal. Over SSH, use ssh -t. In a script, use: muntin send TEXT"
        )
    directory = None
    if not (host or project_directory):
        with suppress(OSError, UnicodeError):  # it has been deleted, or its name is not UTF-8
            directory = bytes(Path.cwd()).decode()
    if arguments := run_screen(
        HomePaths.from_env(), agent_id=agent_id, project=project_directory, host=host, directory=directory
    ):
        original_env = dict(os.environ)  # `muntin demo` changes MUNTIN_HOME
        run_command(arguments)
        print_stderr("Press Enter to go back to muntin.")
        if sys.stdin.readline():
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], original_env)
