"""OpenClaw's bindings for one account, in the order in which they win."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

from gateway.admin.openclaw.accounts import DEFAULT, Account
from gateway.admin.openclaw.plan import Data, present
from gateway.admin.openclaw.roster import Agent, Roster
from gateway.admin.openclaw.section import Section
from gateway.config.chats import EVERYBODY


@dataclass(frozen=True)
class Where:
    """The messages that a rule is about. An empty field matches anything."""

    kind: str | None = None
    peer: str | None = None
    thread: str | None = None
    guild: str | None = None
    team: str | None = None
    roles: tuple[str, ...] = ()

    def within(self, other: "Where") -> "Where | None":
        """The messages that both are about, or None if there are none."""
        both = {each.name: (getattr(self, each.name), getattr(other, each.name)) for each in fields(self)}
        del both["roles"]
        if any(mine and theirs and mine != theirs for mine, theirs in both.values()):
            return None
        joined = replace(self, roles=other.roles or self.roles, **{name: a or b for name, (a, b) in both.items()})
        return None if joined.kind == "direct" and (joined.guild or joined.roles) else joined

    def match(self, channel: str) -> Data:
        peer = present({"kind": self.kind, "id": self.peer})
        named = {"thread": self.thread, "guild_id": self.guild, "team_id": self.team, "roles": list(self.roles) or None}
        return present({"channel": channel, "peer": peer, **named})


@dataclass(frozen=True)
class Bound:
    where: Where
    agent: Agent | None
    """None if nobody answers."""
    written: Section | None = None


def bindings_for(account: Account, written: Sequence[Section], roster: Roster) -> list[Bound]:
    found = []
    for binding in written:
        match = binding.section("match")
        named = match.text("accountId").lower() or DEFAULT
        if match.text("channel").lower() != account.platform.name or named not in (account.id, EVERYBODY):
            continue
        is_route = binding.text("type") in ("", "route")
        if where := _where(account, match):
            rank = (where.thread, where.peer, where.kind, where.roles, where.guild, where.team, named != EVERYBODY)
            bound = Bound(where, roster.get(binding.text("agentId")) if is_route else None, binding)
            found.append((next((at for at, is_named in enumerate(rank) if is_named), len(rank)), bound))
    return [*(bound for _, bound in sorted(found, key=lambda each: each[0])), Bound(Where(), roster.fallback)]


def answering(place: Where, bindings: Sequence[Bound]) -> Iterator[tuple[Where, Bound]]:
    """Yield the parts of a place that each binding wins, up to the binding that takes all the rest."""
    for bound in bindings:
        if part := place.within(bound.where):
            yield part, bound
            if part == place:
                return


def _where(account: Account, match: Section) -> Where | None:
    """Read a match. None means that it can hold for no message."""
    peer = match.section("peer")
    kind = {"direct": "direct", "dm": "direct", "group": "group", "channel": "group"}.get(peer.text("kind").lower())
    id = thread = None
    if peer and (written := peer.text("id")) != EVERYBODY:
        id, thread = (account.id_in(written, "user"), None) if kind == "direct" else account.place_in(written)
        if not id:
            return None
    spaces = {"guild_id": match.text("guildId"), "team_id": match.text("teamId")}
    roles = tuple(match.texts("roles") or ())
    asked = {name for name, value in (*spaces.items(), ("roles", roles)) if value}
    are_ids = all(account.id_in(each, "group") for each in filter(None, [*spaces.values(), *roles]))
    if (peer and not kind) or not are_ids or not asked.issubset(account.platform.match_fields):
        return None
    guild, team = (account.id_in(each, "group") for each in spaces.values())
    return Where(kind, id, thread, guild, team, roles)
