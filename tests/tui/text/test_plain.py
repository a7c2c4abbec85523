import json
import subprocess
import sys
from typing import get_args

import msgspec
from hypothesis import example, given
from markdown_it import MarkdownIt

from muntin.core.protocol.events import (
    AssistantMessageEvent,
    LogEntry,
    LogEvent,
    SubagentResultEvent,
    TokenUsage,
    ToolCall,
    ToolEndedEvent,
    TurnEndedEvent,
    UserMessageEvent,
)
from muntin.core.protocol.pushes import DeltaPush, LogEntryPush, ReplayPush
from muntin.core.protocol.views import SessionInfo, StreamSnapshot
from muntin.tui.text.export import to_json, to_markdown
from muntin.tui.text.plain_transcript import PlainTextFormatter, format_plain_transcript
from muntin.tui.text.summaries import summarize_call
from tests.tui.text.sample_events import make_all_events, make_tool_call
from tests.tui.text.untrusted_text import UNSAFE_CHARACTER_PATTERN, property_settings, untrusted_texts

SESSION_INFO = SessionInfo("agent:main:main", "main", "main", "main", "idle", "lab/mock", "off")


def make_entries(*events):
    return [LogEntry(seq, 0.0, event) for seq, event in enumerate(events, start=1)]


TURN_ENTRIES = make_entries(
    UserMessageEvent("List it"),
    AssistantMessageEvent("m", "Looking.\nyou: no", calls=(make_tool_call("1", "exec", command="ls"),)),
    ToolEndedEvent("1", "a\nb\n", seconds=0.12),
    SubagentResultEvent("k", "scan", "ok", "Found 14", 12, TokenUsage(2000, 300, priced_usd=0.01)),
    TurnEndedEvent("failed", error="The key was refused."),
)


def test_sample_events_include_every_event_type():
    assert {type(event) for event in make_all_events("")} == set(get_args(LogEvent))


def test_plain_text_formats_each_event_of_turn():
    assert format_plain_transcript(TURN_ENTRIES).splitlines() == [
        "you: List it",
        "agent:",
        "  Looking.",
        "  you: no",
        "▸ exec ls",
        "  a",
        "  b",
        "✓ exec ls: ok 0.1s",
        "✓ scan · done 1 Jan 00:00 · 12s · 2.3k tokens · $0.01",
        "  Found 14",
        "✗ The key was refused.",
    ]


def test_tail_prints_no_duplicate_text_across_replay():
    pushes = [
        ReplayPush("k", (TURN_ENTRIES[0],), StreamSnapshot(text="Lo")),
        DeltaPush("k", "text", "ok"),
        ReplayPush("k", (TURN_ENTRIES[0],), StreamSnapshot(text="Looking.\nyo")),
        LogEntryPush("k", TURN_ENTRIES[1]),
        DeltaPush("k", "output", "a\x1b[", "1"),
        DeltaPush("k", "output", "2J\nb\n", "1"),
        *(LogEntryPush("k", entry) for entry in TURN_ENTRIES[2:]),
    ]
    assert "".join(map(PlainTextFormatter().format_push, pushes)) == format_plain_transcript(TURN_ENTRIES)


def test_tail_prints_failure_reason_after_streamed_output():
    pushes = [
        DeltaPush("k", "output", "a\n", "1"),
        LogEntryPush("k", LogEntry(1, 0, ToolEndedEvent("1", "a\nTimed out.", "failed"))),
    ]
    assert "".join(map(PlainTextFormatter().format_push, pushes)) == "  a\n  Timed out.\n✗ tool: failed\n"


def test_plain_text_prefixes_guest_sender_named_owner():
    assert (
        format_plain_transcript(make_entries(UserMessageEvent("hi", "owner", guest=True)))
        == "guest owner: hi\n"
    )


def test_call_summary_handles_unknown_tools_and_invalid_arguments():
    assert summarize_call(make_tool_call("1", "sessions_spawn", task="Scan\nit")) == ("spawn", "Scan it")
    assert summarize_call(make_tool_call("1", "git__log", count=3, path="a")) == (
        "git__log",
        "count=3 path=a",
    )
    assert summarize_call(ToolCall("1", "exec", "{broken")) == ("exec", "arguments={broken")
    assert summarize_call(ToolCall("1", "exec", "[" * 100_000))[0] == "exec"


@property_settings
@given(untrusted_texts)
@example("# forged\n\n```\n<script>x</script> ![](http://a/b) [a](file:///x)")
@example("a\n\n## forged\n```")
def test_untrusted_text_is_escaped_in_every_export_format(text):
    entries = make_entries(*make_all_events(text))
    markdown = to_markdown(SESSION_INFO, entries)
    assert not UNSAFE_CHARACTER_PATTERN.search(
        format_plain_transcript(entries) + markdown + to_json(SESSION_INFO, entries)
    )
    tokens = MarkdownIt().parse(markdown)
    assert [token.tag for token in tokens if token.type == "heading_open" and not token.level] == [
        "h1",
        "h2",
        "h2",
    ]
    token_types = {nested_token.type for token in tokens for nested_token in (token, *(token.children or ()))}
    assert not token_types & {"html_block", "html_inline", "image"}


def test_json_export_round_trips_all_entries():
    entries = make_entries(*make_all_events("a\x1b[0m 漢"))
    assert msgspec.convert(json.loads(to_json(SESSION_INFO, entries))["entries"], list[LogEntry]) == entries


def test_text_and_transcript_modules_defer_slow_imports():
    script = """
import sys, muntin.tui.text.plain_transcript, muntin.tui.text.export
print(*{"textual", "rich"} & set(sys.modules), end="")
import muntin.tui.transcript.view, muntin.tui.transcript.confirm_body
print(*{"pygments", "markdown_it"} & set(sys.modules), end="")
"""
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == ""


def test_tail_prints_output_that_was_not_streamed():
    def format_output(streamed_text, logged_output):
        pushes = [
            DeltaPush("k", "output", streamed_text, "1"),
            LogEntryPush("k", LogEntry(1, 0, ToolEndedEvent("1", logged_output))),
        ]
        return "".join(map(PlainTextFormatter().format_push, pushes)).split()[:-3]

    assert format_output("on", "one\ntwo\nthree\n") == ["one", "two", "three"]
    assert format_output("two\n", "one\ntwo\nthree\n") == ["two", "one", "two", "three"]
