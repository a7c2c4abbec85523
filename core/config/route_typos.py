"""Detection of routes and sender ids that are valid but can match no message."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Literal, NamedTuple

from ..protocol.channel_ids import SenderId, parse_peer_id, parse_sender
from ..protocol.channels import CHANNELS, DEFAULT_ACCOUNT
from .channels import ChannelConfig
from .loader import format_suggestion
from .routing import Route

_PEER_PATTERN_BY_CHANNEL = frozendict(
    {
        "telegram": r"\d+|-\d+(/\d+)?",
        "slack": r"[CDGUW][A-Z0-9]+(/[\d.]+)?",
        "whatsapp": r"\+\d+|[\d-]+@(g\.us|lid)",
    }
)
_TEAM_PATTERN = r"[TE][A-Z0-9]+"
_ID_HINT = "`muntin channels requests --all` shows the ids."


class RouteTypo(NamedTuple):
    """A route with a field that no message has."""

    route_index: int
    field_name: Literal["peer", "team", "account"]
    candidates: tuple[str, ...] | None  # the accounts or senders that may be meant; None if any may be
    reason: str

    def __str__(self) -> str:
        return f"routes[{self.route_index + 1}].{self.field_name}: {self.reason}"


def iter_route_typos(
    routes: Sequence[Route], identities: Mapping[str, Sequence[str]], channels: Mapping[str, ChannelConfig]
) -> Iterator[RouteTypo]:
    """Yield the typos in `routes`. A route for an unsupported channel has none, as its ids are unknown."""
    for route_index, route in enumerate(routes):
        channel_names = [name for name in CHANNELS if route.channel in (None, name)]
        if not channel_names:
            continue
        accounts = [
            account for name in channel_names if name in channels for account in channels[name].accounts
        ]
        if route.account and accounts and route.account not in accounts:
            reason = f"there is no account {route.account}. {format_suggestion(route.account, accounts)}"
            yield RouteTypo(route_index, "account", _list_candidate_accounts(route, routes, accounts), reason)
        if route.team and "slack" not in channel_names:
            yield RouteTypo(route_index, "team", None, "only Slack has teams.")
        elif route.team and not re.fullmatch(_TEAM_PATTERN, parse_peer_id("slack", route.team)):
            reason = f"{route.team} is not the id of a Slack workspace, such as T024BE7LD."
            yield RouteTypo(route_index, "team", None, reason)
        if route.peer and (typo := _find_peer_typo(route_index, route.peer, channel_names, identities)):
            yield typo


def iter_sender_typos(config_key: str, senders: Iterable[str]) -> Iterator[str]:
    """Yield a warning for each of `senders`, at `config_key`, whose id no sender on its channel can have."""
    for sender in map(parse_sender, senders):
        if sender.channel in CHANNELS and not _is_possible_id(sender):
            yield f"{config_key}: {sender.peer} is not an id on {sender.channel}. {_ID_HINT}"


def _list_candidate_accounts(route: Route, routes: Sequence[Route], accounts: list[str]) -> tuple[str, ...]:
    """Return the `accounts` with a name like `route.account`, or else those that no route names.

    The default account is not a candidate of the second kind, so that a removed account does not block it.
    """
    if route.account == DEFAULT_ACCOUNT:
        return ()
    routed_accounts = {DEFAULT_ACCOUNT, *(other_route.account for other_route in routes)}
    return tuple(
        get_close_matches(route.account or "", accounts, n=1)
        or (account for account in accounts if account not in routed_accounts)
    )


def _find_peer_typo(
    route_index: int, peer: str, channel_names: list[str], identities: Mapping[str, Sequence[str]]
) -> RouteTypo | None:
    if (senders := identities.get(peer.lower())) is not None:
        if len(channel_names) > 1 or any(parse_sender(sender).channel in channel_names for sender in senders):
            return None
        return RouteTypo(route_index, "peer", (), f"{peer} has no {channel_names[0]} id in [identities].")
    if any(_is_possible_id(SenderId(name, parse_peer_id(name, peer))) for name in channel_names):
        return None
    reason = f"{peer} is neither an id nor a name in [identities]."
    if close_names := get_close_matches(peer.lower(), identities, n=1):
        candidates = tuple(identities[close_names[0]])
        return RouteTypo(route_index, "peer", candidates, f"{reason} Did you mean {close_names[0]}?")
    return RouteTypo(route_index, "peer", None, f"{reason} {_ID_HINT}")


def _is_possible_id(sender: SenderId) -> bool:
    return re.fullmatch(_PEER_PATTERN_BY_CHANNEL[sender.channel], sender.peer) is not None
