"""Config errors, and helpers that word them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from pydantic.alias_generators import to_camel

Key = tuple[str | int, ...]
"""The path to a setting, such as ("agents", "list", 0, "id")."""


_BY_NAME = ("channels", "models", "mcp_servers")
_FREE_FORM = ("params", "env", "headers")


@dataclass(frozen=True)
class Problem:
    path: Path
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.message}" if self.line else f"{self.path}: {self.message}"


class ConfigError(Exception):
    def __init__(self, *problems: Problem) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: (problem.path, problem.line or 0))
        super().__init__("\n".join(map(str, self.problems)))


class Report:
    """Collects a config file's problems, and knows the line of each setting."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[Key, int] = {(): 1}
        self.problems: list[Problem] = []
        self._faulty: set[Key] = set()

    def reject(self, key: Key, message: str, line: int | None = None) -> None:
        """Add a problem that makes the setting's value unusable, so that later checks skip it."""
        self._faulty.add(key)
        self.add(key, message, line)

    def add(self, key: Key, message: str, line: int | None = None) -> None:
        line = line or next(self.lines[prefix] for prefix in _prefixes(key) if prefix in self.lines)
        self.problems.append(Problem(self.path, line, f"{_dotted(key)}: {message}" if key else message))

    def is_faulty(self, key: Key) -> bool:
        return any(prefix in self._faulty for prefix in _prefixes(key) if prefix)


def _prefixes(key: Key) -> list[Key]:
    return [key[:length] for length in range(len(key), -1, -1)]


def _dotted(key: Key) -> str:
    text = ""
    for depth, part in enumerate(key):
        chosen_by_user = (depth == 1 and key[0] in _BY_NAME) or any(name in key[:depth] for name in _FREE_FORM)
        if isinstance(part, int):
            text += f"[{part}]"
        else:
            text += "." + (shortened(part) if chosen_by_user else to_camel(part))
    return text.removeprefix(".")


def shortened(text: str) -> str:
    """Shorten a name for a message. It stays recognisable, but a credential pasted in its place is not revealed."""
    text = re.sub(r"(?s)(\w[:=] ?)(?!\d+$)(?=[^:]*\d|.{20}).+", r"\1…", text, count=1)
    return text if len(text) <= 30 else f"{text[:8]}…"


def quoted(text: str) -> str:
    return repr(shortened(text))


def nearest(name: str, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {each.casefold(): each for each in valid}
    close = get_close_matches(name[:80].casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[close[0]] if close else None


def unknown(what: str, name: str, valid: Iterable[str]) -> str:
    choices = list(valid)
    close = nearest(name, choices)
    advice = f"did you mean '{close}'?" if close else f"choose from {', '.join(map(shortened, choices[:40]))}"
    return f"unknown {what} {quoted(name)}; {advice}"
