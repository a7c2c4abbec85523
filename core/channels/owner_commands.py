"""Slash commands and confirms in the owner's direct chat on a channel."""

import re

from ..errors import MuntinError, UsageError
from ..protocol.channel_ids import SenderId
from ..protocol.escape import escape_invisible
from ..protocol.events import ConfirmChoice, ReplyAddress
from ..protocol.slash import parse_slash_command
from ..protocol.views import QUESTION_TOOL_NAME, Confirm
from ..sessions.session import Session
from .agent_lookup import AgentLookup, ChannelAgent
from .contacts import ContactStore

_CHOICE_BY_COMMAND: frozendict[str, ConfirmChoice] = frozendict(allow="once", deny="deny")
_CONFIRM_COMMANDS_HELP = """
/approvals           List the confirms that wait
/allow ID            Allow one, once
/deny ID [NOTE]      Deny one
/answer ID TEXT      Answer a question"""


def format_interruption_notice(command: str) -> str:
    command_name = command.split(maxsplit=1)[0]
    return _format_verbatim(
        f"muntin stopped while {command_name} ran. It may have taken effect; check before you repeat it."
    )


async def run_owner_command(
    agents: AgentLookup,
    agent: ChannelAgent,
    session: Session,
    text: str,
    address: ReplyAddress,
    notice_id: int,
) -> None:
    """Run the command `text` in `session`, and replace the deferred message `notice_id` with its output."""
    command_name, argument = parse_slash_command(text) or ("", "")
    try:
        if command_name == "approvals":
            confirms = [
                confirm
                for listed_agent in await agents.list_agents()
                for confirm in listed_agent.confirms.list_pending_confirms()
            ]
            reply = "\n\n".join(map(_format_confirm, confirms)) or "Nothing waits for you."
        elif command_name == "answer":
            reply = await _answer_question(agents, argument)
        elif command_name in _CHOICE_BY_COMMAND:
            reply = await _answer_confirm(agents, _CHOICE_BY_COMMAND[command_name], argument)
        elif command_name in ("help", "start"):  # Telegram sends /start when a chat is opened
            reply = _format_verbatim(
                (await agent.commands.handle_owner_input(session, "/help")).output + _CONFIRM_COMMANDS_HELP
            )
        elif command_name == "project" or (command_name == "agent" and argument):
            reply = "Here the routes choose the session. That command works in the terminal."
        else:
            reply = _format_verbatim((await agent.commands.handle_owner_input(session, text, address)).output)
    except MuntinError as error:
        reply = _format_verbatim(str(error))
    await agent.outbox.replace_deferred_message(notice_id, address, reply)


async def send_confirm_to_owner(agents: AgentLookup, contacts: ContactStore, confirm: Confirm) -> None:
    """Send `confirm` to the chat whose message caused it, if that is the owner's direct chat."""
    session = await agents.resolve_session(confirm.session)
    while session.parent and not session.metadata.reply_to:
        session = session.parent
    address, chat_session = session.metadata.reply_to or session.reply_address, session.parent or session
    if address and await contacts.is_owner(SenderId(address.channel, address.chat), address.account):
        agent = await agents.get_agent(chat_session.info.agent)
        await agent.outbox.enqueue_message(address, _format_confirm(confirm))


async def _answer_confirm(agents: AgentLookup, choice: ConfirmChoice, argument: str) -> str:
    confirm_id, _, note = argument.partition(" ")
    if not confirm_id:
        raise UsageError("A confirm id is required, as in /allow ID. To list them: /approvals")
    for agent in await agents.list_agents():
        if await agent.confirms.answer_confirm(confirm_id.lower(), choice, note.strip()):
            return "Denied." if choice == "deny" else "Allowed."
    raise MuntinError(f"No confirm {confirm_id} is waiting. To list them: /approvals")


async def _answer_question(agents: AgentLookup, argument: str) -> str:
    confirm_id, *answer = argument.split(maxsplit=1) or [""]
    for agent in await agents.list_agents():
        for confirm in agent.confirms.list_pending_confirms():
            is_match = confirm.id == confirm_id.lower() and confirm.tool == QUESTION_TOOL_NAME
            if is_match and await agent.confirms.answer_confirm(confirm.id, "once", "".join(answer)):
                return "Answered."
    raise MuntinError("No such question is waiting. Use /answer ID TEXT. To list them: /approvals")


def _format_confirm(confirm: Confirm) -> str:
    if confirm.tool == QUESTION_TOOL_NAME:
        options = (f"{number}. {option}" for number, option in enumerate(confirm.options, 1))
        question = _format_code_block(escape_invisible("\n".join((confirm.body, *options))))
        return f"**Question**\n{question}\n`/answer {confirm.id} TEXT` or `/deny {confirm.id}`"
    heading = f"{confirm.session}\n{confirm.tool} · {confirm.execution_location}"
    details = _format_code_block(escape_invisible(f"{heading}\n\n{confirm.body}\n\n{confirm.reason}"))
    return f"**Confirm?**\n{details}\n`/allow {confirm.id}` or `/deny {confirm.id}`"


def _format_verbatim(text: str) -> str:
    """Return Markdown that displays `text` literally. Multi-line text keeps its column alignment."""
    return _format_code_block(text) if "\n" in text else re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", text)


def _format_code_block(text: str) -> str:
    fence = "```" + max(re.findall("`*", text), key=len)
    return f"{fence}\n{text}\n{fence}"
