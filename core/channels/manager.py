"""The lifecycle of channel accounts and their connections."""

import asyncio
import shutil
from collections.abc import Sequence

from pydantic import ValidationError

from ..boxes.credentials import validate_api_key
from ..clock import WallClock
from ..config.channels import ChannelConfig
from ..config.editor import edit_toml_file, resolve_key_spelling, set_nested_value
from ..config.loader import format_suggestion, format_validation_error
from ..config.schema import MuntinConfig
from ..config.store import ConfigStore
from ..errors import MuntinError, UsageError
from ..event_bus import EventBus
from ..paths import HomePaths
from ..protocol.channel_ids import SenderId
from ..protocol.channels import CHANNELS
from ..protocol.events import ReplyAddress
from ..protocol.pushes import ConfirmOpenedPush, Push
from ..storage.database import Database
from ..tasks import BackgroundTasks
from .account_store import AccountStore
from .agent_lookup import AgentLookup
from .connection import ChannelConnection, get_account_credential_store, get_account_directory
from .contacts import ContactStore
from .handled_message_store import HandledMessageStore
from .inbound import InboundMessageHandler
from .owner_commands import send_confirm_to_owner
from .recipients import RecipientResolver


class ChannelManager:
    """Maintains one connection for each configured account. Without accounts, it starts no task."""

    def __init__(
        self,
        db: Database,
        home: HomePaths,
        config_store: ConfigStore,
        clock: WallClock,
        event_bus: EventBus,
        agents: AgentLookup,
    ) -> None:
        self._home = home
        self._config_store = config_store
        self._event_bus = event_bus
        self._agents = agents
        self._accounts = AccountStore(db)
        self._connection_tasks: dict[ChannelConnection, asyncio.Task[None]] = {}
        self._tasks = BackgroundTasks()
        self.connections: dict[tuple[str, str], ChannelConnection] = {}  # keyed by channel and account
        self.contacts = ContactStore(db, self._accounts, config_store, home.config_file, clock, event_bus)
        self.recipients = RecipientResolver(config_store, self.contacts, self._accounts)
        self.inbound_handler = InboundMessageHandler(
            home, config_store, self.contacts, HandledMessageStore(db, clock), agents
        )
        event_bus.listeners.append(self._forward_confirm_push)

    def apply_config(self, config: MuntinConfig) -> None:
        """Connect the accounts that are new or changed in `config`, and disconnect those that it lacks."""
        configured_accounts = {
            (channel_name, account): channel_config.base_url
            for channel_name, channel_config in config.channels.items()
            for account in channel_config.accounts
        }
        for account_key, connection in list(self.connections.items()):
            if (
                account_key not in configured_accounts
                or configured_accounts[account_key] != connection.base_url
            ):
                self._connection_tasks.pop(self.connections.pop(account_key)).cancel()
        for account_key, base_url in configured_accounts.items():
            if account_key not in self.connections and not self._tasks.is_closing:
                channel, account = account_key
                connection = self.connections[account_key] = ChannelConnection(
                    channel,
                    account,
                    base_url,
                    home=self._home,
                    accounts=self._accounts,
                    event_bus=self._event_bus,
                    on_message=self.inbound_handler.receive_message,
                )
                self._connection_tasks[connection] = self._tasks.start_task(connection.run())
        for connection in self.connections.values() if not self._tasks.is_closing else ():
            self._tasks.start_task(self._release_deferred_messages(connection))
        if configured_accounts:
            self._tasks.start_task(self.contacts.update_requests_banner())

    async def close(self) -> None:
        """Close every connection.

        The entries stay in `connections`, so a turn that ends during shutdown still queues its reply.
        """
        await self._tasks.close()

    def find_connection(self, address: ReplyAddress) -> ChannelConnection | None:
        return self.connections.get((address.channel, address.account))

    async def can_send_to(self, address: ReplyAddress) -> bool:
        """Return whether the chat at `address` is admitted, after reloading the config."""
        self._config_store.reload_config()
        chat = SenderId(address.channel, address.chat)
        return await self.contacts.load_admission_status(chat, address.account) == "admitted"

    async def add_account(
        self, channel: str, account: str, tokens: Sequence[str], base_url: str | None
    ) -> ChannelConnection:
        """Store `tokens` for `account`, add it to the config, and connect it.

        An existing account is reconnected and keeps its contacts.
        """
        if channel not in CHANNELS:
            raise UsageError(f"muntin cannot connect to {channel}. {format_suggestion(channel, CHANNELS)}")
        if len(tokens) != len(CHANNELS[channel]):
            raise UsageError(f"{channel} needs: {', '.join(CHANNELS[channel]) or 'no token'}.")
        validated_tokens = [validate_api_key(token) for token in tokens]
        try:
            ChannelConfig.model_validate({"base_url": base_url})
        except ValidationError as error:
            raise UsageError(format_validation_error(error)) from None
        home = self._home
        for token_name, token in zip(CHANNELS[channel], validated_tokens, strict=True):
            await get_account_credential_store(home, channel, account).add_credential(
                channel, token_name, token
            )
        accounts = self._list_accounts(channel)
        with edit_toml_file(home.config_file, MuntinConfig) as document:
            set_nested_value(
                document, ("channels", channel, "accounts"), list(dict.fromkeys([*accounts, account]))
            )
            if base_url:
                set_nested_value(document, ("channels", channel, "base_url"), base_url)
        await self._disconnect_account(channel, account)
        self.apply_config(self._config_store.reload_config())
        return self.connections[channel, account]

    async def remove_account(self, channel: str, account: str | None) -> None:
        """Disconnect `account` and delete its credentials, contacts and queued messages.

        `account` may be None if `channel` has only one.
        """
        home, accounts = self._home, self._list_accounts(channel)
        if not accounts:
            raise MuntinError(f"{channel} is not set up. See: muntin channels list")
        if account is None and len(accounts) == 1:
            account = accounts[0]
        if account is None or account not in accounts:
            raise UsageError(f"Specify an account of {channel}: {', '.join(accounts)}.")
        await get_account_credential_store(home, channel, account).clear_credentials()
        with edit_toml_file(home.config_file, MuntinConfig) as document:
            table = document[resolve_key_spelling(document, "channels")]
            if remaining_accounts := [account_name for account_name in accounts if account_name != account]:
                set_nested_value(table, (channel, "accounts"), remaining_accounts)
            else:
                del table[resolve_key_spelling(table, channel)]
        await self._disconnect_account(channel, account)
        shutil.rmtree(get_account_directory(home, channel, account), ignore_errors=True)
        await self._accounts.delete_account(channel, account)
        await self.contacts.delete_account_contacts(channel, account)
        for agent in await self._agents.list_agents():
            await agent.outbox.delete_account_messages(channel, account)

    async def _release_deferred_messages(self, connection: ChannelConnection) -> None:
        """Release the held messages of `connection` once it is connected, as their files need a download."""
        while connection.info.state not in ("connected", "failed"):
            await connection.info_changed.wait()
        if connection.info.state == "connected":
            await self.inbound_handler.release_deferred_messages(connection)

    def _list_accounts(self, channel: str) -> tuple[str, ...]:
        channel_config = self._config_store.reload_config().channels.get(channel)
        return channel_config.accounts if channel_config else ()

    async def _disconnect_account(self, channel: str, account: str) -> None:
        """Close the connection of `account`, and wait until it has closed.

        It stays in `connections` until then, so that no reply is dropped.
        """
        if connection := self.connections.get((channel, account)):
            self._connection_tasks[connection].cancel()
            await asyncio.wait([self._connection_tasks[connection]])
            if self._connection_tasks.pop(connection, None):
                del self.connections[channel, account]

    def _forward_confirm_push(self, push: Push) -> None:
        if self.connections and isinstance(push, ConfirmOpenedPush) and not self._tasks.is_closing:
            self._tasks.start_task(send_confirm_to_owner(self._agents, self.contacts, push.confirm))
