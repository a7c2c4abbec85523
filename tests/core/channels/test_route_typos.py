"""Routes that are valid but can match no message."""

import pytest

from muntin.core.channels.adapter import InboundMessage
from muntin.core.channels.deferred_messages import DeferredMessageStore
from muntin.core.config.schema import MuntinConfig
from muntin.core.errors import MuntinError
from muntin.core.protocol.backup import CreateBackup
from muntin.core.protocol.channels import ResolveRoute, SendAs
from muntin.core.protocol.events import UserMessageEvent
from muntin.core.routing.rules import MessageSource, match_route
from muntin.core.routing.typo_guard import AmbiguousRouteError, reject_ambiguous_route

SOURCES = {
    "owner": MessageSource("telegram", "1001"),
    "sam": MessageSource("telegram", "2002"),
    "stranger": MessageSource("telegram", "3003"),
    "work bot": MessageSource("telegram", "1001", account="work"),
    "slack": MessageSource("slack", "U1", team="T1"),
}


@pytest.mark.parametrize(
    ("match_fields", "expected_refusals"),
    [
        ({"account": "wrok"}, ["work bot"]),
        ({"account": "office"}, ["work bot"]),
        ({"peer": "@sam"}, ["sam"]),
        ({"channel": "telegram", "peer": "@robin"}, ["stranger"]),
        ({"peer": "robin"}, ["stranger", "slack"]),
        ({"team": "Acme Inc"}, ["slack"]),
        ({"channel": "slack", "peer": "sam"}, []),
    ],
)
def test_mistyped_route_is_reported_and_refuses_only_its_candidates(match_fields, expected_refusals):
    config = MuntinConfig.model_validate(
        {
            "agents": {"personal": {}, "work": {}},
            "owner": ["telegram:1001"],
            "identities": {"sam": ["telegram:2002"]},
            "channels": {"telegram": {"accounts": ["default", "work"]}},
            "routes": [{"agent": "work", **match_fields}],
        }
    )
    refusals = []
    for name, source in SOURCES.items():
        try:
            reject_ambiguous_route(config, source, match_route(config, source))
        except AmbiguousRouteError:
            refusals.append(name)
    assert refusals == expected_refusals
    assert [warning[:9] for warning in config.warnings] == ["routes[1]"]


@pytest.mark.parametrize("is_corrected_offline", [False, True])
async def test_messages_for_mistyped_route_wait_outside_boxes_until_it_is_corrected(
    telegram, gateway, connect_channel, read_stored_bytes, tmp_path, is_corrected_offline
):
    gateway.write_config(
        '[agents.main]\n[agents.work]\n[[routes]]\nagent = "work"\naccount = "wrok"', agents=("main", "work")
    )
    await connect_channel(telegram, 2002, 3003, account="work")
    for sender_id, text in ((2002, "the merger"), (2002, "is off"), (3003, "hello")):
        telegram.simulate_message(sender_id, text)
    await telegram.wait_for_replies(3003)

    assert "is kept" in telegram.get_posted_texts(3003)[0]
    assert b"the merger" not in read_stored_bytes(gateway.home.agents_directory)
    assert "Did you mean work?" in gateway.server.event_bus.banners["config-warnings"].text
    result = await gateway.run_cli("config", "check")
    assert result.returncode == 0 and "routes[1].account" in result.stderr
    backup = await gateway.send_request(CreateBackup(str(tmp_path / "backup.tar.gz")))
    assert "omits the 3 message(s) to telegram:work" in backup.notes[-1]

    if is_corrected_offline:
        await gateway.stop()
    gateway.home.config_file.write_text(gateway.home.config_file.read_text().replace("wrok", "work"))
    if is_corrected_offline:
        await gateway.start()
    await telegram.wait_for_replies(3003, 2)
    await gateway.wait_for_event(session_key := "agent:work:telegram:direct:2002", UserMessageEvent, count=2)
    events = await gateway.get_events(session_key, UserMessageEvent)
    assert [event.text for event in events] == ["the merger", "is off"]
    assert b"the merger" not in read_stored_bytes(gateway.home.agents_directory / "main")


@pytest.mark.parametrize("peer", ["-100", "-100/7"])
async def test_send_as_group_id_agrees_with_route(gateway, peer):
    receipt = await gateway.send_request(SendAs("hello", f"telegram:{peer}"))
    assert receipt.session == (await gateway.send_request(ResolveRoute("telegram", peer))).session


async def test_failed_release_postpones_only_its_own_chat(tmp_path):
    deferred_messages, config = DeferredMessageStore(tmp_path), MuntinConfig()
    delivered_ids, failing_ids = [], {"a1"}
    for message_id in ("a1", "a2", "b1"):
        chat = message_id[0]
        deferred_messages.defer_message(
            InboundMessage(id=message_id, chat=chat, sender=chat, text="hello", kind="direct")
        )

    async def deliver_message(message):
        if message.id in failing_ids:
            raise MuntinError("The box cannot be opened.")
        delivered_ids.append(message.id)
        return True

    await deferred_messages.release_messages(config, deliver_message)
    failing_ids.clear()
    await deferred_messages.release_messages(config, deliver_message)
    assert delivered_ids == ["b1", "a1", "a2"]


async def test_held_command_does_not_run_once_its_sender_is_owner(telegram, gateway, connect_channel):
    gateway.write_config(
        '[agents.main]\n[agents.work]\n[[routes]]\nagent = "work"\naccount = "wrok"', agents=("main", "work")
    )
    await connect_channel(telegram, 2002, account="work")
    telegram.simulate_message(2002, "/new")
    await telegram.wait_for_replies(2002)
    config_text = gateway.home.config_file.read_text().replace("wrok", "work")
    gateway.home.config_file.write_text(f'owner = ["telegram:2002"]\n{config_text}')

    await telegram.wait_for_replies(2002, 2)
    assert [event.text for event in await gateway.get_events("agent:work:main", UserMessageEvent)] == ["/new"]
