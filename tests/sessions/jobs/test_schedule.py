import json
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.config.schedule import Schedule, ScheduleError, duration_words, parse, parse_duration

moment = datetime.fromisoformat
NOW = moment("2027-01-01T12:00Z")
LONG_AGO = moment("2000-01-01T00:00Z")
MINUTE = timedelta(minutes=1)


def make(schedule=None, *, every=None, at=None, zone="Europe/Berlin", now=NOW, **options):
    return parse(schedule=schedule, every=every, at=at, zone=zone, now=now, **options)


def upcoming(schedule, after, count):
    times = []
    for _ in range(count):
        after = schedule.next_after(after, LONG_AGO)
        assert after.tzinfo is UTC
        times.append(after.astimezone(ZoneInfo(schedule.zone)).isoformat(timespec="minutes")[5:])
    return " ".join(times)


@pytest.mark.parametrize(
    ("expression", "after", "expected"),
    [
        ("0 9 * * 0", "01-01T12:00Z", "01-03T09:00-05:00 01-10T09:00-05:00"),
        ("0 9 * * 7", "01-01T12:00Z", "01-03T09:00-05:00 01-10T09:00-05:00"),
        ("0 9 * * 1-5", "01-01T12:00Z", "01-01T09:00-05:00 01-04T09:00-05:00"),
        ("0 9 13 * fri", "01-02T12:00Z", "01-08T09:00-05:00 01-13T09:00-05:00 01-15T09:00-05:00"),
        ("30 2 * * *", "03-13T12:00Z", "03-14T03:00-04:00 03-15T02:30-04:00"),
        ("0 0 * * *", "03-13T12:00Z", "03-14T00:00-05:00 03-15T00:00-04:00 03-16T00:00-04:00"),
        ("30 1 * * *", "11-06T12:00Z", "11-07T01:30-04:00 11-08T01:30-05:00"),
        ("30 1 * * *", "11-07T01:10-05:00", "11-08T01:30-05:00"),
        ("@hourly", "11-07T00:30-04:00", "11-07T01:00-04:00 11-07T01:00-05:00 11-07T02:00-05:00"),
        ("0,30 2,3 * * *", "03-13T12:00Z", "03-14T03:00-04:00 03-14T03:30-04:00"),
        ("@DAILY", "01-01T12:00Z", "01-02T00:00-05:00"),
        ("@weekly", "01-01T12:00Z", "01-03T00:00-05:00"),
        ("@monthly", "01-01T12:00Z", "02-01T00:00-05:00"),
        ("0 9 * March Saturday-Sunday", "01-01T12:00Z", "03-06T09:00-05:00 03-07T09:00-05:00 03-13T09:00-05:00"),
        ("0 9 L * *", "01-01T12:00Z", "01-31T09:00-05:00 02-28T09:00-05:00"),
        ("0 9 * * mon#2", "01-01T12:00Z", "01-11T09:00-05:00 02-08T09:00-05:00"),
    ],
)
def test_cron_meaning_in_new_york(expression, after, expected):
    schedule = make(expression, zone="America/New_York")
    assert upcoming(schedule, moment(f"2027-{after}"), len(expected.split())) == expected


def test_the_schedules_zone_counts_and_not_the_machines():
    assert make("30 8 * * *", zone="America/Vancouver").next_after(moment("2025-01-01T00:00Z"), LONG_AGO) == moment(
        "2025-01-01T16:30Z"
    )


def test_a_rare_date_is_found_in_both_directions():
    leap_monday = make("0 0 * 2 mon#5", zone="UTC")
    assert leap_monday.next_after(NOW, LONG_AGO) == moment("2044-02-29T00:00Z")
    assert leap_monday.latest_until(NOW, LONG_AGO) == moment("2016-02-29T00:00Z")


@pytest.mark.parametrize("schedule", [make("0 * * * *"), make(every="1h")])
def test_a_repeating_job_is_not_due_before_it_was_made(schedule):
    assert schedule.latest_until(NOW + 59 * MINUTE, NOW) is None
    assert schedule.latest_until(LONG_AGO, NOW) is None
    assert schedule.next_after(LONG_AGO, NOW) == NOW + 60 * MINUTE
    assert schedule.count_between(LONG_AGO, NOW + 180 * MINUTE, NOW, 99) == 2


@pytest.mark.parametrize("schedule", [make("* * * * *"), make(every="1m")])
def test_years_of_downtime(schedule):
    assert schedule.latest_until(NOW + MINUTE / 2, LONG_AGO) == NOW
    assert schedule.count_between(LONG_AGO, NOW, LONG_AGO, 100) == 100


def test_an_interval_keeps_its_beat_through_late_firings_and_clock_changes():
    berlin = ZoneInfo("Europe/Berlin")
    anchor, late = datetime(2027, 3, 27, 9, tzinfo=berlin), datetime(2027, 3, 28, 10, 7, tzinfo=berlin)
    assert make(every="1d").latest_until(late, anchor) == moment("2027-03-28T08:00Z")
    assert make(every="1d").next_after(late, anchor) == moment("2027-03-29T08:00Z")


def test_a_one_off_is_due_once_even_if_it_was_past_when_made():
    due = moment("2026-01-01T08:00Z")
    once = make(at="2026-01-01T09:00", allow_past=True)
    assert (once.next_after(LONG_AGO, NOW), once.next_after(due, NOW)) == (due, None)
    assert (once.latest_until(due, NOW), once.latest_until(due - MINUTE, NOW)) == (due, None)
    assert (once.count_between(due, NOW, NOW, 9), once.count_between(LONG_AGO, due, NOW, 9)) == (1, 0)


@pytest.mark.parametrize(
    ("at", "now", "value"),
    [
        ("2027-01-05 09:00", NOW, "2027-01-05T09:00:00+01:00"),
        ("2027-01-05t09:00z", NOW, "2027-01-05T10:00:00+01:00"),
        ("in 20m", NOW, "2027-01-01T13:20:00+01:00"),
        ("1h", datetime(2027, 3, 28, 1, 30, tzinfo=ZoneInfo("Europe/Berlin")), "2027-03-28T03:30:00+02:00"),
        ("2027-03-28T02:30", NOW, "2027-03-28T03:00:00+02:00"),
        ("2027-10-31T02:30", NOW, "2027-10-31T02:30:00+02:00"),
        ("2027-10-31T02:30", moment("2027-10-31T02:10+01:00"), "2027-10-31T02:30:00+01:00"),
    ],
)
def test_at_is_stored_with_its_offset(at, now, value):
    assert Schedule(**json.loads(json.dumps(asdict(make(at=at, now=now))))) == Schedule("at", value, "Europe/Berlin")


@pytest.mark.parametrize(("given", "zone"), [("america/NEW_york", "America/New_York"), (" utc", "UTC")])
def test_a_zone_may_be_in_any_case(given, zone):
    assert make("@daily", every="", zone=given).zone == zone


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one.*Got none"),
        ({"schedule": "@daily", "at": "5m"}, "Got schedule and at"),
        ({"schedule": "0 0 8 * * *"}, "five fields.*has 6"),
        ({"schedule": "@reboot"}, "not supported.*@daily"),
        ({"schedule": "60 * * * *"}, "not a valid minute. Use 0 to 59"),
        ({"schedule": "0 22-2 * * *"}, "not a valid hour.*rising range"),
        ({"schedule": "0 0 32 * *"}, "not a valid day of the month"),
        ({"schedule": "*/0 * * * *"}, "not a valid minute"),
        ({"schedule": "*/90 * * * *"}, "step.*too large.*Use every"),
        ({"schedule": "9" * 5000 + " * * * *"}, "longer than 500"),
        ({"schedule": "0 0 30 2 *"}, "never comes"),
        ({"schedule": "0 0 */31 * mon#2"}, "never comes"),
        ({"every": "0"}, "at least 1s"),
        ({"every": "0.5s"}, "at least 1s"),
        ({"every": "30"}, "no unit"),
        ({"every": "-5m"}, "not a duration"),
        ({"every": "1h30"}, "not a duration"),
        ({"every": "1 month"}, "not one of the units"),
        ({"every": "9" * 400 + "w"}, "too long"),
        ({"at": "9999999999d"}, "too long"),
        ({"at": "0"}, "in the past"),
        ({"at": "2027-01-01T12:30"}, "in the past: it is now Fri 2027-01-01 at 13:00"),
        ({"at": "2027-02-30T09:00"}, "not a valid time: day"),
        ({"at": "2027-02-03"}, "no time of day"),
        ({"at": "9999-12-31T23:59-12:00"}, "out of range"),
        ({"at": "tomorrow"}, "date and time, like"),
        ({"every": "1h", "zone": "Europe/Berln"}, "Did you mean Europe/Berlin"),
        ({"every": "1h", "zone": "new york"}, "Did you mean America/New_York"),
        ({"every": "1h", "zone": "GMT+2"}, "Use a name such as"),
        ({"every": "1h", "zone": "../UTC"}, "Unknown time zone"),
        ({"every": "1h", "zone": "America/Argentina"}, "Unknown time zone"),
        ({"every": "1h", "now": NOW.replace(tzinfo=None)}, "no offset"),
    ],
)
def test_a_refusal_names_the_cause(arguments, message):
    with pytest.raises(ScheduleError, match=message):
        make(**arguments)


@pytest.mark.parametrize(
    ("text", "seconds", "words"),
    [
        ("0", 0, "0 seconds"),
        ("90s", 90, "1 minute 30 seconds"),
        ("20 Minutes", 1200, "20 minutes"),
        ("in 20m", 1200, "20 minutes"),
        ("an hour", 3600, "1 hour"),
        ("1h30m", 5400, "1 hour 30 minutes"),
        ("1.5h", 5400, "1 hour 30 minutes"),
        ("1 hour and 30 min", 5400, "1 hour 30 minutes"),
        ("2d", 172800, "2 days"),
        ("1w", 604800, "7 days"),
    ],
)
def test_durations(text, seconds, words):
    assert parse_duration(text) == parse_duration(words) == timedelta(seconds=seconds)
    assert duration_words(timedelta(seconds=seconds)) == words


@pytest.mark.parametrize(
    ("expression", "minutes"),
    [
        ("0,1 8 1 1 *", 1),
        ("58,1 * * * *", 3),
        ("*/5 * * * *", 5),
        ("*/7 * * * *", 4),
        ("0,59 0,23 * * mon", 59),
        ("0,59 0,23 1,31 1,12 *", 1),
        ("0 8 * * *", 1440),
        ("0 8 13 * fri", 1440),
        ("@weekly", 7 * 1440),
        ("@monthly", 28 * 1440),
    ],
)
def test_shortest_gap(expression, minutes):
    assert make(expression).shortest_gap(NOW) == minutes * MINUTE


def test_shortest_gap_of_the_other_kinds():
    assert make(every="4m").shortest_gap(NOW) == 4 * MINUTE
    assert make(at="4m").shortest_gap(NOW) is None


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("0 8 * * 1-5", "at 08:00 on Monday through Friday"),
        ("30 8,17 * * *", "at 08:30 and 17:30 every day"),
        ("* * * * *", "every minute"),
        ("@hourly", "at the start of every hour"),
        ("15 */2 * * *", "at minute 15 past every second hour"),
        ("*/15 9-17 * * 0,6", "every 15th minute from 09:00 through 17:59 on Sunday and Saturday"),
        ("*/25 * * * *", "every 25th minute of every hour"),
        ("0,30 1,5,9,10 * * *", "at minutes 0 and 30 past hours 1, 5, 9, and 10"),
        ("0 9 13 * fri", "at 09:00 on the 13th day of month and on Friday"),
        ("0 9 */20 * fri", "at 09:00 on every 20th day of month if it's on Friday"),
        ("0 9 1-31 * fri", "at 09:00 every day"),
        ("0 9 L * *", "at 09:00 on the last day of every month"),
        ("0 9 * * 0#2", "at 09:00 on the second Sunday of the month"),
        ("@yearly", "at 00:00 on January 1"),
        ("0 9 1 * 0-6", "at 09:00 every day"),
        ("0 9 12,22,31 * *", "at 09:00 on the 12th, the 22nd, and the 31st day of month"),
    ],
)
def test_cron_in_words(expression, words):
    assert make(expression).words() == f"{words} (Europe/Berlin)"


def test_the_other_kinds_in_words():
    assert make(every="30m").words() == "every 30 minutes"
    assert make(every="60m").words() == "every hour"
    assert make(every="90m").words() == "every 1 hour 30 minutes"
    assert make(at="2027-01-05T08:00Z").words() == "once, on Tue 2027-01-05 at 09:00 (Europe/Berlin)"


CLOCK_CHANGES = [
    ("America/New_York", "2025-03-09T07:00Z"),
    ("America/New_York", "2025-11-02T06:00Z"),
    ("Australia/Lord_Howe", "2025-04-05T15:00Z"),  # by half an hour
    ("Australia/Lord_Howe", "2025-10-04T15:30Z"),
    ("Antarctica/Troll", "2025-10-26T01:00Z"),  # by two hours
    ("Pacific/Chatham", "2025-09-27T14:00Z"),  # at 02:45
    ("America/Havana", "2025-03-09T05:00Z"),  # no midnight
    ("America/Havana", "2025-11-02T05:00Z"),  # two midnights
    ("America/Santiago", "2025-04-06T03:00Z"),
    ("America/Nuuk", "2025-03-30T01:00Z"),  # a gap that ends on the next day
    ("America/St_Johns", "2010-11-07T02:31Z"),  # back across midnight
    ("Pacific/Apia", "2011-12-30T10:00Z"),  # a whole day skipped
]


def field(size, likely):
    """A field's text with the values that it means."""
    lists = st.sets(st.sampled_from(likely), min_size=1).map(lambda values: (",".join(map(str, values)), values))
    steps = st.sampled_from([1, 2, 7]).map(lambda step: (f"*/{step}", set(range(0, size, step))))
    return lists | steps


def walk(minute, hour, weekday, zone, start, end):
    """Debian's daemon: wake each minute, catch fixed jobs up after a jump forward, hold them after a jump back."""

    def matches(wall):
        return wall.minute in minute[1] and wall.hour in hour[1] and wall.isoweekday() % 7 in weekday[1]

    reached = start.astimezone(zone).replace(tzinfo=None)
    for n in range(1, (end - start) // MINUTE):
        now = start + n * MINUTE
        wall = now.astimezone(zone).replace(tzinfo=None)
        passed = [reached + (step + 1) * MINUTE for step in range((wall - reached) // MINUTE)]
        reached = max(reached, wall)
        if any(map(matches, [wall] if "*" in minute[0] + hour[0] else passed)):
            yield now


@pytest.mark.parametrize(("zone", "change"), CLOCK_CHANGES)
@settings(derandomize=True, database=None, deadline=None, max_examples=8)
@given(
    field(60, [0, 1, 15, 30, 45, 59]),
    field(24, [0, 1, 2, 3, 23]),
    field(7, [0, 1, 5, 6]),
    st.lists(st.integers(-240, 240), min_size=3, max_size=3),
)
def test_cron_agrees_with_a_walk_through_every_minute(zone, change, minute, hour, weekday, half_minutes):
    start, end = moment(change) - timedelta(hours=26), moment(change) + timedelta(hours=26)
    expected = list(walk(minute, hour, weekday, ZoneInfo(zone), start, end))
    schedule = make(f"{minute[0]} {hour[0]} * * {weekday[0]}", zone=zone)

    assert schedule.count_between(start, end, start, 10_000) == len(expected)
    for probe in [moment(change), *(moment(change) + n * MINUTE / 2 for n in half_minutes)]:
        local = probe.astimezone(ZoneInfo(zone))
        assert min(schedule.next_after(local, start), end) == min([due for due in expected if due > probe], default=end)
        assert schedule.latest_until(local, start) == max([due for due in expected if due <= probe], default=None)
        assert schedule.count_between(local, end, start, 50) == min(sum(due >= probe for due in expected), 50)
