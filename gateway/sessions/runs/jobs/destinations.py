"""Finds the chat that a job or a hook delivers to, and that chat's session."""

from dataclasses import dataclass, replace

from sqlmodel import select

from channels.types import Address, Author
from gateway.config import TERMINAL, Config, Deliver, platforms
from gateway.routing import Origin, Role, Route, admit, platform_of, role_of, route
from gateway.routing.routes import escaped
from gateway.store import access, inbox, places
from gateway.store.access import owners_dm
from gateway.store.database import Db
from gateway.store.tables import ArrivalRow, WorkRow

OWNER = f"{TERMINAL}:owner"
"""The sender of work from the file and the command line."""


@dataclass(frozen=True)
class Destination:
    address: Address
    route: Route
    sender_role: Role = "owner"


def named(db: Db, config: Config, deliver: Deliver | None) -> Destination:
    written = Address(deliver.channel, deliver.chat, deliver.thread) if deliver else owners_dm(db, config)
    address = places.current(db, written)
    channel, platform = address.channel, platforms.get(platform_of(config, address.channel))
    address = replace(address, chat=(name := platform.ids.canonical(address.chat)))
    if channel == TERMINAL or address.to_person or _is_person(db, config, channel, name):
        origin = Origin(channel, "direct", name, Author(name, ""), address.thread)
        if channel != TERMINAL and not platform.direct_chat_is_user:
            address = replace(address, to_person=True)
    else:
        last = inbox.last_origin(db, address) or inbox.last_origin(db, written)
        origin = replace(last, chat=name) if last else Origin(channel, "group", name, Author("", ""), address.thread)
        if origin.kind == "group":
            origin = replace(origin, author=Author("", ""), former_chats=places.former_ids(db, channel, name))
    return Destination(address, route(config, origin, role_of(config, access.grants(db, [origin.author.id]), origin)))


def _is_person(db: Db, config: Config, channel: str, name: str) -> bool:
    """Whether an id is a person's and not a group's: by its shape, or else by whether it is known as one."""
    platform = platforms.get(platform_of(config, channel))
    if not platform.ids.fits(name, "user") or not platform.ids.fits(name, "group"):
        return platform.ids.fits(name, "user")
    written = select(ArrivalRow.source_id).filter_by(sender=f"{platform.name}:{name}").limit(1)
    listed = config.channels[channel].allow_from if channel in config.channels else ()
    return (
        f"{platform.name}:{name}" in (*config.owner, *config.admins, *config.members)
        or name in listed
        or any(row.kind != "group" and row.scope in (channel, platform.name) for row in access.grant_rows(db, [name]))
        or bool(inbox.all_sessions(db, audience=f"direct:{channel}:{escaped(name)}"))
        or bool(db.exec(written).first() and not inbox.last_origin(db, Address(channel, name)))
    )


def of_maker(db: Db, config: Config, work: WorkRow) -> Destination | None:
    """The chat that the work was made in, or None if its maker no longer has the same access there."""
    origin = work.origin
    if origin is None:
        return None
    address = places.current(db, work.address)
    if address != work.address:
        origin = replace(origin, chat=address.chat, former_chats=places.former_ids(db, address.channel, address.chat))
    grants = access.grants_for(db, origin)
    role = role_of(config, grants, origin)
    chosen = route(config, origin, role)
    let_in = admit(config, grants, origin, role, chosen).verdict == "allow" and chosen.audience == work.audience
    demoted = role == "guest" != work.role or (role == "member" and work.by_admin)
    if not let_in or demoted:
        return None
    return Destination(address, chosen, role if work.by_admin else work.role)
