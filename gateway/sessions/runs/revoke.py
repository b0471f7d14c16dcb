"""Takes access away, for `baton unpair`, /block and /unblock."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from sqlmodel import col, select, update

from channels.types import Address, Author, ChatKind
from gateway.config import Config, platforms
from gateway.routing import Grants, Origin, admit, platform_of, role_of, route
from gateway.routing.access import stored_block
from gateway.routing.routes import escaped
from gateway.sessions.runs.cancelling import Selection, cancel
from gateway.sessions.runs.jobs import destinations, firing
from gateway.store import access, inbox, jobs, places, removals
from gateway.store.access import BlockRow
from gateway.store.database import Db, notify
from gateway.store.jobs import JobRow
from gateway.store.tables import ArrivalRow, GrantRow, InboxRow, PairingRow, WorkRow


def _channels(config: Config, scope: str | None) -> list[str]:
    return [name for name, channel in config.channels.items() if scope in (None, name, channel.type)]


def revoke(db: Db, config: Config, scope: str | None, subject: str) -> list[GrantRow]:
    """Delete an id's grants and stop their work. `scope` is a channel, a platform with all its channels, or None."""
    channels, ids = _channels(config, scope), access.with_other_ids(db, subject)
    types = [config.channels[name].type for name in channels]
    revoked = [
        row
        for row in access.grant_rows(db, ids)
        if scope in (None, row.scope) or row.scope in (types if row.kind == "owner" else channels)
    ]
    for row in revoked:
        db.delete(row)
    if revoked:
        removals.record(db, "unpair", scope, subject)

    def is_revoked(work: WorkRow) -> bool:
        return any(_rests_on(work, grant, ids) for grant in revoked)

    cancel(db, config, Selection(is_revoked))
    _pause_jobs(db, lambda job: is_revoked(job) and destinations.of_maker(db, config, job) is None)
    return revoked


def _rests_on(work: WorkRow, grant: GrantRow, ids: set[str]) -> bool:
    if grant.kind == "owner":
        return work.sender == f"{grant.scope}:{grant.subject}"
    if grant.kind == "person":
        return work.audience == f"direct:{grant.scope}:{escaped(grant.subject)}"
    return work.in_group and work.channel == grant.scope and work.chat in ids


def block(db: Db, config: Config, scope: str, subject: str) -> int:
    """Shut out a person or a chat, stop their work, and return how many jobs were paused. It is safe to repeat."""
    db.merge(BlockRow(scope=scope, subject=subject))
    removals.record(db, "block", scope, subject)
    grants = Grants(blocked=frozenset((scope, id) for id in access.with_other_ids(db, subject)))

    def is_blocked(work: WorkRow) -> bool:
        return work.origin is not None and stored_block(config, grants, work.origin, work.role) is not None

    for channel in _channels(config, scope):
        if request := db.get(PairingRow, (channel, subject)):
            refuse_pairing(db, request, f"{scope}:{subject} is blocked")
        for kind in ("direct", "group"):
            for session in inbox.all_sessions(db, archived=False, audience=f"{kind}:{channel}:{escaped(subject)}"):
                notify(db, "release", session.key)  # commands that finished runs have left in the background
    cancel(db, config, Selection(is_blocked))
    return _pause_jobs(db, is_blocked)


def refuse_pairing(db: Db, request: PairingRow, reason: str) -> None:
    """Drop a pairing request with the messages that it holds."""
    held = col(ArrivalRow.source_id).in_([f"{request.channel}:{message.id}" for message in request.held])
    db.exec(update(ArrivalRow).where(held).values(fate="refused", reason=reason))
    db.delete(request)


def unblock(db: Db, config: Config, scope: str, subject: str) -> bool:
    """Lift an id's blocks, and return whether it had any. Its jobs stay paused."""
    scopes = {scope, *_channels(config, scope)}
    lifted = [row for row in access.block_rows(db, access.with_other_ids(db, subject)) if row.scope in scopes]
    for row in lifted:
        db.delete(row)
    if lifted:
        removals.record(db, "unblock", scope, subject)
    return bool(lifted)


def still_blocked_by(db: Db, config: Config, scope: str, subject: str) -> list[str]:
    """What shuts this id out after an `unblock`: the whole platform's block, or the file."""
    ids = access.with_other_ids(db, subject)
    wider = [
        f"the block of `{row.label}`" for row in access.block_rows(db, ids) if row.scope == platform_of(config, scope)
    ]
    listing = (name for name in _channels(config, scope) if not ids.isdisjoint(config.channels[name].block_from))
    return [*wider, *(f"`channels.{name}.blockFrom`" for name in listing)]


def _pause_jobs(db: Db, is_theirs: Callable[[JobRow], bool]) -> int:
    theirs = [job for job in jobs.still_to_fire(db, JobRow.source == "chat") if is_theirs(job)]
    for job in theirs:
        job.paused, job.paused_because = True, firing.LOST_ACCESS
    return len(theirs)


def still_let_in_by(db: Db, config: Config, scope: str | None, subject: str, revoked: Sequence[GrantRow]) -> list[str]:
    """The settings that let this id in without a grant, each with its channel."""
    types = {platform_of(config, row.scope) for row in revoked}
    reasons = []
    for name in _channels(config, scope):
        channel = config.channels[name]
        if not channel.enabled or (revoked and channel.type not in types):
            continue
        kinds = _kinds(db, name, channel.type, subject, revoked)
        if len(kinds) > 1:  # an open policy may be about the other kind, so only a list can be blamed
            lists = {key: "allowlist" for key in ("dm_policy", "group_policy") if getattr(channel, key) == "open"}
            config = config.model_copy(update={"channels": config.channels | {name: channel.model_copy(update=lists)}})
        for origin in _origins(db, name, channel.type, subject, kinds):
            grants = Grants(blocked=access.grants_for(db, origin).blocked)
            # A group is open as long as anybody is answered there, whatever groupAllowFrom says.
            role = "owner" if origin.kind == "group" else role_of(config, grants, origin)
            admission = admit(config, grants, origin, role, route(config, origin, role))
            if admission.verdict == "allow":
                reasons.append(f"{admission.reason} (channel {name})")
    return reasons


def _kinds(db: Db, channel: str, platform: str, subject: str, revoked: Sequence[GrantRow]) -> list[ChatKind]:
    """Whether the id is a person's or a group's: by its grant, by its shape, or else by what has arrived."""
    if revoked:
        return ["group" if revoked[0].kind == "group" else "direct"]
    if len(kinds := platforms.get(platform).ids.kinds(subject)) < 2:
        return kinds
    heard = select(ArrivalRow.source_id).where(ArrivalRow.channel == channel).limit(1)
    if db.exec(heard.where(ArrivalRow.sender == f"{platform}:{subject}")).first():
        return ["direct"]
    return ["group"] if db.exec(heard.where(ArrivalRow.chat == subject)).first() else kinds


def _origins(db: Db, channel: str, platform: str, subject: str, kinds: Sequence[ChatKind]) -> Iterator[Origin]:
    """Make up an origin of each kind for an id, with the server or workspace that the platform last gave for it."""
    if "direct" in kinds:
        theirs = select(col(InboxRow.origin)).where(InboxRow.sender == f"{platform}:{subject}")
        last = db.exec(theirs.order_by(col(InboxRow.id).desc()).limit(1)).first()
        author = replace(last.author, roles=()) if last else Author(subject, "")
        yield Origin(channel, "direct", subject, author)
    if "group" in kinds:
        last = inbox.last_origin(db, Address(channel, subject))
        former = places.former_ids(db, channel, subject)
        origin = Origin(channel, "group", subject, Author("", ""), former_chats=former)
        yield replace(origin, space=last.space, organisation=last.organisation) if last else origin
