"""Finds where to send the owner a message that is not a reply."""

from channels.types import Address
from gateway.config import TERMINAL, Config
from gateway.store import access
from gateway.store.database import Db


def owners_dm(db: Db, config: Config) -> Address:
    """The owner's direct chat on the first of their platforms that has a bot, or else the terminal."""
    for owner in (*config.owner, *access.owners(db)):
        platform, _, user = owner.partition(":")
        for name, channel in config.channels.items():
            if channel.type == platform and channel.enabled:
                return Address(name, user, to_person=True)
    return Address(TERMINAL, "owner")
