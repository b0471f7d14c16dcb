"""Who may call which tool. Pure functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple

from gateway.agent.tool import Tool
from gateway.config import AgentSettings, Config, ToolSettings
from gateway.routing import ADMINS, Role

_OPT_IN = ("message",)
"""Built-in tools that guests get only if the config names them, like a plug-in's."""
_SHELL = ("exec", "process")


@dataclass(frozen=True)
class Verdict:
    action: Literal["allow", "ask", "deny"]
    reason: str
    """Names the setting that decided."""
    may_be_waived: bool = False


def decide(tool: Tool, layers: Sequence[ToolSettings], role: Role, in_group: bool, team_shell: bool = False) -> Verdict:
    """Allow, deny or ask. `layers` are the agent's settings and those it inherited, and each can only narrow.

    With `team_shell`, `ownerOnly` keeps the shell from guests alone.
    """
    rules = tuple([_Rules(each.allow, each.deny, each.ask, each.owner_only) for each in layers])
    return _decide(_Kind(tool.name, tool.group, tool.is_plugin), rules, role, in_group, team_shell)


class _Kind(NamedTuple):
    name: str
    group: str
    is_plugin: bool


class _Rules(NamedTuple):
    allow: tuple[str, ...]
    deny: tuple[str, ...]
    ask: tuple[str, ...]
    owner_only: tuple[str, ...]


@lru_cache(maxsize=4096)  # each step of a run asks about every tool
def _decide(tool: _Kind, layers: Sequence[_Rules], role: Role, in_group: bool, team_shell: bool) -> Verdict:
    if any(_covers(layer.deny, tool) for layer in layers):
        return Verdict("deny", "it is in tools.deny")
    if not all(_covers(layer.allow, tool) for layer in layers):
        return Verdict("deny", "it is not in tools.allow")
    is_shell = tool.name in _SHELL
    if (why := _why_owners(tool, layers)) and not (is_shell and team_shell and role != "guest"):
        if is_shell and role == "member":
            return Verdict("deny", f"{why}, and a member's commands need the sandbox, which is off")
        if role not in ADMINS:
            return Verdict("deny", f"{why}, and a {role} started this run")
        if in_group:
            return Verdict("ask", f"{why}, and other people write in this chat")
    if any(_covers(layer.ask, tool) for layer in layers):
        return Verdict("ask", "it is in tools.ask", may_be_waived=True)
    return Verdict("allow", "it is in tools.allow")


def has_team_shell(config: Config, agent: AgentSettings) -> bool:
    """Whether members, and so the owner and admins, may run the agent's commands without approval."""
    return bool(config.members) and agent.sandbox.mode != "off"


def _why_owners(tool: _Kind, layers: Sequence[_Rules]) -> str:
    if any(_covers(layer.owner_only, tool) for layer in layers):
        return "it is in tools.ownerOnly"
    # The lists may have been written before there was such a tool.
    is_opt_in = tool.is_plugin or tool.name in _OPT_IN
    if is_opt_in and not any(tool.name in map(str.lower, (*layer.allow, *layer.ask)) for layer in layers):
        what = "a plug-in's" if tool.is_plugin else "a tool"
        return f"it is {what} that tools.allow does not name, so it counts as ownerOnly"
    return ""


def allowing_all(layers: Sequence[ToolSettings]) -> list[ToolSettings]:
    """The layers for a tool that `allow` need not list. Every other rule still holds."""
    return [layer.model_copy(update={"allow": ("*",)}) for layer in layers]


def without_narrowing(layer: ToolSettings) -> ToolSettings:
    """What `subagents.grant` leaves of a parent's policy."""
    return ToolSettings(ask=layer.ask, owner_only=layer.owner_only)


def _covers(patterns: tuple[str, ...], tool: _Kind) -> bool:
    return any(
        fnmatchcase(f"group:{tool.group}" if pattern.startswith("group:") else tool.name.lower(), pattern)
        for pattern in map(str.lower, patterns)
    )
