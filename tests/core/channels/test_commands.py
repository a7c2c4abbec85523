"""`muntin channels` and `muntin route`, through the installed command."""

import asyncio
from subprocess import PIPE

import pytest

from muntin.core.errors import MuntinError
from muntin.core.protocol.channels import AddChannel, AwaitChannel, ListChannels, RemoveChannel, ResolveRoute
from muntin.core.protocol.events import UserMessageEvent
from tests.driver import MAIN_SESSION_KEY, MUNTIN_EXECUTABLE
from tests.fakes.telegram import TOKEN


async def test_channels_cli_adds_bot_admits_owner_and_removes_bot(telegram, gateway, read_stored_bytes):
    add_arguments = ("channels", "add", "Telegram", "--base-url", telegram.url)
    assert "as @helper_bot" in (await gateway.run_cli(*add_arguments, input=f" {TOKEN}\r\n")).stdout
    assert TOKEN not in gateway.home.config_file.read_text()
    telegram.simulate_message(1001, "hello?", name="Ada")
    await telegram.wait_until_acknowledged()
    (request,) = (await gateway.run_cli("channels", "requests", "--json")).json
    assert (request["sender"], request["name"]) == ("telegram:1001", "Ada")
    await gateway.run_cli("channels", "admit", "telegram:1001", "--owner")
    telegram.simulate_message(1001, "hello")
    await telegram.wait_for_replies(1001)
    assert await gateway.get_events(MAIN_SESSION_KEY, UserMessageEvent) == [UserMessageEvent("hello")]
    assert "Blocked telegram:5" in (await gateway.run_cli("channels", "block", "telegram:5")).stdout
    assert "connected" in (await gateway.run_cli("channels", "list")).stdout
    assert (await gateway.run_cli("channels", "rm", "telegram", input="n\n")).returncode == 1
    await gateway.run_cli("channels", "rm", "telegram", "--yes")
    assert await gateway.send_request(ListChannels()) == []
    assert TOKEN.encode() not in read_stored_bytes()


async def test_channels_add_whatsapp_shows_qr_code(whatsapp, gateway):
    whatsapp.is_linked = False
    process = await asyncio.create_subprocess_exec(
        MUNTIN_EXECUTABLE, "channels", "add", "whatsapp", stdout=PIPE, stderr=PIPE
    )
    await process.stderr.readuntil("▄".encode())
    whatsapp.emit_event("Connected")
    assert (await process.communicate())[0] == b"Connected to whatsapp as +15550001.\n"


async def test_accounts_follow_add_remove_and_config_changes(slack, gateway, connect_channel):
    await connect_channel(slack, account="Home")
    await connect_channel(slack, account="office")
    with pytest.raises(MuntinError, match="home, office"):
        await gateway.send_request(RemoveChannel("slack"))
    await gateway.send_request(RemoveChannel("slack", "home"))
    assert [
        (channel_info.account, channel_info.state)
        for channel_info in await gateway.send_request(ListChannels())
    ] == [("office", "connected")]
    gateway.write_config("[channels.telegram]")
    (info,) = await gateway.send_request(ListChannels())
    if info.state == "connecting":
        info = await gateway.send_request(AwaitChannel(info))
    assert (info.channel, info.detail) == ("telegram", "it has no bot token")


@pytest.mark.parametrize(
    "request_",
    [
        AddChannel("discord", ("token",)),
        AddChannel("slack", ("only one",)),
        AddChannel("telegram", ("",)),
        AddChannel("telegram", (TOKEN,), account="../up"),
        AddChannel("telegram", (TOKEN,), base_url="nowhere"),
    ],
)
async def test_add_channel_with_invalid_account_changes_nothing(gateway, read_stored_bytes, request_):
    original_config = gateway.home.config_file.read_text()
    with pytest.raises(MuntinError):
        await gateway.send_request(request_)
    assert gateway.home.config_file.read_text() == original_config
    assert TOKEN.encode() not in read_stored_bytes()


async def test_route_command_reports_agent_and_matching_rule(gateway):
    gateway.write_config('[agents.main]\n[agents.work]\n[[routes]]\nagent = "work"\npeer = "C1"')
    result = await gateway.run_cli(
        "route", "--channel", "Slack", "--peer", "17.5", "--parent", "c1", "--json"
    )
    session_key = "agent:work:slack:group:C1:thread:17.5"
    assert result.json == {
        "agent": "work",
        "session": session_key,
        "matched_by": "parent",
        "rule": 1,
        "guest": True,
    }
    assert (await gateway.send_request(ResolveRoute("whatsapp", "1 555-0100"))).matched_by == "default"
    failed_result = await gateway.run_cli("route", "--channel", "slak", "--peer", "U1")
    assert (failed_result.returncode, "Did you mean slack?" in failed_result.stderr) == (2, True)
