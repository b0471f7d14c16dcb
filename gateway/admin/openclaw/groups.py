"""Works out who OpenClaw answered in each group, topic, server and channel of one account."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gateway.admin.openclaw.accounts import Account
from gateway.admin.openclaw.bindings import Where
from gateway.admin.openclaw.section import Section
from gateway.config.chats import EVERYBODY

Senders = tuple[str, ...]
ALL: Senders = (EVERYBODY,)
_MAY_RESTRICT = re.compile(r"(?i)allow(?!bots)|deny|block|only|restrict|require|users|roles")


@dataclass(frozen=True)
class Place:
    where: Where
    policy: str
    listed: Senders | None
    """Who the nearest list on a group names. None if there is none."""
    roles: Senders = ()
    require_mention: bool = True
    rules: tuple[Section, ...] = ()
    """The entries that hold here, outermost first."""
    senders: Senders = ()
    is_open: bool = False
    is_in_open_place: bool = False
    """A wider rule lets it in, so that closing it takes a rule of its own."""
    has_open_parts: bool = False
    has_limited_parts: bool = False


def intersect(first: Senders, second: Senders) -> Senders:
    return second if EVERYBODY in first else tuple(id for id in first if {id, EVERYBODY} & {*second})


class Groups:
    def __init__(self, account: Account, policy: str) -> None:
        self._account, self._dialect, self._report = account, account.dialect, account.source.report
        rules = account.rules
        key = next((key for key in self._dialect.group_senders if rules.texts(key)), None)
        self.usual_senders = tuple(account.people(rules, key) or ()) if key else None
        """Who may speak in a group that has no list of its own."""
        self._map = rules.section(next(filter(rules.peek, self._dialect.places), self._dialect.places[0]))
        self._top = Place(Where("group"), policy, None, require_mention=rules.flag("requireMention") is not False)

    def places(self) -> list[Place]:
        """Every place that has rules, each before the wider ones. The last is all the other groups."""
        if self._top.policy == "open" and self._map and EVERYBODY not in self._map.data:
            why = "it is allowlist now, as open would let in every group and not just those listed"
            self._report.change(self._account.rules.holder("groupPolicy").name("groupPolicy"), why)
        top = replace(self._top, is_open=self._top.policy == "open" and not self._map, senders=ALL)
        return list(self._level(top, self._map, is_top=True))

    def _level(self, outer: Place, entries: Section, is_top: bool) -> Iterator[Place]:
        """Yield the places of a map, and last the rest of `outer`."""
        wildcard = entries.section(EVERYBODY)
        rest, has_wildcard = outer, EVERYBODY in entries.data
        if has_wildcard:
            rest = self._entry(outer, outer.where, wildcard, None)
            if self._dialect.parts and wildcard.peek(self._dialect.parts) and is_top:
                rest = self._closed(rest, wildcard, "Baton has no rules for the parts of every group")
            elif is_top and rest.roles and len(entries.data) > 1:
                wildcard.leave("in Baton they would outrank the lists of the other servers", "roles")
                rest = replace(rest, roles=())
        elif entries and not is_top and self._dialect.parts == "channels":  # such a map is an allowlist
            rest = replace(outer, is_open=False)
        found: list[Place] = []
        for key, entry in entries.entries().items():
            if key != EVERYBODY and (where := self._where(outer.where, key, is_top)):
                place = self._entry(outer, where, entry, wildcard)
                parts = entry.section(self._dialect.parts) if self._dialect.parts and is_top else None
                is_on = place.is_open or (self._dialect.parts == "channels" and self._is_enabled(entry, wildcard))
                found += self._level(place, parts, is_top=False) if parts and is_on else [place]
            elif key != EVERYBODY:
                entry.leave("this is a name, and Baton needs an id. The chat stays closed; send /allow in it")
                if rest.is_open:
                    self._report.change(entries.name(), f"only listed ids get in, as {key} could be any other chat")
                    rest = replace(rest, is_open=False)
        yield from (replace(each, is_in_open_place=each.is_in_open_place or rest.is_open) for each in found)
        limited = any(each.is_open and (each.senders, each.roles) != (rest.senders, rest.roles) for each in found)
        yield replace(rest, has_open_parts=any(each.is_open for each in found), has_limited_parts=limited)

    def _where(self, outer: Where, key: str, is_top: bool) -> Where | None:
        if not is_top and self._dialect.parts == "topics":
            return replace(outer, thread=key) if self._account.platform.ids.fits(key, "thread") else None
        id = self._account.id_in(key, "group")
        is_server = is_top and self._dialect.parts == "channels"
        return None if id is None else replace(outer, guild=id) if is_server else replace(outer, peer=id)

    def _entry(self, outer: Place, where: Where, entry: Section, wildcard: Section | None) -> Place:
        own, usual = self._account.people(entry, self._dialect.senders), self.usual_senders
        listed = outer.listed if own is None else tuple(own)
        written = entry.texts("roles") if "roles" in self._account.platform.match_fields else None
        roles = outer.roles if written is None else tuple(self._roles(entry, written))
        if written and listed is None:
            listed = ()
        policy = (entry.text("groupPolicy") or outer.policy) if outer.policy != "disabled" else outer.policy
        senders = self._usual(policy) if listed is None else listed
        may_inherit = own is None and self._dialect.parts != "channels"
        if may_inherit and wildcard and (shared := self._account.people(wildcard, self._dialect.senders)):
            senders = intersect(senders, tuple(shared))
        if self._dialect.lists_intersect and usual is not None:
            senders = intersect(senders, usual)
        mention = (entry.over(wildcard) if wildcard else entry).flag("requireMention")
        rules = (*outer.rules, *([wildcard] if wildcard else []), entry)
        place = Place(where, policy, listed, roles, outer.require_mention if mention is None else mention, rules)
        place = replace(place, senders=ALL if EVERYBODY in senders else senders, is_open=True)
        known = (self._dialect.senders, "requireMention", "allow", *(["roles"] if written is not None else []))
        if not self._is_enabled(entry, wildcard) or policy not in ("open", "allowlist"):
            return self._closed(place, entry, "it is switched off")
        if odd := [key for key in entry.data if key not in known and _MAY_RESTRICT.search(key) and entry.peek(key)]:
            return self._closed(replace(place, policy="disabled"), entry, f"Baton can't keep its rule {odd[0]}")
        if not (senders or roles):
            if listed is not None or usual is not None:
                return self._closed(place, entry, "nobody who may speak in it is named by an id")
            if where == outer.where:
                return self._closed(place, entry, "no list says who may speak in it")
            why = "no list says who may speak in it, so nobody may until you fill in its binding's groupAllowFrom"
            self._report.change(entry.name(), why)
        return place

    def _usual(self, policy: str) -> Senders:
        if policy == "open" and not self._dialect.lists_intersect:
            return ALL
        return self.usual_senders if self.usual_senders is not None else () if self._dialect.needs_senders else ALL

    def _roles(self, entry: Section, written: list[str]) -> Iterator[str]:
        for role in written:
            if id := self._account.id_in(role.removeprefix("role:"), "group"):
                yield id
            else:
                self._report.leave(f"{entry.name('roles')}, {role}", "this is a name, and Baton needs an id")

    def _is_enabled(self, entry: Section, wildcard: Section | None) -> bool:
        entry = entry.over(wildcard) if wildcard and self._dialect.wildcard_disables else entry
        return False not in (entry.flag("enabled"), entry.flag("allow"))

    def _closed(self, place: Place, entry: Section, why: str) -> Place:
        self._report.leave(entry.name(), f"{why}, so it stays closed")
        return replace(place, is_open=False)
