"""Gives each of OpenClaw's sessions a key in Baton, and so an audience that is no wider than it had."""

import re
from collections.abc import Iterator, Sequence

from gateway.admin.openclaw.access import Access
from gateway.admin.openclaw.accounts import DEFAULT
from gateway.admin.openclaw.plan import Data, Plan
from gateway.admin.openclaw.roster import Agent, Roster
from gateway.admin.openclaw.source import Source
from gateway.admin.openclaw.transcripts import Session, sessions_of
from gateway.routing.routes import escaped

Conversations = dict[str, list[list[Data]]]
"""By session key, oldest first."""

_CHAT = re.compile(r"(?:([^:]+):)??(?:([^:]+):)??(direct|dm|group|channel):(.+?)(?::(?:topic|thread):(?:.*:)?(.+))?")
_CHOICES = ("modelOverride", "thinkingLevel", "groupActivation", "sendPolicy", "execSecurity", "permissionMode")
_OWN_WORK = ("cron", "subagent", "hook", "acp")


def conversations(source: Source, roster: Roster, bots: Sequence[Access], plan: Plan) -> Conversations:
    mains = ("main", "global", source.config.section("session").text("mainKey").lower())
    found: Conversations = {}
    for agent in roster.agents.values():
        own_work = 0
        # Where several come to share a key, the last one goes on.
        for session in sorted(sessions_of(source, agent), key=lambda each: _order(each, mains)):
            place = _place(session)
            if choices := [key for key in _CHOICES if session.entry.get(key)]:
                plan.report.leave(f"{session.key}, {', '.join(choices)}", "what was set in a chat is not kept")
            if place.partition(":")[0] in _OWN_WORK:
                own_work += 1
            elif not any(session.conversations):
                plan.report.leave(f"conversation {session.key}", "its transcript is missing, archived or has no text")
            elif place.partition(":")[0] in mains:
                found.setdefault(f"agent:{agent.name}:main", []).extend(session.conversations)
                why = "it goes to the owner alone, though everybody's direct messages may have shared it"
                plan.report.change(f"conversation {session.key}", why)
            elif key := _chat_key(agent, session, bots, plan.settings.get("owner") or ()):
                found.setdefault(key, []).extend(session.conversations)
            else:
                plan.report.leave(f"conversation {session.key}", "it is not one chat's on a channel that was brought")
        if own_work:
            what = f"{own_work} sessions of {agent.id}'s jobs, hooks and children"
            plan.report.leave(what, "such work starts afresh in Baton")
    if found:
        what = "tool calls, thinking and attachments in conversations"
        plan.report.leave(what, "they are in OpenClaw's own formats. What people and agents said is brought")
    return found


def _place(session: Session) -> str:
    return re.sub(r"^agent:[^:]+:", "", session.key)


def _order(session: Session, mains: Sequence[str]) -> tuple[bool, str]:
    times = (message["timestamp"] or "" for each in session.conversations for message in each)
    is_side_thread = ":" in _place(session) and _place(session).partition(":")[0] in mains
    return not is_side_thread, max(times, default="")


def _noted(entry: Data, *names: str) -> Iterator[str]:
    """Yield the values of these keys, at any depth, as releases nest them differently."""
    for key, value in entry.items():
        if isinstance(value, dict) and key in ("origin", "delivery", "deliveryContext", "context", "route"):
            yield from _noted(value, *names)
        elif key in names and isinstance(value, str) and value:
            yield value


def _chat_key(agent: Agent, session: Session, bots: Sequence[Access], owner: Sequence[str]) -> str | None:
    if not (chat := _CHAT.fullmatch(_place(session))):
        return None
    first, second, kind, peer, thread = chat.groups()
    platform, named = (first, second) if first else (second, None)
    platform = platform or next(_noted(session.entry, "channel", "lastChannel", "provider"), "")
    named = (named or next(_noted(session.entry, "accountId", "lastAccountId"), "")).lower()
    accounts = [bot.account for bot in bots if bot.account.platform.name == platform]
    accounts = [each for each in accounts if each.id == (named or DEFAULT) or (len(accounts) == 1 and not named)]
    is_direct = kind in ("direct", "dm")
    # OpenClaw writes its keys in lower case, and the entry has the id as it is.
    exact = (each[-len(peer) :] for each in _noted(session.entry, "groupId", "to", "lastTo", "from"))
    peer = next((each for each in exact if each.lower() == peer.lower() != each), peer)
    if not accounts or not (id := accounts[0].id_in(peer, "user" if is_direct else "group")):
        return None
    part = f":{accounts[0].platform.thread_word}:{escaped(thread)}" if thread else ""
    place = f"{accounts[0].name}:{'direct' if is_direct else 'group'}:{escaped(id)}{part}"
    if is_direct and f"{platform}:{id}" in owner:
        place = f"main:{place}" if thread else "main"
    return f"agent:{agent.name}:{place}"
