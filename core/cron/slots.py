"""Selection of missed slots, and backoff after failures."""

from itertools import islice, takewhile
from typing import NamedTuple

from .schedule import Schedule, find_last_slot, iter_slots_after

MAX_MISSED_ROWS = 100
MAX_BACKOFF_SECONDS = 3600
MAX_CLOCK_SKEW_SECONDS = 60  # a smaller backward step of the clock repeats no slot


class MissedSlot(NamedTuple):
    slot: int
    until: int | None = None  # if set, the row covers every slot from `slot` up to but excluding this one


def partition_due_slots(schedule: Schedule, due_at: int, now: float) -> tuple[list[MissedSlot], int]:
    """Split the slots from `due_at` to `now` into the missed slots and the latest slot, which is to run.

    Time and space are bounded for any interval: the last of at most `MAX_MISSED_ROWS` rows covers the rest.
    """
    later_slots = takewhile(lambda slot: slot <= now, iter_slots_after(schedule, due_at))
    *earlier_slots, latest_slot = due_at, *islice(later_slots, MAX_MISSED_ROWS + 1)
    missed_slots = [MissedSlot(slot) for slot in earlier_slots]
    if len(missed_slots) > MAX_MISSED_ROWS:
        latest_slot = find_last_slot(schedule, latest_slot, now)
        missed_slots[-2:] = [MissedSlot(missed_slots[-2].slot, until=latest_slot)]
    return missed_slots, latest_slot


def is_ahead_of_clock(schedule: Schedule, due_at: int | None, now: float) -> bool:
    """Return whether a slot of `schedule` after `now` precedes `due_at`. None follows the last slot."""
    future_slot = schedule.find_next_slot(now + MAX_CLOCK_SKEW_SECONDS)
    return future_slot is not None and (due_at is None or future_slot < due_at)


def compute_backoff_deadline(schedule: Schedule, failure_count: int, now: float) -> float:
    """Return the timestamp before which slots are skipped after `failure_count` consecutive failures.

    A job skips 0, 1, 3, 7... slots, but none that is more than `MAX_BACKOFF_SECONDS` after `now`.
    """
    *_, resumes_at = now, *islice(iter_slots_after(schedule, now), 2 ** min(failure_count - 1, 12))
    return min(resumes_at, now + MAX_BACKOFF_SECONDS) if failure_count > 1 else 0
