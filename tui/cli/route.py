"""`muntin route`."""

import click

from ...core.protocol.channels import ChatKind, ResolveRoute
from .client import send_request
from .options import format_examples, json_option
from .output import print_json, print_stdout


@click.command(
    "route",
    epilog=format_examples(
        'muntin route --channel whatsapp --peer "+1 555 0100"',
        "muntin route --channel slack --peer C024BE91L --kind group --team T024BE7LD --json",
    ),
)
@click.option("--channel", required=True, help="Such as telegram, slack or whatsapp.")
@click.option("--peer", required=True, help="The id of the sender, the group, or a thread as GROUP/THREAD.")
@click.option(
    "--kind", type=click.Choice(["direct", "group"], False), help="By default, what the id looks like."
)
@click.option("--account", help="The account that the message comes to, if not the default one.")
@click.option("--team", help="The id of the Slack workspace.")
@click.option("--parent", help="For a thread, the id of its group.")
@json_option
def resolve_route(
    channel: str,
    peer: str,
    kind: ChatKind | None,
    account: str | None,
    team: str | None,
    parent: str | None,
    as_json: bool,
) -> None:
    """Say which agent and session would answer a message, and why. Nothing is sent or stored."""
    route_result = send_request(ResolveRoute(channel, peer, kind, account, team, parent))
    if as_json:
        print_json(route_result)
        return
    reason = f"rule {route_result.rule} of [[routes]]" if route_result.rule else "no rule fits"
    print_stdout(f"agent       {route_result.agent}")
    print_stdout(f"session     {route_result.session}{' (as a guest)' if route_result.guest else ''}")
    print_stdout(f"matched by  {route_result.matched_by} ({reason})")
