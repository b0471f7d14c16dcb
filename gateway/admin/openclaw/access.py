"""Translates one account's access and routing into a channel's settings and bindings that let in nobody new."""

from collections.abc import Sequence
from dataclasses import replace

from gateway.admin.openclaw.accounts import Account
from gateway.admin.openclaw.bindings import Bound, Where, answering
from gateway.admin.openclaw.groups import ALL, Groups, Place
from gateway.admin.openclaw.plan import Data, present
from gateway.admin.openclaw.roster import Agent, Roster
from gateway.admin.openclaw.section import Section
from gateway.config.chats import EVERYBODY

_DIRECT = Where("direct")


class Access:
    def __init__(self, account: Account, bindings: Sequence[Bound], roster: Roster) -> None:
        self.account, self._bound, self._roster, self._report = account, bindings, roster, account.source.report
        self.bindings: list[Data] = []
        self.used: list[Section] = []
        """OpenClaw's bindings that have come into effect."""
        self.blocked: list[str] = []
        self.exempts_admins = True
        self._groups: list[str] = []
        self._opens_all_groups = False
        self.dm_policy, self.people = self._direct_policy()
        self._route_direct()
        usual = account.source.config.section("channels", "defaults").text("groupPolicy") or "allowlist"
        policy = account.rules.text("groupPolicy") or usual
        is_off = policy not in ("open", "allowlist") or self._is_muted("group", "channel")
        self._group_policy = "disabled" if is_off else policy
        groups = Groups(account, self._group_policy)
        self._usual_senders = groups.usual_senders
        for place in groups.places():
            self._route_group(place)
        self._limit_to_joined_chats()
        self._limit_group_dms()

    def settings(self) -> Data:
        closed = "disabled" if self._group_policy == "disabled" else "allowlist"
        usual = self.account.source.config.section("channels", "defaults", "implicitMentions")
        return self.account.settings | present(
            {
                "dm_policy": self.dm_policy,
                "allow_from": self.people or None,
                "block_from": list(dict.fromkeys(self.blocked)) or None,
                "group_policy": "open" if self._opens_all_groups else closed,
                "groups": list(dict.fromkeys(self._groups)) or None,
                "group_allow_from": None if self._usual_senders is None else list(self._usual_senders),
                "exempt_admins": None if self.exempts_admins else False,
                "follow_threads": self.account.rules.section("implicitMentions")
                .over(usual)
                .flag("threadParticipation"),
            }
        )

    def admits_directly(self, person: str) -> bool:
        return person not in self.blocked and (self.dm_policy == "open" or person in self.people)

    def leaves_out(self, person: str) -> bool:
        """Whether any list keeps the person from a chat in which the bot listens."""
        lists = [each["group_allow_from"] for each in self.bindings if "group_allow_from" in each]
        is_unlisted = any({person, EVERYBODY}.isdisjoint(each) for each in lists)
        return is_unlisted or (self.dm_policy != "disabled" and not self.admits_directly(person))

    def agent_for(self, person: str) -> Agent | None:
        return [bound.agent for _, bound in answering(replace(_DIRECT, peer=person), self._bound)][-1]

    def _direct_policy(self) -> tuple[str, list[str]]:
        account, rules = self.account, self.account.rules
        own, root = replace(rules, parent=None), rules.parent or rules
        dm = own.section("dm").over(root.section("dm"))
        places = [(own, "dmPolicy"), (own.section("dm"), "policy"), (root, "dmPolicy"), (root.section("dm"), "policy")]
        policy = next(filter(None, [section.text(key) for section, key in places]), "pairing")
        lists = [each for section, _ in places if (each := account.people(section, "allowFrom")) is not None]
        people = next(iter(lists), [])
        if EVERYBODY in people and lists[-1] and EVERYBODY not in lists[-1]:  # the channel's list bounds an account's
            people = [id for id in people if id != EVERYBODY] or lists[-1]
        what = f"direct messages on {account.name}"
        if policy == "open" and EVERYBODY not in people:
            self._report.change(what, "dmPolicy is allowlist now, as open without * admitted only allowFrom")
            policy = "allowlist"
        elif policy != "open" and EVERYBODY in people:
            self._report.change(what, f"the * in allowFrom is left out, as dmPolicy is {policy}")
        if policy == "pairing":
            people = [*people, *account.paired()]
        elif policy == "allowlist" and (ignored := [id for id in account.paired() if id not in people]):
            self._report.leave(f"pairings of {', '.join(ignored)}", "they count only with dmPolicy pairing")
        for key, entry in rules.section("direct").entries().items():
            id, listed = account.id_in(key, "user"), account.people(entry, "allowFrom")
            is_limited = entry.flag("enabled") is False or entry.text("dmPolicy") not in ("", "open", policy)
            is_limited |= listed is not None and not {id, EVERYBODY} & {*listed}
            if is_limited or entry.peek("topics") or entry.peek("requireTopic"):
                entry.leave("it is switched off, or Baton can't keep its rules, so that chat stays closed")
                self.blocked += [id] if id else []
                policy = "disabled" if key == EVERYBODY else policy
        if policy not in ("open", "pairing", "allowlist") or dm.flag("enabled") is False or self._is_muted("direct"):
            return "disabled", []
        return policy, [id for id in dict.fromkeys(people) if id not in (EVERYBODY, *self.blocked)]

    def _limit_to_joined_chats(self) -> None:
        """Baton accepts an invitation to any chat that is open, where OpenClaw's `open` meant those it had joined."""
        rules, key = self.account.rules, self.account.dialect.invitations
        if not key or (rules.text(key) == "always" and not rules.flag("allowlistOnly")):
            return
        if self.dm_policy == "open" or self._opens_all_groups:
            why = "open would accept anybody's invitation, so people pair, and a group that is not listed needs /allow"
            self._report.change(f"open chats on {self.account.name}", why)
        self.dm_policy = "pairing" if self.dm_policy == "open" else self.dm_policy
        self._opens_all_groups = False

    def _limit_group_dms(self) -> None:
        """Switch them off where a rule for every channel, or for a whole workspace, would let them in."""
        is_wide = self._opens_all_groups or any(each["match"].get("team_id") in self._groups for each in self.bindings)
        if self.account.dialect.has_group_dms and is_wide:
            rules = self.account.rules
            dm = rules.section("dm").over((rules.parent or rules).section("dm"))
            if not dm.flag("groupEnabled") or dm.texts("groupChannels") or self.dm_policy == "disabled":
                self.account.settings["group_dms"] = False
                why = "groupDms is false, as opening every channel would let all of them in too"
                self._report.change(f"group DMs on {self.account.name}", why)

    def _is_muted(self, *kinds: str) -> bool:
        """Whether `session.sendPolicy` keeps answers from any chat of these kinds."""
        policy, name = self.account.source.config.section("session", "sendPolicy"), self.account.platform.name
        is_muted = policy.text("default") == "deny"
        for rule in policy.items("rules"):
            match = rule.section("match")
            prefix = match.text("keyPrefix") or match.text("rawKeyPrefix")
            is_ours = match.text("channel") in ("", name) and (not prefix or name in prefix or prefix.count(":") < 3)
            is_ours &= match.text("chatType") in ("", *kinds) and not prefix.startswith(("cron", "hook", "subagent"))
            is_muted |= rule.text("action") == "deny" and is_ours
        if is_muted:
            self._report.change(f"{kinds[0]} chats on {self.account.name}", "they are off, for session.sendPolicy")
        return is_muted

    def _route_direct(self) -> None:
        parts = list(answering(_DIRECT, self._bound)) if self.dm_policy != "disabled" else []
        if parts and parts[-1][1].agent is None:
            bound = [part.peer for part, each in parts if part.peer and not part.team and each.agent]
            self.people = [id for id in dict.fromkeys(bound) if self.admits_directly(id)]
            self.dm_policy = "allowlist" if self.people else "disabled"
            why = "only those with a binding of their own get in, as no agent answered anybody else"
            self._report.change(f"direct messages on {self.account.name}", why)
        chats = self.account.rules.section("direct").entries()
        for part, each in parts:
            if each.agent is None:
                self.blocked += [part.peer] if part.peer else [f"team:{part.team}"] if part.team else []
                continue
            theirs = (entry for key, entry in chats.items() if key == EVERYBODY or part.peer in (None, key))
            each.agent.chat_rules += [self.account.rules, *theirs]
            if each.written:
                self._bind(part, each.agent, each, {})

    def _route_group(self, place: Place) -> None:
        where = place.where
        if not place.is_open:
            if place.is_in_open_place and (where.thread or place.has_open_parts):
                for part, _ in answering(where, self._bound):  # each binding would outrank a wider rule
                    self._bind(part, self._roster.default, None, {"group_allow_from": []})
            elif place.is_in_open_place:
                self.blocked.append(where.peer or where.guild or "")
            return
        named = next(filter(None, (rules.text("agentId") for rules in reversed(place.rules))), "")
        bindings = [Bound(where, self._roster.get(named))] if named else self._bound
        for part, bound in answering(where, bindings):
            # In a server, the peer may be a thread, whose binding would outrank its channel's list.
            may_be_thread = self.account.dialect.parts == "channels" and part.peer != where.peer
            if may_be_thread and place.has_limited_parts:
                if not any(each["match"].get("peer", {}).get("id") == part.peer for each in self.bindings):
                    self._report.change(f"chat {part.peer}", "it is blocked, as it may lie in a channel with a list")
                    self.blocked.append(part.peer or "")
            elif bound.agent:
                bound.agent.chat_rules += [self.account.rules, *place.rules]
                self._open(part, place, bound.agent, bound)
            else:
                label = ":".join(filter(None, [part.guild, part.team, part.peer, part.thread])) or "others"
                self._report.change(f"groups on {self.account.name}, {label}", "closed, as no agent answered there")
                if bound.written and part.peer and not part.thread:
                    self.blocked.append(part.peer)
                elif (bound.written or named) and part != Where("group"):
                    self._bind(part, self._roster.default, None, {"group_allow_from": []})

    def _open(self, part: Where, place: Place, agent: Agent, bound: Bound) -> None:
        mention = {} if place.require_mention else {"require_mention": False}
        roles = tuple(role for role in place.roles if not part.roles or role in part.roles)
        if roles and place.senders != ALL:
            self._bind(replace(part, roles=roles), agent, bound, mention | {"group_allow_from": [EVERYBODY]})
        self._bind(part, agent, bound, mention | {"group_allow_from": list(place.senders)})
        named = list(filter(None, [part.peer, part.guild, part.team]))
        # A binding that names more than one of these opens just what it matches.
        if len(named) <= 1 and not (part.thread or part.roles):
            self._groups += named
            self._opens_all_groups |= not named

    def _bind(self, where: Where, agent: Agent, bound: Bound | None, more: Data) -> None:
        match = where.match(self.account.name)
        if all(each["match"] != match for each in self.bindings):
            self.bindings.append({"agent_id": agent.name, "match": match, **more})
        self.used += [bound.written] if bound and bound.written else []
