"""Parses a search's text into terms, word pairs and dates."""

from dataclasses import dataclass
from itertools import pairwise

from gateway.store.search import dates
from gateway.util.terms import fold, terms

# A long message has its question at one end, and what was pasted in between.
_CHARACTERS_AT_EACH_END = 1500
_TERMS_AT_EACH_END = 48
_MAX_DATES = 4


@dataclass(frozen=True)
class Query:
    shares: dict[str, float]
    """Each term, and how much of a word it is."""
    pairs: list[tuple[str, str]]
    """Pairs of adjacent words, ignoring stop words."""
    dates: list[str]
    only_stop_words: bool


def parse(text: str) -> Query:
    if len(text) > 2 * _CHARACTERS_AT_EACH_END:
        text = f"{text[:_CHARACTERS_AT_EACH_END]} {text[-_CHARACTERS_AT_EACH_END:]}"
    found = terms(text)
    keywords = [term for term in found if term.share]
    shares = dict(sorted(keywords)) or {term.text: 1.0 for term in found}
    in_order = [term.text for term in keywords or found]
    first, last = (list(dict.fromkeys(way))[:_TERMS_AT_EACH_END] for way in (in_order, reversed(in_order)))
    shares = {term: shares[term] for term in first + last}
    pairs = [(a, b) for a, b in dict.fromkeys(pairwise(in_order)) if a != b and shares.get(a) == shares.get(b) == 1]
    labels = list(dict.fromkeys(dates.labels_in(fold(text))))[:_MAX_DATES]
    return Query(shares, pairs if keywords else [], labels, only_stop_words=not keywords)
