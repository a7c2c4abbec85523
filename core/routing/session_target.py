"""Selection of the session that receives a message, and identification of owners and guests."""

from dataclasses import dataclass
from typing import Literal, Self
from urllib.parse import quote, unquote

from ..config.schema import MuntinConfig
from ..protocol.channel_ids import SenderId, parse_sender
from ..protocol.session_key import SessionKey
from .rules import MessageSource

_DIRECT_SUFFIX_TEMPLATES = frozendict(
    {
        "owner": "{channel}:direct:{name}",
        "per-peer": "direct:{name}",
        "per-channel-peer": "{channel}:direct:{name}",
        "per-account-channel-peer": "{channel}:{account}:direct:{name}",
    }
)


@dataclass(frozen=True, slots=True)
class SessionTarget:
    """A session that may not exist yet. `guest` selects its private memory and scratch directory."""

    key: str
    kind: Literal["main", "peer", "group"]
    label: str
    guest: str | None = None

    @classmethod
    def from_main(cls, agent_id: str) -> Self:
        return cls(str(SessionKey.from_main(agent_id)), "main", "main")


def get_owner_ids(config: MuntinConfig) -> set[str]:
    """Return the senders in `config.owner`, and every sender that `[identities]` links to one of them."""
    linked_ids = (
        config.identities[config.identity_by_sender[sender_id]]
        for sender_id in config.owner
        if sender_id in config.identity_by_sender
    )
    return set(config.owner).union(*linked_ids)


def get_guest_id(config: MuntinConfig, sender: SenderId) -> str:
    """Return the id of the private memory and scratch directory of `sender`.

    Senders that `[identities]` links have the same id on every channel.
    """
    if identity_name := config.identity_by_sender.get(str(sender)):
        return _escape_key_segment(identity_name)
    return get_unnamed_guest_id(sender)


def get_unnamed_guest_id(sender: SenderId) -> str:
    """Return the guest id that `sender` has without an entry in `[identities]`."""
    return f"{sender.channel}:{_escape_key_segment(sender.peer)}"


def resolve_session_target(
    config: MuntinConfig, agent_id: str, source: MessageSource, is_owner: bool
) -> SessionTarget:
    """Return the session of `agent_id` that receives messages from `source`.

    Two chats share a session only if `dm_scope` or `[identities]` requires it, whatever characters
    their ids contain.
    """
    if source.kind == "group":
        return _build_group_target(agent_id, source)
    scope = config.resolved_agents[agent_id].dm_scope
    if scope == "main" or (scope == "owner" and is_owner):
        return SessionTarget.from_main(agent_id)
    chat = source.chat
    identity_name = config.identity_by_sender.get(str(chat))
    name = (
        _escape_key_segment(identity_name) if identity_name else _format_peer_segment(config, chat, is_owner)
    )
    suffix = _DIRECT_SUFFIX_TEMPLATES[scope].format(channel=chat.channel, account=source.account, name=name)
    guest_id = None if is_owner else get_guest_id(config, chat)
    return SessionTarget(str(SessionKey(agent_id, suffix)), "peer", identity_name or str(chat), guest_id)


def rename_chat_key(config: MuntinConfig, session_key: str, guest_id: str, is_owner: bool) -> str:
    """Return the key that replaces the direct chat `session_key` once its person has `guest_id`."""
    channel, _, name = guest_id.rpartition(":")
    if channel:
        name = _format_peer_segment(config, SenderId(channel, unquote(name)), is_owner)
    return f"{session_key.rpartition(':')[0]}:{name}"


def is_chat_key_of(session_key: str, guest_id: str) -> bool:
    """Return whether `session_key` is a key that a direct chat of the person with `guest_id` can have."""
    channel, _, name = guest_id.rpartition(":")
    key_channel, *_, key_name = SessionKey.parse(session_key).suffix.split(":")
    if not channel:
        return key_name == name
    return key_channel in (channel, "direct") and key_name in (name, f"{channel}={name}")


def _build_group_target(agent_id: str, source: MessageSource) -> SessionTarget:
    """Return the session of a group or of one of its threads. Both use the group's guest id."""
    chat = source.chat
    guest_id = f"{chat.channel}:group:{_escape_key_segment(chat.peer)}"
    suffix, label = guest_id, str(chat)
    if source.thread_id is not None:
        suffix += f":thread:{_escape_key_segment(source.thread_id)}"
        label += f"/{source.thread_id}"
    return SessionTarget(str(SessionKey(agent_id, suffix)), "group", label, guest_id)


def _format_peer_segment(config: MuntinConfig, chat: SenderId, is_owner: bool) -> str:
    """Return the key segment for `chat.peer`.

    It is prefixed with `CHANNEL=` if it collides with an identity name or with the owner's id on
    another channel.
    """
    collides_with_owner = not is_owner and any(
        parse_sender(sender_id).peer == chat.peer for sender_id in config.owner
    )
    prefix = f"{chat.channel}=" if collides_with_owner or chat.peer.lower() in config.identities else ""
    return prefix + _escape_key_segment(chat.peer)


def _escape_key_segment(segment: str) -> str:
    """Percent-encode `segment`, so that it contains neither the separator `:` nor the prefix marker `=`."""
    return quote(segment, safe="+@")
