"""The `config` and `agents` commands."""

import tomllib

import pytest

from muntin.core.boxes.credentials import CredentialStore
from muntin.core.errors import MuntinError
from muntin.core.protocol.agents import AddAgent, ListAgents, RemoveAgent
from muntin.core.protocol.config import CheckConfig, GetConfig, GetConfigSchema, SetConfig

USER_CONFIG_TOML = """\
# My agents.
[defaults]
thinking = "low"  # cheap
sandbox.workspaceAccess = "ro"
tools.confirm = "risky"
dm_scope = "owner"

[agents.main]
limits = { steps = 5 }

[agents.Work]  # the day job
tools.allow = ["read"]
model = "lab/small"

[[routes]]
agent = "work"
channel = "slack"
"""


@pytest.mark.parametrize(
    ("key", "value", "agent_id", "path", "expected_value"),
    [
        ("thinking", "high", None, "defaults.thinking", "high"),
        ("defaults.sandbox.workspace_access", "none", None, "defaults.sandbox.workspaceAccess", "none"),
        ("sandbox.mode", "off", None, "defaults.sandbox.mode", "off"),
        ("subagents.max_depth", "2", None, "defaults.subagents.max_depth", 2),
        ("tools.deny", '["exec"]', "WORK", "agents.Work.tools.deny", ["exec"]),
        ("limits.repeats", "3", "main", "agents.main.limits.repeats", 3),
        ("guests.tools.allow", "[]", "work", "agents.Work.guests.tools.allow", []),
        ("default_agent", "work", None, "default_agent", "work"),
        ("ui.bell", "false", None, "ui.bell", False),
    ],
)
async def test_config_set_changes_one_value_and_preserves_comments(
    gateway, key, value, agent_id, path, expected_value
):
    gateway.home.config_file.write_text(USER_CONFIG_TOML)
    await gateway.send_request(SetConfig(key, value, agent_id))
    table = expected = tomllib.loads(USER_CONFIG_TOML)
    *parent_keys, leaf_key = path.split(".")
    for name in parent_keys:
        table = table.setdefault(name, {})
    table[leaf_key] = expected_value
    text = gateway.home.config_file.read_text()
    assert tomllib.loads(text) == expected
    assert all(comment in text for comment in ("# My agents.", "# cheap", "# the day job"))
    assert await gateway.send_request(GetConfig(key, agent_id)) == expected_value


@pytest.mark.parametrize(
    ("key", "value", "expected_error"),
    [
        ("thinking", "hihg", "Did you mean high"),
        ("defaults.thinkng", "low", "Did you mean thinking"),
        ("agents.wrok.model", "sonnet", "muntin agents add wrok"),
        ("agents.main.model", "labb/small", "no provider labb"),
        ("tools.allow", "[read", "not TOML"),
        ("routes.agent", "main", "list"),
        ("a b", "1", "not a key"),
        ("ui.bell", None, "no key ui"),
    ],
)
async def test_config_set_rejects_invalid_change_and_leaves_file_unchanged(
    gateway, key, value, expected_error
):
    gateway.home.config_file.write_text(USER_CONFIG_TOML)
    with pytest.raises(MuntinError, match=expected_error):
        await gateway.send_request(SetConfig(key, value))
    assert gateway.home.config_file.read_text() == USER_CONFIG_TOML


async def test_config_get_prints_effective_value(gateway):
    gateway.home.config_file.write_text(USER_CONFIG_TOML)
    assert (await gateway.run_cli("config", "get", "thinking", "--agent", "work")).stdout == "low\n"
    await gateway.run_cli("config", "unset", "thinking")
    assert 'agents.work.thinking = "medium"' in (await gateway.run_cli("config", "get")).stdout


async def test_config_check_and_set_work_when_file_is_invalid_at_startup(stopped_gateway):
    stopped_gateway.home.config_file.write_text('[defaults]\nthinking = "hihg"\n')
    try:
        check_result = await stopped_gateway.run_cli("config", "check")
        assert (check_result.returncode, check_result.stderr.count("Did you mean high")) == (1, 1)
        assert (await stopped_gateway.run_cli("config", "set", "thinking", "high")).returncode == 0
        assert (await stopped_gateway.run_cli("config", "check")).returncode == 0
    finally:
        await stopped_gateway.run_cli("gateway", "stop")


async def test_config_check_reports_model_unavailable_to_agent(gateway):
    gateway.write_config("[agents.main]\n[agents.work]")
    (validation_error,) = await gateway.send_request(CheckConfig())
    assert "work cannot use the model lab/small" in validation_error


async def test_config_edit_replaces_file_only_when_valid(gateway):
    file = gateway.home.config_file
    await gateway.run_cli("config", "edit", env={"VISUAL": "sed -i s/off/max/"})
    valid_text = file.read_text()
    assert 'thinking = "max"' in valid_text
    invalid_edit_result = await gateway.run_cli("config", "edit", env={"VISUAL": "sed -i s/max/most/"})
    (draft_file,) = file.parent.glob("*draft*")
    assert (invalid_edit_result.returncode, file.read_text()) == (1, valid_text)
    assert str(draft_file) in invalid_edit_result.stderr and "most" in draft_file.read_text()


async def test_config_schema_lists_enum_values(gateway):
    schema = await gateway.send_request(GetConfigSchema())
    assert schema["$defs"]["SandboxConfig"]["properties"]["mode"]["enum"] == ["off", "non-main", "all"]


async def test_agents_add_leaves_main_as_default_and_rejects_invalid_input(gateway):
    assert (await gateway.run_cli("agents", "add", "Work", "--model", "sonnet")).returncode == 0
    agents = (await gateway.run_cli("agents", "list", "--json")).json
    assert [(agent["id"], agent["default"], agent["model"]) for agent in agents] == [
        ("main", True, "lab/small"),
        ("work", False, "sonnet"),
    ]
    for agent_id, model, expected_error in [
        ("work", None, "already"),
        ("../x", None, "cannot name"),
        ("x", "no/pe", "no provider"),
    ]:
        with pytest.raises(MuntinError, match=expected_error):
            await gateway.send_request(AddAgent(agent_id, model))


async def test_agents_rm_requires_confirmation_then_deletes_box(gateway):
    gateway.write_config("[agents.main]\n[agents.work]", agents=("main", "work"))
    await gateway.send_and_wait("hello", agent_id="work")
    await CredentialStore(gateway.home, "work").add_credential("openai", "default", "sk-work")
    (gateway.get_workspace("work") / "cache/module").mkdir(parents=True)
    (gateway.get_workspace("work") / "cache").chmod(0o500)
    assert (await gateway.run_cli("agents", "rm", "work")).returncode == 1
    assert CredentialStore(gateway.home, "work").list_profiles()

    assert (await gateway.run_cli("agents", "rm", "work", "--yes")).returncode == 0
    assert [agent.id for agent in await gateway.send_request(ListAgents())] == ["main"]
    assert not (gateway.home.agents_directory / "work").exists()
    with pytest.raises(MuntinError, match="only agent"):
        await gateway.send_request(RemoveAgent("main"))


async def test_agents_rm_rejects_agent_referenced_by_route(gateway):
    gateway.home.config_file.write_text(USER_CONFIG_TOML)
    with pytest.raises(MuntinError, match=r"still named by routes\[1\]"):
        await gateway.send_request(RemoveAgent("work"))


@pytest.mark.parametrize(
    ("config_text", "key"),
    [
        ('[agents.a.sandbox]\nmode = "off"\n[agents.b]\n', "sandbox"),
        ('[agents.a.sandbox]\nmode = "off"\n[agents.b]\n', "sandbox.mode"),
        ('[agents.a.sandbox]\nmode = "off"\n[agents.b]\n[agents.a.tools]\n', "sandbox"),
        ('agents.a.sandbox.mode = "off"\nagents.b.thinking = "high"\n', "sandbox.mode"),
        ('[agents]\na.sandbox.mode = "off"\nb.thinking = "high"\n', "sandbox"),
        ('[agents.a]  # first\nsandbox.mode = "off"\n\n[agents.b]\n', "sandbox.mode"),
    ],
)
async def test_config_unset_of_last_agent_key_preserves_agent_order(gateway, config_text, key):
    gateway.home.config_file.write_text(config_text)
    await gateway.send_request(SetConfig(key, None, "a"))

    agents = await gateway.send_request(ListAgents())
    assert {(agent.id, agent.default, agent.sandbox) for agent in agents} == {
        ("a", True, "all"),
        ("b", False, "all"),
    }
    assert ("# first" in gateway.home.config_file.read_text()) == ("# first" in config_text)


async def test_cli_warns_when_used_main_agent_is_missing_from_config(gateway):
    await gateway.send_and_wait("hello")
    gateway.write_config("[agents.work]")
    await gateway.restart()
    assert "Add [agents.main]" in (await gateway.run_cli("cron", "list")).stderr

    (gateway.home.agents_directory / "main").rename(gateway.home.state_directory / "old")
    assert "agents.main" not in (await gateway.run_cli("cron", "list")).stderr
