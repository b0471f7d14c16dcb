"""Decides which tools a run has, and which of their schemas its model is shown."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gateway.agent.models.entries import ToolSchema
from gateway.agent.policy import Verdict, decide
from gateway.agent.tool import Tool
from gateway.backends.connectors import Connectors
from gateway.config import API, WEB, AgentSettings, Config, ToolSettings
from gateway.routing import Role
from gateway.sessions.runs.resources import Resources
from gateway.sessions.runs.run_context import RunContext
from gateway.store.tables import CHAT_KINDS
from gateway.tools import browser
from gateway.tools.registry import TOOLS
from gateway.tools.tool_search import MAX_OFFERED, search_tool

_SEARCH = "tool_search"
_SPAWNING = "sessions_spawn agent_spawn session_manage agents_list"


@dataclass
class Toolset:
    """The tools of one run, with the policy's verdict on each."""

    layers: Callable[[], Sequence[ToolSettings]]
    """Returns the policy's layers. It is called for every tool call, so that a change of the config holds at once."""
    role: Role
    in_group: bool
    withheld: Mapping[str, str] = field(default_factory=dict)
    """The reason, by tool, for hiding those that could only refuse and whose schemas would cost tokens."""
    tools: dict[str, Tool] = field(default_factory=lambda: dict(TOOLS))

    def verdict(self, tool: Tool) -> Verdict:
        return self._verdict(tool, self.role, self.layers())

    def _verdict(self, tool: Tool, role: Role, layers: Sequence[ToolSettings]) -> Verdict:
        if reason := self.withheld.get(tool.name):
            return Verdict("deny", reason)
        if tool.name == _SEARCH:  # it finds only what is permitted
            return Verdict("allow", "there are many connector tools")
        if tool.name == "skill":  # to give an agent skills is to let it read them
            layers = [layer.model_copy(update={"allow": ("*",)}) for layer in layers]
        return decide(tool, layers, role, self.in_group)

    def _shown(self, tools: Iterable[Tool]) -> list[Tool]:
        # A group's members share one prompt cache, so all of them are offered what the owner is.
        role: Role = "owner" if self.in_group else self.role
        layers = self.layers()
        return [tool for tool in tools if self._verdict(tool, role, layers).action != "deny"]

    def add_connectors(self, tools: Sequence[Tool]) -> None:
        self.tools |= {tool.name: tool for tool in tools}
        if len(shown := self._shown(tools)) > MAX_OFFERED:
            self.tools[_SEARCH] = search_tool(shown)

    def schemas(self, loaded: Collection[str] = ()) -> tuple[ToolSchema, ...]:
        def is_on_demand(tool: Tool) -> bool:
            return _SEARCH in self.tools and tool.group == "mcp" and tool.name not in (_SEARCH, *loaded)

        return tuple(tool.schema for tool in self._shown(self.tools.values()) if not is_on_demand(tool))


def _by_name(*cases: tuple[str, bool, str]) -> dict[str, str]:
    return {name: reason for names, holds, reason in cases if holds for name in names.split()}


def not_set_up(config: Config, agent: AgentSettings) -> dict[str, str]:
    """Return the reason, by tool, why the config leaves some tools unusable."""
    return _by_name(
        (_SPAWNING, not agent.subagents.allow_agents, "subagents.allowAgents is empty"),
        ("skill", not agent.skills, "this agent has no skills"),
        ("web_search", not config.tools.web_search.provider, "tools.webSearch has no provider"),
        ("browser", not browser.is_installed(), "Baton's browser extra is not installed"),
    )


def own_tools(caller: RunContext) -> Toolset:
    """Build the run's toolset without the MCP servers' tools."""
    session = caller.session
    withheld = not_set_up(caller.config, caller.agent) | _by_name(
        (_SPAWNING, session.depth >= caller.depth_limit, "this session is at subagents.maxDepth"),
        ("pin", session.kind not in CHAT_KINDS, "rules are pinned in a chat"),
        ("cron", session.audience.startswith(("hook:", "api:")), "jobs belong to a chat"),
        ("send_file", caller.run.channel in (WEB, API), "files can't be sent here"),
    )
    return Toolset(lambda: caller.layers, caller.run.role, caller.run.among_others, withheld)


async def all_tools(caller: RunContext, resources: Resources) -> Toolset:
    toolset = own_tools(caller)
    if caller.agent.mcp:
        toolset.add_connectors(await resources.get(Connectors).tools_for(caller.agent))
    return toolset
