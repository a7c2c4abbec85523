"""The view: which sessions have panes, and which pane has the focus."""

from msgspec import Struct

from ...core.protocol.pushes import BannerPush
from ...core.protocol.views import Confirm, SessionInfo

ACTIVE_STATES = ("queued", "working", "waiting")
RUN_KINDS = ("subagent", "cron")
DIGIT_KEY_COUNT = 10


class Pane(Struct, frozen=True):
    """The assignment of a session, by key, to a pane. The field names are stored in saved layouts."""

    session: str
    pinned: bool = False
    weight: int = 4  # the relative height within its column


class LayoutState(Struct, frozen=True):
    """The part of the view that is saved across a detach. Pane 0 is the main chat."""

    panes: dict[int, Pane] = {}
    focus: int = 0
    layout: str = "stack"
    zoomed: bool = False
    shift: int = 0  # columns added to the main pane's default width
    closed: tuple[str, ...] = ()  # session keys, the most recently closed last
    windows: dict[str, LayoutState] = {}  # the layouts of the other visited windows, by project


class ViewState(LayoutState, frozen=True):
    """The layout, with the gateway's agents, sessions, confirms (oldest first) and banners."""

    agents: tuple[str, ...] = ()
    sessions: dict[str, SessionInfo] = {}
    confirms: dict[str, Confirm] = {}
    banners: dict[str, BannerPush] = {}

    def get_session(self, pane_number: int) -> SessionInfo:
        return self.sessions[self.panes[pane_number].session]

    @property
    def focused_session(self) -> SessionInfo | None:
        """The session of the focused pane, or None before the first panes exist."""
        return self.get_session(self.focus) if self.panes else None

    def find_pane_number(self, session_key: str) -> int | None:
        return next(
            (pane_number for pane_number, pane in self.panes.items() if pane.session == session_key), None
        )

    def find_oldest_confirm(self, session_key: str) -> Confirm | None:
        """Return the oldest open confirm of `session_key`, if any."""
        return next((confirm for confirm in self.confirms.values() if confirm.session == session_key), None)

    def is_folded(self, pane_number: int) -> bool:
        """Return whether `pane_number` appears only in the session strip.

        A finished run folds once it is seen, and a chat always folds. The main, focused, pinned and waiting
        panes never fold.
        """
        session_info = self.get_session(pane_number)
        if (
            pane_number in (0, self.focus)
            or self.panes[pane_number].pinned
            or session_info.state == "waiting"
        ):
            return False
        return session_info.kind not in RUN_KINDS or not needs_pane(session_info)

    def list_visible_panes(self, max_pane_count: int) -> list[int]:
        """Return at most `max_pane_count` pane numbers to draw, in ascending order.

        The priority is: focused, main, pinned, working or waiting, then the newest results.
        """

        def get_priority(pane_number: int) -> tuple[float, ...]:
            session_info, is_pinned = self.get_session(pane_number), self.panes[pane_number].pinned
            is_live = session_info.state in ("waiting", "working")
            result_timestamp = 0 if session_info.state in ACTIVE_STATES else session_info.updated_at
            return pane_number != self.focus, pane_number != 0, not is_pinned, not is_live, -result_timestamp

        unfolded_numbers = [
            pane_number for pane_number in sorted(self.panes) if not self.is_folded(pane_number)
        ]
        return sorted(sorted(unfolded_numbers, key=get_priority)[: 1 if self.zoomed else max_pane_count])

    @property
    def unseen_sessions(self) -> list[SessionInfo]:
        """The sessions that have a pane and a result that is not marked as seen."""
        session_infos = map(self.get_session, sorted(self.panes))
        return [
            session_info
            for session_info in session_infos
            if not session_info.seen and session_info.state not in ACTIVE_STATES
        ]


def needs_pane(session_info: SessionInfo) -> bool:
    return session_info.state in ACTIVE_STATES or not session_info.seen
