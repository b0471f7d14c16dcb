"""Where a message comes from."""

from dataclasses import dataclass
from typing import Literal

from channels.types import Author, ChatKind
from gateway.config import Config

Role = Literal["owner", "admin", "guest"]


@dataclass(frozen=True)
class Origin:
    channel: str
    kind: ChatKind
    chat: str
    author: Author
    thread: str | None = None
    space: str | None = None
    """The Discord guild or Slack workspace."""
    private_thread: bool = False
    former_chats: tuple[str, ...] = ()
    """A migrated Telegram group's earlier ids, oldest first."""

    @property
    def chat_ids(self) -> tuple[str, ...]:
        """Oldest first."""
        return (*self.former_chats, self.chat)

    @property
    def sender_ids(self) -> tuple[str, ...]:
        """The ids by which a list can name the author."""
        author = self.author
        return (author.id, *author.aliases, *([f"team:{author.team}"] if author.team else []))


def platform_of(config: Config, channel: str) -> str:
    """A channel that the file does not list, such as the terminal, is a platform of its own."""
    settings = config.channels.get(channel)
    return settings.type if settings else channel


def place_ids(config: Config, origin: Origin) -> tuple[str, ...]:
    """The ids that name this place by themselves. Only on Discord is a thread a channel, with an id unique to it."""
    if origin.thread and platform_of(config, origin.channel) == "discord":
        return (*origin.chat_ids, origin.thread)
    return origin.chat_ids
