"""Reads the marker, TASK_FAILED or TASK_BLOCKED, with which a child says that it has not done its task."""

import re

from gateway.agent.models.entries import Outcome

GAVE_UP: tuple[Outcome, ...] = ("failed", "blocked")

_WRAPPING = "*_`\"'“”‘’«»"
_MARKER = re.compile(r"(?P<opening>[\W_]{0,20})task\\?_(?:(?P<failed>failed)|blocked)", re.IGNORECASE)
# Without one of these, the marker is the subject of a sentence, or the start of a longer name.
_SEPARATOR = re.compile(r"[*_`\"'”’»\\ \t]*(?:[:：—–\])]+|[-.,!;]+(?![^\s*_`\"'”’»])|(?=\n)|(?<= )(?=\()|\Z)")
_CLOSING = re.compile(r"[*_`\"'”’»:\])]+(?!\S)")


def giving_up(text: str) -> tuple[Outcome, str] | None:
    """The outcome and the reason, if the text starts with a marker, give or take case, quotes and punctuation."""
    if not (marker := _MARKER.match(text := text.strip())) or not (gap := _SEPARATOR.match(text, marker.end())):
        return None
    closing = _CLOSING.match(text, gap.end())
    start = closing.end() if closing else gap.end()
    reason = text[start:].strip()
    still_open = _count_wrapping(marker["opening"].removeprefix("* ")) - _count_wrapping(text[marker.end() : start])
    if still_open > 0:  # as in **TASK_FAILED: no tests**
        reason = re.sub(rf"(?m)[{_WRAPPING}]{{{still_open}}}$", "", reason, count=1).strip()
    return "failed" if marker["failed"] else "blocked", reason


def _count_wrapping(text: str) -> int:
    return sum(char in _WRAPPING for char in text)
