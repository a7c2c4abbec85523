"""Answering a confirm with the keyboard."""

from collections.abc import Callable
from math import inf
from time import monotonic
from typing import cast

from msgspec.structs import replace

from ...core.protocol.confirms import AnswerConfirm
from ...core.protocol.events import ConfirmChoice
from ...core.protocol.views import QUESTION_TOOL_NAME, Confirm
from ..client.connection import GatewayConnection
from ..state import reducer
from ..state.composer_answer import DraftOrigin, find_composer_answer
from ..state.draft import TextDraft
from ..state.keymap import KeyMap, KeyPress
from ..state.screen_state import ConfirmAnswerState, ConfirmFocus
from ..text.sanitize import truncate_line
from ..widgets.confirm_card import DECLINE_KEY, ConfirmCard
from .notice_store import NoticeStore
from .scheduler import UiScheduler
from .view_store import ViewStore

MAX_PASTED_NOTE_CHARS = 10_000
REACTION_SECONDS = 0.5  # a key this soon after a card appears was meant for the card before it
_SCROLL_ROWS_BY_KEY = frozendict(up=-1, down=1, pageup=-10, pagedown=10)


class ConfirmController:
    """Gives a confirm card the keyboard focus only on request, and returns the focus after one answer.

    A key that was pressed while the card was hidden or covered never answers it, unless a notice quoted its
    whole body. A draft answers only a card that was visible when its first key was typed, and never allows a
    command that is partly out of view. An answer never discards a selected grant option.
    """

    def __init__(
        self,
        connection: GatewayConnection,
        scheduler: UiScheduler,
        view_store: ViewStore,
        notices: NoticeStore,
        keymap: KeyMap,
        *,
        get_card: Callable[[Confirm], ConfirmCard],
        is_confirm_quoted: Callable[[Confirm], bool],
    ) -> None:
        self._connection = connection
        self._scheduler = scheduler
        self._view_store = view_store
        self._notices = notices
        self._keymap = keymap
        self._get_card = get_card
        self._is_confirm_quoted = is_confirm_quoted
        self._card: ConfirmCard | None = None
        self._answer_state = ConfirmAnswerState()
        self._previous_focus = ("", False)  # the session key, and whether its pane was zoomed
        self._unacknowledged_confirm_ids: set[str] = set()
        self._accept_keys_from = inf  # keys from this time on are accepted although the card is not drawn
        self._buffered_keys: list[KeyPress] = []  # accepted keys that wait for the card's first draw
        self._ignores_enter = False  # the previous key was an answer, so Enter is not meant for the draft
        self._draft_origins: dict[str, DraftOrigin] = {}  # by session key

    @property
    def confirm_focus(self) -> ConfirmFocus | None:
        """The open confirm that has the keyboard focus, if any."""
        if self._card and self._card.confirm.id in self._view_store.view.confirms:
            return ConfirmFocus(self._card.confirm, self._answer_state)
        return None

    def focus_confirm(self, confirm: Confirm | None = None) -> None:
        """Give the keyboard focus to `confirm`, by default the oldest unanswered confirm."""
        view = self._view_store.view
        pending_confirms = (
            candidate
            for candidate in view.confirms.values()
            if candidate.id not in self._unacknowledged_confirm_ids and candidate.session in view.sessions
        )
        if not (confirm := confirm or next(pending_confirms, None)):
            self._notices.show_toast("Nothing waits for a confirm.")
            return
        self.release_focus()
        self._previous_focus = (view.panes[view.focus].session, view.zoomed)
        self._card = self._get_card(confirm)
        self._answer_state = ConfirmAnswerState("note" if confirm.tool == QUESTION_TOOL_NAME else "choose")
        self._accept_keys_from = monotonic() if self._is_confirm_quoted(confirm) else inf
        self._view_store.set_view(reducer.focus_session(view, view.sessions[confirm.session]))

    def release_focus(self) -> None:
        """Remove the keyboard focus from the card, and keep its pane focused."""
        if self._card:
            self._card, self._buffered_keys = None, []
            self._scheduler.schedule_render()

    def restore_focus(self) -> None:
        """Remove the keyboard focus from the card, if one has it, and refocus the previous pane."""
        if self._card:
            self.release_focus()
            view, (session_key, zoomed) = self._view_store.view, self._previous_focus
            if session_info := view.sessions.get(session_key):
                self._view_store.set_view(replace(reducer.focus_session(view, session_info), zoomed=zoomed))

    def process_key(self, key: KeyPress) -> bool:
        """Return whether the focused card consumed `key`.

        Any other key removes the focus from the card, so that continued typing cannot answer the confirm.
        """
        card, answer_state = self._card, self._answer_state
        ignores_enter, self._ignores_enter = self._ignores_enter, False
        if card is None or self.confirm_focus is None:
            return ignores_enter and key.name == "enter"
        if key.timestamp < min(card.visible_since or inf, self._accept_keys_from):
            return True
        if card.visible_since is None or self._buffered_keys:
            self._buffered_keys.append(key)
            return True
        self._scheduler.schedule_render()
        if answer_state.step == "choose":
            return self._process_choice_key(card, key)
        if card.confirm.tool == QUESTION_TOOL_NAME:
            self._process_question_key(card, key)
        elif key.name == "enter":
            self._submit_answer(card.confirm, "always" if answer_state.step == "always" else "deny")
        elif answer_state.step == "always" or key.command_id in ("escape", "cancel"):
            self._answer_state = answer_state._replace(step="choose")
        elif note := key.edit_draft(answer_state.note):
            self._answer_state = answer_state._replace(note=note)
        return True

    def track_draft_input(self, draft: TextDraft, timestamp: float, *, is_typing: bool) -> None:
        """Record which cards were on screen at `timestamp`, if this input to the composer starts `draft`.

        `is_typing` is false for a paste, and for a command such as Up, which can insert earlier text.
        """
        view = self._view_store.view
        if draft.text or view.focused_session is None:
            return
        cards = map(self._get_card, view.confirms.values())
        seen_ids = frozenset(card.confirm.id for card in cards if _was_card_readable(card, timestamp))
        self._draft_origins[view.focused_session.key] = DraftOrigin(seen_ids, bool(view.confirms), is_typing)

    def process_draft(self, text: str, on_answer: Callable[[], None]) -> bool:
        """Return whether the submitted draft `text` is meant for a card, and must not be sent as a message.

        Call `on_answer` if `text` was consumed. Otherwise a notice says why it was not.
        """
        view = self._view_store.view
        if view.focused_session is None:
            return False
        session_key = view.focused_session.key
        origin = self._draft_origins.pop(session_key, DraftOrigin())
        open_confirms = [
            confirm
            for confirm in view.confirms.values()
            if confirm.id not in self._unacknowledged_confirm_ids
        ]
        answer = find_composer_answer(text, session_key, open_confirms, origin, self._keymap.confirm_bindings)
        if answer is None:
            return False
        if answer.confirm is None:
            self._notices.show_notice(
                f"Not sent. To answer a confirm, press {self._keymap.get_key_label('confirm')} and read its "
                "card. To send this as a message, press Enter again.",
                "warning",
            )
        elif self._check_choice(self._get_card(answer.confirm), answer.command_id):
            on_answer()
            self._apply_composer_answer(answer.confirm, answer.command_id, answer.note)
        else:
            self._draft_origins[session_key] = origin
        return True

    def take_buffered_keys(self) -> list[KeyPress]:
        """Remove and return the keys that were waiting for the card's first draw."""
        buffered_keys, self._buffered_keys = self._buffered_keys, []
        return buffered_keys

    def process_paste(self, text: str) -> bool:
        """Insert `text` into an open denial note, or else return False. A paste never answers a confirm."""
        if self.confirm_focus and self._answer_state.step == "note":
            note = self._answer_state.note.insert_text(truncate_line(text, MAX_PASTED_NOTE_CHARS))
            self._answer_state = self._answer_state._replace(note=note)
            self._scheduler.schedule_render()
            return True
        self.restore_focus()
        return False

    def _apply_composer_answer(self, confirm: Confirm, command_id: str, note: str) -> None:
        """Send the answer, or focus the card if it needs a note or would allow a partly hidden command."""
        if command_id == "deny-note":
            self.focus_confirm(confirm)
            self._answer_state = ConfirmAnswerState("note")
        elif command_id != "deny" and confirm.body_kind == "command" and self._get_card(confirm).is_clipped:
            self.focus_confirm(confirm)
            self._notices.show_notice("Not allowed yet: part of the command was out of view.", "warning")
        else:
            self._start_answer(confirm, cast(ConfirmChoice, command_id), note)

    def _process_choice_key(self, card: ConfirmCard, key: KeyPress) -> bool:
        confirm, answer_state = card.confirm, self._answer_state
        command_id = self._keymap.confirm_bindings.get(key.name, "")
        option_ids_by_key = {str(digit): option.id for digit, option in enumerate(confirm.grant_options, 1)}
        if command_id and not self._check_choice(card, command_id):
            return True
        if command_id == "always":
            self._answer_state = answer_state._replace(step="always")
        elif command_id == "deny-note":
            self._answer_state = answer_state._replace(step="note")
        elif command_id:
            self._submit_answer(confirm, cast(ConfirmChoice, command_id))
            self._ignores_enter = True
        elif option_id := option_ids_by_key.get(key.name):
            card.grant_option_id = None if option_id == card.grant_option_id else option_id
        elif key.name in _SCROLL_ROWS_BY_KEY:
            card.scroll_by_rows(_SCROLL_ROWS_BY_KEY[key.name])
        elif key.name != "enter":
            self.restore_focus()
            return key.command_id in ("escape", "cancel")
        return True

    def _process_question_key(self, card: ConfirmCard, key: KeyPress) -> None:
        note = self._answer_state.note
        if key.name == "enter" and note.text.strip():
            self._submit_answer(card.confirm, "once")
        elif key.name == DECLINE_KEY and not note.text:
            self._submit_answer(card.confirm, "deny")
        elif key.command_id in ("escape", "cancel"):
            self.restore_focus()
        elif key.name in _SCROLL_ROWS_BY_KEY:
            card.scroll_by_rows(_SCROLL_ROWS_BY_KEY[key.name])
        elif edited_note := key.edit_draft(note):
            self._answer_state = self._answer_state._replace(note=edited_note)

    def _check_choice(self, card: ConfirmCard, command_id: str) -> bool:
        """Return whether `command_id` can answer `card`, and otherwise show why not."""
        get_key_label = self._keymap.get_key_label
        if command_id.partition("-")[0] not in card.confirm.choices:
            self._notices.show_toast("That answer is not offered for this one.")
        elif command_id == "once" and card.grant_option_id:
            grant_keys = [
                get_key_label(choice) for choice in ("session", "always") if choice in card.confirm.choices
            ]
            self._notices.show_toast(
                f"An option is ticked: {' or '.join(grant_keys)} grants it. Untick it to allow only once."
            )
        else:
            return True
        return False

    def _submit_answer(self, confirm: Confirm, choice: ConfirmChoice) -> None:
        answer_state = self._answer_state
        note = answer_state.note.text.strip() if answer_state.step == "note" else ""
        self._start_answer(confirm, choice, note)
        self.restore_focus()

    def _start_answer(self, confirm: Confirm, choice: ConfirmChoice, note: str) -> None:
        grant_option_id = self._get_card(confirm).grant_option_id if choice in ("session", "always") else None
        self._unacknowledged_confirm_ids.add(confirm.id)
        self._notices.show_notice("")
        self._scheduler.start_task(
            self._send_answer(AnswerConfirm(confirm.id, choice, note, grant_option_id))
        )

    async def _send_answer(self, request: AnswerConfirm) -> None:
        try:
            await self._connection.send_request(request)
        finally:
            self._unacknowledged_confirm_ids.discard(request.id)


def _was_card_readable(card: ConfirmCard, timestamp: float) -> bool:
    min_seconds = REACTION_SECONDS if card.follows_other_card else 0
    return (card.visible_since or inf) + min_seconds <= timestamp
