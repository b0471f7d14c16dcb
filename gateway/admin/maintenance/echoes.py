"""Recognising the lines that repeat what one person said, or that name them."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from gateway.sessions.context.masks import Mask
from gateway.store.forgotten import folded

_RUN = 5
"""This many words in a row are a quotation."""
_SHORTEST_LINE, _SHORTEST_CODE, _SHORTEST_NAME = 10, 6, 3
# Chinese, Japanese and Korean are taken by the character.
_WORD = re.compile(r"[\u3040-\ud7ff]|[^\W\u3040-\ud7ff]+(?:[-@.][^\W\u3040-\ud7ff]+)*")
_CODE = re.compile(r"(?!\d{4}-\d\d-\d\d).*[\d@]")
Words = tuple[str, ...]


def _runs(words: Words, length: int) -> Iterator[Words]:
    return (words[at : at + length] for at in range(len(words) - length + 1))


def _words(line: str) -> Words:
    return tuple(_WORD.findall(folded(line)))


class Echoes(Mask):
    """Matches a run of their words, a short line of theirs, a code or address that they gave, and their name."""

    mark = "[erased]"

    def __init__(self, theirs: Iterable[str], others: Iterable[str] = (), names: Collection[str] = ()) -> None:
        """What `others` have said too is not theirs alone."""
        self._runs: set[Words] = set()
        for words in (_words(line) for text in theirs for line in text.split("\n")):
            if len(" ".join(words)) >= _SHORTEST_LINE:
                self._runs.update(_runs(words, min(len(words), _RUN)))
            self._runs.update((word,) for word in words if len(word) >= _SHORTEST_CODE and _CODE.match(word))
        self._lengths = set(map(len, self._runs))
        for line in (line for text in (others if self._runs else ()) for line in text.split("\n")):
            self._runs.difference_update(self._runs_in(line))
        told = "|".join(re.escape(name) for name in names if len(name) >= _SHORTEST_NAME)
        self._name = re.compile(rf"(?<!\w)(?:{told})(?!\w)") if told else None

    def _runs_in(self, line: str) -> Iterator[Words]:
        words = _words(line)
        return (run for length in self._lengths for run in _runs(words, length))

    def lines_in(self, lines: Sequence[str]) -> set[int]:
        return {
            at
            for at, line in enumerate(lines)
            if (self._name and self._name.search(line)) or not self._runs.isdisjoint(self._runs_in(line))
        }
