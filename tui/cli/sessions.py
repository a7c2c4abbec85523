"""`muntin sessions`: list, read, search and end sessions."""

from itertools import islice
from pathlib import Path

import click

from ...core.errors import MuntinError
from ...core.protocol import number_format
from ...core.protocol.sessions import FindSession, KillSession, ListSessions, RemoveSession, SearchHistory
from ..text.export import to_json, to_markdown
from ..text.plain_transcript import PlainTextFormatter
from . import log_tail
from .client import connect_gateway, send_request
from .options import agent_option, format_examples, json_option, require_confirmation, yes_option
from .output import format_local_time, print_json, print_stderr, print_stdout, print_table


@click.group(
    "sessions",
    epilog=format_examples(
        "muntin sessions list",
        "muntin sessions show main",
        "muntin sessions tail repo-scan",
        "muntin sessions export main notes.md",
        "muntin sessions search cron library",
    ),
)
def sessions_group() -> None:
    """List, read, search and end sessions. A KEY may also be a unique prefix of one, or a label."""


@sessions_group.command("list")
@agent_option
@json_option
def list_sessions(agent_id: str | None, as_json: bool) -> None:
    """List the sessions of every agent, finished ones too."""
    session_infos = send_request(ListSessions(agent_id))
    if as_json:
        print_json(session_infos)
        return
    print_table(
        ("key", "label", "state", "model", "think", "tokens", "cost"),
        (
            (
                session_info.key,
                session_info.label,
                session_info.status_label,
                session_info.model,
                session_info.thinking,
                number_format.format_count(session_info.usage.total_tokens),
                number_format.format_cost(session_info.usage),
            )
            for session_info in session_infos
        ),
        empty_message="There are no sessions yet.",
    )


@sessions_group.command("show")
@click.argument("session_key", metavar="[KEY]", default="main")
@agent_option
@json_option
def show_session(session_key: str, agent_id: str | None, as_json: bool) -> None:
    """Print a transcript."""
    with connect_gateway() as client:
        session_info = client.send_request(FindSession(session_key, agent_id))
        entries = log_tail.iter_entries(client, session_info.key)
        if as_json:
            click.echo(to_json(session_info, entries), nl=False)
            return
        formatter = PlainTextFormatter()
        while page := list(islice(entries, 200)):
            click.echo(formatter.format_entries(page), nl=False)


@sessions_group.command("tail")
@click.argument("session_key", metavar="[KEY]", default="main")
@click.option(
    "--last",
    "-n",
    "replay_count",
    type=click.IntRange(0, 499),
    default=20,
    help="How many earlier events to start with.",
)
@agent_option
@json_option
def tail_session(session_key: str, replay_count: int, agent_id: str | None, as_json: bool) -> None:
    """Follow a session as it streams; a sub-agent or cron run, to its end. JSON is one event to a line."""
    log_tail.tail_session(send_request(FindSession(session_key, agent_id)).key, replay_count, as_json)


@sessions_group.command("search")
@click.argument("search_terms", metavar="WORDS...", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(1, 1000), default=50, help="The most matches to print.")
@agent_option
@json_option
def search_sessions(search_terms: tuple[str, ...], limit: int, agent_id: str | None, as_json: bool) -> None:
    """Find an agent's messages and replies that hold all the words, newest first."""
    hits = send_request(SearchHistory(" ".join(search_terms), agent_id, limit))
    if as_json:
        print_json(hits)
        return
    rows = ((hit.session, format_local_time(hit.at), hit.excerpt) for hit in hits)
    print_table(("session", "when", "text"), rows, empty_message="Nothing matches.")


@sessions_group.command("export")
@click.argument("session_key", metavar="[KEY]", default="main")
@click.argument(
    "output_path",
    metavar="[FILE]",
    required=False,
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
)
@agent_option
@json_option
def export_session(session_key: str, output_path: Path | None, agent_id: str | None, as_json: bool) -> None:
    """Write a transcript as markdown, to stdout or to a new FILE. One that ends in .json gets JSON."""
    serialize_transcript = (
        to_json if as_json or (output_path and output_path.suffix.lower() == ".json") else to_markdown
    )
    with connect_gateway() as client:
        session_info = client.send_request(FindSession(session_key, agent_id))
        document = serialize_transcript(
            session_info, log_tail.iter_entries(client, session_info.key)
        ).encode()
    if output_path is None or str(output_path) == "-":
        click.echo(document, nl=False)
        return
    try:
        output_path.touch(0o600, exist_ok=False)
    except FileExistsError:
        raise MuntinError(f"{output_path} exists already. Choose another name.") from None
    output_path.write_bytes(document)
    print_stderr(f"Wrote {output_path}.")


@sessions_group.command("kill")
@click.argument("session_key", metavar="KEY")
@agent_option
def kill_session(session_key: str, agent_id: str | None) -> None:
    """Stop a session, its sub-agents and their commands. What they did so far is kept."""
    session_key = send_request(FindSession(session_key, agent_id)).key
    send_request(KillSession(session_key))
    print_stdout(f"Killed {session_key}.")


@sessions_group.command("rm")
@click.argument("session_key", metavar="KEY")
@agent_option
@yes_option
def remove_session(session_key: str, agent_id: str | None, assume_yes: bool) -> None:
    """Kill a session and erase its transcript from the disk. Its usage is kept."""
    session_key = send_request(FindSession(session_key, agent_id)).key
    require_confirmation(f"Delete {session_key} and its transcript?", assume_yes)
    notes = send_request(RemoveSession(session_key))
    print_stdout(f"Deleted {session_key}.")
    for note in notes:
        print_stderr(note)
