"""Parsing of cron expressions and matching of wall times, independent of time zones."""

import re
from calendar import Day, Month
from datetime import datetime
from functools import lru_cache

from croniter import CroniterBadDateError, CroniterError, croniter

from ..config.loader import format_suggestion
from ..errors import MuntinError

MAX_EXPRESSION_CHARS = 1000
LAST_DAY_OF_MONTH = 99  # represents L, and sorts after every day of the month
EXPRESSION_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
FIELD_RANGES = {
    "second": "0-59",
    "minute": "0-59",
    "hour": "0-23",
    "day of the month": "1-31 or L",
    "month": "1-12 or jan-dec",
    "day of the week": "0-7 or sun-sat",
}
CYCLE_LENGTHS = {"seconds": 60, "minutes": 60, "hours": 24}
# croniter's random, hashed and nearest-weekday values, which Debian cron does not have.
_UNSUPPORTED_SYNTAX = re.compile(r"\b[rhw]\b|\dw|w\d")
# croniter reads the range 9-9 as every value, and Debian cron as 9.
_SINGLE_VALUE_RANGE = re.compile(r"\b0*(\w+)-0*\1\b(/\d+)?")
_WEEKDAY_NAMES = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_LAST_WEEKDAY_SUFFIX = re.compile(rf"\b([0-7]|{'|'.join(_WEEKDAY_NAMES)})#?l\b")
_SPACED_SEPARATOR = re.compile(r" ?([,-]) ?")
_FULL_DAY_OR_MONTH_NAME = re.compile(rf"\b({'|'.join([*Day.__members__, *Month.__members__])})\b".lower())
# Other cron implementations put a sixth field last, as the seconds or the year.
_SECONDS_FIRST_HINT = " Of six fields, the first is the seconds."


class CronExpression:
    """A parsed expression: five fields, six with the seconds first, or an alias such as `@daily`.

    As in Debian cron, a date matches if either day field does, unless one of them starts with `*`.
    """

    def __init__(self, text: str) -> None:
        input_fields = _split_fields(text)
        fields = ["0", *input_fields][-6:]
        self.has_fixed_time = not any(field.startswith("*") for field in fields[1:3])
        try:
            self._croniter = _build_croniter(fields)
        except CroniterError:
            reason = _describe_invalid_field(fields)
            if len(input_fields) == 6:
                reason += _SECONDS_FIRST_HINT
            raise _build_expression_error(text, reason) from None
        for field, (unit, cycle_length) in zip(fields, CYCLE_LENGTHS.items(), strict=False):
            if any(int(step) > cycle_length for step in re.findall(r"/(\d+)", field)):
                raise _build_expression_error(
                    text, f"a step cannot be over {cycle_length} {unit}. Use --every for a longer one."
                )
        # An empty list means that the field matches every value.
        self.minutes, self.hours, self.days, self.months, self.weekdays, self.seconds = (
            []
            if "*" in values
            else [LAST_DAY_OF_MONTH if isinstance(value, str) else value for value in values]
            for values in self._croniter.expanded
        )
        self.nth_weekdays = self._croniter.nth_weekday_of_month
        self.matches_either_day_field = not (
            self.nth_weekdays or fields[3].startswith("*") or fields[5].startswith("*")
        )

    def find_next_match(self, wall_time: datetime) -> datetime | None:
        """Return the first match after the naive `wall_time`, or None if there is none within 50 years."""
        try:
            return self._croniter.get_next(datetime, wall_time)
        except CroniterBadDateError:
            return None


parse_expression = lru_cache(maxsize=4096)(CronExpression)


def _split_fields(text: str) -> list[str]:
    if len(text) > MAX_EXPRESSION_CHARS:
        raise MuntinError(
            f"The cron expression is too long: it has {len(text):,} characters, "
            f"and the limit is {MAX_EXPRESSION_CHARS:,}."
        )
    normalized_text = _FULL_DAY_OR_MONTH_NAME.sub(
        lambda name_match: name_match[0][:3], _SPACED_SEPARATOR.sub(r"\1", " ".join(text.lower().split()))
    )
    if normalized_text.startswith("@") and normalized_text not in EXPRESSION_ALIASES:
        raise _build_expression_error(
            text, f"there is no such name. {format_suggestion(normalized_text, EXPRESSION_ALIASES)}"
        )
    fields = _SINGLE_VALUE_RANGE.sub(r"\1", EXPRESSION_ALIASES.get(normalized_text, normalized_text)).split()
    if len(fields) not in (5, 6):
        raise _build_expression_error(
            text,
            "it needs five fields (minute, hour, day of the month, month, day of the week), "
            f"or six with the seconds first, and has {len(fields)}.",
        )
    fields[-1] = _LAST_WEEKDAY_SUFFIX.sub(_format_last_weekday, fields[-1])
    return fields


def _format_last_weekday(weekday_match: re.Match[str]) -> str:
    """Convert `5L` or `friL`, as other cron implementations write it, to croniter's `L5`."""
    weekday = weekday_match[1]
    return f"l{weekday if weekday.isdigit() else _WEEKDAY_NAMES.index(weekday)}"


def _build_croniter(fields: list[str]) -> croniter:
    text = " ".join(fields)
    if _UNSUPPORTED_SYNTAX.search(text):
        raise CroniterError
    return croniter(text, second_at_beginning=True, implement_cron_bug=True)


def _describe_invalid_field(fields: list[str]) -> str:
    for field_index, (field_name, allowed_values) in enumerate(FIELD_RANGES.items()):
        try:
            _build_croniter([field if index == field_index else "*" for index, field in enumerate(fields)])
        except CroniterError:
            return f"the {field_name} cannot be {fields[field_index]}. Use {allowed_values}, with * , - or /."
    return "its fields are incompatible."


def _build_expression_error(text: str, reason: str) -> MuntinError:
    return MuntinError(f"{text!r} is not a cron expression: {reason}")
