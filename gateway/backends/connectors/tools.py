"""Wraps an MCP server's tools as the gateway's own, so that the same policy applies to them."""

import hashlib
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from gateway.agent.models.entries import ToolSchema
from gateway.agent.tool import Output, Tool
from gateway.backends.connectors.schemas import portable

if TYPE_CHECKING:
    from mcp import types

Call = Callable[[str, dict[str, Any]], Awaitable[Output]]

DESCRIPTION_CHARS = 2_000
MAX_NAME_CHARS = 64
"""Every provider takes a name of up to this many of A-Z, a-z, 0-9, _ and -."""
_MAX_PREFIX_CHARS = 40
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


@dataclass(frozen=True, kw_only=True)
class McpTool(Tool):
    server: str
    description: str
    parameters: dict[str, Any]

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def schema(self) -> ToolSchema:
        return ToolSchema(name=self.name, description=self.description, parameters=self.parameters)

    def parse(self, arguments: str) -> dict[str, Any]:
        """Check only that the required arguments are there. The server validates their values."""
        given, required = self.decoded(arguments), self.parameters.get("required", ())
        if missing := [name for name in self.parameters["properties"] if name in required and name not in given]:
            raise self._malformed("; ".join(f"missing argument {name}" for name in missing))
        return given


def as_tools(
    server: str, prefix: str, listed: Sequence["types.Tool"], call: Call, redact: Callable[[str], str]
) -> list[Tool]:
    by_name = {each.name: each for each in listed}
    names = safe_names(prefix, by_name)
    return [
        McpTool(
            name=names[name],
            group="mcp",
            repeatable=bool(each.annotations and (each.annotations.read_only_hint or each.annotations.idempotent_hint)),
            looks_up=bool(each.annotations and each.annotations.read_only_hint),
            function=partial(_forward, call, name),
            server=server,
            description=redact(each.description or each.title or name).strip()[:DESCRIPTION_CHARS],
            parameters=portable(each.input_schema, redact),
        )
        for name, each in sorted(by_name.items())
    ]


async def _forward(call: Call, name: str, _context: object, /, **arguments: Any) -> Output:
    return await call(name, arguments)


def _plain_prefix(server: str) -> str:
    return f"{_UNSAFE.sub('_', server)}__"


def prefix_of(server: str, servers: Collection[str]) -> str:
    """The prefix of a server's tool names. None starts with another, so two servers' tools can't collide."""
    prefix = _plain_prefix(server)
    clashes = any(
        prefix.startswith(theirs := _plain_prefix(other)) and (prefix != theirs or _UNSAFE.search(server))
        for other in servers
        if other != server
    )
    words = re.findall(r"[A-Za-z0-9]+", server)
    if clashes or not words or len(server) > _MAX_PREFIX_CHARS:
        return f"{_with_hash('-'.join(words or ['mcp']), server, _MAX_PREFIX_CHARS, '-')}__"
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
