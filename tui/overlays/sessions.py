"""The session browser."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from ...core.protocol.pushes import Push, SessionChangedPush, SessionRemovedPush
from ...core.protocol.sessions import ListSessions
from ...core.protocol.views import SessionInfo
from ..client.connection import GatewayConnection
from ..compat.canvas import BLANK_STRIP
from ..controllers.navigation import SessionNavigator
from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..controllers.subscriptions import TranscriptSubscriptions
from ..controllers.view_store import ViewStore
from ..state import session_labels
from ..text.summaries import join_with_dots
from ..transcript.state import TranscriptState
from ..transcript.view import TranscriptView
from .base import BaseOverlay
from .picker import PickerAction, PickerOverlay, PickerRow
from .session_dialogs import build_delete_dialog, build_kill_dialog, build_rename_form

type SessionTreeNode = SessionInfo | str
"""A session, or an agent ID."""

type _DialogFactory = Callable[[OverlayStack, UiScheduler, GatewayConnection, SessionInfo], BaseOverlay]

MIN_PREVIEW_WIDTH = 72  # a narrower overlay has no preview
_REBUILD_TIMER = "rebuild_session_tree"


class SessionTreeOverlay(PickerOverlay[SessionTreeNode]):
    """A tree of agents, their sessions and their sub-agents, with a live preview of the selected session."""

    def __init__(
        self,
        overlay_stack: OverlayStack,
        scheduler: UiScheduler,
        connection: GatewayConnection,
        view_store: ViewStore,
        subscriptions: TranscriptSubscriptions,
        navigator: SessionNavigator,
        get_time: Callable[[], float],
    ) -> None:
        actions: list[PickerAction[SessionTreeNode]] = [
            PickerAction("enter", "open", self._open_node),
            PickerAction("ctrl+r", "rename", partial(self._open_dialog, build_rename_form)),
            PickerAction("ctrl+k", "kill", partial(self._open_dialog, build_kill_dialog)),
            PickerAction("ctrl+d", "delete", partial(self._open_dialog, build_delete_dialog)),
        ]
        super().__init__(overlay_stack, scheduler, "Sessions", actions)
        self._connection = connection
        self._view_store = view_store
        self._subscriptions = subscriptions
        self._navigator = navigator
        self._get_time = get_time
        view = view_store.view
        self._sessions = dict(view.sessions)
        self._empty_transcript = TranscriptState("")
        self._preview_view = TranscriptView(
            self._empty_transcript, connection.send_request, "Nothing here yet."
        )
        self._rebuild_rows(view.panes[view.focus].session)
        self.start_task(self._fetch_sessions())

    def get_preferred_size(self, available_size: Size) -> Size:
        return available_size

    def handle_push(self, push: Push) -> None:
        if isinstance(push, SessionChangedPush):
            self._sessions[push.session.key] = push.session
        elif isinstance(push, SessionRemovedPush):
            self._sessions.pop(push.session, None)
        # The delay grows with the session count, which bounds the share of time spent on rebuilding.
        self.scheduler.schedule_once(_REBUILD_TIMER, max(0.1, len(self._sessions) / 2000), self._rebuild_rows)

    def handle_close(self) -> None:
        self.scheduler.cancel_timer(_REBUILD_TIMER)
        self._preview_view.set_transcript(self._empty_transcript)

    def handle_selection_change(self) -> None:
        if isinstance(node := self.selected_value, SessionInfo):
            self.preview_session_key = node.key
            self._preview_view.set_transcript(self._subscriptions.get_transcript(node.key))
        else:
            self.preview_session_key = None
            self._preview_view.set_transcript(self._empty_transcript)

    def render_body(self, width: int, height: int) -> list[Strip]:
        if (list_width := _get_list_width(width)) == width:
            return super().render_body(width, height)
        rows = [*super().render_body(list_width, height), *[BLANK_STRIP] * height][:height]
        return [self.pad_strip(row, list_width) + self.build_strip((" │", "border")) for row in rows]

    def get_inset_regions(self, region: Region) -> dict[Widget, Region]:
        width = region.width - 4
        preview_offset = _get_list_width(width) + 2
        preview_height = region.height - 2 - len(self.render_footer(width)) if preview_offset < width else 0
        return {
            self._preview_view: Region(
                region.x + 2 + preview_offset, region.y + 1, width + 1 - preview_offset, preview_height
            )
        }

    def _open_node(self, node: SessionTreeNode) -> None:
        if isinstance(node, SessionInfo):
            self.start_task(self._navigator.open_session(node.key))
        else:
            self.start_task(self._navigator.open_main_session(node))

    def _open_dialog(self, build_dialog: _DialogFactory, node: SessionTreeNode) -> None:
        if isinstance(node, SessionInfo):
            dialog = build_dialog(self.overlay_stack, self.scheduler, self._connection, node)
            self.overlay_stack.open_overlay(dialog)

    async def _fetch_sessions(self) -> None:
        stored_sessions = await self._connection.send_request(ListSessions())
        self._sessions = {session_info.key: session_info for session_info in stored_sessions} | self._sessions
        self._rebuild_rows()

    def _rebuild_rows(self, selected_id: str = "") -> None:
        children_by_parent: dict[str, list[SessionInfo]] = defaultdict(list)
        for info in sorted(self._sessions.values(), key=lambda info: (info.kind != "main", -info.created_at)):
            children_by_parent[info.parent if info.parent in self._sessions else info.agent].append(info)

        def iter_subtree_rows(parent_id: str, depth: int) -> Iterator[PickerRow[SessionTreeNode]]:
            for session_info in children_by_parent[parent_id]:
                yield _build_session_row(session_info, depth, self._get_time())
                yield from iter_subtree_rows(session_info.key, depth + 1)

        rows: list[PickerRow[SessionTreeNode]] = []
        for agent_id in self._view_store.view.agents:
            rows.append(PickerRow(agent_id, agent_id, "agent"))
            rows += iter_subtree_rows(agent_id, 1)
        self.set_rows(rows, selected_id)


def _build_session_row(session_info: SessionInfo, depth: int, now: float) -> PickerRow[SessionTreeNode]:
    glyph, status_label, color_role = session_labels.get_status_badge(session_info)
    kind_label = "" if session_info.kind in ("main", "subagent") else session_info.kind
    model_label = session_labels.format_model_name(session_info)
    return PickerRow(
        session_info,
        session_labels.format_session_name(session_info),
        join_with_dots(status_label, kind_label, model_label),
        session_labels.format_age(now - session_info.updated_at) if session_info.updated_at else "",
        "  " * depth + glyph,
        color_role,
        session_info.key,
    )


def _get_list_width(width: int) -> int:
    return width if width < MIN_PREVIEW_WIDTH else min(width * 11 // 20, 80)
