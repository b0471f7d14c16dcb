"""Text from outside: its line ends, and lone surrogates."""

import re
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

T = TypeVar("T")

_SURROGATE = re.compile("[\ud800-\udfff]")


def plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def well_formed(value: T) -> T:
    """The value with U+FFFD for each lone surrogate in its strings, through lists, tuples, dicts and dataclasses.

    JSON escapes, file names and command lines can all hold one, and it can't be encoded: it would fail every later
    write or request of its session. Call this where text comes in, and nowhere else.
    """
    result: Any = value
    if not value:
        return value
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            result = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    elif type(value) in (list, tuple):
        result = type(result)(map(well_formed, result))
    elif isinstance(value, dict):
        result = {well_formed(key): well_formed(item) for key, item in value.items()}
    elif is_dataclass(value):
        cells = ((each.name, cell) for each in fields(value) if (cell := getattr(value, each.name)))
        if mended := {name: new for name, cell in cells if (new := well_formed(cell)) is not cell}:
            result = replace(result, **mended)
    return cast(T, result)
