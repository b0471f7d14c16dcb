"""Who may call which tool. Pure functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from gateway.agent.tool import Tool
from gateway.config import ToolSettings
from gateway.routing import Role


@dataclass(frozen=True)
class Verdict:
    action: Literal["allow", "ask", "deny"]
    reason: str
    """Names the setting that decided."""
    may_be_waived: bool = False


def decide(tool: Tool, layers: Sequence[ToolSettings], role: Role, in_group: bool) -> Verdict:
    """Allow, deny or ask. `layers` are the agent's settings and those it inherited, and each can only narrow."""
    if any(_covers(layer.deny, tool) for layer in layers):
        return Verdict("deny", "it is in tools.deny")
    if not all(_covers(layer.allow, tool) for layer in layers):
        return Verdict("deny", "it is not in tools.allow")
    if why := _why_owners(tool, layers):
        if role not in ("owner", "admin"):
            return Verdict("deny", f"{why}, and a guest started this run")
        if in_group:
            return Verdict("ask", f"{why}, and other people write in this chat")
    if any(_covers(layer.ask, tool) for layer in layers):
        return Verdict("ask", "it is in tools.ask", may_be_waived=True)
    return Verdict("allow", "it is in tools.allow")


def _why_owners(tool: Tool, layers: Sequence[ToolSettings]) -> str:
    if any(_covers(layer.owner_only, tool) for layer in layers):
        return "it is in tools.ownerOnly"
    # A glob or a group may have been written before the plug-in was installed.
    if tool.is_plugin and not any(tool.name in map(str.lower, (*layer.allow, *layer.ask)) for layer in layers):
        return "it is a plug-in's that tools.allow does not name, so it counts as ownerOnly"
    return ""


def is_restricted(tool: Tool, layers: Sequence[ToolSettings], role: Role, in_group: bool) -> bool:
    """By anything but being left out of `allow`."""
    return (
        decide(tool, [layer.model_copy(update={"allow": ("*",)}) for layer in layers], role, in_group).action != "allow"
    )


def without_narrowing(layer: ToolSettings) -> ToolSettings:
    """What `subagents.grant` leaves of a parent's policy."""
    return ToolSettings(ask=layer.ask, owner_only=layer.owner_only)


def _covers(patterns: tuple[str, ...], tool: Tool) -> bool:
    return _matches(patterns, tool.name, tool.group)


@lru_cache(maxsize=4096)
def _matches(patterns: tuple[str, ...], name: str, group: str) -> bool:
    return any(
        fnmatchcase(f"group:{group}" if pattern.startswith("group:") else name.lower(), pattern)
        for pattern in map(str.lower, patterns)
    )
