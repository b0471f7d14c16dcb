"""Regular expressions that are slow to compile and seldom needed, and so are kept out of the start."""

import re
from typing import Any, cast


class _Lazy:
    def __init__(self, pattern: str, flags: int) -> None:
        self._source = pattern, flags

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = getattr(re.compile(*self._source), name)
        return value


def lazy_pattern(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Like `re.compile`, but compiled at the first use. Call its methods: the functions of `re` don't take it."""
    return cast(re.Pattern[str], _Lazy(pattern, flags))
