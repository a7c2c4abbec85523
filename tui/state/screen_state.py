"""The immutable input of one render."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from ...core.protocol.slash import parse_slash_command
from ...core.protocol.views import Confirm
from ..text.sanitize import truncate_line
from . import session_labels
from .completion import CompletionState
from .draft import TextDraft
from .view_state import ViewState


class ScreenNotice(NamedTuple):
    """A notice or a toast."""

    text: str
    level: str = "info"
    id: str = ""  # lets a controller recognize its own toast


class ConfirmAnswerState(NamedTuple):
    """The partial answer to the confirm that has the keyboard focus."""

    step: Literal["choose", "always", "note"] = "choose"
    note: TextDraft = TextDraft()


class ConfirmFocus(NamedTuple):
    """The confirm that has the keyboard focus, and its partial answer."""

    confirm: Confirm
    answer_state: ConfirmAnswerState


class ScreenState(NamedTuple):
    """Everything that `MainScreen` draws, except for the transcripts and the overlays."""

    view: ViewState
    draft: TextDraft
    completion: CompletionState
    notice: ScreenNotice | None
    toast: ScreenNotice | None
    confirm_focus: ConfirmFocus | None
    unacknowledged_texts: tuple[str, ...]
    is_connected: bool
    is_leader_pending: bool
    has_overdue_texts: bool = False


def find_hidden_confirm(view: ViewState, visible_pane_numbers: Collection[int]) -> Confirm | None:
    """Return the oldest confirm of `view` if its session is in none of `visible_pane_numbers`."""
    confirm = next(iter(view.confirms.values()), None)
    if confirm and all(view.panes[number].session != confirm.session for number in visible_pane_numbers):
        return confirm
    return None


def list_notices(state: ScreenState, hidden_confirm: Confirm | None) -> list[ScreenNotice]:
    """Return the notices to show above the composer, from top to bottom."""
    view = state.view
    notices = [ScreenNotice(banner.text, banner.level) for banner in view.banners.values()]
    if hidden_confirm:
        notices.append(ScreenNotice(session_labels.format_confirm_notice(hidden_confirm, view), "warning"))
    if not (state.is_connected and view.panes):
        notices += [
            ScreenNotice(f"Waiting to send: {truncate_line(text, 60)}") for text in state.unacknowledged_texts
        ]
    elif state.has_overdue_texts:
        notices += map(_build_overdue_notice, state.unacknowledged_texts)
    if state.notice:
        notices.append(state.notice)
    return notices


def _build_overdue_notice(text: str) -> ScreenNotice:
    if parse_slash_command(text) or text.startswith("!"):
        return ScreenNotice(f"Waiting for the gateway: {truncate_line(text, 60)}")
    return ScreenNotice(f"Not yet stored, the gateway has not answered: {truncate_line(text, 60)}", "warning")
