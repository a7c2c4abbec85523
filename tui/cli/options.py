"""The options and helpers that commands share: `--agent`, `--json`, `--yes`, and help examples."""

import sys

import click

from ...core.errors import MuntinError


def _inherit_agent_option(ctx: click.Context, _: click.Parameter, agent_id: str | None) -> str | None:
    return ctx.find_root().params.get("agent_id") if agent_id is None else agent_id


agent_option = click.option(
    "--agent", "agent_id", metavar="ID", callback=_inherit_agent_option, help="The agent that this is about."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", "assume_yes", is_flag=True, help="Do not ask first.")


def format_examples(*lines: str) -> str:
    """Format `lines` as a help epilog that click does not rewrap."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def require_confirmation(question: str, assume_yes: bool) -> None:
    """Ask `question` unless `assume_yes`, and raise `MuntinError` if the user declines."""
    if assume_yes:
        return
    click.echo(f"{question} [y/N] ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise MuntinError("Nothing was changed. To go ahead without being asked, add --yes.")
