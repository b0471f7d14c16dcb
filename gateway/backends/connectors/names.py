"""Tool names that every provider takes: up to 64 of A-Z, a-z, 0-9, _ and -."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection

MAX_NAME_CHARS = 64
_MAX_PREFIX_CHARS = 40
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


def prefix_of(server: str, servers: Collection[str]) -> str:
    """The prefix of a server's tool names. None starts with another, so two servers' tools can't collide."""
    prefix = f"{server}__"
    nested = any(other != server and prefix.startswith(f"{other}__") for other in servers)
    if nested or _UNSAFE.search(server) or len(server) > _MAX_PREFIX_CHARS:
        words = re.findall(r"[A-Za-z0-9]+", server) or ["mcp"]
        return f"{_with_hash('-'.join(words), server, _MAX_PREFIX_CHARS, '-')}__"
    return prefix


def safe_names(prefix: str, tools: Collection[str]) -> dict[str, str]:
    """Map the server's tool names to safe ones. A name that is already safe only gets the prefix."""
    plain = {tool: prefix + _UNSAFE.sub("_", tool) for tool in tools}
    uses = Counter(plain.values())
    names = {}
    for tool, name in sorted(plain.items()):
        if len(name) > MAX_NAME_CHARS or (uses[name] > 1 and name != prefix + tool):
            while (name := _with_hash(name, tool + name, MAX_NAME_CHARS, "_")) in uses:
                continue
            uses[name] = 1
        names[tool] = name
    return names


def _with_hash(text: str, identity: str, longest: int, joint: str) -> str:
    digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
    return f"{text[: longest - 9]}{joint}{digest}"
