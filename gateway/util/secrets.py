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

    def __call__(self, text: str) -> str:
        return self._pattern.sub(PLACEHOLDER, text) if self._pattern else text

    def placeholders(self, text: str) -> list[re.Match[str]]:
        """Find, in unredacted text, all that will show as a placeholder: secrets, and the placeholder itself."""
        secrets = [self._pattern.pattern] if self._pattern else []
        return list(re.finditer("|".join([*secrets, re.escape(PLACEHOLDER)]), text))
