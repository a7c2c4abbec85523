import asyncio

import pytest

from muntin.core.execution import addresses, proxy
from muntin.core.execution.addresses import PrivateAddressError
from muntin.core.protocol.sessions import OpenSession
from tests.core.tools.web.test_proxy import open_proxy

MIRROR_REQUEST = "GET http://mirror.example.com/ HTTP/1.1"


@pytest.fixture
def mirror(web_server, monkeypatch):
    """Resolve every name to `mirror.address`, and send every connection to the loopback `web_server`."""
    web_server.add_page("/", "index")
    web_server.address, web_server.routes = "10.1.2.3", []

    async def resolve_addresses(hostname):
        return [web_server.address]

    async def open_connection(hostname, port, route):
        web_server.routes.append(route.addresses)
        return await asyncio.open_connection("127.0.0.1", web_server.port)

    monkeypatch.setattr(addresses, "_resolve_addresses", resolve_addresses)
    monkeypatch.setattr(proxy, "open_connection", open_connection)
    return web_server


async def test_private_address_needs_own_confirm_that_names_it(gateway, mirror):
    async with open_proxy(gateway, "") as (egress_proxy, send_request):
        request_task = asyncio.create_task(send_request(MIRROR_REQUEST))
        await gateway.answer_next_confirm("always")
        assert "private address 10.1.2.3" in (await gateway.answer_next_confirm("deny")).reason
        assert "403" in await request_task
        assert mirror.routes == []

        egress_proxy.clear_host_decisions()
        request_task = asyncio.create_task(send_request(MIRROR_REQUEST))
        await gateway.answer_next_confirm("always")
        assert (await request_task).endswith("index")
        egress_proxy.clear_host_decisions()
        assert (await send_request(MIRROR_REQUEST)).endswith("index")
        mirror.address = "127.0.0.1"
        assert "403" in await send_request(MIRROR_REQUEST)
    assert mirror.routes == [("10.1.2.3",)] * 2


def test_loopback_and_link_local_addresses_are_never_offered():
    error = PrivateAddressError("example.com", ["127.0.0.1", "::1", "169.254.1.1", "0.0.0.0", "192.168.1.9"])
    assert error.intranet_addresses == ("192.168.1.9",)


async def test_project_grant_covers_only_that_project(gateway, tmp_path):
    agent, sessions = await gateway.server.agents.get_agent(), []
    for name in ("shop", "blog"):
        (tmp_path / name).mkdir()
        info = await gateway.send_request(OpenSession(project=str(tmp_path / name)))
        sessions.append(await agent.sessions.find_session(info.key))
    task = asyncio.create_task(agent.confirms.authorize_host(sessions[0], "example.com", ""))
    await gateway.answer_next_confirm("always", grant_option="host")
    await task
    (grant,) = await agent.grants.load_active_grants(sessions[0])
    assert grant.text == f"reach example.com from now on, in {tmp_path / 'shop'}"
    assert await agent.grants.load_active_grants(sessions[1]) == []
    assert await agent.grants.load_active_grants(None) == []
