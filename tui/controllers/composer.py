"""The draft and input history of each session, and sending messages."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...core.errors import MuntinError
from ...core.protocol.sessions import (
    MAX_MESSAGE_CHARS,
    FindSession,
    LoadDraft,
    SaveDraft,
    SendMessage,
    WithdrawMessage,
)
from ...core.protocol.slash import parse_slash_command
from ..client.connection import GatewayConnection
from ..client.errors import GatewayDisconnectedError
from ..state import reducer
from ..state.completion import CompletionState
from ..state.draft import RowRangeLister, TextDraft
from ..state.undo_history import UndoHistory
from ..state.view_state import ViewState
from .completion import CompletionController
from .notice_store import NoticeStore
from .scheduler import UiScheduler
from .view_store import ViewStore
lazy from ...core.protocol.image_paths import find_image_paths
lazy from ..client.local_images import read_local_images

SAVE_DELAY_SECONDS = 1
OVERDUE_DELAY_SECONDS = 0.3  # a healthy gateway acknowledges sooner, so the layout does not flicker
_OVERDUE_TIMER = "acknowledgement"
MAX_TOAST_CHARS = 60  # longer output of a slash command is shown as a notice, which does not expire


class _HistoryPosition(NamedTuple):
    offset: int  # counted back from the newest entry
    stashed_draft: TextDraft  # restored when the offset returns to 0


class ComposerController:
    """Edits, saves and sends drafts. No text is discarded until the gateway has acknowledged it."""

    def __init__(
        self,
        connection: GatewayConnection,
        scheduler: UiScheduler,
        view_store: ViewStore,
        notices: NoticeStore,
        completer: CompletionController,
        *,
        is_remote: bool,
        list_row_ranges: RowRangeLister,
        render_draft: Callable[[], None],
    ) -> None:
        self.has_input = False  # whether the user has typed anything since launch
        self.unacknowledged_texts: list[str] = []
        self.has_overdue_texts = False  # whether the acknowledgement of `unacknowledged_texts` is late
        self._connection = connection
        self._scheduler = scheduler
        self._view_store = view_store
        self._notices = notices
        self._completer = completer
        self._is_remote = is_remote
        self._image_read_lock = asyncio.Lock()  # keeps messages in order
        self._list_row_ranges = list_row_ranges
        self._render_draft = render_draft
        self._session_key = ""  # empty until the gateway has identified the main session
        self._drafts = {"": TextDraft()}
        self._undo_histories: defaultdict[str, UndoHistory] = defaultdict(UndoHistory)
        self._unsaved_session_keys: set[str] = set()
        self._histories: dict[str, list[str]] = {"": []}
        self._history_position: _HistoryPosition | None = None
        self._first_session_key: asyncio.Future[str] | None = None

    @property
    def draft(self) -> TextDraft:
        return self._drafts[self._session_key]

    @property
    def completion(self) -> CompletionState:
        return self._completer.completion

    @property
    def input_history(self) -> list[str]:
        """The texts that were sent to the current session, oldest first."""
        return self._histories[self._session_key]

    def set_draft(self, draft: TextDraft, *, show_completions: bool = True) -> None:
        self._undo_histories[self._session_key].record_edit(self.draft, draft)
        self._store_draft(draft, show_completions)
        self._render_draft()

    def undo_edit(self) -> None:
        if previous_draft := self._undo_histories[self._session_key].pop_draft():
            self._history_position = None
            self._store_draft(previous_draft, show_completions=False)
            self._render_draft()

    def clear_draft(self) -> None:
        """Move the draft's text to its kill buffer."""
        self._history_position = None
        self.set_draft(self.draft.delete_range(0, len(self.draft.text)))

    def on_view_change(self, view: ViewState, by_user: bool) -> None:
        """Switch to the focused session of `view`. Unless `by_user`, the current draft moves to it."""
        session_info = view.focused_session
        if session_info is None or session_info.key == self._session_key:
            return
        previous_key, session_key = self._session_key, session_info.key
        self._session_key, self._history_position = session_key, None
        if session_key not in self._drafts:
            self._drafts[session_key], self._histories[session_key] = TextDraft(), []
            self._scheduler.start_task(self._load_draft(session_key))
        previous_text = self._drafts[previous_key].text
        if previous_text and not (by_user and previous_key):
            self._drafts[previous_key] = TextDraft()
            self._mark_unsaved(previous_key)
            self._restore_text(session_key, previous_text)
        if self._first_session_key and not self._first_session_key.done():
            self._first_session_key.set_result(session_key)
        self._completer.update_completion(TextDraft())

    def move_vertically(self, direction: int) -> None:
        """Move in `direction` through the completions, else the draft's rows, else the history.

        Up in an empty draft first takes back the session's newest queued message.
        """
        session_info = self._view_store.view.focused_session
        if direction < 0 and not self.draft.text and session_info and session_info.queued:
            self._scheduler.start_task(self._withdraw_message(session_info.key))
        else:
            self._move_in_draft_or_history(direction)

    def _move_in_draft_or_history(self, direction: int) -> None:
        history = self.input_history
        offset, stashed_draft = self._history_position or (0, self.draft)
        if self.completion.options:
            self._completer.move_selection(direction)
        elif moved_draft := self.draft.move_to_adjacent_row(direction, self._list_row_ranges):
            self.set_draft(moved_draft, show_completions=False)
        elif 0 <= (offset := offset - direction) <= len(history):
            self._history_position = _HistoryPosition(offset, stashed_draft) if offset else None
            draft = TextDraft.from_text(history[-offset]) if offset else stashed_draft
            self.set_draft(draft, show_completions=False)

    def send_draft(self) -> None:
        text = self.draft.text.strip("\n").rstrip()
        if len(text) > MAX_MESSAGE_CHARS:
            raise MuntinError(
                f"The message has {len(text):,} characters, and the limit is {MAX_MESSAGE_CHARS:,}."
            )
        if text:
            self.send_text(text)
            self.move_draft_to_history(text)

    def send_text(self, text: str) -> None:
        """Send `text` to the current session. If the request fails, `text` returns to the draft."""
        self.unacknowledged_texts.append(text)
        self._scheduler.start_task(self._send_message(self._session_key, text))
        self._scheduler.schedule_deferred_render()
        self._scheduler.schedule_once(_OVERDUE_TIMER, OVERDUE_DELAY_SECONDS, self._mark_overdue)

    def move_draft_to_history(self, text: str) -> None:
        """Append `text` to the history, unless it repeats the last entry, and empty the draft."""
        history = self._histories[self._session_key]
        if history[-1:] != [text]:
            history.append(text)
        self._history_position = None
        self._undo_histories.pop(self._session_key, None)
        self._store_draft(TextDraft(kill_buffer=self.draft.kill_buffer), show_completions=False)
        # Redraw from a timer, so that the request is written first.
        self._scheduler.schedule_once("clear_composer", 0, self._render_draft)

    async def save_drafts(self) -> None:
        if not self._connection.is_connected:
            return
        for session_key in sorted(self._unsaved_session_keys - {""}):
            text = self._drafts[session_key].text
            try:
                await self._connection.send_request(SaveDraft(session_key, text))
            except MuntinError:
                continue  # the draft stays unsaved, and `print_unsaved_drafts` prints it on exit
            if text == self._drafts[session_key].text:
                self._unsaved_session_keys.discard(session_key)

    def print_unsaved_drafts(self) -> None:
        """Print each text that the gateway has not acknowledged to stderr, after the screen has closed."""
        texts = [
            *self.unacknowledged_texts,
            *(self._drafts[session_key].text for session_key in sorted(self._unsaved_session_keys)),
        ]
        with suppress(OSError):
            for text in filter(str.strip, texts):
                print(f"Not sent:\n{text}", file=sys.stderr)

    def _store_draft(self, draft: TextDraft, show_completions: bool) -> None:
        self.has_input = True
        if draft.text != self.draft.text:
            self._mark_unsaved(self._session_key)
        self._drafts[self._session_key] = draft
        self._completer.update_completion(draft if show_completions else TextDraft())

    async def _send_message(self, session_key: str, text: str) -> None:
        if not session_key:
            self._first_session_key = self._first_session_key or asyncio.get_running_loop().create_future()
            session_key = await self._first_session_key
        try:
            client_images = await self._read_client_images(text)
            request = SendMessage(self._resolve_project_path(text), session_key, client_images=client_images)
            result = await self._connection.send_request(request)
        except MuntinError as error:
            self._remove_unacknowledged_text(text)
            self._restore_text(session_key, text)
            if isinstance(error, GatewayDisconnectedError):
                raise MuntinError(
                    f"{error} Your message is back in the composer: it may or may not have arrived."
                ) from None
            raise
        self._remove_unacknowledged_text(text)
        if result.session != session_key:
            session_info = await self._connection.send_request(FindSession(result.session))
            view = reducer.switch_to_session(self._view_store.view, session_info)
            self._view_store.set_view(view, by_user=False)
        elif "\n" in result.output or len(result.output) > MAX_TOAST_CHARS:
            self._notices.show_notice(result.output)
        elif result.output:
            self._notices.show_toast(result.output)

    async def _read_client_images(self, text: str) -> dict[str, bytes]:
        if not self._is_remote:
            return {}
        async with self._image_read_lock:
            raw_paths = find_image_paths(text)
            return await asyncio.to_thread(read_local_images, raw_paths) if raw_paths else {}

    def _mark_overdue(self) -> None:
        self.has_overdue_texts = True
        self._scheduler.schedule_render()

    def _remove_unacknowledged_text(self, text: str) -> None:
        self.unacknowledged_texts.remove(text)
        if self.has_overdue_texts:
            self._scheduler.schedule_render()
        if not self.unacknowledged_texts:
            self.has_overdue_texts = False
            self._scheduler.cancel_timer(_OVERDUE_TIMER)

    async def _withdraw_message(self, session_key: str) -> None:
        if (text := await self._connection.send_request(WithdrawMessage(session_key))) is not None:
            self._restore_text(session_key, text)
        elif session_key == self._session_key and not self.draft.text:
            self._notices.show_toast("No message of yours is queued, so this is one that was already sent.")
            self._move_in_draft_or_history(-1)

    def _resolve_project_path(self, text: str) -> str:
        """Make the path in a `/project` command absolute, as the gateway has another working directory."""
        slash_name, directory = parse_slash_command(text) or ("", "")
        if slash_name != "project" or not directory or directory.startswith("~") or self._is_remote:
            return text
        return f"/project {Path(directory).resolve()}"

    async def _load_draft(self, session_key: str) -> None:
        with suppress(MuntinError):
            saved_input = await self._connection.send_request(LoadDraft(session_key))
            history = self._histories[session_key]
            history[:0] = saved_input.history
            if not self._drafts[session_key].text:
                self._drafts[session_key] = TextDraft.from_text(saved_input.draft)
            elif saved_input.draft:
                history.append(saved_input.draft)
                self._notices.show_toast("An earlier draft is in the history: press Up.")
            self._scheduler.schedule_render()

    def _restore_text(self, session_key: str, text: str) -> None:
        """Prepend `text` to the draft of `session_key`."""
        previous_draft = self._drafts[session_key]
        draft = previous_draft.replace_range(0, 0, f"{text}\n" if previous_draft.text else text)
        self._drafts[session_key] = draft.move_cursor(len(draft.text))
        self._undo_histories[session_key].record_edit(previous_draft, draft)
        self._mark_unsaved(session_key)
        self._scheduler.schedule_render()

    def _mark_unsaved(self, session_key: str) -> None:
        self._unsaved_session_keys.add(session_key)
        self._scheduler.schedule_once(
            "save_drafts", SAVE_DELAY_SECONDS, lambda: self._scheduler.start_task(self.save_drafts())
        )
