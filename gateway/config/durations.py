"""Parses and formats durations, such as 1h30m, and holds what the parsers of times share."""

import re
from datetime import timedelta


class ScheduleError(ValueError):
    """A time, duration or schedule that can't be used. The text names the cause and the fix."""


WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
MAX_DURATION = timedelta(days=36525)
_SECONDS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w wk wks week weeks",
    }.items()
    for name in names.split()
}
_PART = re.compile(r"(?:([0-9]+(?:\.[0-9]+)?|\.[0-9]+) ?|an? )([a-z]+)(?:,? and |,? ?)")
_EXAMPLES = "Write it like 90s, 30m, 1h30m, 2d or 1w."


def parse_duration(text: str) -> timedelta:
    rest = re.sub(r"^(?:in|every) ", "", " ".join(text.lower().split()))
    if rest == "0":
        return timedelta(0)
    if re.fullmatch(r"[0-9]+(?:\.[0-9]+)?", rest):
        raise ScheduleError(f"The duration {shown(text)} has no unit. {_EXAMPLES}")
    seconds, at = 0.0, 0
    while part := _PART.match(rest, at):
        if part[2] not in _SECONDS:
            raise ScheduleError(f"{shown(part[2])} is not one of the units s, m, h, d and w. {_EXAMPLES}")
        seconds += float(part[1] or 1) * _SECONDS[part[2]]
        at = part.end()
    if not rest or at < len(rest):
        raise ScheduleError(f"{shown(text)} is not a duration. {_EXAMPLES}")
    if seconds > MAX_DURATION.total_seconds():
        raise ScheduleError(f"The duration {shown(text)} is too long. Use at most 100 years.")
    return timedelta(seconds=seconds)


def duration_words(duration: timedelta) -> str:
    """Format a duration, as in "1 hour 30 minutes". Fractions of a second show only under a minute."""
    left = abs(duration).total_seconds()
    left = round(left, 3 if left < 60 else 0)
    parts = []
    for unit in ("day", "hour", "minute"):
        count, left = divmod(left, _SECONDS[unit])
        if count:
            parts.append(f"{count:.0f} {unit}{'' if count == 1 else 's'}")
    if left or not parts:
        parts.append(f"{left:g} second{'' if left == 1 else 's'}")
    return " ".join(parts)


def shown(text: str) -> str:
    """Quote and shorten someone's input for an error message."""
    return repr(text if len(text) <= 60 else text[:60] + "…")
