"""Resolution of the recipient of a message that an agent initiates."""

from dataclasses import dataclass

from ..config.schema import MuntinConfig
from ..config.store import ConfigStore
from ..errors import MuntinError
from ..protocol.channel_ids import SenderId, get_chat_kind, parse_sender
from ..protocol.events import ReplyAddress
from ..routing.rules import MessageSource, match_route
from ..routing.session_target import SessionTarget, get_owner_ids, resolve_session_target
from ..routing.typo_guard import reject_ambiguous_route
from .account_store import AccountStore
from .contacts import ContactStore

OWNER_RECIPIENT_NAME = "owner"


@dataclass(frozen=True, slots=True)
class ChannelRecipient:
    """An admitted chat, and the session that receives its replies."""

    address: ReplyAddress
    session_target: SessionTarget

    def __str__(self) -> str:
        return f"{self.address.channel}:{self.address.chat}"


class RecipientResolver:
    """Resolves a recipient name to a chat that an agent is permitted to send to."""

    def __init__(self, config_store: ConfigStore, contacts: ContactStore, accounts: AccountStore) -> None:
        self._config_store = config_store
        self._contacts = contacts
        self._accounts = accounts

    async def resolve_recipient(self, agent_id: str, recipient_name: str) -> ChannelRecipient:
        """Return the first chat of `recipient_name` that is configured, admitted and routed to `agent_id`.

        `recipient_name` is `CHANNEL:ID`, a name from `[identities]`, or "owner". Raise `MuntinError` if
        no chat qualifies.
        """
        config = self._config_store.reload_config()
        error_message = f"No channel is set up that reaches {recipient_name}. Run: muntin channels add"
        for sender in await self._list_candidate_senders(config, recipient_name):
            channel_config = config.channels.get(sender.channel)
            for account in channel_config.accounts if channel_config else ():
                if await self._contacts.load_admission_status(sender, account) != "admitted":
                    error_message = (
                        f"{sender} is not admitted. The owner can run: muntin channels admit {sender}"
                    )
                    continue
                team = await self._accounts.find_team(sender.channel, account)
                source = MessageSource(sender.channel, sender.peer, get_chat_kind(sender), account, team)
                if (route_match := match_route(config, source)).agent_id == agent_id:
                    reject_ambiguous_route(config, source, route_match)
                    is_owner = await self._contacts.is_owner(sender, account)
                    return ChannelRecipient(
                        ReplyAddress(sender.channel, account, sender.peer),
                        resolve_session_target(config, agent_id, source, is_owner),
                    )
                error_message = (
                    f"{sender} is routed to another agent, so {agent_id} cannot send to it. See [[routes]]."
                )
        raise MuntinError(error_message)

    async def _list_candidate_senders(self, config: MuntinConfig, recipient_name: str) -> list[SenderId]:
        normalized_name = recipient_name.strip().lower()
        if normalized_name == OWNER_RECIPIENT_NAME:
            owner_ids = [*config.owner, *sorted(get_owner_ids(config))]
            return [*map(parse_sender, owner_ids), *await self._accounts.list_self_chats()]
        return [parse_sender(sender) for sender in config.identities.get(normalized_name, [recipient_name])]
