"""Plan the channel accounts, with their tokens and admitted senders."""

import re

from ..paths import read_user_file
from ..protocol.channel_ids import SenderId, parse_peer_id
from ..protocol.channels import CHANNELS, DEFAULT_ACCOUNT
from .node import JsonNode
from .plan import AccountPlan, ImportPlan, get_first_not_none, normalize_id
from .restrictions import is_chat_restricted
from .source import OpenclawState

# Maps each token's config key to the variable that the default account uses as a fallback.
_TOKEN_ENV_NAMES = {
    "telegram": {"botToken": "TELEGRAM_BOT_TOKEN"},
    "slack": {"botToken": "SLACK_BOT_TOKEN", "appToken": "SLACK_APP_TOKEN"},
}


def plan_channels(source: OpenclawState, plan: ImportPlan) -> None:
    channels = source.config["channels"]
    for raw_name in channels.list_keys():
        if (channel := raw_name.strip().lower()) not in CHANNELS:
            continue
        channel_node = channels[raw_name]
        accounts = {
            normalize_id(account_name): account_node
            for account_name, account_node in channel_node["accounts"].get_children().items()
        }
        if not accounts or channel_node.get_raw("botToken") or channel_node.get_raw("tokenFile"):
            accounts.setdefault(DEFAULT_ACCOUNT, channel_node)
        for account_name, account_node in accounts.items():
            if False in (account_node.get_bool("enabled"), channel_node.get_bool("enabled")):
                plan.report.skipped.append(f"{account_node}: it is disabled.")
                account_node.ignore_keys()
                continue
            tokens = _read_tokens(
                source,
                channel,
                account_name,
                [account_node, channel_node] if account_name == DEFAULT_ACCOUNT else [account_node],
            )
            if tokens is None:
                fix_command = f"muntin channels add {channel} --account {account_name}"
                plan.report.skipped.append(
                    f"The login of {channel} account {account_name} cannot be copied. Run: {fix_command}"
                )
            admitted_senders = _list_admitted_senders(
                source, plan, channel, account_name, [account_node, channel_node]
            )
            base_url = get_first_not_none(
                account_node.get_string("apiRoot"), channel_node.get_string("apiRoot")
            )
            plan.accounts.append(AccountPlan(channel, account_name, tokens, base_url, admitted_senders))


def _read_tokens(
    source: OpenclawState, channel: str, account: str, layers: list[JsonNode]
) -> list[str] | None:
    tokens = []
    for key, env_name in _TOKEN_ENV_NAMES.get(channel, {}).items():
        configured_value = get_first_not_none(*(layer.get_raw(key) for layer in layers))
        token_file = get_first_not_none(*(layer.get_string("tokenFile") for layer in layers))
        tokens.append(
            source.resolve_secret(configured_value)
            or (token_file and read_user_file(source.resolve_path(token_file)).strip())
            or (source.env.get(env_name, "") if account == DEFAULT_ACCOUNT else "")
        )
    return tokens if tokens and all(tokens) else None


def _list_admitted_senders(
    source: OpenclawState, plan: ImportPlan, channel: str, account: str, layers: list[JsonNode]
) -> list[SenderId]:
    dm_layers = [*layers, layers[-1]["dm"]]
    dm_policy = get_first_not_none(
        *(layer.get_lowercase_string("dmPolicy") for layer in layers),
        dm_layers[-1].get_lowercase_string("policy"),
        "pairing",
    )
    allowed_ids = get_first_not_none(*(layer.get_strings("allowFrom") for layer in dm_layers)) or []
    if dm_policy == "open" or "*" in allowed_ids:
        plan.report.stricter.append(f"{channel} is not open to all: a stranger waits until you admit them.")
    if dm_policy == "pairing":
        allowed_ids = allowed_ids + _list_paired_ids(source, channel, account)
    group_ids = [
        raw_id
        for layer in layers
        for key in ("groups", "channels")
        for raw_id in layer[key].list_keys()
        if raw_id != "*"
    ]
    group_policy = get_first_not_none(*(layer.get_lowercase_string("groupPolicy") for layer in layers))
    group_senders = get_first_not_none(*(layer.get_strings("groupAllowFrom") for layer in layers)) or []
    is_open_to_all = group_policy != "disabled" and (
        "*" in group_senders or (group_policy == "open" and not group_senders)
    )
    are_dms_disabled = dm_policy == "disabled" or dm_layers[-1].get_bool("enabled") is False
    admitted_ids = []
    for raw_id in [] if are_dms_disabled else [raw_id for raw_id in allowed_ids if raw_id != "*"]:
        if _is_restricted(layers, ("dms", "direct"), strip_id_prefixes(channel, raw_id)):
            plan.report.stricter.append(f"{channel}:{raw_id} is not admitted: muntin cannot keep its limits.")
        else:
            admitted_ids.append(raw_id)
    for raw_id in dict.fromkeys(group_ids):
        if _is_restricted(layers, ("groups", "channels"), raw_id):
            plan.report.stricter.append(f"{channel}:{raw_id} is not admitted: muntin cannot keep its limits.")
        elif is_open_to_all:
            admitted_ids.append(raw_id)
        else:
            plan.report.stricter.append(
                f"{channel}:{raw_id} is not admitted, since that would let all its members in."
            )
    return [
        sender
        for raw_id in dict.fromkeys(admitted_ids)
        if (sender := _parse_sender_id(plan, channel, raw_id))
    ]


def _is_restricted(layers: list[JsonNode], table_keys: tuple[str, ...], raw_id: str) -> bool:
    """Return whether the rule for `raw_id`, or the `*` rule, in any of `table_keys` restricts that chat."""
    return any(
        is_chat_restricted(layer[key][rule_key])
        for layer in layers
        for key in table_keys
        for rule_key in (raw_id, "*")
    )


def _list_paired_ids(source: OpenclawState, channel: str, account: str) -> list[str]:
    table_name = "channel_pairing_allow_entries"
    rows = source.query_rows(
        source.database_path,
        table_name,
        f"SELECT entry FROM {table_name} WHERE channel_key = ? AND account_id = ?",
        channel,
        account,
    )
    file_stems = [f"{channel}-{account}"]
    if account == DEFAULT_ACCOUNT:
        file_stems.append(channel)
    stores = [
        source.load_json_store(source.directory / "credentials" / f"{file_stem}-allowFrom.json")
        for file_stem in file_stems
    ]
    return [str(entry) for (entry,) in rows] + [
        raw_id for store in stores for raw_id in store.get_strings("allowFrom") or ()
    ]


def strip_id_prefixes(channel: str, raw_id: str) -> str:
    """Return `raw_id` without the prefixes that OpenClaw accepts."""
    return re.sub(rf"(?i)^(({re.escape(channel)}|tg|user|channel):)+", "", raw_id)


def _parse_sender_id(plan: ImportPlan, channel: str, raw_id: str) -> SenderId | None:
    """Parse `raw_id`, or report it as skipped. A user name can be reassigned, so only an id is accepted."""
    stripped_id = strip_id_prefixes(channel, raw_id)
    try:
        if not stripped_id.startswith(("@", "#", "accessGroup:")) and re.search(r"\d", stripped_id):
            return SenderId(channel, parse_peer_id(channel, stripped_id))
    except ValueError:
        pass
    plan.report.skipped.append(f"{raw_id} on {channel} is not an id. Admit them when they next write.")
    return None
