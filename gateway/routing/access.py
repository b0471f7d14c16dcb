"""Who is let in, and as what."""

from dataclasses import dataclass
from typing import Literal

from channels.types import Author
from gateway.config import TERMINAL, WEB, ChannelSettings, Config
from gateway.routing.bindings import names_group
from gateway.routing.origin import Origin, Role, place_ids, platform_of
from gateway.routing.routes import Route


@dataclass(frozen=True)
class Grants:
    """What pairing and /allow have added to the file."""

    owners: frozenset[str] = frozenset()
    """Each is `<platform>:<user>`."""
    people: frozenset[tuple[str, str]] = frozenset()
    """Each is a channel's name and a user."""
    groups: frozenset[tuple[str, str]] = frozenset()
    """Each is a channel's name and a chat."""


@dataclass(frozen=True)
class Admission:
    verdict: Literal["allow", "pair", "refuse"]
    reason: str
    """Names the setting that decided."""
    group_not_listed: bool = False
    """Listing the group is all it would take to let this message in."""
    dms_are_off: bool = False


def role_of(config: Config, grants: Grants, origin: Origin) -> Role:
    if origin.channel in (TERMINAL, WEB):
        return "owner"
    if origin.author.is_bot:
        return "guest"
    platform = platform_of(config, origin.channel)
    person = f"{platform}:{origin.author.id}"
    if person in config.owner or person in grants.owners:
        return "owner"
    names = {person, *(f"{platform}:role:{role}" for role in origin.author.roles)}
    return "guest" if names.isdisjoint(config.admins) else "admin"


def admit(config: Config, grants: Grants, origin: Origin, role: Role, route: Route) -> Admission:
    if origin.channel in (TERMINAL, WEB):
        return Admission("allow", f"the {origin.channel} chat acts for the owner")
    channel = config.channels.get(origin.channel)
    if channel is None:
        return Admission("refuse", f"{origin.channel} is not in channels")
    for name in (*_names(origin.author), *place_ids(config, origin), origin.space):
        if name in channel.block_from:
            return Admission("refuse", f"{name} is in blockFrom")
    if origin.author.is_bot and set(route.allow_bots).isdisjoint(_names(origin.author)):
        return Admission("refuse", f"the bot {origin.author.id} is not in allowBots")
    if origin.kind == "direct":
        return _admit_person(channel, grants, origin, role)
    return _admit_group(config, channel, grants, origin)


def _names(author: Author) -> tuple[str, ...]:
    return (author.id, *author.aliases, *([f"team:{author.team}"] if author.team else []))


def _admit_person(channel: ChannelSettings, grants: Grants, origin: Origin, role: Role) -> Admission:
    if channel.dm_policy == "disabled":
        return Admission("refuse", "dmPolicy is disabled", dms_are_off=True)
    if role != "guest":
        return Admission("allow", "the sender is the owner" if role == "owner" else "the sender is in admins")
    if origin.author.is_bot:
        return Admission("allow", "the sender is in allowBots")
    if channel.dm_policy == "open":
        return Admission("allow", "dmPolicy is open")
    for name in _names(origin.author):
        if name in channel.allow_from:
            return Admission("allow", f"{name} is in allowFrom")
    if (origin.channel, origin.author.id) in grants.people:
        return Admission("allow", "the sender's pairing was accepted")
    reason = f"dmPolicy is {channel.dm_policy}, and {origin.author.id} is not in allowFrom"
    return Admission("pair" if channel.dm_policy == "pairing" else "refuse", reason)


def _admit_group(config: Config, channel: ChannelSettings, grants: Grants, origin: Origin) -> Admission:
    if channel.group_policy != "allowlist":
        verdict: Literal["allow", "refuse"] = "allow" if channel.group_policy == "open" else "refuse"
        return Admission(verdict, f"groupPolicy is {channel.group_policy}")
    for name in (*place_ids(config, origin), origin.space):
        if name in channel.groups:
            return Admission("allow", f"{name} is in groups")
    for index, binding in enumerate(config.bindings):
        if names_group(config, binding.match, origin):
            return Admission("allow", f"bindings[{index}] names the group")
    if any((origin.channel, chat) in grants.groups for chat in origin.chat_ids):
        return Admission("allow", "the group was opened with /allow")
    return Admission("refuse", f"groupPolicy is allowlist, and {origin.chat} is not in groups", group_not_listed=True)
