import gzip
import json

import pytest

from muntin.core.protocol.events import ToolEndedEvent
from muntin.core.tools.web.download import MAX_BODY_BYTES
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import make_text_response, make_tool_call_response

PRIVATE_HOSTS_SETTING = 'web.private_hosts = ["127.0.0.1", "localhost"]\n'
ALLOW_ALL_HOSTS_SETTINGS = PRIVATE_HOSTS_SETTING + 'sandbox.network = "all"'
ARTICLE_HTML = f"""<html><head><meta charset="iso-8859-1"><script>track()</script></head><body>
<nav><a href="/">Home</a></nav><article><h1>Glazing</h1><p>{"A café window has small panes. " * 12}</p>
<p>Read <a href="/bars">about bars</a> for <b>more</b> on how panes are held.</p></article></body></html>"""


async def start_turn(gateway, *responses, text="go"):
    gateway.provider.add_responses(text, *responses, make_text_response("done"))
    return await gateway.send_message(text)


async def wait_for_tool_result(gateway, receipt):
    await gateway.wait_for_turn_end(receipt)
    return (await gateway.get_events(event_type=ToolEndedEvent))[-1]


async def fetch_url(gateway, url, **arguments):
    return await wait_for_tool_result(
        gateway, await start_turn(gateway, make_tool_call_response("web_fetch", url=url, **arguments))
    )


async def test_fetch_returns_markdown_and_marks_session_untrusted(gateway, web_server, provider):
    gateway.write_config(defaults=ALLOW_ALL_HOSTS_SETTINGS)
    tool_result = await fetch_url(
        gateway, web_server.add_page("/", body=ARTICLE_HTML.encode("latin-1"), content_type="text/html")
    )
    assert "# Glazing" in tool_result.output and "café" in tool_result.output
    assert (
        f"[about bars]({web_server.build_url('/bars')})" in tool_result.output
        and "track()" not in tool_result.output
    )
    assert provider.requests[-1].tool_results[0].startswith("<untrusted>")
    assert gateway.sessions[MAIN_SESSION_KEY].untrusted


@pytest.mark.parametrize(
    "html", ["<h1>Hi</h1><p>there</p>", "<html><body><h1>Hi</h1><div>there</div></body>"]
)
async def test_short_page_is_converted_completely(gateway, web_server, html):
    gateway.write_config(defaults=ALLOW_ALL_HOSTS_SETTINGS)
    assert (await fetch_url(gateway, web_server.add_page("/", html, "text/html"))).output == "# Hi\n\nthere"


@pytest.mark.parametrize("hostname", ["127.0.0.1", "localhost", "127.1", "2130706433"])
async def test_loopback_is_denied_in_any_notation(gateway, web_server, hostname):
    gateway.write_config(defaults='sandbox.network = "all"')
    tool_result = await fetch_url(gateway, web_server.build_url("/", hostname))
    assert tool_result.status == "denied" and "private" in tool_result.output
    assert not web_server.requests


async def test_redirect_target_is_checked_like_initial_request(gateway, web_server):
    gateway.write_config(defaults='sandbox.network = "all"\nweb.private_hosts = ["localhost"]')
    web_server.add_redirect("/out", web_server.add_page("/inner", "secret"))
    assert (await fetch_url(gateway, web_server.build_url("/out", "localhost"))).status == "denied"
    assert [request.path for request in web_server.requests] == ["/out"]


async def test_network_list_allows_only_listed_hosts_and_none_denies_all(gateway, web_server):
    gateway.write_config(
        defaults=f'sandbox.network = ["HTTP://{web_server.host}/"]\nweb.private_hosts = ["localhost"]'
    )
    assert (await fetch_url(gateway, web_server.add_page("/", "hello"))).output == "hello"
    assert (await fetch_url(gateway, web_server.build_url("/", "localhost"))).status == "denied"
    gateway.write_config(defaults=PRIVATE_HOSTS_SETTING + 'sandbox.network = "none"')
    assert (await fetch_url(gateway, web_server.build_url())).status == "denied"
    assert len(web_server.requests) == 1


async def test_new_host_and_redirect_host_each_require_confirm(gateway, web_server):
    gateway.write_config(defaults=PRIVATE_HOSTS_SETTING)
    web_server.add_page("/b", "there")
    receipt = await start_turn(
        gateway,
        make_tool_call_response(
            "web_fetch", url=web_server.add_redirect("/a", web_server.build_url("/b", "localhost"))
        ),
    )
    assert web_server.build_url("/a") in (await gateway.wait_for_confirm()).body and not web_server.requests
    await gateway.answer_next_confirm("session")
    assert (await gateway.answer_next_confirm()).arguments == {"host": f"localhost:{web_server.port}"}
    assert (await wait_for_tool_result(gateway, receipt)).output == "there"
    assert (await fetch_url(gateway, web_server.build_url("/b"))).output == "there"


async def test_only_exact_url_from_owner_message_skips_confirm(gateway, web_server):
    gateway.write_config(defaults=PRIVATE_HOSTS_SETTING)
    url = web_server.add_page("/notes", "hello")
    responses = [
        make_tool_call_response("web_fetch", url=candidate_url)
        for candidate_url in (url, url + "?data=1", url[:-1])
    ]
    receipt = await start_turn(gateway, *responses, text=f"Summarise ({url}).")
    assert [(await gateway.answer_next_confirm("deny")).arguments["url"] for _ in range(2)] == [
        url + "?data=1",
        url[:-1],
    ]
    await gateway.wait_for_turn_end(receipt)
    assert [request.path_qs for request in web_server.requests] == ["/notes"]


async def test_fetch_limits_response_size_and_redirect_count(gateway, web_server):
    gateway.write_config(defaults=ALLOW_ALL_HOSTS_SETTINGS)
    oversized_url = web_server.add_page(
        "/big", body=gzip.compress(b"a" * MAX_BODY_BYTES * 4), headers={"Content-Encoding": "gzip"}
    )
    assert "fetch again with offset" in (await fetch_url(gateway, oversized_url)).output
    assert (
        await fetch_url(gateway, oversized_url, offset=MAX_BODY_BYTES - 2)
    ).output == "aa\n[Only the first 3 MB were fetched.]"
    assert (
        "redirects more than" in (await fetch_url(gateway, web_server.add_redirect("/loop", "/loop"))).output
    )


async def test_deeply_nested_page_falls_back_to_plain_text(gateway, web_server):
    gateway.write_config(defaults=ALLOW_ALL_HOSTS_SETTINGS)
    assert (
        await fetch_url(gateway, web_server.add_page("/", "<div>" * 2000 + "deep", "text/html"))
    ).output == "deep"


async def test_page_with_oversized_markdown_falls_back_to_plain_text(gateway, web_server):
    gateway.write_config(defaults=ALLOW_ALL_HOSTS_SETTINGS)
    table = "<script>track()</script><table>" + "<tr><td colspan=1000>a" * 5000
    assert (await fetch_url(gateway, web_server.add_page("/", table, "text/html"))).output.split() == [
        "a"
    ] * 5000


async def test_form_only_page_retains_text(gateway, web_server):
    gateway.write_config(defaults=ALLOW_ALL_HOSTS_SETTINGS)
    assert (
        await fetch_url(gateway, web_server.add_page("/", "<form><p>all</p></form>", "text/html"))
    ).output == "all"


async def test_https_requires_certificate_matching_hostname(stopped_gateway, https_server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(https_server.authority))
    stopped_gateway.use_subprocess = True
    stopped_gateway.write_config(defaults=ALLOW_ALL_HOSTS_SETTINGS)
    gateway, ip_address_url = await stopped_gateway.start(), https_server.add_page("/", "hello")
    assert (await fetch_url(gateway, https_server.build_url("/", "localhost"))).output == "hello"
    assert (await fetch_url(gateway, ip_address_url)).output == "127.0.0.1 has no valid certificate."


async def test_fetch_failure_returns_single_line_error(gateway, web_server):
    gateway.write_config(defaults=ALLOW_ALL_HOSTS_SETTINGS)
    assert (
        await fetch_url(gateway, web_server.build_url("/gone"))
    ).output == f"{web_server.host} answered 404 Not Found."
    assert (
        "not text"
        in (
            await fetch_url(gateway, web_server.add_page("/a", body=b"\x89PNG\0", content_type="image/png"))
        ).output
    )
    for url in ("file:///notes.txt", "http://", web_server.add_redirect("/file", "file:///notes.txt")):
        assert "not an http or https URL" in (await fetch_url(gateway, url)).output


def make_search_response(service, url):
    if service == "searxng":
        return "/search", json.dumps({"results": [{"title": "Bars", "url": url, "content": "On & on"}]})
    if service == "brave":
        search_result = {"title": "Bars", "url": url, "description": "<strong>On</strong> &amp; on"}
        return "/res/v1/web/search", json.dumps({"web": {"results": [search_result]}})
    return "/html/", (
        '<div class="result result--ad"><a class="result__a" href="/ad">Buy</a></div>'
        f'<div class="result"><a class="result__a" href="//duckduckgo.com/l/?uddg={url}&amp;rut=1">Bars</a>'
        '<a class="result__snippet"><b>On</b> &amp; on</a></div>'
    )


@pytest.mark.parametrize("service", ["searxng", "brave", "duckduckgo"])
async def test_search_result_urls_need_no_confirm(gateway, web_server, provider, service):
    gateway.write_config(
        defaults=f'{PRIVATE_HOSTS_SETTING}web.search = "{service}"\n'
        f'web.search_url = "{web_server.build_url()}"'
    )
    await (await gateway.server.agents.get_agent()).box.credentials.add_credential(
        "secret", "brave", "canary-key"
    )
    url = web_server.add_page("/bars", "hello")
    web_server.add_page(*make_search_response(service, url))
    await gateway.wait_for_turn_end(
        await start_turn(
            gateway,
            make_tool_call_response("web_search", query="glazing bars"),
            make_tool_call_response("web_fetch", url=url),
        )
    )
    search_result, fetch_result = await gateway.get_events(event_type=ToolEndedEvent)
    assert (search_result.output, search_result.untrusted, fetch_result.output) == (
        f"Bars\n{url}\nOn & on",
        True,
        "hello",
    )
    assert web_server.requests[0].query["q"] == "glazing bars"
    assert ("canary-key" in web_server.requests[0].headers.values()) == (service == "brave")
    assert "canary-key" not in provider.requests[-1].text


@pytest.mark.parametrize(
    ("service", "path", "response_body"),
    [
        ("duckduckgo", "/html/", '<div class="anomaly-modal__box">Are you a person?</div>'),
        ("searxng", "/search", '{"results": [], "unresponsive_engines": [["google", "CAPTCHA"]]}'),
    ],
)
async def test_blocked_search_fails_instead_of_returning_no_results(
    gateway, web_server, service, path, response_body
):
    gateway.write_config(
        defaults=f'web.search = "{service}"\nweb.search_url = "{web_server.add_page(path, response_body)}"'
    )
    tool_result = await wait_for_tool_result(
        gateway, await start_turn(gateway, make_tool_call_response("web_search", query="bars"))
    )
    assert tool_result.status == "failed" and "Try later" in tool_result.output


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ("", "No search service is chosen"),
        ('web.search = "searxng"', "Set web.search_url"),
        ('web.search = "brave"\nweb.search_url = "URL"', "muntin auth add brave --secret"),
        ('web.search = "searxng"\nweb.search_url = "URL"', "not a list of searxng results"),
    ],
)
async def test_unconfigured_search_returns_setup_hint(gateway, web_server, settings, expected_error):
    gateway.write_config(defaults=settings.replace("URL", web_server.add_page("/search", "<html>")))
    tool_result = await wait_for_tool_result(
        gateway, await start_turn(gateway, make_tool_call_response("web_search", query="bars"))
    )
    assert tool_result.status == "failed" and expected_error in tool_result.output
