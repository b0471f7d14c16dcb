"""Reads how long a provider asks us to wait, from a failure's headers, fields or words."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from gateway.util.patterns import lazy_pattern

_NUMBER = r"\d{1,12}(?:\.\d+)?"
_PART = rf"({_NUMBER}) ?(ms|milli|d|h|m|s)(?:ays?|ours?|rs?|in(?:ute)?s?|(?:s?ec(?:ond)?s?))?(?![a-z])"
_DURATION = rf"(?:{_PART}(?:,? and |,? )?)+"
_UNITS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_IN_WORDS = lazy_pattern(
    r"(?:(?:try|again|resets?|available) (?:in|after):?|wait(?: for)?|(?:retry|reset)_?delay\W+)"
    rf" ?(?:about |~)?({_DURATION})"
)
_IN_SECONDS = lazy_pattern(
    rf"(?:retry[-_]?after(?:_?seconds)?|resets_in_seconds|estimated_time)[\"']: ?[\"']?({_NUMBER})"
    rf"|({_NUMBER}) ?秒[后後]"
)
_A_YEAR = 365 * 86_400


def retry_after(headers: Mapping[str, str], text: str = "") -> float | None:
    """The longest wait that the headers or the error's text ask for, in seconds."""
    text = text.lower()
    waits = [_duration(match[1]) for match in _IN_WORDS.finditer(text)]
    waits += [float(field or words) for field, words in _IN_SECONDS.findall(text)]
    if (stated := _seconds(headers.get("retry-after-ms", ""), 1000)) is None:
        stated = _wait(headers.get("retry-after", ""))
    return max(waits if stated is None else [*waits, stated], default=None)


def reset_after(headers: Mapping[str, str]) -> float | None:
    """The seconds until every allowance that the rate limit headers show as used up is back."""
    return max(_resets(headers), default=None)


def _resets(headers: Mapping[str, str]) -> Iterator[float]:
    for name, value in headers.items():
        is_used_up = "ratelimit" in name and "reset" in name and headers.get(name.replace("reset", "remaining")) == "0"
        if is_used_up and (wait := _wait(value)) is not None:
            yield wait


def _wait(value: str) -> float | None:
    """Read seconds, a duration such as 1m30s, or a moment in Unix, ISO or HTTP form."""
    now = datetime.now(UTC)
    if (seconds := _seconds(value)) is not None:
        moment = seconds / 1000 if seconds > 1000 * _A_YEAR else seconds
        return max(0.0, moment - now.timestamp()) if seconds > _A_YEAR else seconds
    if re.fullmatch(_DURATION, value):
        return _duration(value)
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            when = parse(value)
            return max(0.0, (when.replace(tzinfo=when.tzinfo or UTC) - now).total_seconds())
    return None


def _seconds(value: str, per_second: int = 1) -> float | None:
    try:
        seconds = float(value) / per_second
    except ValueError:
        return None
    return seconds if math.isfinite(seconds) and seconds >= 0 else None


def _duration(text: str) -> float:
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
