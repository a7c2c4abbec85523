"""New lines, folded pastes, undo, history search, file search, images and familiar slash commands."""

import asyncio
import os
import signal
import subprocess

import pytest
from PIL import Image

from muntin.core.errors import UsageError
from muntin.core.gateway.file_index import PathIndex
from muntin.core.paths import write_private_file
from muntin.core.protocol.events import ContextResetEvent, NoticeEvent, UserMessageEvent
from muntin.core.protocol.sessions import LoadDraft, OpenSession, SendMessage, WithdrawMessage
from tests.fakes.images import make_image_bytes
from tests.fakes.provider import StreamBarrier, make_text_response, make_tool_call_response
from tests.tui.screen_driver import LEADER, MAIN_SESSION_KEY, FakeGateway, make_session_info, open_screen

pytestmark = pytest.mark.usefixtures("isolated_env")

LONG_PASTE = "".join(f"line {index}\n" for index in range(120))


async def wait_for_sent_text(screen, gateway):
    return (await screen.wait_until(lambda: gateway.get_requests("SendMessage")))[0]["text"]


async def test_backslash_enter_and_alt_enter_start_new_lines(home):
    async with open_screen(home, gateway := FakeGateway()) as screen:
        await screen.press_keys(*"a\\", "enter", "b", "alt+enter", "c", "enter")
        assert await wait_for_sent_text(screen, gateway) == "a\nb\nc"


async def test_long_paste_is_edited_as_one_item_and_sent_in_full(home):
    async with open_screen(home, gateway := FakeGateway()) as screen:
        await screen.paste_text(LONG_PASTE)
        await screen.press_keys("left", *"see ", "end", *" ok")
        assert "❯ see [pasted 120 lines] ok" in screen.text
        await screen.press_keys("left", "left", "left", "backspace")
        assert screen.draft == "see  ok"
        await screen.press_keys("ctrl+z")
        assert "❯ see [pasted 120 lines] ok" in screen.text
        await screen.press_keys("enter")
        assert await wait_for_sent_text(screen, gateway) == f"see {LONG_PASTE} ok"


async def test_up_moves_by_drawn_row_and_column_and_stays_outside_graphemes_and_folds(home):
    async with open_screen(home, FakeGateway(), size=(40, 20)) as screen:
        for pasted_text, input_text, expected_draft in (
            ("漢字漢", "abcd", "漢字|漢\nabcd"),
            ("e\u0301e\u0301", "a", "e\u0301|e\u0301\na"),
            (LONG_PASTE, "abc", f"|{LONG_PASTE}\nabc"),
            ("x" * 25 + " wrapped", "ab", "x" * 25 + " wr|apped\nab"),
        ):
            await screen.paste_text(pasted_text)
            await screen.press_keys("ctrl+j", *input_text, "up", "|")
            assert screen.draft == expected_draft
            await screen.press_keys("ctrl+c")


async def test_undo_takes_back_one_word_or_one_deletion(home):
    async with open_screen(home, FakeGateway()) as screen:
        await screen.press_keys(*"one two", "ctrl+c")
        for expected_draft in ("one two", "one ", "", ""):
            await screen.press_keys("ctrl+z")
            assert screen.draft == expected_draft


async def test_history_search_puts_older_match_in_draft_without_sending(home):
    async with open_screen(home, gateway := FakeGateway()) as screen:
        await screen.press_keys(*"fix a", "enter", *"other", "enter", *"fix b", "enter")
        await screen.press_keys("ctrl+r", *"FIX", "ctrl+r", "enter")
        await screen.wait_until(lambda: len(gateway.get_requests("SendMessage")) == 3)
        assert screen.draft == "fix a"


@pytest.mark.parametrize(
    ("query", "expected_path"),
    [
        ("parser", "src/deep/parser.py"),
        ("tstpars", "tests/test_parser.py"),
        ("readme", "README.md"),
        ("[id]^\\", "app/[id]^\\.tsx"),
    ],
)
def test_path_index_ranks_file_name_matches_first(query, expected_path):
    paths = [f"parser/{index}.c" for index in range(3000)]
    paths += ["src/deep/parser.py", "tests/test_parser.py", "README.md", "app/[id]^\\.tsx"]
    assert PathIndex(paths).find_matches(query)[0] == expected_path


async def test_fuzzy_mention_attaches_image_and_skips_ignored_directories(gateway):
    workspace = gateway.get_workspace()
    write_private_file(workspace / ".gitignore", "build/\n")
    for directory in ("build", "docs/deep"):
        (workspace / directory).mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(workspace / directory / "login page.png")
    async with open_screen(gateway.home) as screen:
        await screen.type_text("see @lgnpg")
        await screen.wait_for_text("docs/deep/login page.png")
        assert "build/login" not in screen.text
        await screen.press_keys("tab", "enter")
        message = await gateway.wait_for_event(MAIN_SESSION_KEY, UserMessageEvent)
        assert (message.text, len(message.images)) == ('see @"docs/deep/login page.png"', 1)


async def test_dropped_image_paths_are_attached_and_unusable_ones_are_reported(gateway, tmp_path):
    Image.new("RGB", (4, 4)).save(image_path := tmp_path / "a b.png")
    (gateway.get_workspace() / "link.png").symlink_to(image_path)
    write_private_file(gateway.get_workspace() / "broken.png", "text")
    for text in (f"'{image_path}'", f"it's {tmp_path}/a\\ b.png.", image_path.as_uri()):
        await gateway.send_and_wait(text)
    await gateway.send_and_wait("fix broken.png, link.png, /missing.png and new.png")
    with pytest.raises(UsageError, match="not a valid PNG"):
        await gateway.send_message("@broken.png")

    messages = await gateway.get_events(event_type=UserMessageEvent)
    assert [len(message.images) for message in messages] == [1, 1, 1, 0]
    (notice,) = await gateway.get_events(event_type=NoticeEvent)
    assert [line.split()[2] for line in notice.text.splitlines()] == [
        "broken.png:",
        "link.png:",
        "/missing.png:",
    ]


async def test_model_picker_and_familiar_slash_commands(gateway):
    async with open_screen(gateway.home) as screen:
        await screen.submit_text("/model")
        await screen.wait_for_text("lab/large")
        await screen.submit_text("large")
        await screen.wait_for_text("The model is now lab/large.")
        await screen.wait_for_text_absent("use in this session")
        await screen.submit_text("/status")
        await screen.wait_for_text("lab/large, thinking off", "Directory:")
        await screen.submit_text("/cost")
        await screen.wait_for_text("This session: 0 tokens")
        await screen.submit_text("/clear")
        await gateway.wait_for_event(MAIN_SESSION_KEY, ContextResetEvent)
        await screen.submit_text("/init")
        await screen.wait_for_text("this session has none")
        screen.post_keys("ctrl+c", *"/exit", "enter")
        await screen.wait_until(lambda: screen.app.return_code == 0)


async def test_init_asks_model_for_agents_file(gateway, tmp_path_factory):
    session = await gateway.send_request(OpenSession(project=str(tmp_path_factory.mktemp("project"))))
    await gateway.send_and_wait("/init keep it short", session.key)

    assert "write an AGENTS.md" in gateway.provider.get_requests("/init keep it short")[0].last_user_text


async def test_history_search_finds_commands_and_their_output(gateway):
    gateway.write_config(defaults='sandbox.mode = "off"\ntools.confirm = "never"')
    gateway.provider.add_responses(
        "count", make_tool_call_response("exec", command="expr 4000 + 321"), make_text_response("Done.")
    )
    await gateway.send_and_wait("count")
    async with open_screen(gateway.home) as screen:
        for query, expected_excerpt in (("EXPR", "main  expr 4000 + 321"), ("4321", "main  4321")):
            await screen.press_keys(LEADER, "/", *query)
            await screen.wait_for_text(expected_excerpt)
            await screen.press_keys("enter")
            await screen.wait_for_text_absent("go there")


async def test_message_to_suspended_gateway_is_shown_as_not_yet_stored(stopped_gateway):
    stopped_gateway.use_subprocess = True
    gateway = await stopped_gateway.start()
    async with open_screen(gateway.home) as screen:
        os.kill(gateway.hello.pid, signal.SIGSTOP)
        try:
            await screen.submit_text("are you there")
            await screen.wait_for_text("Not yet stored", "are you there")
        finally:
            os.kill(gateway.hello.pid, signal.SIGCONT)
        await screen.wait_for_text_absent("Not yet stored")
        assert (await gateway.wait_for_event(MAIN_SESSION_KEY, UserMessageEvent)).text == "are you there"


@pytest.mark.parametrize(
    ("input_text", "expected_draft", "expected_messages"),
    [
        ("/stat", "", ["/status"]),
        ("/spa", "/spawn ", []),
        ("see @crt", "see @src/cart.py ", []),
        ("see @src/cart.py", "", ["see @src/cart.py"]),
        ("see @src", "", ["see @src"]),
    ],
)
async def test_enter_takes_highlighted_completion_of_partial_token(
    home, input_text, expected_draft, expected_messages
):
    gateway = FakeGateway(FindFiles=["src/cart.py", "src/"], ListDirectory=[], ListSkills=[])
    async with open_screen(home, gateway) as screen:
        await screen.type_text(input_text)
        await screen.wait_for_text(" Tab ")
        await screen.press_keys("enter")
        assert screen.draft == expected_draft
        await screen.press_keys("ctrl+u", "x", "enter")
        await screen.wait_until(lambda: len(gateway.get_requests("SendMessage")) > len(expected_messages))
        assert [request["text"] for request in gateway.get_requests("SendMessage")] == [
            *expected_messages,
            "x",
        ]


async def test_file_index_is_preloaded_once_for_the_focused_project(home):
    gateway = FakeGateway(make_session_info("main", "idle", "main", project="/code/shop"))
    async with open_screen(home, gateway) as screen:
        await screen.press_keys(LEADER, "z", "x", "enter")
        await wait_for_sent_text(screen, gateway)
        assert gateway.get_requests("FindFiles") == [{"session": MAIN_SESSION_KEY}]


async def test_remote_screen_scales_and_uploads_image_from_its_machine(
    gateway, tmp_path_factory, monkeypatch
):
    monkeypatch.chdir(tmp_path_factory.mktemp("client"))
    Image.new("RGB", (2600, 2400)).save("shot.png", compress_level=0)  # larger than `MAX_REQUEST_BYTES`
    async with open_screen(gateway.home, host="far") as screen:
        await screen.paste_text("see @shot.png ")
        await screen.press_keys("enter")
        assert len((await gateway.wait_for_event(MAIN_SESSION_KEY, UserMessageEvent)).images) == 1


async def test_client_image_takes_precedence_except_for_relative_path_in_project(gateway):
    write_private_file(gateway.get_workspace() / "a.png", "invalid in the workspace")
    absolute_path, client_data = str(gateway.get_workspace() / "a.png"), make_image_bytes()
    await gateway.send_request(SendMessage(absolute_path, client_images={absolute_path: client_data}))
    assert len((await gateway.wait_for_event(MAIN_SESSION_KEY, UserMessageEvent)).images) == 1
    with pytest.raises(UsageError, match="not a valid PNG"):
        await gateway.send_request(SendMessage("@a.png", client_images={"a.png": client_data}))


async def test_image_path_is_relative_to_the_subdirectory_that_opened_the_project(gateway, tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    await asyncio.to_thread(subprocess.run, ["git", "init", "-q", project], check=True)
    (project / "web").mkdir()
    (project / "web/shot.png").write_bytes(make_image_bytes())
    session = await gateway.send_request(OpenSession(directory=str(project / "web")))
    await gateway.send_message("@shot.png", session.key)

    assert len((await gateway.wait_for_event(session.key, UserMessageEvent)).images) == 1


async def test_clear_empties_pane_also_after_reattach_and_keeps_transcript_above(gateway):
    await gateway.send_and_wait("old topic")
    async with open_screen(gateway.home) as screen:
        await screen.wait_for_text("old topic")
        await screen.submit_text("/clear")
        await screen.wait_for_text_absent("old topic")
    await gateway.send_and_wait("next topic")
    async with open_screen(gateway.home) as screen:
        await screen.wait_for_text("new context", "next topic")
        assert "old topic" not in screen.text
        await screen.press_keys("pageup")
        assert "old topic" in screen.text
        await screen.press_keys("ctrl+end")
        assert "old topic" not in screen.text


async def test_history_and_withdrawal_return_messages_as_typed(gateway, tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    (project / "large.txt").write_text("line\n" * 10_000)
    session = await gateway.send_request(OpenSession(project=str(project)))
    await gateway.send_and_wait("read @large.txt", session.key)
    gateway.provider.add_responses(
        "/init", make_text_response("Two words.", barrier=(barrier := StreamBarrier()))
    )
    await gateway.send_message("/init", session.key)
    await barrier.wait_until_paused()
    await gateway.send_message("/init briefly", session.key)

    assert await gateway.send_request(WithdrawMessage(session.key)) == "/init briefly"
    assert (await gateway.send_request(LoadDraft(session.key))).history == ("read @large.txt", "/init")


async def test_message_does_not_overtake_earlier_one_whose_image_is_loading(gateway, monkeypatch):
    monkeypatch.setattr("muntin.core.gateway.server.ORDERING_TIMEOUT_SECONDS", 0)
    await gateway.send_and_wait("hello")
    Image.new("RGB", (2600, 2400)).save(gateway.get_workspace() / "large.png")
    await asyncio.gather(gateway.send_message("@large.png"), gateway.send_message("fix that"))

    message = await gateway.wait_for_event(MAIN_SESSION_KEY, UserMessageEvent, count=3)
    assert message.text == "fix that"
