"""The people whose direct messages a bot expects, for a platform that can't list its direct chats."""

from channels.types import Author
from gateway.config import Config
from gateway.routing import Origin, admit, role_of, route
from gateway.store import access
from gateway.store.database import Db


def named_people(db: Db, config: Config, channel: str) -> list[str]:
    """List the user ids that the settings or a pairing name and that are not refused, the owner's first."""
    if (settings := config.channels.get(channel)) is None:
        return []
    grants = access.grants(db)
    people = (*config.owner, *sorted(grants.owners), *config.admins, *config.members)
    accounts = (name.partition(":") for name in people)
    bindings = [each for each in config.bindings if each.match.channel in (None, channel)]
    matches = [each.match for each in bindings]
    named = [
        *(user for platform, _, user in accounts if platform == settings.type),
        *settings.allow_from,
        *(user for scope, user in sorted(grants.people) if scope == channel),
        *(match.peer.id for match in matches if match.peer and match.peer.id and match.peer.kind == "direct"),
    ]
    # These are not named for direct messages, so they count only where those are open to them anyway.
    unsure = [
        *(user for each in bindings for user in each.group_allow_from or ()),
        *(settings.group_allow_from or ()),
        *(match.peer.id for match in matches if match.peer and match.peer.id and match.peer.kind is None),
    ]

    def verdict(user: str) -> str:
        origin = Origin(channel, "direct", user, Author(user, ""))
        role = role_of(config, grants, origin)
        return admit(config, grants, origin, role, route(config, origin, role)).verdict

    expected = [user for user in named if verdict(user) != "refuse"]
    return list(dict.fromkeys([*expected, *(user for user in unsure if verdict(user) == "allow")]))
