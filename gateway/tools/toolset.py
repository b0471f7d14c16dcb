"""Decides which tools a run has, and which of their schemas its model is shown."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gateway.agent.models.entries import ToolSchema
from gateway.agent.policy import Verdict, allowing_all, decide, has_team_shell
from gateway.agent.tool import Tool
from gateway.backends.connectors.server import Connectors, Server
from gateway.backends.connectors.tools import safe_names
from gateway.backends.workspace.changes import saved_skills
from gateway.config import API, AgentSettings, Config, ToolSettings
from gateway.routing import Role
from gateway.sessions.runs.resources import Resources
from gateway.sessions.runs.run_context import RunContext
from gateway.store.tables import CHAT_KINDS
from gateway.tools import browser
from gateway.tools.connectors import RESOURCE, resource_tool
from gateway.tools.registry import TOOLS
from gateway.tools.tool_search import MAX_OFFERED, search_tool

_SEARCH = "tool_search"
_SPAWNING = "sessions_spawn agent_spawn session_manage agents_list"


@dataclass
class Toolset:
    layers: Callable[[], Sequence[ToolSettings]]
    """Returns the policy's layers. It is called for every tool call, so that a change of the config holds at once."""
    role: Role
    in_group: bool
    withheld: Mapping[str, str] = field(default_factory=dict)
    """The reason, by tool, for hiding those that could only refuse and whose schemas would cost tokens."""
    team_shell: Callable[[], bool] = lambda: False
    tools: dict[str, Tool] = field(default_factory=lambda: dict(TOOLS))
    servers: dict[str, Server] = field(default_factory=dict)

    def verdict(self, tool: Tool) -> Verdict:
        return self._verdict(tool, self.role, self.layers(), self.team_shell())

    def _verdict(self, tool: Tool, role: Role, layers: Sequence[ToolSettings], team_shell: bool) -> Verdict:
        if reason := self.withheld.get(tool.name):
            return Verdict("deny", reason)
        if tool.name == _SEARCH:  # it finds only what is permitted
            return Verdict("allow", "there are many connector tools")
        if tool.name == "skill":  # to give an agent skills is to let it read them
            layers = allowing_all(layers)
        return decide(tool, layers, role, self.in_group, team_shell)

    @property
    def _shown_role(self) -> Role:
        # A group's members share one prompt cache, so all of them are offered what the owner is.
        return "owner" if self.in_group else self.role

    def _shown(self, tools: Iterable[Tool]) -> list[Tool]:
        terms = self._shown_role, self.layers(), self.team_shell()
        return [tool for tool in tools if self._verdict(tool, *terms).action != "deny"]

    def add_servers(self, servers: Sequence[Server]) -> None:
        self.servers = {server.name: server for server in servers}
        tools = [tool for server in servers for tool in server.tools]
        self.tools |= {tool.name: tool for tool in tools}
        if len(shown := self._shown(tools)) > MAX_OFFERED:
            self.tools[_SEARCH] = search_tool(shown)
        with_resources = [server for server in servers if server.has_resources]
        if listed := [server for server in with_resources if self._is_open(server, RESOURCE)]:
            self.tools[RESOURCE] = resource_tool(with_resources, listed, lambda each: self.verdict_on(each, RESOURCE))

    def verdict_on(self, server: Server, name: str, role: Role | None = None) -> Verdict:
        """Decide on a server's prompt or its resources, as on a tool of that server and name that `allow` covers."""
        role, layers = role or self.role, self.layers()
        as_tool = replace(TOOLS["skill"], name=safe_names(server.prefix, [name])[name], group="mcp")
        verdict = decide(as_tool, allowing_all(layers), role, self.in_group)
        if verdict.action == "deny" or role in ("owner", "admin"):
            return verdict
        # Rules that name a server's tools one by one must not leave the rest of it open to guests.
        on_tools = [decide(tool, layers, role, self.in_group) for tool in server.tools or [as_tool]]
        return on_tools[0] if all(each.action == "deny" for each in on_tools) else verdict

    def _is_open(self, server: Server, name: str) -> bool:
        return self.verdict_on(server, name, self._shown_role).action != "deny"

    def instructions(self) -> list[str]:
        """The instructions of the servers of which the model is offered something, for its system prompt."""
        reads = RESOURCE in self.tools and self._shown([self.tools[RESOURCE]])

        def is_offered(server: Server) -> bool:
            has_more = (reads and server.has_resources) or not server.tools
            return bool(self._shown(server.tools) or (has_more and self._is_open(server, RESOURCE)))

        return [
            f"## From the MCP server {server.name}, on its own use ({server.prefix}*)\n{server.instructions}"
            for server in self.servers.values()
            if server.instructions and is_offered(server)
        ]

    def schemas(self, loaded: Collection[str] = ()) -> tuple[ToolSchema, ...]:
        def is_on_demand(tool: Tool) -> bool:
            return _SEARCH in self.tools and tool.group == "mcp" and tool.name not in (_SEARCH, RESOURCE, *loaded)

        return tuple(tool.schema for tool in self._shown(self.tools.values()) if not is_on_demand(tool))


def _by_name(*cases: tuple[str, bool, str]) -> dict[str, str]:
    return {name: reason for names, holds, reason in cases if holds for name in names.split()}


def not_set_up(config: Config, agent: AgentSettings) -> dict[str, str]:
    """Return the reason, by tool, why the config leaves some tools unusable."""
    return _by_name(
        (_SPAWNING, not agent.subagents.allow_agents, "subagents.allowAgents is empty"),
        ("message", not config.channels, "there are no channels"),
        ("pull_request", not config.github.token, "github.token is not set"),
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
        ("pull_request", not caller.folders.repository, "it needs `checkout: worktree`"),
        ("cron", session.audience.startswith(("hook:", "api:")), "jobs belong to a chat"),
        ("send_file", caller.run.channel == API, "files can't be sent here"),
    )
    if saved_skills(caller.home):
        withheld.pop("skill", None)
    return Toolset(
        lambda: caller.layers,
        caller.run.role,
        caller.run.among_others,
        withheld,
        lambda: has_team_shell(caller.config, caller.agent),
    )


async def all_tools(caller: RunContext, resources: Resources) -> Toolset:
    toolset = own_tools(caller)
    if caller.agent.mcp:
        toolset.add_servers(await resources.get(Connectors).servers_for(caller.agent))
    return toolset
