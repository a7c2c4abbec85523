"""The permissions of a job, which never exceed those of the session that created it."""

from msgspec.structs import replace

from ..channels.contacts import ContactStore
from ..config.agent import AgentConfig
from ..config.tools import TOOL_NAMES, parse_tool_entry
from ..errors import MuntinError, UsageError
from ..policy.gate import Permissions, check_tool_access
from ..policy.session_spec import SessionSpec, ToolRule, build_chat_spec, build_run_spec
from ..protocol.channel_ids import SenderId, parse_sender
from ..protocol.events import UserMessageEvent
from ..sessions.session import Session
from .job import CronJob, JobCreator


def build_job_creator(session: Session, requested_at: float) -> JobCreator:
    """Return a snapshot of the identity and the tool rules of `session`, to store with a job."""
    spec, info = session.spec, session.info
    authors = (
        item.event.author for item in session.inbox.claimed_items if isinstance(item.event, UserMessageEvent)
    )
    return JobCreator(
        session=session.key,
        kind=info.kind,
        address=session.reply_address,
        project=spec.project,
        guest=spec.guest,
        untrusted=info.untrusted,
        rules=tuple(rule.model_dump() for rule in spec.rules),
        requested_at=requested_at,
        author=next(authors, None),
    )


def build_permission_spec(config: AgentConfig, job: CronJob) -> SessionSpec:
    """Return the permissions that `config` gives the creator of `job`, less the tools that it then lacked.

    `job.tools` restricts them further. Overrides that were set in any chat have no effect.
    """
    if creator := job.creator:
        spec = build_chat_spec(config, creator.kind, project=creator.project, guest=creator.guest)
        rules = [*spec.rules, *map(ToolRule.model_validate, creator.rules)]
    else:
        spec = build_chat_spec(config, "main", project=None, guest=None)
        rules = [*spec.rules]
    if job.tools:
        rules.append(ToolRule(source="the job's tools", allow=job.tools))
    return build_run_spec(spec.model_copy(update={"rules": tuple(rules)}), config, "cron")


def validate_job_tools(config: AgentConfig, job: CronJob) -> tuple[str, ...]:
    """Return the normalized `job.tools`. Raise `MuntinError` for a tool that the job's creator lacks."""
    try:
        entries = tuple(map(parse_tool_entry, job.tools or ()))
    except ValueError as error:
        raise UsageError(f"Cannot set the job's tools: {error}") from None
    for entry in entries:
        if entry in TOOL_NAMES:
            require_tool_access(config, job, entry)
    return entries


def require_tool_access(config: AgentConfig, job: CronJob, tool_name: str) -> None:
    """Raise `MuntinError` if the creator of `job` may not use `tool_name`."""
    spec = build_permission_spec(config, replace(job, tools=None))
    decision = check_tool_access(Permissions.from_session_kind(spec, "cron"), tool_name)
    if decision.verdict == "deny":
        raise MuntinError(f"A job cannot have {tool_name}. {decision.reason}")


async def find_revoked_sender(contacts: ContactStore, creator: JobCreator) -> SenderId | None:
    """Return the chat of `creator` if it is no longer admitted, else its author if blocked, else None."""
    address = creator.address
    if not (address and address.account):
        return None
    chat = SenderId(address.channel, address.chat)
    if await contacts.load_admission_status(chat, address.account) != "admitted":
        return chat
    author = parse_sender(creator.author) if creator.author else chat
    return author if await contacts.load_admission_status(author, address.account) == "blocked" else None
