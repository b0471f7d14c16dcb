"""The findings of set-up checks, for `baton doctor` and `baton init`."""

import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "warning", "error"]
    text: str
    fix: str = ""
    wrong_key: bool = False
    """Only another key or token can help."""
    subject: str = ""

    def __str__(self) -> str:
        return f"{self.level:<8}{self.subject}: {self.text}" + (f"\n{'':<8}Fix: {self.fix}" if self.fix else "")


Check = AsyncGenerator[Finding]


def failure(
    advice: str, otherwise: str = "Check the network, and apiUrl if it is set.", *, key: bool = False
) -> Finding:
    """Make an error of a message whose first sentence says what happened, and the rest what to do."""
    text, *fix = re.split(r"(?<=\.)\s+(?![^(]*\))", advice, maxsplit=1)
    return Finding("error", text, fix[0] if fix else otherwise, wrong_key=key)
