"""Keeping the config's secrets out of logs, prompts and chats."""

import re
from collections.abc import Iterable

PLACEHOLDER = "[secret]"


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: set[str] = set()
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        """Redact these too. Earlier secrets stay, since a key that was replaced may still be valid."""
        self._secrets.update(filter(None, secrets))
        # Longest first, so that a secret which contains another goes whole.
        ordered = sorted(self._secrets, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, ordered))) if ordered else None

    @property
    def secrets(self) -> tuple[str, ...]:
        return tuple(self._secrets)

    def __call__(self, text: str) -> str:
        # On a long text, `in` is many times faster than the pattern, which would hold up every thread.
        if self._pattern is None or not any(secret in text for secret in self.secrets):
            return text
        return self._pattern.sub(PLACEHOLDER, text)

    def placeholders(self, text: str) -> list[re.Match[str]]:
        """Find, in unredacted text, all that will show as a placeholder: secrets, and the placeholder itself."""
        secrets = [self._pattern.pattern] if self._pattern else []
        return list(re.finditer("|".join([*secrets, re.escape(PLACEHOLDER)]), text))


def begun_secret_chars(text: str, secrets: Iterable[str]) -> int:
    """How many characters at the end of the text may be the start of a secret."""
    return max((size for secret in secrets for size in range(len(secret)) if text.endswith(secret[:size])), default=0)
