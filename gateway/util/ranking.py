"""Ranks a few hundred named things, such as tools or skills, by the words they share with a text."""

import math
import re
from collections import Counter
from collections.abc import Mapping

from gateway.util.terms import terms

_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NAME_WEIGHT = 2
_SHARE_OF_BEST = 0.35


def best_matches(text: str, descriptions: Mapping[str, str], most: int, min_words: int = 1) -> list[str]:
    """The matching names, best first. Rare words count for more, and a word in the name counts double."""
    asked = _words(text)
    shared = {}
    for name, description in descriptions.items():
        words = _words(description) | {word: _NAME_WEIGHT * share for word, share in _words(name).items()}
        shared[name] = {word: weight for word, weight in words.items() if word in asked}
    uses = Counter(word for words in shared.values() for word in words)
    scores = {
        name: sum(weight * math.log(1 + len(descriptions) / uses[word]) for word, weight in words.items())
        for name, words in shared.items()
        if sum(words.values()) > min_words - 0.5
    }
    floor = _SHARE_OF_BEST * max(scores.values(), default=0)
    good = [name for name, score in scores.items() if score >= floor]
    return sorted(good, key=lambda name: (-scores[name], len(name), name))[:most]


def _words(text: str) -> dict[str, float]:
    # Both ways, so that "GitHub" meets "github" and "listIssues" meets "issues".
    return {term.text: term.share for term in terms(f"{text} {_CAMEL_HUMP.sub(' ', text)}") if term.share}
