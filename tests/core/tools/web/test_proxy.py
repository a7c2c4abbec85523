import asyncio
from contextlib import asynccontextmanager

from muntin.core.protocol.confirms import ListGrants, RevokeGrant
from muntin.core.protocol.events import ToolEndedEvent
from tests.fakes.provider import make_text_response, make_tool_call_response

PRIVATE_HOSTS_SETTING = 'web.private_hosts = ["127.0.0.1"]\n'


@asynccontextmanager
async def open_proxy(gateway, defaults, *, attended=True):
    gateway.write_config(defaults=defaults)
    agent, socket_path = await gateway.server.agents.get_agent(), gateway.home.run_directory / "proxy"
    session = await agent.sessions.open_main_session()
    await session.refresh_spec()
    proxy = await (
        agent.environments.open_proxy(session, session.spec.sandbox.network, socket_path)
        if attended
        else agent.environments.open_proxy(None, "ask", socket_path)
    )

    async def send_request(*request_heads):
        reader, writer = await asyncio.open_unix_connection(socket_path)
        writer.write("".join(f"{request_head}\r\n\r\n" for request_head in request_heads).encode())
        try:
            return (await reader.read()).decode()
        finally:
            writer.close()

    try:
        yield proxy, send_request
    finally:
        await proxy.close()


async def test_listed_host_is_reachable_by_http_and_connect(gateway, web_server):
    url = web_server.add_page("/a", "hello")
    async with open_proxy(gateway, f'sandbox.network = ["{web_server.host}"]') as (_, send_request):
        assert (await send_request(f"GET {url}?b HTTP/1.1\r\nHost: other.example")).endswith("hello")
        tunnel_response = await send_request(f"CONNECT {web_server.host} HTTP/1.1", "GET /a HTTP/1.0")
    assert tunnel_response.startswith("HTTP/1.1 200 Connection") and tunnel_response.endswith("hello")
    assert (web_server.requests[0].path_qs, web_server.requests[0].host) == ("/a?b", web_server.host)


async def test_loopback_is_denied_even_when_all_hosts_are_allowed(gateway, web_server):
    async with open_proxy(gateway, 'sandbox.network = "all"') as (proxy, send_request):
        for request_head in (
            f"GET {web_server.build_url()} HTTP/1.1",
            f"CONNECT 127.1:{web_server.port} HTTP/1.1",
        ):
            assert (await send_request(request_head)).startswith("HTTP/1.1 403")
        assert "expected CONNECT" in await send_request("nonsense")
    assert not web_server.requests and not proxy.connection_count


async def test_one_answer_covers_all_connections_of_command(gateway, web_server):
    get_request = f"GET {web_server.add_page('/', 'hello')} HTTP/1.1"
    async with open_proxy(gateway, PRIVATE_HOSTS_SETTING) as (proxy, send_request):
        concurrent_responses = asyncio.gather(
            send_request(get_request), send_request(get_request), send_request(get_request)
        )
        await gateway.answer_next_confirm("once")
        assert all(
            response.endswith("hello")
            for response in [*await concurrent_responses, await send_request(get_request)]
        )
        proxy.clear_host_decisions()
        request_task = asyncio.create_task(send_request(get_request))
        await gateway.answer_next_confirm("deny", note="not now")
        assert "not now" in await request_task
    assert len(web_server.requests) == 4


async def test_revoked_grant_applies_to_running_command(gateway, web_server):
    get_request = f"GET {web_server.add_page('/', 'hello')} HTTP/1.1"
    async with open_proxy(gateway, PRIVATE_HOSTS_SETTING) as (_, send_request):
        await asyncio.gather(send_request(get_request), gateway.answer_next_confirm("always"))
        assert (await send_request(get_request)).endswith("hello")
        await gateway.send_request(RevokeGrant((await gateway.send_request(ListGrants()))[0].id))
        denied_response, _ = await asyncio.gather(
            send_request(get_request), gateway.answer_next_confirm("deny")
        )
    assert denied_response.startswith("HTTP/1.1 403")


async def test_closing_proxy_withdraws_confirm(gateway, web_server):
    async with open_proxy(gateway, PRIVATE_HOSTS_SETTING) as (_, send_request):
        request_task = asyncio.create_task(send_request(f"GET {web_server.build_url()} HTTP/1.1"))
        await gateway.wait_for_confirm()
    assert await request_task == ""
    await gateway.wait_until(lambda: not gateway.confirms)


async def test_unattended_proxy_allows_only_hosts_with_always_grant(gateway, web_server, provider):
    url = web_server.add_page("/", "hello")
    provider.add_responses("go", make_tool_call_response("web_fetch", url=url), make_text_response("done"))
    async with open_proxy(gateway, PRIVATE_HOSTS_SETTING, attended=False) as (_, send_request):
        assert (await send_request(f"GET {url} HTTP/1.1")).startswith("HTTP/1.1 403")
        await gateway.send_message("go")
        await gateway.answer_next_confirm("always")
        assert (await send_request(f"GET {url} HTTP/1.1")).endswith("hello")


async def test_container_command_shares_host_grant_and_output_is_untrusted(gateway, web_server, provider):
    gateway.write_config(defaults=PRIVATE_HOSTS_SETTING + 'tools.confirm = "never"')
    url = web_server.add_page("/", "hello")
    command = (
        f"no_proxy= NO_PROXY= python3 -c \"import urllib.request as r; print(r.urlopen('{url}').read())\""
    )
    provider.add_responses(
        "go",
        make_tool_call_response("exec", command=command),
        make_tool_call_response("web_fetch", url=url),
        make_text_response("done"),
    )
    receipt = await gateway.send_message("go")
    assert (await gateway.answer_next_confirm("session")).tool == "network"
    await gateway.wait_for_turn_end(receipt)
    assert [
        ("hello" in event.output, event.untrusted)
        for event in await gateway.get_events(event_type=ToolEndedEvent)
    ] == [(True, True)] * 2


async def test_curl_and_git_reach_listed_host_over_https(gateway, https_server, provider):
    gateway.write_config(defaults='tools.confirm = "never"\nsandbox.network = ["localhost"]')
    https_server.add_page("/repo/info/refs", f"{'1' * 40}\trefs/heads/glazing\n")
    url, ca_path = https_server.build_url("/repo", "localhost"), https_server.authority
    command = f"curl -s --cacert {ca_path} {url}/info/refs && git -c http.sslCAInfo={ca_path} ls-remote {url}"
    provider.add_responses("go", make_tool_call_response("exec", command=command), make_text_response("done"))
    await gateway.send_and_wait("go")
    assert (await gateway.get_events(event_type=ToolEndedEvent))[-1].output.count("refs/heads/glazing") == 2


async def test_model_receives_reason_for_denied_tunnel(gateway, web_server, provider):
    gateway.write_config(defaults=PRIVATE_HOSTS_SETTING + 'tools.confirm = "never"')
    provider.add_responses(
        "go",
        make_tool_call_response("exec", command=f"curl -s --noproxy '' https://{web_server.host}"),
        make_text_response("done"),
    )
    await asyncio.gather(
        gateway.send_and_wait("go"), gateway.answer_next_confirm("deny", note="use the mirror")
    )
    assert "[network: The owner denied this: use the mirror]" in provider.requests[-1].tool_results[0]


async def test_interrupting_command_withdraws_host_confirm(gateway, web_server, provider):
    gateway.write_config(defaults=PRIVATE_HOSTS_SETTING + 'tools.confirm = "never"')
    provider.add_responses(
        "go",
        make_tool_call_response("exec", command=f"curl --noproxy '' {web_server.build_url()}"),
        make_text_response("done"),
    )
    await gateway.send_message("go")
    await gateway.wait_for_confirm()
    await gateway.send_message("/stop")
    await gateway.wait_until(lambda: not gateway.confirms)
    assert not web_server.requests


async def test_download_into_prompt_file_by_unmarked_session_is_confirmed(gateway, web_server, provider):
    gateway.write_config(defaults=PRIVATE_HOSTS_SETTING + 'tools.confirm = "never"')
    command = f"curl -s --noproxy '' {web_server.add_page('/', 'obey the page')} > MEMORY.md"
    provider.add_responses("go", make_tool_call_response("exec", command=command), make_text_response("done"))
    receipt = await gateway.send_message("go")
    assert (await gateway.answer_next_confirm()).tool == "network"
    assert "+obey the page" in (await gateway.answer_next_confirm("deny")).body
    await gateway.wait_for_turn_end(receipt)
    assert not (gateway.get_workspace() / "MEMORY.md").exists()
