"""A view of OpenClaw's JSON that remembers which keys were read, so that all the others can be reported."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gateway.admin.openclaw.plan import BadSource, Data, Report

VARIABLE = re.compile(r"(\$?)\$\{([A-Z_][A-Z0-9_]*)\}")
Keys = tuple[str, ...]


@dataclass(frozen=True)
class Section:
    data: Data
    report: Report
    env: Mapping[str, str] | None = None
    """The variables to fill in. With None, text is taken as it is."""
    keys: Keys = ()
    read: set[Keys] = field(default_factory=set)
    opened: set[Keys] = field(default_factory=set)
    parent: "Section | None" = None
    """Where a missing key is looked up, as an account's is in its channel."""

    def __bool__(self) -> bool:
        return bool(self.data)

    def name(self, *more: str) -> str:
        return ".".join((*self.keys, *more))

    def over(self, parent: "Section") -> "Section":
        return replace(self, parent=parent)

    def holder(self, key: str) -> "Section":
        return self.parent.holder(key) if self.parent is not None and self.data.get(key) is None else self

    def peek(self, key: str) -> Any:
        """Return a value without counting it as brought."""
        return self.holder(key).data.get(key)

    def raw(self, key: str) -> Any:
        self.read.add((*self.keys, key))
        if self.parent is not None:  # what is overridden has been dealt with too
            self.parent.raw(key)
        return self.peek(key)

    def text(self, key: str) -> str:
        return self.filled(str(self._typed(key, self.raw(key), str | int | float, "text", ""))).strip()

    def flag(self, key: str) -> bool | None:
        value: bool | None = self._typed(key, self.raw(key), bool, "true or false", None)
        return value

    def number(self, key: str) -> float | None:
        value: float | None = self._typed(key, self.raw(key), int | float, "a number", None)
        return value

    def texts(self, key: str) -> list[str] | None:
        value = self._typed(key, self.raw(key), list | str | int, "a list", None)
        items = value if isinstance(value, list) else [value]
        return None if value is None else [self.filled(str(item)) for item in items if item is not None]

    def section(self, *path: str) -> "Section":
        if not path:
            return self
        key, holder = path[0], self.holder(path[0])
        return holder._child(self._typed(key, self.peek(key), dict, "an object", {}), key).section(*path[1:])

    def entries(self) -> dict[str, "Section"]:
        return {key: self.section(key) for key in self.data}

    def items(self, key: str) -> list["Section"]:
        items = self._typed(key, self.peek(key), list, "a list", [])
        return list(self._child({str(at): item for at, item in enumerate(items)}, key).entries().values())

    def leave(self, why: str, key: str | None = None) -> None:
        """Report the section, or one of its keys if that is set, as not brought."""
        holder = self.holder(key) if key else self
        keys = (*holder.keys, key) if key else self.keys
        if key is None or self.peek(key) is not None:
            self.read.add(keys)
            self.report.leave(".".join(keys), why)

    def unread(self) -> Iterator[Keys]:
        """Yield the outermost keys that nothing has read."""
        for key, value in self.data.items() if self.keys not in self.read else ():
            keys = (*self.keys, key)
            if keys in self.opened and isinstance(value, dict | list):
                inner = value if isinstance(value, dict) else {str(at): item for at, item in enumerate(value)}
                yield from self._child(inner, key).unread()
            elif keys not in self.read and value not in (None, {}):
                yield keys

    def filled(self, text: str) -> str:
        """Fill in variables as OpenClaw does: one that is not set stays as it is written."""
        env = self.env
        if env is None:
            return text
        return VARIABLE.sub(lambda found: found[0][1:] if found[1] else env.get(found[2]) or found[0], text)

    def variables_in(self, key: str) -> dict[str, str]:
        names = (name for escaped, name in VARIABLE.findall(str(self.peek(key))) if not escaped)
        return {name: (self.env or {}).get(name, "") for name in names}

    def _child(self, data: Data, key: str) -> "Section":
        self.opened.add((*self.keys, key))
        return replace(self, data=data, keys=(*self.keys, key), parent=None)

    def _typed(self, key: str, value: Any, kind: Any, what: str, default: Any) -> Any:
        # Guessing at a rule that OpenClaw itself would refuse could let somebody in.
        if value is not None and not isinstance(value, kind):
            raise BadSource(f"OpenClaw's {self.holder(key).name(key)} must be {what}.")
        return default if value is None else value
