from hypothesis import given, settings
from rich.cells import cell_len

from muntin.core.paths import HomePaths
from muntin.core.protocol.escape import escape_invisible
from muntin.core.protocol.events import (
    AssistantMessageEvent,
    ConfirmResolvedEvent,
    ToolEndedEvent,
    ToolStartedEvent,
    TurnEndedEvent,
    UserMessageEvent,
)
from muntin.tui.text.theme import load_theme
from muntin.tui.transcript.confirm_body import render_confirm_body
from muntin.tui.transcript.state import MAX_ENTRY_COUNT
from tests.tui.text.sample_events import make_all_events, make_tool_call
from tests.tui.text.untrusted_text import UNSAFE_CHARACTER_PATTERN, generate_chunked_text, property_settings
from tests.tui.transcript.harness import FakeSessionLog

DIFF = "--- a/f\n+++ b/f\n@@ -7,2 +7,2 @@\n same\n-old\n+new\n"


def test_logged_reply_replaces_streamed_text():
    log = FakeSessionLog(UserMessageEvent("Hi"))
    log.push_delta("First. Second", "thinking")
    log.push_delta("Hel")
    assert log.render_rows() == ["you  Hi", "", "▸ thinking  Second", "", "Hel"]
    log.append_events(AssistantMessageEvent("m", "Hello", "First. Second"), TurnEndedEvent("ok"))
    assert log.render_rows() == ["you  Hi", "", "▸ thinking  First. Second", "", "Hello"]


def test_discard_delta_removes_streamed_text():
    log = FakeSessionLog()
    log.push_delta("Half a")
    log.push_delta("", "discard")
    log.push_delta("Whole")
    assert log.render_rows() == ["Whole"]


def test_replay_adds_missed_entries_without_duplicates():
    log = FakeSessionLog(UserMessageEvent("one"))
    log.push_delta("tw")
    log.append_events(AssistantMessageEvent("m", "two"), push=False)
    log.push_replay(text="thr")
    log.push_delta("ee")
    assert log.render_rows() == ["you  one", "", "two", "", "three"]
    assert log.transcript.last_seq == log.entries[-1].seq


def test_replay_of_restored_log_replaces_transcript():
    log = FakeSessionLog(UserMessageEvent("one"), UserMessageEvent("two"))
    log.entries.clear()
    log.append_events(UserMessageEvent("other"), push=False)
    log.push_replay()
    log.append_events(UserMessageEvent("next"))
    assert log.render_rows() == ["you  other", "", "you  next"]


def test_command_shows_latest_output_while_running_and_when_finished():
    log = FakeSessionLog(AssistantMessageEvent("m", calls=(make_tool_call("1", "exec", command="make"),)))
    log.append_events(ConfirmResolvedEvent("1", "exec make", "once"), ToolStartedEvent("1", "host"))
    log.push_delta("".join(f"{index}\n" for index in range(9)) + "\x1b[", "output", "1")
    log.push_delta("2Jlast", "output", "1")
    expected_running_rows = [
        "▸ exec make     host ● running",
        "  ✓ allowed once",
        "  │ 6",
        "  │ 7",
        "  │ 8",
        "  │ last",
    ]
    assert log.render_rows(30) == expected_running_rows
    log.append_events(ToolEndedEvent("1", "all of it", seconds=2))
    assert log.render_rows(30) == ["▸ exec make       host ok 2.0s", "  ✓ allowed once", "  │ all of it"]
    log.transcript.toggle_folds()
    assert log.render_rows(30)[1:] == ["  $ make", "  ✓ allowed once", "  │ all of it"]


def test_edit_result_renders_as_diff():
    log = FakeSessionLog(
        AssistantMessageEvent("m", calls=(make_tool_call("1", "edit", path="f"),)),
        ToolEndedEvent("1", "done", diff=DIFF),
    )
    assert log.render_rows()[2:] == ["     7  same", "     8 -old", "     8 +new"]


def test_failed_turn_renders_as_one_line():
    assert FakeSessionLog(TurnEndedEvent("failed", error="No key.\nAdd one.")).render_rows() == [
        "✗ No key. Add one."
    ]


def test_transcript_evicts_oldest_blocks_above_entry_limit():
    log = FakeSessionLog()
    log.append_events(*(UserMessageEvent(str(index)) for index in range(3 * MAX_ENTRY_COUNT)))
    assert len(log.transcript.blocks) <= MAX_ENTRY_COUNT
    assert log.transcript.has_older
    assert log.render_rows()[-1] == f"you  {3 * MAX_ENTRY_COUNT - 1}"


@settings(property_settings, max_examples=60)
@given(generate_chunked_text())
def test_untrusted_text_is_sanitized_in_every_block_type(chunks):
    log = FakeSessionLog(*make_all_events("".join(chunks)))
    for chunk in chunks:
        for kind in ("thinking", "text", "output"):
            log.push_delta(chunk, kind, "2")
    for _ in range(2):
        for row in log.render_rows(24):
            assert not UNSAFE_CHARACTER_PATTERN.search(row) and "\n" not in row and "\t" not in row
            assert cell_len(row) <= 24
        log.transcript.toggle_folds()


def test_confirm_card_renders_every_character(tmp_path):
    theme = load_theme("dark", HomePaths.from_directory(tmp_path))

    @settings(property_settings, max_examples=60)
    @given(generate_chunked_text())
    def check_card(chunks):
        body = "".join(chunks)
        for body_kind in ("command", "diff", "text"):
            strips = render_confirm_body(body, body_kind, 20, theme)
            rendered_characters = iter("".join(strip.text for strip in strips))
            assert all(
                character in rendered_characters for character in "".join(escape_invisible(body).split())
            )
            assert all(
                cell_len(strip.text) <= 20 and not UNSAFE_CHARACTER_PATTERN.search(strip.text)
                for strip in strips
            )

    check_card()


def test_confirm_card_distinguishes_wrapped_line_from_new_line(tmp_path):
    strips = render_confirm_body(
        "echo 12345 rm x\nls\r", "command", 13, load_theme("dark", HomePaths.from_directory(tmp_path))
    )
    assert [strip.text for strip in strips] == ["$ echo 12345 ", "↪ rm x", "  ls<U+000D>"]
