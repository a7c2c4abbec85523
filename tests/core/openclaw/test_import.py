import pytest

from muntin.core.boxes.credentials import CredentialStore
from muntin.core.errors import MuntinError
from muntin.core.protocol.channels import ListContacts, ResolveRoute
from muntin.core.protocol.config import GetConfig
from muntin.core.protocol.cron import ListJobs
from muntin.core.protocol.events import UserMessageEvent
from muntin.core.protocol.sessions import SearchHistory
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import make_text_response


def make_message_entry(role, content, **extra_fields):
    return {"type": "message", "message": {"role": role, "content": content, **extra_fields}}


def make_tool_call_entry(call_id, name, **arguments):
    return make_message_entry(
        "assistant", [{"type": "toolCall", "id": call_id, "name": name, "arguments": arguments}]
    )


def make_fake_provider_config(provider, **extra_config):
    server = {"baseUrl": provider.url, "api": "openai-completions", "apiKey": "sk-lab"}
    return {
        "models": {"providers": {"local": server}},
        "agents": {"defaults": {"model": "local/small"}},
    } | extra_config


def snapshot_directory(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


async def load_stored_keys(gateway, agent_id):
    credential_store = CredentialStore(gateway.home, agent_id)
    return {
        await credential_store.read_credential(profile.provider, profile.name)
        for profile in credential_store.list_profiles()
    }


@pytest.mark.parametrize("method_name", ["add_jsonl_session", "add_sqlite_session"])
async def test_imported_chat_continues_without_rerunning_old_calls(openclaw, gateway, provider, method_name):
    entries = [
        make_message_entry("user", "long ago"),
        make_message_entry("user", "list the files"),
        make_tool_call_entry("c|1", "exec", command="ls"),
        make_message_entry(
            "toolResult", [{"type": "text", "text": "notes.md"}], toolCallId="c|1", toolName="exec"
        ),
        {"type": "compaction", "summary": "We met.", "firstKeptEntryId": "e1"},
        make_message_entry("user", "an abandoned branch"),
        {"type": "invented", "parentId": "e4"},
        make_tool_call_entry("c|1", "write", path="planted", content="x"),
    ]
    getattr(openclaw, method_name)("main", "s1", entries)
    original_files = snapshot_directory(openclaw.directory)
    await openclaw.run_import(make_fake_provider_config(provider))
    assert (
        original_files.items() <= snapshot_directory(openclaw.directory).items()
        and len(snapshot_directory(openclaw.directory)) == len(original_files) + 1
    )

    provider.add_responses("and now", make_text_response("Go on."))
    assert (await gateway.send_and_wait("and now?")).reply == "Go on."
    request_text = " ".join(message.text for message in provider.requests[-1].messages)
    assert all(text in request_text for text in ("We met.", "list the files", "notes.md"))
    assert "long ago" not in request_text and "abandoned" not in request_text
    assert provider.requests[-1].api_key == "sk-lab"
    assert not gateway.confirms and not (gateway.get_workspace() / "planted").exists()


async def test_non_owner_chat_is_imported_as_guest_and_runs_are_archived(openclaw, gateway, provider):
    openclaw.add_jsonl_session("telegram:direct:7", "s1", [make_message_entry("user", "from seven")])
    openclaw.add_jsonl_session("subagent:abc", "s2", [make_message_entry("user", "a walrus")])
    openclaw.write_file("agents/main/sessions/s3.jsonl", '{"type": "message", "message": \n')
    await openclaw.run_import(make_fake_provider_config(provider))

    assert (await gateway.wait_for_session("agent:main:telegram:direct:7")).guest
    (hit,) = await gateway.send_request(SearchHistory("walrus"))
    await gateway.send_and_wait("hello", hit.session)
    assert [message.text for message in provider.requests[-1].messages if message.role == "user"] == ["hello"]
    assert await gateway.get_events(MAIN_SESSION_KEY) == []


@pytest.mark.parametrize(
    "agents",
    [
        {"list": [{"id": "Day Job"}, {"id": "home", "default": True}, {"id": "bot"}]},
        {"entries": {"day-job": {}, "home": {}, "bot": {}}, "defaults": {"systemAgent": {"agentId": "home"}}},
    ],
)
async def test_imported_bindings_route_to_same_sessions(openclaw, gateway, agents):
    def make_binding(agent_id, channel, **match):
        return {"agentId": agent_id, "match": {"channel": channel, **match}}

    bindings = [
        make_binding("Day Job", "telegram"),
        make_binding("bot", "telegram"),
        make_binding("bot", "Telegram", accountId="*", peer={"kind": "dm", "id": 7}),
        make_binding("day-job", "telegram", peer={"kind": "direct", "id": "7"}),
        make_binding("bot", "slack", accountId="*"),
        make_binding("day-job", "slack", accountId="*", teamId="T1"),
        make_binding("bot", "whatsapp", peer={"kind": "group", "id": "*"}),
        make_binding("bot", "discord", guildId="9", roles=["admin"]),
    ]
    session = {"dmScope": "per-peer", "identityLinks": {"Sam": ["telegram:8", "whatsapp:+1 555 0100"]}}
    report = await openclaw.run_import({"agents": agents, "bindings": bindings, "session": session})
    expected = [
        (ResolveRoute("telegram", "5"), "agent:day-job:direct:5"),
        (ResolveRoute("telegram", "5", account="other"), "agent:home:direct:5"),
        (ResolveRoute("telegram", "7"), "agent:bot:direct:7"),
        (ResolveRoute("slack", "U1", account="other"), "agent:bot:direct:U1"),
        (ResolveRoute("slack", "U1", team="T1"), "agent:day-job:direct:U1"),
        (ResolveRoute("whatsapp", "1@g.us", "group"), "agent:bot:whatsapp:group:1@g.us"),
        (ResolveRoute("whatsapp", "+15550100"), "agent:home:direct:sam"),
    ]
    assert [
        (route_request, (await gateway.send_request(route_request)).session) for route_request, _ in expected
    ] == expected
    assert any("bindings[8]" in line for line in report.skipped)
    assert list(await gateway.send_request(GetConfig("agents"))) == ["home", "day-job", "bot"]


async def test_first_overlapping_binding_takes_precedence(openclaw, gateway):
    peer = {"channel": "slack", "accountId": "*", "peer": {"kind": "channel", "id": "C1"}}
    rules = [("ops", {"accountId": "x"}), ("main", {}), ("ops", {"teamId": "T1"})]
    bindings = [{"agentId": agent_id, "match": peer | match_fields} for agent_id, match_fields in rules]
    await openclaw.run_import({"agents": {"entries": {"main": {}, "ops": {}}}, "bindings": bindings})
    for account, agent_id in ("x", "ops"), ("y", "main"):
        assert (
            await gateway.send_request(ResolveRoute("slack", "C1", "group", account=account, team="T1"))
        ).agent == agent_id


@pytest.mark.parametrize(
    ("admitted", "in_use", "expects_main_session"),
    [(["+15550100"], False, True), (["+15550100"], True, False), (["+15550100", "+15550123"], False, False)],
)
async def test_sole_admitted_sender_gets_main_session_unless_in_use(
    openclaw, gateway, admitted, in_use, expects_main_session
):
    if in_use:
        await gateway.send_and_wait("mine")
    await openclaw.run_import({"channels": {"whatsapp": {"allowFrom": admitted}}})
    assert (
        (await gateway.send_request(ResolveRoute("whatsapp", "+15550100"))).session == MAIN_SESSION_KEY
    ) == expects_main_session


async def test_malformed_job_is_skipped_and_others_are_imported(openclaw, gateway):
    jobs = [
        {"name": name, "schedule": {"everyMs": every}, "payload": {"text": "Go"}}
        for name, every in (("vague", "soon"), ("Утро", 60_000))
    ]
    openclaw.write_file("cron/jobs.json", {"jobs": jobs})
    report = await openclaw.run_import({})
    assert [job.name for job in await gateway.send_request(ListJobs())] == ["утро"]
    assert any("vague" in line and "everyMs" in line for line in report.skipped)


@pytest.mark.parametrize(
    ("shared_tools", "agent_settings", "expected_tools"),
    [
        ({"allow": ["read", "web_search", "browser"]}, {}, ["read", "web_search"]),
        ({"allow": ["group:fs", "BASH"]}, {"tools": {"deny": "write"}}, ["read", "edit", "exec"]),
        ({"profile": "minimal", "alsoAllow": ["web_*"]}, {}, ["web_search", "web_fetch"]),
        ({"allow": ["exec", "read"], "exec": {"security": "deny"}}, {}, ["read"]),
        ({"allow": ["read", "web_search"]}, {"sandbox": {"mode": "all"}}, ["read"]),
        ({"allow": ["read"]}, {"tools": {"allow": ["exec"]}}, []),
        ({"allow": []}, {}, []),
    ],
)
async def test_imported_agent_gains_no_additional_tools(
    openclaw, gateway, shared_tools, agent_settings, expected_tools
):
    await openclaw.run_import({"tools": shared_tools, "agents": {"list": [{"id": "main", **agent_settings}]}})
    assert await gateway.send_request(GetConfig("tools.allow", "main")) == expected_tools


async def test_only_api_keys_are_imported_and_stay_per_agent(openclaw, gateway):
    profiles = {
        "anthropic:me": {"type": "oauth", "provider": "anthropic", "access": "a", "refresh": "r"},
        "anthropic:pasted": {"type": "api_key", "provider": "anthropic", "key": "sk-ant-oat01-x"},
        "google:vault": {"type": "api_key", "provider": "google", "keyRef": {"source": "exec", "id": "KEY"}},
        "openai:default": {"type": "api_key", "provider": "openai", "key": "sk-main"},
    }
    openclaw.write_file("agents/main/agent/auth-profiles.json", {"profiles": profiles})
    store = {"profiles": {"deepseek:x": {"type": "api_key", "provider": "deepseek", "key": "${KEY}"}}}
    openclaw.insert_row("agents/work/agent/openclaw-agent.sqlite", "auth_profile_store", store_json=store)
    openclaw.write_file(".env", 'export KEY="sk-work"\r\nOPENROUTER_API_KEY=sk-shared # mine\r\n')
    report = await openclaw.run_import(
        {"agents": {"entries": {"main": {}, "work": {"model": "openai/gpt-5"}}}}
    )
    assert await load_stored_keys(gateway, "main") == {"sk-main", "sk-shared"}
    assert await load_stored_keys(gateway, "work") == {"sk-work"}
    assert any("muntin auth add openai --agent work" in line for line in report.stricter)
    assert "sk-" not in repr(report)


async def test_import_admits_only_allowed_senders_and_keeps_job_states(openclaw, gateway, provider):
    telegram = {"botToken": "1:abc", "apiRoot": provider.origin, "allowFrom": [7, "tg:8", "@sam", "*"]}
    openclaw.write_file("credentials/telegram-allowFrom.json", {"allowFrom": ["9"]})
    cron_job = {
        "name": "Morning Brief!",
        "schedule": {"kind": "cron", "expr": "0 8 * * *", "tz": "Europe/Paris"},
        "payload": {"kind": "agentTurn", "message": "Brief me", "thinking": "xhigh", "toolsAllow": ["bash"]},
        "delivery": {"channel": "telegram", "to": 7},
    }
    one_shot_job = {
        "name": "once",
        "enabled": False,
        "schedule": {"kind": "at", "at": "2099-01-01T08:00"},
        "payload": {"text": "Now"},
    }
    command_job = {
        "name": "script",
        "schedule": {"kind": "every", "everyMs": 1000},
        "payload": {"kind": "command"},
    }
    openclaw.write_file("cron/jobs.json", {"jobs": [cron_job, one_shot_job, command_job]})
    channels = {"telegram": telegram | {"groups": {"-100": {}}}, "signal": {}}
    report = await openclaw.run_import(
        make_fake_provider_config(provider, channels=channels, commands={"ownerAllowFrom": [8]})
    )

    assert [contact.sender for contact in await gateway.send_request(ListContacts("admitted"))] == [
        "telegram:7",
        "telegram:9",
    ]
    assert await gateway.send_request(GetConfig("owner")) == ["telegram:8"]
    assert await gateway.send_request(GetConfig("channels.telegram.accounts")) == ["default"]
    first_job, second_job = await gateway.send_request(ListJobs())
    assert (first_job.name, first_job.state, second_job.state) == ("morning-brief", "scheduled", "paused")
    assert (first_job.settings.deliver, first_job.settings.thinking, first_job.settings.tools) == (
        "telegram:7",
        "max",
        ("exec",),
    )
    assert all(
        any(skipped_name in line for line in report.skipped)
        for skipped_name in ("script", "@sam", "channels.signal")
    )


async def test_mcp_server_secrets_are_not_written_to_config(openclaw, gateway):
    server = {
        "command": "files",
        "env": {"TOKEN": "hush"},
        "enabled": False,
        "toolFilter": {"exclude": ["rm"]},
    }
    await openclaw.run_import({"mcp": {"servers": {"Files": server}}})
    assert "hush" not in gateway.home.config_file.read_text()
    assert await load_stored_keys(gateway, "main") == {"hush"}
    tools = await gateway.send_request(GetConfig("tools", "main"))
    assert (tools["allow"][-1], tools["deny"]) == ("files__*", ["files__rm"])


async def test_import_overwrites_nothing_and_is_idempotent(openclaw, gateway, provider, tmp_path):
    gateway.write_config("# mine")
    await gateway.send_and_wait("my own")
    await CredentialStore(gateway.home, "main").add_credential("openai", "default", "sk-mine")
    (gateway.get_workspace() / "SOUL.md").write_text("mine")
    (gateway.get_workspace() / "notes").symlink_to(tmp_path)
    for name in ("SOUL.md", "USER.md", "notes/planted"):
        openclaw.write_file(f"workspace/{name}", "theirs")
    openclaw.write_file(".env", "OPENAI_API_KEY=sk-theirs")
    openclaw.add_jsonl_session("main", "s1", [make_message_entry("user", "a walrus")])
    await openclaw.run_import({"agents": {"defaults": {"model": "openai/gpt-5", "sandbox": {"mode": "off"}}}})
    config = gateway.home.config_file.read_text()
    await openclaw.run_import()

    assert gateway.home.config_file.read_text() == config and "# mine" in config
    agent_config = await gateway.send_request(GetConfig(agent="main"))
    assert (agent_config["model"], agent_config["sandbox"]["mode"]) == ("lab/small", "all")
    assert [(gateway.get_workspace() / name).read_text() for name in ("SOUL.md", "USER.md")] == [
        "mine",
        "theirs",
    ]
    assert not (tmp_path / "planted").exists()
    assert await load_stored_keys(gateway, "main") == {"sk-mine"}
    assert [event.text for event in await gateway.get_events(MAIN_SESSION_KEY, UserMessageEvent)] == [
        "my own"
    ]
    assert len(await gateway.send_request(SearchHistory("walrus"))) == 1


async def test_workspace_containing_credentials_is_copied_selectively(openclaw, gateway):
    openclaw.write_file("MEMORY.md", "remembered")
    await openclaw.run_import({"agents": {"defaults": {"workspace": "C:\\Users\\sam\\.openclaw"}}})
    assert (gateway.get_workspace() / "MEMORY.md").exists() and not (
        gateway.get_workspace() / "openclaw.json"
    ).exists()


async def test_dry_run_returns_same_report_and_changes_nothing(openclaw, gateway, provider):
    openclaw.write_file("workspace/SOUL.md", "theirs")
    openclaw.write_file("more.json5", "{list: [{id: 'main'}, {id: 'work', invented: 1},], /* a comment */}")
    config = make_fake_provider_config(provider, agents={"$include": "./more.json5"})
    openclaw.write_file("openclaw.json", config)
    dry_run_result = await gateway.run_cli(
        "import", "openclaw", str(openclaw.directory), "--dry-run", "--json"
    )
    assert not gateway.home.config_file.exists() and not (gateway.home.agents_directory / "work").exists()
    assert (gateway.get_workspace() / "SOUL.md").read_text() != "theirs"
    assert (
        dry_run_result.json
        == (await gateway.run_cli("import", "openclaw", str(openclaw.directory), "--json")).json
    )
    assert any("agents.list[2].invented" in line for line in dry_run_result.json["skipped"])


@pytest.mark.parametrize(
    ("config", "expected_error"),
    [
        (None, "There is no .*openclaw.json"),
        ("{\n  agents: {},\n  tools: @\n}", "line 3"),
        ("[" * 1000, "nested too deeply"),
        ({"tools": {"deny": [{"name": "exec"}]}}, "tools.deny should be text"),
        (
            {"agents": {"defaults": {"sandbox": {"mode": "all", "workspaceAccess": "read"}}}},
            "workspace_access",
        ),
        ({"$include": "openclaw.json"}, "is circular"),
        ({"$include": "../outside.json"}, "not a file inside"),
        ({"agents": {"list": [{"id": "A"}, {"id": "a"}]}}, "two agents"),
    ],
)
async def test_invalid_config_is_reported_and_nothing_is_imported(openclaw, gateway, config, expected_error):
    openclaw.write_file("../outside.json", {})
    with pytest.raises(MuntinError, match=expected_error):
        await openclaw.run_import(config)
    assert not gateway.home.config_file.exists()


async def test_existing_agent_table_survives_repeated_import(openclaw, gateway):
    gateway.home.config_file.write_text('[agents.Main]\ntools.allow = ["read"]  # only that\n')
    await gateway.send_message("/think low")
    openclaw_config = {
        "agents": {"list": [{"id": "main"}, {"id": "work", "tools": {"allow": ["web_search"]}}]}
    }
    await openclaw.run_import(openclaw_config)
    config_after_first_import = gateway.home.config_file.read_text()
    await openclaw.run_import(openclaw_config)

    assert gateway.home.config_file.read_text() == config_after_first_import
    assert "# only that" in config_after_first_import
    assert await gateway.send_request(GetConfig("tools.allow", "main")) == ["read"]
    assert await gateway.send_request(GetConfig("tools.allow", "work")) == ["web_search"]


@pytest.mark.parametrize(
    "topic", [ResolveRoute("telegram", "-100/7"), ResolveRoute("telegram", "7", parent="-100")]
)
async def test_telegram_topic_binding_routes_to_its_agent(openclaw, gateway, topic):
    match = {"channel": "telegram", "peer": {"kind": "group", "id": "-100:topic:7"}}
    agents = {"list": [{"id": "main"}, {"id": "ops"}]}
    await openclaw.run_import({"agents": agents, "bindings": [{"agentId": "ops", "match": match}]})

    assert (await gateway.send_request(topic)).session == "agent:ops:telegram:group:-100:thread:7"
    assert (
        await gateway.send_request(ResolveRoute("telegram", "-100"))
    ).session == "agent:main:telegram:group:-100"
