"""`muntin explain`: show a session's permissions, or whether it can read a resource."""

from pathlib import Path

import click

from ...core.protocol.explain import CheckVisibility, ExplainSession, parse_visibility_question
from .client import send_request
from .options import agent_option, format_examples, json_option
from .output import print_json, print_stdout


@click.command(
    "explain",
    epilog=format_examples(
        "muntin explain",
        "muntin explain repo-scan",
        "muntin explain telegram:2002",
        'muntin explain "will work see personal\'s memory?"',
        "muntin explain will telegram:2002 see USER.md",
    ),
)
@click.argument("arguments", metavar="[WHO | will WHO see WHAT]", nargs=-1)
@click.option("--session", "session_key", metavar="KEY", help="The same as WHO.")
@agent_option
@json_option
def explain_session(
    arguments: tuple[str, ...], session_key: str | None, agent_id: str | None, as_json: bool
) -> None:
    """Say which tools a session has, where they run, and which rule decided.

    WHO is a session, an agent, a sender, or "subagent" or "cron" for a new one. WHAT is a path, a
    session, a file in a workspace, or an agent's memory, keys or history.
    """
    text = " ".join(arguments)
    result: object
    if question := parse_visibility_question(text):
        subject, resource = question
        result = send_request(
            CheckVisibility(
                subject, str(Path(resource).resolve()) if resource.startswith(".") else resource, agent_id
            )
        )
    else:
        result = send_request(ExplainSession(text or session_key, agent_id))
    if as_json:
        print_json(result)
    else:
        print_stdout(str(result))
