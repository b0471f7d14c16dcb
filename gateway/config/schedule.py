"""When a job is due: a cron expression, an interval or a single time.

cronsim reads an expression and says which days and clock times it names. They become instants here, because its own
stepping goes wrong inside a repeated hour and where the clocks change by half an hour. The rules are Debian cron's:
a job with a fixed hour and minute runs once, at the first of two repeated times or at the end of a gap, and a job
whose hour or minute starts with `*` runs whenever the clock shows a match.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from difflib import get_close_matches
from functools import cache, lru_cache
from itertools import islice, pairwise, takewhile
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from gateway.config.durations import MONTHS, WEEKDAYS, ScheduleError, duration_words, parse_duration, shown
from gateway.util.clock import is_exact_zone

__all__ = ["Schedule", "ScheduleError", "duration_words", "parse", "parse_duration", "parse_zone"]

_TICK = timedelta(microseconds=1)
_MINUTE = timedelta(minutes=1)
_DAY = timedelta(days=1)
_MAX_WAIT_DAYS = 41 * 366  # February 29 falls on a given weekday at least every 40 years
_CALENDAR_CYCLE = 28 * 366 * _DAY
_FIRST_YEAR, _LAST_YEAR = 1970, 9998
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = (  # name, values, longest step
    ("minute", "0 to 59", 60),
    ("hour", "0 to 23", 24),
    ("day of the month", "1 to 31, or L for the last", 31),
    ("month", "1 to 12 or jan to dec", 12),
    ("day of the week", "0 to 7 (both are Sunday) or mon to sun", 7),
)
# Numbers with units and nothing else, so that a wrong unit is reported as one.
_DELAY = re.compile(
    r"(?i)(?:in |every )?(?!.*(?:\d ?[ap]m\b|noon|midday|\b(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)))"
    r"(?:(?:(?:\d+(?:\.\d+)?|\.\d+) ?|an? )[a-z]++(?:,? and |,? ?))++|(?:in )?\d+(?:\.\d+)?"
)
_FULL_NAMES = re.compile("|".join(WEEKDAYS + MONTHS).lower())


@dataclass(frozen=True)
class Schedule:
    """A job's timing, made by `parse`. Times given must be aware, and times returned are in UTC.

    `anchor` is when the job was made. A repeating job is due only after that; a one-off is due whenever it says.
    """

    kind: Literal["cron", "every", "at"]
    value: str
    zone: str

    def next_after(self, after: datetime, anchor: datetime) -> datetime | None:
        return next(self._due_after(_utc(after), _utc(anchor)), None)

    def latest_until(self, now: datetime, anchor: datetime) -> datetime | None:
        """The last due time at or before `now`."""
        now, anchor = _utc(now), _utc(anchor)
        if self.kind == "at":
            return self._once() if self._once() <= now else None
        if self.kind == "every":
            due = now - (now - anchor) % parse_duration(self.value)
        else:
            due = next(_cron(self.value).due_times(now + _TICK, ZoneInfo(self.zone), -1), anchor)
        return due if due > anchor else None

    def count_between(self, start: datetime, end: datetime, anchor: datetime, most: int) -> int:
        """How many due times lie in [start, end), up to `most`."""
        end = _utc(end)
        times = takewhile(lambda due: due < end, self._due_after(_utc(start) - _TICK, _utc(anchor)))
        return sum(1 for _ in islice(times, max(most, 0)))

    def shortest_gap(self, now: datetime) -> timedelta | None:
        """The least time between two firings, by the clock on the wall: a daily job's is a day all year."""
        if self.kind == "cron":
            return _cron(self.value).shortest_gap(_utc(now).date())
        return parse_duration(self.value) if self.kind == "every" else None

    def words(self) -> str:
        if self.kind == "cron":
            return f"{_cron(self.value).words()} ({self.zone})"
        if self.kind == "every":
            return "every " + re.sub(r"^1 (?=\w+$)", "", duration_words(parse_duration(self.value)))
        return f"once, on {_moment_words(self._once(), self.zone)}"

    def _once(self) -> datetime:
        return _utc(datetime.fromisoformat(self.value))

    def _due_after(self, after: datetime, anchor: datetime) -> Iterator[datetime]:
        if self.kind == "cron":
            yield from _cron(self.value).due_times(max(after, anchor), ZoneInfo(self.zone), 1)
        elif self.kind == "every":
            interval = parse_duration(self.value)
            due = anchor + max((after - anchor) // interval, 0) * interval
            with suppress(OverflowError):
                while True:
                    due += interval
                    yield due
        elif self._once() > after:
            yield self._once()


def parse(
    *, schedule: str | None, every: str | None, at: str | None, zone: str, now: datetime, allow_past: bool = False
) -> Schedule:
    """Parse the one of `schedule`, `every` and `at` that is given. Blank is not given, as models send blanks."""
    texts = {"schedule": schedule, "every": every, "at": at}
    given = {name: " ".join(text.split()) for name, text in texts.items() if text and text.strip()}
    if len(given) != 1:
        raise ScheduleError(
            f"Give exactly one of schedule (such as '0 8 * * mon-fri'), every (such as 30m) and at (a time or a "
            f"delay). Got {' and '.join(given) or 'none'}."
        )
    [(name, text)] = given.items()
    zone, now = parse_zone(zone), _utc(now)
    if name == "at":
        return Schedule("at", _parse_at(text, zone, now, allow_past).astimezone(ZoneInfo(zone)).isoformat(), zone)
    if name == "every":
        if parse_duration(text) < timedelta(seconds=1):
            raise ScheduleError(f"The interval {shown(text)} is too short. Use at least 1s.")
        return Schedule("every", text, zone)
    parsed = Schedule("cron", text, zone)
    if parsed.next_after(now, now) is None:
        raise _never_comes(text)
    return parsed


def parse_zone(name: str) -> str:
    """Return a time zone's IANA name, given that name in any case."""
    name = name.strip()
    if is_exact_zone(name):
        return name
    zones, wanted = _zones(), name.lower().replace(" ", "_")
    if wanted in zones:
        return zones[wanted]
    # Etc/GMT+2 is two hours behind UTC, so it would be a harmful guess for GMT+2.
    places = {key: zone for key, zone in zones.items() if "/" in key and not key.startswith("etc/")}
    places |= {key.rpartition("/")[2]: zone for key, zone in places.items()}
    nearest = get_close_matches(wanted[:60], places, n=1, cutoff=0.7)
    fix = f"Did you mean {places[nearest[0]]}?" if nearest else "Use a name such as Europe/Berlin or UTC."
    raise ScheduleError(f"Unknown time zone {shown(name)}. {fix}")


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in sorted(available_timezones() - {"localtime", "Factory"})}


def _parse_at(text: str, zone: str, now: datetime, allow_past: bool) -> datetime:
    if _DELAY.fullmatch(text):
        try:
            choices = [now + parse_duration(text)]
        except ScheduleError as error:
            raise ScheduleError(f"{error} Or give a date and time, like 2027-01-05T09:00.") from None
    else:
        written = _written_time(text, zone, now)
        if not _FIRST_YEAR <= written.year <= _LAST_YEAR:
            raise ScheduleError(f"{shown(text)} is out of range. Use a year from {_FIRST_YEAR} to {_LAST_YEAR}.")
        if isinstance(written.tzinfo, timezone):
            choices = [_utc(written)]
        else:
            choices = _instants_or_gap_end(written.replace(tzinfo=None), ZoneInfo(str(written.tzinfo or zone)))
    # A time from the config file must mean the same at every start, so there it is always the first of two.
    for moment in choices:
        if allow_past or moment > now:
            return moment
    raise ScheduleError(f"{shown(text)} is in the past: it is now {_moment_words(now, zone)}. Give a later time.")


def _written_time(text: str, zone: str, now: datetime) -> datetime:
    # In ISO 8601, 09.30 would be a fraction.
    if re.match(r"\d{4}-|\d{8}T", text) and len(text) > len("2027-01-05") and not re.search(r"[T ]\d\d\.\d\d\b", text):
        try:
            return datetime.fromisoformat(text.upper())
        except ValueError as error:
            if "isoformat" not in str(error):
                raise ScheduleError(f"{shown(text)} is not a valid time: {error}. Check each part.") from None
    from gateway.config.dates import read_moment  # a start needs no dateutil

    return read_moment(text, now.astimezone(ZoneInfo(zone)), parse_zone)


class _Cron:
    def __init__(self, text: str) -> None:
        parts = _five_fields(text)
        try:
            self.fields = _read(parts)
        except CronSimError:
            raise _never_comes(text) from None
        self.follows_clock = parts[0].startswith("*") or parts[1].startswith("*")
        self.minutes = sorted(hour * 60 + minute for hour in self.fields.hours for minute in self.fields.minutes)

    def due_times(self, moment: datetime, zone: ZoneInfo, direction: Literal[1, -1]) -> Iterator[datetime]:
        """Due times strictly later than `moment`, or with -1 strictly earlier, nearest first."""
        # A clock change at midnight mixes two days' times, so each day is held back until the next is known.
        held: Sequence[datetime] = []
        for day in self._days(moment.astimezone(zone).date() - direction * _DAY, direction):
            times = _times_on(self, day, zone)
            times = times[bisect_right(times, moment) :] if direction > 0 else times[: bisect_left(times, moment)][::-1]
            if held and times and (times[0] - held[-1]) * direction <= timedelta(0):
                held = sorted({*held, *times}, reverse=direction < 0)
            elif times:
                yield from held
                held = times
        yield from held

    def shortest_gap(self, today: date) -> timedelta | None:
        gaps = [later - earlier for earlier, later in pairwise(self.minutes)]
        first_to_last = self.minutes[-1] - self.minutes[0]
        for earlier, later in pairwise(self._days(today, 1)):
            gaps.append((later - earlier) // _MINUTE - first_to_last)
            if min(gaps[0], gaps[-1]) <= 24 * 60 - first_to_last or later - today > _CALENDAR_CYCLE:
                break
        return min(gaps) * _MINUTE if gaps else None

    def words(self) -> str:
        """cronsim's description of the expression, with two of its mistakes corrected."""
        minute, hour, day, month, weekday = self.fields.parts[-5:]
        every_weekday = len({each % 7 for each in self.fields.weekdays if isinstance(each, int)}) == 7
        if not self.fields.day_and and (every_weekday or self.fields.days >= set(range(1, 32))):
            day = weekday = "*"  # It describes "1-31 * fri" as Fridays only, though either field may match.
        text = _read([minute, hour, day, month, weekday]).explain()
        text = re.sub(r"(?<=[2-5])([123])th", lambda nth: nth[1] + ("st", "nd", "rd")[int(nth[1]) - 1], text)
        return text[0].lower() + text[1:]

    def _days(self, day: date, direction: int) -> Iterator[date]:
        step, waited = direction * _DAY, 0
        while waited < _MAX_WAIT_DAYS and 1 < day.year <= _LAST_YEAR:
            if day.month in self.fields.months and self.fields.match_day(day):
                waited = 0
                yield day
            day += step
            waited += 1


_cron = lru_cache(maxsize=1024)(_Cron)


@lru_cache(maxsize=256)
def _times_on(cron: _Cron, day: date, zone: ZoneInfo) -> Sequence[datetime]:
    midnight = datetime.combine(day, time())
    start, end = _instants(midnight, zone), _instants(midnight + _DAY, zone)
    if len(start) == len(end) == 1 and end[0] - start[0] == _DAY:
        return [start[0] + minute * _MINUTE for minute in cron.minutes]
    walls = [midnight + minute * _MINUTE for minute in cron.minutes]
    if cron.follows_clock:
        return sorted(due for wall in walls for due in _instants(wall, zone))
    return sorted({_instants_or_gap_end(wall, zone)[0] for wall in walls})


def _five_fields(text: str) -> list[str]:
    if len(text) > 500:
        raise ScheduleError("The schedule is longer than 500 characters. Use ranges such as 1-5 and steps such as */5.")
    lowered = text.lower()
    if lowered.startswith("@") and lowered not in _SHORTHANDS:
        raise ScheduleError(f"{shown(text)} is not supported. Use five fields or one of {', '.join(_SHORTHANDS)}.")
    parts = _FULL_NAMES.sub(lambda name: name[0][:3], _SHORTHANDS.get(lowered, lowered)).split()
    if len(parts) != 5:
        raise ScheduleError(
            f"A schedule has five fields (minute, hour, day of the month, month, day of the week) and {shown(text)} "
            f"has {len(parts)}. Write it like '0 8 * * mon-fri', or use every for an interval such as 30s."
        )
    parts[4] = re.sub(r"(?<!sun)(?<!0)-sun", "-7", parts[4])  # sat-sun would be 6-0
    for place, (part, (name, values, longest_step)) in enumerate(zip(parts, _FIELDS, strict=True)):
        try:
            _read(["*"] * place + [part] + ["*"] * (4 - place))
        except CronSimError:
            raise ScheduleError(
                f"{shown(part)} is not a valid {name}. Use {values}, * for any, a list (1,3), a rising range (1-5) "
                "or a step (*/2)."
            ) from None
        if any(int(step) > longest_step for step in re.findall(r"/(\d+)", part)):
            raise ScheduleError(
                f"The step in {shown(part)} is too large for the {name}, where it can be at most {longest_step}. "
                "Use every for an interval such as 90m."
            )
    return parts


def _read(parts: list[str]) -> CronSim:
    return CronSim(" ".join(parts), datetime(_FIRST_YEAR, 1, 1, tzinfo=UTC))


def _never_comes(text: str) -> ScheduleError:
    return ScheduleError(f"{shown(text)} names a date that never comes. Check the day against the month.")


def _instants(wall: datetime, zone: ZoneInfo) -> list[datetime]:
    """Return the instants at which the zone's clocks show this time: none in a gap, two in a repeated hour."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return [] if first > second else sorted({first, second})


def _instants_or_gap_end(wall: datetime, zone: ZoneInfo) -> list[datetime]:
    while not (instants := _instants(wall, zone)):
        wall = wall.replace(second=0, microsecond=0) + _MINUTE
    return instants


def _utc(moment: datetime) -> datetime:
    # Python compares and subtracts two times of one zone by their wall clocks.
    if moment.tzinfo is None:
        raise ScheduleError(f"The time {moment.isoformat()} has no offset. Add one, such as +01:00 or Z.")
    return moment.astimezone(UTC)


def _moment_words(moment: datetime, zone: str) -> str:
    local = moment.astimezone(ZoneInfo(zone))
    clock = local.time().isoformat("seconds" if local.second else "minutes")
    return f"{WEEKDAYS[local.weekday()][:3]} {local.date()} at {clock} ({zone})"
