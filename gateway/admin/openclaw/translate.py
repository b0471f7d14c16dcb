"""Turns an OpenClaw installation into a plan, and reports whatever no step has read."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from gateway.admin.openclaw import connectors
from gateway.admin.openclaw.access import Access
from gateway.admin.openclaw.accounts import accounts
from gateway.admin.openclaw.bindings import bindings_for
from gateway.admin.openclaw.conversations import Conversations, conversations
from gateway.admin.openclaw.files import bring_files, memory_note
from gateway.admin.openclaw.jobs import Jobs
from gateway.admin.openclaw.models import Models
from gateway.admin.openclaw.owners import owner_and_admins
from gateway.admin.openclaw.plan import Data, Plan, fault_in, present
from gateway.admin.openclaw.roster import Agent, Roster
from gateway.admin.openclaw.source import Source
from gateway.admin.openclaw.tools import Policy
from gateway.config.agents import THINKING_LEVELS
from gateway.config.schema import Settings

_THINKING = {"minimal": "low", "xhigh": "high", "max": "high", "ultra": "high"}
_REASONS = {
    **dict.fromkeys(("meta", "wizard", "update", "$schema", "auth"), "it is OpenClaw's own bookkeeping"),
    **dict.fromkeys(("gateway", "discovery", "ui"), "Baton has its own server, under `web`"),
    "hooks": "Baton's webhooks have other addresses and secrets. Write them under `hooks`",
    "plugins": "OpenClaw's plug-ins don't run in Baton",
    "skills": "Baton's skills have no settings, and OpenClaw's built-in ones stay behind",
    "session": "Baton keeps each person's conversation apart, and resets one only on /new",
    "commands": "Baton's chat commands go by role",
    "accessGroups": "no list that was brought uses it",
    "secrets": "Baton's secrets are in .env",
    "elevated": "no command leaves Baton's sandbox",
    "sandbox": "Baton has its own sandbox, which is always on",
    "systemPrompt": "Baton's instructions are per agent. Give that chat an agent of its own",
    "allowBots": "Baton's allowBots takes each bot's id, so no bot gets in until you add one",
    "mentionPatterns": "in Baton, only a real mention or a reply addresses the bot",
    "shellEnv": "the import runs no shell",
}
"""Why a key is not brought, by any part of its name."""
_OTHER_STORES = {
    "extensions": _REASONS["plugins"],
    "hooks": "OpenClaw's hook scripts don't run in Baton",
    "media": "attachments of old messages stay behind",
    "browser": "Baton's browser keeps no logins",
    "devices": "Baton has no paired devices",
    "memory": "it is a search index, and Baton builds its own",
    "credentials/oauth.json": "an OAuth login can't be brought; use an API key",
}


def translate(source: Source, plan: Plan, owner: Sequence[str]) -> Conversations:
    """Fill in the plan. `owner` are ids from the command line."""
    roster, settings, report = Roster(source), plan.settings, plan.report
    plan.sources = [source.root, *(agent.workspace.resolve() for agent in roster.agents.values())]
    if zone := roster.defaults.text("userTimezone"):
        if fault := fault_in(Settings, {"timezone": zone}):
            roster.defaults.leave(fault, "userTimezone")
        else:
            settings["timezone"] = zone
    bots = _bots(source, roster, plan)
    settings["owner"], settings["admins"] = owner_and_admins(source, bots, owner)
    settings["channels"] = {bot.account.name: bot.settings() for bot in bots}
    for name, channel in settings["channels"].items():
        people, groups = (", ".join(channel.get(key, ["none"])) for key in ("allow_from", "groups"))
        policies = f"dmPolicy {channel['dm_policy']}, groupPolicy {channel['group_policy']}"
        report.bring(f"channel {name}: {policies}; people: {people}; groups: {groups}")
    if settings["owner"]:
        report.bring(f"owner: {', '.join(settings['owner'])}")
    models, servers = Models(source, roster, plan), connectors.mcp_servers(source, plan)
    rules = {id: Policy(source, agent, models.written(agent), list(servers)) for id, agent in roster.agents.items()}
    agents = []
    for agent in roster.agents.values():
        own = _agent(agent, roster, plan) | models.settings(agent)
        report.bring(f"agent {agent.name}: {', then '.join([own.get('model', 'no model'), *own.get('fallbacks', ())])}")
        own |= bring_files(source, agent, plan) | rules[agent.id].settings(is_only_agent=len(rules) == 1)
        agents.append(present(own | {"mcp": list(servers) or None}))
    settings |= {"models": models.aliases, "agents": {"list": agents}}
    settings["bindings"] = [binding for bot in bots for binding in bot.bindings]
    settings["cron"] = Jobs(source, roster, bots, rules, plan).settings()
    settings |= {"mcp_servers": servers, "tools": connectors.web_search(source, plan)}
    plan.settings = {name: value for name, value in settings.items() if value}
    report.change("commands", "they run in Baton's sandbox, which has no network unless `sandbox.network` allows it")
    report.change("exec, browser, message, cron and MCP tools", "they are in tools.ownerOnly, so guests lack them")
    found = conversations(source, roster, bots, plan)
    _report_the_rest(source, roster)
    return found


def _bots(source: Source, roster: Roster, plan: Plan) -> list[Access]:
    written = source.config.items("bindings")
    bots = [Access(account, bindings_for(account, written, roster), roster) for account in accounts(source, plan)]
    used = {binding.keys for bot in bots for binding in bot.used}
    for binding in written:
        match, agent = binding.section("match"), binding.text("agentId")
        place = " ".join(filter(None, [match.text("channel"), match.section("peer").text("id"), match.text("guildId")]))
        if binding.keys in used:
            plan.report.bring(f"binding of {place} to {agent}")
        elif roster.get(agent) is None or binding.text("type") not in ("", "route"):
            binding.leave(f"{agent} is no agent that Baton can run, so {place} stays closed")
        else:
            binding.leave(f"it won no open chat ({place}, for {agent}), and in Baton a binding would open one")
    return bots


def _agent(agent: Agent, roster: Roster, plan: Plan) -> Data:
    own, identity = agent.own, agent.own.section("identity")
    if agent.name != agent.id:
        plan.report.change(f"agent {agent.id}", f"Baton can't use that id, so it is {agent.name}")
    level = _THINKING.get(written := own.text("thinkingDefault"), written)
    if written and level != written:
        plan.report.change(own.holder("thinkingDefault").name("thinkingDefault"), f"Baton's nearest level is {level}")
    elif written and level not in THINKING_LEVELS:
        own.leave("Baton has no such level, so the provider chooses", "thinkingDefault")
    children = own.section("subagents").over(roster.defaults.section("subagents"))
    named = children.texts("allowAgents") or []
    spawnable = ["*"] if "*" in named else [each.name for each in map(roster.get, named) if each]
    counts = {"max_depth": children.number("maxSpawnDepth"), "max_children": children.number("maxChildrenPerAgent")}
    seconds = own.number("timeoutSeconds") or 0
    about = [f"Your {key} is {text}." for key in ("name", "theme", "emoji") if (text := identity.text(key))]
    about += memory_note(agent, plan)
    return {
        "id": agent.name,
        "default": (agent is roster.default and len(roster.agents) > 1) or None,
        "description": own.text("description") or own.text("name") or None,
        "instructions": " ".join(about) or None,
        "thinking": level if level in THINKING_LEVELS else None,
        "limits": {"run_timeout_seconds": seconds} if seconds > 0 else None,
        "subagents": {"allow_agents": spawnable or [agent.name]} | {name: int(n) for name, n in counts.items() if n},
    }


def _report_the_rest(source: Source, roster: Roster) -> None:
    report, unread = source.report, defaultdict(list)
    for keys in source.config.unread():
        if keys == ("env",):  # its variables are reported by name
            source.config.section("env").leave(_REASONS["shellEnv"], "shellEnv")
        else:
            why = next((_REASONS[key] for key in reversed(keys) if key in _REASONS), "Baton has no such setting")
            unread[".".join((*keys[:-1], "")), why].append(keys[-1])
    for (parent, why), names in unread.items():
        report.leave(", ".join(parent + name for name in names), why)
    if unused := [name for name in source.own_variables if name not in source.used_variables]:
        why = "no setting that was brought uses them. A command gets only those in `sandbox.env`"
        report.leave(f"variables {', '.join(unused)}", why)
    for name, why in _OTHER_STORES.items():
        if (source.root / name).exists():
            report.leave(str(source.root / name), why)
    for folder in sorted(filter(Path.is_dir, source.root.glob("agents/*"))):
        if folder.name not in roster.agents:
            report.leave(str(folder), "the config has no such agent")
    files = [source.json(path).get("requests") for path in source.root.glob("credentials/*-pairing.json")]
    if source.state("channel_pairing_requests") or any(files):
        report.leave("waiting pairing requests", "they let nobody in. Those people get a new code when they write")
