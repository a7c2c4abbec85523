"""Schedules and their slots. A slot is a timestamp in whole seconds since the epoch."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec import Struct

from .timezones import find_offset_transition, get_first_timestamp, list_timestamps, to_wall_time
lazy from .expression import CronExpression, parse_expression  # croniter is slow to import

ONE_SECOND = timedelta(seconds=1)
MAX_LOOKAHEAD_SECONDS = 50 * 366 * 86400


class _BaseSchedule(Struct, frozen=True, tag=True):
    zone: str


class OneTimeSchedule(_BaseSchedule, frozen=True, tag="Once"):
    """A single slot, at the Unix time `at`."""

    at: int

    def find_next_slot(self, timestamp: float) -> int | None:
        return self.at if self.at > timestamp else None


class IntervalSchedule(_BaseSchedule, frozen=True, tag="Every"):
    """Fires every `seconds` of elapsed time from `anchor`, regardless of UTC offset transitions."""

    seconds: int
    anchor: int

    def find_next_slot(self, timestamp: float) -> int:
        return self.anchor + ((int(timestamp) - self.anchor) // self.seconds + 1) * self.seconds


class CronSchedule(_BaseSchedule, frozen=True, tag="Cron"):
    """Fires on a cron expression, and handles UTC offset transitions as Debian cron does.

    A fixed time that is skipped fires once, at the end of the gap. A fixed time that is repeated fires at
    its first occurrence. With `*` in the hour or minute, every occurrence of a matching wall time fires.
    """

    text: str

    @property
    def expression(self) -> CronExpression:
        return parse_expression(self.text)

    def find_next_slot(self, timestamp: float) -> int | None:
        wall_time = to_wall_time(int(timestamp), self.zone)
        search_starts = [wall_time]
        if list_timestamps(wall_time, self.zone)[-1] > timestamp:
            # A backward offset transition is ahead, so earlier wall times occur again.
            search_starts.append(
                to_wall_time(find_offset_transition(wall_time, self.zone), self.zone) - ONE_SECOND
            )
        return min(
            filter(None, (self._find_first_slot(start, timestamp) for start in search_starts)), default=None
        )

    def _find_first_slot(self, search_start: datetime, after_timestamp: float) -> int | None:
        expression, wall_time = self.expression, search_start
        while (match := expression.find_next_match(wall_time)) and (
            first_timestamp := get_first_timestamp(match, self.zone)
        ) < after_timestamp + MAX_LOOKAHEAD_SECONDS:
            for slot in [first_timestamp] if expression.has_fixed_time else list_timestamps(match, self.zone):
                if slot > after_timestamp:
                    return slot
            # If `match` is in the gap of a forward transition, skip the rest of the gap.
            wall_time = max(match, to_wall_time(first_timestamp, self.zone) - ONE_SECOND)
        return None


Schedule = OneTimeSchedule | IntervalSchedule | CronSchedule


def iter_slots_after(schedule: Schedule, timestamp: float) -> Iterator[int]:
    slot = schedule.find_next_slot(timestamp)
    while slot is not None:
        yield slot
        slot = schedule.find_next_slot(slot)


def find_last_slot(schedule: Schedule, first_slot: int, until: float) -> int:
    """Return the last slot from `first_slot` to `until` inclusive, by binary search."""

    def is_last_slot(timestamp: int) -> bool:
        next_slot = schedule.find_next_slot(timestamp)
        return next_slot is None or next_slot > until

    return first_slot + bisect_left(range(first_slot, int(until)), True, key=is_last_slot)
