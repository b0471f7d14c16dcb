"""Keeps forgotten text out of chats' titles and mails' subjects, which a platform sends again with every message."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote

from sqlmodel import col, select

from channels.protocol import PERSONAL_STATE
from gateway.config import Config
from gateway.routing.routes import escaped
from gateway.sessions.context.masks import Mask, Phrase
from gateway.store import access, forgotten, places
from gateway.store.database import Db
from gateway.store.tables import ChannelStateRow


def mask_for(db: Db, *audiences: str) -> Mask:
    """The mask of all that these audiences have had forgotten."""
    return Phrase(*(request.text for audience in audiences for request in forgotten.confirmed(db, audience)))


def _accounts(db: Db, config: Config, audience: str) -> Iterator[tuple[str, str]]:
    """The channels and ids under which one person's audience writes."""
    match audience.split(":"):
        case ["direct", channel, user]:
            yield channel, unquote(user)
        case ["owner"]:
            for platform, _, user in (each.partition(":") for each in (*config.owner, *access.owners(db))):
                yield from ((name, user) for name, channel in config.channels.items() if channel.type == platform)


def _masked(value: str, mask: Mask) -> str:
    with suppress(ValueError, TypeError, KeyError):  # only a subject is text, and the ids beside it have to stay
        if mask.is_in((fields := json.loads(value))["subject"]):
            return json.dumps(fields | {"subject": mask.mark})
    return value


def from_state(db: Db, config: Config, audience: str, mask: Mask) -> None:
    """Mask the subjects that channels have saved for this audience."""
    for channel, user in _accounts(db, config, audience):
        theirs = col(ChannelStateRow.key).startswith(f"{PERSONAL_STATE}{user}:", autoescape=True)
        for row in db.exec(select(ChannelStateRow).where(ChannelStateRow.channel == channel, theirs)).all():
            row.value = _masked(row.value, mask)


def save_state(db: Db, config: Config, channel: str, changes: Mapping[str, str | None]) -> None:
    """Save a channel's state, without the subjects that were forgotten."""
    kept = dict(changes)
    for key, value in changes.items():
        if value and key.startswith(PERSONAL_STATE):
            user = key.removeprefix(PERSONAL_STATE).rpartition(":")[0]
            is_owner = (channel, user) in _accounts(db, config, "owner")
            kept[key] = _masked(value, mask_for(db, "owner" if is_owner else f"direct:{channel}:{escaped(user)}"))
    places.save_state(db, channel, kept)
