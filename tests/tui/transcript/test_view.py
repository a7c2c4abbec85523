import asyncio
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from muntin.core.errors import MuntinError
from muntin.core.protocol.events import AssistantMessageEvent, ToolEndedEvent, UserMessageEvent
from muntin.tui.state.keymap import KeyMap
from muntin.tui.transcript.clipboard import copy_to_clipboard
from muntin.tui.transcript.state import MAX_ENTRY_COUNT
from tests.tui.text.sample_events import make_all_events, make_tool_call
from tests.tui.transcript.harness import FakeSessionLog, TranscriptTestApp

SAMPLE_TEXT = "alpha **beta** gamma delta epsilon zeta eta theta iota kappa lambda"
SAMPLE_CODE = "def f():\n\treturn '" + "long " * 10 + "'"


@pytest.fixture
def app_factory(tmp_path, monkeypatch):
    monkeypatch.delenv("TMUX", raising=False)

    @asynccontextmanager
    async def run_app(log):
        app = TranscriptTestApp(log, tmp_path)
        async with app.run_test(size=(40, 12)) as app.pilot:
            yield app

    return run_app


def make_message_log(message_count):
    return FakeSessionLog(*(UserMessageEvent(f"message {index}.") for index in range(message_count)))


async def wait_until(predicate):
    async with asyncio.timeout(30):
        while not predicate():
            await asyncio.sleep(0)


async def test_empty_transcript_shows_usage_hint(app_factory):
    async with app_factory(FakeSessionLog()) as app:
        assert "Type a message" in app.render_rows()[0]


async def test_streamed_text_stays_visible_and_scrolls_by_third_of_page(app_factory):
    async with app_factory(log := FakeSessionLog()) as app:
        top_rows = set()
        for index in range(60):
            log.push_delta(f"line {index}\n")
            assert f"line {index}" in app.render_rows()
            top_rows.add(app.render_rows()[0])
        assert len(top_rows) <= 12


async def test_unfocused_pane_redraws_after_delta(app_factory):
    async with app_factory(log := FakeSessionLog()) as app:
        app.view.redraws_immediately = False
        for chunk in ("one", " two"):
            log.push_delta(chunk)
            await wait_until(lambda chunk=chunk: chunk in app.view.render_lines(app.size.region)[0].text)


async def test_scrolled_view_is_unchanged_by_new_entries(app_factory):
    async with app_factory(log := FakeSessionLog()) as app:
        log.push_delta(text := "".join(f"line {index}\n" for index in range(40)))
        app.view.scroll_by_page(-1)
        initial_rows = app.render_rows()
        assert initial_rows[-1].endswith("↓ more")
        log.push_delta("more\n" * 30)
        assert app.render_rows() == initial_rows
        log.append_events(
            AssistantMessageEvent("m", text + "more\n" * 30),
            *(UserMessageEvent(str(index)) for index in range(2 * MAX_ENTRY_COUNT)),
        )
        log.append_events(*(UserMessageEvent("missed") for _ in range(200)), push=False)
        log.push_replay(text="newest")
        assert app.render_rows() == initial_rows
        assert len(log.transcript.blocks) <= MAX_ENTRY_COUNT
        app.view.follow_tail()
        assert "newest" in app.render_rows()


async def test_resize_reflows_text_and_preserves_scroll_position(app_factory):
    async with app_factory(
        FakeSessionLog(AssistantMessageEvent("m", " ".join(f"w{index}" for index in range(350))))
    ) as app:
        app.view.scroll_by_page(-1)
        initial_rows = app.render_rows()
        await app.pilot.resize_terminal(73, 9)
        assert initial_rows[0].split()[0] in app.render_rows()[0].split()
        assert len(app.render_rows()[0]) > 60
        await app.pilot.resize_terminal(40, 12)
        assert app.render_rows() == initial_rows


async def test_paging_shows_every_message_in_both_directions(app_factory):
    async with app_factory(log := make_message_log(1200)) as app:
        assert not log.requests
        for direction, last_row in ((-1, "you  message 0."), (1, "you  message 1199.")):
            rendered_rows = {row[:24].rstrip() for row in app.render_rows()}
            async with asyncio.timeout(60):
                while last_row not in rendered_rows:
                    app.view.scroll_by_page(direction)
                    await asyncio.sleep(0)
                    rendered_rows |= {row[:24].rstrip() for row in app.render_rows()}
            assert len(rendered_rows - {""}) == 1200
            assert len(log.transcript.blocks) <= MAX_ENTRY_COUNT


async def test_paging_cost_is_independent_of_session_length(app_factory):
    async def count_paging_calls(log):
        call_count = 0

        def count_call(*_):
            nonlocal call_count
            call_count += 1

        async with app_factory(log) as app:
            sys.setprofile(count_call)
            log.push_replay()
            for direction in (-1, -1, -1, 1, 1, 1):
                app.view.scroll_by_page(direction)
                log.push_delta("word ")
            sys.setprofile(None)
        return call_count

    assert await count_paging_calls(make_message_log(100_000)) < 1.2 * await count_paging_calls(
        make_message_log(100)
    )


async def test_jump_fetches_only_pages_around_entry(app_factory):
    async with app_factory(log := make_message_log(5000)) as app:
        app.view.jump_to_entry(log.entries[1234].seq)
        await wait_until(lambda: app.render_rows()[0] == "you  message 1234.")
        assert len(log.requests) <= 2


async def test_history_fetch_error_is_reported_once(app_factory):
    async def reject_request(request):
        log.requests.append(request)
        raise MuntinError("The gateway [has] gone.")

    log = make_message_log(5000)
    log.fetch_history = reject_request
    async with app_factory(log) as app:
        app.view.jump_to_entry(2)
        await wait_until(lambda: app._notifications)
        assert len(log.requests) == 1
        assert "you  message 4999." in app.render_rows()


async def test_search_finds_unloaded_and_collapsed_text_in_both_directions(app_factory):
    old_events = (
        AssistantMessageEvent("m", calls=(make_tool_call("1", "read", path="f"),)),
        ToolEndedEvent("1", "an old Needle here"),
    )
    log = FakeSessionLog(
        *old_events,
        *(UserMessageEvent("hay") for _ in range(2000)),
        AssistantMessageEvent("m", "a **new** needle"),
        UserMessageEvent("end"),
    )
    async with app_factory(log) as app:
        app.view.start_search(KeyMap())
        app.press_keys(*"needle", "enter", "n")
        await wait_until(lambda: "  │ an old Needle here" in app.render_rows())
        app.press_keys("n")
        await wait_until(lambda: "no older match" in app.render_rows()[-1])
        app.press_keys("N")
        await wait_until(lambda: "a new needle" in app.render_rows())
        app.press_keys("v", "e", "y")
        assert app.clipboard == "needle"
        assert not app.view.is_in_copy_mode


@pytest.mark.parametrize(
    ("keys", "expected_clipboard"),
    [
        ("[Vy", f"- {SAMPLE_TEXT}"),
        ("[wvjey", "beta gamma delta epsilon zeta eta theta"),
        ("ky", SAMPLE_CODE),
        ("[y", f"- {SAMPLE_TEXT}\n\n```py\n{SAMPLE_CODE}\n```"),
        ("kV$kky", SAMPLE_CODE),
    ],
)
async def test_copy_mode_copies_text_without_borders_or_wrapping(app_factory, keys, expected_clipboard):
    async with app_factory(
        FakeSessionLog(AssistantMessageEvent("m", f"- {SAMPLE_TEXT}\n\n```py\n{SAMPLE_CODE}\n```"))
    ) as app:
        app.view.enter_copy_mode(KeyMap())
        app.press_keys(*keys)
        assert app.clipboard == expected_clipboard


async def test_mouse_drag_copies_complete_wide_characters(app_factory):
    async with app_factory(FakeSessionLog(UserMessageEvent("漢字 " + "word " * 8 + "end"))) as app:
        await app.pilot.mouse_down(app.view, (9, 0))
        await app.pilot.hover(app.view, (30, 1))
        await app.pilot.mouse_up(app.view, (30, 1))
        assert app.clipboard == "字 " + "word " * 8 + "end"


async def test_thinking_block_expands_on_click_and_collapses_on_key(app_factory):
    async with app_factory(FakeSessionLog(AssistantMessageEvent("m", thinking="one\ntwo"))) as app:
        await app.pilot.click(app.view, (3, 0))
        assert app.render_rows()[:3] == ["▾ thinking", "│ one", "│ two"]
        app.view.enter_copy_mode(KeyMap())
        app.press_keys("o", "q")
        assert app.render_rows()[:2] == ["▸ thinking  one two", ""]


async def test_copy_mode_keys_do_not_raise_while_transcript_changes(app_factory):
    text = f"{SAMPLE_TEXT}\n\n漢|b\n-|-\n1|2\n\n```py\n{SAMPLE_CODE}\n```"
    rng, keys = random.Random(1), list(KeyMap().copy_mode_bindings)
    async with app_factory(log := FakeSessionLog(*make_all_events(text) * 10)) as app:
        mutations = (
            lambda: log.push_delta(text[: rng.randrange(len(text))], rng.choice(("text", "thinking"))),
            lambda: log.push_delta("", "discard"),
            lambda: log.append_events(rng.choice(make_all_events(text))),
            lambda: app.view.scroll_by_page(rng.choice((-1, 1))),
            lambda: app.view.draw_rows(rng.randrange(1, 50), rng.randrange(1, 20)),
            app.view.toggle_folds,
            log.push_replay,
        )
        for _ in range(2000):
            app.view.enter_copy_mode(KeyMap())
            app.press_keys(rng.choice(keys))
            rng.choice(mutations)()
            await asyncio.sleep(0)
        app.view.follow_tail()
        log.push_replay(text="still here")
        assert "still here" in app.render_rows()


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
async def test_copy_writes_to_tmux_buffer_with_default_config(app_factory, monkeypatch):
    with tempfile.TemporaryDirectory() as socket_directory:  # short enough for a socket path
        tmux_command = ["tmux", "-f", "/dev/null", "-S", str(Path(socket_directory, "tmux"))]
        subprocess.run([*tmux_command, "new-session", "-d", "cat"], check=True)
        try:
            monkeypatch.setenv("TMUX", f"{tmux_command[-1]},0,0")
            async with app_factory(FakeSessionLog()) as app:
                copy_to_clipboard(app, "-a; 漢\n\tb")
                await app.workers.wait_for_complete()
            assert subprocess.check_output([*tmux_command, "show-buffer"]).decode() == "-a; 漢\n\tb"
        finally:
            subprocess.run([*tmux_command, "kill-server"], check=True)
