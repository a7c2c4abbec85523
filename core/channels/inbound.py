"""Handling of inbound channel messages."""

import asyncio
import logging
from pathlib import Path

from msgspec.structs import replace

from ..config.schema import MuntinConfig
from ..config.store import ConfigStore
from ..errors import MuntinError, UsageError
from ..paths import HomePaths
from ..protocol.channel_ids import SenderId, parse_account_name, parse_sender
from ..protocol.channels import DEFAULT_ACCOUNT
from ..protocol.events import ReplyAddress, UserMessageEvent
from ..protocol.sessions import SendResult
from ..protocol.slash import parse_slash_command
from ..routing.rules import MessageSource, match_route
from ..routing.session_target import get_guest_id, resolve_session_target
from ..routing.typo_guard import AmbiguousRouteError, reject_ambiguous_route
from ..sessions.session import Session
from .adapter import InboundMessage
from .agent_lookup import AgentLookup, ChannelAgent
from .attachments import attach_files
from .connection import ChannelConnection, get_account_directory
from .contacts import ContactStore
from .deferred_messages import DeferredMessageStore
from .handled_message_store import HandledMessageStore
from .owner_commands import format_interruption_notice, run_owner_command
from .rate_limiter import RateLimiter

MAX_GUEST_CHARS = 100_000
GUEST_BURST_SIZE, GUEST_MIN_INTERVAL_SECONDS = 30, 3
MAX_PENDING_MESSAGES = 50  # enqueueing into a full inbox would block the whole account
REJECTION_INTERVAL_SECONDS = 60  # between notices to a guest who exceeds a limit
MAX_COMMAND_WAIT_SECONDS = 2
MAX_NAME_CHARS = 40
DEFERRED_MESSAGE_REPLY = "Your message is kept, and will be read once the owner corrects a route."

logger = logging.getLogger(__name__)


class InboundMessageHandler:
    """Admits, routes and stores each inbound message exactly once, before it is acknowledged."""

    def __init__(
        self,
        home: HomePaths,
        config_store: ConfigStore,
        contacts: ContactStore,
        handled_messages: HandledMessageStore,
        agents: AgentLookup,
    ) -> None:
        self._home = home
        self._config_store = config_store
        self._contacts = contacts
        self._handled_messages = handled_messages
        self._agents = agents
        self._guest_rate_limiter = RateLimiter(GUEST_BURST_SIZE)
        self._rejection_rate_limiter = RateLimiter(burst_size=1)
        self._deferred_messages_by_directory: dict[Path, DeferredMessageStore] = {}

    async def receive_message(self, connection: ChannelConnection, message: InboundMessage) -> None:
        """Handle `message` if its chat is admitted, or record an access request if its chat is unknown.

        Duplicates, empty messages and group messages without a mention are ignored.
        """
        has_content = message.text.strip() or message.files
        is_addressed_to_agent = message.kind == "direct" or message.mentioned
        if not (has_content and is_addressed_to_agent):
            return
        await self.release_deferred_messages(connection)
        try:
            await self._deliver_message(connection, message)
        except AmbiguousRouteError as error:
            await self._defer_message(connection, message, error)

    async def release_deferred_messages(self, connection: ChannelConnection) -> None:
        """Deliver, in order, the held messages of `connection` that the current config can route."""

        async def try_delivery(message: InboundMessage) -> bool:
            if parse_slash_command(message.text):  # its sender may have become the owner since it was held
                message = replace(message, forwarded=True)
            try:
                await self._deliver_message(connection, message)
            except AmbiguousRouteError:
                return False
            return True

        try:
            await self._get_deferred_messages(connection).release_messages(
                self._config_store.reload_config(), try_delivery
            )
        except (MuntinError, OSError) as error:  # it must not block other chats; the next message retries it
            logger.warning("A held %s message was not delivered: %s", connection.channel, error)

    async def simulate_message(
        self, text: str, raw_sender: str, account: str | None, agent_id: str | None
    ) -> SendResult:
        """Handle `text` as a message from the person or group `raw_sender`, without checking admission.

        The reply address has no account, so no reply is sent to the channel.
        """
        sender = parse_sender(raw_sender)
        source = MessageSource.from_peer(
            sender.channel, sender.peer, account=parse_account_name(account or DEFAULT_ACCOUNT)
        )
        address = ReplyAddress(sender.channel, "", source.chat.peer, source.thread_id)
        is_owner = await self._contacts.is_owner(sender, source.account)
        agent, session = await self._open_session(source, is_owner, agent_id)
        if is_owner:
            return await agent.commands.handle_owner_input(session, text, address)
        if not 0 < len(text.strip()) <= MAX_GUEST_CHARS:
            raise UsageError(f"A guest's message has 1 to {MAX_GUEST_CHARS:,} characters.")
        cursor = await session.event_log.read_cursor()
        user_message = _build_guest_message(self._config_store.config, sender, "", text)
        return SendResult(session.key, cursor, await session.enqueue_message(user_message, address))

    def _get_deferred_messages(self, connection: ChannelConnection) -> DeferredMessageStore:
        directory = get_account_directory(self._home, connection.channel, connection.account)
        if directory not in self._deferred_messages_by_directory:
            self._deferred_messages_by_directory[directory] = DeferredMessageStore(directory)
        return self._deferred_messages_by_directory[directory]

    async def _deliver_message(self, connection: ChannelConnection, message: InboundMessage) -> None:
        idempotency_key = _build_idempotency_key(connection, message)
        if await self._handled_messages.is_handled(idempotency_key):
            return
        chat = SenderId(connection.channel, message.chat)
        sender = SenderId(connection.channel, message.sender)
        admission_status = await self._contacts.load_admission_status(chat, connection.account)
        if admission_status is None:
            await self._contacts.record_access_request(
                chat, connection.account, _sanitize_display_name(message.chat_name)
            )
        elif (
            admission_status == "admitted"
            and await self._contacts.load_admission_status(sender, connection.account) != "blocked"
        ):
            await self._handle_admitted_message(connection, message, sender, idempotency_key)

    async def _defer_message(
        self, connection: ChannelConnection, message: InboundMessage, route_error: AmbiguousRouteError
    ) -> None:
        """Hold `message` and tell its sender. A command is refused, as a late one could do harm."""
        logger.warning("%s", route_error)
        sender = SenderId(connection.channel, message.sender)
        is_owner_chat = message.kind == "direct" and await self._contacts.is_owner(sender, connection.account)
        agent = await self._agents.get_agent(self._config_store.config.resolve_agent_id(None))
        address = ReplyAddress(connection.channel, connection.account, message.chat, message.thread)
        if is_owner_chat and not message.forwarded and parse_slash_command(message.text.strip()):
            await self._handled_messages.mark_handled(_build_idempotency_key(connection, message))
            await agent.outbox.enqueue_message(address, f"That command was not run. {route_error}")
            return
        try:
            self._get_deferred_messages(connection).defer_message(
                replace(message, text=_clean_text(message.text))
            )
        except MuntinError as error:
            await self._send_rejection(agent, f"{sender} overflow", address, str(error))
        else:
            reply = f"{DEFERRED_MESSAGE_REPLY} {route_error}" if is_owner_chat else DEFERRED_MESSAGE_REPLY
            await self._send_rejection(agent, f"{sender} held", address, reply)

    async def _handle_admitted_message(
        self, connection: ChannelConnection, message: InboundMessage, sender: SenderId, idempotency_key: str
    ) -> None:
        is_owner = await self._contacts.is_owner(sender, connection.account)
        source = MessageSource.from_chat(
            connection.channel, message.chat, message.kind, connection.account, message.team, message.thread
        )
        address = ReplyAddress(connection.channel, connection.account, message.chat, message.thread)
        agent, session = await self._open_session(source, is_owner)
        text = _clean_text(message.text)
        if is_owner and message.kind == "direct" and not message.forwarded and parse_slash_command(text):
            # Commands are not idempotent, so one that a crash interrupts is reported and not retried.
            notice_id = await agent.outbox.enqueue_deferred_message(address, format_interruption_notice(text))
            await self._handled_messages.mark_handled(idempotency_key)
            command_task = agent.tasks.start_task(
                run_owner_command(self._agents, agent, session, text, address, notice_id)
            )
            # The timeout keeps a slow command from delaying a subsequent /stop.
            await asyncio.wait([command_task], timeout=MAX_COMMAND_WAIT_SECONDS)
            return
        try:
            if is_owner:
                user_message = UserMessageEvent(text, untrusted=message.forwarded)
            else:
                self._enforce_guest_limits(sender, text, session)
                user_message = _build_guest_message(
                    self._config_store.config, sender, message.sender_name, text
                )
        except MuntinError as error:
            await self._send_rejection(agent, str(sender), address, str(error))
        else:
            user_message = await attach_files(
                user_message, message.files, connection.adapter, session, self._home, agent.box
            )
            await session.enqueue_message(user_message, address, idempotency_key=idempotency_key)
        await self._handled_messages.mark_handled(idempotency_key)

    async def _send_rejection(
        self, agent: ChannelAgent, rate_limit_key: str, address: ReplyAddress, text: str
    ) -> None:
        """Send `text` to `address`, at most once per `REJECTION_INTERVAL_SECONDS` per `rate_limit_key`."""
        if not self._rejection_rate_limiter.get_delay_seconds(rate_limit_key, REJECTION_INTERVAL_SECONDS):
            self._rejection_rate_limiter.reserve_send(rate_limit_key, REJECTION_INTERVAL_SECONDS)
            await agent.outbox.enqueue_message(address, text)

    def _enforce_guest_limits(self, guest: SenderId, text: str, session: Session) -> None:
        if len(text) > MAX_GUEST_CHARS:
            raise MuntinError(f"That was not read: the limit is {MAX_GUEST_CHARS:,} characters.")
        if (
            self._guest_rate_limiter.get_delay_seconds(str(guest), GUEST_MIN_INTERVAL_SECONDS)
            or len(session.inbox.pending_items) >= MAX_PENDING_MESSAGES
        ):
            raise MuntinError("That is too many messages at once, so some were not read. Wait a minute.")
        self._guest_rate_limiter.reserve_send(str(guest), GUEST_MIN_INTERVAL_SECONDS)

    async def _open_session(
        self, source: MessageSource, is_owner: bool, agent_id: str | None = None
    ) -> tuple[ChannelAgent, Session]:
        """Return the agent and the session for `source`. `agent_id` overrides the routes."""
        config = self._config_store.config
        route_match = match_route(config, source)
        if agent_id is None:
            reject_ambiguous_route(config, source, route_match)
        resolved_agent_id = config.resolve_agent_id(agent_id or route_match.agent_id)
        target = resolve_session_target(config, resolved_agent_id, source, is_owner)
        agent = await self._agents.get_agent(resolved_agent_id)
        await self._agents.apply_identities(resolved_agent_id)
        session = await agent.sessions.open_chat_session(target.key, target.kind, target.label, target.guest)
        return agent, session


def _build_idempotency_key(connection: ChannelConnection, message: InboundMessage) -> str:
    return f"{connection.channel}:{connection.account}:{message.id}"


def _build_guest_message(
    config: MuntinConfig, sender: SenderId, profile_name: str, text: str
) -> UserMessageEvent:
    """Return `text` as an untrusted message. Its label includes `sender`, since `profile_name` can be
    forged.
    """
    display_name = config.identity_by_sender.get(str(sender)) or _sanitize_display_name(profile_name)
    sender_label = f"{display_name} ({sender})" if display_name else str(sender)
    return UserMessageEvent(
        text,
        sender_label,
        guest=True,
        untrusted=True,
        guest_id=get_guest_id(config, sender),
        author=str(sender),
    )


def _clean_text(text: str) -> str:
    """Strip `text`, and replace each lone surrogate, which JSON can contain and UTF-8 cannot."""
    return text.strip().encode(errors="replace").decode()


def _sanitize_display_name(raw_name: str) -> str:
    return "".join(filter(str.isprintable, " ".join(raw_name.split())))[:MAX_NAME_CHARS]
