"""The bottom row of the screen."""

from rich.cells import cell_len
from textual.strip import Strip

from ...core.protocol.views import SessionInfo
from ..state import session_labels, windows
from ..state.keymap import KeyMap
from ..state.view_state import ViewState
from ..text.abbreviations import abbreviate_names
from .panel import TextPanel, TextPart, clamp_scroll_offset

_NAME_WIDTH_LIMITS = (24, 16, 11, 9, 7, 5, 0)  # tried in order until all entries fit
_MIN_ENTRY_WIDTH = 3
_COLUMNS_PER_LISTED_WINDOW = 45
_MAX_WINDOW_NAME_WIDTH = 14


class SessionStrip(TextPanel):
    """Lists every pane by number, then the other windows, and counts open confirms and unseen results."""

    background_role = "panel"

    def __init__(self, keymap: KeyMap, host: str) -> None:
        super().__init__()
        self.view = ViewState()
        self._host = host
        self._keymap = keymap
        self._entry_end_columns: list[tuple[int, int]] = []  # (end column, pane number) of each entry
        self._window_columns: dict[str, range] = {}  # by window id

    def find_window_at(self, x: int) -> str | None:
        return next((window_id for window_id, columns in self._window_columns.items() if x in columns), None)

    def find_pane_at(self, x: int) -> int | None:
        return next(
            (pane_number for end_column, pane_number in self._entry_end_columns if x < end_column), None
        )

    def draw_rows(self, width: int, height: int) -> list[Strip]:
        other_windows = windows.list_other_windows(self.view)
        counter_strip = self._render_counters(width, bool(other_windows))
        counter_strip = (
            self._render_windows(other_windows, width, width - counter_strip.cell_length) + counter_strip
        )
        available_width = width - counter_strip.cell_length
        entries = self._build_entries(available_width)
        row, self._entry_end_columns = self.build_strip(), []
        for pane_number, parts in entries.items():
            row += self.build_strip(*parts)
            self._entry_end_columns.append((row.cell_length, pane_number))
        if hidden_count := len(self.view.panes) - len(entries):
            row += self.build_strip((f" +{hidden_count}", "muted"))
        return [self.join_justified(row, counter_strip, width)]

    def _build_entries(self, available_width: int) -> dict[int, list[TextPart]]:
        """Return an entry for every pane, with the longest names that fit in `available_width`.

        If even unnamed entries do not fit, return only those around the focused pane.
        """
        pane_numbers = sorted(self.view.panes)
        for max_name_width in (
            _NAME_WIDTH_LIMITS if len(pane_numbers) * _MIN_ENTRY_WIDTH <= available_width else ()
        ):
            names = {
                number: session_labels.format_session_name(self.view.get_session(number))
                for number in pane_numbers
            }
            abbreviations = abbreviate_names(names.values(), max_name_width - 1)
            entries = {
                number: self._build_entry(number, abbreviations[name]) for number, name in names.items()
            }
            if sum(cell_len(text) for parts in entries.values() for text, _ in parts) <= available_width:
                return entries
        max_entry_count = max(1, available_width // (len(str(max(pane_numbers, default=0))) + 4) - 1)
        first_index = clamp_scroll_offset(
            len(pane_numbers), max_entry_count, 0, pane_numbers.index(self.view.focus) if pane_numbers else 0
        )
        return {
            pane_number: self._build_entry(pane_number, "")
            for pane_number in pane_numbers[first_index : first_index + max_entry_count]
        }

    def _build_entry(self, pane_number: int, name: str) -> list[TextPart]:
        session_info = self.view.get_session(pane_number)
        badge = session_labels.get_status_badge(session_info)
        parts = [
            (f" {pane_number}", "muted"),
            (name and f" {name}", ""),
            (" " if badge is session_labels.IDLE_BADGE else f" {badge.glyph} ", badge.color_role),
        ]
        if pane_number == self.view.focus:
            return [(text, "primary bold reverse") for text, _ in parts]
        return (
            [(text, "muted") for text, _ in parts]
            if self.view.is_folded(pane_number) and session_info.seen
            else parts
        )

    def _render_windows(
        self, other_windows: list[windows.WindowSummary], width: int, end_column: int
    ) -> Strip:
        """Render the first of `other_windows`, and one entry with the most urgent badge of the rest."""
        self._window_columns = {}
        if not other_windows:
            return self.build_strip()
        listed_count = max(1, width // _COLUMNS_PER_LISTED_WINDOW)
        listed_windows, unlisted_windows = other_windows[:listed_count], other_windows[listed_count:]
        names = [session_labels.format_session_name(window.main_session) for window in listed_windows]
        abbreviations = abbreviate_names(names, min(_MAX_WINDOW_NAME_WIDTH, width // 8))
        entries = [
            self._render_window_entry(abbreviations[name], window.notable_sessions)
            for name, window in zip(names, listed_windows, strict=True)
        ]
        if unlisted_windows:
            unlisted_sessions = [*window.notable_sessions for window in unlisted_windows]
            entries.append(self._render_window_entry(f"+{len(unlisted_windows)}", unlisted_sessions))
        start_column = end_column - sum(entry.cell_length for entry in entries)
        for window, entry in zip(other_windows, entries, strict=False):
            columns = range(start_column, start_column := start_column + entry.cell_length)
            self._window_columns[windows.get_window_id(window.main_session)] = columns
        key_hint = self.build_strip(
            (" │ ", "muted"), (self._keymap.get_key_label("next-project"), "accent bold")
        )
        return Strip.join([key_hint, *entries])

    def _render_window_entry(self, name: str, notable_sessions: list[SessionInfo]) -> Strip:
        if badge := session_labels.find_attention_badge(notable_sessions):
            return self.build_strip((f" {name}", ""), (f" {badge.glyph} ", f"{badge.color_role} bold"))
        return self.build_strip((f" {name} ", "muted"))

    def _render_counters(self, width: int, has_other_windows: bool) -> Strip:
        get_key_label, parts = self._keymap.get_key_label, list[TextPart]()
        if confirm_count := len(self.view.confirms):
            parts += [
                (" ", ""),
                (f" {confirm_count} to confirm: {get_key_label('confirm')} ", "warning bold reverse"),
            ]
        if (unseen_count := len(self.view.unseen_sessions)) and (width >= 100 or not parts):
            parts.append((f" {unseen_count} unseen ", "success"))
        if self._host and width >= 60:
            parts.append((f" {self._host} ", "secondary"))
        if width >= 100 or not (parts or has_other_windows):
            parts += [(f" {get_key_label('help')}", "accent bold"), (" keys ", "muted")]
        return self.build_strip(*parts)
