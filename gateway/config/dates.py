"""Parses dates and times as people type them, with dateutil. What it would have to guess is refused."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

from dateutil import parser

from gateway.config.durations import MONTHS, WEEKDAYS, ScheduleError, shown

_MAX_CHARS = 100
_FIX = "Give a date and time, like 2027-01-05 09:00 or 5 Jan 2027 9am, or a delay like 20m."
# The time is taken out first: beside a date, dateutil reads 9.30 as a day, and UTC+2 as two hours behind UTC.
_TIME = re.compile(
    r"""
    (?<![\d.:/]) (?P<hour>\d{1,2})
    (?: (?: [:h] | \.(?=\d\d(?![\d/-]|\.\d)) ) (?P<minute>\d\d) (?P<second>:\d\d(?:\.\d+)?)? (?!\d) h?
      | h\b | (?=\ ?[ap]\.?m\b) )
    (?: \ ? (?P<half>[ap]) \.?m\b\.? )?
    (?: (?: \ ?(?:utc|gmt)\ ? | \ ?(?=\+) | \ (?=-\d\d:?\d\d\b) | (?<=:\d\d:\d\d) )
        (?P<sign>[+-]) (?P<hours>\d\d?) (?::?(?P<minutes>[0-5]\d))? \b
      | \ ? \(? (?P<utc>utc|gmt|z) \b \)? )?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_ZONE = re.compile(r" \(?([A-Za-z]+(?:/[A-Za-z_-]+)+)\)?$")
_WORDS = parser.parserinfo()
_DAYS_AHEAD = {"today": 0, "tomorrow": 1}


def read_moment(text: str, now: datetime, proper_zone: Callable[[str], str]) -> datetime:
    """Parse a date and time. The result has a zone only if the text names one. `now` is in the job's zone."""
    if len(text) > _MAX_CHARS:
        raise _unreadable(text)
    rest, zone = re.sub(r"(?i)\b(12 ?)?(noon|midday)\b", "12:00", text), None
    if named := _ZONE.search(rest):
        rest, zone = rest[: named.start()], ZoneInfo(proper_zone(named[1]))
    clock = _TIME.search(rest)
    if clock:
        rest = f"{rest[: clock.start()].removesuffix('T')} {rest[clock.end() :]}"
    day = _day(text, rest, now.astimezone(zone or now.tzinfo).date())
    if clock is None:
        raise ScheduleError(f"{shown(text)} has no time of day. {_FIX}")
    try:
        offset = _offset(clock)
        moment = datetime.combine(day, _time_of_day(clock), zone or offset)
    except ValueError:
        raise ScheduleError(f"{shown(clock[0])} is not a valid time. Write it like 21:30 or 9:30pm.") from None
    if zone and offset:
        raise ScheduleError(f"{shown(text)} names two time zones. Leave one out.")
    return moment


def _time_of_day(clock: re.Match[str]) -> time:
    half = f" {clock['half']}m" if clock["half"] else ""
    read: datetime = parser.parse(f"{clock['hour']}:{clock['minute'] or '00'}{clock['second'] or ''}{half}")
    return read.time()


def _offset(clock: re.Match[str]) -> timezone | None:
    if not clock["sign"] and not clock["utc"]:
        return None
    distance = timedelta(hours=int(clock["hours"] or 0), minutes=int(clock["minutes"] or 0))
    return timezone(-distance if clock["sign"] == "-" else distance)


def _day(text: str, written: str, today: date) -> date:
    written = re.sub(r"(?i)\b(at|on|the)\b|[,@()]|\.(?!\w)|(?<!\S)[-–](?!\S)", " ", written).strip()
    if written.lower() in _DAYS_AHEAD:
        return today + timedelta(days=_DAYS_AHEAD[written.lower()])
    weekday = None
    for word in re.findall(r"[^\W\d]+", written):
        if (number := _weekday(word)) is not None:
            weekday, written = number, written.replace(word, " ", 1)
        elif not (_WORDS.month(word) or word.lower() in ("st", "nd", "rd", "th", "of")):
            is_zone = re.fullmatch(r"(?i)[a-z]{1,3}[sd]?t|utc|msk", word) and (word.isupper() or len(word) < 4)
            fix = "Name the zone in full, such as Europe/Berlin, or give an offset." if is_zone else _FIX
            raise ScheduleError(f"{shown(word)} in {shown(text)} is not understood. {fix}")
    readings = _readings(text, written)
    fitting = [day for day in readings if weekday in (None, day.weekday())]
    if not fitting:
        actual = " and ".join(f"{_in_words(day)} is a {WEEKDAYS[day.weekday()]}" for day in readings)
        raise ScheduleError(f"The weekday in {shown(text)} does not fit: {actual}. Correct it, or leave it out.")
    if len(fitting) > 1:
        raise ScheduleError(
            f"{shown(text)} is ambiguous: it can mean {' or '.join(map(_in_words, fitting))}. "
            f"Name the month, or write {' or '.join(map(str, fitting))}."
        )
    return fitting[0]


def _weekday(word: str) -> int | None:
    names = (name.lower() for name in WEEKDAYS)
    return next((at for at, name in enumerate(names) if len(word) > 2 and name.startswith(word.lower())), None)


def _readings(text: str, written: str) -> list[date]:
    """Return every date that the text can mean: two if day and month can change places."""
    numbers = re.findall(r"\d+", written)
    if not any(len(number) in (4, 8) and number[0] != "0" for number in numbers):
        raise ScheduleError(f"{shown(text)} has no {'year in four digits' if numbers else 'date'}. {_FIX}")
    is_year_first = len(numbers[0]) >= 4
    readings: set[datetime] = set()
    for day_first in (False,) if is_year_first else (True, False):
        with suppress(ValueError, OverflowError):
            # What is left out comes from the default, and so differs between the two.
            one, other = (
                parser.parse(written, default=default, dayfirst=day_first, yearfirst=is_year_first, ignoretz=True)
                for default in (datetime(2000, 1, 1, 0), datetime(2004, 3, 2, 1))  # noqa: DTZ001
            )
            if one.date() == other.date() and one.hour != other.hour:
                readings.add(one)
    if not readings:
        raise _unreadable(text)
    return sorted(reading.date() for reading in readings)


def _unreadable(text: str) -> ScheduleError:
    return ScheduleError(f"{shown(text)} is not a valid date with a day, a month, a year and a time. {_FIX}")


def _in_words(day: date) -> str:
    return f"{day.day} {MONTHS[day.month - 1]} {day.year}"
