"""Translates tool policies. OpenClaw's rules all hold at once, so denies are joined and allows intersected."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from gateway.admin.openclaw.plan import Data, present
from gateway.admin.openclaw.roster import Agent
from gateway.admin.openclaw.section import Section
from gateway.admin.openclaw.source import Source, object_in
from gateway.config import ToolSettings

_FS, _RUNTIME = ("read", "ls", "write", "edit", "apply_patch"), ("exec", "process")
_TALK = ("sessions_list", "sessions_history", "sessions_send", "session_status")
_GROUPS = {
    "group:fs": _FS,
    "group:runtime": _RUNTIME,
    "group:sessions": (*_TALK, "sessions_spawn", "subagents"),
    "group:memory": ("memory_search", "memory_get"),
    "group:web": ("web_search", "web_fetch"),
    "group:ui": ("browser",),
    "group:automation": ("cron",),
    "group:messaging": ("message",),
    "group:agents": ("agents_list",),
}
_GROUPS["group:openclaw"] = tuple(name for each in _GROUPS.values() for name in each if name not in _FS + _RUNTIME)
_SYNONYMS = _GROUPS | {"bash": ("exec",), "apply-patch": ("apply_patch",), "automations": ("cron",)}
_SYNONYMS |= dict.fromkeys(("bundle-mcp", "group:plugins"), ("*__*",))
_PROFILES = {
    "minimal": ("session_status",),
    "messaging": ("message", *_TALK, "bundle-mcp"),
    "coding": ("group:fs", "group:runtime", "group:web", "group:sessions", "group:memory", "cron", "bundle-mcp"),
    "full": ("*",),
}
_MCP_TOOL = r"[a-z0-9_-]+__[a-z0-9_*-]+"
_IN_SANDBOX = ("group:fs", "group:runtime", "group:sessions")
_COUNTERPARTS = {
    **{name: (name,) for name in ("write", *_RUNTIME, *_GROUPS["group:web"], "browser", "cron", "message", *_TALK)},
    **dict.fromkeys(("read", "grep", "send_file"), ("read",)),
    "list": ("read", "ls"),
    "edit": ("edit", "apply_patch"),
    "memory_search": ("memory_search", "memory_get"),
    **dict.fromkeys(("memory_write", "pin"), ("write",)),  # OpenClaw's agents write their memory as files
    **dict.fromkeys(("sessions_spawn", "agent_spawn", "handoff"), ("sessions_spawn",)),
    "session_manage": ("subagents", "sessions_spawn"),
    "agents_list": ("agents_list",),
}
"""For each of Baton's tools, those of OpenClaw that do its work. Allowing one allows it, and denying one denies it."""
_SWITCHES = {
    ("tools", "web", "search"): "web_search",
    ("tools", "web", "fetch"): "web_fetch",
    ("browser",): "browser",
    ("cron",): "cron",
}
"""Sections whose `enabled: false` takes a tool away."""
_HOST_LISTS = ("hostnameAllowlist", "blockedHostnames")
_MESSAGE_IS_DENIED = "Baton can't limit the message tool in this way, so it is denied"


@dataclass(frozen=True)
class Layer:
    allow: Sequence[str] = ("*",)
    deny: Sequence[str] = ()

    def denies(self, tool: str) -> bool:
        return _covers(self.deny, tool) or (tool == "memory_write" and _covers(self.deny, "memory_search"))

    def allows(self, tool: str) -> bool:
        return _covers(self.allow, tool) and not self.denies(tool)


def _expanded(patterns: Sequence[str]) -> list[str]:
    return [name for each in patterns for name in _SYNONYMS.get(each.strip().lower(), (each.strip().lower(),))]


def _covers(patterns: Sequence[str], tool: str) -> bool:
    return any(fnmatchcase(name, each) for each in _expanded(patterns) for name in _COUNTERPARTS.get(tool, (tool,)))


def _lists(rules: Section, usual: Sequence[str] = ("*",)) -> Layer:
    """A section's `allow` and `deny` lists. In OpenClaw, an empty `allow` limits nothing."""
    return Layer([*(rules.texts("allow") or usual), *(rules.texts("alsoAllow") or ())], rules.texts("deny") or ())


def _profile(rules: Section) -> Layer:
    return Layer([*_PROFILES.get(rules.text("profile") or "full", ()), *(rules.texts("alsoAllow") or ())])


class Policy:
    """All the rules that hold for one agent."""

    def __init__(self, source: Source, agent: Agent, models: Sequence[str], servers: Sequence[str]) -> None:
        self._source, self._agent, self._servers = source, agent, servers
        self._top, self._own = source.config.section("tools"), agent.own.section("tools")
        self._sandbox = agent.own.section("sandbox").over(source.config.section("agents", "defaults", "sandbox"))
        self._mode = self._sandbox.text("mode") or "off"
        self._exec = self._exec_rules()
        self._layers = [*self._general(models), *self._particular(), Layer(deny=list(self._switched_off()))]
        rules = self._own.section("sandbox", "tools").over(self._top.section("sandbox", "tools"))
        self._sandboxed = Layer() if self._mode == "off" else _lists(rules, _IN_SANDBOX)
        if self._mode not in ("off", "non-main"):
            self._layers.append(self._sandboxed)

    @property
    def allowed(self) -> list[str]:
        """Baton's tools and the MCP servers' patterns that every layer allows."""
        named = (each for layer in self._layers for each in _expanded(layer.allow) if re.fullmatch(_MCP_TOOL, each))
        candidates = dict.fromkeys([*_COUNTERPARTS, *(f"{server}__*" for server in self._servers), *named])
        return [tool for tool in candidates if all(layer.allows(tool) for layer in self._layers)]

    def settings(self, *, is_only_agent: bool) -> Data:
        report, what = self._source.report, f"agent {self._agent.id}"
        written = [each for layer in self._layers for each in _expanded([*layer.allow, *layer.deny])]
        known = [name for names in _COUNTERPARTS.values() for name in names]
        if unknown := [each for each in written if each not in known and "*" not in each and "__" not in each]:
            report.leave(f"{what}, rules for {', '.join(dict.fromkeys(unknown))}", "Baton has no such tools")
        deny = [tool for tool in _COUNTERPARTS if any(layer.denies(tool) for layer in self._layers)]
        for pattern in (each for layer in self._layers for each in _expanded(layer.deny)):
            if "__" in pattern or "*" in pattern:  # the two products replace odd characters differently
                deny.append(re.sub(r"[^\w*]", "?", pattern, flags=re.ASCII))
        is_limited = any("*" not in _expanded(layer.allow) for layer in self._layers)
        # OpenClaw keeps its scheduler for the owner, and with `non-main` whatever its sandbox lacks.
        owners = ["cron", *(tool for tool in self.allowed if not self._sandboxed.allows(tool))]
        asks = self._exec & {"ask", "auto", "allowlist", "on-miss", "always"}
        if asks and "exec" in self.allowed:
            report.change(f"{what}, exec", "each command needs approval, as lists of safe programs can't be brought")
        tools = {
            "allow": self.allowed if is_limited else None,
            "deny": list(dict.fromkeys(deny)) or None,
            "ask": ["exec"] if asks else None,
            "owner_only": list(dict.fromkeys([*ToolSettings().owner_only, *owners])),
        }
        access = "rw" if self._mode == "off" else self._sandbox.text("workspaceAccess")
        access = access if access in ("rw", "ro") else "none"
        if access != "rw":
            report.change(f"{what}, sandbox", f"workspaceAccess is {access} in all its sessions, as in its sandbox")
        if not (sees_more := self._sees_owners_sessions(is_only_agent)):
            report.change("session tools", "with sessionToolsVisibility spawned, they see a session and its children")
        sandbox = {
            "workspace_access": None if access == "rw" else access,
            "session_tools_visibility": None if sees_more else "spawned",
        }
        return present({"tools": present(tools), "sandbox": present(sandbox)})

    def _sees_owners_sessions(self, is_only_agent: bool) -> bool:
        """Whether Baton's default visibility is no wider. It includes the owner's sessions with other agents."""
        visibility, between = self._top.section("sessions").text("visibility"), self._top.section("agentToAgent")
        if visibility not in ("agent", "all") or self._mode not in ("off", "non-main"):
            return False
        is_open = between.flag("enabled") is True and "*" in (between.texts("allow") or "*")
        return is_only_agent or (visibility == "all" and is_open)

    def _general(self, models: Sequence[str]) -> Iterator[Layer]:
        yield _profile(self._own.over(self._top))
        for rules in (self._top, self._own):
            yield _lists(rules)
            for name, narrower in rules.section("byProvider").entries().items():
                if any(name.lower() in (model.lower(), model.lower().partition("/")[0]) for model in models):
                    yield from (_profile(narrower), _lists(narrower))

    def _particular(self) -> Iterator[Layer]:
        """The rules for one chat or sender. Baton's are per agent, so they come to hold everywhere."""
        chats = self._agent.chat_rules
        by_sender = (each.section("toolsBySender").entries().values() for each in (self._top, self._own, *chats))
        for rules in filter(None, [*(chat.section("tools") for chat in chats), *(r for e in by_sender for r in e)]):
            if (layer := _lists(rules)).deny or "*" not in layer.allow:
                why = f"Baton's tool rules are per agent, so this holds wherever {self._agent.name} answers"
                self._source.report.change(rules.name(), why)
                yield layer

    def _switched_off(self) -> Iterator[str]:
        config = self._source.config
        yield from (tool for keys, tool in _SWITCHES.items() if config.section(*keys).flag("enabled") is False)
        for keys, tool in _SWITCHES.items():
            if any(map((hosts := config.section(*keys, "ssrfPolicy")).peek, _HOST_LISTS)):
                hosts.leave(f"Baton has no list of public hosts for {tool}, so it is denied")
                yield tool
        search = self._agent.own.section("memory", "search").over(config.section("memory", "search"))
        if False in (search.flag("enabled"), self._agent.own.section("memorySearch").flag("enabled")):
            yield "memory_search"
        if self._exec - {"", "full", "off", "ask", "auto", "allowlist", "on-miss", "always"}:
            yield from _RUNTIME
        if self._top.section("sessions").peek("visibility") == "self":
            self._top.section("sessions").leave("Baton's tools see children too, so they are denied", "visibility")
            yield from ("sessions_list", "sessions_history", "sessions_send")
        for rules in (self._top, self._own):
            if children := rules.section("subagents", "tools"):
                children.leave("Baton has no tool rules for children alone, so spawning is denied")
                yield "sessions_spawn"
        for rules in (self._top.section("message"), self._own.section("message")):
            crossing = rules.section("crossContext").peek("allowWithinProvider")
            if False in (crossing, rules.peek("allowCrossContextSend")) or rules.peek("actions"):
                rules.leave(_MESSAGE_IS_DENIED)
                yield "message"
        for actions in (chat.section("actions") for chat in self._agent.chat_rules):
            if False in (actions.peek("messages"), actions.peek("sendMessage")):
                actions.leave(_MESSAGE_IS_DENIED)
                yield "message"

    def _exec_rules(self) -> set[str]:
        """Every mode that is set for commands, in the config or in the host's approvals."""
        stored = [object_in(row["raw_json"]) for row in self._source.state("exec_approvals_config") or ()]
        path = self._source.root / "exec-approvals.json"
        host = Section(stored[0] if stored else self._source.json(path), self._source.report, keys=(path.name,))
        everybody = host.section("agents", "*").over(host.section("defaults"))
        scopes = [self._own.section("exec").over(self._top.section("exec"))]
        scopes.append(host.section("agents", self._agent.id).over(everybody))
        modes = {scope.text(key) for scope in scopes for key in ("mode", "security", "ask")}
        return modes | {"ask"} if path.exists() and not host else modes
