"""Format a transcript as plain text, for a pipe or a terminal without the TUI."""

from collections.abc import Iterable
from textwrap import indent

from ...core.protocol.events import AssistantMessageEvent, LogEntry, ToolEndedEvent, UserMessageEvent
from ...core.protocol.pushes import DeltaPush, LogEntryPush, Push, ReplayPush
from .glyphs import GLYPHS
from .sanitize import StreamSanitizer, sanitize_text
from .summaries import build_headline, format_speaker, summarize_call, summarize_result

MAX_COMPARED_CHARS = 1_000_000  # more than a logged tool result has


def _get_unprinted_output(printed_text: str, logged_output: str) -> str:
    """Return what follows `printed_text` in `logged_output`, or all of it if `printed_text` is no prefix.

    A stream is rate-limited and may skip text, so only the logged output is known to be complete.
    """
    printed_text, output = sanitize_text(printed_text), sanitize_text(logged_output)
    if printed_text.rstrip() == output.rstrip():
        return ""
    return output.removeprefix(printed_text) if output.startswith(printed_text) else logged_output


def format_plain_transcript(entries: Iterable[LogEntry]) -> str:
    """Format `entries` as sanitized text that is empty or ends with a newline."""
    return PlainTextFormatter().format_entries(entries)


class PlainTextFormatter:
    """Converts one session's pushes to printable text, without repeating text that was already streamed.

    Only muntin's own text starts in the first column, so untrusted text cannot impersonate another speaker.
    """

    def __init__(self) -> None:
        self._streamed_text: dict[str | None, str] = {}  # by call id; None is the reply
        self._sanitizers: dict[str | None, StreamSanitizer] = {}
        self._call_summaries: dict[str, str] = {}
        self._last_seq = -1
        self._is_mid_line = False

    def format_push(self, push: Push) -> str:
        match push:
            case ReplayPush():
                logged_text = self.format_entries(push.entries)
                live_streams = [(None, push.stream_snapshot.text), *push.stream_snapshot.output.items()]
                return logged_text + "".join(
                    self._format_remaining_text(call_id, text) for call_id, text in live_streams
                )
            case LogEntryPush():
                return self.format_entries([push.entry])
            case DeltaPush(kind="text" | "output"):
                return self._format_chunk(push.call, push.text)
            case DeltaPush(kind="discard") if self._end_stream(None):
                return self._format_line(f"{GLYPHS.waiting} that reply broke off; trying again")
        return ""

    def format_entries(self, entries: Iterable[LogEntry]) -> str:
        return "".join(self._format_entry(entry) for entry in entries if entry.seq > self._last_seq)

    def _format_entry(self, entry: LogEntry) -> str:
        self._last_seq = entry.seq
        match event := entry.event:
            case UserMessageEvent():
                text = sanitize_text(event.text).rstrip() + " [image]" * len(event.images)
                return self._format_line(f"{format_speaker(event)}: {indent(text, '  ').lstrip()}")
            case AssistantMessageEvent():
                text = self._format_remaining_text(None, event.text) + self._format_line("")
                self._end_stream(None)
                for call in event.calls:
                    self._call_summaries[call.id] = " ".join(summarize_call(call)).rstrip()
                    text += self._format_line(f"{GLYPHS.collapsed} {self._call_summaries[call.id]}")
                return text
            case ToolEndedEvent():
                output = _get_unprinted_output(self._streamed_text.get(event.call, ""), event.output)
                if output == event.output:  # the streamed text is no prefix of it
                    output = self._format_line("") + self._format_chunk(event.call, output)
                else:
                    output = self._format_chunk(event.call, output)
                self._end_stream(event.call)
                glyph = GLYPHS.ok if event.status == "ok" else GLYPHS.failed
                call_summary = self._call_summaries.pop(event.call, "tool")
                return output + self._format_line(f"{glyph} {call_summary}: {summarize_result(event)}")
        if headline := build_headline(event, entry.at):
            return self._format_line(
                indent("\n".join(filter(None, (str(headline), headline.body, headline.footer))), "  ").strip()
            )
        return ""

    def _format_remaining_text(self, call_id: str | None, full_text: str) -> str:
        printed_text = self._streamed_text.get(call_id, "")
        if call_id is not None and printed_text:
            return ""  # a replay has only the output's tail, which cannot be aligned with the printed text
        return self._format_chunk(call_id, full_text.removeprefix(printed_text))

    def _format_chunk(self, call_id: str | None, chunk: str) -> str:
        if not chunk:
            return ""
        output = self._format_line("agent:") if call_id is None and call_id not in self._streamed_text else ""
        self._streamed_text[call_id] = self._streamed_text.get(call_id, "") + chunk
        if call_id is not None:
            self._streamed_text[call_id] = self._streamed_text[call_id][:MAX_COMPARED_CHARS]
        text = self._sanitizers.setdefault(call_id, StreamSanitizer()).sanitize_chunk(chunk)
        for line in text.splitlines(keepends=True):
            output += line if self._is_mid_line or line == "\n" else f"  {line}"
            self._is_mid_line = not line.endswith("\n")
        return output

    def _end_stream(self, call_id: str | None) -> str:
        self._sanitizers.pop(call_id, None)
        return self._streamed_text.pop(call_id, "")

    def _format_line(self, text: str) -> str:
        line_break = "\n" if self._is_mid_line else ""
        self._is_mid_line = False
        return f"{line_break}{text}\n" if text else line_break
