"""`muntin import openclaw`."""

from pathlib import Path

import click

from ...core.protocol.openclaw import ImportOpenclaw
from ..text.sanitize import truncate_line
from .client import send_request
from .options import format_examples, json_option
from .output import print_json, print_stdout


@click.group(
    "import",
    epilog=format_examples("muntin import openclaw --dry-run", "muntin import openclaw ~/.openclaw-work"),
)
def import_group() -> None:
    """Bring over what you set up in another program."""


@import_group.command("openclaw")
@click.argument("state_directory", metavar="[DIR]", envvar="OPENCLAW_STATE_DIR", default="~/.openclaw")
@click.option("--dry-run", is_flag=True, help="Only list what would happen.")
@json_option
def import_openclaw(state_directory: str, dry_run: bool, as_json: bool) -> None:
    """Import OpenClaw's agents, keys, routes, channels, jobs and transcripts.

    DIR is $OPENCLAW_STATE_DIR or ~/.openclaw, unless it is given. It is only read, and nothing here is
    overwritten.
    """
    report = send_request(ImportOpenclaw(str(Path(state_directory).expanduser().resolve()), dry_run))
    if as_json:
        print_json(report)
        return
    sections = {
        "Would import" if dry_run else "Imported": report.imported,
        "Made stricter": report.stricter,
        "Skipped": report.skipped,
    }
    for title, lines in sections.items():
        print_stdout(
            "\n  ".join([f"{title}:", *(truncate_line(line, 10_000) for line in lines or ["nothing"])])
        )
