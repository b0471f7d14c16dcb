"""Where a message comes from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from channels.types import Author, ChatKind
from gateway.config import TERMINAL, Config, platforms
from gateway.config.ids import checked_id

Role = Literal["owner", "admin", "member", "guest"]
ADMINS: tuple[Role, ...] = ("owner", "admin")
"""The roles that may approve, and change what others have started."""


@dataclass(frozen=True)
class Origin:
    channel: str
    kind: ChatKind
    chat: str
    author: Author
    thread: str | None = None
    space: str | None = None
    """The guild or the team."""
    private_thread: bool = False
    former_chats: tuple[str, ...] = ()
    """The ids that the group had before its platform moved it, oldest first."""
    chat_title: str | None = None
    thread_title: str | None = None
    organisation: str | None = None

    @property
    def spaces(self) -> tuple[str, ...]:
        """The guild or the team, and the organisation that it is in."""
        return tuple(filter(None, (self.space, self.organisation)))

    @property
    def chat_ids(self) -> tuple[str, ...]:
        """Every id that the chat has had, oldest first."""
        return (*self.former_chats, self.chat)

    @property
    def sender_ids(self) -> tuple[str, ...]:
        """The ids by which a list can name the author."""
        author = self.author
        return (author.id, *author.aliases, *([f"team:{author.team}"] if author.team else []))


def platform_of(config: Config, channel: str) -> str:
    """Return the name of a channel's platform. An unlisted channel, such as the terminal, is its own platform."""
    settings = config.channels.get(channel)
    return settings.type if settings else channel


def typed_origin(config: Config, channel: str, roles: Sequence[str], **typed: str | None) -> Origin:
    """Build the origin of a hypothetical message from a typed `user`, `group`, `thread`, and `guild` or `team`."""
    on = [config.channels[channel].platform] if channel in config.channels else []

    def checked(name: str, id: str) -> str:
        try:
            return checked_id(id.strip(), on, is_thread=name == "thread")
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    if user := typed["user"]:  # /whoami shows the sender with the platform in front
        typed["user"] = user.removeprefix(f"{platform_of(config, channel)}:")
    ids = {name: checked(name, id) for name, id in typed.items() if id is not None}
    if "group" in ids and channel == TERMINAL:
        raise ValueError("group: the terminal has no groups")
    sender, team = ids.get("user", "<userId>"), ids.get("team")
    author = Author(sender, sender, roles=tuple(checked("role", each) for each in roles), team=team)
    kind: ChatKind = "group" if "group" in ids else "direct"
    return Origin(channel, kind, ids.get("group", sender), author, ids.get("thread"), ids.get("guild", team))


def place_ids(config: Config, origin: Origin) -> tuple[str, ...]:
    """Return the ids that identify the chat or thread on their own. A thread's id does only on some platforms."""
    if origin.thread and platforms.get(platform_of(config, origin.channel)).threads_have_own_ids:
        return (*origin.chat_ids, origin.thread)
    return origin.chat_ids
