"""Plan the routes from OpenClaw's bindings, and the identities and owners."""

from itertools import combinations

from ..config.routing import Route
from ..config.schema import MuntinConfig
from ..protocol.channel_ids import get_chat_kind, parse_peer_id, parse_sender
from ..protocol.channels import DEFAULT_ACCOUNT
from .node import JsonNode
from .plan import ImportPlan, drop_none_values, normalize_id
from .source import OpenclawState

_CHAT_KINDS = {"dm": "direct", "direct": "direct", "group": "group", "channel": "group"}
_PRECEDENCE_TIERS = ("peer", "kind", "team", "account", "channel")

MatchFields = frozenset[tuple[str, str]]


def plan_routes(source: OpenclawState, plan: ImportPlan) -> None:
    bindings_by_tier: dict[MatchFields, dict[MatchFields, str]] = {}
    for binding in source.config.get_node_list("bindings") + source.config["routing"].get_node_list(
        "bindings"
    ):
        if not (fields := _parse_match_fields(plan, binding)):
            continue
        raw_agent_id = binding.get_string("agentId") or ""
        if not raw_agent_id or (agent_id := normalize_id(raw_agent_id)) not in plan.agents:
            plan.report.skipped.append(
                f"{binding}: there is no agent {raw_agent_id!r}, so {plan.default_agent_id} answers."
            )
            agent_id = plan.default_agent_id
        tier = next(tier for tier in _PRECEDENCE_TIERS if tier in fields)
        tier_key = frozenset((key, fields[key]) for key in ("channel", tier))
        bindings_by_tier.setdefault(tier_key, {}).setdefault(frozenset(fields.items()), agent_id)
    plan.routes = [
        {"agent": agent_id, **dict(sorted(rule))}
        for bindings in bindings_by_tier.values()
        for rule, agent_id in _resolve_overlaps(bindings).items()
    ]


def _resolve_overlaps(bindings: dict[MatchFields, str]) -> dict[MatchFields, str]:
    """Convert the ordered `bindings` of one tier to rules that do not depend on order.

    OpenClaw uses the first match in a tier and muntin ignores order, so each overlap gets its own rule.
    """

    def get_first_matching_agent(message_fields: MatchFields) -> str:
        return next(agent_id for binding, agent_id in bindings.items() if binding <= message_fields)

    rules = {binding: get_first_matching_agent(binding) for binding in bindings}
    overlaps = [
        first_rule | second_rule
        for first_rule, second_rule in combinations(rules, 2)
        if rules[first_rule] != rules[second_rule]
    ]
    return rules | {
        overlap: get_first_matching_agent(overlap)
        for overlap in overlaps
        if len(dict(overlap)) == len(overlap)
    }


def plan_owners_and_identities(source: OpenclawState, plan: ImportPlan) -> None:
    session_node = source.config["session"]
    identity_links = session_node["identityLinks"]
    for name in identity_links.list_keys():
        identities = plan.identities | {name.lower(): _resolve_sender_ids(plan, identity_links, name)}
        if plan.validate_or_skip(MuntinConfig, {"identities": identities}, f"{identity_links}.{name}"):
            plan.identities = identities
    plan.owner_ids = _resolve_sender_ids(plan, source.config["commands"], "ownerAllowFrom")
    if (
        source.config["commands"].get_raw("ownerAllowFrom") is None
        and session_node.get_lowercase_string("dmScope") is None
    ):
        direct_sender_ids = {
            str(sender)
            for account in plan.accounts
            for sender in account.admitted_senders
            if get_chat_kind(sender) == "direct"
        }
        if len(direct_sender_ids) == 1 or any(
            direct_sender_ids <= set(sender_ids) for sender_ids in plan.identities.values()
        ):
            plan.sole_sender_ids = sorted(direct_sender_ids)


def _parse_match_fields(plan: ImportPlan, binding: JsonNode) -> dict[str, str] | None:
    match, peer = binding["match"], binding["match"]["peer"]
    binding.ignore_keys("comment")
    kind = peer.get_lowercase_string("kind")
    fields = drop_none_values(
        {
            "channel": match.get_lowercase_string("channel") or match.get_lowercase_string("provider"),
            "peer": (peer.get_string("id") or "").replace(":topic:", "/") or None,
            "kind": kind and _CHAT_KINDS.get(kind, kind),
            "team": match.get_string("teamId") or match.get_string("guildId"),
            "account": "*"
            if (account := match.get_string("accountId")) == "*"
            else normalize_id(account or DEFAULT_ACCOUNT),
        }
    )
    if (
        binding.get_lowercase_string("type") not in (None, "route")
        or match.get_strings("roles")
        or "channel" not in fields
    ):
        plan.report.skipped.append(
            f"{binding}: a route needs a channel, and cannot match roles or lead to ACP."
        )
    elif plan.validate_or_skip(Route, {"agent": plan.default_agent_id, **fields}, binding):
        route = Route.model_validate({"agent": plan.default_agent_id, **fields})
        return route.get_match_fields(route.channel or "")
    binding.ignore_keys()
    return None


def _resolve_sender_ids(plan: ImportPlan, node: JsonNode, key: str) -> list[str]:
    """Return CHANNEL:ID for each entry at `key`. A bare id expands to every channel that admits it."""
    admitted_senders = [sender for account in plan.accounts for sender in account.admitted_senders]
    sender_ids = []
    for raw_id in node.get_strings(key) or ():
        try:
            matching_senders = (
                [parse_sender(raw_id)]
                if ":" in raw_id
                else [
                    sender
                    for sender in admitted_senders
                    if sender.peer == parse_peer_id(sender.channel, raw_id)
                ]
            )
        except ValueError:
            matching_senders = []
        sender_ids += [str(sender) for sender in matching_senders if sender.peer != "*"]
        if not matching_senders:
            plan.report.skipped.append(f"{node}.{key}: {raw_id} is not one sender on a known channel.")
    return list(dict.fromkeys(sender_ids))
