"""The part of a long text that matches a query best."""

from collections import Counter
from functools import cache
from math import sqrt
from typing import NamedTuple

import regex

from gateway.store.search.query import parse
from gateway.util.terms import EMOJI, SPACED, UNSPACED, terms

_PIECE = regex.compile(rf"{SPACED}+|{UNSPACED}{{1,8}}|{EMOJI}", regex.V1)
_CUT_WORD_AT_START = regex.compile(r"^\S{0,20}\s+")
_CUT_WORD_AT_END = regex.compile(r"\s+\S{0,20}\Z", regex.REVERSE)


class _Match(NamedTuple):
    start: int
    end: int
    term: str


def excerpt(content: str, query: str, max_chars: int, fallback: int = 0) -> str:
    """The best `max_chars` characters of the content, with "…" at the cuts. With no match, from `fallback`."""
    if len(content) <= max_chars:
        return content
    room = max_chars - 2
    if room <= 0:
        return content[: max(max_chars, 0)]
    first, last = _best_span(content, parse(query).shares, room)
    if first == last:
        first = last = fallback
    last = min(last, first + room)
    # More of what follows than of what precedes: a value comes after its name.
    start = max(0, min(first - (room - (last - first)) // 3, len(content) - room))
    end = start + room
    before, after = content[start:first], content[last:end]
    if start:
        before = "…" + _CUT_WORD_AT_START.sub("", before)
    if end < len(content):
        after = _CUT_WORD_AT_END.sub("", after) + "…"
    return before + content[first:last] + after


def find_words(content: str, query: str) -> list[_Match]:
    """Where the query's words are in the content, in any of their forms."""
    return _matches(content, parse(query).shares)


def _matches(content: str, shares: dict[str, float]) -> list[_Match]:
    @cache
    def wanted_in(piece: str) -> list[str]:
        return [term.text for term in terms(piece) if term.text in shares]

    return [_Match(*piece.span(), term) for piece in _PIECE.finditer(content) for term in wanted_in(piece[0])]


def _best_span(content: str, shares: dict[str, float], room: int) -> tuple[int, int]:
    """The shortest of the spans that hold the most of the query. Terms that are all over the text count less."""
    matches = _matches(content, shares)
    counts = Counter(match.term for match in matches)
    worth = {term: round(10_000 * shares[term] / sqrt(count)) for term, count in counts.items()}
    best, span = (0, 0), (0, 0)
    inside: Counter[str] = Counter()
    left = total = 0
    for right, match in enumerate(matches):
        total += 0 if inside[match.term] else worth[match.term]
        inside[match.term] += 1
        while left < right and (match.end - matches[left].start > room or inside[matches[left].term] > 1):
            dropped = matches[left].term
            inside[dropped] -= 1
            total -= 0 if inside[dropped] else worth[dropped]
            left += 1
        start = matches[left].start
        if (total, start - match.end) > best:
            best, span = (total, start - match.end), (start, match.end)
    return span
