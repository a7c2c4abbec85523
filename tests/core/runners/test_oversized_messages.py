"""A message that is larger than the context window reaches the model as a file, and is never summarized."""

import re

import pytest

from muntin.core.boxes.inbox_paths import get_message_file_name
from muntin.core.protocol.events import (
    CompactionEvent,
    FileAttachment,
    ToolEndedEvent,
    TurnEndedEvent,
    UserMessageEvent,
)
from muntin.core.protocol.sessions import RemoveSession
from tests.fakes.provider import make_error_response, make_text_response, make_tool_call_response

LONG_MESSAGE = "Review this:\n" + "lorem ipsum\n" * 2500 + "the needle\n" + "lorem ipsum\n" * 2500
MAX_REQUEST_CHARS = 32_000


def find_saved_paths(request):
    return re.findall(r"in the file (\S+message\.txt)", request.text)


def read_saved_message(request):
    if len(request.text) > MAX_REQUEST_CHARS:
        return make_error_response(400, "context length exceeded")
    return make_tool_call_response("read", path=find_saved_paths(request)[0], offset=2502, limit=1)


@pytest.mark.parametrize(
    ("context_window", "defaults"),
    [
        (8000, ""),
        (8000, 'sandbox.workspace_access = "none"'),
        (400_000, 'sandbox.mode = "off"'),
    ],
    ids=["known window", "scratch directory", "provider's error"],
)
async def test_model_reads_oversized_message_from_file(gateway, provider, context_window, defaults):
    gateway.write_config(context_window=context_window, defaults=defaults)
    provider.add_responses("Review this", read_saved_message, make_text_response("reviewed"))

    assert (await gateway.send_and_wait(LONG_MESSAGE)).reply == "reviewed"
    assert "the needle" in (await gateway.get_events(event_type=ToolEndedEvent))[0].output
    assert await gateway.get_events(event_type=CompactionEvent) == []


async def test_oversized_message_stays_a_file_after_compaction_within_its_turn(gateway, provider):
    gateway.write_config(context_window=16_000)
    responses = iter(
        [
            *(
                make_tool_call_response("memory_search", query=query).with_changes(usage=(15_000, 10))
                for query in "abc"
            ),
            make_text_response("reviewed"),
        ]
    )
    provider.add_responses(
        "Review this",
        *[lambda request: next(responses) if request.tool_names else make_text_response("a summary")] * 4,
    )

    assert (await gateway.send_and_wait(LONG_MESSAGE)).reply == "reviewed"
    assert len(await gateway.get_events(event_type=CompactionEvent)) == 2
    assert all(len(request.text) < MAX_REQUEST_CHARS for request in provider.requests)
    assert len(find_saved_paths(provider.requests[-1])) == 1


async def test_messages_that_overflow_only_together_become_files(gateway, provider):
    provider.add_responses(
        "part",
        lambda request: (
            make_error_response(400, "context length exceeded")
            if len(request.text) > MAX_REQUEST_CHARS
            else make_text_response("read")
        ),
    )
    session = await gateway.server.agents.open_main_session()
    async with session.begin_transaction():
        for index in range(4):
            await session.enqueue_message(UserMessageEvent(f"part {index} " + "lorem ipsum " * 1000))

    assert (await gateway.wait_for_event(session.key, TurnEndedEvent)).reply == "read"
    assert await gateway.get_events(event_type=CompactionEvent) == []


async def test_oversized_message_fails_turn_of_session_without_read_tool(gateway, provider):
    gateway.write_config(context_window=8000, defaults='tools.deny = ["read"]')
    assert "cannot read files" in (await gateway.send_and_wait(LONG_MESSAGE)).error

    assert (await gateway.send_and_wait("hello")).outcome == "ok"
    await gateway.send_message("/compact")
    assert not any("lorem" in request.text for request in provider.requests)
    assert not (gateway.get_workspace() / "inbox").exists()


@pytest.mark.parametrize("is_untrusted", [False, True])
async def test_removal_deletes_only_the_sessions_own_message_file(gateway, provider, is_untrusted):
    gateway.write_config(context_window=8000)
    main_session = await gateway.server.agents.open_main_session()
    await main_session.enqueue_message(UserMessageEvent(LONG_MESSAGE, untrusted=is_untrusted))
    await gateway.wait_for_event(main_session.key, TurnEndedEvent)
    (saved_path,) = gateway.get_workspace().rglob("*message.txt")
    other_path = saved_path.with_name(f"{saved_path.name[:8]}-{get_message_file_name('other')}")
    other_path.write_text(LONG_MESSAGE)

    assert await gateway.send_request(RemoveSession("main")) == []
    assert list(gateway.get_workspace().rglob("*message.txt")) == [other_path]


@pytest.mark.parametrize(
    ("sender", "is_message_untrusted", "is_session_marked", "expected_mark"),
    [("owner", True, False, True), ("parent", False, True, True), ("owner", False, True, False)],
    ids=["forwarded", "marked parent", "owner in marked session"],
)
async def test_untrusted_message_file_marks_its_reader(
    gateway, provider, sender, is_message_untrusted, is_session_marked, expected_mark
):
    gateway.write_config(context_window=8000, defaults='sandbox.mode = "off"\ntools.confirm = "never"')
    session = await gateway.server.agents.open_main_session()
    await session.save_info(untrusted=is_session_marked)
    await session.enqueue_message(UserMessageEvent(LONG_MESSAGE, sender, untrusted=is_message_untrusted))
    await gateway.wait_for_event(session.key, TurnEndedEvent)
    (saved_path,) = gateway.get_workspace().rglob("*message.txt")
    await gateway.send_message("/new")
    provider.add_responses(
        "inspect",
        make_tool_call_response("read", path=str(saved_path), limit=1),
        make_tool_call_response("exec", command="grep -r needle inbox"),
    )
    await gateway.send_and_wait("inspect")

    results = await gateway.get_events(event_type=ToolEndedEvent)
    assert [(result.status, result.untrusted) for result in results] == [("ok", expected_mark)] * 2


async def test_oversized_message_with_untrusted_file_is_stored_as_untrusted(gateway):
    gateway.write_config(context_window=8000)
    session = await gateway.server.agents.open_main_session()
    attachment = FileAttachment("note.md", LONG_MESSAGE, untrusted=True)
    await session.enqueue_message(UserMessageEvent("@note.md", files=(attachment,)))
    await gateway.wait_for_event(session.key, TurnEndedEvent)

    (saved_path,) = gateway.get_workspace().rglob("*message.txt")
    assert saved_path.parent == gateway.get_workspace() / "inbox" / "untrusted"
