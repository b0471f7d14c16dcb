"""Reduces a word to its stem, so that its forms match. The script picks the language; Latin is taken for English."""

import re

from Stemmer import Stemmer

# Irregular English forms, which no suffix rule can join.
_FORMS = """
become became, begin began begun, break broke broken, bring brought, build built, buy bought, catch caught,
child children, choose chose chosen, come came, draw drew drawn, drink drank, drive drove driven,
eat ate eaten, feel felt, find found, fly flew flown, foot feet, forget forgot forgotten, give gave given,
grow grew grown, hear heard, hold held, keep kept, lose lost, make made, man men, meet met, pay paid,
person people, ride rode, run ran, see saw seen, sell sold, send sent, sing sang sung, sleep slept,
speak spoke spoken, spend spent, swim swam, take took taken, teach taught, think thought, throw threw thrown,
tooth teeth, wear wore worn, win won, woman women, write wrote written, bus buses, menu menus
"""
_IRREGULAR = {form: forms[0] for forms in map(str.split, _FORMS.split(",")) for form in forms[1:]}

# Without their caches, which are not safe to share between threads.
_ENGLISH, _RUSSIAN, _HINDI = (Stemmer(language, 0) for language in ("english", "russian", "hindi"))
_PLURAL_INITIALS = re.compile("([^aeiouy]+[^aeiouys]u?)s")  # Snowball leaves "pdfs" and "gpus" as they are.
_FOLDED_SHORT_I = re.compile("(?<=[аеиоуыэюя])и")
# Snowball's Arabic stemmer separates many forms of one noun, so Arabic only loses its common affixes.
_ARABIC_AFFIX = re.compile(r"^(?:[وبكف]?ال|لل)(?=..)|(?<=...)(?:ها|ان|ات|ون|ين|يه|تي|ه|ي)$")


def stem(word: str) -> str:
    """The stem of a word that `terms.fold` has folded."""
    if word.isascii() and word.isalpha():
        initials = _PLURAL_INITIALS.fullmatch(word)
        return initials[1] if initials else str(_ENGLISH.stemWord(_IRREGULAR.get(word, word)))
    if "а" <= word[0] <= "я":
        # Folding turned "й" into "и", and the stemmer's endings are spelled with it.
        return str(_RUSSIAN.stemWord(_FOLDED_SHORT_I.sub("й", word))).replace("й", "и")
    if "ऄ" <= word[0] <= "ह":
        return str(_HINDI.stemWord(word))
    return _ARABIC_AFFIX.sub("", word) if "ء" <= word[0] <= "ي" else word
