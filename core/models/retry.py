"""The retry policy for failed model requests."""

from .failures import FailureKind

MAX_RETRIES_BY_KIND: frozendict[FailureKind, int] = frozendict(
    {"limit": 5, "overloaded": 4, "busy": 4, "unreachable": 2, "cut": 2, "stalled": 1}
)
# With no fallback left, the delays total three minutes, which outlasts a per-minute limit or a load spike.
LAST_MODEL_MAX_RETRIES_BY_KIND: frozendict[FailureKind, int] = frozendict(
    {**MAX_RETRIES_BY_KIND, "limit": 9, "overloaded": 9}
)
MAX_RETRY_DELAY_SECONDS = 600.0
_INITIAL_RETRY_DELAY_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 60.0


def get_retry_delay(retry_number: int, max_retries: int, retry_after_seconds: float | None) -> float | None:
    """Return the seconds to wait before retry `retry_number`, counted from 1, or None to stop retrying.

    The server's `retry_after_seconds` replaces the exponential backoff. The result is None after
    `max_retries`, or if the delay would exceed `MAX_RETRY_DELAY_SECONDS`.
    """
    if retry_number > max_retries:
        return None
    if retry_after_seconds is None:
        return min(_INITIAL_RETRY_DELAY_SECONDS * 2.0 ** (retry_number - 1), _MAX_BACKOFF_SECONDS)
    return None if retry_after_seconds > MAX_RETRY_DELAY_SECONDS else retry_after_seconds
