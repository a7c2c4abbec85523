"""A guest who gets a name, another name, or becomes the owner."""

import pytest

from muntin.core.protocol.channels import SendAs
from muntin.core.protocol.events import NoticeEvent, ToolEndedEvent, UserMessageEvent
from muntin.core.protocol.explain import ExplainSession
from muntin.core.protocol.sessions import RemoveSession
from tests.fakes.provider import StreamBarrier, make_text_response, make_tool_call_response

SENDER = "telegram:2002"
OTHER_SENDER = "telegram:3003"


async def send_as(gateway, text, sender=SENDER):
    receipt = await gateway.send_request(SendAs(text, sender))
    await gateway.wait_for_turn_end(receipt)
    return receipt.session


async def search_memory(gateway, sender=SENDER):
    prompt = f"recall {len(gateway.provider.requests)}"
    gateway.provider.add_responses(
        prompt, make_tool_call_response("memory_search", query="allergic"), make_text_response("done")
    )
    session_key = await send_as(gateway, prompt, sender)
    return (await gateway.get_events(session_key, ToolEndedEvent))[-1].output


async def save_guest_note(gateway):
    gateway.provider.add_responses(
        "my walrus", make_tool_call_response("memory_save", text="allergic to kiwi"), make_text_response("ok")
    )
    await send_as(gateway, "my walrus is called Bo")


async def test_memory_and_history_follow_guest_through_renames(gateway, provider):
    await save_guest_note(gateway)
    for identities in (f'sam = ["{SENDER}"]', f'samuel = ["{SENDER}"]', ""):
        gateway.write_config(f"[identities]\n{identities}")
        assert (await search_memory(gateway)).count("kiwi") == 1
        assert provider.requests[-1].text.count("called Bo") == 1
    assert "kiwi" not in await search_memory(gateway, "telegram:3003")


async def test_memory_of_split_identity_reaches_neither_sender(gateway):
    gateway.write_config(f'[identities]\nsam = ["{SENDER}", "telegram:3003"]')
    await save_guest_note(gateway)
    gateway.write_config()
    assert "kiwi" not in await search_memory(gateway, "telegram:3003")


async def test_sender_who_is_removed_from_name_loses_its_memory(gateway):
    await send_as(gateway, "hello", "telegram:3003")
    gateway.write_config(f'[identities]\nsam = ["{SENDER}", "telegram:3003"]')
    await save_guest_note(gateway)
    gateway.write_config(f'[identities]\nsam = ["{SENDER}"]')
    assert "kiwi" not in await search_memory(gateway, "telegram:3003")
    assert "kiwi" in await search_memory(gateway)


@pytest.mark.parametrize("dm_scope", ["owner", "per-peer", "per-channel-peer"])
async def test_guest_who_becomes_owner_gets_rights_and_keeps_history(gateway, provider, dm_scope):
    gateway.write_config(defaults=f'dm_scope = "{dm_scope}"')
    await save_guest_note(gateway)
    gateway.write_config(f'owner = ["{SENDER}"]', defaults=f'dm_scope = "{dm_scope}"')

    assert "kiwi" in await search_memory(gateway)
    request = provider.requests[-1]
    assert "exec" in request.tool_names and "called Bo" in request.text
    explanation = await gateway.send_request(ExplainSession(SENDER))
    assert {tool.name for tool in explanation.tools if tool.execution_location} == set(request.tool_names)


async def test_notes_that_cannot_be_moved_are_reported_and_block_no_message(gateway, tmp_path):
    await save_guest_note(gateway)
    (gateway.get_workspace() / "memory/untrusted").symlink_to(tmp_path)
    gateway.write_config(f'owner = ["{SENDER}"]')

    assert await send_as(gateway, "hello") == "agent:main:main"
    assert "Cannot move" in gateway.server.event_bus.banners["guests:main"].text
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dm_scope", ["per-peer", "per-account-channel-peer"])
@pytest.mark.parametrize("owner_config", [f'owner = ["{SENDER}"]', ""], ids=["owner", "guest"])
async def test_long_conversation_follows_renames_whole(gateway, provider, dm_scope, owner_config):
    gateway.write_config(owner_config, defaults=f'dm_scope = "{dm_scope}"')
    long_text = f"walrus {'0123456789' * 4000}"
    session_keys = [await send_as(gateway, long_text)]
    for identities in (f'sam = ["{SENDER}"]', f'samuel = ["{SENDER}"]', ""):
        gateway.write_config(
            f"{owner_config}\n[identities]\n{identities}", defaults=f'dm_scope = "{dm_scope}"'
        )
        session_keys.append(await send_as(gateway, f"message {len(session_keys)}"))
        assert provider.requests[-1].text.count(long_text) == 1
    assert len(set(session_keys)) == 3
    assert [provider.requests[-1].text.count(f"message {number}") for number in (1, 2, 3)] == [1, 1, 1]
    notes = await gateway.send_request(RemoveSession(session_keys[0]))
    assert [note.split()[0] for note in notes] == session_keys[1:3]


async def test_turn_that_runs_during_rename_is_transferred_with_its_reply(gateway, provider):
    provider.add_responses("slowly", make_text_response("one walrus", barrier=(barrier := StreamBarrier())))
    await gateway.send_request(SendAs("slowly", SENDER))
    await barrier.wait_until_paused()
    gateway.write_config(f'[identities]\nsam = ["{SENDER}"]')
    await gateway.server.agents.apply_identities("main")
    barrier.resume_stream()

    await gateway.wait_for_event(session_key := "agent:main:telegram:direct:sam", NoticeEvent)
    await send_as(gateway, "and now")
    assert "one walrus" in provider.requests[-1].text
    assert [event.text for event in await gateway.get_events(session_key, UserMessageEvent)] == [
        "slowly",
        "and now",
    ]


@pytest.mark.parametrize(
    "edits",
    [
        [f'samuel = ["{SENDER}"]\nsam = ["{OTHER_SENDER}"]'],
        [f'sam = ["{OTHER_SENDER}"]'],
        [f'samuel = ["{SENDER}"]', f'samuel = ["{SENDER}"]\nsam = ["{OTHER_SENDER}"]'],
        [f'sam = ["{SENDER}"]\npat = ["{OTHER_SENDER}"]', f'pat = ["{SENDER}"]\nsam = ["{OTHER_SENDER}"]'],
        [f'sam = ["{SENDER}", "slack:U4"]', "", f'sam = ["{OTHER_SENDER}"]\nal = ["{SENDER}", "slack:U4"]'],
    ],
    ids=["one edit", "replaced sender", "two edits", "swap", "split"],
)
async def test_reused_name_inherits_no_notes_or_context(gateway, provider, edits):
    gateway.write_config(f'[identities]\nsam = ["{SENDER}"]')
    await save_guest_note(gateway)
    for identities in edits:
        gateway.write_config(f"[identities]\n{identities}")
        assert "kiwi" not in await search_memory(gateway, OTHER_SENDER)
        assert "called Bo" not in provider.requests[-1].text
    assert (await search_memory(gateway)).count("kiwi") == 1
    assert provider.requests[-1].text.count("called Bo") == 1


async def test_guest_who_gets_owners_name_during_turn_inherits_no_context(gateway, provider):
    def write_identities(identities):
        gateway.write_config(
            f'owner = ["{SENDER}"]\n[identities]\n{identities}', defaults='dm_scope = "per-peer"'
        )

    write_identities(f'sam = ["{SENDER}"]')
    provider.add_responses("walrus", make_text_response("one two", barrier=(barrier := StreamBarrier())))
    await gateway.send_request(SendAs("my walrus", SENDER))
    await barrier.wait_until_paused()
    write_identities(f'samuel = ["{SENDER}"]\nsam = ["{OTHER_SENDER}"]')

    await send_as(gateway, "hello", OTHER_SENDER)
    assert "walrus" not in provider.requests[-1].text and "exec" not in provider.requests[-1].tool_names
    await send_as(gateway, "and now")
    assert "walrus" in provider.requests[-1].text and "exec" in provider.requests[-1].tool_names
