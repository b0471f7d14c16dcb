"""The people page: who has access and why, and the actions that take it away."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlmodel import col, func, select

from channels.types import Address
from gateway.config import Config
from gateway.routing import admit, platform_of, role_of, route
from gateway.routing.bindings import names_place
from gateway.server.web.api_exchange import cancel_requests
from gateway.server.web.dashboard.names import Named, Names
from gateway.server.web.dashboard.page_request import PAGE, PageError, PageRequest, Values
from gateway.sessions.runs import revoke
from gateway.store import access, inbox, tokens
from gateway.store.database import Db
from gateway.store.tables import ArrivalRow

_LATEST_WRITERS = 200
_GRANTED = {
    "owner": ("owner", "Linked as the owner by a pairing code"),
    "person": ("guest", "Their pairing request was accepted"),
    "group": ("group", "Opened with /allow"),
}


@dataclass(frozen=True)
class Access:
    """One reason why a person or a chat gets in."""

    scope: str
    subject: str
    role: str
    why: str
    is_granted: bool = False
    """It is stored, and can be revoked. What the file allows can only be blocked."""


def _listed(config: Config) -> Iterator[Access]:
    for setting, role in (("owner", "owner"), ("admins", "admin"), ("members", "member")):
        for id in getattr(config, setting):
            platform, _, subject = id.partition(":")
            yield Access(platform, subject, role, f"Listed under {setting} in agents.yaml")
    for name, channel in config.channels.items():
        lists = {"allowBots": ("bot", channel.allow_bots)}
        lists |= {"allowFrom": ("guest", channel.allow_from)} if channel.dm_policy != "disabled" else {}
        lists |= {"groups": ("group", channel.groups)} if channel.group_policy != "disabled" else {}
        for setting, (role, ids) in lists.items():
            yield from (Access(name, id, role, f"In channels.{name}.{setting}") for id in ids)
        for index, binding in enumerate(config.bindings):
            match, why = binding.match, f"Named by bindings[{index}]"
            if match.channel not in (None, name):
                continue
            yield from (Access(name, id, "bot", why) for id in binding.allow_bots or ())
            is_group = not (match.peer and match.peer.kind == "direct")
            if channel.group_policy == "allowlist" and is_group and names_place(match, channel.platform):
                subject = match.peer_id or match.thread or match.guild_id or ""
                if match.channel or not match.peer_id or channel.platform.ids.fits(subject, "group"):
                    yield Access(name, subject, "group", why + (", for some roles" if match.roles else ""))


def _let_in_lately(db: Db, config: Config) -> Iterator[Access]:
    """List the latest to be answered who are in no list: a policy is open, or they are in a group that gets in."""
    asked = (ArrivalRow.fate == "queued", col(ArrivalRow.channel).in_(config.channels))
    senders = select(ArrivalRow.sender).where(*asked).group_by(col(ArrivalRow.sender))
    last = select(ArrivalRow.source_id).where(*asked).order_by(col(ArrivalRow.sent_at).desc()).limit(1)
    for sender in db.exec(senders.order_by(func.max(ArrivalRow.sent_at).desc()).limit(_LATEST_WRITERS)).all():
        row = inbox.by_source(db, db.exec(last.where(ArrivalRow.sender == sender)).one())
        if row and (origin := row.origin):
            grants = access.grants_for(db, origin)
            role = role_of(config, grants, origin)
            admission = admit(config, grants, origin, role, route(config, origin, role))
            if admission.verdict == "allow":
                where = "Writes in a group" if origin.kind == "group" else "Writes directly"
                yield Access(origin.channel, origin.author.id, role, f"{where}: {admission.reason}")


def page(db: Db, request: PageRequest) -> Values:
    config, names, blocks = request.config, Names(db, request.config), access.block_rows(db)

    def named(scope: str, subject: str) -> Named:
        return Named(names.user(scope, subject).name or names.chat(Address(scope, subject)).name, f"{scope}:{subject}")

    def is_blocked(each: Access) -> bool:
        listed = config.channels[each.scope].block_from if each.scope in config.channels else ()
        scopes = (each.scope, platform_of(config, each.scope))
        return each.subject in listed or any(row.subject == each.subject and row.scope in scopes for row in blocks)

    found = [*_listed(config), *(Access(r.scope, r.subject, *_GRANTED[r.kind], True) for r in access.grant_rows(db))]
    known = {(platform_of(config, each.scope), each.subject) for each in found}
    found += [
        each for each in _let_in_lately(db, config) if (platform_of(config, each.scope), each.subject) not in known
    ]
    found = [each for each in found if each.role == "owner" or not is_blocked(each)][request.offset() :][: PAGE + 1]
    in_file = [(name, id) for name, channel in config.channels.items() for id in channel.block_from]
    return {
        "people": request.paged([(each, named(each.scope, each.subject)) for each in found]),
        "blocks": [(row, named(row.scope, row.subject)) for row in blocks],
        "blocked_in_file": [(name, named(name, id)) for name, id in in_file],
        "tokens": tokens.valid(db),
    }


def act(db: Db, request: PageRequest) -> str:
    action, config = request.choice("action", ("revoke", "block", "unblock")), request.config
    scope, subject = request.text("scope"), request.text("subject")
    who = f"{scope}:{subject}"
    if action == "unblock":
        if not revoke.unblock(db, config, scope, subject):
            raise PageError(f"{who} is not blocked.", 409)
        left = revoke.still_blocked_by(db, config, scope, subject)
        return f"{who} is still blocked, by {' and '.join(left)}." if left else f"Unblocked {who}."
    if action == "revoke":
        if not (revoked := revoke.revoke(db, config, scope, subject)):
            raise PageError(f"{who} is not paired.", 409)
        left = revoke.still_let_in_by(db, config, scope, subject, revoked)
        return f"Revoked {who}." + (f" They still get in: {'; '.join(left)}." if left else "")
    if not subject or not any(scope in (name, channel.type) for name, channel in config.channels.items()):
        raise PageError(f"No channel is set up for {who}.")
    if f"{platform_of(config, scope)}:{subject}" in (*config.owner, *access.owners(db)):
        raise PageError(f"{who} is the owner, who can't be blocked.", 409)
    revoke.block(db, config, scope, subject)
    return f"Blocked {who}. Their work is stopped, and their jobs are paused."


def revoke_token(db: Db, request: PageRequest) -> str:
    if not tokens.revoke(db, token_id := request.text("id")):
        raise PageError("No valid token has that id.", 409)
    cancel_requests(db, request.config, token_id)
    return f"Revoked {token_id}."
