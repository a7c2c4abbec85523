"""A config file that is emptied, deleted, or damaged by a paste."""

from pathlib import Path

import pytest

from muntin.core.config.loader import parse_toml
from muntin.core.config.schema import MuntinConfig
from muntin.core.errors import MuntinError
from muntin.core.protocol.config import CheckConfig, GetConfig, SetConfig


@pytest.mark.parametrize("remaining_text", ["", " \n", "# my config\n", None])
async def test_emptied_config_keeps_last_good_settings(gateway, remaining_text):
    config_path = gateway.home.config_file
    await gateway.send_request(SetConfig("tools.allow", "read"))
    if remaining_text is None:
        config_path.unlink()
    else:
        config_path.write_text(remaining_text)
        await gateway.restart()

    assert await gateway.send_request(GetConfig("tools.allow")) == ["read"]
    assert "it had settings" in gateway.server.event_bus.banners["config"].text
    assert "it had settings" in (await gateway.send_request(CheckConfig()))[0]
    with pytest.raises(MuntinError, match="it had settings"):
        await gateway.send_request(SetConfig("thinking", "low"))

    config_path.write_text("# defaults only\n")
    assert "exec" in await gateway.send_request(GetConfig("tools.allow"))
    assert "config" not in gateway.server.event_bus.banners


async def test_unsetting_last_key_applies_defaults(gateway):
    gateway.home.config_file.write_text('owner = ["telegram:1"]\n')
    await gateway.send_request(SetConfig("owner", None))
    assert await gateway.send_request(GetConfig("owner")) == []


async def test_config_set_names_agent_key_that_overrides_it(gateway):
    gateway.write_config('[agents.main]\n[agents.work]\nsandbox.network = "all"\nthinking = "low"')
    result = await gateway.run_cli("config", "set", "sandbox.network", "none")
    assert result.stderr.splitlines() == [
        "agents.work.sandbox.network overrides it. To change that: muntin config edit"
    ]


@pytest.mark.parametrize(
    ("text", "expected_cause"),
    [
        ('[ui]\ntheme\xa0= "dark"', "no-break space"),
        ('[ui]\n\u200btheme = "dark"', "zero width space"),
        ("[ui]\ntheme = \u201cdark\u201d", "typographic quote"),
        ("```toml\n[ui]\n```", "code fence"),
        ("[ui]\ntheme: dark", "in place of the colon"),
        ("[ui]\ntheme = dark", "in double quotes"),
        ("[ui]\nbell = False", "lowercase"),
        ('[ui]\ntheme = "C:\\Users"', "backslash"),
        ("[ui]\n\0\0\0", "NUL bytes"),
        ("// note\n[ui]", "starts with #"),
    ],
)
def test_syntax_error_names_cause(text, expected_cause):
    with pytest.raises(MuntinError, match=rf"line \d.*{expected_cause}"):
        parse_toml(Path("muntin.toml"), text, MuntinConfig)
