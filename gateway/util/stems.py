"""Light stemming, so that a word's forms share a term. The script picks the rules; Latin is taken for English."""

import re

_FORMS = """
become became, begin began begun, break broke broken, bring brought, build built, buy bought, catch caught,
child children, choose chose chosen, come came, draw drew drawn, drink drank, drive drove driven,
eat ate eaten, feel felt, find found, fly flew flown, foot feet, forget forgot forgotten, give gave given,
grow grew grown, hear heard, hold held, keep kept, lose lost, make made, man men, meet met, pay paid,
person people, ride rode, run ran, see saw seen, sell sold, send sent, sing sang sung, sleep slept,
speak spoke spoken, spend spent, swim swam, take took taken, teach taught, think thought, throw threw thrown,
tooth teeth, wear wore worn, win won, woman women, write wrote written
"""
_IRREGULAR = {form: forms[0] for forms in map(str.split, _FORMS.split(",")) for form in forms[1:]}

# Steps 2 to 4 of Porter's algorithm (1980): a suffix, what replaces it, and the measure that the rest must exceed.
_DERIVATIONS = [
    (least, sorted((pair.partition(">")[::2] for pair in rules.split()), key=lambda rule: -len(rule[0])))
    for least, rules in (
        (
            0,
            "ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble alli>al entli>ent eli>e ousli>ous "
            "ization>ize ation>ate ator>ate alism>al iveness>ive fulness>ful ousness>ous aliti>al iviti>ive "
            "biliti>ble logi>log",
        ),
        (0, "icate>ic ative alize>al iciti>ic ical>ic ful ness"),
        (1, "al ance ence er ic able ible ant ement ment ent sion>s tion>t ou ism ate iti ous ive ize"),
    )
]
_SUFFIXES = [tuple(suffix for suffix, _ in rules) for _, rules in _DERIVATIONS]
_SHAPES = str.maketrans("aeioubcdfghjklmnpqrstvwxz", "v" * 5 + "c" * 20)

# Written as `terms.fold` leaves them: no breve on "й", no hamza, "ه" for "ة".
_RUSSIAN = re.compile(
    r"(?<=...)(?:(?:[иыяа]ми|[ое]го|[ое]му|[аяеи](?:ть|л[аио]|ет|ют)|[еи]шь|[аяоеы][мх]|[ое]в|[аеиоуыьюя]{1,2})(?:ся|сь)?)$"
)
_ARABIC = re.compile(r"^(?:[وبكف]?ال|لل)(?=..)|(?<=...)(?:ها|ان|ات|ون|ين|يه|تي|ه|ي)$")
_HINDI = re.compile(r"(?<=..)(?:ियों|ियां|ियाँ|[ािीुूेो][ंँ]?)$")


def stem(word: str) -> str:
    if word.isascii():
        return _english(_IRREGULAR.get(word, word)) if len(word) > 2 and word.isalpha() else word
    for first, last, endings in (("а", "я", _RUSSIAN), ("ء", "ي", _ARABIC), ("ऄ", "ह", _HINDI)):
        if first <= word[0] <= last:
            return endings.sub("", word)
    return word


def _english(word: str) -> str:
    word = _uninflected(word)
    if word.endswith("y") and "v" in _shape(word[:-1]):
        word = word[:-1] + "i"
    for (least, rules), suffixes in zip(_DERIVATIONS, _SUFFIXES, strict=True):
        if word.endswith(suffixes):
            suffix, replacement = next(rule for rule in rules if word.endswith(rule[0]))
            root = word.removesuffix(suffix)
            if _measure(word[:-3] if suffix in ("sion", "tion") else root) > least:
                word = root + replacement
    if word.endswith("e") and _measure(word[:-1]) > 0 and not _is_short(word[:-1]):
        word = word[:-1]
    return word[:-1] if word.endswith("ll") and _measure(word) > 1 else word


def _uninflected(word: str) -> str:
    if word.endswith(("sses", "ies")):
        word = word[:-2]
    elif word.endswith("s") and not word.endswith("ss"):
        word = word[:-1]
    if word.endswith("eed"):
        return word[:-1] if _measure(word[:-3]) else word
    root = word[:-2] if word.endswith("ed") else word.removesuffix("ing")
    if root == word or "v" not in _shape(root):
        return word
    if root.endswith(("at", "bl", "iz")) or _is_short(root):
        return root + "e"
    return root[:-1] if root.endswith(root[-1] * 2) and root[-1] not in "aeioulsz" else root


def _shape(word: str) -> str:
    """Each letter as v or c. A y is a vowel after a consonant."""
    return word.translate(_SHAPES).replace("cy", "cv").replace("y", "c")


def _measure(word: str) -> int:
    return _shape(word).count("vc")


def _is_short(word: str) -> bool:
    return _measure(word) == 1 and _shape(word).endswith("cvc") and word[-1] not in "wxy"
