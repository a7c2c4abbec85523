"""A brute-force cron oracle: check the local time every 15 minutes, with the rules of Debian's daemon."""

from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

TICK_SECONDS = 900
TICK_INTERVAL = timedelta(seconds=TICK_SECONDS)

# Each expression maps to a predicate, so that the oracle shares no parser with the product.
PREDICATE_BY_EXPRESSION = {
    "30 2 * * *": lambda t: (t.hour, t.minute) == (2, 30),
    "45 1 * * *": lambda t: (t.hour, t.minute) == (1, 45),
    "@daily": lambda t: (t.hour, t.minute) == (0, 0),
    "30 23 * * sat": lambda t: (t.hour, t.minute, t.weekday()) == (23, 30, 5),
    "0,15 0-3 * * sun": lambda t: t.minute in (0, 15) and t.hour <= 3 and t.weekday() == 6,
    "0 3 1,15 * fri": lambda t: (t.hour, t.minute) == (3, 0) and (t.day in (1, 15) or t.weekday() == 4),
    "15 * * * 0,6": lambda t: t.minute == 15 and t.weekday() >= 5,
    "*/30 1,2 * * 7": lambda t: t.minute % 30 == 0 and t.hour in (1, 2) and t.weekday() == 6,
    "0 */2 * * sun": lambda t: t.minute == 0 and t.hour % 2 == 0 and t.weekday() == 6,
}
TRANSITION_YEAR_BY_ZONE = {
    "Europe/Paris": 2022,
    "America/New_York": 2026,
    "Australia/Lord_Howe": 2026,  # shifts by 30 minutes
    "Pacific/Chatham": 2026,  # shifts at 45 minutes past the hour
    "America/Santiago": 2026,  # shifts at midnight
    "America/Havana": 2026,  # midnight occurs twice
    "Africa/Casablanca": 2025,  # shifts for Ramadan
    "Antarctica/Troll": 2026,  # shifts by two hours
    "Pacific/Apia": 2011,  # a whole day is skipped
}


def get_year_start(year):
    return int(datetime(year, 1, 1, tzinfo=ZoneInfo("UTC")).timestamp())


def parse_timestamp(iso_time):
    return datetime.fromisoformat(iso_time).timestamp()


@cache
def list_clock_ticks(zone, start, end):
    return [
        (timestamp, datetime.fromtimestamp(timestamp, ZoneInfo(zone)).replace(tzinfo=None))
        for timestamp in range(start, end + 1, TICK_SECONDS)
    ]


def list_fire_times(expression, zone, start, end):
    """Return the instants in (`start`, `end`] at which the daemon would run `expression` in `zone`."""
    matches = PREDICATE_BY_EXPRESSION[expression]
    has_wildcard = any(field.startswith("*") for field in expression.split()[:2])
    (_, latest_wall_time), *ticks = list_clock_ticks(zone, start, end)
    fire_times = []
    for timestamp, wall_time in ticks:
        elapsed_wall_times = []
        while latest_wall_time < wall_time:
            latest_wall_time += TICK_INTERVAL
            elapsed_wall_times.append(latest_wall_time)
        if any(map(matches, [wall_time] if has_wildcard else elapsed_wall_times)):
            fire_times.append(timestamp)
    return fire_times
