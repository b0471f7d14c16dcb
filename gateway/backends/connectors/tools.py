"""Wraps an MCP server's tools as the gateway's own, so that the same policy applies to them."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from gateway.agent.models.entries import ToolSchema
from gateway.agent.tool import Output, Tool, ToolError
from gateway.backends.connectors.names import safe_names
from gateway.backends.connectors.schemas import portable

if TYPE_CHECKING:
    from mcp import types

Call = Callable[[str, dict[str, Any]], Awaitable[Output]]

DESCRIPTION_CHARS = 2_000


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
        given = self.decoded(arguments)
        if missing := [name for name in self._required if name not in given]:
            raise self._malformed("; ".join(f"missing argument {name}" for name in missing))
        return given

    @property
    def _required(self) -> list[str]:
        return [name for name in self.parameters["properties"] if name in self.parameters.get("required", ())]

    def _malformed(self, problem: str) -> ToolError:
        usage = ", ".join(name if name in self._required else f"{name}?" for name in self.parameters["properties"])
        return ToolError(f"Malformed call: {problem}. Use {self.name}({usage}).")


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
