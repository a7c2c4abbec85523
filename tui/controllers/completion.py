"""Completion for the composer."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import get_args

from ...core.errors import MuntinError
from ...core.paths import HomePaths
from ...core.protocol.events import ThinkingLevel
from ...core.protocol.wire import GatewayRequest
from ..client.connection import GatewayConnection
from ..state.completion import FUZZY_PREFIX, CompletionState, compute_completion
from ..state.draft import TextDraft
from ..state.view_state import ViewState
from ..text.theme import list_theme_names
from .scheduler import UiScheduler
from .view_store import ViewStore
lazy from ...core.protocol.agents import ListSkills
lazy from ...core.protocol.files import FindFiles, ListDirectory
lazy from ...core.protocol.models import ListModelNames


class CompletionController:
    """Holds the completion options. Names from the gateway are cached until the draft is empty."""

    def __init__(
        self,
        connection: GatewayConnection,
        scheduler: UiScheduler,
        view_store: ViewStore,
        home: HomePaths,
        *,
        render_draft: Callable[[], None],
    ) -> None:
        self.completion = CompletionState()
        self._connection = connection
        self._scheduler = scheduler
        self._view_store = view_store
        self._home = home
        self._render_draft = render_draft
        self._draft = TextDraft()
        self._names_by_prefix: dict[str, Sequence[str]] = {}
        self._fuzzy_matches: Sequence[str] = ()  # of the last query that the gateway answered
        self._answered_query: str | None = None
        self._is_searching = False
        self._preloaded_projects: set[tuple[str, str]] = set()  # each with its agent

    def preload_file_index(self, view: ViewState) -> None:
        """Have the gateway index the focused project of `view`, so the first `@` search does not wait."""
        session_info = view.focused_session
        if not (session_info and session_info.project and self._connection.is_connected):
            return
        if (session_info.agent, session_info.project) not in self._preloaded_projects:
            self._preloaded_projects.add((session_info.agent, session_info.project))
            # An error is ignored here, because the first search reports it.
            self._scheduler.start_task(
                self._connection.send_request(FindFiles(session_info.key)), on_done=lambda error: None
            )

    def update_completion(self, draft: TextDraft) -> None:
        self._draft = draft
        if not draft.text:
            self._names_by_prefix, self._fuzzy_matches, self._answered_query = {}, (), None
        self.completion = compute_completion(draft, self._list_names)

    def move_selection(self, delta: int) -> None:
        self.completion = self.completion.move_selection(delta)
        self._render_draft()

    def _list_names(self, prefix: str) -> Sequence[str]:
        """Return the known names for `prefix`, and start fetching them if only the gateway has them."""
        if prefix.startswith(FUZZY_PREFIX):
            return self._list_fuzzy_matches(prefix.removeprefix(FUZZY_PREFIX))
        if prefix == "/theme":
            return list_theme_names(self._home)
        if (
            prefix not in self._names_by_prefix
            and self._connection.is_connected
            and (request := self._build_request(prefix))
        ):
            self._names_by_prefix[prefix] = ()
            self._scheduler.start_task(self._fetch_names(prefix, request))
        local_names = {
            "/think": get_args(ThinkingLevel),
            "/agent": self._view_store.view.agents,
            "/stop": ("all",),
        }
        return local_names.get(prefix) or self._names_by_prefix.get(prefix, ())

    def _list_fuzzy_matches(self, query: str) -> Sequence[str]:
        """Return the matches of `query`. Until the gateway sends them, filter those of the previous query."""
        session_info = self._view_store.view.focused_session
        if query == self._answered_query:
            return self._fuzzy_matches
        if session_info and self._connection.is_connected and not self._is_searching:
            self._is_searching = True
            self._scheduler.start_task(self._fetch_fuzzy_matches(session_info.key, query))
        return [path for path in self._fuzzy_matches if _is_subsequence(query.casefold(), path.casefold())]

    async def _fetch_fuzzy_matches(self, session_key: str, query: str) -> None:
        """Fetch the matches of `query`. With one request at a time, fast typing builds no backlog."""
        try:
            self._fuzzy_matches = await self._connection.send_request(FindFiles(session_key, query))
        finally:
            self._answered_query, self._is_searching = query, False
        self._refresh_options()

    def _refresh_options(self) -> None:
        """Recompute the options after a fetch, and keep the selected one selected."""
        _, options, selected_index = self.completion
        self.update_completion(self._draft)
        if selected_index is not None and options[selected_index] in self.completion.options:
            selected_index = self.completion.options.index(options[selected_index])
            self.completion = self.completion._replace(selected_index=selected_index)
        self._render_draft()

    def _build_request(self, prefix: str) -> GatewayRequest[list[str]] | None:
        if (session_info := self._view_store.view.focused_session) is None:
            return None
        if prefix.startswith("@"):
            return ListDirectory(session_info.key, prefix[1:])
        if prefix == "/":
            return ListSkills(session_info.agent, session_info.project)
        if prefix == "/model":
            return ListModelNames(session_info.agent)
        return None

    async def _fetch_names(self, prefix: str, request: GatewayRequest[list[str]]) -> None:
        with suppress(MuntinError):
            names = await self._connection.send_request(request)
            self._names_by_prefix[prefix] = names
            self._refresh_options()


def _is_subsequence(query: str, text: str) -> bool:
    characters = iter(text)
    return all(character in characters for character in query)
