"""The counters that the step, spawn and repeated-call limits apply to."""

from dataclasses import dataclass, field
from hashlib import sha256

from ..protocol.events import ToolCall, ToolEndedEvent, UserMessageEvent

_MAX_RECENT_RESULTS = 8
# A repeated call that is slow, or whose output changes, may be waiting for something, so it counts less.
_MIN_POLLING_SECONDS = 10
_POLLING_WEIGHT = 0.25


@dataclass(slots=True)
class RunCounters:
    """A session's activity since a person's last message. Sub-agent results do not reset the counts.

    The field names are stored in `SessionMetadata`, so they must not change.
    """

    steps: int = 0
    spawns: int = 0
    failed_in_a_row: int = 0
    failures: dict[str, int] = field(default_factory=dict)  # failure counts by call digest
    extra_usd: float = 0.0  # approved in addition to the run's `budget_usd`
    spent_usd: float = 0.0  # by a run that has a `budget_usd`, and by its descendants
    recent_results: list[str] = field(default_factory=list)  # "call digest:output digest", newest last
    repeat_score: float = 0.0  # the weighted count of consecutive successful calls that repeat a recent one
    is_repeat_warned: bool = False

    def record_message(self, event: UserMessageEvent, *, starts_turn: bool) -> None:
        """Reset the counts if `event` is from a person, or is a scheduled job that `starts_turn`.

        No message from a model or from muntin resets them, and a job cannot prolong a running turn.
        """
        if event.guest or event.sender == "owner" or (event.sender == "cron" and starts_turn):
            self.reset_counts()

    def reset_counts(self) -> None:
        self.steps = self.spawns = 0
        self.reset_failure_counts()
        self.reset_repeat_score()
        self.recent_results.clear()

    def record_call(self, call: ToolCall, result: ToolEndedEvent) -> None:
        """Update the counts for `call`. Calls that differ only in whitespace count as the same."""
        call_digest = _compute_digest(f"{call.name} {''.join(call.arguments.split())}")
        if result.status != "ok":
            self.failed_in_a_row += 1
            self.failures[call_digest] = self.failures.get(call_digest, 0) + 1
            return
        self.failed_in_a_row = 0
        self.failures.pop(call_digest, None)
        result_digest = f"{call_digest}:{_compute_digest(result.output)}"
        is_identical = result_digest in self.recent_results
        if is_identical and result.seconds < _MIN_POLLING_SECONDS:
            self.repeat_score += 1
        elif is_identical or any(digest.startswith(call_digest) for digest in self.recent_results[-1:]):
            self.repeat_score += _POLLING_WEIGHT
        else:
            self.reset_repeat_score()
        self.recent_results = [*self.recent_results, result_digest][-_MAX_RECENT_RESULTS:]

    def reset_failure_counts(self) -> None:
        self.failed_in_a_row = 0
        self.failures.clear()

    def reset_repeat_score(self) -> None:
        self.repeat_score, self.is_repeat_warned = 0.0, False


def _compute_digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:12]
