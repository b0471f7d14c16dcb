"""Decides whether the bot joins a chat that it is invited to."""

from channels.types import Address, Author, ChatKind
from gateway.config import Config
from gateway.routing import ADMINS, Origin, admit, role_of, route
from gateway.store import access, places
from gateway.store.database import Db


def is_welcome(db: Db, config: Config, address: Address, kind: ChatKind, inviter: Author) -> bool:
    """Whether the owner or an admin invites, or a message there would be let in or start a pairing."""
    former = places.former_ids(db, address.channel, address.chat)
    origin = Origin(address.channel, kind, address.chat, inviter, former_chats=former)
    grants = access.grants_for(db, origin)
    role = role_of(config, grants, origin)
    admission = admit(config, grants, origin, role, route(config, origin, role))
    if admission.verdict != "refuse" or admission.sender_not_listed:
        return True
    # Their commands work there: /allow, /unblock and /approve.
    return role in ADMINS and (admission.group_not_listed or admission.group_is_blocked or admission.dms_are_off)
