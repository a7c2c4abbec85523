"""`muntin ports`: the servers that run in sessions' containers."""

import click

from ...core.protocol.sessions import ListSessions
from .client import send_request
from .options import agent_option, format_examples, json_option
from .output import print_json, print_table


@click.group("ports", epilog=format_examples("muntin ports list", "muntin ports list --json"))
def ports_group() -> None:
    """Find the servers that run in sessions' containers."""


@ports_group.command("list")
@agent_option
@json_option
def list_ports(agent_id: str | None, as_json: bool) -> None:
    """List each port on which a session listens, with its address on this machine."""
    entries = [(info, port) for info in send_request(ListSessions(agent_id)) for port in info.ports]
    if as_json:
        print_json(
            [
                {"session": info.key, "label": info.label, "port": port.port, "url": port.url}
                for info, port in entries
            ]
        )
        return
    print_table(
        ["session", "port", "url", "over ssh"],
        [[info.label, str(port.port), port.url, port.ssh_option] for info, port in entries],
        empty_message="No session listens on a port.",
    )
