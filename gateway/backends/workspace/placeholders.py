"""Putting secrets back where a model has copied `[secret]`, so that no file gets the placeholder."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from gateway.agent.models.entries import Entry
from gateway.agent.tool import ToolError
from gateway.util.secrets import PLACEHOLDER, Redactor

REFUSAL = (
    f"Refused: {PLACEHOLDER} stands for text that is hidden from you, and must not be stored in its place. "
    "Leave it out. In a file that holds it, keep its line as it is, or use edit."
)
_AROUND_CHARS = 200


class _Surroundings(NamedTuple):
    line_above: str
    before: str
    after: str


# Ways to match a placeholder in the new text with one in the old, from the surest to the least sure.
_MATCH_KEYS: tuple[Callable[[_Surroundings], object], ...] = (
    lambda place: place,
    lambda place: place.line_above and (place.line_above, place.before),
    lambda place: place.before,
    lambda place: place.before and tuple(re.findall(r"\w+", place.before)[-1:]),
    lambda place: place.after,
)


def is_shown(entries: Sequence[Entry]) -> bool:
    """Whether the model has been given a placeholder, as opposed to writing one."""
    return any(PLACEHOLDER in entry.model_dump_json() for entry in entries if entry.kind != "assistant")


def restored(new: str, old: str, redact: Redactor, *, may_be_literal: bool) -> str:
    """`new`, with each placeholder replaced by what stood at the same place in `old`. Refuses what is not clear."""
    first, *pieces = new.split(PLACEHOLDER)
    hidden = [match[0] for match in redact.placeholders(old)]
    if not pieces or (may_be_literal and set(hidden) <= {PLACEHOLDER}):
        return new
    unknown, unused = dict(enumerate(_places(new))), dict(enumerate(_places(redact(old))))
    values: dict[int, str] = {}
    for match_key in _MATCH_KEYS:
        before = _grouped(unused, match_key)
        for key, alike in _grouped(unknown, match_key).items():
            # Lines that differ in nothing keep their order. Others may have been moved, so one value must fit all.
            in_order = isinstance(key, _Surroundings) and len(alike) == len(before[key])
            if key and (in_order or len({hidden[number] for number in before[key]}) == 1):
                for number, source in zip(alike, before[key], strict=False):
                    values[number] = hidden[source]
                    del unknown[number], unused[source]
    if len(unknown) == len(unused) == 1:  # its line was rewritten
        values[unknown.popitem()[0]] = hidden[unused.popitem()[0]]
    if unknown and set(hidden) != {PLACEHOLDER}:
        raise ToolError(REFUSAL)
    return first + "".join(values.get(number, PLACEHOLDER) + piece for number, piece in enumerate(pieces))


def _grouped(places: dict[int, _Surroundings], match_key: Callable[[_Surroundings], object]) -> dict[object, list[int]]:
    groups = defaultdict(list)
    for number, place in places.items():
        groups[match_key(place)].append(number)
    return groups


def _places(text: str) -> list[_Surroundings]:
    places, above = [], ""
    for line in text.splitlines():
        parts = [part.strip() for part in line.split(PLACEHOLDER)]
        places += [_Surroundings(above, a[-_AROUND_CHARS:], b[:_AROUND_CHARS]) for a, b in pairwise(parts)]
        above = line.strip()[:_AROUND_CHARS] or above
    return places
