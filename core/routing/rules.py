"""Route matching: the most specific rule selects the agent, regardless of its order in the config."""

from copy import replace
from dataclasses import dataclass
from itertools import compress, product
from typing import NamedTuple, Self

from ..config.routing import build_rule_key
from ..config.schema import MuntinConfig
from ..protocol.channel_ids import SenderId, get_chat_kind
from ..protocol.channels import DEFAULT_ACCOUNT, ChatKind

MATCH_FIELDS = ("peer", "parent", "kind", "team", "account", "channel")  # in order of precedence
_THREAD_SEPARATOR = "/"


@dataclass(frozen=True, slots=True)
class MessageSource:
    """The origin of a message. `peer` is its sender, its group, or a thread of the group `parent`."""

    channel: str
    peer: str
    kind: ChatKind = "direct"
    account: str = DEFAULT_ACCOUNT
    team: str | None = None
    parent: str | None = None

    @classmethod
    def from_chat(
        cls,
        channel: str,
        chat_id: str,
        kind: ChatKind,
        account: str = DEFAULT_ACCOUNT,
        team: str | None = None,
        thread_id: str | None = None,
    ) -> Self:
        """Return the source of a message in `chat_id`.

        A thread of a group is routed separately, as the peer `GROUP/THREAD`. In a direct chat,
        `thread_id` does not affect routing.
        """
        if kind == "group" and thread_id:
            return cls(channel, f"{chat_id}{_THREAD_SEPARATOR}{thread_id}", kind, account, team, chat_id)
        return cls(channel, chat_id, kind, account, team)

    @classmethod
    def from_peer(
        cls,
        channel: str,
        peer: str,
        kind: ChatKind | None = None,
        account: str = DEFAULT_ACCOUNT,
        team: str | None = None,
        parent: str | None = None,
    ) -> Self:
        """Return the source for a user-supplied `peer`, which may have the form `GROUP/THREAD`.

        If `kind` or `parent` is None, it is inferred from `peer`.
        """
        group_id, _, thread_id = peer.partition(_THREAD_SEPARATOR)
        if thread_id and not parent and (kind or get_chat_kind(SenderId(channel, group_id))) == "group":
            parent = group_id
        if kind is None:
            kind = "group" if parent else get_chat_kind(SenderId(channel, peer))
        return cls(channel, peer, kind, account, team, parent)

    @property
    def chat(self) -> SenderId:
        """The person or group whose admission status applies to the message."""
        return SenderId(self.channel, self.parent or self.peer)

    @property
    def thread_id(self) -> str | None:
        """The thread's id within the group `parent`, or None if the source is not a thread."""
        return self.peer.removeprefix(f"{self.parent}{_THREAD_SEPARATOR}") if self.parent else None


class RouteMatch(NamedTuple):
    agent_id: str
    matched_by: str  # an element of MATCH_FIELDS, or "default"
    rule_number: int | None = None


def match_route(config: MuntinConfig, source: MessageSource) -> RouteMatch:
    """Return the most specific route that matches `source`, or the default agent if none does.

    Rules are compared field by field in the order of `MATCH_FIELDS`: peer with channel outranks peer
    alone, which outranks every rule without a peer. Each subset of the fields of `source` is looked up
    in an index, so the cost does not depend on the number of rules.
    """
    field_names = [field_name for field_name in MATCH_FIELDS if getattr(source, field_name)]
    for mask in product((True, False), repeat=len(field_names)):
        selected_names = list(compress(field_names, mask))
        fields = (
            ("peer" if field_name == "parent" else field_name, getattr(source, field_name))
            for field_name in selected_names
        )
        if (route_index := config.route_indexes.get(build_rule_key(source.channel, fields))) is not None:
            return RouteMatch(config.routes[route_index].agent, selected_names[0], route_index + 1)
    return RouteMatch(config.resolve_agent_id(None), "default")


def match_route_query(config: MuntinConfig, source: MessageSource) -> RouteMatch:
    """Return the route for a user-supplied `source`, whose `peer` may be a thread id without its group.

    For such a source, a rule for `GROUP/THREAD` takes precedence over the result of `match_route`.
    """
    if source.parent and not source.peer.partition(_THREAD_SEPARATOR)[2]:
        qualified_peer = f"{source.parent}{_THREAD_SEPARATOR}{source.peer}"
        thread_match = match_route(config, replace(source, peer=qualified_peer))
        if thread_match.matched_by == "peer":
            return thread_match
    return match_route(config, source)
