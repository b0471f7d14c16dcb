"""Recognises search hits that state a fact which has since been replaced or removed."""

from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Literal

from gateway.backends.workspace import facts
from gateway.backends.workspace.memory import MAIN_FILE
from gateway.store.search import Hit
from gateway.util.terms import terms

MARK = "[Outdated? A fact like this has changed since.] "
_CONFIRMED_WITHIN = timedelta(minutes=2)
"""The answer that confirms a change comes after it, and often repeats the old fact."""
Likeness = Literal["same", "similar"]


@lru_cache(2000)
def _keywords(fact: str) -> frozenset[str]:
    """A fact's words, without stop words and those with which a note stands in for "I"."""
    subjects = {term.text for term in terms("owner user")}
    return frozenset(term.text for term in terms(fact) if term.share) - subjects


def _likeness(hit: Hit, said: set[str], change: facts.Replaced) -> Likeness | None:
    # A note's date says little: a flush may write down today what was said last week.
    if not hit.source and hit.said_at and hit.said_at > change.at + _CONFIRMED_WITHIN:
        return None
    old, new = _keywords(change.old), _keywords(change.new)
    if not old or (new - old and new - old <= said):  # it tells of the change
        return None
    if old <= said and 3 * len(old) >= len(said - _keywords(hit.speaker)):
        return "same"
    return "similar" if 2 * len(old & said) > len(old) or (old - new and old - new <= said) else None


def sift(folder: Path, hits: Sequence[Hit], *, keep_talk: bool = False) -> list[tuple[Hit, str]]:
    """Leave out the hits that only state a replaced fact, and give those that are like one a mark. This blocks.

    With `keep_talk`, what was said in a conversation is marked and never left out.
    """
    changes, sifted = facts.replaced(folder) if hits else [], []
    for hit in hits:
        found: set[Likeness | None] = set()
        if changes and hit.source != MAIN_FILE:
            said = {term.text for term in terms(f"{hit.speaker} {hit.content}") if term.share}
            found = {_likeness(hit, said, change) for change in changes}
        if "same" not in found or (keep_talk and not hit.source):
            sifted.append((hit, MARK if any(found) else ""))
    return sifted
