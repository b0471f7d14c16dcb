"""Matches a command against `sandbox.allowCommands`. Pure functions."""

import re
import shlex
from collections.abc import Iterable

# Only what every shell takes literally: no operator, expansion, escape, comment or line break.
# No possessive repeats: Python 3.11.2, which Debian 12 has, matches them wrongly.
_PLAIN_COMMAND = re.compile(r"""(?:[\w \t@%+=:,./^-]|(?<=[\w^])~|'[^'\n\r\0]*'|"[^"$`\\\n\r\0]*")+""")


def arguments_of(command: str) -> list[str] | None:
    """The command's program and arguments. None if the shell would do more than run exactly these."""
    if not _PLAIN_COMMAND.fullmatch(command):
        return None
    arguments = shlex.split(command)
    return arguments if arguments and "=" not in arguments[0] else None


def is_allowed(command: str, prefixes: Iterable[str]) -> bool:
    arguments = arguments_of(command) or []
    return any(prefix and arguments[: len(prefix)] == prefix for prefix in map(arguments_of, prefixes))
