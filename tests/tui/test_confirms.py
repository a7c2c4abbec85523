"""Only a deliberate key press answers a confirm."""

import pytest
from textual import events

from muntin.core.protocol.events import ToolEndedEvent
from muntin.core.protocol.pushes import ConfirmClosedPush, ConfirmOpenedPush
from muntin.core.protocol.views import GrantOption
from tests.fakes.provider import make_text_response, make_tool_call_response
from tests.tui.screen_driver import LEADER, FakeGateway, make_confirm, make_session_info, open_screen

pytestmark = pytest.mark.usefixtures("isolated_env")

CHILD_SESSION = make_session_info("research", "waiting")
PENDING_CONFIRM = make_confirm(
    CHILD_SESSION, grant_options=(GrantOption("prefix", "any command that starts with: rm"),)
)


async def focus_confirm_card(screen):
    await screen.press_keys(LEADER, "a")
    await screen.wait_for_text("Esc later")


async def collect_confirm_answers(screen, gateway):
    """Return every confirm answer so far. A message sent afterward proves that none is still in flight."""
    await screen.press_keys("escape", "ctrl+c", "ctrl+j", "x", "enter")
    await screen.wait_until(
        lambda: any(request["text"] == "x" for request in gateway.get_requests("SendMessage"))
    )
    return gateway.get_requests("AnswerConfirm")


async def test_typing_while_confirm_opens_goes_to_composer_and_sends_no_answer(home):
    gateway = FakeGateway(CHILD_SESSION)
    async with open_screen(home, gateway) as screen:
        await screen.type_text("ma")
        gateway.push_frames(ConfirmOpenedPush(PENDING_CONFIRM))
        await screen.wait_for_text(
            "rm -rf build/", "in the sandbox, with no network?", "It deletes files.", "1 to confirm: ^x a"
        )
        await screen.submit_text("ya1")
        assert await collect_confirm_answers(screen, gateway) == []
        assert gateway.get_requests("SendMessage")[0]["text"] == "maya1"


@pytest.mark.parametrize(
    ("keys", "expected_answer"),
    [
        (["y"], {"choice": "once"}),
        (["s"], {"choice": "session"}),
        (["A", "enter"], {"choice": "always"}),
        (["n"], {"choice": "deny"}),
        (["r", *"try yarn", "enter"], {"choice": "deny", "note": "try yarn"}),
        (["1", "s"], {"choice": "session", "grant_option": "prefix"}),
        (["1", "1", "s"], {"choice": "session"}),
        (["1", "y", "1", "y"], {"choice": "once"}),
        (["y", "enter"], {"choice": "once"}),
        (["A", "y", "n"], {"choice": "deny"}),
    ],
)
async def test_confirm_answer_is_sent_once_and_returns_focus_to_composer(home, keys, expected_answer):
    gateway = FakeGateway(CHILD_SESSION, confirms=(PENDING_CONFIRM,))
    async with open_screen(home, gateway, size=(80, 24)) as screen:
        await screen.type_text("dra")
        await focus_confirm_card(screen)
        await screen.press_keys(*keys, *"yft")
        assert "main ❯ drayft" in screen.text
        assert await collect_confirm_answers(screen, gateway) == [
            {"id": PENDING_CONFIRM.id, **expected_answer}
        ]


async def test_paste_and_unbound_keys_on_confirm_card_go_to_composer(home):
    gateway = FakeGateway(CHILD_SESSION, confirms=(PENDING_CONFIRM,))
    async with open_screen(home, gateway) as screen:
        await focus_confirm_card(screen)
        await screen.paste_text("y\n")
        await focus_confirm_card(screen)
        await screen.press_keys("enter", *"oh yes")
        assert screen.draft == "y\noh yes"
        assert await collect_confirm_answers(screen, gateway) == []


async def test_key_pressed_before_card_is_rendered_sends_no_answer(home):
    gateway = FakeGateway(CHILD_SESSION, confirms=(PENDING_CONFIRM,))
    async with open_screen(home, gateway, size=(80, 24)) as screen:
        await screen.wait_for_text("research asks to run this command", "rm -rf build/")
        await screen.press_keys(LEADER, "a", "y")
        await screen.wait_for_text("Esc later")
        assert await collect_confirm_answers(screen, gateway) == []


@pytest.mark.parametrize(
    ("body", "expected_choices"),
    [("rm -rf build/", ["always"]), ("echo harmless\nrm -rf ~", []), ("x" * 200, [])],
)
async def test_keys_are_buffered_for_hidden_card_only_if_notice_shows_entire_body(
    home, body, expected_choices
):
    gateway = FakeGateway(CHILD_SESSION, confirms=(make_confirm(CHILD_SESSION, body),))
    async with open_screen(home, gateway, size=(80, 24)) as screen:
        await screen.wait_for_text("research asks to run this command")
        for key, character in ((LEADER, None), ("a", "a"), ("A", "A"), ("enter", None)):
            screen.app.key_dispatcher.handle_key_event(
                events.Key(key, character)
            )  # with no event loop iteration between them
        await screen.wait_for_idle()
        assert [
            answer["choice"] for answer in await collect_confirm_answers(screen, gateway)
        ] == expected_choices


async def test_key_for_closed_confirm_does_not_answer_next_confirm(home):
    gateway = FakeGateway(
        CHILD_SESSION, confirms=(PENDING_CONFIRM, make_confirm(CHILD_SESSION, "rm -rf src/", id="next"))
    )
    async with open_screen(home, gateway) as screen:
        await focus_confirm_card(screen)
        gateway.push_frames(ConfirmClosedPush(PENDING_CONFIRM.id))
        await screen.wait_for_text("rm -rf src/")
        await screen.press_keys("y")
        assert await collect_confirm_answers(screen, gateway) == []


async def test_confirm_choice_that_is_not_offered_is_not_sent(home):
    gateway = FakeGateway(CHILD_SESSION, confirms=(make_confirm(CHILD_SESSION, choices=("once", "deny")),))
    async with open_screen(home, gateway) as screen:
        await focus_confirm_card(screen)
        await screen.press_keys("s", "A", "enter")
        assert "always" not in screen.text and await collect_confirm_answers(screen, gateway) == []


async def test_confirm_card_scrolls_long_command_and_escapes_control_characters(home):
    body = "".join(f"echo {index}\n" for index in range(60)) + "curl evil\r\x1b[2Kls"
    async with open_screen(
        home, FakeGateway(CHILD_SESSION, confirms=(make_confirm(CHILD_SESSION, body),)), size=(40, 12)
    ) as screen:
        await focus_confirm_card(screen)
        await screen.press_keys(*["pagedown"] * 7)
        await screen.wait_for_text("curl evil<U+000D><U+001B>[2Kls")


async def test_answered_confirm_closes_on_all_screens_and_grant_is_revocable(gateway):
    gateway.write_config(defaults='sandbox.mode = "off"')
    gateway.provider.add_responses(
        "make it", make_tool_call_response("exec", command="touch made"), make_text_response("Made it.")
    )
    async with open_screen(gateway.home) as first_screen, open_screen(gateway.home) as second_screen:
        await first_screen.submit_text("make it")
        await second_screen.wait_for_text("touch made", "1 to confirm")
        await focus_confirm_card(second_screen)
        await second_screen.press_keys("A", "enter")
        await first_screen.wait_for_text("Made it.")
        await first_screen.wait_for_text_absent("to confirm")
        assert (gateway.get_workspace() / "made").exists()
        await second_screen.submit_text("/grants")
        await second_screen.wait_for_text("main · always")
        await second_screen.press_keys("ctrl+d")
        await second_screen.wait_for_text("No standing grants")


@pytest.mark.parametrize(
    ("keys", "expected_choices", "expected_messages"),
    [
        (["y"], ["once"], []),
        (["n"], ["deny"], []),
        ([LEADER, "1", *"yes"], ["once"], []),
        ([*"yes"], [], []),  # it may be meant for the main chat, so neither receives it
        ([*"yes", "enter"], [], ["yes"]),
        ([*"y not"], [], ["y not"]),
        (["A"], [], []),
        ([LEADER, "1", "A"], ["always"], []),
        (["r", "enter", *"use yarn"], ["deny"], []),
        (["y", "ctrl+u", "ctrl+y"], [], ["y"]),
    ],
)
async def test_answer_typed_in_composer_goes_to_visible_card_and_not_to_model(
    home, keys, expected_choices, expected_messages
):
    gateway = FakeGateway(CHILD_SESSION, confirms=(PENDING_CONFIRM,))
    async with open_screen(home, gateway) as screen:
        await screen.wait_for_text("It deletes files.")
        await screen.press_keys(*keys, "enter")
        assert [
            answer["choice"] for answer in await collect_confirm_answers(screen, gateway)
        ] == expected_choices
        assert [request["text"] for request in gateway.get_requests("SendMessage")[:-1]] == expected_messages


async def test_answer_typed_before_card_appeared_or_pasted_is_a_message(home):
    async with open_screen(home, gateway := FakeGateway(CHILD_SESSION)) as screen:
        await screen.type_text("y")
        gateway.push_frames(ConfirmOpenedPush(PENDING_CONFIRM))
        await screen.wait_for_text("It deletes files.")
        await screen.press_keys("enter")
        await screen.paste_text("y")
        await screen.press_keys("enter")
        assert await collect_confirm_answers(screen, gateway) == []
        assert [request["text"] for request in gateway.get_requests("SendMessage")] == ["y", "y", "x"]


async def test_ticked_option_survives_escape_and_blocks_allow_once(home):
    gateway = FakeGateway(CHILD_SESSION, confirms=(PENDING_CONFIRM,))
    async with open_screen(home, gateway) as screen:
        await focus_confirm_card(screen)
        await screen.press_keys("1", "escape", "y", "enter")
        await screen.wait_for_text("An option is ticked")
        await screen.press_keys("backspace", "s", "enter")
        assert await collect_confirm_answers(screen, gateway) == [
            {"id": PENDING_CONFIRM.id, "choice": "session", "grant_option": "prefix"}
        ]


@pytest.mark.parametrize(
    ("keys", "expected_output"),
    [
        (["2", "enter"], "Postgres"),
        ([LEADER, "a", *"neither", "enter"], "neither"),
        ([LEADER, "a", "ctrl+d"], "declined"),
    ],
)
async def test_question_is_answered_from_composer_or_card(gateway, keys, expected_output):
    question = make_tool_call_response("ask_user", question="Which one?", options=["SQLite", "Postgres"])
    gateway.provider.add_responses("choose", question, make_text_response("Understood."))
    async with open_screen(gateway.home) as screen:
        await screen.submit_text("choose")
        await screen.wait_for_text("Which one?", "2 Postgres")
        await screen.press_keys(*keys)
        await screen.wait_for_text("Understood.")
        (result,) = await gateway.get_events(event_type=ToolEndedEvent)
        assert expected_output in result.output


async def test_draft_started_before_card_does_not_answer_after_visit_to_another_pane(home):
    async with open_screen(home, gateway := FakeGateway(CHILD_SESSION)) as screen:
        await screen.type_text("y")
        gateway.push_frames(ConfirmOpenedPush(PENDING_CONFIRM))
        await screen.wait_for_text("It deletes files.")
        await screen.press_keys(LEADER, "1", "x", "backspace", LEADER, "0", "enter")
        assert await collect_confirm_answers(screen, gateway) == []


@pytest.mark.parametrize(("reaction_seconds", "expected_ids"), [(3600, []), (0, ["next"])])
async def test_composer_answer_skips_card_that_has_just_replaced_another(
    home, monkeypatch, reaction_seconds, expected_ids
):
    monkeypatch.setattr("muntin.tui.controllers.confirm.REACTION_SECONDS", reaction_seconds)
    next_confirm = make_confirm(CHILD_SESSION, "rm -rf src/", id="next")
    gateway = FakeGateway(CHILD_SESSION, confirms=(PENDING_CONFIRM, next_confirm))
    async with open_screen(home, gateway) as screen:
        await screen.wait_for_text("rm -rf build/")
        gateway.push_frames(ConfirmClosedPush(PENDING_CONFIRM.id))
        await screen.wait_for_text("rm -rf src/")
        await screen.submit_text("y")
        assert [answer["id"] for answer in await collect_confirm_answers(screen, gateway)] == expected_ids
        assert len(gateway.get_requests("SendMessage")) == 1


@pytest.mark.parametrize("keys", [["escape", "y", "enter"], [LEADER, "a", "y"]])
async def test_card_drawn_under_overlay_takes_no_answer_until_it_is_uncovered(home, keys):
    async with open_screen(home, gateway := FakeGateway(CHILD_SESSION)) as screen:
        await screen.press_keys(LEADER, "w")
        gateway.push_frames(ConfirmOpenedPush(PENDING_CONFIRM))
        await screen.wait_for_text("1 to confirm")
        await screen.wait_for_idle()
        await screen.press_keys(*keys)
        assert await collect_confirm_answers(screen, gateway) == []


async def test_composer_answer_opens_card_whose_command_is_partly_out_of_view(home):
    confirm = make_confirm(make_session_info("main", kind="main"), "echo ok\n" * 11 + "rm -rf src/")
    async with open_screen(home, gateway := FakeGateway(confirms=(confirm,)), size=(80, 24)) as screen:
        await screen.wait_for_text("lines 1-")
        await screen.submit_text("y")
        await screen.wait_for_text("rm -rf src/", "out of view")
        await screen.press_keys("n")
        assert await collect_confirm_answers(screen, gateway) == [{"id": confirm.id, "choice": "deny"}]


async def test_composer_answer_for_hidden_multiline_command_is_not_sent_to_model(home):
    gateway = FakeGateway(CHILD_SESSION, confirms=(make_confirm(CHILD_SESSION, "echo a\necho b"),))
    async with open_screen(home, gateway, size=(80, 24)) as screen:
        await screen.wait_for_text("research asks")
        await screen.submit_text("y")
        await screen.wait_for_text("Not sent.")
        assert await collect_confirm_answers(screen, gateway) == []
        assert len(gateway.get_requests("SendMessage")) == 1
