"""Recognising a command in a message's text."""

import re

from channels.types import Command

# The second form names a prompt of an MCP server, whose name may be long and hold dots.
_COMMAND = re.compile(r"([A-Za-z][\w-]{0,31}|[A-Za-z0-9][\w.-]{0,99}__[\w.-]{0,100})(?:\s+(.*))?", re.DOTALL)


def parse_command(text: str, prefixes: str = "/") -> Command | None:
    """Read `/name arguments`. A path such as `/etc/hosts` is not a command."""
    text = text.strip()
    if not text or text[0] not in prefixes:
        return None
    match = _COMMAND.fullmatch(text[1:])
    return Command(match[1].lower(), match[2] or "") if match else None
