from datetime import datetime
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim, CronSimError
from hypothesis import given, settings
from hypothesis import strategies as st

from muntin.core.cron.schedule import CronSchedule, find_last_slot, iter_slots_after
from muntin.core.cron.schedule_formatter import describe_schedule
from muntin.core.cron.schedule_parser import parse_schedule, to_job_settings
from muntin.core.cron.timezones import format_iso_time
from muntin.core.errors import MuntinError
from muntin.core.protocol.cron import JobSettings
from tests.core.cron.oracle import (
    PREDICATE_BY_EXPRESSION,
    TRANSITION_YEAR_BY_ZONE,
    get_year_start,
    list_fire_times,
    parse_timestamp,
)

NOW = "2026-03-10T12:00:00+01:00"


def make_schedule(now=NOW, tz="Europe/Paris", **job_settings):
    return parse_schedule(JobSettings(tz=tz, **job_settings), parse_timestamp(now))


def list_slot_times(slot_count, now=NOW, **job_settings):
    schedule = make_schedule(now, **job_settings)
    slots = iter_slots_after(schedule, parse_timestamp(now))
    return [format_iso_time(slot, schedule.zone) for slot in islice(slots, slot_count)]


@pytest.mark.parametrize("zone", TRANSITION_YEAR_BY_ZONE)
def test_year_of_slots_matches_reference_daemon(zone):
    start = get_year_start(TRANSITION_YEAR_BY_ZONE[zone])
    end = start + 370 * 86400
    for expression in PREDICATE_BY_EXPRESSION:
        slots = takewhile(lambda slot: slot <= end, iter_slots_after(CronSchedule(zone, expression), start))
        assert list(slots) == list_fire_times(expression, zone, start, end), expression


def make_field_strategy(low, high):
    value = st.integers(low, high)
    span = st.tuples(value, value).map(lambda bounds: f"{min(bounds)}-{max(bounds)}")
    stepped = st.tuples(span | st.just("*"), st.integers(1, 7)).map(lambda parts: "{}/{}".format(*parts))
    return st.just("*") | stepped | st.lists(value.map(str) | span, min_size=1, max_size=3).map(",".join)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.tuples(
        make_field_strategy(0, 59),
        make_field_strategy(0, 23),
        make_field_strategy(1, 31),
        make_field_strategy(1, 12),
        make_field_strategy(0, 7),
    ).map(" ".join),
    st.sampled_from(["2026-03-28T23:59:30", "2026-10-25T01:10:00", "2028-02-27T12:00:00"]),
)
def test_arbitrary_expression_matches_cronsim(expression, start):
    start_time = datetime.fromisoformat(start).replace(tzinfo=ZoneInfo("Europe/Paris"))
    try:
        expected = [time.isoformat() for time in islice(CronSim(expression, start_time), 8)]
    except CronSimError:
        with pytest.raises(MuntinError, match="never fires"):
            make_schedule(cron=expression)
    else:
        assert list_slot_times(8, start_time.isoformat(), cron=expression) == expected
        assert describe_schedule(make_schedule(cron=expression))


def test_daily_job_retains_local_hour_after_dst_ends():
    assert list_slot_times(5, "2022-10-29T00:00+02:00", cron="0 20 * * *") == [
        "2022-10-29T20:00:00+02:00",
        *(f"2022-{day}T20:00:00+01:00" for day in ("10-30", "10-31", "11-01", "11-02")),
    ]


@pytest.mark.parametrize(
    ("now", "expression", "expected"),
    [
        ("2026-03-29T00:00+01:00", "30 2 * * *", ["03-29T03:00:00+02:00", "03-30T02:30:00+02:00"]),
        ("2026-10-25T02:10+02:00", "30 2 * * *", ["10-25T02:30:00+02:00", "10-26T02:30:00+01:00"]),
        ("2026-10-25T02:10+01:00", "30 2 * * *", ["10-26T02:30:00+01:00", "10-27T02:30:00+01:00"]),
        ("2026-10-25T02:40+02:00", "30 * * * *", ["10-25T02:30:00+01:00", "10-25T03:30:00+01:00"]),
        ("2026-10-25T02:59:58+02:00", "* * * * * *", ["10-25T02:59:59+02:00", "10-25T02:00:00+01:00"]),
        (NOW, "0 8, 17 * March monday - Friday", ["03-10T17:00:00+01:00", "03-11T08:00:00+01:00"]),
        (NOW, "*/20 0 13 * * *", ["03-10T13:00:00+01:00", "03-10T13:00:20+01:00"]),
        (NOW, " 0  9-9 * MAR Mon-Fri\n", ["03-11T09:00:00+01:00", "03-12T09:00:00+01:00"]),
    ],
)
def test_slots_match_debian_cron_from_any_start_time(now, expression, expected):
    assert list_slot_times(2, now, cron=expression) == [f"2026-{time}" for time in expected]


def test_interval_schedule_uses_elapsed_time_across_dst():
    assert list_slot_times(2, "2026-03-28T12:00+01:00", every="1D") == [
        "2026-03-29T13:00:00+02:00",
        "2026-03-30T13:00:00+02:00",
    ]


@pytest.mark.parametrize(
    ("at", "expected"),
    [
        ("2026-03-11 08:00", "03-11T08:00:00+01:00"),
        ("2026-03-11t08:00:00z", "03-11T09:00:00+01:00"),
        ("2026-03-11T08:00:00.250-05:00", "03-11T14:00:01+01:00"),
        ("2026-03-29T02:30", "03-29T03:00:00+02:00"),
        ("2026-10-25T02:30", "10-25T02:30:00+02:00"),
        ("8:00", "03-11T08:00:00+01:00"),
        ("13:00", "03-10T13:00:00+01:00"),
        ("Tomorrow at 13:00", "03-11T13:00:00+01:00"),
        ("in 1h 30m", "03-10T13:30:00+01:00"),
        ("2026-03-11 8:00", "03-11T08:00:00+01:00"),
        ("5:30 PM", "03-10T17:30:00+01:00"),
        ("12am", "03-11T00:00:00+01:00"),
        ("tomorrow 12pm", "03-11T12:00:00+01:00"),
        ("in 1 hour 20 Minutes", "03-10T13:20:00+01:00"),
        ("+20m", "03-10T12:20:00+01:00"),
    ],
)
def test_one_shot_schedule_has_one_slot(at, expected):
    assert list_slot_times(2, at=at) == [f"2026-{expected}"]


@pytest.mark.parametrize(
    ("job_settings", "expected_error"),
    [
        ({}, "exactly one schedule"),
        ({"cron": "@daily", "every": "1h"}, "exactly one schedule"),
        ({"cron": "* * *"}, "needs five fields"),
        ({"cron": "0 0 0 1 1 * 2030"}, "has 7"),
        ({"cron": "61 * * * *"}, "the minute cannot be 61"),
        ({"cron": "0 8 * * funday"}, "the day of the week cannot be funday"),
        ({"cron": "0 8 * * * 30"}, "Of six fields, the first is the seconds"),
        ({"cron": "*/90 * * * *"}, "cannot be over 60 minutes"),
        ({"cron": "0 */36 * * *"}, "cannot be over 24 hours"),
        ({"cron": "R * * * *"}, "the minute cannot be r"),
        ({"cron": "@dayly"}, "Did you mean @daily"),
        ({"cron": "1," * 600}, "too long"),
        ({"cron": "0 0 30 2 *"}, "never fires"),
        (
            {"cron": "* * 2 25-31 3 */7"},
            "never fires",
        ),  # matches only the hour that daylight saving time skips
        ({"cron": "@daily", "tz": "Europe/Pari"}, "Did you mean Europe/Paris"),
        ({"cron": "@daily", "tz": "../etc"}, "no time zone"),
        ({"cron": "@daily", "tz": "Europe"}, "no time zone"),
        ({"cron": "@daily", "tz": "UTC+2"}, "Give an IANA name"),
        ({"every": "1 month"}, "not a length of time"),
        ({"every": "10"}, "needs a unit"),
        ({"every": "0s"}, "out of range"),
        ({"every": "0.5s"}, "whole seconds"),
        ({"every": "99999999d"}, "out of range"),
        ({"every": "often"}, "not a length of time"),
        ({"at": "2020-01-01T00:00"}, "in the past"),
        ({"at": "today 11:00"}, "in the past"),
        ({"at": "0001-01-01"}, "in the past"),
        ({"at": "25:00"}, "not a time"),
        ({"at": "13am"}, "not a time"),
        ({"at": "8"}, "not a time"),
    ],
)
def test_invalid_schedule_is_rejected_with_reason(job_settings, expected_error):
    with pytest.raises(MuntinError, match=expected_error):
        make_schedule(**job_settings)


@pytest.mark.parametrize(
    ("job_settings", "expected_description"),
    [
        ({"cron": "0 8 * * *", "tz": "america/new york"}, "every day at 08:00 (America/New_York)"),
        ({"cron": "30 8,17 * * 1-5"}, "every weekday at 08:30 and 17:30 (Europe/Paris)"),
        ({"cron": "*/5 9-17 * * sat"}, "every 5 minutes, 09:00 to 17:59, every Saturday (Europe/Paris)"),
        ({"cron": "0 0 1,L * *"}, "the 1st and last day of each month at 00:00 (Europe/Paris)"),
        ({"cron": "0 9 * jan fri#2"}, "the 2nd Friday of Jan at 09:00 (Europe/Paris)"),
        ({"cron": "0 9 13 * 5"}, "the 13th of each month and every Friday at 09:00 (Europe/Paris)"),
        ({"cron": "0 */6 * * *"}, "every day at 00:00, 06:00, 12:00 and 18:00 (Europe/Paris)"),
        ({"cron": "15 */2 * * *"}, "every 2 hours at :15 (Europe/Paris)"),
        ({"cron": "*/25 * * * *"}, "every hour at :00, :25 and :50"),
        ({"cron": "*/2 * * * * *"}, "every 2 seconds"),
        ({"cron": "*/60 * * * *"}, "every hour"),
        ({"every": "5mins"}, "every 5 minutes"),
        ({"every": "60m"}, "every hour"),
        ({"every": "2h 30m"}, "every 2h30m"),
        ({"at": "13:00"}, "once, on Tue 10 Mar 2026 at 13:00 (Europe/Paris)"),
    ],
)
def test_schedule_is_described_and_round_trips_through_settings(job_settings, expected_description):
    schedule = make_schedule(**job_settings)
    assert describe_schedule(schedule) == expected_description
    assert parse_schedule(to_job_settings(schedule), parse_timestamp(NOW)) == schedule


@pytest.mark.parametrize(
    "job_settings", [{"cron": "*/7 * * * * *"}, {"cron": "30 2 * * *"}, {"every": "11m"}]
)
def test_last_slot_of_long_gap_is_computed_without_iteration(job_settings):
    schedule = make_schedule(**job_settings)
    until = get_year_start(2040) + 0.5
    final_slot = find_last_slot(schedule, schedule.find_next_slot(get_year_start(2027)), until)
    assert (
        schedule.find_next_slot(final_slot - 1) == final_slot <= until < schedule.find_next_slot(final_slot)
    )
