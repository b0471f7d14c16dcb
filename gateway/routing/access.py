"""Decides who is let in, and in which role."""

from dataclasses import dataclass
from typing import Literal

from gateway.config import TERMINAL, WEB, ChannelSettings, Config
from gateway.config.chats import EVERYBODY
from gateway.routing.bindings import group_senders, mismatch, names_place
from gateway.routing.origin import ADMINS, Origin, Role, place_ids, platform_of
from gateway.routing.routes import Route


@dataclass(frozen=True)
class Grants:
    """The access that pairing, /allow and /block have added to the settings."""

    owners: frozenset[str] = frozenset()
    """Each is `<platform>:<user>`."""
    people: frozenset[tuple[str, str]] = frozenset()
    """Each is a channel's name and a user."""
    groups: frozenset[tuple[str, str]] = frozenset()
    """Each is a channel's name and a chat."""
    blocked: frozenset[tuple[str, str]] = frozenset()
    """Each is a channel's or a platform's name, and any id that `blockFrom` takes."""


@dataclass(frozen=True)
class Admission:
    verdict: Literal["allow", "pair", "refuse"]
    reason: str
    """Why, naming the setting that decided."""
    group_not_listed: bool = False
    """Listing the group is all it would take to let this message in."""
    dms_are_off: bool = False
    group_is_blocked: bool = False
    """The group is blocked by /block, and the sender is not."""
    sender_not_listed: bool = False
    """The group is let in, but `groupAllowFrom` leaves the sender out."""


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
    if not names.isdisjoint(config.admins):
        return "admin"
    return "guest" if names.isdisjoint(config.members) else "member"


def admit(config: Config, grants: Grants, origin: Origin, role: Role, route: Route) -> Admission:
    if origin.channel in (TERMINAL, WEB):
        return Admission("allow", f"the {origin.channel} chat acts for the owner")
    channel = config.channels.get(origin.channel)
    if channel is None:
        return Admission("refuse", f"{origin.channel} is not in channels")
    for name in (*origin.sender_ids, *place_ids(config, origin), *origin.spaces):
        if name in channel.block_from:
            return Admission("refuse", f"{name} is in blockFrom")
    if block := stored_block(config, grants, origin, role):
        only_the_group = origin.kind == "group" and block[1] not in origin.sender_ids
        return Admission("refuse", f"{':'.join(block)} is blocked", group_is_blocked=only_the_group)
    if origin.author.is_bot and set(route.allow_bots).isdisjoint(origin.sender_ids):
        return Admission("refuse", f"the bot {origin.author.id} is not in allowBots")
    if origin.kind == "direct":
        return _admit_person(channel, grants, origin, role)
    admission = _admit_group(config, channel, grants, origin)
    is_exempt = role in ADMINS and channel.exempt_admins
    if admission.verdict == "allow" and not is_exempt and (listed := group_senders(config, origin)):
        setting, senders = listed
        if {EVERYBODY, *origin.sender_ids}.isdisjoint(senders):
            return Admission("refuse", f"{origin.author.id} is not in {setting}", sender_not_listed=True)
    return admission


def is_blocked(config: Config, grants: Grants, origin: Origin) -> bool:
    """Whether `blockFrom` or /block shuts out the author."""
    is_listed = not set(origin.sender_ids).isdisjoint(config.channels[origin.channel].block_from)
    return is_listed or stored_block(config, grants, origin, role_of(config, grants, origin)) is not None


def stored_block(config: Config, grants: Grants, origin: Origin, role: Role) -> tuple[str, str] | None:
    """Return the /block that shuts this message out. Only a block on a whole group holds against the owner."""
    if not grants.blocked:
        return None
    sender = () if role == "owner" else origin.sender_ids
    place = () if role == "owner" and origin.kind == "direct" else (*place_ids(config, origin), *origin.spaces)
    scopes = (origin.channel, platform_of(config, origin.channel))
    return next(((scope, id) for id in (*sender, *place) for scope in scopes if (scope, id) in grants.blocked), None)


def _admit_person(channel: ChannelSettings, grants: Grants, origin: Origin, role: Role) -> Admission:
    if channel.dm_policy == "disabled":
        return Admission("refuse", "dmPolicy is disabled", dms_are_off=True)
    has_paired_as_owner = f"{channel.type}:{origin.author.id}" in grants.owners
    if role == "member" or (role in ADMINS and channel.exempt_admins) or has_paired_as_owner:
        return Admission("allow", "the sender is the owner" if role == "owner" else f"the sender is in {role}s")
    if origin.author.is_bot:
        return Admission("allow", "the sender is in allowBots")
    if channel.dm_policy == "open":
        return Admission("allow", "dmPolicy is open")
    for name in origin.sender_ids:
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
    for name in (*place_ids(config, origin), *origin.spaces):
        if name in channel.groups:
            return Admission("allow", f"{name} is in groups")
    for index, binding in enumerate(config.bindings):
        match = binding.match
        if names_place(match, channel.platform) and not mismatch(config, match, origin):
            named = "thread" if match.thread else "sender's role" if match.roles else "group"
            return Admission("allow", f"bindings[{index}] names the {named}")
    if any((origin.channel, chat) in grants.groups for chat in origin.chat_ids):
        return Admission("allow", "the group was opened with /allow")
    return Admission("refuse", f"groupPolicy is allowlist, and {origin.chat} is not in groups", group_not_listed=True)
