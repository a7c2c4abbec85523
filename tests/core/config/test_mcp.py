"""The `mcp.<server>` table, and entries copied from other clients."""

from pathlib import Path

import pytest

from muntin.core.config.mcp import McpServerConfig


@pytest.mark.parametrize(
    ("entry", "expected_fields"),
    [
        ({"type": "stdio", "command": "npx", "args": ["-y", "x"], "env": {}}, {"args": ("-y", "x")}),
        ({"type": "http", "url": "${BASE:-https://a.example}/mcp", "env": {}}, {"type": "http"}),
        ({"type": "streamableHttp", "url": "https://a.example"}, {"type": "streamable-http"}),
        ({"transport": "sse", "serverUrl": "https://a.example"}, {"type": "sse", "url": "https://a.example"}),
        ({"command": "x", "disabled": True, "autoApprove": [], "description": "d"}, {"enabled": False}),
        ({"url": "https://a.example", "oauth": {"clientId": "a", "callbackPort": 8080}}, {"enabled": True}),
    ],
)
def test_entry_of_other_client_is_accepted(entry, expected_fields):
    config = McpServerConfig.model_validate(entry)
    assert {name: getattr(config, name) for name in expected_fields} == expected_fields


@pytest.mark.parametrize(
    ("entry", "expected_error"),
    [
        ({"type": "http", "command": "x"}, "type http needs url"),
        ({"command": "x", "alwaysAllow": ["delete"]}, "alwaysAllow is not supported"),
        ({"command": "x", "oauth": {"client_id": "a"}}, "oauth does not apply"),
    ],
)
def test_contradictory_entry_is_rejected(entry, expected_error):
    with pytest.raises(ValueError, match=expected_error):
        McpServerConfig.model_validate(entry)


def test_references_are_substituted_in_arguments_and_headers():
    stdio_config = McpServerConfig(command="x", args=["--key=${KEY}", "${env:KEY}", "${MODE:-a}", "$${PWD}"])
    assert stdio_config.secret_names == {"KEY": True, "MODE": False}
    assert stdio_config.substitute_secrets({"KEY": "k"}).args == ("--key=k", "k", "a", "${PWD}")
    home_config = McpServerConfig(command="${HOME}/x")
    assert (home_config.secret_names, home_config.substitute_secrets({}).command) == ({}, f"{Path.home()}/x")
    http_config = McpServerConfig(url="http://a", headers={"A": "${KEY:-}", "B": "Bearer ${KEY:-}"})
    assert http_config.substitute_secrets({}).headers == {}
    assert http_config.substitute_secrets({"KEY": "k"}).headers == {"A": "k", "B": "Bearer k"}
