"""Full-text search in the history of one agent."""

from collections.abc import Callable, Sequence

from textual.geometry import Size

from ...core.protocol.sessions import HistoryMatch, SearchHistory
from ..client.connection import GatewayConnection
from ..controllers.navigation import SessionNavigator
from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..controllers.transcript import TranscriptController
from ..state import session_labels
from .picker import PickerAction, PickerOverlay, PickerRow

DEBOUNCE_SECONDS = 0.1
_SEARCH_TIMER = "search"
_PLACEHOLDER_TEXT = "Type words to find in this agent's messages, commands and their output."


class HistorySearchOverlay(PickerOverlay[HistoryMatch]):
    """Sends the filter text to the gateway as a query. Enter jumps to the selected match."""

    def __init__(
        self,
        overlay_stack: OverlayStack,
        scheduler: UiScheduler,
        connection: GatewayConnection,
        navigator: SessionNavigator,
        transcripts: TranscriptController,
        agent_id: str,
        get_time: Callable[[], float],
    ) -> None:
        open_action = PickerAction[HistoryMatch](
            "enter", "go there", lambda match: self.start_task(self._open_match(match))
        )
        super().__init__(
            overlay_stack, scheduler, f"Search {agent_id}", [open_action], empty_text=_PLACEHOLDER_TEXT
        )
        self._connection = connection
        self._navigator = navigator
        self._transcripts = transcripts
        self._agent_id = agent_id
        self._get_time = get_time
        self.set_rows([])

    def get_preferred_size(self, available_size: Size) -> Size:
        return Size(140, 30)

    def filter_rows(self, rows: Sequence[PickerRow[HistoryMatch]]) -> Sequence[PickerRow[HistoryMatch]]:
        return rows

    def handle_filter_change(self) -> None:
        super().handle_filter_change()
        self.scheduler.cancel_timer(_SEARCH_TIMER)
        self.scheduler.schedule_once(
            _SEARCH_TIMER,
            DEBOUNCE_SECONDS,
            lambda: self.start_task(self._search_history(self.filter_draft.text)),
        )

    async def _search_history(self, query: str) -> None:
        matches: Sequence[HistoryMatch] = ()
        if query.strip():
            matches = await self._connection.send_request(SearchHistory(query, self._agent_id))
        if query == self.filter_draft.text:
            self.empty_text = "Nothing matches." if query.strip() else _PLACEHOLDER_TEXT
            self.set_rows([self._build_row(match) for match in matches])

    def _build_row(self, match: HistoryMatch) -> PickerRow[HistoryMatch]:
        age_text = session_labels.format_age(self._get_time() - match.at)
        return PickerRow(match, match.label, match.excerpt, age_text, id=f"{match.session} {match.seq}")

    async def _open_match(self, match: HistoryMatch) -> None:
        await self._navigator.open_session(match.session)
        if transcript_view := self._transcripts.find_focused_view():
            transcript_view.jump_to_entry(match.seq)
