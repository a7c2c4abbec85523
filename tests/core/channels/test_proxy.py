"""Chat services behind a proxy. Only the proxy can reach their host name."""

import os

import pytest
from yarl import URL

from tests.fakes.proxy import run_proxy


@pytest.fixture(autouse=True)
def remove_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize(("channel", "sender_id"), [("telegram", 2002), ("slack", "U2")])
async def test_message_and_reply_pass_through_proxy(
    gateway, telegram, slack, connect_channel, monkeypatch, scheme, channel, sender_id
):
    service = {"telegram": telegram, "slack": slack}[channel]
    async with run_proxy(URL(service.url).port) as (proxy_address, targets):
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://{proxy_address}")
        service.url = "http://chat.example"
        assert (await connect_channel(service, sender_id)).state == "connected"
        service.simulate_message(sender_id, "hello")
        await service.wait_until(lambda: service.posted_messages)
        await gateway.stop()
    assert targets and all("chat.example" in target for target in targets)


async def test_loopback_telegram_server_is_reached_directly(gateway, telegram, connect_channel, monkeypatch):
    async with run_proxy(URL(telegram.url).port) as (proxy_address, targets):
        monkeypatch.setenv("ALL_PROXY", f"http://{proxy_address}")
        assert (await connect_channel(telegram)).state == "connected"
    assert targets == []
