"""The view state reducer, without a screen."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from textual.geometry import Size

from muntin.core.protocol.pushes import (
    BannerPush,
    ConfirmClosedPush,
    ConfirmOpenedPush,
    OverviewPush,
    SessionChangedPush,
    SessionRemovedPush,
)
from muntin.tui.state import layouts, reducer
from muntin.tui.state.view_state import ViewState
from tests.tui.screen_driver import MAIN_SESSION_KEY, make_confirm, make_session_info

MAIN_SESSION = make_session_info("main", "idle", "main")


def make_attached_view(*sessions, saved_layout=None):
    view = reducer.apply_push(
        ViewState(), OverviewPush(("main",), MAIN_SESSION_KEY, (MAIN_SESSION, *sessions), ())
    )
    return reducer.restore_layout(view, reducer.parse_layout(saved_layout), MAIN_SESSION)


def apply_session_changes(view, *infos):
    for info in infos:
        view = reducer.apply_push(view, SessionChangedPush(info))
    return view


def list_visible_labels(view, max_pane_count=9):
    return [view.get_session(pane_number).label for pane_number in view.list_visible_panes(max_pane_count)]


def mark_finished(info, seen=False):
    return replace(info, state="done", seen=seen)


def test_new_pane_does_not_change_focus_or_pane_order():
    view = reducer.focus_pane(make_attached_view(make_session_info("a"), make_session_info("b")), 2)
    updated_view = apply_session_changes(view, make_session_info("c", "waiting"))
    assert (updated_view.focus, list_visible_labels(updated_view)) == (2, ["main", "a", "b", "c"])


def test_finished_pane_collapses_when_seen_and_unfocused_unless_pinned():
    session_a, session_b = make_session_info("a"), make_session_info("b")
    view = apply_session_changes(
        make_attached_view(session_a, session_b), mark_finished(session_a), mark_finished(session_b)
    )
    assert list_visible_labels(view) == ["main", "a", "b"]
    view = apply_session_changes(
        reducer.toggle_pin(reducer.focus_pane(view, 2)), mark_finished(session_b, seen=True)
    )
    view = apply_session_changes(reducer.focus_pane(view, 1), mark_finished(session_a, seen=True))
    assert list_visible_labels(view) == ["main", "a", "b"]
    view = reducer.focus_pane(view, 0)
    assert (list_visible_labels(view), sorted(view.panes)) == (["main", "b"], [0, 1, 2])


def test_active_panes_have_priority_over_finished_panes():
    view = make_attached_view(
        mark_finished(make_session_info("a")), make_session_info("b"), make_session_info("c", "waiting")
    )
    assert list_visible_labels(view, 3) == ["main", "b", "c"]
    assert list_visible_labels(reducer.focus_pane(view, 1), 1) == ["a"]


def test_newer_finished_panes_have_priority_over_older_panes():
    finished_sessions = (
        mark_finished(make_session_info(label, updated_at=updated_at))
        for label, updated_at in (("a", 1), ("b", 3), ("c", 2))
    )
    assert list_visible_labels(make_attached_view(*finished_sessions), max_pane_count=3) == ["main", "b", "c"]


def test_excess_finished_sessions_are_evicted_unless_pinned_or_focused():
    runs = [
        mark_finished(make_session_info(f"run{index}", created_at=index, updated_at=index))
        for index in range(2 * reducer.MAX_INACTIVE_SESSIONS)
    ]
    view = reducer.focus_pane(
        reducer.toggle_pin(
            reducer.focus_pane(make_attached_view(*runs[:2], make_session_info("live", created_at=2)), 1)
        ),
        2,
    )
    view = apply_session_changes(view, *runs[2:])
    expected_labels = {
        "main",
        "live",
        "run0",
        "run1",
        *(run.label for run in runs[-reducer.MAX_INACTIVE_SESSIONS :]),
    }
    assert (
        {info.label for info in view.sessions.values()}
        == set(list_visible_labels(view, max_pane_count=1000))
        == expected_labels
    )


def test_channel_session_pane_is_hidden_until_waiting_for_owner():
    view = make_attached_view(peer_session := make_session_info("sam", kind="peer"))
    assert (list_visible_labels(view), view.find_pane_number(peer_session.key)) == (["main"], 1)
    assert list_visible_labels(apply_session_changes(view, replace(peer_session, state="waiting"))) == [
        "main",
        "sam",
    ]


def test_job_pane_shows_newest_run():
    first_run, second_run = (
        make_session_info(f"run{index}", kind="cron", job="briefing", created_at=index) for index in (1, 2)
    )
    view = apply_session_changes(make_attached_view(first_run), second_run, mark_finished(first_run))
    assert list_visible_labels(view) == ["main", "run2"]


def test_closed_pane_stays_closed_until_reopened():
    session_a = make_session_info("a")
    view = apply_session_changes(
        reducer.close_pane(reducer.focus_pane(make_attached_view(session_a), 1)), mark_finished(session_a)
    )
    assert (list_visible_labels(view), view.focus) == (["main"], 0)
    assert list_visible_labels(
        make_attached_view(mark_finished(session_a), saved_layout=reducer.serialize_layout(view))
    ) == ["main"]
    assert reducer.reopen_pane(view).focused_session.label == "a"
    assert reducer.close_pane(view) == view


def test_pane_numbers_follow_spawn_order_and_keep_digit_keys():
    view = reducer.focus_pane(make_attached_view(make_session_info("live", created_at=-1)), 1)
    for index in range(30):
        subagent = make_session_info(f"job{index}", created_at=index)
        view = apply_session_changes(view, subagent, mark_finished(subagent, seen=True))
        spawn_times = [view.get_session(number).created_at for number in sorted(view.panes)[1:]]
        assert spawn_times == sorted(spawn_times) and spawn_times[-1] == index
        assert max(view.panes) <= 9 and view.focused_session.label == "live"


def test_reopened_pane_returns_to_its_position_in_spawn_order():
    view = make_attached_view(*(make_session_info(label, created_at=ord(label)) for label in "abc"))
    view = reducer.close_pane(reducer.focus_pane(view, 1))
    view = reducer.reopen_pane(apply_session_changes(view, make_session_info("d", created_at=ord("d"))))
    assert [view.get_session(number).label for number in range(1, 5)] == list("abcd")


def test_restored_layout_omits_removed_sessions():
    session_a, session_b = make_session_info("a"), make_session_info("b")
    view = reducer.toggle_zoom(
        reducer.toggle_pin(
            reducer.focus_pane(reducer.cycle_layout(make_attached_view(session_a, session_b)), 2)
        )
    )
    restored_view = make_attached_view(session_b, saved_layout=reducer.serialize_layout(view))
    assert (
        restored_view.layout,
        restored_view.focus,
        restored_view.zoomed,
        restored_view.panes[2].pinned,
    ) == ("grid", 2, True, True)
    assert make_attached_view(session_a, saved_layout=reducer.serialize_layout(view)).focus == 0
    assert list_visible_labels(make_attached_view(session_a, saved_layout="{not json")) == ["main", "a"]


def test_opening_session_of_another_agent_replaces_main_pane():
    view = reducer.switch_to_session(
        make_attached_view(make_session_info("a")), make_session_info("main", "idle", "main", agent="work")
    )
    assert (view.focus, view.focused_session.agent, list_visible_labels(view)) == (0, "work", ["main", "a"])


def test_overview_push_removes_unlisted_sessions_confirms_and_banners():
    view = make_attached_view(session_a := make_session_info("a", "waiting"))
    view = reducer.apply_push(
        reducer.apply_push(view, ConfirmOpenedPush(make_confirm(session_a))),
        BannerPush("link", "Reconnecting"),
    )
    view = reducer.apply_push(view, OverviewPush(("main",), MAIN_SESSION_KEY, (MAIN_SESSION,), ()))
    assert (list_visible_labels(view), view.confirms, view.banners) == (["main"], {}, {})


session_infos = st.builds(
    make_session_info,
    st.sampled_from("abcdefghijklm"),
    st.sampled_from(["idle", "queued", "working", "waiting", "done", "failed"]),
    st.sampled_from(["subagent", "cron", "peer", "main"]),
    agent=st.sampled_from(["main", "work"]),
    seen=st.booleans(),
    project=st.sampled_from([None, None, "/srv/shop", "/srv/api"]),
    job=st.sampled_from([None, None, "job"]),
    created_at=st.integers(0, 9),
)
pushes = (
    st.builds(SessionChangedPush, session_infos)
    | st.builds(SessionRemovedPush, session_infos.map(lambda info: info.key))
    | st.builds(ConfirmOpenedPush, session_infos.map(make_confirm))
    | st.builds(ConfirmClosedPush, st.just("c-a"))
    | st.builds(
        lambda listed: OverviewPush(("main",), MAIN_SESSION_KEY, tuple(listed), ()),
        st.lists(session_infos, max_size=4),
    )
)
user_actions = st.sampled_from(
    [
        reducer.close_pane,
        reducer.reopen_pane,
        reducer.cycle_window,
        reducer.toggle_pin,
        reducer.toggle_zoom,
        lambda view: reducer.cycle_focus(view, 1),
    ]
)
navigation_actions = session_infos.map(lambda info: lambda view: reducer.switch_to_session(view, info))


@given(st.lists(pushes | user_actions | navigation_actions, max_size=30))
def test_focus_is_always_visible_and_changes_only_on_user_action_or_removal(steps):
    view = make_attached_view()
    for step in steps:
        previous_view, view = view, step(view) if callable(step) else reducer.apply_push(view, step)
        if not callable(step) and not isinstance(step, SessionRemovedPush):
            assert (
                view.focus == previous_view.focus
                or view.focused_session.key == previous_view.focused_session.key
            )
        pane_session_keys = [pane.session for pane in view.panes.values()]
        assert (
            len(set(pane_session_keys)) == len(pane_session_keys)
            and set(pane_session_keys) <= view.sessions.keys()
        )
        assert 0 in view.panes and view.focus in view.list_visible_panes(1)


@given(
    st.sampled_from(list(layouts.LAYOUTS)),
    st.builds(Size, st.integers(1, 400), st.integers(1, 120)),
    st.lists(st.integers(1, reducer.MAX_PANE_WEIGHT), min_size=1, max_size=40),
    st.integers(-400, 400),
)
def test_layout_regions_cover_area_without_overlap(layout, size, weights, shift):
    weights = weights[: layouts.get_pane_capacity(layout, size)]
    regions = layouts.tile_panes(layout, size, weights, shift, size.height)
    assert len(regions) == len(weights) and sum(region.area for region in regions) == size.area
    assert all(size.region.contains_region(region) for region in regions)
    assert not any(
        region.overlaps(earlier_region)
        for index, region in enumerate(regions)
        for earlier_region in regions[:index]
    )


def test_stack_layout_fits_nine_panes_at_200_columns_and_one_under_100():
    assert [layouts.get_pane_capacity("stack", size) for size in (Size(200, 48), Size(99, 48))] == [9, 1]
