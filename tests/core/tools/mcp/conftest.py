import shutil
from pathlib import Path

import pytest

from muntin.core.protocol.events import ToolEndedEvent
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.mcp import NEVER_CONFIRM_SETTING, format_server_config, run_mcp_server
from tests.fakes.provider import make_text_response, make_tool_call_response


@pytest.fixture
def reference_server_path():
    program = shutil.which("mcp-server-everything")
    assert program, "scripts/test installs @modelcontextprotocol/server-everything"
    return Path(program).resolve()


@pytest.fixture
def call_tool(gateway, provider):
    async def call_tool(tool_name, **arguments):
        provider.add_responses(
            "use the tool", make_tool_call_response(tool_name, **arguments), make_text_response("done")
        )
        assert (await gateway.send_and_wait("use the tool")).outcome == "ok"
        return (await gateway.get_events(MAIN_SESSION_KEY, ToolEndedEvent))[-1]

    return call_tool


@pytest.fixture(autouse=True)
def long_startup_timeout(monkeypatch):
    monkeypatch.setattr("muntin.core.tools.mcp.connection.FIRST_CONNECT_TIMEOUT_SECONDS", 60)


@pytest.fixture
async def mcp_server(gateway):
    """A scripted HTTP server, configured as "web"."""
    async with run_mcp_server() as server:
        gateway.write_config(defaults=NEVER_CONFIRM_SETTING + format_server_config("web", url=server.url))
        yield server
