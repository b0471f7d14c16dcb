"""Settings that are valid but dangerous."""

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
class _Door:
    """A way in for guests."""

    channel: str
    kind: str
    is_open: bool

    def __str__(self) -> str:
        return f"channels.{self.channel}.{'dmPolicy' if self.kind == 'direct' else 'groupPolicy'}"


async def check(config: Config, grants: Grants) -> Check:
    doors = list(_doors(config, grants))
    found = [*_guests_tools(config, doors), *_guests_budget(config, doors), *_host(config)]
    if not (config.owner or grants.owners) and any(channel.enabled for channel in config.channels.values()):
        fix = "With Baton running, write to the bot and run `baton pair CODE --owner`. Or set owner."
        found.append(
            Finding("warning", "There is no owner, so nobody in a chat can approve or is told of trouble.", fix)
        )
    for finding in dict.fromkeys(found) or [Finding("ok", "No risky setting was found.")]:
        yield finding


def _doors(config: Config, grants: Grants) -> Iterator[_Door]:
    for name, channel in config.channels.items():
        people = channel.allow_from or name in dict(grants.people)
        if channel.enabled and (channel.dm_policy == "open" or (people and channel.dm_policy != "disabled")):
            yield _Door(name, "direct", channel.dm_policy == "open")
        rules = [each for each in config.bindings if _fits(each.match, name, "group")]
        bound = any(names_place(each.match, channel.platform) for each in rules)
        lists = [channel.group_allow_from, *(each.group_allow_from or () for each in rules)]
        is_for_all = any(senders is None or EVERYBODY in senders for senders in lists)
        groups = channel.groups or bound or name in dict(grants.groups)
        if channel.enabled and (channel.group_policy == "open" or (groups and channel.group_policy != "disabled")):
            yield _Door(name, "group", channel.group_policy == "open" and is_for_all)


def _fits(match: Match, channel: str, kind: str) -> bool:
    wanted = "group" if match.guild_id or match.roles else (match.peer or Peer()).kind
    return match.channel in (None, channel) and wanted in (None, kind)


def _is_for_one_place(match: Match) -> bool:
    return bool((match.peer and match.peer.id) or match.thread or match.guild_id or match.team_id)


def _guests_bindings(config: Config, door: _Door) -> list[Binding]:
    platform, trusted = config.channels[door.channel].type, (*config.owner, *config.admins)
    return [
        each
        for each in config.bindings
        if _fits(each.match, door.channel, door.kind)
        and not (each.match.peer and f"{platform}:{each.match.peer.id}" in trusted)
    ]


def _behind(config: Config, door: _Door) -> Iterator[tuple[AgentSettings, list[ToolSettings]]]:
    """The agents that a door leads to, each with the tool settings that hold there."""
    bindings = _guests_bindings(config, door)
    takes_all = any(not (_is_for_one_place(each.match) or each.match.roles) for each in bindings)
    first = [config.agent_by_id[each.agent_id] for each in bindings] + ([] if takes_all else [config.default_agent])
    reached = [(agent, [agent.tools]) for agent in first]
    for agent, layers in reached:  # It grows: a granted child keeps tools that its parent lacks.
        yield agent, layers
        if len(layers) <= agent.subagents.max_depth and _allowed(layers, door, "sessions_spawn", "agent_spawn"):
            for child in map(config.agent_by_id.__getitem__, agent.subagents.grant):
                reached.append((child, [*map(without_narrowing, layers), child.tools]))


def _allowed(layers: list[ToolSettings], door: _Door, *tools: str) -> bool:
    return any(decide(TOOLS[name], layers, "guest", door.kind == "group").action == "allow" for name in tools)


def _guests_tools(config: Config, doors: list[_Door]) -> Iterator[Finding]:
    for door in doors:
        # A guest works in a private folder unless the settings name the agent for them.
        spawned = {name for each in config.agents.list for name in each.subagents.allow_agents}
        named = {each.agent_id for each in _guests_bindings(config, door)} | (spawned - {config.default_agent.id})
        for agent, layers in _behind(config, door):
            if door.is_open and _allowed(layers, door, "exec"):
                bare = agent.sandbox.mode == "off"
                yield Finding(
                    "error" if bare else "warning",
                    f"{door} is open, so anybody can run commands{' on the host' * bare} through agent {agent.id}.",
                    "Add exec to the agent's tools.ownerOnly, or change the policy.",
                )
            shared = agent.id in named and agent.workspace and agent.sandbox.workspace_access != "none"
            if shared and _allowed(layers, door, "read", "grep", "write", "edit", "send_file", "exec"):
                yield Finding(
                    "warning",
                    f"Guests on {door.channel} reach {agent.workspace}, the shared workspace of agent {agent.id}.",
                    "Keep nothing private there, or bind guests to an agent without a workspace.",
                )


def _guests_budget(config: Config, doors: list[_Door]) -> Iterator[Finding]:
    budget, opened = config.budget, ", ".join(str(door) for door in doors if door.is_open)
    # Where anybody gets in, a limit for each guest limits nothing by itself.
    each_is_enough = budget.per_guest_usd_per_day is not None and (not opened or budget.usd_per_day is not None)
    if doors and budget.guests_usd_per_day is None and not each_is_enough:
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
