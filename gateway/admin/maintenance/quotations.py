"""A mask for the lines that quote one person, or that name them."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from gateway.sessions.context.masks import Mask
from gateway.store.forgotten import folded

_QUOTATION_WORDS = 5
_MIN_LINE_CHARS, _MIN_CODE_CHARS, _MIN_NAME_CHARS = 10, 6, 3
# Chinese, Japanese and Korean are taken by the character.
_WORD = re.compile(r"[\u3040-\ud7ff]|[^\W\u3040-\ud7ff]+(?:[-@.][^\W\u3040-\ud7ff]+)*")
_CODE = re.compile(r"(?!\d{4}-\d\d-\d\d).*[\d@]")
Words = tuple[str, ...]


def _ngrams(words: Words, length: int) -> Iterator[Words]:
    return (words[at : at + length] for at in range(len(words) - length + 1))


def _words(line: str) -> Words:
    return tuple(_WORD.findall(folded(line)))


class QuotationMask(Mask):
    """Matches five of a person's words in a row, a short line, a code or address of theirs, or their name."""

    mark = "[erased]"

    def __init__(self, theirs: Iterable[str], others: Iterable[str] = (), names: Collection[str] = ()) -> None:
        """Learn from the person's texts, leaving out what `others` have said too."""
        self._ngrams: set[Words] = set()
        for words in (_words(line) for text in theirs for line in text.split("\n")):
            if len(" ".join(words)) >= _MIN_LINE_CHARS:
                self._ngrams.update(_ngrams(words, min(len(words), _QUOTATION_WORDS)))
            self._ngrams.update((word,) for word in words if len(word) >= _MIN_CODE_CHARS and _CODE.match(word))
        self._lengths = set(map(len, self._ngrams))
        for line in (line for text in (others if self._ngrams else ()) for line in text.split("\n")):
            self._ngrams.difference_update(self._ngrams_in(line))
        any_name = "|".join(re.escape(name) for name in names if len(name) >= _MIN_NAME_CHARS)
        self._name = re.compile(rf"(?<!\w)(?:{any_name})(?!\w)") if any_name else None

    def _ngrams_in(self, line: str) -> Iterator[Words]:
        words = _words(line)
        return (ngram for length in self._lengths for ngram in _ngrams(words, length))

    def lines_in(self, lines: Sequence[str]) -> set[int]:
        return {
            at
            for at, line in enumerate(lines)
            if (self._name and self._name.search(line)) or not self._ngrams.isdisjoint(self._ngrams_in(line))
        }
