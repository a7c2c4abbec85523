"""A server that fails while it repeats the secret in its URL or headers."""

import pytest
from aiohttp import web

from muntin.core.protocol.mcp import ListMcpServers
from tests.fakes.mcp import format_server_config, run_mcp_server


@pytest.mark.parametrize("transport", ["http", "sse"])
@pytest.mark.parametrize("failure", ["redirect", "invalid_json", "server_error"])
async def test_secret_reaches_no_log_message_or_other_origin(gateway, mcp_server, caplog, transport, failure):
    agent = await gateway.server.agents.get_agent()
    await agent.box.credentials.add_credential("secret", "KEY", "canary/value")
    other_origin_requests = []
    async with run_mcp_server() as other_server:
        other_server.injected_response = lambda request: (
            other_origin_requests.append(request) or web.Response()
        )
        mcp_server.injected_response = lambda request: {
            "redirect": web.Response(
                status=307, headers={"Location": other_server.origin + request.raw_path}
            ),
            "invalid_json": web.Response(text=request.headers["x-key"], content_type="application/json"),
            "server_error": web.Response(status=500, text=request.headers["x-key"]),
        }[failure]
        settings = {"url": f"{mcp_server.url}/${{KEY}}", "headers": {"x-key": "${KEY}"}, "type": transport}
        gateway.write_config(defaults=format_server_config("web", timeout=5, **settings))
        (server_info,) = await gateway.send_request(ListMcpServers())

    assert (server_info.state, other_origin_requests) == ("failed", [])
    assert "canary" not in server_info.problem + caplog.text
