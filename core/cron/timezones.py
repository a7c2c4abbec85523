"""Conversion between wall times (naive datetimes) and timestamps (seconds since the epoch)."""

from bisect import bisect_left
from datetime import datetime
from zoneinfo import ZoneInfo


def format_iso_time(timestamp: float, zone: str) -> str:
    timespec = "milliseconds" if timestamp % 1 else "seconds"
    return datetime.fromtimestamp(timestamp, ZoneInfo(zone)).isoformat(timespec=timespec)


def to_wall_time(timestamp: float, zone: str) -> datetime:
    return datetime.fromtimestamp(timestamp, ZoneInfo(zone)).replace(tzinfo=None, fold=0)


def list_timestamps(wall_time: datetime, zone: str) -> list[int]:
    """Return the timestamps of `wall_time` in `zone`: two if it is repeated, none if it is skipped."""
    before, after = _get_fold_timestamps(wall_time, zone)
    return sorted({before, after}) if before <= after else []


def get_first_timestamp(wall_time: datetime, zone: str) -> int:
    """Return the first timestamp of `wall_time` in `zone`, or that of the transition that skips it."""
    return min(list_timestamps(wall_time, zone), default=None) or find_offset_transition(wall_time, zone)


def find_offset_transition(wall_time: datetime, zone: str) -> int:
    """Return the timestamp of the UTC offset transition that skips or repeats `wall_time`."""
    start, end = sorted(_get_fold_timestamps(wall_time, zone))

    def get_utc_offset(timestamp: int) -> object:
        return datetime.fromtimestamp(timestamp, ZoneInfo(zone)).utcoffset()

    return start + bisect_left(
        range(start, end), True, key=lambda timestamp: get_utc_offset(timestamp) == get_utc_offset(end)
    )


def _get_fold_timestamps(wall_time: datetime, zone: str) -> tuple[int, int]:
    """Return the timestamps of `wall_time` under the UTC offsets before and after a transition."""
    before, after = (int(wall_time.replace(tzinfo=ZoneInfo(zone), fold=fold).timestamp()) for fold in (0, 1))
    return before, after
