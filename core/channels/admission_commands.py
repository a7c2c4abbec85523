"""The `/requests`, `/admit` and `/block` slash commands."""

from ..commands.registry import CommandContext
from ..errors import UsageError
from ..protocol.channel_ids import parse_account_name, parse_sender
from ..protocol.channels import DEFAULT_ACCOUNT, AdmissionStatus, ContactInfo
from .contacts import ContactStore


async def handle_requests(contacts: ContactStore, context: CommandContext) -> str:
    rows = [_format_access_request(contact) for contact in await contacts.list_contacts("waiting")]
    return "\n".join([*rows, "Answer with /admit ID or /block ID."]) if rows else "Nobody is waiting."


async def handle_admit(contacts: ContactStore, context: CommandContext) -> str:
    return await _set_admission_status(contacts, context.argument, "admitted")


async def handle_block(contacts: ContactStore, context: CommandContext) -> str:
    return await _set_admission_status(contacts, context.argument, "blocked")


def _format_access_request(contact: ContactInfo) -> str:
    account_suffix = "" if contact.account == DEFAULT_ACCOUNT else f" on {contact.account}"
    return f"{contact.sender}{account_suffix} · {contact.kind} · {contact.name or 'no name'}"


async def _set_admission_status(contacts: ContactStore, argument: str, status: AdmissionStatus) -> str:
    """Set `status` for the sender in `argument`, which has the form `CHANNEL:ID [on ACCOUNT]`."""
    raw_sender, _, account = argument.partition(" on ")
    if not raw_sender:
        raise UsageError("A sender is required, as CHANNEL:ID. To list the senders that wait: /requests")
    contact = await contacts.set_admission_status(
        parse_sender(raw_sender), parse_account_name(account) if account else None, status
    )
    return f"{contact.sender} is {status}."
