"""Windows: as in tmux, sets of panes. Each project has one, and sessions without a project share one."""

from typing import NamedTuple

from ...core.protocol.views import SessionInfo
from .view_state import ACTIVE_STATES, ViewState, needs_pane


class WindowSummary(NamedTuple):
    """A window, by its main chat, and those of its sessions that are active or have an unseen result."""

    main_session: SessionInfo
    notable_sessions: list[SessionInfo]


def get_window_id(session_info: SessionInfo) -> str:
    """Return the project of `session_info`, or "" if it has none."""
    return session_info.project or ""


def get_current_window_id(view: ViewState) -> str:
    return get_window_id(view.get_session(0))


def find_main_session(view: ViewState, window_id: str) -> SessionInfo | None:
    """Return the chat for pane 0 of `window_id`: the one that was last there, else the current agent's."""
    layout = view.windows.get(window_id)
    if layout and 0 in layout.panes and (main_session := view.sessions.get(layout.panes[0].session)):
        return main_session
    agent_id = view.get_session(0).agent
    candidates = (
        info for info in view.sessions.values() if info.kind == "main" and get_window_id(info) == window_id
    )
    return min(candidates, key=lambda info: info.agent != agent_id, default=None)


def is_in_current_window(view: ViewState, session_info: SessionInfo) -> bool:
    """Return whether `session_info` belongs here. So that none is hidden, a session with no window does."""
    window_id = get_window_id(session_info)
    return window_id == get_current_window_id(view) or find_main_session(view, window_id) is None


def list_other_windows(view: ViewState) -> list[WindowSummary]:
    """List the main chat's window and the visited or notable ones, from the one after the current."""
    if not view.panes:
        return []
    current_id = get_current_window_id(view)
    sessions_by_window: dict[str, list[SessionInfo]] = {window_id: [] for window_id in ("", *view.windows)}
    for session_info in view.sessions.values():
        if (window_id := get_window_id(session_info)) != current_id and needs_pane(session_info):
            layout = view.windows.get(window_id)
            if session_info.state == "waiting" or not (layout and session_info.key in layout.closed):
                sessions_by_window.setdefault(window_id, []).append(session_info)
    return [
        WindowSummary(main_session, sessions_by_window[window_id])
        for window_id in sorted(sessions_by_window, key=lambda window_id: (window_id < current_id, window_id))
        if window_id != current_id and (main_session := find_main_session(view, window_id))
    ]


def list_unseen_results(view: ViewState) -> list[SessionInfo]:
    """List the sessions of every window that have an unseen result."""
    return view.unseen_sessions + [
        session_info
        for window in list_other_windows(view)
        for session_info in window.notable_sessions
        if session_info.state not in ACTIVE_STATES
    ]
