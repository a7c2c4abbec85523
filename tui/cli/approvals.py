"""`muntin approvals` and `muntin grants`: answer confirms, and revoke grants."""

from textwrap import indent

import click

from ...core.errors import MuntinError, UsageError
from ...core.protocol.confirms import AnswerConfirm, ListConfirms, ListGrants, RevokeGrant
from ...core.protocol.escape import escape_invisible
from ...core.protocol.events import ConfirmChoice
from ...core.protocol.views import QUESTION_TOOL_NAME, Confirm
from ..text.confirms import format_confirm_title
from ..text.sanitize import truncate_line
from .client import send_request
from .options import agent_option, format_examples, json_option
from .output import format_local_time, print_json, print_stderr, print_stdout, print_table


@click.group(
    "approvals",
    epilog=format_examples(
        "muntin approvals list",
        "muntin approvals allow 3f9a --session",
        'muntin approvals deny 3f9a --note "Use make clean"',
    ),
)
def approvals_group() -> None:
    """Answer the confirms that wait for you."""


@approvals_group.command("list")
@agent_option
@json_option
def list_confirms(agent_id: str | None, as_json: bool) -> None:
    """Print each waiting confirm in full, oldest first."""
    confirms = send_request(ListConfirms(agent_id))
    if as_json:
        print_json(confirms)
    elif confirms:
        print_stdout("\n\n".join(map(_format_confirm, confirms)))
    else:
        print_stderr("Nothing waits for you.")


def _format_confirm(confirm: Confirm) -> str:
    """Format `confirm` with nothing in its body truncated or hidden, because an approval covers all of it."""
    return "\n".join(
        [
            truncate_line(f"{confirm.id} {confirm.tool} in {confirm.session}", 500),
            f"  {format_confirm_title(confirm)}",
            indent(escape_invisible(confirm.body.rstrip("\n")), "  | ", lambda _: True),
            *(
                f"  {number}. {escape_invisible(truncate_line(option, 2000))}"
                for number, option in enumerate(confirm.options, 1)
            ),
            *(
                [f"  Run: muntin approvals answer {confirm.id} TEXT"]
                if confirm.tool == QUESTION_TOOL_NAME
                else []
            ),
            f"  {truncate_line(confirm.reason, 2000)} It expires {format_local_time(confirm.deadline)}.",
            *(
                f"  --widen {grant_option.id}: {truncate_line(escape_invisible(grant_option.text), 2000)}"
                for grant_option in confirm.grant_options
            ),
        ]
    )


@approvals_group.command("allow")
@click.argument("confirm_id", metavar="ID")
@click.option(
    "--session", "for_session", is_flag=True, help="And the same again, for the rest of its session."
)
@click.option("--always", "for_always", is_flag=True, help="And the same again, until you revoke the grant.")
@click.option(
    "--widen",
    "grant_option_id",
    metavar="NAME",
    help="With either of those, grant one of the wider things listed.",
)
@agent_option
def allow_confirm(
    confirm_id: str, for_session: bool, for_always: bool, grant_option_id: str | None, agent_id: str | None
) -> None:
    """Let a waiting call go ahead, once."""
    if for_session and for_always:
        raise UsageError("Give --session or --always, not both.")
    if grant_option_id and not (for_session or for_always):
        raise UsageError("--widen makes a grant, so it needs --session or --always.")
    choice: ConfirmChoice = "always" if for_always else "session" if for_session else "once"
    _answer_confirm(AnswerConfirm(confirm_id, choice, grant_option=grant_option_id), agent_id)
    print_stdout(f"Allowed {confirm_id}.")


@approvals_group.command("answer")
@click.argument("confirm_id", metavar="ID")
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@agent_option
def answer_question(confirm_id: str, words: tuple[str, ...], agent_id: str | None) -> None:
    """Answer an agent's question, with text or with the number of one of its options."""
    confirms = send_request(ListConfirms(agent_id))
    if not any(
        confirm.id == confirm_id.lower() and confirm.tool == QUESTION_TOOL_NAME for confirm in confirms
    ):
        raise MuntinError(f"No question {confirm_id} waits. See: muntin approvals list")
    send_request(AnswerConfirm(confirm_id, "once", " ".join(words)))
    print_stdout(f"Answered {confirm_id}.")


@approvals_group.command("deny")
@click.argument("confirm_id", metavar="ID")
@click.option("--note", "note", metavar="TEXT", default="", help="Tell the model why not.")
@agent_option
def deny_confirm(confirm_id: str, note: str, agent_id: str | None) -> None:
    """Refuse a waiting call."""
    _answer_confirm(AnswerConfirm(confirm_id, "deny", note), agent_id)
    print_stdout(f"Denied {confirm_id}.")


def _answer_confirm(request: AnswerConfirm, agent_id: str | None) -> None:
    if agent_id is not None and all(
        confirm.id != request.id for confirm in send_request(ListConfirms(agent_id))
    ):
        raise MuntinError(f"{agent_id} has no waiting confirm {request.id}. See: muntin approvals list")
    send_request(request)


@click.group("grants", epilog=format_examples("muntin grants list", "muntin grants revoke 7c21"))
def grants_group() -> None:
    """List and revoke what you allowed for a session or for always."""


@grants_group.command("list")
@agent_option
@json_option
def list_grants(agent_id: str | None, as_json: bool) -> None:
    """List the standing grants."""
    grant_infos = send_request(ListGrants(agent_id))
    if as_json:
        print_json(grant_infos)
        return
    rows = (
        (
            grant.id,
            grant.agent,
            grant.scope_label,
            format_local_time(grant.created_at),
            escape_invisible(grant.text),
        )
        for grant in grant_infos
    )
    print_table(("id", "agent", "for", "since", "allows"), rows, empty_message="There are no grants.")


@grants_group.command("revoke")
@click.argument("grant_id", metavar="ID")
def revoke_grant(grant_id: str) -> None:
    """Take a grant back, at once, from running sessions too."""
    send_request(RevokeGrant(grant_id))
    print_stdout(f"Revoked {grant_id}.")
