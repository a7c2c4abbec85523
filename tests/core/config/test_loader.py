from pathlib import Path

import pytest

from muntin.core.config.editor import edit_toml_file, set_nested_value
from muntin.core.config.loader import ReloadingConfigFile, parse_toml
from muntin.core.config.schema import MuntinConfig
from muntin.core.errors import MuntinError
from muntin.core.protocol.pushes import BannerPush
from muntin.core.protocol.sessions import ListSessions

CANONICAL_CONFIG = """default_agent = "7"
[defaults]
thinking = "off"
dm_scope = "per-peer"
sandbox.workspace_access = "ro"
[agents.7]
tools.allow = ["read"]
"""


def parse_config(text):
    return parse_toml(Path("muntin.toml"), text, MuntinConfig)


@pytest.mark.parametrize(
    ("canonical", "variant"),
    [
        ("workspace_access", "workspaceAccess"),
        ("dm_scope", "DM-Scope"),
        ("[defaults]", "[Defaults]"),
        ('"per-peer"', '" Per_Peer "'),
        ('"off"', "false"),
        ('["read"]', '"read"'),
        ('= "7"', "= 7"),
        ("\n", "\r\n"),
        ("default_agent", "\ufeffdefault_agent"),
    ],
)
def test_alternative_spelling_parses_as_canonical_config(tmp_path, canonical, variant):
    path = tmp_path / "muntin.toml"
    path.write_text(CANONICAL_CONFIG.replace(canonical, variant), newline="")
    assert (
        ReloadingConfigFile(path, MuntinConfig).get_config().resolved_agents
        == parse_config(CANONICAL_CONFIG).resolved_agents
    )


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("[defaults]\nsandbox.mdoe = 'all'", "defaults.sandbox.mdoe: unknown key. Did you mean mode?"),
        ("[agents.work]\nthinking = 'hihg'", "agents.work.thinking: 'hihg' is not valid. Did you mean high?"),
        (
            "default_agent = 'wrok'\n[agents.work]",
            "default_agent: there is no agent wrok. Did you mean work?",
        ),
        ("[defaults]\ndmScope = 'main'\ndm_scope = 'owner'", "given twice"),
        ("[agents.Work]\n[agents.work]", "same id"),
        ("[agents.'../x']", "cannot name an agent"),
        ("[defaults]\nsandbox = 'all'", "defaults.sandbox: should be a table"),
        ("[defaults]\nlimits.daily_usd = nan", "defaults.limits.daily_usd"),
        ("[defaults]\nmodel = sonnet", "line 2"),
        ("a = " + "[" * 5000, "muntin.toml"),
    ],
)
def test_config_error_names_file_key_and_suggestion(text, expected_error):
    with pytest.raises(MuntinError, match=r"^muntin\.toml") as exc_info:
        parse_config(text)
    assert expected_error in str(exc_info.value)


def test_agent_settings_override_defaults_per_key():
    text = "[defaults]\nsandbox.mode = 'off'\nsandbox.network = 'none'\n[agents.a]\nsandbox.mode = 'all'"
    sandbox = parse_config(text).resolved_agents["a"].sandbox
    assert (sandbox.mode, sandbox.network) == ("all", "none")


def test_edit_preserves_comments_and_spelling_and_rejects_invalid_value(tmp_path):
    path = tmp_path / "muntin.toml"
    path.write_text("# mine\n[defaults]\ndmScope = 'main'\n")
    with edit_toml_file(path, MuntinConfig) as document:
        set_nested_value(document, ["defaults", "dm_scope"], "owner")
    with pytest.raises(MuntinError), edit_toml_file(path, MuntinConfig) as document:
        set_nested_value(document, ["defaults", "thinking"], "loud")

    assert path.read_text() == "# mine\n[defaults]\ndmScope = 'owner'\n"


def test_edit_distinguishes_names_that_differ_by_dash(tmp_path):
    path = tmp_path / "muntin.toml"
    path.write_text("[agents.Work-1]\ntools.allow = []\n")
    with edit_toml_file(path, MuntinConfig) as document:
        set_nested_value(document, ["agents", "work1"], {})
        set_nested_value(document, ["agents", "work-1", "dmScope"], "main")

    roster = parse_config(path.read_text()).resolved_agents
    assert (roster["work-1"].tools.allow, roster["work-1"].dm_scope) == ((), "main")
    assert roster["work1"].dm_scope == "owner"


async def test_config_reloads_immediately_and_invalid_edit_retains_last_valid(gateway, provider):
    gateway.write_config(defaults='model = "lab/large"')
    await gateway.wait_until(lambda: gateway.sessions["agent:main:main"].model == "lab/large")
    gateway.write_config(defaults='modle = "lab/small"')
    banner = await gateway.wait_until(
        lambda: next((push for push in gateway.pushes if isinstance(push, BannerPush)), None)
    )
    await gateway.send_and_wait("hello")

    assert "Did you mean model?" in banner.text
    assert provider.requests[0].model == "large"


async def test_gateway_with_invalid_config_rejects_requests_until_fixed(gateway):
    await gateway.stop()
    gateway.write_config(defaults="tools.alow = []")
    with pytest.raises(MuntinError, match="Did you mean allow"):
        await gateway.start()

    gateway.write_config()
    assert [info.label for info in await gateway.send_request(ListSessions())] == ["main"]
