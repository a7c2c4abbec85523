"""`muntin doctor`."""

import sys
from pathlib import Path

import click

from ...core.paths import find_repository_root
from ...core.protocol.doctor import RunDiagnostics
from ...core.protocol.shell_env import get_shell_env
from .client import send_request
from .options import agent_option, format_examples, json_option
from .output import print_json, print_stdout


@click.command("doctor", epilog=format_examples("muntin doctor", "muntin doctor --json"))
@click.option(
    "--project",
    "project_directory",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="The project to check, if not the current repository.",
)
@agent_option
@json_option
def run_diagnostics(project_directory: str | None, agent_id: str | None, as_json: bool) -> None:
    """Start a real container, and check this machine, `sandbox.image` and the current project's programs.

    The exit status is 1 if tools cannot run or a box cannot be opened. A warning leaves it 0.
    """
    checks = send_request(
        RunDiagnostics(project_directory or _find_current_repository(), agent_id, get_shell_env())
    )
    if as_json:
        print_json(checks)
    else:
        for check in checks:
            print_stdout(f"{check.status:<5} {check.name:<10} {check.detail}")
            if check.fix:
                print_stdout(f"{'':<16} {check.fix}")
    if any(check.status == "fail" for check in checks):
        sys.exit(1)


def _find_current_repository() -> str | None:
    repository = find_repository_root(Path.cwd())
    return str(repository) if repository else None
