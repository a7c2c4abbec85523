"""The stored form of a confirm: what the owner sees, and the grant that each answer creates."""

import hashlib
import os
from copy import replace
from typing import Literal

from msgspec import field

from ..errors import UsageError
from ..policy.action import ToolAction, ToolRequest
from ..policy.gate import PolicyDecision
from ..policy.grants import Grant, compute_request_fingerprint
from ..policy.session_spec import SessionSpec
from ..protocol.events import ConfirmChoice, FrozenStruct
from ..protocol.views import QUESTION_TOOL_NAME, CallEnvironment, Confirm, GrantOption, SessionInfo
from .grant_store import generate_short_id

CONFIRM_TIMEOUT_SECONDS = 24 * 3600
CRON_CONFIRM_TIMEOUT_SECONDS = 3600
_MAX_SUBJECT_CHARS = 200


class ConfirmRecord(FrozenStruct, frozen=True):
    """A confirm with the grants that it offers. The JSON field names are stored in `confirms`."""

    confirm: Confirm = field(name="card")
    subject: str
    request_digest: str = field(name="facts")  # identifies the same request after a restart
    grant: Grant | None = None
    wider_grants: tuple[Grant, ...] = field(default=(), name="wider")

    @property
    def is_question(self) -> bool:
        return self.confirm.tool == QUESTION_TOOL_NAME

    def resolve_note(self, choice: ConfirmChoice, note: str) -> str:
        """Return the note to store. A question requires one, and a number selects one of its options."""
        if not self.is_question or choice == "deny":
            return note
        if not (answer := note.strip()):
            raise UsageError(f"Confirm {self.confirm.id} is a question, so it needs the text of an answer.")
        options = self.confirm.options
        options_by_number = {str(number): option for number, option in enumerate(options, 1)}
        return answer if answer in options else options_by_number.get(answer, answer)

    def resolve_grant(self, choice: ConfirmChoice, grant_option: str | None) -> Grant | None:
        """Return the grant that `choice` and `grant_option` create, or None if they create none.

        Raise `UsageError` if the confirm does not offer that combination.
        """
        if choice not in self.confirm.choices:
            raise UsageError(
                f"Confirm {self.confirm.id} does not accept {choice}. "
                f"It takes only: {', '.join(self.confirm.choices)}."
            )
        if grant_option is None:
            return self.grant if choice in ("session", "always") else None
        grants_by_kind: dict[str, Grant] = {grant.kind: grant for grant in self.wider_grants}
        if grant_option not in grants_by_kind:
            raise UsageError(
                f"Confirm {self.confirm.id} has no grant option {grant_option!r}. "
                f"It can be widened to: {', '.join(grants_by_kind) or 'nothing'}."
            )
        if choice not in ("session", "always"):
            raise UsageError(
                f"The grant option {grant_option!r} requires the choice session or always, not {choice}."
            )
        return grants_by_kind[grant_option]


def build_confirm_record(
    session_info: SessionInfo,
    tool_request: ToolRequest,
    decision: PolicyDecision,
    call_id: str | None,
    now: float,
    blocks_agent: bool = False,
    environment: CallEnvironment | None = None,
) -> ConfirmRecord:
    """Build the confirm for `tool_request`, with a new id and a deadline counted from `now`."""
    body, body_kind = _build_confirm_body(tool_request.action)
    reason = decision.reason
    if decision.offered_grant and session_info.job:
        reason += f" Always is for the job {session_info.job}."
    confirm = Confirm(
        id=generate_short_id(),
        session=session_info.key,
        tool=tool_request.tool_name,
        arguments=tool_request.arguments,
        reason=reason,
        execution_location=tool_request.action.execution_location,
        body=body,
        body_kind=body_kind,
        choices=("once", "session", "always", "deny") if decision.offered_grant else ("once", "deny"),
        created_at=now,
        deadline=now + (CRON_CONFIRM_TIMEOUT_SECONDS if session_info.job else CONFIRM_TIMEOUT_SECONDS),
        call=call_id,
        grant_options=tuple(GrantOption(grant.kind, grant.text) for grant in decision.wider_grants),
        blocks_agent=blocks_agent,
        environment=environment,
    )
    request_digest = hashlib.sha256(
        repr((call_id, compute_request_fingerprint(tool_request), tool_request.action.diff)).encode()
    ).hexdigest()
    return ConfirmRecord(
        confirm,
        truncate_subject(tool_request.action.subject),
        request_digest,
        decision.offered_grant,
        decision.wider_grants,
    )


def build_question_record(
    session_info: SessionInfo, call_id: str, question: str, options: tuple[str, ...], now: float
) -> ConfirmRecord:
    """Build the confirm that asks the owner `question` for the tool call `call_id`."""
    request = ToolRequest(
        QUESTION_TOOL_NAME, ToolAction(question), {"question": question, "options": list(options)}
    )
    decision = PolicyDecision("ask", "The agent waits for your answer.")
    record = build_confirm_record(session_info, request, decision, call_id, now)
    return replace(record, confirm=replace(record.confirm, options=options))


def build_call_environment(action: ToolAction, spec: SessionSpec) -> CallEnvironment | None:
    """Describe where `action` would run under `spec`, or return None if it runs in the gateway."""
    if action.is_sandboxed:
        return CallEnvironment(True, spec.sandbox.network or "none", is_rootful=os.geteuid() == 0)
    return CallEnvironment(False) if action.execution_location == "host" else None


def truncate_subject(subject: str) -> str:
    """Return `subject` as one line of at most `_MAX_SUBJECT_CHARS` characters."""
    line = " ".join(subject[: _MAX_SUBJECT_CHARS * 2].split())
    return line if len(line) <= _MAX_SUBJECT_CHARS else f"{line[: _MAX_SUBJECT_CHARS - 1]}…"


def _build_confirm_body(action: ToolAction) -> tuple[str, Literal["command", "diff", "text"]]:
    if action.diff:
        return action.diff, "diff"
    if action.is_command:
        return action.subject, "command"
    return "\n".join(
        filter(None, (action.subject, action.command, action.description or action.details))
    ), "text"
