"""The invariant that no message reaches an agent only because another agent's route has a typo."""

from ..config.route_typos import RouteTypo
from ..config.routing import Route
from ..config.schema import MuntinConfig
from ..errors import MuntinError
from .rules import MATCH_FIELDS, MessageSource, RouteMatch


class AmbiguousRouteError(MuntinError):
    """A message has no agent, because a route with a typo may have been meant for it."""


def reject_ambiguous_route(config: MuntinConfig, source: MessageSource, route_match: RouteMatch) -> None:
    """Raise `AmbiguousRouteError` if a corrected route could take `source` from `route_match`."""
    rule_number = route_match.rule_number
    match_rank = _rank_route(config.routes[rule_number - 1], source.channel) if rule_number else ()
    for typo in config.route_typos:
        route = config.routes[typo.route_index]
        route_typos = [other for other in config.route_typos if other.route_index == typo.route_index]
        if (
            route.agent != route_match.agent_id
            and _rank_route(route, source.channel) > match_rank
            and _could_match(config, route, route_typos, source)
        ):
            raise AmbiguousRouteError(
                f"No agent gets messages from {source.chat}, since a mistyped route may be meant for them. "
                f"{typo} Correct it with: muntin config edit"
            )


def _rank_route(route: Route, channel: str) -> tuple[bool, ...]:
    """Return a sort key that is greater for a more specific route."""
    fields = route.get_match_fields(channel)
    return tuple(field_name in fields for field_name in MATCH_FIELDS)


def _could_match(config: MuntinConfig, route: Route, typos: list[RouteTypo], source: MessageSource) -> bool:
    chat = str(source.chat)
    for field_name, value in route.get_match_fields(source.channel).items():
        typo = next((typo for typo in typos if typo.field_name == field_name), None)
        if typo is None and field_name == "peer":
            is_match = value in (source.peer, source.parent) or chat in config.identities.get(
                value.lower(), ()
            )
        elif typo is None:
            is_match = value == getattr(source, field_name)
        elif typo.candidates is not None:
            is_match = (chat if field_name == "peer" else source.account) in typo.candidates
        elif field_name == "peer":  # the config's author knows the ids of the owner and of named people
            is_match = chat not in config.owner and chat not in config.identity_by_sender
        else:
            is_match = source.channel == (route.channel or "slack")
        if not is_match:
            return False
    return True
