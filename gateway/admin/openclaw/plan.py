"""What an import is to write, and its report."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.alias_generators import to_camel

from gateway.config.credentials import secrets_in

Data = dict[str, Any]


class BadSource(Exception):
    """The import can't go on. The text says why."""


@dataclass
class Report:
    brought: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)

    def bring(self, what: str) -> None:
        self.brought.append(what)

    def change(self, what: str, why: str) -> None:
        self.changed.append(f"{what}: {why}")

    def leave(self, what: str, why: str) -> None:
        self.left.append(f"{what}: {why}")

    def __str__(self) -> str:
        parts = {"Brought": self.brought, "Changed": self.changed, "Not brought": self.left}
        blocks = ([title, *(f"  {line}" for line in dict.fromkeys(lines))] for title, lines in parts.items() if lines)
        return "\n\n".join(map("\n".join, blocks))


class Reference(str):
    """A `${NAME}` for agents.yaml. In any other text, those characters are escaped."""


@dataclass
class Plan:
    settings: Data = field(default_factory=dict)
    """agents.yaml, with snake_case names."""
    env: dict[str, str] = field(default_factory=dict, repr=False)
    files: dict[Path, Path] = field(default_factory=dict)
    """The file to copy to each path, which starts at the config's folder."""
    memory: dict[tuple[str, str], Path] = field(default_factory=dict)
    """The file to copy into the owner's memory, by agent and name."""
    sources: list[Path] = field(default_factory=list)
    """OpenClaw's folders, in which nothing may be written."""
    report: Report = field(default_factory=Report)

    def secret(self, wish: str, value: str) -> Reference:
        """Put a value in .env, under the wished name unless another value has it."""
        name = re.sub(r"[^A-Z0-9]+", "_", wish.upper()).strip("_")
        name = name if name[:1].isalpha() else f"KEY_{name}"
        while self.env.setdefault(name, value) != value:
            name = f"OTHER_{name}"
        return Reference(f"${{{name}}}" if value else f"${{{name}:-}}")

    def unless_secret(self, wish: str, value: str, known: Mapping[str, str]) -> str:
        """Return the value, or a reference if it holds a password or the value of one of the `known` variables."""
        has_known = any(each and each in value for each in known.values())
        looks_like_variable = value.startswith("$")  # agents.yaml would refuse a bare $NAME
        has_password = re.search(r"://[^/\s@]*:[^/\s]+@", value) or secrets_in({"url": value})
        return self.secret(wish, value) if has_known or looks_like_variable or has_password else value


def fault_in(model: type[BaseModel], data: Data) -> str | None:
    """Say why Baton would refuse this section."""
    try:
        model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        return ": ".join(
            [*(to_camel(str(name)) for name in first["loc"][:1]), first["msg"].removeprefix("Value error, ")]
        )
    return None


def name_for(wish: str, taken: list[str], fallback: str) -> str:
    """Make a name that Baton accepts and that is not in `taken`, and add it there."""
    stem = name = re.sub(r"[^a-z0-9_]+", "-", wish.lower()).strip("-_")[:36].rstrip("-") or fallback
    number = 1
    while name in taken:
        name = f"{stem}-{(number := number + 1)}"
    taken.append(name)
    return name


def present(data: Data) -> Data:
    return {name: value for name, value in data.items() if value is not None and value != {}}
