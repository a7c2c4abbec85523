"""The `owner`, `[[routes]]` and `[identities]` settings."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from ..protocol.channel_ids import parse_account_name, parse_channel_name, parse_peer_id, parse_sender
from ..protocol.channels import CHANNELS, ChatKind
from .agent import AgentId
from .loader import ConfigSection

AccountName = Annotated[str, AfterValidator(parse_account_name)]
ChannelName = Annotated[str, AfterValidator(parse_channel_name)]
SenderId = Annotated[str, AfterValidator(lambda raw_sender: str(parse_sender(raw_sender)))]
RuleKey = tuple[str, frozenset[tuple[str, str]]]


class Route(ConfigSection):
    agent: AgentId = Field(description="Who answers when every other field given here matches.")
    channel: ChannelName | None = Field(None, description="telegram, slack or whatsapp.")
    peer: str | None = Field(None, description="An id, a name from [identities], or GROUP/THREAD.")
    kind: ChatKind | None = Field(None, description="Direct messages, or groups.")
    team: str | None = Field(None, description="The id of a Slack workspace.")
    account: AccountName | None = Field(None, description="Which of the channel's accounts.")

    def get_match_fields(self, channel: str) -> dict[str, str]:
        """Return the match fields that are set, with ids normalized for `channel`."""
        fields = {
            "channel": self.channel,
            "peer": None if self.peer is None else parse_peer_id(channel, self.peer),
            "kind": self.kind,
            "team": None if self.team is None else parse_peer_id(channel, self.team),
            "account": self.account,
        }
        return {field_name: value for field_name, value in fields.items() if value is not None}

    @field_validator("channel", "peer", "team", "account", mode="before")
    @classmethod
    def _normalize_wildcard(cls, value: Any) -> Any:
        if isinstance(value, float):
            raise ValueError("put this id in quotes.")
        return None if value == "*" else value

    @model_validator(mode="after")
    def _require_match_field(self) -> Self:
        if not self.get_match_fields(self.channel or ""):
            raise ValueError("give a channel, peer, kind, team or account. For the rest, set default_agent.")
        return self


def build_rule_key(channel: str, fields: Iterable[tuple[str, str]]) -> RuleKey:
    """Build the lookup key for `fields`. Unsupported channels normalize ids alike, so they share one key."""
    return channel if channel in CHANNELS else "", frozenset(fields)


def index_rules(routes: Sequence[Route], identities: Mapping[str, Sequence[str]]) -> dict[RuleKey, int]:
    """Map each rule key to its index in `routes`, and raise `ValueError` on a conflict.

    Only rules with identical fields can conflict, and their order never resolves a conflict.
    """
    route_indexes: dict[RuleKey, int] = {}
    for route_index, route in enumerate(routes):
        for rule_key in _iter_rule_keys(route, identities):
            existing_index = route_indexes.setdefault(rule_key, route_index)
            if routes[existing_index].agent != route.agent:
                raise ValueError(
                    f"routes: rules {existing_index + 1} and {route_index + 1} send the same messages to "
                    f"{routes[existing_index].agent} and to {route.agent}. "
                    "Remove one, or make it more specific."
                )
    return route_indexes


def _iter_rule_keys(route: Route, identities: Mapping[str, Sequence[str]]) -> Iterator[RuleKey]:
    for channel in [route.channel] if route.channel else [*CHANNELS, ""]:
        yield build_rule_key(channel, route.get_match_fields(channel).items())
    for channel, peer in map(parse_sender, identities.get((route.peer or "").lower(), ())):
        if route.channel in (None, channel):
            yield build_rule_key(channel, (route.get_match_fields(channel) | {"peer": peer}).items())


def _validate_identities(identities: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    senders_by_name = {name.lower(): senders for name, senders in identities.items()}
    if len(senders_by_name) < len(identities):
        raise ValueError("two people have the same name but for letter case. Keep one.")
    name_by_sender: dict[str, str] = {}
    for name, senders in senders_by_name.items():
        if not re.fullmatch(r"[^\W\d_][\w. -]{0,63}", name):
            raise ValueError(f"{name!r} cannot name a person. Start with a letter, and use no punctuation.")
        for sender in senders:
            if name_by_sender.setdefault(sender, name) != name:
                raise ValueError(f"{sender} is both {name_by_sender[sender]} and {name}. Keep one.")
    return senders_by_name


SenderIds = Annotated[
    tuple[SenderId, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]
IdentitiesConfig = Annotated[dict[str, SenderIds], AfterValidator(_validate_identities)]
