"""Parsing of user-supplied schedules, durations and times."""

import math
import re
from datetime import datetime, time, timedelta

from ..config.loader import parse_seconds
from ..config.timezones import resolve_zone_name
from ..errors import MuntinError, UsageError
from ..protocol.cron import JobSettings
from .schedule import MAX_LOOKAHEAD_SECONDS, CronSchedule, IntervalSchedule, OneTimeSchedule, Schedule
from .schedule_formatter import format_duration
from .timezones import format_iso_time, get_first_timestamp, to_wall_time

_TIME_UNIT = re.compile(r"(?<![a-z])(sec(ond)?|min(ute)?|h(ou)?r|day)s?(?![a-z])")
_DELAY = re.compile(r"(?:in |\+)?((?:[\d. ]+[smhd])+)")
_WALL_TIME = re.compile(
    r"(?:(today|tomorrow|\d{4}-\d\d-\d\d) )?(?:at )?(\d\d?(?=:| ?[ap]m))(?::(\d\d))?(?::(\d\d))? ?([ap]m)?"
)


def parse_schedule(settings: JobSettings, now: float) -> Schedule:
    """Return the schedule in `settings`. Raise `MuntinError` unless it has a slot after `now`."""
    if sum(bool(value) for value in (settings.cron, settings.every, settings.at)) != 1:
        raise UsageError("Give exactly one schedule: a cron expression, every, or at.")
    zone = resolve_zone_name(settings.tz)
    if settings.every:
        interval_seconds = parse_duration(settings.every)
        if interval_seconds < 1 or interval_seconds % 1:
            raise MuntinError(f"A job cannot run every {settings.every}. Use whole seconds, from 1s up.")
        return IntervalSchedule(zone, int(interval_seconds), int(now))
    if settings.at:
        run_at = parse_time(settings.at, zone, now)
        if run_at <= now:
            raise MuntinError(
                f"{format_iso_time(run_at, zone)} is in the past: "
                f"it is now {format_iso_time(int(now), zone)}."
            )
        return OneTimeSchedule(zone, math.ceil(run_at))
    cron = CronSchedule(zone, " ".join((settings.cron or "").split()))
    if cron.find_next_slot(now) is None:
        raise MuntinError(f"{cron.text!r} never fires: no such time comes in {zone}.")
    return cron


def to_job_settings(schedule: Schedule) -> JobSettings:
    """Return the settings from which `parse_schedule` reproduces `schedule`."""
    match schedule:
        case OneTimeSchedule():
            return JobSettings(at=format_iso_time(schedule.at, schedule.zone), tz=schedule.zone)
        case IntervalSchedule():
            return JobSettings(every=format_duration(schedule.seconds), tz=schedule.zone)
        case CronSchedule():
            return JobSettings(cron=schedule.text, tz=schedule.zone)


def parse_duration(text: str) -> float:
    if text.strip().isdigit():
        raise MuntinError(f"{text} needs a unit: s, m, h or d, as in {text.strip()}m.")
    try:
        seconds = parse_seconds(_shorten_time_units(text))
    except ValueError:
        raise MuntinError(
            f"{text!r} is not a length of time. Write one such as 30s, 10m or 2 days."
        ) from None
    assert isinstance(seconds, float)
    if not 0 < seconds < MAX_LOOKAHEAD_SECONDS:
        raise MuntinError(f"{text} is out of range. Give a length of time above zero and under fifty years.")
    return round(seconds, 3)


def parse_time(text: str, zone: str, now: float) -> float:
    """Return the timestamp for `text`: an ISO time, a time of day, or a delay from `now`.

    A time without a UTC offset is interpreted in `zone`.
    """
    normalized_text = " ".join(text.lower().split())
    if delay_match := _DELAY.fullmatch(_shorten_time_units(normalized_text)):
        return now + parse_duration(delay_match[1])
    try:
        wall_time_match = _WALL_TIME.fullmatch(normalized_text)
        parsed_time = (
            _resolve_wall_time(wall_time_match, zone, now)
            if wall_time_match
            else datetime.fromisoformat(normalized_text.upper())
        )
    except ValueError:
        raise MuntinError(
            f"{text!r} is not a time. Write one such as 2030-01-31T08:00, 08:00, tomorrow 8am or in 20m."
        ) from None
    if not 1971 <= parsed_time.year < 9900:
        raise MuntinError(f"{text} is too far in the {'past' if parsed_time.year < 1971 else 'future'}.")
    return parsed_time.timestamp() if parsed_time.tzinfo else get_first_timestamp(parsed_time, zone)


def _resolve_wall_time(wall_time_match: re.Match[str], zone: str, now: float) -> datetime:
    """Return the wall time in `wall_time_match`. Without a date, use its next occurrence after `now`."""
    day, hour, minute, second, meridiem = wall_time_match.groups()
    if meridiem and not 1 <= int(hour) <= 12:
        raise ValueError
    hour_of_day = int(hour) % 12 if meridiem else int(hour)
    if meridiem == "pm":
        hour_of_day += 12
    date = to_wall_time(now, zone) if day in (None, "today", "tomorrow") else datetime.fromisoformat(day)
    wall_time = datetime.combine(date, time(hour_of_day, int(minute or 0), int(second or 0)))
    if day == "tomorrow" or (not day and get_first_timestamp(wall_time, zone) <= now):
        return wall_time + timedelta(days=1)
    return wall_time


def _shorten_time_units(text: str) -> str:
    """Convert `text` to lowercase, and abbreviate each time unit to its first letter."""
    return _TIME_UNIT.sub(lambda unit_match: unit_match[0][0], text.lower())
