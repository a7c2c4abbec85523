"""`muntin send`: send one message and print the reply."""

import sys
from pathlib import Path

import click

from ...core.errors import MuntinError, UsageError
from ...core.protocol.events import DeliveryEvent, NoticeEvent, TurnEndedEvent
from ...core.protocol.pushes import LogEntryPush
from ...core.protocol.sessions import MAX_MESSAGE_CHARS, OpenSession, SendMessage, SendResult
from ...core.protocol.shell_env import get_shell_env
from ...core.protocol.slash import parse_slash_command
from .client import send_request
from .log_tail import follow_session
from .options import agent_option, format_examples, json_option
from .output import print_json, print_stdout
lazy from ...core.protocol.channels import SendAs
lazy from .sessions import export_session

_ERROR_MESSAGE_BY_OUTCOME = {
    "failed": "The turn failed.",
    "interrupted": "The turn was interrupted.",
    "timeout": "The turn timed out.",
    "killed": "The session was killed.",
}


@click.command(
    "send",
    epilog=format_examples(
        'muntin send "What is on today?"',
        'git diff | muntin send "Review this:" -',
        'muntin send "/think high" --agent work',
        'muntin send "Only look in src/" --session repo-scan --no-wait',
        'muntin send "Run the tests" --project .',
        "muntin send hello --as telegram:2002",
    ),
)
@click.argument("arguments", metavar="TEXT", nargs=-1, required=True)
@click.option(
    "--session", "session_key", metavar="KEY", help="A key, prefix or label. By default, the main session."
)
@click.option(
    "--project",
    "project_directory",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="Send to that folder's own session, opening it if need be.",
)
@click.option("--as", "sender", metavar="CHANNEL:PEER", help="Deliver it as that sender's direct message.")
@click.option("--no-wait", is_flag=True, help="Return as soon as the message is stored.")
@agent_option
@json_option
def send_message(
    arguments: tuple[str, ...],
    session_key: str | None,
    project_directory: str | None,
    sender: str | None,
    no_wait: bool,
    agent_id: str | None,
    as_json: bool,
) -> None:
    """Send a message and print the turn's reply. A - stands for stdin, and a leading / is a slash command.

    If you stop waiting, the turn goes on. Put -- before a TEXT that starts with a dash.
    """
    if sender is not None and session_key is not None:
        raise UsageError("Give --as or --session, not both: the routes choose a sender's session.")
    if project_directory is not None and (sender is not None or session_key is not None):
        raise UsageError("Give only one of --project, --session and --as: each chooses the session.")
    text = " ".join(argument for argument in arguments if argument != "-")
    if "-" in arguments:
        text = "\n\n".join(filter(None, (text, _read_stdin())))
        if text.startswith("!") and set(arguments) == {"-"}:
            text = f" {text}"  # piped text is never a shell command
    if not text.strip():
        raise UsageError("There is nothing to send.")
    if project_directory is not None:
        session_key = send_request(OpenSession(agent_id, project_directory, shell_env=get_shell_env())).key
    if sender is None and (slash_command := parse_slash_command(text)) and slash_command[0] == "export":
        # The output path is on the client's side, so the gateway cannot write it.
        output_path = Path(slash_command[1]).expanduser() if slash_command[1] else None
        click.get_current_context().invoke(
            export_session,
            session_key=session_key or "main",
            output_path=output_path,
            agent_id=agent_id,
            as_json=as_json,
        )
        return
    if sender is None:
        send_result = send_request(SendMessage(text, session_key, agent_id))
    else:
        send_result = send_request(SendAs(text, sender, agent=agent_id))
    if send_result.command and not no_wait:
        _print_command_output(send_result, as_json)
        return
    turn_end = None if no_wait or send_result.message is None else _wait_for_turn_end(send_result)
    reply = turn_end.reply if turn_end else send_result.output
    if as_json:
        outcome, error = (turn_end.outcome, turn_end.error) if turn_end else (None, "")
        print_json(
            {"session": send_result.session, "reply": reply, "outcome": outcome, "error": error or None}
        )
    elif reply:
        print_stdout(reply.removesuffix("\n"))
    if turn_end and turn_end.outcome != "ok":
        raise MuntinError(turn_end.error or _ERROR_MESSAGE_BY_OUTCOME[turn_end.outcome])


def _print_command_output(send_result: SendResult, as_json: bool) -> None:
    """Wait for the `!` command of `send_result`, and print its output. Raise `MuntinError` if it failed."""
    delivery = next(
        push.entry.event
        for push in follow_session(send_result.session, send_result.cursor)
        if isinstance(push, LogEntryPush)
        and isinstance(push.entry.event, DeliveryEvent)
        and push.entry.event.command == send_result.command
    )
    error = None if delivery.outcome == "ok" else "The command failed."
    if as_json:
        print_json(
            {
                "session": send_result.session,
                "reply": delivery.text,
                "outcome": delivery.outcome,
                "error": error,
            }
        )
    elif delivery.text:
        print_stdout(delivery.text)
    if error:
        raise MuntinError(error)


def _read_stdin() -> str:
    with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as stdin:
        try:
            text = stdin.read(MAX_MESSAGE_CHARS + 1)
        except UnicodeDecodeError:
            raise MuntinError("The input on stdin is not UTF-8 text.") from None
    if len(text) > MAX_MESSAGE_CHARS:
        raise MuntinError(
            f"The message on stdin is too long to send: the limit is {MAX_MESSAGE_CHARS:,} characters."
        )
    return text.rstrip("\n")


def _wait_for_turn_end(send_result: SendResult) -> TurnEndedEvent:
    events = (
        push.entry.event
        for push in follow_session(send_result.session, send_result.cursor)
        if isinstance(push, LogEntryPush)
    )
    while True:
        event = next(events)
        if isinstance(event, TurnEndedEvent) and send_result.message in event.messages:
            return event
        if isinstance(event, NoticeEvent) and event.withdrawn_message == send_result.message:
            raise MuntinError(event.text)
        if isinstance(event, NoticeEvent) and event.is_pause:
            click.echo(event.text, err=True)
