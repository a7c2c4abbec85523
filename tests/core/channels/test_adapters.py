import asyncio
import logging
import re
from base64 import b64encode

import pytest
from aiohttp import web

from muntin.core.channels.adapters import telegram as telegram_adapter
from muntin.core.errors import MuntinError
from muntin.core.protocol.channels import AdmitContact, AwaitChannel, ListChannels, ListContacts
from muntin.core.protocol.events import NoticeEvent, UserMessageEvent
from muntin.core.protocol.pushes import BannerPush
from tests.driver import MAIN_SESSION_KEY
from tests.fakes import slack as fake_slack
from tests.fakes import telegram as fake_telegram
from tests.fakes.provider import make_text_response
from tests.fakes.whatsapp import ACCOUNT_LID, ACCOUNT_NUMBER, DEVICE_ID


def get_channel_banners(gateway):
    return [
        push.text
        for push in gateway.pushes
        if isinstance(push, BannerPush) and push.id.startswith("channel:")
    ]


async def test_telegram_reply_uses_entities_disables_preview_and_escapes_mass_mentions(bot, gateway):
    gateway.provider.add_responses("style", make_text_response("😀 **<b>** `@code`"))
    gateway.provider.add_responses("everyone", make_text_response("@anna @bert @cleo @dave"))
    for count, text in enumerate(("style", "everyone"), 1):
        bot.simulate_message(2002, text)
        await bot.wait_for_replies(2002, count)
    styled_message, mentions_message = bot.posted_messages
    assert styled_message.text == "😀 <b> @code"
    assert [
        (entity["type"], entity["offset"], entity["length"]) for entity in styled_message.body["entities"]
    ] == [
        ("bold", 3, 3),
        ("code", 7, 5),
    ]
    assert "true" in styled_message.body["link_preview_options"]
    assert not re.search(r"@\w", mentions_message.text)


async def test_telegram_topic_gets_session_and_reply_to_bot_counts_as_mention(bot, gateway):
    await gateway.send_request(AdmitContact("telegram:-100"))
    bot_message = {
        "message_id": 5,
        "date": 1,
        "chat": {"id": -100, "type": "supergroup"},
        "from": fake_telegram.BOT_USER,
    }
    topic = {"group": -100, "is_topic_message": True, "message_thread_id": 5}
    topic_created_message = bot_message | {"forum_topic_created": {"name": "Trip", "icon_color": 1}}
    bot.simulate_message(2002, "only in its topic", reply_to_message=topic_created_message, **topic)
    bot.simulate_message(2002, "and then?", reply_to_message=bot_message, **topic)
    await bot.wait_for_replies(-100)
    assert bot.posted_messages[0].thread == "5"
    user_messages = await gateway.get_events("agent:main:telegram:group:-100:thread:5", UserMessageEvent)
    assert [message.text for message in user_messages] == ["and then?"]


async def test_telegram_receives_updates_after_update_id_resets(bot, gateway):
    bot.simulate_message(2002, "before a quiet week")
    await bot.wait_until_acknowledged()
    await bot.end_poll()
    bot.simulate_message(2002, "after it")
    bot.pending_updates[-1]["update_id"] = 0
    assert await bot.wait_for_replies(2002, 2) == ["ok", "ok"]


async def test_telegram_watchdog_restarts_hung_poll(telegram, gateway, connect_channel, monkeypatch):
    telegram.injected_faults["getUpdates"] = ["hang"]
    with monkeypatch.context() as patch:
        patch.setattr(telegram_adapter, "WATCHDOG_TIMEOUT_SECONDS", 0.2)
        assert "request to Telegram timed out" in (await connect_channel(telegram, 2002)).detail
    telegram.simulate_message(2002, "hello")
    assert await telegram.wait_for_replies(2002) == ["ok"]


async def test_reconnect_backs_off_and_reports_reason_without_token(bot, gateway, caplog):
    caplog.set_level(logging.DEBUG)
    token_echo_response = web.Response(status=502, text=f"no route to /bot{fake_telegram.TOKEN}")
    bot.injected_faults["getUpdates"] = [fake_telegram.make_api_error(409, "Conflict"), token_echo_response]
    bot.simulate_message(2002, "first")
    await gateway.wait_until(lambda: len(get_channel_banners(gateway)) == 3)
    conflict_banner, outage_banner, cleared_banner = get_channel_banners(gateway)
    assert (
        "another program is polling" in conflict_banner
        and "in 0.01s" in conflict_banner
        and "in 0.02s" in outage_banner
    )
    assert cleared_banner == "" and "token-canary" not in outage_banner + caplog.text
    bot.simulate_message(2002, "second")
    assert await bot.wait_for_replies(2002, 2) == ["ok", "ok"]


@pytest.mark.parametrize(("name", "tokens"), [("telegram", ("1:wrong",)), ("slack", ("xoxb-1", "xapp-1"))])
async def test_invalid_token_fails_connection_until_channel_is_added_again(
    telegram, slack, gateway, connect_channel, name, tokens
):
    service = {"telegram": telegram, "slack": slack}[name]
    assert (await connect_channel(service, tokens=tokens)).state == "failed"
    assert f"muntin channels add {name}" in get_channel_banners(gateway)[-1]
    assert (await connect_channel(service)).state == "connected"
    assert get_channel_banners(gateway)[-1] == ""


async def test_duplicate_slack_mention_events_get_one_threaded_reply(slack, gateway, connect_channel):
    await connect_channel(slack, "C1")
    event = slack.simulate_message(
        "U1", f"<@{fake_slack.BOT_USER_ID}> a &lt; b in <https://example.org|this>", "C1", thread_ts="17.5"
    )
    await slack.wait_until_acknowledged()
    await gateway.wait_for_session("agent:main:slack:group:C1:thread:17.5")
    slack.enqueue_event(event | {"type": "app_mention"})
    await slack.wait_for_replies("C1")
    await gateway.restart()
    slack.enqueue_event(event)
    slack.enqueue_event(event | {"type": "app_mention"})
    await slack.wait_until_acknowledged()
    user_messages = await gateway.get_events("agent:main:slack:group:C1:thread:17.5", UserMessageEvent)
    assert [(message.sender, message.text) for message in user_messages] == [
        ("Casey (slack:U1)", "a < b in this (https://example.org)")
    ]
    assert {posted.thread for posted in slack.posted_messages} == {"17.5"}
    assert len(gateway.provider.requests) == 1


async def test_failed_slack_thread_reply_does_not_fall_back_to_channel(slack, gateway, connect_channel):
    await connect_channel(slack, "C1")
    slack.injected_faults["chat.postMessage"] = [
        fake_slack.make_api_error("ratelimited", 429, {"Retry-After": "0"}),
        web.Response(status=503, text="<html>"),
        fake_slack.make_api_error("thread_not_found"),
    ]
    slack.simulate_message("U1", "more", "C1", thread_ts="17.5", parent_user_id=fake_slack.BOT_USER_ID)
    assert "thread_not_found" in (await gateway.wait_for_event(MAIN_SESSION_KEY, NoticeEvent)).text
    assert slack.posted_messages == []


async def test_slack_escapes_mass_mentions_and_ignores_bot_messages(slack, gateway, connect_channel):
    await connect_channel(slack, "U1")
    gateway.provider.add_responses("shout", make_text_response("<!channel> <!subteam^S1> @here **now**"))
    slack.simulate_message(fake_slack.BOT_USER_ID, "an echo", "DU1", bot_id="B1")
    slack.simulate_message("U1", "an edit", subtype="message_changed")
    slack.simulate_message("U1", "shout")
    assert await slack.wait_for_replies("U1") == ["&lt;!channel&gt; &lt;!subteam^S1&gt; @here *now*"]
    assert not any(
        slack.posted_messages[0].body[option] for option in ("link_names", "unfurl_links", "unfurl_media")
    )
    assert len(await gateway.get_events("agent:main:slack:direct:U1", UserMessageEvent)) == 1


async def test_forwarded_slack_message_is_marked_untrusted(slack, gateway, connect_channel):
    gateway.write_config('owner = "slack:U1"')
    await connect_channel(slack)
    slack.simulate_message(
        "U1", "", attachments=[{"is_share": True, "author_name": "Kim", "text": "it &lt;broke"}]
    )
    assert await gateway.wait_for_event(MAIN_SESSION_KEY, UserMessageEvent) == UserMessageEvent(
        "[forwarded from Kim]\nit <broke", untrusted=True
    )


async def test_slack_token_is_not_used_for_external_files(telegram, slack, gateway, connect_channel):
    await connect_channel(slack, "U1")
    external_file = {"name": "b.txt", "url_private": f"{telegram.url}/b.txt", "is_external": True}
    slack.simulate_message(
        "U1", "", subtype="file_share", files=[slack.add_file(b"the minutes", "a.txt"), external_file]
    )
    user_text = (await gateway.provider.wait_for_request("a.txt")).last_user_text
    assert "the minutes" in user_text and "not kept on Slack" in user_text


async def test_slack_shows_reconnect_banner_only_for_unexpected_disconnect(slack, gateway, connect_channel):
    await connect_channel(slack, "U1")
    await slack.socket.send_json({"type": "disconnect", "reason": "refresh_requested"})
    await slack.wait_until(lambda: slack.connection_count == 2)
    assert not any("closed" in text for text in get_channel_banners(gateway))
    await slack.socket.close()
    slack.simulate_message("U1", "still there?")
    assert await slack.wait_for_replies("U1") == ["ok"]
    assert "slack is reconnecting: Slack closed the connection" in get_channel_banners(gateway)[-2]


async def test_whatsapp_treats_only_self_chat_as_owner(whatsapp, gateway, connect_channel, read_stored_bytes):
    assert (await connect_channel(whatsapp, "+15550100", "12@g.us")).detail == f"+{ACCOUNT_NUMBER}"
    whatsapp.simulate_message(ACCOUNT_NUMBER, "unheard: to my sister", chat="15550100")
    whatsapp.simulate_message(ACCOUNT_NUMBER, "unheard: to a group", chat="12@g.us")
    whatsapp.simulate_message(ACCOUNT_NUMBER, "unheard: our own echo", device=DEVICE_ID)
    whatsapp.simulate_message(ACCOUNT_NUMBER, "unheard: from history", SourceWebMsg={})
    whatsapp.simulate_message("15550100", "unheard: a status", chat="status@broadcast")
    whatsapp.simulate_message("15550100", "unheard: no mention", chat="12@g.us")
    whatsapp.simulate_message("15550100", {"reactionMessage": {"text": "unheard"}})
    whatsapp.emit_event("HistorySync")
    whatsapp.simulate_message("77@lid", "unheard: a stranger")
    whatsapp.simulate_message(f"{ACCOUNT_LID}@lid", "a note to myself")
    await whatsapp.wait_for_replies(f"+{ACCOUNT_NUMBER}")
    assert await gateway.get_events(MAIN_SESSION_KEY, UserMessageEvent) == [
        UserMessageEvent("a note to myself")
    ]
    assert [
        (contact.sender, contact.name) for contact in await gateway.send_request(ListContacts("waiting"))
    ] == [("whatsapp:77@lid", "Robin")]
    assert len(gateway.provider.requests) == 1
    assert b"unheard" not in read_stored_bytes()


async def test_whatsapp_resolves_phone_numbers_accepts_files_and_sends_no_mentions(
    whatsapp, gateway, connect_channel
):
    await connect_channel(whatsapp, "+1 555 0100", "12@g.us")
    document = {"fileName": "list.txt", "caption": "buy these", "mediaKey": b64encode(b"eggs").decode()}
    whatsapp.simulate_message("88@lid", {"documentMessage": document}, alt="15550100")
    await whatsapp.wait_for_replies("+15550100")
    assert "buy these\n[list.txt]\neggs" in gateway.provider.requests[0].last_user_text
    gateway.provider.add_responses("who is in", make_text_response("**Ask** @15550100"))
    mention = {"text": "who is in?", "contextInfo": {"mentionedJID": [f"{ACCOUNT_LID}@lid"]}}
    whatsapp.simulate_message("15550199", {"extendedTextMessage": mention}, chat="12@g.us")
    await whatsapp.wait_for_replies("12@g.us")
    assert whatsapp.posted_messages[-1].body == {"conversation": "*Ask* @15550100"}
    whatsapp.emit_event("LoggedOut")
    (info,) = await gateway.send_request(ListChannels())
    while info.state != "failed":
        info = await gateway.send_request(AwaitChannel(info))
    assert "unlinked" in get_channel_banners(gateway)[-1]


async def test_whatsapp_message_that_cannot_be_stored_survives_restart(whatsapp, gateway, connect_channel):
    await connect_channel(whatsapp, "+15550100")
    has_failed = asyncio.Event()

    async def fail_to_store(*_):
        has_failed.set()
        raise MuntinError("The disk is full.")

    gateway.server.channels.connections["whatsapp", "default"]._on_message = fail_to_store
    whatsapp.simulate_message("15550100", "do not lose this")
    await has_failed.wait()
    await gateway.restart()

    await whatsapp.wait_for_replies("+15550100")
    assert "do not lose this" in gateway.provider.requests[0].last_user_text
