import re
import subprocess
import sys

import pytest

from muntin.core.channels import contacts, inbound
from muntin.core.channels.handled_message_store import HandledMessageStore
from muntin.core.errors import MuntinError, UsageError
from muntin.core.protocol.channels import AdmitContact, BlockContact, ListContacts, SendAs
from muntin.core.protocol.events import ToolEndedEvent, UserMessageEvent
from muntin.core.protocol.pushes import BannerPush
from muntin.core.protocol.sessions import FindSession
from muntin.core.storage.database import StorageError
from muntin.core.storage.inbox_store import IDEMPOTENCY_TTL_SECONDS
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.images import make_image_bytes
from tests.fakes.provider import StreamBarrier, make_text_response, make_tool_call_response

GUEST_SESSION_KEY = "agent:main:telegram:direct:2002"
PNG = make_image_bytes()


def get_banner_text(gateway, banner_id):
    return [push.text for push in gateway.pushes if isinstance(push, BannerPush) and push.id == banner_id][-1]


async def test_unknown_sender_gets_no_reply_or_model_call_and_text_is_not_stored(
    telegram, gateway, connect_channel, read_stored_bytes
):
    for sender_id in range(5000, 5020):
        telegram.simulate_message(sender_id, "old news from a stranger", name="Mal\x1b[2J\nlory\ud83d")
    await connect_channel(telegram)
    await telegram.wait_until_acknowledged()
    await gateway.restart()
    pending_contacts = await gateway.send_request(ListContacts("waiting"))
    assert [(contact.sender, contact.name) for contact in pending_contacts] == [
        (f"telegram:{peer_id}", "Mal[2J lory") for peer_id in range(5000, 5020)
    ]
    assert "20 strangers wait" in gateway.server.event_bus.banners["requests"].text
    assert telegram.posted_messages == gateway.provider.requests == []
    assert b"old news" not in read_stored_bytes()


async def test_owner_can_admit_and_block_sender(bot, gateway):
    bot.simulate_message(4004, "knock")
    await bot.wait_until_acknowledged()
    assert "telegram:4004 · direct · Someone" in (await gateway.send_message("/requests")).output
    await gateway.send_message("/admit Telegram: 4004")
    assert get_banner_text(gateway, "requests") == ""
    bot.simulate_message(4004, "hello")
    assert await bot.wait_for_replies(4004) == ["ok"]
    await gateway.send_request(BlockContact("telegram:4004"))
    bot.simulate_message(4004, "again")
    await bot.wait_until_acknowledged()
    assert [request.last_user_text.count("hello") for request in gateway.provider.requests] == [1]
    assert await gateway.send_request(ListContacts("waiting")) == []
    with pytest.raises(MuntinError, match="is you"):
        await gateway.send_request(BlockContact("telegram:1001"))


async def test_access_requests_over_limit_evict_oldest(bot, gateway, monkeypatch):
    monkeypatch.setattr(contacts, "MAX_PENDING_REQUESTS", 2)
    for sender_id in (1, 2, 3):
        bot.simulate_message(sender_id, "hi")
    await bot.wait_until_acknowledged()
    senders = [contact.sender for contact in await gateway.send_request(ListContacts())]
    assert senders == ["telegram:2002", "telegram:3003", "telegram:2", "telegram:3"]


async def test_admission_applies_to_one_account(bot, slack, gateway, connect_channel):
    await connect_channel(slack, account="office")
    await gateway.send_request(AdmitContact("slack:U1", "home"))
    slack.simulate_message("U1", "hello")
    await slack.wait_until_acknowledged()
    assert [contact.account for contact in await gateway.send_request(ListContacts("waiting"))] == ["office"]
    with pytest.raises(UsageError, match="home, office"):
        await gateway.send_request(AdmitContact("slack:U1"))


async def test_group_message_requires_admission_and_mention(bot, gateway):
    bot.simulate_message(1001, "just chatting", group=-100)
    await bot.wait_until_acknowledged()
    assert await gateway.send_request(ListContacts("waiting")) == []
    bot.simulate_message(1001, "@helper_bot too early", group=-100)
    await bot.wait_until_acknowledged()
    assert (await gateway.send_request(AdmitContact("telegram:-100"))).name == "Family"
    await gateway.send_request(BlockContact("telegram:6666"))
    bot.simulate_message(7777, "not for @helper_bot_fan", group=-100)
    bot.simulate_message(6666, "@helper_bot from someone blocked", group=-100)
    bot.simulate_message(7777, "@Helper_Bot dinner?", group=-100, name="Kim")
    assert await bot.wait_for_replies(-100) == ["ok"]
    user_messages = await gateway.get_events("agent:main:telegram:group:-100", UserMessageEvent)
    assert [(message.sender, message.text) for message in user_messages] == [
        ("Kim (telegram:7777)", "dinner?")
    ]


async def test_only_owner_uses_main_session(bot, gateway):
    (gateway.get_workspace() / "USER.md").write_text("owner-profile")
    for sender in (1001, 2002, 3003):
        bot.simulate_message(sender, f"secret-{sender}")
        await bot.wait_for_replies(sender)
    for request, sender in zip(gateway.provider.requests, (1001, 2002, 3003), strict=True):
        assert request.text.count("secret-") == 1
        assert ("owner-profile" in request.text) == ("exec" in request.tool_names) == (sender == 1001)
    assert [message.text for message in await gateway.get_events(MAIN_SESSION_KEY, UserMessageEvent)] == [
        "secret-1001"
    ]


async def test_guest_message_restricts_shared_main_to_guest_permissions_until_new(gateway):
    gateway.write_config(defaults='dm_scope = "main"')
    await gateway.send_and_wait("before")
    (gateway.get_workspace() / "USER.md").write_text("owner-profile")
    await gateway.wait_for_turn_end(await gateway.send_request(SendAs("from a guest", "telegram:2002")))
    await gateway.send_and_wait("after")
    await gateway.send_message("/new")
    await gateway.send_and_wait("afresh")
    permissions = [
        ("exec" in request.tool_names, "owner-profile" in request.text)
        for request in gateway.provider.requests
    ]
    assert permissions == [(True, False), (False, False), (False, False), (True, True)]


async def test_session_of_another_guest_never_gets_owner_permissions(gateway):
    gateway.write_config(defaults='dm_scope = "per-peer"')
    guest_receipt = await gateway.send_request(SendAs("as a guest", "signal:2002"))
    await gateway.wait_for_turn_end(guest_receipt)
    gateway.write_config('owner = "telegram:2002"', defaults='dm_scope = "per-peer"')
    owner_receipt = await gateway.send_request(SendAs("as the owner", "telegram:2002"))
    await gateway.wait_for_turn_end(owner_receipt)
    assert guest_receipt.session == owner_receipt.session
    assert "exec" not in gateway.provider.requests[-1].tool_names


async def test_slash_commands_run_only_in_owner_direct_chat(bot, gateway):
    await gateway.send_request(AdmitContact("telegram:-100"))
    bot.simulate_message(2002, "/think high")
    bot.simulate_message(1001, "/think@helper_bot high", group=-100)
    bot.simulate_message(
        1001, "/think high", forward_origin={"type": "hidden_user", "date": 1, "sender_user_name": "X"}
    )
    for chat_id in (2002, -100, 1001):
        assert await bot.wait_for_replies(chat_id) == ["ok"]
    assert {info.thinking for info in gateway.sessions.values()} == {"off"}
    assert gateway.sessions[MAIN_SESSION_KEY].untrusted
    command = bot.simulate_message(1001, "/think high")
    bot.enqueue_update(command)
    bot.simulate_message(1001, "/thnik")
    bot.simulate_message(1001, "/start")
    _, success_reply, error_reply, help_reply = await bot.wait_for_replies(1001, 4)
    assert (success_reply, error_reply) == (
        "Thinking is now high.",
        "There is no command /thnik. Did you mean /think?",
    )
    assert "/allow ID" in help_reply


async def test_command_interrupted_by_restart_is_reported_and_not_rerun(bot, gateway, monkeypatch):
    monkeypatch.setattr(inbound, "MAX_COMMAND_WAIT_SECONDS", 0)
    barrier = StreamBarrier()
    gateway.provider.add_responses("User: hello", make_text_response("a summary", barrier=barrier))
    await gateway.send_and_wait("hello")
    command = bot.simulate_message(1001, "/compact")
    await barrier.wait_until_paused()
    bot.simulate_message(1001, "/think")
    assert await bot.wait_for_replies(1001) == ["Thinking is off."]
    await gateway.restart()
    bot.enqueue_update(command)
    bot.simulate_message(1001, "/model")
    await bot.wait_until(lambda: "The model is lab/small." in bot.get_posted_texts(1001))
    assert sum("stopped while /compact ran" in text for text in bot.get_posted_texts(1001)) == 1
    assert len(gateway.provider.requests) == 2


async def test_expired_message_ids_are_pruned(clock, bot, gateway):
    for count in (1, 2):
        clock.advance_time(IDEMPOTENCY_TTL_SECONDS + 1)
        bot.simulate_message(2002, "hello")
        await bot.wait_for_replies(2002, count)
        await bot.wait_until_acknowledged()
    box_database = (await gateway.server.agents.get_agent()).box.db
    assert len(await box_database.fetch_all("SELECT * FROM received")) == 1
    assert len(await gateway.server.db.fetch_all("SELECT * FROM handled")) == 1


async def test_owner_can_answer_confirm_from_chat_and_guest_cannot(bot, gateway):
    gateway.write_config(
        f'owner = "telegram:1001"\nchannels.telegram.base_url = "{bot.url}"',
        defaults='tools.confirm = "always"',
    )
    gateway.provider.add_responses(
        "note it", make_tool_call_response("memory_save", text="``` milk\u202e"), make_text_response("Noted.")
    )
    bot.simulate_message(1001, "note it")
    confirm = await gateway.wait_for_confirm()
    (confirm_text,) = await bot.wait_for_replies(1001)
    assert "``` milk<U+202E>" in confirm_text and f"/allow {confirm.id}" in confirm_text
    bot.simulate_message(2002, f"/allow {confirm.id}")
    assert await bot.wait_for_replies(2002) == ["ok"]
    bot.simulate_message(1001, "/approvals")
    assert await bot.wait_for_replies(1001, 2) == [confirm_text, confirm_text]
    bot.simulate_message(1001, f"/allow {confirm.id}")
    assert set((await bot.wait_for_replies(1001, 4))[2:]) == {"Allowed.", "Noted."}
    bot.simulate_message(1001, f"/deny {confirm.id}")
    assert "No confirm" in (await bot.wait_for_replies(1001, 5))[-1]


async def test_owner_can_answer_question_from_chat(bot, gateway):
    question = make_tool_call_response("ask_user", question="Which one?", options=["Tea", "Coffee"])
    gateway.provider.add_responses("order", question, make_text_response("Ordered."))
    bot.simulate_message(1001, "order")
    confirm = await gateway.wait_for_confirm()
    (question_text,) = await bot.wait_for_replies(1001)
    assert "2. Coffee" in question_text and f"/answer {confirm.id}" in question_text
    bot.simulate_message(1001, f"/answer {confirm.id} 2")
    assert set((await bot.wait_for_replies(1001, 3))[1:]) == {"Answered.", "Ordered."}
    assert "The owner answered: Coffee" in gateway.provider.requests[-1].text


async def test_guest_confirm_is_not_sent_to_any_chat(bot, gateway):
    gateway.write_config(f'channels.telegram.base_url = "{bot.url}"', defaults='tools.confirm = "always"')
    gateway.provider.add_responses(
        "note it", make_tool_call_response("memory_save", text="milk"), make_text_response("Noted.")
    )
    bot.simulate_message(2002, "note it")
    await gateway.answer_next_confirm()
    assert await bot.wait_for_replies(2002) == ["Noted."]


async def test_send_as_needs_no_channel_and_treats_guest_slash_command_as_text(gateway):
    gateway.write_config('owner = "telegram:1001"')
    guest_receipt = await gateway.send_request(SendAs("/think high", "WhatsApp:+1 555-0100"))
    assert (guest_receipt.session, (await gateway.wait_for_turn_end(guest_receipt)).reply) == (
        "agent:main:whatsapp:direct:+15550100",
        "ok",
    )
    owner_receipt = await gateway.send_request(SendAs("/think high", "telegram:1001"))
    assert (owner_receipt.session, owner_receipt.output) == (MAIN_SESSION_KEY, "Thinking is now high.")
    assert await gateway.send_request(ListContacts()) == []
    for text, sender in (("hi", "2002"), ("hi", "telegram:"), (" ", "telegram:2002")):
        with pytest.raises(UsageError):
            await gateway.send_request(SendAs(text, sender))


async def test_guest_over_limit_is_notified_once_and_messages_are_dropped(bot, gateway, monkeypatch):
    monkeypatch.setattr(inbound, "GUEST_MIN_INTERVAL_SECONDS", 3600)
    barrier = StreamBarrier()
    gateway.provider.add_responses("spam", make_text_response("two words", barrier=barrier))
    for index in range(inbound.GUEST_BURST_SIZE + 5):
        bot.simulate_message(2002, f"spam {index}")
    bot.simulate_message(3003, "x" * (inbound.MAX_GUEST_CHARS + 1))
    await bot.wait_until_acknowledged()
    assert ["too many" in text for text in await bot.wait_for_replies(2002)] == [True]
    assert "100,000 characters" in (await bot.wait_for_replies(3003))[0]
    barrier.resume_stream()
    await gateway.wait_for_event(GUEST_SESSION_KEY, UserMessageEvent, count=inbound.GUEST_BURST_SIZE)
    await gateway.wait_for_session(GUEST_SESSION_KEY, "idle")
    assert len(await gateway.get_events(GUEST_SESSION_KEY, UserMessageEvent)) == inbound.GUEST_BURST_SIZE


async def test_guest_cannot_fill_inbox_of_blocked_session(bot, gateway, monkeypatch):
    monkeypatch.setattr(inbound, "MAX_PENDING_MESSAGES", 2)
    barrier = StreamBarrier()
    gateway.provider.add_responses("first", make_text_response("two words", barrier=barrier))
    bot.simulate_message(2002, "first")
    await barrier.wait_until_paused()
    for text in ("second", "third", "fourth"):
        bot.simulate_message(2002, text)
    assert "too many" in (await bot.wait_for_replies(2002))[0]
    assert (await gateway.send_request(FindSession(GUEST_SESSION_KEY))).queued == ("second", "third")


async def test_photos_and_files_reach_session(bot, gateway):
    bot.simulate_message(1001, caption="look", photo=[bot.add_file(b"thumbnail"), bot.add_file(PNG)])
    await bot.wait_for_replies(1001)
    bot.simulate_message(1001, document=bot.add_file(b"%PDF\0", file_name="../../my report.pdf"))
    await bot.wait_for_replies(1001, 2)
    photo, document = await gateway.get_events(MAIN_SESSION_KEY, UserMessageEvent)
    (saved_path,) = (gateway.get_workspace() / "inbox").iterdir()
    assert (photo.text, gateway.provider.requests[0].messages[0].image_count) == ("look\n[photo.jpg]", 1)
    assert (document.text, saved_path.read_bytes()) == (f"[attached: {saved_path}]", b"%PDF\0")


@pytest.mark.parametrize(
    ("data", "file_metadata", "expected_text"),
    [
        (b"eggs, milk", {}, "eggs, milk"),
        (b"\0binary", {}, "only pictures and short text files"),
        (b"small", {"file_size": 21 << 20}, "over 20 MB"),
        (b"gone", {"file_id": "other"}, "is not here"),
    ],
)
async def test_guest_file_is_inlined_or_rejected_with_reason(
    bot, gateway, data, file_metadata, expected_text
):
    bot.simulate_message(2002, document=bot.add_file(data, **file_metadata))
    assert expected_text in (await gateway.provider.wait_for_request("file")).last_user_text
    assert not (gateway.get_workspace() / "inbox").exists()


async def test_guest_file_is_saved_to_scratch_directory_when_read_is_allowed(bot, gateway):
    gateway.write_config(f'channels.telegram.base_url = "{bot.url}"', defaults='guests.tools.allow = "read"')
    gateway.provider.add_responses(
        "attached",
        lambda request: make_tool_call_response(
            "read", path=re.search(r"/scratch/.*txt", request.last_user_text)[0]
        ),
    )
    bot.simulate_message(2002, document=bot.add_file(b"eggs, milk", file_name="list.txt"))
    await bot.wait_until_acknowledged()
    assert "eggs, milk" in (await gateway.wait_for_event(GUEST_SESSION_KEY, ToolEndedEvent)).output


async def test_guest_file_in_shared_main_is_inlined_and_not_saved(bot, gateway):
    settings = 'guests.tools.allow = "read"\ndm_scope = "main"'
    gateway.write_config(f'channels.telegram.base_url = "{bot.url}"', defaults=settings)
    for sender in (2002, 3003):
        bot.simulate_message(sender, document=bot.add_file(b"eggs", file_name="list.txt"))
        await bot.wait_for_replies(sender)
    assert [message.text for message in await gateway.get_events(MAIN_SESSION_KEY, UserMessageEvent)] == [
        "[list.txt]\neggs"
    ] * 2


async def test_attachment_is_not_written_through_symlink_outside_workspace(bot, gateway, tmp_path):
    await gateway.send_and_wait("hello")
    (gateway.get_workspace() / "inbox").symlink_to(tmp_path)
    bot.simulate_message(1001, document=bot.add_file(b"\0"))
    assert "leads out" in (await gateway.provider.wait_for_request("file")).last_user_text
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("failing_class", "method_name"),
    [(inbound.InboundMessageHandler, "_open_session"), (HandledMessageStore, "mark_handled")],
)
async def test_message_is_not_acknowledged_when_storage_fails(
    bot, gateway, monkeypatch, failing_class, method_name
):
    async def raise_disk_full(*arguments):
        monkeypatch.setattr(failing_class, method_name, original_method)
        raise StorageError("The disk is full.")

    original_method = getattr(failing_class, method_name)
    monkeypatch.setattr(failing_class, method_name, raise_disk_full)
    bot.simulate_message(2002, "mine")
    bot.simulate_message(3003, "the next")
    await bot.wait_until_acknowledged()
    assert await bot.wait_for_replies(2002) == await bot.wait_for_replies(3003) == ["ok"]
    assert len(await gateway.get_events(GUEST_SESSION_KEY, UserMessageEvent)) == 1


async def test_crash_at_each_delivery_step_yields_one_turn_and_one_reply(
    telegram, stopped_gateway, connect_channel
):
    stopped_gateway.use_subprocess = True
    gateway = await stopped_gateway.start()
    await connect_channel(telegram, 2002)

    async def crash_during_method(method, **message):
        telegram.injected_faults[method] = ["hang"]
        telegram.simulate_message(2002, **message)
        await telegram.wait_until(lambda: not telegram.injected_faults[method])
        await gateway.kill_and_restart()

    await crash_during_method("getFile", caption="before it is stored", document=telegram.add_file(b"text"))
    await telegram.wait_for_replies(2002, 1)
    await crash_during_method("sendMessage", text="before the reply is sent")
    await telegram.wait_for_replies(2002, 2)
    barrier = StreamBarrier()
    gateway.provider.add_responses("before it is acknowledged", make_text_response("ok", barrier=barrier))
    await crash_during_method("getUpdates", text="before it is acknowledged")
    await telegram.wait_until_acknowledged()
    await barrier.wait_until_paused()
    await gateway.kill_and_restart()  # a second kill, in the middle of the turn
    barrier.resume_stream()
    await telegram.wait_for_replies(2002, 3)
    gateway.provider.add_responses("last", make_text_response("The end."))
    telegram.simulate_message(2002, "last")
    assert await telegram.wait_for_replies(2002, 4) == ["ok", "ok", "ok", "The end."]
    assert len(await gateway.get_events(GUEST_SESSION_KEY, UserMessageEvent)) == 4


def test_channel_libraries_are_not_imported_without_configured_channel():
    import_script = (
        "from muntin.core.gateway.handlers.registry import load_handlers; load_handlers(); "
        "import muntin.core.channels.inbound"
    )
    result = subprocess.run(
        [sys.executable, "-c", f"{import_script}, sys; print(*sys.modules)"], capture_output=True, check=True
    )
    assert not {b"telegram", b"slack_sdk", b"aiohttp", b"neonize", b"markdown_it"} & set(
        result.stdout.split()
    )
