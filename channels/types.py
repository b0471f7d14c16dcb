"""What goes into and out of a channel, in terms that every platform shares."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

ChatKind = Literal["direct", "group"]
AttachmentKind = Literal["image", "audio", "video", "file", "other"]

REPEAT_MARK = "(possible repeat) "
"""Put before a message whose earlier attempt may have arrived. Every part leaves room for it."""

DIRECT_TOPIC = "direct-"
"""The id prefix of a private thread that holds one person's direct messages to a broadcast channel."""


@dataclass(frozen=True)
class Address:
    """A place to write to. For a thread or topic, `chat` is the group or channel that it is in."""

    channel: str
    chat: str
    thread: str | None = None
    to_person: bool = False
    """`chat` is a user's id, and stands for their direct chat. The outbox looks that up before a channel sees it."""


@dataclass(frozen=True)
class Author:
    id: str
    name: str
    is_bot: bool = False
    roles: tuple[str, ...] = ()
    team: str | None = None
    """The author's own Slack workspace, which in a shared channel is not the bot's."""
    aliases: tuple[str, ...] = ()
    """Other ids of the same author: a Slack app has a bot id, a user id and an app id."""


@dataclass(frozen=True)
class Quote:
    """An earlier message, quoted: its author's name and its text."""

    name: str
    text: str
    author: Author | None = field(default=None, compare=False)
    """Who wrote it. A thread's history needs this, so that a blocked person's messages can be left out."""


@dataclass(frozen=True)
class Attachment:
    """A reference to an attached file, for downloading it later. It is stored, so it must hold no token."""

    name: str
    kind: AttachmentKind = "file"
    media_type: str | None = None
    size: int | None = None
    """In bytes. Like `media_type` and `seconds`, it is what the sender says, and is unchecked."""
    seconds: float | None = None
    file_id: str | None = None
    """None where there is nothing to fetch, as for a poll."""
    url: str | None = None
    message: tuple[str, str] | None = None
    """The room and the id of the message that gives a new `url` when that has expired."""


def kind_of(media_type: str | None) -> AttachmentKind:
    match (media_type or "").partition("/")[0]:
        case "image" | "audio" | "video" as kind:
            return kind
    return "file"


@dataclass(frozen=True)
class Command:
    """`/name arguments` or its platform's equivalent, unless it was aimed at another bot."""

    name: str
    """In lower case, without the slash."""
    arguments: str = ""


@dataclass(frozen=True)
class Incoming:
    """Something a person or another bot wrote or pressed. Service events and our own messages never become one."""

    id: str
    """Unique within the channel, and the same on every redelivery."""
    address: Address
    kind: ChatKind
    author: Author
    text: str
    """Plain text, with the bot's own mention taken out and other mentions as `@name`."""
    sent_at: datetime
    message_id: str | None = None
    """The platform's id of the visible message. Slash commands and button presses have none."""
    space: str | None = None
    """The Discord guild or Slack workspace."""
    command: Command | None = None
    mentions_bot: bool = False
    """Also true for a reply to the bot, a slash command of ours, `/command@ourbot` and a button press."""
    mentions_others: bool = False
    quote: Quote | None = None
    attachments: tuple[Attachment, ...] = ()
    new_thread: str | None = None
    """The thread to open if this is a mention that starts a run (a top-level message in a Slack channel)."""
    private_thread: bool = False
    """Only some of the group can read this thread."""


@dataclass(frozen=True)
class Button:
    """A button under a message. A press arrives as an `Incoming`, as if the person had typed `command`."""

    label: str
    command: str
    """Such as `/allow K7M2QX9P`; at most 64 bytes."""


@dataclass(frozen=True)
class File:
    name: str
    content: bytes


@dataclass(frozen=True)
class Entity:
    """A formatted span for platforms that take formatting apart from the text. Offsets are UTF-16 units."""

    type: str
    offset: int
    length: int
    url: str | None = None
    language: str | None = None


@dataclass(frozen=True)
class Part:
    """As much of a reply as fits in one platform message."""

    text: str
    """In the platform's own markup."""
    plain: str
    """What to send with formatting off if the platform refuses `text`. It fits too, and pings nobody."""
    entities: tuple[Entity, ...] = ()


@dataclass(frozen=True)
class Outgoing:
    """One platform message: a part, or a file (then `part` is None)."""

    address: Address
    key: str
    """The same on every attempt and unique otherwise: at most 25 letters, digits and dashes."""
    part: Part | None = None
    file: File | None = None
    buttons: tuple[Button, ...] = ()
    unsure_since: datetime | None = None
    """An attempt with this key, made at or after this time, may have arrived (perhaps as a shorter preview)."""
    preview: bool = False
    """An edit will follow."""


@dataclass(frozen=True)
class Rate:
    """At most `count` messages or edits in any `seconds`, shared by everything with the same `scope`."""

    scope: str
    count: int
    seconds: float


@dataclass(frozen=True)
class Health:
    ok: bool
    detail: str


@dataclass(frozen=True)
class MenuItem:
    """A chat command, as a platform's menu shows it."""

    name: str
    description: str
    takes_arguments: bool = False
    takes_file: bool = False
