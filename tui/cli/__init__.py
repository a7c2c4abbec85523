"""The `muntin` entry point. This module is on the TUI's startup path, so its other imports are lazy."""

import os
import sys

from ...core.errors import MuntinError, UsageError, format_error
from .screen import open_screen
lazy from .commands import run_cli
lazy from .output import print_stderr

INTERRUPTED_EXIT_STATUS = 130  # the shell's exit status for SIGINT


def main() -> None:
    """Run the command line. Exit with status 0 on success, 1 on failure and 2 on a usage error."""
    try:
        if len(sys.argv) == 1 and "_MUNTIN_COMPLETE" not in os.environ:
            open_screen(lambda arguments: run_cli(arguments))  # the lambda keeps click's import lazy
        else:
            run_cli(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_STATUS)
    except (MuntinError, OSError) as error:
        print_stderr(f"muntin: {format_error(error)}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
