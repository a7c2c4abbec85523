"""The numbering of panes. Sub-agents' numbers always ascend in the order of spawning."""

from msgspec.structs import replace

from ...core.protocol.views import SessionInfo
from .view_state import DIGIT_KEY_COUNT, Pane, ViewState, needs_pane


def add_pane(view: ViewState, session_info: SessionInfo) -> ViewState:
    """Add a pane for `session_info` after the last pane, or before any sub-agent that was spawned later.

    The focus stays on its session. Other numbers change only if the new pane needs one of them, or would
    otherwise have no digit key.
    """
    if max(view.panes) >= DIGIT_KEY_COUNT - 1:
        view = _compact_panes(view)
    ordered_panes = sorted(view.panes.items())
    later_indexes = (
        index
        for index, (number, _) in enumerate(ordered_panes)
        if session_info.kind == view.get_session(number).kind == "subagent"
        and view.get_session(number).created_at > session_info.created_at
    )
    ordered_panes.insert(next(later_indexes, len(ordered_panes)), (0, Pane(session_info.key)))
    return _renumber_panes(view, ordered_panes)


def _compact_panes(view: ViewState) -> ViewState:
    """Remove the panes that are folded and seen, and close the gaps in the numbers."""
    retained_panes = [
        (0, pane)
        for number, pane in sorted(view.panes.items())
        if not view.is_folded(number) or needs_pane(view.get_session(number))
    ]
    return _renumber_panes(view, retained_panes)


def _renumber_panes(view: ViewState, ordered_panes: list[tuple[int, Pane]]) -> ViewState:
    """Give each of `ordered_panes` the lowest ascending number that is at least the one paired with it."""
    panes: dict[int, Pane] = {}
    number, focus, focused_key = -1, view.focus, view.panes[view.focus].session
    for min_number, pane in ordered_panes:
        number = max(number + 1, min_number)
        panes[number] = pane
        focus = number if pane.session == focused_key else focus
    return replace(view, panes=panes, focus=focus)
