"""`muntin backup` and `muntin restore`."""

import time
from pathlib import Path

import click

from ...core.errors import UsageError
from ...core.protocol.backup import ArchiveInfo, CreateBackup, RestoreBackup
from .client import send_request
from .options import agent_option, format_examples, json_option
from .output import print_json, print_stderr, print_stdout


@click.command(
    "backup", epilog=format_examples("muntin backup", "muntin backup work.tar.gz --agent work --secrets")
)
@click.argument("archive_path", default=".", metavar="[FILE]", type=click.Path(path_type=Path))
@click.option("--secrets", "include_secrets", is_flag=True, help="Include keys and tokens, unencrypted.")
@agent_option
@json_option
def create_backup(archive_path: Path, include_secrets: bool, agent_id: str | None, as_json: bool) -> None:
    """Save the config and every agent's box, or one agent's, while they run. It prints the archive's path.

    FILE must be new. A folder, by default this one, gets a file that is named for the time.
    """
    if archive_path == Path("-"):
        raise UsageError("A backup goes to a file, and not to stdout.")
    if archive_path.is_dir():
        archive_path /= time.strftime("muntin-%Y%m%d-%H%M%S.tar.gz")
    archive = send_request(CreateBackup(str(archive_path.resolve()), agent_id, include_secrets))
    _print_archive_result(archive, archive.path, as_json)


@click.command(
    "restore",
    epilog=format_examples("muntin restore work.tar.gz", "muntin restore all.tar.gz --agent work --replace"),
)
@click.argument("archive_path", metavar="FILE", type=click.Path(path_type=Path))
@click.option("--replace", is_flag=True, help="Set aside a box that is in use. It is moved, not deleted.")
@agent_option
@json_option
def restore_backup(archive_path: Path, replace: bool, agent_id: str | None, as_json: bool) -> None:
    """Bring back the boxes in a backup, or one of them."""
    archive = send_request(RestoreBackup(str(archive_path.resolve()), agent_id, replace))
    _print_archive_result(archive, f"Restored {', '.join(archive.agents)}.", as_json)


def _print_archive_result(archive: ArchiveInfo, summary: str, as_json: bool) -> None:
    if as_json:
        print_json(archive)
        return
    print_stdout(summary)
    for note_text in archive.notes:
        print_stderr(note_text)
