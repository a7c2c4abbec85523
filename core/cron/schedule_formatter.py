"""English descriptions of schedules and durations."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from .schedule import IntervalSchedule, OneTimeSchedule, Schedule
from .timezones import to_wall_time
lazy from .expression import CronExpression

WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
MONTHS = ("", "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
SECONDS_PER_UNIT = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
MAX_LISTED_TIMES = 4


def describe_schedule(schedule: Schedule) -> str:
    """Describe `schedule`, for example as "every weekday at 08:00 (Europe/Paris)"."""
    if isinstance(schedule, IntervalSchedule):
        unit = next(
            unit for unit, unit_seconds in SECONDS_PER_UNIT.items() if schedule.seconds % unit_seconds == 0
        )
        count = schedule.seconds // SECONDS_PER_UNIT[unit]
        return (
            _format_interval(count, unit)
            if count <= 120 or unit == "day"
            else f"every {format_duration(schedule.seconds)}"
        )
    if isinstance(schedule, OneTimeSchedule):
        run_at = to_wall_time(schedule.at, schedule.zone)
        date = f"{run_at:%a} {run_at.day} {run_at:%b %Y}"
        time_of_day = _format_time_of_day(run_at.hour, run_at.minute, run_at.second)
        return f"once, on {date} at {time_of_day} ({schedule.zone})"
    expression = schedule.expression
    days = _describe_days(expression)
    if 0 < len(expression.hours) * len(expression.minutes) * len(expression.seconds) <= MAX_LISTED_TIMES:
        times = (
            _format_time_of_day(hour, minute, second)
            for hour in expression.hours
            for minute in expression.minutes
            for second in expression.seconds
        )
        return f"{days or 'every day'} at {_join_with_and(times)} ({schedule.zone})"
    description = ", ".join(filter(None, [*_describe_frequency(expression), days]))
    return f"{description} ({schedule.zone})" if days or expression.hours else description


def format_duration(seconds: float) -> str:
    """Format `seconds` in the syntax that `parse_duration` accepts, such as `1h30m`."""
    text = ""
    for unit, unit_seconds in SECONDS_PER_UNIT.items():
        count = seconds if unit_seconds == 1 else seconds // unit_seconds
        seconds -= count * unit_seconds
        text += f"{count:g}{unit[0]}" if count else ""
    return text


def _describe_frequency(expression: CronExpression) -> list[str]:
    """Describe the times of day of `expression`, when there are more than `MAX_LISTED_TIMES`."""
    hours = (
        f"in the hours {_format_value_ranges(expression.hours, '{:02}'.format)}" if expression.hours else ""
    )
    if expression.hours and expression.hours[-1] - expression.hours[0] == len(expression.hours) - 1:
        hours = f"{expression.hours[0]:02}:00 to {expression.hours[-1]:02}:59"
    minutes = _format_value_ranges(expression.minutes, ":{:02}".format)
    if expression.seconds != [0]:
        step = _find_uniform_step(expression.seconds, 60)
        seconds = (
            _format_interval(step, "second")
            if step
            else f"at second {_format_value_ranges(expression.seconds, str)}"
        )
        if minutes:
            seconds += f" of minute {minutes}"
        elif not step:
            seconds += " of every minute"
        return [seconds, hours]
    if step := _find_uniform_step(expression.minutes, 60):
        return [_format_interval(step, "minute"), hours]
    minute_suffix = "" if expression.minutes == [0] else f" at {minutes}"
    step = _find_uniform_step(expression.hours, 24)
    return [_format_interval(step, "hour") + minute_suffix] if step else [f"every hour{minute_suffix}", hours]


def _describe_days(expression: CronExpression) -> str:
    """Describe the days that `expression` matches, or return an empty string if it matches all."""
    months = _format_value_ranges(expression.months, MONTHS.__getitem__)
    dates = (
        f"the {_format_value_ranges(expression.days, _format_ordinal)} of {months or 'each month'}"
        if expression.days
        else ""
    )
    if expression.nth_weekdays:
        weekday_names = _join_with_and(
            f"{'last' if isinstance(occurrence, str) else _format_ordinal(occurrence)} {WEEKDAYS[day]}"
            for day, occurrences in sorted(expression.nth_weekdays.items())
            for occurrence in sorted(occurrences, key=str)
        )
        return (
            f"{dates} if it is the {weekday_names}"
            if dates
            else f"the {weekday_names} of {months or 'each month'}"
        )
    weekday_names = (
        "weekday"
        if expression.weekdays == [1, 2, 3, 4, 5]
        else _format_value_ranges(expression.weekdays, WEEKDAYS.__getitem__)
    )
    weekly_text = (
        f"every {weekday_names or 'day'}{f' in {months}' if months else ''}"
        if weekday_names or months
        else ""
    )
    if dates and weekday_names:
        return (
            f"{dates} and {weekly_text}"
            if expression.matches_either_day_field
            else f"{dates} if it is a {weekday_names.replace('and', 'or')}"
        )
    return dates or weekly_text


def _find_uniform_step(values: Sequence[int], cycle_length: int) -> int | None:
    """Return the step between `values` if they start at 0 and divide `cycle_length` evenly, else None."""
    step = values[1] if len(values) > 1 else 1
    is_uniform = cycle_length % step == 0 and list(values) == list(range(0, cycle_length, step))
    return step if is_uniform or not values else None


def _format_value_ranges(values: Sequence[int], format_value: Callable[[int], str]) -> str:
    """Format `values` as a list, with three or more consecutive values as a range."""
    parts: list[str] = []
    for _, consecutive_values in groupby(enumerate(values), lambda item: item[1] - item[0]):
        names = [format_value(value) for _, value in consecutive_values]
        parts += [f"{names[0]} to {names[-1]}"] if len(names) > 2 else names
    return _join_with_and(parts)


def _join_with_and(parts: Iterable[str]) -> str:
    *leading_parts, last_part = [*parts] or [""]
    return f"{', '.join(leading_parts)} and {last_part}" if leading_parts else last_part


def _format_interval(count: int, unit: str) -> str:
    return f"every {unit}" if count == 1 else f"every {count} {unit}s"


def _format_time_of_day(hour: int, minute: int, second: int) -> str:
    return f"{hour:02}:{minute:02}" + (f":{second:02}" if second else "")


def _format_ordinal(day: int) -> str:
    if day > 31:
        return "last day"
    return f"{day}{'th' if 10 < day < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(day % 10, 'th')}"
