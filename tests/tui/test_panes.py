"""Pane and overlay interactions."""

import json

import pytest
from msgspec.structs import replace
from textual.events import MouseScrollDown

from muntin.core.paths import write_private_file
from muntin.core.protocol.channels import ContactInfo
from muntin.core.protocol.events import TurnEndedEvent, UserMessageEvent
from muntin.core.protocol.models import DetectedProviders
from muntin.core.protocol.pushes import ConfirmOpenedPush
from muntin.core.protocol.sessions import ListSessions
from muntin.tui.state.settings import read_settings
from tests.fakes.provider import StreamBarrier, make_text_response
from tests.tui.screen_driver import (
    LEADER,
    MAIN_SESSION_KEY,
    FakeGateway,
    make_confirm,
    make_session_info,
    open_screen,
)

pytestmark = pytest.mark.usefixtures("isolated_env")

SUBAGENT_SESSIONS = [make_session_info(f"job{index}", created_at=index) for index in range(1, 101)]


def get_divider_column(screen):
    return screen.rows[0].index("╮")


async def test_only_visible_sessions_are_watched(home):
    gateway = FakeGateway(*SUBAGENT_SESSIONS)
    async with open_screen(home, gateway) as screen:
        await screen.wait_until(
            lambda: (
                gateway.watched_keys
                == {MAIN_SESSION_KEY, *(subagent.key for subagent in SUBAGENT_SESSIONS[:8])}
            )
        )
        await screen.press_keys(LEADER, "p", LEADER, "z")
        await screen.wait_until(lambda: gateway.watched_keys == {SUBAGENT_SESSIONS[-1].key})
        await screen.pilot.resize_terminal(80, 24)
        await screen.press_keys(LEADER, "0")
        await screen.wait_until(lambda: gateway.watched_keys == {MAIN_SESSION_KEY})


async def test_idle_screen_has_no_timer(home):
    gateway = FakeGateway(working_session := replace(SUBAGENT_SESSIONS[0], working_since=0.5))
    async with open_screen(home, gateway) as screen:
        assert "clocks" in screen.app.scheduler.pending_timer_names
        gateway.update_sessions(replace(working_session, state="done", working_since=None))
        await screen.wait_until(lambda: not screen.app.scheduler.pending_timer_names)


async def test_arrow_keys_focus_adjacent_pane(home):
    async with open_screen(home, FakeGateway(*SUBAGENT_SESSIONS[:8])) as screen:
        focused_panes = []
        for arrow in ("right", "down", "right", "up", "up", "left", "left"):
            await screen.press_keys(LEADER, arrow)
            focused_panes.append(screen.view.focus)
        assert focused_panes == [1, 2, 6, 5, 5, 1, 0]


async def test_mouse_focuses_pane_and_drags_divider(home):
    async with open_screen(home, FakeGateway(*SUBAGENT_SESSIONS[:2])) as screen:
        await screen.pilot.click(offset=(150, 30))
        await screen.wait_for_text("job2 ❯")
        await screen.pilot.click(offset=(screen.rows[-1].index("job1"), 49))
        await screen.wait_for_text("job1 ❯")
        await screen.pilot.mouse_down(offset=(99, 5))
        await screen.pilot.mouse_up(offset=(69, 5))
        await screen.wait_until(lambda: get_divider_column(screen) == 69)


async def test_divider_clamps_at_minimum_width_without_accumulating_overshoot(home):
    async with open_screen(home, FakeGateway(SUBAGENT_SESSIONS[0])) as screen:
        await screen.press_keys(*[LEADER, "<"] * 20)
        assert get_divider_column(screen) == 23
        await screen.press_keys(LEADER, ">")
        assert get_divider_column(screen) == 31


async def test_finished_pane_counts_as_unseen_until_focused_then_collapses(home):
    gateway = FakeGateway(SUBAGENT_SESSIONS[0])
    async with open_screen(home, gateway) as screen:
        gateway.update_sessions(replace(SUBAGENT_SESSIONS[0], state="done", seen=False))
        await screen.wait_for_text("1 unseen", "job1  ✓ done")
        await screen.press_keys("tab")
        await screen.wait_for_text_absent("unseen")
        await screen.press_keys("tab")
        assert get_divider_column(screen) == 199 and "1 job1 ✓" in screen.rows[-1]


@pytest.mark.parametrize("bell_enabled", [True, False])
async def test_confirm_rings_bell_unless_disabled(home, bell_enabled):
    write_private_file(home.config_file, f"ui.bell = {json.dumps(bell_enabled)}")
    gateway, terminal_writes = FakeGateway(SUBAGENT_SESSIONS[0]), []
    async with open_screen(home, gateway) as screen:
        screen.app._driver.write = terminal_writes.append
        gateway.push_frames(ConfirmOpenedPush(make_confirm(SUBAGENT_SESSIONS[0])))
        await screen.wait_for_text("1 to confirm")
    assert terminal_writes == ["\a\x1b]9;muntin: exec needs your confirm\x1b\\"] * bell_enabled


async def test_rebound_keys_run_commands_and_appear_in_hints(home):
    write_private_file(
        home.config_file, '[ui]\nleader = "ctrl+a"\nkeys = { zoom = "f2", help = "leader h", zom = "x" }'
    )
    async with open_screen(home, FakeGateway(SUBAGENT_SESSIONS[0])) as screen:
        await screen.press_keys("f2")
        await screen.wait_for_text("zoomed", "^a h keys", "Did you mean zoom?")


async def test_copy_mode_uses_rebound_keys(home):
    write_private_file(home.config_file, '[ui.keys]\ncopy-mode-leave = "x"\ncopy-mode-select = "C-Space"')
    async with open_screen(home, FakeGateway(logs={MAIN_SESSION_KEY: [UserMessageEvent("hello")]})) as screen:
        await screen.wait_for_text("hello")
        await screen.press_keys(LEADER, "[", "q")
        await screen.wait_for_text("^Space select", "x leave")
        await screen.type_text("xq")
        assert screen.draft == "q"


async def test_reconnect_lists_sessions_that_ended_while_disconnected(home):
    earlier_session = make_session_info("old", "done", seen=False)
    gateway = FakeGateway(earlier_session, SUBAGENT_SESSIONS[0])
    async with open_screen(home, gateway) as screen:
        await screen.wait_for_text("✓ old done")
        gateway.sessions[SUBAGENT_SESSIONS[0].key] = replace(SUBAGENT_SESSIONS[0], state="failed", seen=False)
        gateway.disconnect_client()
        await screen.wait_for_text("While you were away", "✗ job1 failed")
        assert "✓ old done" not in screen.text


async def test_cycling_through_subagents_leaks_no_widgets(home):
    gateway, widget_counts = FakeGateway(), []
    async with open_screen(home, gateway, size=(80, 24)) as screen:
        for subagent in SUBAGENT_SESSIONS[:30]:
            gateway.update_sessions(subagent)
            await screen.wait_until(lambda subagent=subagent: subagent.key in screen.view.sessions)
            await screen.press_keys(LEADER, "n")
            widget_counts.append(len(screen.app.main_screen.children))
        assert widget_counts[-1] == widget_counts[15]


async def test_palette_runs_command_from_buffered_keys(home):
    async with open_screen(home, FakeGateway(SUBAGENT_SESSIONS[0])) as screen:
        await screen.press_keys("ctrl+p", *"zoom", "enter", *"hello")
        assert "zoomed" in screen.text and screen.draft == "hello"


async def test_theme_picker_previews_and_saves_only_on_enter(home):
    write_private_file(home.themes_directory / "broken.toml", "colors.primary = 'blurple'")
    async with open_screen(home, FakeGateway()) as screen:
        await screen.press_keys(LEADER, "t", *"light")
        assert screen.app.theme == "light"
        await screen.press_keys("ctrl+u", *"broken", "enter")
        await screen.wait_for_text("blurple")
        await screen.press_keys("escape")
        assert screen.app.theme == read_settings(home).theme == "dark"
        await screen.press_keys(LEADER, "t", *"light", "enter")
        assert screen.app.theme == read_settings(home).theme == "light"


async def test_escape_interrupts_turn_only_when_pressed_twice(gateway):
    gateway.provider.add_responses("go", make_text_response("one two three four", barrier=StreamBarrier()))
    async with open_screen(gateway.home) as screen:
        await screen.submit_text("go")
        await screen.wait_for_text("one two", "working")
        await screen.press_keys("escape", "x", "escape")
        assert not await gateway.get_events(MAIN_SESSION_KEY, TurnEndedEvent)
        await screen.press_keys("escape")
        assert (await gateway.wait_for_event(MAIN_SESSION_KEY, TurnEndedEvent)).outcome == "interrupted"


async def test_overview_previews_renames_kills_resumes_and_deletes_session(gateway):
    gateway.provider.add_responses(
        "survey", make_text_response("half way there now", barrier=StreamBarrier())
    )
    gateway.provider.add_responses("again", make_text_response("Resumed."))
    await gateway.send_message("/spawn survey")
    async with open_screen(gateway.home, size=(90, 24)) as screen:
        await screen.press_keys(LEADER, "w", *"survey")
        await screen.wait_for_text("half way")
        await screen.press_keys("ctrl+r", "ctrl+u", *"survey two", "enter")
        await screen.wait_for_text("Sessions", "● survey two")
        await screen.press_keys("ctrl+k", "enter", "y")
        await screen.wait_for_text("killed")
        await screen.press_keys("enter")
        await screen.wait_for_text("survey two ❯")
        await screen.submit_text("again")
        await screen.wait_for_text("Resumed.")
        await screen.press_keys(LEADER, "w", "ctrl+d", "y")
        await screen.wait_until(lambda: len(screen.view.sessions) == 1)
        assert [info.key for info in await gateway.send_request(ListSessions())] == [MAIN_SESSION_KEY]


async def test_deleting_main_session_creates_empty_main_session(gateway):
    await gateway.send_and_wait("remember this")
    async with open_screen(gateway.home) as screen:
        await screen.wait_for_text("remember this")
        await screen.press_keys(LEADER, "w", "ctrl+d", "y")
        await screen.wait_for_text_absent("remember this")
        await screen.press_keys("escape", *"anew", "enter")
        await screen.wait_for_text("you  anew")


async def test_search_jumps_to_old_message_and_export_saves_all_messages(gateway, tmp_path):
    await gateway.send_and_wait("the needle is here")
    session = await gateway.server.agents.resolve_session(MAIN_SESSION_KEY)
    async with session.begin_transaction():
        for index in range(600):
            await session.append_event(UserMessageEvent(f"hay {index}"))
    async with open_screen(gateway.home) as screen:
        await screen.wait_for_text("hay 599")
        await screen.press_keys(LEADER, "/", *"needle")
        await screen.wait_for_text("is here")
        await screen.press_keys("enter")
        await screen.wait_for_text("you  the needle is here", "hay 0")
        await screen.submit_text("/export all.md")
        await screen.wait_for_text("Saved")
        await screen.submit_text("/export all.md")
        await screen.wait_for_text("File exists")
    exported_text = (tmp_path / "all.md").read_text()
    assert "the needle is here" in exported_text and exported_text.count("hay ") == 600


async def test_selected_agent_or_project_fills_main_pane_and_persists_across_detach(
    stopped_gateway, tmp_path
):
    stopped_gateway.write_config("[agents.main]\n[agents.work]", agents=("main", "work"))
    await stopped_gateway.start()
    (tmp_path / "shop" / ".git").mkdir(parents=True)
    async with open_screen(stopped_gateway.home) as screen:
        await screen.press_keys(LEADER, "g", *"work", "enter")
        await screen.wait_for_text("You are talking to work.")
        await screen.submit_text("/project shop")
        await screen.wait_for_text("0 shop")
    async with open_screen(stopped_gateway.home) as screen:
        await screen.wait_for_text("0 shop")
    async with open_screen(stopped_gateway.home, agent_id="main") as screen:
        await screen.wait_for_text("You are talking to main.")


async def test_launch_in_repository_opens_its_chat_with_main_one_key_away(gateway, tmp_path):
    (tmp_path / "shop/src").mkdir(parents=True)
    (tmp_path / "shop/.git").mkdir()
    (tmp_path / "shop/.git/HEAD").write_text("ref: refs/heads/main\n")
    async with open_screen(gateway.home, directory=str(tmp_path / "shop/src")) as screen:
        await screen.wait_for_text("0 shop")
        await screen.press_keys("ctrl+t")
        await screen.wait_for_text("0 main")


async def test_first_run_validates_server_key_and_preserves_draft(stopped_gateway, monkeypatch):
    stopped_gateway.write_config(defaults='sandbox.mode = "off"')
    write_private_file(stopped_gateway.home.config_file, "")
    stopped_gateway.provider.accepted_keys = {"right"}
    stopped_gateway.provider.add_responses("hello", make_text_response("Hi there."))
    await stopped_gateway.start()
    async with open_screen(stopped_gateway.home) as screen:
        await screen.wait_for_text("Welcome to muntin", "paste a key")
        await screen.press_keys("escape", *"hello", "enter")
        await screen.wait_for_text("Another server")
        await screen.press_keys(*"another", "enter", *stopped_gateway.provider.url, "tab", *"wrong", "enter")
        await screen.wait_for_text("refused")
        await screen.press_keys("ctrl+u")
        await screen.paste_text(" right\n")
        await screen.press_keys("enter")
        await screen.wait_for_text("Choose a model", "large")
        await screen.press_keys(*"large", "enter")
        await screen.wait_for_text("works", "· large")
        await screen.press_keys("enter")
        await screen.wait_for_text("Hi there.")


async def test_unhandled_exception_exits_screen_and_logs_traceback(home):
    with pytest.raises(ZeroDivisionError):  # which Textual raises again in tests only
        async with open_screen(home, FakeGateway()) as screen:
            screen.app.command_runner.register_handlers({"zoom": lambda: 1 / 0})
            screen.post_keys(LEADER, "z")
            await screen.wait_until(lambda: screen.app.exit_error)
    assert str(screen.app.exit_error).endswith(str(log_file := home.state_directory / "screen.log"))
    assert "ZeroDivisionError" in log_file.read_text()


async def test_api_key_from_env_is_sent_only_after_selection(home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-canary")
    detected_providers = DetectedProviders("", (), (), None, None)
    gateway = FakeGateway(
        make_session_info("main", "idle", "main", model=""),
        DetectProviders=detected_providers,
        ListModels=["gpt-5"],
    )
    async with open_screen(home, gateway) as screen:
        await screen.wait_for_text("Use your OpenAI key", "copy $OPENAI_API_KEY")
        assert "sk-canary" not in screen.text + repr(gateway.requests)
        await screen.press_keys("enter")
        await screen.wait_for_text("gpt-5")
    assert gateway.get_requests("ListModels")[0]["source"]["key"] == "sk-canary"


@pytest.mark.parametrize(("key", "request_name"), [("ctrl+o", "AdmitContact"), ("ctrl+d", "BlockContact")])
async def test_requests_overlay_admits_or_blocks_pending_contact(home, key, request_name):
    pending_contacts = [
        ContactInfo(f"telegram:{user_id}", "bot", "direct", "Sam", "waiting", 0) for user_id in (1, 2)
    ]
    gateway = FakeGateway(
        ListContacts=lambda admission_status: pending_contacts,
        **{request_name: lambda **_: pending_contacts.pop()},
    )
    async with open_screen(home, gateway) as screen:
        await screen.submit_text("/requests")
        await screen.wait_for_text("telegram:2")
        await screen.press_keys("down", key)
        await screen.wait_for_text_absent("telegram:2")
    assert gateway.get_requests(request_name) == [{"sender": "telegram:2", "account": "bot"}]


async def test_mouse_wheel_moves_picker_selection(home):
    async with open_screen(home, FakeGateway()) as screen:
        await screen.press_keys(LEADER, "t")
        await screen.pilot._post_mouse_events([MouseScrollDown], "ThemePicker", offset=(5, 3))
        await screen.wait_until(lambda: screen.app.theme != "dark")
