"""A fake session log, and an app that shows one transcript of it."""

from textual.app import App

from muntin.core.paths import HomePaths
from muntin.core.protocol.events import LogEntry
from muntin.core.protocol.pushes import DeltaPush, LogEntryPush, ReplayPush
from muntin.core.protocol.sessions import HistoryPage
from muntin.core.protocol.views import StreamSnapshot
from muntin.tui.text.theme import load_theme
from muntin.tui.transcript.lines import join_span_text
from muntin.tui.transcript.state import TranscriptState
from muntin.tui.transcript.view import TranscriptView
from muntin.tui.transcript.viewport import TranscriptViewport

SESSION_KEY = "agent:main:main"


class FakeSessionLog:
    """A session's events, with gaps in their sequence numbers, and a transcript subscribed to them."""

    def __init__(self, *events):
        self.entries = [LogEntry(2 * index + 2, 0.0, event) for index, event in enumerate(events)]
        self.requests = []
        self.transcript = TranscriptState(SESSION_KEY)
        self.push_replay()

    def push_replay(self, **live_fields):
        self.transcript.apply_push(
            ReplayPush(
                SESSION_KEY,
                tuple(self.entries[-100:]),
                StreamSnapshot(**live_fields),
                has_more=len(self.entries) > 100,
            )
        )

    def append_events(self, *events, push=True):
        for event in events:
            self.entries.append(LogEntry(2 * len(self.entries) + 2, 0.0, event))
            if push:
                self.transcript.apply_push(LogEntryPush(SESSION_KEY, self.entries[-1]))

    def push_delta(self, text, kind="text", call_id=None):
        self.transcript.apply_push(DeltaPush(SESSION_KEY, kind, text, call_id))

    async def fetch_history(self, request):
        self.requests.append(request)
        if request.after is not None:
            start = request.after // 2
            return HistoryPage(
                tuple(self.entries[start : start + request.limit]), start + request.limit < len(self.entries)
            )
        end = (request.before - 1) // 2
        return HistoryPage(tuple(self.entries[max(end - request.limit, 0) : end]), end > request.limit)

    def render_rows(self, width=60):
        """Render every loaded row at `width`."""
        viewport = TranscriptViewport(self.transcript)
        viewport.width = width
        return [get_row_text(positioned_row.row) for positioned_row in viewport.iter_rows_down(None)]


class TranscriptTestApp(App):
    """An app that shows one `TranscriptView`."""

    CSS = "TranscriptView { height: 1fr; }"

    def __init__(self, log, home_directory, theme="dark"):
        super().__init__()
        self.register_theme(load_theme(theme, HomePaths.from_directory(home_directory)))
        self.theme = theme
        self.view = TranscriptView(log.transcript, log.fetch_history)
        self.view.redraws_immediately = True

    def compose(self):
        yield self.view

    def render_rows(self):
        self.view.redraw_changes()
        return [strip.text[1:].rstrip() for strip in self.view.render_lines(self.view.size.region)]

    def press_keys(self, *keys):
        for key in keys:
            self.view.process_key(key, key if len(key) == 1 else None)


def get_row_text(row):
    return join_span_text((*row.prefix, *row.spans)).rstrip()
