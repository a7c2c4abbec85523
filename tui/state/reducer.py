"""Pure transitions of `ViewState`.

`apply_push` applies a gateway push, and moves the focus only if the focused pane is removed. The other public
functions implement user commands.
"""

import msgspec
from msgspec.structs import replace

from ...core.protocol.pushes import (
    BannerPush,
    ConfirmClosedPush,
    ConfirmOpenedPush,
    OverviewPush,
    Push,
    SessionChangedPush,
    SessionRemovedPush,
)
from ...core.protocol.views import SessionInfo
from . import windows
from .layouts import LAYOUTS
from .pane_numbers import add_pane
from .view_state import ACTIVE_STATES, LayoutState, Pane, ViewState, needs_pane

MAX_PANE_WEIGHT = 12
MAX_INACTIVE_SESSIONS = 200  # the session browser still lists older ones


def apply_push(view: ViewState, push: Push) -> ViewState:
    match push:
        case OverviewPush():
            pane_sessions = {
                pane.session: view.sessions[pane.session]
                for layout in (view, *view.windows.values())
                for pane in layout.panes.values()
                if pane.session in view.sessions
            }
            inactive_sessions = {
                session_key: _mark_inactive(session_info)
                for session_key, session_info in pane_sessions.items()
            }
            view = replace(
                view,
                agents=push.agents,
                sessions=inactive_sessions
                | {session_info.key: session_info for session_info in push.sessions},
                confirms={
                    confirm.id: confirm
                    for confirm in sorted(push.confirms, key=lambda confirm: confirm.created_at)
                },
                banners={banner.id: banner for banner in push.banners},
            )
            return _assign_panes(view)
        case SessionChangedPush(session_info):
            view = view if session_info.key in view.sessions else _evict_inactive_sessions(view)
            return _assign_pane(
                replace(view, sessions=view.sessions | {session_info.key: session_info}), session_info
            )
        case SessionRemovedPush(session_key):
            # Pane 0 must always have a session, so keep this one until it is replaced.
            return view if view.find_pane_number(session_key) == 0 else _remove_session(view, session_key)
        case ConfirmOpenedPush(confirm):
            return replace(view, confirms=view.confirms | {confirm.id: confirm})
        case ConfirmClosedPush(closed_id):
            return replace(
                view,
                confirms={
                    item_id: confirm for item_id, confirm in view.confirms.items() if item_id != closed_id
                },
            )
        case BannerPush():
            banners = view.banners | {push.id: push}
            return replace(
                view, banners={item_id: banner for item_id, banner in banners.items() if banner.text}
            )
    return view


def _mark_inactive(session_info: SessionInfo) -> SessionInfo:
    """Mark `session_info` idle and seen. An overview omits only sessions that are so, or are removed."""
    return replace(
        session_info,
        state="idle" if session_info.state in ACTIVE_STATES else session_info.state,
        seen=True,
        working_since=None,
    )


def _evict_inactive_sessions(view: ViewState) -> ViewState:
    """Remove the oldest inactive sessions beyond `MAX_INACTIVE_SESSIONS`, to bound memory use."""
    protected_keys = {
        pane.session
        for layout in (view, *view.windows.values())
        for pane_number, pane in layout.panes.items()
        if pane.pinned or pane_number == layout.focus
    }
    inactive_sessions = [
        session_info
        for session_info in view.sessions.values()
        if session_info.kind != "main"
        and session_info.state not in ACTIVE_STATES
        and session_info.key not in protected_keys
    ]
    for session_info in sorted(inactive_sessions, key=lambda session_info: -session_info.updated_at)[
        MAX_INACTIVE_SESSIONS - 1 :
    ]:
        view = _remove_session(view, session_info.key)
    return view


def _remove_session(view: ViewState, session_key: str) -> ViewState:
    if (pane_number := view.find_pane_number(session_key)) is not None:
        view = _remove_pane(view, pane_number)
    sessions = {
        existing_key: session_info
        for existing_key, session_info in view.sessions.items()
        if existing_key != session_key
    }
    return replace(
        view,
        sessions=sessions,
        closed=tuple(existing_key for existing_key in view.closed if existing_key != session_key),
    )


def _assign_panes(view: ViewState) -> ViewState:
    for session_info in sorted(view.sessions.values(), key=lambda session_info: session_info.created_at):
        view = _assign_pane(view, session_info)
    return view


def _assign_pane(view: ViewState, session_info: SessionInfo) -> ViewState:
    """Assign a pane to `session_info` if it needs one. A job's newest run reuses the job's pane."""
    if (
        not view.panes
        or not needs_pane(session_info)
        or session_info.key in view.closed
        or view.find_pane_number(session_info.key) is not None
        or not windows.is_in_current_window(view, session_info)
    ):
        return view
    for pane_number, pane in view.panes.items():
        pane_session = view.get_session(pane_number)
        if session_info.job and (pane_session.agent, pane_session.job) == (
            session_info.agent,
            session_info.job,
        ):
            is_newer = session_info.created_at > pane_session.created_at
            return _set_pane(view, pane_number, replace(pane, session=session_info.key)) if is_newer else view
    return add_pane(view, session_info)


def _set_pane(view: ViewState, pane_number: int, pane: Pane) -> ViewState:
    return replace(view, panes=view.panes | {pane_number: pane})


def _remove_pane(view: ViewState, pane_number: int) -> ViewState:
    view = focus_pane(view, 0) if view.focus == pane_number else view
    return replace(
        view,
        panes={
            existing_number: pane
            for existing_number, pane in view.panes.items()
            if existing_number != pane_number
        },
    )


def focus_pane(view: ViewState, pane_number: int) -> ViewState:
    """Focus `pane_number` if it exists. As in tmux, a focus change ends the zoom."""
    if pane_number == view.focus or pane_number not in view.panes:
        return view
    return replace(view, focus=pane_number, zoomed=False)


def cycle_focus(view: ViewState, direction: int) -> ViewState:
    """Focus the next pane in the session strip for `direction` 1, or the previous pane for -1."""
    pane_numbers = sorted(view.panes)
    return focus_pane(view, pane_numbers[(pane_numbers.index(view.focus) + direction) % len(pane_numbers)])


def focus_session(view: ViewState, session_info: SessionInfo) -> ViewState:
    """Focus the pane of `session_info` in its window, and create the pane if necessary."""
    view = replace(view, sessions={session_info.key: session_info} | view.sessions)
    if view.find_pane_number(session_info.key) is None and not windows.is_in_current_window(
        view, session_info
    ):
        view = switch_window(view, windows.get_window_id(session_info))
    view = replace(view, closed=tuple(key for key in view.closed if key != session_info.key))
    if view.find_pane_number(session_info.key) is None:
        view = add_pane(view, session_info)
    return focus_pane(view, view.find_pane_number(session_info.key) or 0)


def switch_to_session(view: ViewState, session_info: SessionInfo) -> ViewState:
    """Focus `session_info` like `focus_session`, but move a session of kind `main` to pane 0."""
    view = focus_session(view, session_info)
    if session_info.kind == "main" and view.focus != 0:
        view = _set_pane(_remove_pane(view, view.focus), 0, Pane(session_info.key))
    return _assign_panes(view)


def switch_window(view: ViewState, window_id: str) -> ViewState:
    """Store the current layout in `view.windows`, and restore that of `window_id` if it has a main chat."""
    current_id = windows.get_current_window_id(view)
    if window_id == current_id or not (main_session := windows.find_main_session(view, window_id)):
        return view
    layouts = view.windows | {current_id: replace(_get_layout(view), windows={})}
    layout = layouts.pop(window_id, LayoutState(layout=view.layout))
    return restore_layout(view, replace(layout, windows=layouts), main_session)


def cycle_window(view: ViewState) -> ViewState:
    other_windows = windows.list_other_windows(view)
    return (
        switch_window(view, windows.get_window_id(other_windows[0].main_session)) if other_windows else view
    )


def close_pane(view: ViewState) -> ViewState:
    """Close the focused pane, or for the main chat its window, unless that is the last. Sessions go on."""
    if view.focus == 0:
        closed_id, view = windows.get_current_window_id(view), cycle_window(view)
        return replace(
            view, windows={key: layout for key, layout in view.windows.items() if key != closed_id}
        )
    return replace(_remove_pane(view, view.focus), closed=(*view.closed, view.panes[view.focus].session))


def reopen_pane(view: ViewState) -> ViewState:
    reopenable_keys = [session_key for session_key in view.closed if session_key in view.sessions]
    return focus_session(view, view.sessions[reopenable_keys[-1]]) if reopenable_keys else view


def toggle_pin(view: ViewState) -> ViewState:
    pane = view.panes[view.focus]
    return _set_pane(view, view.focus, replace(pane, pinned=not pane.pinned))


def toggle_zoom(view: ViewState) -> ViewState:
    return replace(view, zoomed=not view.zoomed)


def cycle_layout(view: ViewState) -> ViewState:
    layout_names = list(LAYOUTS)
    return replace(
        view,
        layout=layout_names[(layout_names.index(view.layout) + 1) % len(layout_names)],
        zoomed=False,
        shift=0,
    )


def resize_pane(view: ViewState, weight_delta: int) -> ViewState:
    """Add `weight_delta` to the height weight of the focused pane, within 1 to `MAX_PANE_WEIGHT`."""
    pane = view.panes[view.focus]
    return _set_pane(
        view, view.focus, replace(pane, weight=max(1, min(MAX_PANE_WEIGHT, pane.weight + weight_delta)))
    )


def _get_layout(view: ViewState) -> LayoutState:
    return LayoutState(*(getattr(view, field_name) for field_name in LayoutState.__struct_fields__))


def serialize_layout(view: ViewState) -> str:
    return msgspec.json.encode(_get_layout(view)).decode()


def parse_layout(serialized_layout: str | None) -> LayoutState:
    """Decode the output of `serialize_layout`. Return the default layout for invalid input."""
    try:
        layout_state = msgspec.json.decode(serialized_layout or "{}", type=LayoutState)
    except msgspec.MsgspecError:
        return LayoutState()
    is_valid = all(layout.layout in LAYOUTS for layout in (layout_state, *layout_state.windows.values()))
    return layout_state if is_valid else LayoutState()


def restore_layout(view: ViewState, saved_layout: LayoutState, main_session: SessionInfo) -> ViewState:
    """Restore the panes of `saved_layout` whose sessions are known, then add every other needed pane."""
    sessions = {main_session.key: main_session} | view.sessions
    panes = {
        pane_number: pane for pane_number, pane in saved_layout.panes.items() if pane.session in sessions
    }
    if 0 not in panes:
        panes = {0: Pane(main_session.key)} | {
            pane_number: pane for pane_number, pane in panes.items() if pane.session != main_session.key
        }
    view = replace(view, **msgspec.structs.asdict(saved_layout), sessions=sessions)
    view = replace(view, panes=panes)
    panes = {
        pane_number: pane
        for pane_number, pane in panes.items()
        if windows.is_in_current_window(view, sessions[pane.session])
    }
    closed_keys = tuple(session_key for session_key in saved_layout.closed if session_key in sessions)
    return _assign_panes(
        replace(
            view,
            panes=panes,
            closed=closed_keys,
            focus=saved_layout.focus if saved_layout.focus in panes else 0,
        )
    )
