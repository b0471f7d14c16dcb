"""Finds settings that are valid but dangerous."""

import ipaddress
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from channels.checks import Check, Finding
from gateway.agent.policy import decide, without_narrowing
from gateway.config import AgentSettings, Binding, Config, Match, Peer, ToolSettings
from gateway.config.chats import EVERYBODY
from gateway.routing import Grants
from gateway.routing.bindings import names_place
from gateway.tools.registry import TOOLS, permitted_names


@dataclass(frozen=True)
class _Entrance:
    """A channel's direct chats or groups, where guests are let in."""

    channel: str
    kind: str
    is_open: bool

    def __str__(self) -> str:
        return f"channels.{self.channel}.{'dmPolicy' if self.kind == 'direct' else 'groupPolicy'}"


async def check(config: Config, grants: Grants) -> Check:
    entrances = list(_entrances(config, grants))
    found = [*_guests_tools(config, entrances), *_guests_budget(config, entrances), *_host(config)]
    if not (config.owner or grants.owners) and any(channel.enabled for channel in config.channels.values()):
        fix = "With Baton running, write to the bot and run `baton pair CODE --owner`. Or set owner."
        text = "There is no owner, so nobody in a chat can approve or is told of trouble."
        found.append(Finding("warning", text, fix))
    for finding in dict.fromkeys(found) or [Finding("ok", "No risky setting was found.")]:
        yield finding


def _entrances(config: Config, grants: Grants) -> Iterator[_Entrance]:
    for name, channel in config.channels.items():
        people = channel.allow_from or name in dict(grants.people)
        if channel.enabled and (channel.dm_policy == "open" or (people and channel.dm_policy != "disabled")):
            yield _Entrance(name, "direct", channel.dm_policy == "open")
        rules = [each for each in config.bindings if _fits(each.match, name, "group")]
        bound = any(names_place(each.match, channel.platform) for each in rules)
        lists = [channel.group_allow_from, *(each.group_allow_from or () for each in rules)]
        is_for_all = any(senders is None or EVERYBODY in senders for senders in lists)
        groups = channel.groups or bound or name in dict(grants.groups)
        if channel.enabled and (channel.group_policy == "open" or (groups and channel.group_policy != "disabled")):
            yield _Entrance(name, "group", channel.group_policy == "open" and is_for_all)


def _fits(match: Match, channel: str, kind: str) -> bool:
    wanted = "group" if match.guild_id or match.roles else (match.peer or Peer()).kind
    return match.channel in (None, channel) and wanted in (None, kind)


def _takes_everybody(match: Match) -> bool:
    return not (match.peer_id or match.thread or match.guild_id or match.team_id or match.roles)


def _guests_bindings(config: Config, entrance: _Entrance) -> list[Binding]:
    platform, trusted = config.channels[entrance.channel].type, (*config.owner, *config.admins)
    return [
        each
        for each in config.bindings
        if _fits(each.match, entrance.channel, entrance.kind)
        and not (each.match.peer and f"{platform}:{each.match.peer.id}" in trusted)
    ]


def _reachable_agents(config: Config, entrance: _Entrance) -> Iterator[tuple[AgentSettings, list[ToolSettings]]]:
    """Yield the agents that guests reach through an entrance, each with the tool settings that apply."""
    bindings = _guests_bindings(config, entrance)
    takes_all = any(_takes_everybody(each.match) for each in bindings)
    first = [config.agent_by_id[each.agent_id] for each in bindings] + ([] if takes_all else [config.default_agent])
    reached = [(agent, [agent.tools]) for agent in first]
    for agent, layers in reached:  # The list grows: a granted child keeps tools that its parent lacks.
        yield agent, layers
        if len(layers) <= agent.subagents.max_depth and _allowed(layers, entrance, "sessions_spawn", "agent_spawn"):
            for child in map(config.agent_by_id.__getitem__, agent.subagents.grant):
                reached.append((child, [*map(without_narrowing, layers), child.tools]))


def _allowed(layers: list[ToolSettings], entrance: _Entrance, *tools: str) -> bool:
    return any(decide(TOOLS[name], layers, "guest", entrance.kind == "group").action == "allow" for name in tools)


def _guests_tools(config: Config, entrances: list[_Entrance]) -> Iterator[Finding]:
    for entrance in entrances:
        # A guest works in a private folder unless the settings name the agent for them.
        spawned = {name for each in config.agents.list for name in each.subagents.allow_agents}
        named = {each.agent_id for each in _guests_bindings(config, entrance)} | (spawned - {config.default_agent.id})
        for agent, layers in _reachable_agents(config, entrance):
            if entrance.is_open and _allowed(layers, entrance, "exec"):
                where = " on the host" if agent.sandbox.mode == "off" else ""
                yield Finding(
                    "error" if where else "warning",
                    f"{entrance} is open, so anybody can run commands{where} through agent {agent.id}.",
                    "Add exec to the agent's tools.ownerOnly, or change the policy.",
                )
            shared = agent.id in named and agent.workspace and agent.sandbox.workspace_access != "none"
            if shared and _allowed(layers, entrance, "read", "grep", "write", "edit", "send_file", "exec"):
                yield Finding(
                    "warning",
                    f"Guests on {entrance.channel} reach {agent.workspace}, the shared workspace of agent {agent.id}.",
                    "Keep nothing private there, or bind guests to an agent without a workspace.",
                )


def _guests_budget(config: Config, entrances: list[_Entrance]) -> Iterator[Finding]:
    budget, opened = config.budget, ", ".join(str(entrance) for entrance in entrances if entrance.is_open)
    # Where anybody gets in, a limit for each guest limits nothing by itself.
    each_is_enough = budget.per_guest_usd_per_day is not None and (not opened or budget.usd_per_day is not None)
    if entrances and budget.guests_usd_per_day is None and not each_is_enough:
        who = f"Anybody gets in through {opened}" if opened else "Guests get in"
        yield Finding("warning", f"{who}, and there is no budget for guests as a whole.", "Set budget.guestsUsdPerDay.")


def _host(config: Config) -> Iterator[Finding]:
    for agent in config.agents.list:
        if agent.sandbox.mode == "off" and "exec" in permitted_names(agent.tools, "owner", False):
            text = f"The sandbox of agent {agent.id} is off, so its commands can do all that Baton's user can."
            yield Finding("warning", text, "Set sandbox.mode to auto.")
    if config.web.enabled and not _is_loopback(config.web.host):
        text = f"web.host is {config.web.host}, so other machines reach the dashboard, over plain HTTP."
        yield Finding("warning", text, "Use 127.0.0.1 behind a proxy with TLS. In a container, publish only to that.")
    if config.env_path.is_file() and config.env_path.stat().st_mode & 0o066:
        fix = f"chmod 600 {shlex.quote(str(config.env_path))}"
        yield Finding("warning", "Other users can read or change .env.", fix)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
