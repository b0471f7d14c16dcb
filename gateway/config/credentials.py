"""Finding the text in a config and its environment that must not be shown."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from pydantic.alias_generators import to_snake

_CREDENTIAL_NAME = re.compile(
    r"(^|_)(\w*(token|secret|password|passwd|apikey)|key|pass|passphrase|auth|authorization|credentials?|cookie)$"
    r"|(^|_)(secret|password|api_key)_"
)
_NAMES_NO_SECRET = re.compile(r"(^|_)(main|cache|public)_key$|_(file|path|dir|name)$")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_URL_PARAMETER = re.compile(r"[?&]([\w-]+)=([^&#\s]+)")

# Blanking out "none" or "ollama" everywhere would only garble replies.
_SHORTEST = 6
_PLACEHOLDER = re.compile(
    r"(?i)(sk-)?(ollama|lm-?studio|dummy|unused|secret|password|placeholder|example|default|enabled|disabled|required"
    r"|optional|not?[-_ ]?(key[-_ ]?)?(needed|required|key|set|used))([-_]key)?"
)


def secrets_in(*trees: object) -> frozenset[str]:
    found = {text.strip() for tree in trees for text in _credentials(tree, "")}
    return frozenset(text for text in found if len(text) >= _SHORTEST and not _PLACEHOLDER.fullmatch(text))


def _credentials(value: object, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for inner_name, inner in value.items():
            yield from _credentials(inner, inner_name)
    elif isinstance(value, list):
        for inner in value:
            yield from _credentials(inner, name)
    elif isinstance(value, str):
        if _is_credential(name):
            yield value
            yield re.sub(r"(?i)^(bearer|basic|token|bot) +", "", value)
        if "://" in value:
            in_query = [text for parameter, text in _URL_PARAMETER.findall(value) if _is_credential(parameter)]
            for text in (*_URL_PASSWORD.findall(value), *in_query):
                yield from (text, unquote(text))


def _is_credential(name: str) -> bool:
    name = to_snake(name)
    return bool(_CREDENTIAL_NAME.search(name)) and not _NAMES_NO_SECRET.search(name)
