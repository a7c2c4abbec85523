"""Handlers for routing, channel accounts and the admission of contacts."""

from ...channels.contacts import ContactStore
from ...channels.manager import ChannelManager
from ...config.store import ConfigStore
from ...errors import UsageError
from ...protocol.channel_ids import (
    parse_account_name,
    parse_channel_name,
    parse_peer_id,
    parse_sender,
)
from ...protocol.channels import (
    DEFAULT_ACCOUNT,
    AddChannel,
    AdmitContact,
    AwaitChannel,
    BlockContact,
    ChannelInfo,
    ContactInfo,
    ListChannels,
    ListContacts,
    RemoveChannel,
    ResolveRoute,
    RouteInfo,
    SendAs,
)
from ...protocol.sessions import SendResult
from ...routing.rules import MessageSource, match_route_query
from ...routing.session_target import resolve_session_target
from ...routing.typo_guard import reject_ambiguous_route
from .registry import register_handler


@register_handler
async def handle_send_as(request: SendAs, channels: ChannelManager) -> SendResult:
    return await channels.inbound_handler.simulate_message(
        request.text, request.sender, request.account, request.agent
    )


@register_handler
async def handle_resolve_route(
    request: ResolveRoute, config_store: ConfigStore, contact_store: ContactStore
) -> RouteInfo:
    config, channel = config_store.config, parse_channel_name(request.channel)
    source = MessageSource.from_peer(
        channel,
        parse_peer_id(channel, request.peer),
        request.kind,
        parse_account_name(request.account or DEFAULT_ACCOUNT),
        request.team and parse_peer_id(channel, request.team),
        request.parent and parse_peer_id(channel, request.parent),
    )
    route_match = match_route_query(config, source)
    reject_ambiguous_route(config, source, route_match)
    is_owner = await contact_store.is_owner(source.chat, source.account)
    target = resolve_session_target(config, route_match.agent_id, source, is_owner)
    return RouteInfo(
        route_match.agent_id,
        target.key,
        route_match.matched_by,
        route_match.rule_number,
        guest=target.guest is not None or not is_owner,
    )


@register_handler
async def handle_list_channels(
    request: ListChannels, config_store: ConfigStore, channels: ChannelManager
) -> list[ChannelInfo]:
    return [
        channels.connections[name, account].info
        for name, channel in config_store.config.channels.items()
        for account in channel.accounts
    ]


@register_handler
async def handle_add_channel(request: AddChannel, channels: ChannelManager) -> ChannelInfo:
    channel = parse_channel_name(request.channel)
    account = parse_account_name(request.account or DEFAULT_ACCOUNT)
    connection = await channels.add_account(channel, account, request.tokens, request.base_url)
    return connection.info


@register_handler
async def handle_await_channel(request: AwaitChannel, channels: ChannelManager) -> ChannelInfo:
    known_info = request.known_info
    connection = channels.connections.get((known_info.channel, known_info.account))
    if connection is None:
        raise UsageError(f"{known_info.channel} has no account {known_info.account}.")
    if connection.info == known_info:
        await connection.info_changed.wait()
    return connection.info


@register_handler
async def handle_remove_channel(request: RemoveChannel, channels: ChannelManager) -> None:
    await channels.remove_account(
        parse_channel_name(request.channel), _parse_optional_account(request.account)
    )


@register_handler
async def handle_list_contacts(request: ListContacts, contact_store: ContactStore) -> list[ContactInfo]:
    return await contact_store.list_contacts(request.admission_status)


@register_handler
async def handle_admit_contact(request: AdmitContact, contact_store: ContactStore) -> ContactInfo:
    sender = parse_sender(request.sender)
    if request.owner:
        return await contact_store.add_owner(sender)
    return await contact_store.set_admission_status(
        sender, _parse_optional_account(request.account), "admitted"
    )


@register_handler
async def handle_block_contact(request: BlockContact, contact_store: ContactStore) -> ContactInfo:
    sender = parse_sender(request.sender)
    return await contact_store.set_admission_status(
        sender, _parse_optional_account(request.account), "blocked"
    )


def _parse_optional_account(raw_name: str | None) -> str | None:
    return None if raw_name is None else parse_account_name(raw_name)
