"""Typing, completing and sending."""

import pytest

from muntin.core.errors import MuntinError
from muntin.core.paths import write_private_file
from muntin.core.protocol.events import UserMessageEvent
from muntin.core.protocol.pushes import SessionRemovedPush
from muntin.tui.state.draft import TextDraft
from muntin.tui.state.keymap import KeyMap, KeyPress
from tests.fakes.provider import make_text_response
from tests.tui.screen_driver import LEADER, MAIN_SESSION_KEY, FakeGateway, make_session_info, open_screen

pytestmark = pytest.mark.usefixtures("isolated_env")


@pytest.mark.parametrize(
    ("initial", "keys", "expected"),
    [
        ("one two|", "ctrl+w", "one |"),
        ("one two|", "ctrl+w ctrl+a ctrl+y", "two|one "),
        ("one| two", "ctrl+u", "|"),
        ("a\nb|c", "ctrl+u ctrl+u", "a|"),
        ("a|b\nc", "ctrl+k ctrl+k", "a|c"),
        ("|one  two", "ctrl+right ctrl+right ctrl+left", "one  |two"),
        ("a👩‍👩‍👧|", "backspace", "a|"),
        ("|e\u0301漢", "right delete", "e\u0301|"),
        ("🇫🇷🇩🇪|", "left", "🇫🇷|🇩🇪"),
        ("|👍🏽x", "delete", "|x"),
        ("a\u1112\u1161\u11ab|", "backspace", "a|"),
        ("|", "backspace delete left right ctrl+w ctrl+k ctrl+u", "|"),
    ],
)
def test_readline_keys_edit_draft_and_move_cursor(initial, keys, expected):
    draft = TextDraft(initial.replace("|", ""), initial.index("|"))
    for key_name in keys.split():
        draft = KeyPress(key_name, command_id=KeyMap().global_bindings[key_name]).edit_draft(draft)
    assert f"{draft.text[: draft.cursor]}|{draft.text[draft.cursor :]}" == expected


async def test_composer_queues_messages_until_gateway_connects(home):
    gateway = FakeGateway()
    gateway.accepting_connections.clear()
    async with open_screen(home, gateway, wait_for_attach=False) as screen:
        await screen.press_keys(*"first", "enter", *"second", "enter", *"third", LEADER, "z")
        await screen.wait_for_text("Waiting to send: first", "❯ third")
        gateway.accepting_connections.set()
        await screen.wait_for_text_absent("Waiting to send")
        await screen.wait_until(lambda: len(gateway.get_requests("SendMessage")) == 2)
        assert gateway.get_requests("SendMessage") == [
            {"text": text, "session": MAIN_SESSION_KEY} for text in ("first", "second")
        ]
        assert screen.draft == "third"


async def test_rejected_message_is_prepended_to_draft(home):
    async with open_screen(home, FakeGateway(SendMessage=MuntinError("The disk is full."))) as screen:
        await screen.press_keys(*"hello", "enter", *"more")
        await screen.wait_for_text("The disk is full.")
        assert screen.draft == "hello\nmore"


async def test_message_interrupted_by_disconnect_is_restored_and_not_resent(home):
    gateway = FakeGateway(SendMessage=lambda **_: gateway.disconnect_client())
    async with open_screen(home, gateway) as screen:
        await screen.submit_text("hello")
        await screen.wait_for_text("may or may not have arrived")
        await screen.wait_until(
            lambda: (
                len(gateway.get_requests("AttachClient")) == 2 and gateway.watched_keys == {MAIN_SESSION_KEY}
            )
        )
        assert (screen.draft, len(gateway.get_requests("SendMessage"))) == ("hello", 1)


async def test_unsent_text_is_printed_to_stderr_on_exit(home, capsys):
    gateway = FakeGateway()
    gateway.accepting_connections.clear()
    async with open_screen(home, gateway, wait_for_attach=False) as screen:
        await screen.press_keys(*"sent", "enter", *"typed")
    gateway.accepting_connections.set()
    screen.app.composer.print_unsaved_drafts()
    assert capsys.readouterr().err == "Not sent:\nsent\nNot sent:\ntyped\n"


async def test_large_paste_is_sanitized_and_not_submitted(home):
    gateway = FakeGateway()
    async with open_screen(home, gateway) as screen:
        await screen.paste_text("/detach\r\n\x1b[2J\tindented\r" + "word " * 200_000 + "end")
        assert screen.draft.startswith("/detach\n\tindented\nword") and screen.draft.endswith("word end")
        assert "❯ [pasted 3 lines]" in screen.text
        assert not gateway.get_requests("SendMessage") and screen.app.is_running


async def test_each_pane_has_separate_draft_and_sends_to_its_session(home):
    gateway = FakeGateway(child := make_session_info("scan"))
    async with open_screen(home, gateway) as screen:
        await screen.press_keys(*"for main", LEADER, "1", *"go left", "enter")
        await screen.wait_for_text("scan ❯")
        await screen.wait_until(lambda: gateway.get_requests("SendMessage"))
        assert gateway.get_requests("SendMessage") == [{"text": "go left", "session": child.key}]
        await screen.press_keys("tab")
        await screen.wait_for_text("main ❯ for main")


async def test_draft_of_removed_session_moves_to_main_pane(home):
    gateway = FakeGateway(child := make_session_info("scan"))
    async with open_screen(home, gateway) as screen:
        await screen.press_keys("tab", *"half a thought")
        gateway.push_frames(SessionRemovedPush(child.key))
        await screen.wait_for_text("main ❯ half a thought")


async def test_input_history_and_draft_persist_across_detach(gateway):
    gateway.provider.add_responses("hello", make_text_response("Hi there."))
    async with open_screen(gateway.home) as screen:
        await screen.submit_text("hello")
        await screen.wait_for_text("Hi there.")
        await screen.type_text("unfinished")
    async with open_screen(gateway.home) as screen:
        await screen.wait_for_text("Hi there.", "❯ unfinished")
        await screen.press_keys("up")
        assert screen.draft == "hello"
        await screen.press_keys("down", "ctrl+c")
        assert screen.draft == ""
        await screen.press_keys("ctrl+y")
        assert screen.draft == "unfinished"


async def test_tab_completes_commands_skills_arguments_and_files(gateway):
    write_private_file(gateway.get_workspace() / "notes" / "plan.md", "")
    write_private_file(gateway.get_workspace() / "skills" / "triage" / "SKILL.md", "Sort the inbox.")
    async with open_screen(gateway.home) as screen:
        await screen.type_text("/tri")
        await screen.wait_for_text("/triage")
        await screen.press_keys("tab")
        assert screen.draft == "/triage "
        await screen.press_keys("ctrl+u", *"/thi", "tab", *"hi", "tab", "enter")
        await screen.wait_for_text("thinking high")
        await screen.type_text("/model ")
        await screen.wait_for_text("lab/small")
        await screen.press_keys("ctrl+u", *"read @no")
        await screen.wait_for_text("notes/")
        await screen.press_keys("tab")
        await screen.wait_for_text("plan.md")
        await screen.press_keys("tab", "enter")
        assert (
            await gateway.wait_for_event(MAIN_SESSION_KEY, UserMessageEvent)
        ).text == "read @notes/plan.md"
