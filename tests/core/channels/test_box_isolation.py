"""A personal agent on WhatsApp and a work agent on Slack share a gateway, and no data crosses over."""

import logging
import re

import pytest

from muntin.core.protocol.channels import SendAs
from muntin.core.protocol.events import CompactionEvent, ToolEndedEvent
from muntin.core.protocol.models import AddKey
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import make_text_response, make_tool_call_response
from tests.fakes.slack import BOT_TOKEN
from tests.fakes.whatsapp import ACCOUNT_NUMBER

SISTER_PHONE_NUMBER = "+15550100"
AGENTS_CONFIG = 'default_agent = "personal"\nowner = "telegram:1001"\n[agents.work]\n[agents.personal]\n'
SISTER_RULE = f'[[routes]]\nagent = "personal"\nchannel = "whatsapp"\npeer = "{SISTER_PHONE_NUMBER}"\n'
SLACK_RULE = '[[routes]]\nagent = "work"\nchannel = "slack"\n'
WHATSAPP_RULE = '[[routes]]\nagent = "work"\nchannel = "whatsapp"\n'


@pytest.fixture
def configure_boxes(gateway):
    def configure_routes(rules=SISTER_RULE + SLACK_RULE, **options):
        gateway.write_config(AGENTS_CONFIG + rules, agents=("personal", "work"), **options)

    configure_routes()
    return configure_routes


async def get_responding_agent(gateway, service, chat_id):
    """Send a message in `chat_id`, and return the id of the agent whose prompt produced the reply."""
    service.simulate_message(chat_id, f"hello from {chat_id}")
    assert await service.wait_for_replies(chat_id) == ["ok"]
    (request,) = gateway.provider.get_requests(f"hello from {chat_id}")
    return re.match(r"You are (\w+)", request.system_prompt)[1]


async def test_whatsapp_peer_rule_routes_to_personal_agent(
    whatsapp, gateway, configure_boxes, connect_channel
):
    await connect_channel(whatsapp, SISTER_PHONE_NUMBER)
    assert await get_responding_agent(gateway, whatsapp, SISTER_PHONE_NUMBER) == "personal"


async def test_slack_channel_rule_routes_to_work_agent(slack, gateway, configure_boxes, connect_channel):
    await connect_channel(slack, "U1", "U2")
    assert [await get_responding_agent(gateway, slack, user) for user in ("U1", "U2")] == ["work", "work"]


async def test_unmatched_message_routes_to_default_agent(telegram, gateway, configure_boxes, connect_channel):
    await connect_channel(telegram, 2002)
    assert await get_responding_agent(gateway, telegram, 2002) == "personal"


async def test_agent_history_is_stored_only_in_its_database(slack, gateway, configure_boxes, connect_channel):
    await connect_channel(slack, "U1")
    await get_responding_agent(gateway, slack, "U1")
    await gateway.stop()
    files = [file for file in gateway.home.data_directory.rglob("*") if file.is_file()]
    matching_files = [file for file in files if b"hello from U1" in file.read_bytes()]
    assert matching_files == [gateway.home.agents_directory / "work" / "box.db"]


async def test_personal_agent_cannot_use_work_agent_key(
    telegram, slack, gateway, configure_boxes, connect_channel, monkeypatch
):
    for variable in ("OPENAI_API_KEY", "LAB_API_KEY"):
        monkeypatch.setenv(variable, "sk-environment")
    configure_boxes(provider_settings='auth = "key"')
    await gateway.send_request(AddKey("lab", "sk-work", agent="work"))
    await connect_channel(telegram)
    await connect_channel(slack, "U1")
    await get_responding_agent(gateway, slack, "U1")
    telegram.simulate_message(1001, "hello")
    assert "personal has no key for lab" in (await telegram.wait_for_replies(1001))[0]
    assert [request.api_key for request in gateway.provider.requests] == ["sk-work"]


async def test_peer_rule_takes_precedence_over_channel_rule(
    whatsapp, gateway, configure_boxes, connect_channel
):
    configure_boxes(WHATSAPP_RULE + SISTER_RULE)
    await connect_channel(whatsapp, SISTER_PHONE_NUMBER, "+15550199")
    assert await get_responding_agent(gateway, whatsapp, SISTER_PHONE_NUMBER) == "personal"
    assert await get_responding_agent(gateway, whatsapp, "+15550199") == "work"


@pytest.mark.parametrize(
    ("scope", "expected_counts"), [("main", [1, 2, 3]), ("per-peer", [1, 1, 1]), (None, [1, 1, 1])]
)
async def test_dm_scope_isolates_senders_by_default(
    telegram, gateway, configure_boxes, connect_channel, scope, expected_counts
):
    configure_boxes(defaults=f'dm_scope = "{scope}"' if scope else "")
    await connect_channel(telegram, 1, 2, 3)
    for sender_id in (1, 2, 3):
        await get_responding_agent(gateway, telegram, sender_id)
    assert [request.text.count("hello from") for request in gateway.provider.requests] == expected_counts


def find_canaries(text):
    """Return the source and kind of each canary in `text`."""
    return set(re.findall(r"canary-(owner|sister|client|personal|work)-(key|message|memory|file)", text))


async def test_canaries_do_not_leak_between_agents_or_senders(
    whatsapp, slack, gateway, configure_boxes, connect_channel, read_stored_bytes, caplog
):
    caplog.set_level(logging.INFO)
    settings = 'tools.confirm = "never"\nguests.tools.allow = ["group:memory", "group:fs", "exec"]'
    configure_boxes(provider_settings='auth = "key"', defaults=settings)
    for agent_id in ("personal", "work"):
        await gateway.send_request(AddKey("lab", f"canary-{agent_id}-key", agent=agent_id))
    await connect_channel(whatsapp, SISTER_PHONE_NUMBER)
    await connect_channel(slack, "U1")
    senders = {
        "owner": ("personal", "main", whatsapp, f"+{ACCOUNT_NUMBER}"),
        "sister": ("personal", f"whatsapp:direct:{SISTER_PHONE_NUMBER}", whatsapp, SISTER_PHONE_NUMBER),
        "client": ("work", "slack:direct:U1", slack, "U1"),
    }
    for principal, (_, _, service, chat_id) in senders.items():
        save_calls = (
            make_tool_call_response("memory_save", text=f"canary-{principal}-memory"),
            make_tool_call_response("write", path="f", content=f"canary-{principal}-file"),
        )
        gateway.provider.add_responses(
            f"canary-{principal}-message", *save_calls, make_text_response("Kept.")
        )
        service.simulate_message(chat_id, f"canary-{principal}-message")
        assert await service.wait_for_replies(chat_id) == ["Kept."]

    data_directory = gateway.home.data_directory
    search_command = (
        f"env; grep -rhao 'canary[a-z-]*' . {data_directory}; grep -rl token-canary {data_directory}"
    )
    gateway.provider.add_responses(
        "look",
        make_tool_call_response("memory_search", query="canary"),
        make_tool_call_response("exec", command=search_command),
        make_text_response("Seen."),
    )
    for principal, (agent_id, key_suffix, service, chat_id) in senders.items():
        service.simulate_message(chat_id, "look")
        await service.wait_for_replies(chat_id, 2)
        expected_canaries = {(principal, "message"), (principal, "memory"), (principal, "file")}
        *_, memory_result, exec_result = await gateway.get_events(
            f"agent:{agent_id}:{key_suffix}", ToolEndedEvent
        )
        assert find_canaries(memory_result.output) == {(principal, "memory")}
        assert (principal, "file") in find_canaries(exec_result.output) and find_canaries(
            exec_result.output
        ) <= expected_canaries
        assert "/channels/" not in exec_result.output
        requests = [
            request for request in gateway.provider.requests if f"canary-{principal}-message" in request.text
        ]
        assert find_canaries("".join(request.text for request in requests)) == expected_canaries
        assert {request.api_key for request in requests} == {f"canary-{agent_id}-key"}

    await gateway.stop()
    contents_by_agent = {
        agent_id: read_stored_bytes(gateway.home.agents_directory / agent_id).decode("latin-1")
        for agent_id in ("personal", "work")
    }
    assert {principal for principal, _ in find_canaries(contents_by_agent["personal"])} == {
        "personal",
        "owner",
        "sister",
    }
    assert {principal for principal, _ in find_canaries(contents_by_agent["work"])} == {"work", "client"}
    assert not any(BOT_TOKEN in text for text in contents_by_agent.values())
    databases = "".join(file.read_text("latin-1") for file in gateway.home.agents_directory.glob("*/box.db*"))
    assert "key" not in {kind for _, kind in find_canaries(databases)}
    shared_contents = "".join(
        file.read_text("latin-1") for file in gateway.home.data_directory.iterdir() if file.is_file()
    )
    assert "canary" not in shared_contents + caplog.text


@pytest.mark.parametrize("scope", ["owner", "main"])
async def test_guest_memory_is_isolated_per_sender(gateway, scope):
    gateway.write_config('owner = "telegram:1001"', defaults=f'dm_scope = "{scope}"')
    gateway.provider.add_responses(
        "remember",
        make_tool_call_response("memory_save", text="canary-sister-memory"),
        make_text_response("Kept."),
    )
    gateway.provider.add_responses(
        "recall", make_tool_call_response("memory_search", query="canary"), make_text_response("Seen.")
    )
    await gateway.wait_for_turn_end(await gateway.send_request(SendAs("remember", "telegram:2002")))
    await gateway.send_message("/new")
    for sender in (3003, 1001, 2002):
        await gateway.wait_for_turn_end(await gateway.send_request(SendAs("recall", f"telegram:{sender}")))
        assert bool(find_canaries(gateway.provider.requests[-1].text)) == (sender == 2002)


async def test_shared_main_summary_is_not_saved_to_guest_memory(gateway):
    gateway.write_config(defaults='dm_scope = "main"', context_window=20_000)
    gateway.provider.add_responses("User: private", make_text_response("canary-owner-memory"))
    gateway.provider.add_responses(
        "recall", make_tool_call_response("memory_search", query="canary"), make_text_response("Seen.")
    )
    gateway.provider.add_responses("private", make_text_response("ok", usage=(19_000, 1)))
    await gateway.send_and_wait("private")
    await gateway.wait_for_turn_end(await gateway.send_request(SendAs("hello", "telegram:2002")))
    assert (await gateway.wait_for_event(MAIN_SESSION_KEY, CompactionEvent)).summary == "canary-owner-memory"
    await gateway.send_message("/new")
    await gateway.wait_for_turn_end(await gateway.send_request(SendAs("recall", "telegram:2002")))
    assert not find_canaries(gateway.provider.requests[-1].text)
