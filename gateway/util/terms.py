"""Splits text in any script into search terms. They are stored, so a change needs `search_index.rebuild`."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import regex

from gateway.util import stop_words
from gateway.util.stems import stem


class Term(NamedTuple):
    text: str
    share: float
    """How much of a word it is: 1 for a word, less for one or two characters of a longer run, 0 for a stop word."""


# Scripts whose words aren't set apart by spaces (or, in Korean, from their particles) are indexed as single
# characters and overlapping pairs. The shares of each make a word of usual length add up to about 1.
_SHARES = {
    r"\p{Han}": (0.25, 0.5),
    r"\p{Hangul}": (0.15, 0.45),
    r"\p{Katakana}ー": (0.02, 0.35),
    r"\p{Hiragana}": (0.01, 0.15),
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}": (0.02, 0.3),
}
UNSPACED = rf"[[{''.join(_SHARES)}]&&[\p{{L}}\p{{M}}]]"
SPACED = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED}]"
EMOJI = r"\p{Extended_Pictographic}"
_MAX_WORD_CHARS = 64

_ASCII_WORD = regex.compile(r"[a-z0-9]+")
_WORD = regex.compile(rf"{SPACED}+|{UNSPACED}+|{EMOJI}", regex.V1)
_STARTS_UNSPACED = regex.compile(UNSPACED, regex.V1)
_RUN = regex.compile("|".join(rf"([{script}][{script}\p{{M}}]*)" for script in _SHARES))
_RUN_SHARES = list(_SHARES.values())
_CHARACTER = regex.compile(r".\p{M}*")
_CODE = regex.compile(r"([a-z]{2,})([0-9]{2,})")
_PILED_MARKS = regex.compile(r"(?<=[\p{M}ﾞﾟ]{8})[\p{M}ﾞﾟ]+")
# Accents, Hebrew and Arabic vowel points, the nukta and invisible characters: what people type or leave out at will.
_OPTIONAL = regex.compile(
    r"[[\u0300-\u036f\u0640\u093c\u20e3\p{Cf}\p{Variation_Selector}[\p{Mn}&&[\u0590-\u06ff]]]--\u200b]+", regex.V1
)
_OTHER_DIGIT = regex.compile(r"[\p{Nd}--0-9]", regex.V1)
_VARIANTS = str.maketrans("ıłøđةىیک", "ilodهييك")


def fold(text: str) -> str:
    """Remove the differences that a search ignores: case, width, accents and the script of digits."""
    if text.isascii():
        return text.lower()
    # Normalising takes quadratic time in the number of marks on one letter.
    text = unicodedata.normalize("NFKD", _PILED_MARKS.sub("", text)).casefold()
    text = _OTHER_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0], 0)), _OPTIONAL.sub("", text))
    return unicodedata.normalize("NFC", text).translate(_VARIANTS)


_STOP_WORDS = frozenset(fold(f"{stop_words.ENGLISH} {stop_words.OTHER_SPACED} {stop_words.UNSPACED}").split())
_UNSPACED_STOP = regex.compile(f"({'|'.join(sorted(fold(stop_words.UNSPACED).split(), key=len, reverse=True))})")


def terms(text: str) -> list[Term]:
    """The text's terms, in order. Their only ASCII characters are lower-case letters and digits."""
    text = fold(text)
    if text.isascii():
        return [term for word in _ASCII_WORD.findall(text) for term in _of_word(word[:_MAX_WORD_CHARS])]
    found: list[Term] = []
    for word in _WORD.findall(text):
        found += _of_unspaced(word) if _STARTS_UNSPACED.match(word) else _of_word(word[:_MAX_WORD_CHARS])
    return found


@lru_cache(maxsize=20_000)
def _of_word(word: str) -> tuple[Term, ...]:
    if word in _STOP_WORDS or not word[0].isalnum():
        return (Term(word, 0),)
    if code := _CODE.fullmatch(word):  # INV2041 is INV-2041
        return (*_of_word(code[1]), *_of_word(code[2]))
    return (Term(stem(word), 1),)


def _of_unspaced(text: str) -> Iterator[Term]:
    for part in _UNSPACED_STOP.split(text):
        if part in _STOP_WORDS:
            yield Term(part, 0)
            continue
        for run in _RUN.finditer(part):
            single, pair = _RUN_SHARES[(run.lastindex or 1) - 1]
            characters = _CHARACTER.findall(run[0])
            if len(characters) == 1:
                single *= 4  # it stands alone, so it is the word
            for index, character in enumerate(characters):
                if index:
                    yield Term(characters[index - 1] + character, pair)
                yield Term(character, single)
