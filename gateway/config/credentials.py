"""Finds the secrets in a config and its environment, so that they can be redacted, and cleans pasted keys."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from pydantic.alias_generators import to_snake

_CREDENTIAL_NAME = re.compile(
    r"(^|_)(\w*(token|secret|password|passwd|apikey)|key|pass|passphrase|auth|authorization|credentials?|cookie)$"
    r"|(^|_)(secret|password|api_key)_"
)
_HARMLESS_NAME = re.compile(r"(^|_)(main|cache|public)_key$|_(file|path|dir|name)$")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_URL_PARAMETER = re.compile(r"[?&]([\w-]+)=([^&#\s]+)")
_KEY_VARIABLE = re.compile(r"(API_?KEY|TOKEN|ACCESS_KEY|ACCESS_KEY_ID)$")
# Invisible, though Unicode files them as letters, marks or symbols.
_BLANKS = re.compile("[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0f\uffa0]")

_MIN_CHARS = 6
_WORD = re.compile(r"([^\W\d_]{2,14})(\d\d?|123|1234|12345|123456)?!?")
_IDENTIFIER = re.compile(r"[a-z]{2,12}(_[a-z]{2,12}){1,2}")
_PATH = re.compile(r"(~|\.\.?)/\S+|/[a-z0-9_.-]+/[a-z0-9_./-]+")
_BRAND = re.compile(r"[A-Z][a-z]{2,}([A-Z][a-z]{2,}|[A-Z]{2})")
_UNPRONOUNCEABLE = re.compile(r"(?i)[b-df-hj-np-tv-xz]{5}")
_NUMBER = re.compile(r"\d{,8}|0?1234567890?")
_STOCK_PHRASE = re.compile(
    r"(?i)((sk|my|your|our|the|a|not?|super|top|very|please|change|changeme|replace|insert|put|me|it|this|here|goes"
    r"|dummy|fake|test|dev|development|local|demo|sample|example|default|placeholder|unused|used|set|needed|required"
    r"|api|app|db|bot|key|token|secret|pass|password|passw0rd|p@ssw0rd|pw|admin|root|user|postgres|postgresql|mysql"
    r"|ollama|lm|studio)[-_ .]?)+(1|12|123|1234)?!?"
)


def clean_key(pasted: str) -> str:
    """Drop what comes along when a key is copied: invisible characters, spaces around it, and one break inside it.

    A passphrase, or a key after a word such as Bearer, keeps its inner spaces.
    """
    visible = (char for char in _BLANKS.sub("", pasted) if char.isspace() or unicodedata.category(char)[0] != "C")
    key = "".join(visible).strip()
    pieces = key.split(maxsplit=2)
    return "".join(pieces) if len(pieces) == 2 and not re.fullmatch(r"[A-Za-z]{1,12}", pieces[0]) else key


def with_clean_keys(env: Mapping[str, str]) -> dict[str, str]:
    return {name: clean_key(value) if _KEY_VARIABLE.search(name) else value for name, value in env.items()}


def secrets_in(*trees: object) -> frozenset[str]:
    found = {text.strip() for tree in trees for text in _credentials(tree, "")}
    return frozenset(text for text in found if not _is_ordinary(text))


def _is_ordinary(text: str) -> bool:
    """Whether the text also occurs in normal writing. Redacting it would change messages, and give it away."""
    if len(text) < _MIN_CHARS or _NUMBER.fullmatch(text) or (len(text) <= 40 and _STOCK_PHRASE.fullmatch(text)):
        return True
    if _PATH.fullmatch(text) or (_IDENTIFIER.fullmatch(text) and not _UNPRONOUNCEABLE.search(text)):
        return True
    word = match[1] if (match := _WORD.fullmatch(text)) else ""
    is_cased_plainly = word.islower() or word.istitle() or word.isupper() or _BRAND.fullmatch(word)
    return bool(is_cased_plainly and not _UNPRONOUNCEABLE.search(word))


def _credentials(value: object, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for inner_name, inner in value.items():
            yield from _credentials(inner, inner_name)
    elif isinstance(value, list):
        for inner in value:
            yield from _credentials(inner, name)
    elif isinstance(value, str):
        if _is_credential(name):
            yield from (value, clean_key(value))
            yield re.sub(r"(?i)^(bearer|basic|token|bot) +", "", value)
        if "://" in value:
            in_query = [text for parameter, text in _URL_PARAMETER.findall(value) if _is_credential(parameter)]
            for text in (*_URL_PASSWORD.findall(value), *in_query):
                yield from (text, unquote(text))


def _is_credential(name: str) -> bool:
    name = to_snake(name)
    return bool(_CREDENTIAL_NAME.search(name)) and not _HARMLESS_NAME.search(name)
