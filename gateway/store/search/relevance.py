"""Picks the passages that match well enough for automatic recall. A wrong one costs tokens and misleads."""

from collections.abc import Iterator

from gateway.store.search.lookup import Lookup, Scope, rarity
from gateway.store.search.meaning import Meaning
from gateway.store.search.query import Query
from gateway.store.search.ranking import Passage
from gateway.util import stop_words
from gateway.util.terms import terms

_EVERYDAY = frozenset(term.text for term in terms(stop_words.EVERYDAY))
_EVERYDAY_PART = 0.05
_RARE_PART = 0.01
_ALWAYS_RARE = 4
# In a short history every word is rare, so rarity is judged as if there were at least this many passages.
_MIN_HISTORY = 200
_WINDOW = 60
"""Words of a long passage count together only within this many terms of each other."""
_CLOSE, _VERY_CLOSE, _CLEAR_LEAD = 0.41, 0.55, 3.5
"""A close passage needs no word of the message. In a long history some are close by chance, so it needs more."""
_FAR = 0.25
"""A passage that is less close than this must have most of the message's words."""


def relevant(
    ranked: list[Passage], scope: Scope, query: Query, lookup: Lookup, meaning: Meaning | None
) -> Iterator[Passage]:
    shares, counts = query.shares, lookup.counts
    history = max(scope.passages, _MIN_HISTORY)
    # A word that was never said is no more of a miss than one that was said a few times.
    least = {term: history * _EVERYDAY_PART if term in _EVERYDAY else _ALWAYS_RARE for term in shares}
    weights = {term: share * rarity(max(counts[term], least[term]), history) for term, share in shares.items()}
    seldom_said = {term for term in shares if counts[term] <= max(_ALWAYS_RARE, _RARE_PART * scope.passages)}
    rare = seldom_said - _EVERYDAY
    rare_pairs = [pair for pair in query.pairs if not rare.isdisjoint(pair)]
    whole_weight, whole_words = sum(weights.values()), sum(shares.values())
    least_lead = _CLEAR_LEAD if scope.passages > _MIN_HISTORY else 0

    def convinces(found: set[str], text: str, is_far: bool) -> bool:
        words = sum(shares[term] for term in found)
        rare_words = sum(shares[term] for term in found & rare)
        coverage = sum(weights[term] for term in found) / whole_weight
        several, one_is_rare = words >= 1.5, rare_words >= 0.75
        if (several and coverage >= 0.6) or (found == shares.keys() == seldom_said and words >= 0.75):  # "my name?"
            return True
        return not is_far and (
            (one_is_rare and coverage >= (0.35 if several else 0.45))
            # In a long message: a few rare words, or a phrase with one.
            or rare_words >= 2 + whole_words // 15
            or any(f" {a} {b} " in text for a, b in rare_pairs if a in found and b in found)
        )

    def matches(passage: Passage) -> bool:
        near = passage.meaning
        is_close = near and near.closeness >= (_CLOSE if near.lead >= least_lead else _VERY_CLOSE)
        # Small talk is close to all earlier small talk, so each side needs a word that says something.
        if is_close and shares.keys() - _EVERYDAY and set(passage.terms.split()) - _EVERYDAY - shares.keys():
            return True
        is_far = near.closeness < _FAR if near else bool(meaning and meaning.is_complete)
        speaker = {term for term in passage.labels.split() if term in shares}
        if not passage.matches or not convinces(passage.matches.keys() | speaker, passage.terms, is_far):
            return False
        words = passage.terms.split()
        windows = (words[start : start + _WINDOW] for start in range(0, len(words), _WINDOW // 2))
        return any(
            convinces(found | speaker, f" {' '.join(window)} ", is_far)
            for window in windows
            if (found := passage.matches.keys() & window)
        )

    seen = set()
    for passage in ranked:
        if passage.terms in seen or not (matches(passage) or (passage.question and matches(passage.question))):
            continue
        seen.add(passage.terms)
        # The same question, asked before, adds nothing; its answer does.
        if not passage.asks or set(passage.terms.split()) - shares.keys():
            yield passage
