from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muntin.core.config.loader import parse_toml
from muntin.core.config.schema import MuntinConfig
from muntin.core.errors import MuntinError
from muntin.core.protocol.channel_ids import parse_sender
from muntin.core.routing.rules import MessageSource, match_route
from muntin.core.routing.session_target import get_owner_ids, resolve_session_target

THREAD_SOURCE = MessageSource("slack", "C1/17.5", "group", "office", "T1", "C1")
RULES_BY_PRECEDENCE = {
    "peer": 'peer = "C1/17.5"',
    "parent": 'peer = "C1"',
    "kind": 'kind = "group"',
    "team": 'team = "T1"',
    "account": 'account = "office"',
    "channel": 'channel = "slack"',
}


def parse_config(text):
    return parse_toml(Path("muntin.toml"), text, MuntinConfig)


def build_routes_config(rules):
    agents = "".join(f"[agents.{agent_id}]\n" for agent_id in ["default", *dict(rules)])
    return parse_config(
        agents + "".join(f'[[routes]]\nagent = "{agent_id}"\n{fields}\n' for agent_id, fields in rules)
    )


def resolve_sender_target(config, sender, account="default"):
    source = MessageSource(*parse_sender(sender), account=account)
    return resolve_session_target(config, "main", source, str(source.chat) in get_owner_ids(config))


@pytest.mark.parametrize("start_index", range(len(RULES_BY_PRECEDENCE)))
def test_most_specific_rule_matches_regardless_of_order(start_index):
    rules = list(RULES_BY_PRECEDENCE.items())[start_index:]
    for order in [*list(permutations(rules))[::7], rules[::-1]]:
        route_match = match_route(build_routes_config(order), THREAD_SOURCE)
        assert route_match.agent_id == route_match.matched_by == rules[0][0]


def test_rule_matches_only_when_all_fields_match():
    config = build_routes_config(
        [("a", 'channel = "slack"\nteam = "T2"'), ("b", 'peer = "C1"\nkind = "direct"')]
    )
    assert match_route(config, THREAD_SOURCE) == ("default", "default", None)


def test_rule_with_more_fields_wins_at_same_precedence():
    rules = [("a", 'peer = "C1"'), ("b", 'peer = "C1"\naccount = "office"')]
    assert {
        match_route(build_routes_config(order), THREAD_SOURCE).agent_id for order in permutations(rules)
    } == {"b"}


@pytest.mark.parametrize(
    ("fields", "sender"),
    [
        ('channel = " Telegram"\npeer = 1001', "telegram:1001"),
        ("peer = -100200", "TELEGRAM: -100200"),
        ('channel = "WhatsApp"\npeer = "+1 (555) 010-0"', "whatsapp:+15550100"),
        ('channel = "whatsapp"\npeer = 15550100', "whatsapp:+1 555-0100"),
        ('peer = "001 555 0100"', "whatsapp:15550100@s.whatsapp.net"),
        ('channel = "slack"\npeer = "u024be7lh"\naccount = "*"', "slack:U024BE7LH"),
        ('peer = "\u202a+44 (0) 20 7946 0000\u202c"', "whatsapp:+442079460000"),
        ('peer = "Telegram: 1001"', "telegram:1001"),
        ('peer = "1001"\naccount = "Default"', "telegram:1001"),
    ],
)
def test_peer_ids_are_normalized_before_matching(fields, sender):
    assert (
        match_route(build_routes_config([("a", fields)]), MessageSource(*parse_sender(sender))).agent_id
        == "a"
    )


def test_telegram_group_id_does_not_match_user_with_same_digits():
    assert (
        match_route(
            build_routes_config([("a", "peer = 1001")]), MessageSource("telegram", "-1001")
        ).matched_by
        == "default"
    )


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ('[agents.work]\n[[routes]]\nagent = "wrok"\nchannel = "slack"', r"routes\[1\].agent.*mean work"),
        ('[[routes]]\nagent = "main"\nchannel = "telegarm"', r"routes\[1\].channel.*mean telegram"),
        ('[[routes]]\nagent = "main"\nchannel = "cron"', "cannot name a channel"),
        ('[[routes]]\nagent = "main"', "default_agent"),
        ('[[routes]]\nagent = "main"\npeer = ""', "An id is 1 to"),
        ('[[routes]]\nagent = "main"\npeer = 17.50', "in quotes"),
        (
            'routes = [{agent = "a", peer = "+1 555 0100"}, {agent = "b", peer = 15550100}]\n'
            "[agents.a]\n[agents.b]",
            "rules 1 and 2 send the same messages to a and to b",
        ),
        ('owner = "telegram:1, slack:U1"', "more than one id"),
        ("owner = [1001]", r"owner\[1\].*CHANNEL:ID"),
        ('[identities]\nsam = ["telegram:1"]\nkim = "Telegram: 1"', "telegram:1 is both sam and kim"),
        ('[identities]\n1001 = ["telegram:1"]', "cannot name a person"),
        ("[channels.slak]", "Did you mean slack"),
        ('[channels.slack]\nbase_url = "example.org"', "http://"),
    ],
)
def test_invalid_routing_config_raises_actionable_error(text, expected_error):
    with pytest.raises(MuntinError, match=expected_error):
        parse_config(text)


IDENTITIES_CONFIG = 'owner = "telegram:1001"\n[identities]\nSam = ["telegram:2002", "whatsapp:+1 555 0123"]\n'


@pytest.mark.parametrize(
    ("scope", "owner_key", "identity_key", "guest_key"),
    [
        ("owner", "main", "whatsapp:direct:sam", "slack:direct:U3"),
        ("main", "main", "main", "main"),
        ("per-peer", "direct:1001", "direct:sam", "direct:U3"),
        ("per-channel-peer", "telegram:direct:1001", "whatsapp:direct:sam", "slack:direct:U3"),
        (
            "per-account-channel-peer",
            "telegram:home:direct:1001",
            "whatsapp:home:direct:sam",
            "slack:home:direct:U3",
        ),
    ],
)
def test_dm_scope_determines_session_key(scope, owner_key, identity_key, guest_key):
    config = parse_config(f'{IDENTITIES_CONFIG}[defaults]\ndmScope = "{scope}"')
    targets = [
        resolve_sender_target(config, sender, "home")
        for sender in ("telegram:1001", "whatsapp:+15550123", "slack:U3")
    ]
    assert [target.key for target in targets] == [
        f"agent:main:{key}" for key in (owner_key, identity_key, guest_key)
    ]
    assert [target.guest for target in targets] == (
        [None] * 3 if scope == "main" else [None, "sam", "slack:U3"]
    )


def test_identity_rule_matches_each_linked_id():
    config = parse_config(
        f'{IDENTITIES_CONFIG}[agents.main]\n[agents.a]\n[[routes]]\nagent = "a"\npeer = "Sam"'
    )
    senders = ("telegram:2002", "whatsapp:+15550123", "slack:2002")
    assert [match_route(config, MessageSource(*parse_sender(sender))).matched_by for sender in senders] == [
        "peer",
        "peer",
        "default",
    ]


def test_group_and_thread_sessions_are_guest_even_for_owner():
    config = parse_config('[defaults]\ndm_scope = "main"')
    group, thread = (
        resolve_session_target(config, "main", source, True)
        for source in (MessageSource("slack", "C1", "group"), THREAD_SOURCE)
    )
    assert (group.key, thread.key) == ("agent:main:slack:group:C1", "agent:main:slack:group:C1:thread:17.5")
    assert group.guest == thread.guest == "slack:group:C1"


def test_owner_includes_all_ids_of_linked_identity():
    config = parse_config(
        'owner = "telegram:1"\n[identities]\nme = ["telegram:1", "slack:U1"]\nsam = "slack:U2"'
    )
    assert get_owner_ids(config) == {"telegram:1", "slack:U1"}


def test_peer_id_cannot_impersonate_identity_or_owner_on_other_channel():
    config = parse_config(f'{IDENTITIES_CONFIG}[defaults]\ndm_scope = "per-peer"')
    senders = ["telegram:2002", "slack:sam", "slack:Sam", "slack:slack=sam", "telegram:1001", "slack:1001"]
    targets = [resolve_sender_target(config, sender) for sender in senders]
    assert (
        len({target.key for target in targets}) == len({target.guest for target in targets}) == len(senders)
    )


ID_FRAGMENTS = ["sam", "group", "direct", "thread", "main", "1", ":", "%3A", "=", "telegram"]
IDS = st.lists(st.sampled_from(ID_FRAGMENTS), min_size=1, max_size=3).map("".join)
DIRECT_SOURCES = st.builds(
    MessageSource, st.just("telegram"), IDS, account=st.sampled_from(["group", "direct"])
)
GROUP_SOURCES = st.builds(MessageSource, st.just("telegram"), IDS, st.just("group"), parent=st.none() | IDS)
PER_ACCOUNT_SCOPE_CONFIG = parse_config(
    f'{IDENTITIES_CONFIG}[defaults]\ndm_scope = "per-account-channel-peer"'
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(DIRECT_SOURCES | GROUP_SOURCES, unique=True, max_size=12))
def test_distinct_chats_have_distinct_session_keys(sources):
    keys = {resolve_session_target(PER_ACCOUNT_SCOPE_CONFIG, "main", source, False).key for source in sources}
    assert len(keys) == len(sources)
