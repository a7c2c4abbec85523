"""Outbound connections behind a proxy or a VPN. Names resolve from a table, and end at loopback servers."""

import os
import socket

import pytest
from yarl import URL

from muntin.core.config.network_env import create_tls_context, find_proxy_url, repair_network_env
from muntin.core.config.web import WebConfig
from muntin.core.errors import MuntinError
from muntin.core.execution import addresses
from muntin.core.execution.addresses import HostRoute, resolve_route
from muntin.core.execution.outbound import open_connection
from muntin.core.models.transport import create_http_client
from muntin.core.tools.web import search
from muntin.core.tools.web.fetch import fetch_page_text
from tests.core.tools.web.test_proxy import open_proxy
from tests.fakes.proxy import run_proxy


@pytest.fixture(autouse=True)
def dns_records(monkeypatch):
    records = {"127.0.0.1": ["127.0.0.1"]}

    async def resolve_addresses(hostname):
        return records.get(hostname, [])

    monkeypatch.setattr(addresses, "_resolve_addresses", resolve_addresses)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return records


@pytest.fixture
async def upstream_proxy(web_server):
    """The address of an HTTP and SOCKS5 proxy that forwards to `web_server`, and the targets that it saw."""
    async with run_proxy(web_server.port) as proxy:
        yield proxy


@pytest.mark.parametrize("scheme", ["http", "socks5", "socks5h", "socks"])
async def test_every_client_connects_through_proxy(gateway, web_server, upstream_proxy, monkeypatch, scheme):
    proxy_address, targets = upstream_proxy
    web_server.add_page("/search", '{"results": []}')
    url = "http://site.example/search"
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://{proxy_address}")

    async with create_http_client(url) as model_client:
        assert (await model_client.get(url)).json() == {"results": []}
    assert "results" in await fetch_page_text(URL(url), (), None)
    assert await search.search_web(None, WebConfig(search="searxng", search_url=url), "query") == []
    async with open_proxy(gateway, 'sandbox.network = "all"') as (_, send_request):
        assert "results" in await send_request(f"GET {url} HTTP/1.1")
        assert "results" in await send_request("CONNECT site.example:443 HTTP/1.1", "GET /search HTTP/1.0")

    assert ["site.example" in target for target in targets] == [True] * 5


async def test_http_proxy_gets_credentials_and_only_authorized_request(
    gateway, web_server, upstream_proxy, monkeypatch
):
    proxy_address, targets = upstream_proxy
    web_server.add_page("/", "hello")
    monkeypatch.setenv("http_proxy", f"user:p%40ss@{proxy_address}")
    async with open_proxy(gateway, 'sandbox.network = ["site.example"]') as (_, send_request):
        response = await send_request(
            "GET http://site.example/ HTTP/1.1", "GET http://other.example/ HTTP/1.1"
        )
    assert response.endswith("hello") and len(web_server.requests) == 1
    assert targets[0].startswith("GET http://site.example/ HTTP/1.1") and "Basic dXNlcjpwQHNz" in targets[0]


async def test_proxy_receives_no_name_that_may_be_private(dns_records, monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.example")
    monkeypatch.setenv("no_proxy", "direct.example, 8.8.0.0/16")
    dns_records |= {"inner.example": ["10.0.0.1"], "mixed.example": ["10.0.0.1", "8.8.8.8"]}
    for host in ("inner.example", "intranet", "printer.local"):
        with pytest.raises(MuntinError):
            await resolve_route("https", host, ())
    assert await resolve_route("https", "mixed.example", ()) == HostRoute(("8.8.8.8",))
    assert await resolve_route("https", "inner.example", ["inner.example"]) == HostRoute(("10.0.0.1",))
    assert find_proxy_url("https://a.example") == "http://proxy.example:80"
    for url in ("https://www.direct.example", "https://8.8.8.8", "https://localhost", "http://a.example"):
        assert find_proxy_url(url) is None


async def test_fake_ip_range_is_allowed_only_for_public_names_under_such_a_resolver(dns_records):
    dns_records |= dict.fromkeys(("site.example", "router.lan", "198.18.0.5"), ("198.18.0.5",))
    with pytest.raises(MuntinError, match="private"):
        await resolve_route("https", "site.example", ())
    dns_records["example.com"] = ["198.18.0.6"]
    assert await resolve_route("https", "site.example", ()) == HostRoute(("198.18.0.5",))
    for host in ("router.lan", "198.18.0.5"):
        with pytest.raises(MuntinError, match="private"):
            await resolve_route("https", host, ())


async def test_unresponsive_address_does_not_delay_next_one(web_server):
    # With a full backlog, the kernel drops further connection attempts.
    address = ("127.0.0.2", web_server.port)
    with socket.create_server(address, backlog=0), socket.create_connection(address):
        _, writer = await open_connection("a", web_server.port, HostRoute(("127.0.0.2", "127.0.0.1")))
    assert writer.get_extra_info("peername")[0] == "127.0.0.1"
    writer.close()


def test_unusable_variables_are_named(monkeypatch, tmp_path):
    monkeypatch.setenv("ALL_PROXY", "ftp://user:secret@proxy.example")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "gone.pem"))
    with pytest.raises(MuntinError, match=r"^ALL_PROXY is not an http"):
        find_proxy_url("https://a.example")
    with pytest.raises(MuntinError, match=r"SSL_CERT_FILE .*gone\.pem"):
        create_tls_context()
    assert "SSL_CERT_FILE is ignored" in repair_network_env()[0]
    assert "SSL_CERT_FILE" not in os.environ


async def test_rate_limited_search_is_retried_and_explained(web_server, monkeypatch):
    monkeypatch.setattr(search, "RATE_LIMIT_DELAYS_SECONDS", (0, 0))
    config = WebConfig(search="searxng", search_url=web_server.add_page("/search", status=429))
    with pytest.raises(MuntinError, match="limiter"):
        await search.search_web(None, config, "query")
    assert len(web_server.requests) == 3


@pytest.mark.parametrize(
    ("content_type", "text", "codec"),
    [
        ("text/plain; charset=Shift_JIS", "①髙橋", "cp932"),
        ("text/plain; charset=gb2312", "朱镕基", "gbk"),
        ("text/plain; charset=iso-8859-1", "“5 €”", "cp1252"),
        ("application/rss+xml", '<?xml version="1.0" encoding="koi8-r"?><rss>Привет</rss>', "koi8-r"),
        ("text/plain", "Grüße", "utf-16"),
        ("text/plain; charset=no-such-label", "Grüße", "utf-8"),
    ],
)
async def test_page_is_decoded_as_in_browser(web_server, content_type, text, codec):
    url = web_server.add_page(
        "/", None, None, body=text.encode(codec), headers={"Content-Type": content_type}
    )
    assert await fetch_page_text(URL(url), ["127.0.0.1"], None) == text


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_unreachable_proxy_is_named_without_its_password(monkeypatch, scheme):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        proxy_address = f"127.0.0.1:{unlistening_socket.getsockname()[1]}"
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://user:canary@{proxy_address}")
        route = await resolve_route("https", "site.example", ())
        for request in (
            fetch_page_text(URL("https://site.example"), (), None),
            open_connection("site.example", 443, route),
        ):
            with pytest.raises(MuntinError, match=f"proxy at {proxy_address}") as exc_info:
                await request
            assert "canary" not in str(exc_info.value)


async def test_rate_limited_brave_search_names_plan_limit(gateway, web_server, monkeypatch):
    monkeypatch.setattr(search, "RATE_LIMIT_DELAYS_SECONDS", ())
    box = (await gateway.server.agents.get_agent()).box
    await box.credentials.add_credential("secret", "brave", "key")
    config = WebConfig(search="brave", search_url=web_server.add_page("/res/v1/web/search", status=429))
    with pytest.raises(MuntinError, match="plan's limit"):
        await search.search_web(box, config, "query")
