"""The inputs from which a session's displayed state is derived."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..protocol.events import TurnOutcome
from ..protocol.views import SessionInfo, SessionState

type SessionPhase = Literal["queued", "working"]


@dataclass(slots=True)
class SessionStatus:
    """What a session is doing now. None of it is stored."""

    is_run: bool
    phase: SessionPhase | None = None  # None between turns
    confirm_wait_count: int = 0
    timer_pause_count: int = 0

    def compute_state(self, info: SessionInfo, *, needs_turn: bool) -> SessionState:
        """Return the state of the session in `info`. If it `needs_turn`, it is not idle between turns."""
        if self.confirm_wait_count:
            return "waiting"
        if self.phase:
            return self.phase
        if needs_turn:
            return "queued" if info.kind == "subagent" else "working"
        return self.compute_idle_state(info.outcome)

    def compute_idle_state(self, outcome: TurnOutcome | None) -> SessionState:
        """Return the state between turns, given the `outcome` of the last turn, if there was one."""
        if not self.is_run:
            return "failed" if outcome == "failed" else "idle"
        if outcome is None:
            return "queued"
        return "done" if outcome == "ok" else "failed"


class WorkTimer:
    """Measures a session's working time on a monotonic clock, so that a suspend does not count."""

    def __init__(self, get_monotonic_time: Callable[[], float]) -> None:
        self._get_monotonic_time = get_monotonic_time
        self._started_at: float | None = None

    @property
    def elapsed_seconds(self) -> float:
        """The time since the last `reset_timer`, or 0 if that stopped the timer."""
        return 0.0 if self._started_at is None else self._get_monotonic_time() - self._started_at

    def reset_timer(self, *, is_running: bool) -> None:
        self._started_at = self._get_monotonic_time() if is_running else None
