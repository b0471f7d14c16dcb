"""A cron expression in English, so that a mistake shows before the job runs."""

from collections.abc import Callable, Collection, Sequence

from cronsim import CronSim

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_MAX_TIMES_LISTED = 6


def cron_words(fields: CronSim) -> str:
    times = _times(sorted(fields.hours), sorted(fields.minutes))
    days = _days(fields)
    if not days and len(fields.hours) * len(fields.minutes) <= _MAX_TIMES_LISTED:
        days = "every day"
    months = f"in {_ranges(fields.months, lambda month: MONTHS[month - 1])}" if len(fields.months) < 12 else ""
    return " ".join(filter(None, [times, days, months]))


def _times(hours: Sequence[int], minutes: Sequence[int]) -> str:
    clock = [f"{hour:02}:{minute:02}" for hour in hours for minute in minutes]
    if len(clock) <= _MAX_TIMES_LISTED:
        return f"at {_listed(clock)}"
    past = f"at minute{'s' if len(minutes) > 1 else ''} {_ranges(minutes, str)}"
    if step := _even_step(minutes, 60):
        each_hour = {1: "every minute", 60: "every hour"}.get(step, f"every {step} minutes")
    else:
        each_hour = f"{past} of every hour"
    if len(hours) == 24:
        return each_hour
    if len(minutes) == 1 and (step := _even_step(hours, 24)):
        return f"every {step} hours from {clock[0]}"
    spans = [f"from {run[0]:02}:{minutes[0]:02} to {run[-1]:02}:{minutes[-1]:02}" for run in _runs(hours)]
    return f"{each_hour} {_listed(spans)}" if len(spans) <= 2 else f"{past} of hours {_ranges(hours, str)}"


def _days(fields: CronSim) -> str:
    plain = {day or 7 for day in fields.weekdays if isinstance(day, int)}
    every_date, every_weekday = fields.days >= set(range(1, 32)), len(plain) == 7
    if (every_date and every_weekday) or (not fields.day_and and (every_date or every_weekday)):
        return ""

    numbered = {day for day in fields.days if day > 0}
    dates = [_ranges(numbered, _ordinal)] if numbered else []
    dates += ["last day"] * (CronSim.LAST in fields.days) + ["last weekday"] * (CronSim.LAST_WEEKDAY in fields.days)
    on_dates = f"on the {_listed(dates)}{' of the month' if len(fields.months) == 12 else ''}"
    weekdays = [_ranges(plain, lambda day: WEEKDAYS[day - 1])] if plain else []
    for day, nth in sorted(day for day in fields.weekdays if isinstance(day, tuple)):
        weekdays.append(f"the {'last' if nth == CronSim.LAST else _ordinal(nth)} {WEEKDAYS[day - 1]} of the month")

    if every_weekday:
        return on_dates
    if every_date:
        return f"on {_listed(weekdays)}"
    return f"{on_dates}{', but only on' if fields.day_and else ' and also on'} {_listed(weekdays)}"


def _even_step(values: Sequence[int], cycle: int) -> int | None:
    """The step, if the values start at 0 and keep it across the end of the cycle. `*/7` minutes doesn't."""
    step = cycle // len(values)
    return step if list(values) == list(range(0, cycle, step)) and cycle % step == 0 else None


def _runs(values: Collection[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for value in sorted(values):
        if runs and runs[-1][-1] == value - 1:
            runs[-1].append(value)
        else:
            runs.append([value])
    return runs


def _ranges(values: Collection[int], name: Callable[[int], str]) -> str:
    parts: list[str] = []
    for run in _runs(values):
        parts += [f"{name(run[0])} to {name(run[-1])}"] if len(run) > 2 else map(name, run)
    return _listed(parts)


def _listed(parts: Sequence[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"


def _ordinal(number: int) -> str:
    return f"{number}{'th' if 11 <= number <= 13 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"
