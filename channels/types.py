"""What goes into and out of a channel, in terms that every platform shares."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

ChatKind = Literal["direct", "group"]
AttachmentKind = Literal["image", "audio", "video", "file", "other"]
FileKind = Literal["photo", "voice", "audio", "file"]
PreviewKind = Literal["message", "draft", "stream"]

REPEAT_MARK = "(possible repeat) "
"""Put before a message whose earlier attempt may have arrived. Every part leaves room for it."""

MORE_MARK = " …"
"""Ends the text of a preview, unless that is a stream, which can only grow."""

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
    is_anonymous: bool = False
    """The platform hides who this is, as for an admin who writes in the group's name. `id` stands for all of them."""


@dataclass(frozen=True)
class Attachment:
    """An attached file to download later, or a thing such as a location. It is stored, so it must hold no token."""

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
    text: str = ""
    """What it says, in words for the model: a location's coordinates, a poll's options, a sticker's emoji."""
    is_voice_note: bool = False
    """The sender recorded it in the app, so its words count as if they were typed. An audio file's are data."""

    @property
    def has_file(self) -> bool:
        return bool(self.file_id or self.url)


@dataclass(frozen=True)
class Quote:
    """Another message, quoted or forwarded: its author's name, its text and its attachments."""

    name: str
    text: str
    author: Author | None = field(default=None, compare=False)
    """Who wrote it, so that a blocked person's messages can be left out."""
    attachments: tuple[Attachment, ...] = ()
    """Read for a forward, a replied-to message and a thread's root. Elsewhere they are only named."""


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
class Edit:
    """Names the message that an edit replaces."""

    original_id: str
    """The `Incoming.id` of the message as it was first sent, however often it has been edited."""
    original_sent_at: datetime


@dataclass(frozen=True)
class Incoming:
    """Something a person or another bot wrote or pressed. Service events and our own messages never become one."""

    id: str
    """Unique within the channel, and the same on every redelivery."""
    address: Address
    kind: ChatKind
    author: Author
    text: str
    """Plain text, with the bot's own mention taken out and other mentions as `@name`. Never forwarded words."""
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
    """Only some of the group can read this thread, so it is an audience of its own.

    In a direct chat, it makes the thread a session of its own even without `Platform.direct_threads_are_apart`.
    """
    forwarded: tuple[Quote, ...] = ()
    """The messages that this one passes on, each named after its origin. They hold no command and no mention."""
    edit: Edit | None = None
    """Set if this is the whole new version of a message. It has an `id` of its own, and `sent_at` is the edit's time.

    A change that the author did not write, such as a link's preview or a live location's move, is not offered.
    """
    chat_title: str | None = None
    """The name of the group or channel."""
    thread_title: str | None = None
    """The name of the thread or topic. None where this message does not say."""
    organisation: str | None = None
    """What `space` is a part of, such as a Slack Enterprise organisation. Settings may name either."""


@dataclass(frozen=True)
class Button:
    """A button under a message. A press arrives as an `Incoming`, as if the person had typed `command`."""

    label: str
    command: str
    """Such as `/allow K7M2QX9P`; at most 64 bytes."""


_SIGNATURES: Sequence[tuple[bytes, str, FileKind]] = (
    (rb"\x89PNG\r\n", "image/png", "photo"),
    (rb"\xff\xd8\xff", "image/jpeg", "photo"),
    (rb"RIFF....WEBP", "image/webp", "photo"),
    (rb"GIF8[79]a", "image/gif", "photo"),
    (rb"OggS.{24}OpusHead", "audio/ogg", "voice"),
    (rb"OggS.{24}\x01vorbis", "audio/ogg", "audio"),
    (rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", "audio/mpeg", "audio"),
    (rb"....ftypM4[AB] ", "audio/mp4", "audio"),
    (rb"RIFF....WAVE", "audio/wav", "audio"),
    (rb"fLaC", "audio/flac", "audio"),
)


@dataclass(frozen=True)
class File:
    name: str
    content: bytes

    @property
    def media_type(self) -> str | None:
        """The type of an image or a sound, read from its first bytes. None for any other file."""
        return self._recognise()[0]

    @property
    def kind(self) -> FileKind:
        """How to show it: `voice` is Ogg Opus. A channel sends it as a plain file where its platform refuses that."""
        return self._recognise()[1]

    @property
    def voice_seconds(self) -> float:
        """The length of a `voice` file. An Ogg Opus stream's last page counts the samples so far, 48,000 a second."""
        page = self.content.rfind(b"OggS\0")
        samples = int.from_bytes(self.content[page + 6 : page + 14], "little", signed=True)
        return max(round(samples / 48_000, 2), 0.1)

    def _recognise(self) -> tuple[str | None, FileKind]:
        for start, media_type, kind in _SIGNATURES:
            if re.match(start, self.content, re.DOTALL):
                return media_type, kind
        is_m4a = self.content[4:8] == b"ftyp" and self.name.lower().endswith(".m4a")  # some have a video's brand
        return ("audio/mp4", "audio") if is_m4a else (None, "file")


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
    native: Mapping[str, Any] | None = field(default=None, hash=False)
    """The same content in the platform's own blocks, such as a table. If they are refused, `text` is sent."""


@dataclass(frozen=True)
class Question:
    """The incoming message that an outgoing one answers."""

    id: str
    """Its `Incoming.id`, by which a channel can find a slash command's interaction."""
    author: str
    """Its `Author.id`."""
    kind: ChatKind
    message_id: str | None = None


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
    """It shows work in progress, and edits may follow. Send it silently where the platform can."""
    preview_kind: PreviewKind = "message"
    """How a preview is shown, also in the `edit` that finishes a stream. See `PreviewStyle`."""
    question: Question | None = None
    """Set on every message of an answer, in direct chats too."""
    reply_to: str | None = None
    """The id of the message to reply to, for an answer's first message in a group. If that fails, send it anyway."""


@dataclass(frozen=True)
class Rate:
    """At most `count` messages or edits in any `seconds`, shared by everything with the same `scope`."""

    scope: str
    count: int
    seconds: float
    burst: int = 0
    """How many more the platform tolerates now and then. An answer uses them rather than wait for its preview."""


@dataclass(frozen=True)
class PreviewStyle:
    """How a reply is shown while it is written, and the limits that this counts against.

    Every kind starts with `send` and goes on with `edit`, each with the whole text so far. They differ in how they end:

    - `message`: the answer is a new message, and the preview is deleted.
    - `draft`: the answer is a new message, and the preview vanishes by itself. `delete` is not called.
    - `stream`: an `edit` without `preview` turns it into the answer's first message, under the answer's key.
      If that is refused, the answer is a new message and the preview is deleted, though it may still be open.
    """

    kind: PreviewKind = "message"
    start: Sequence[Rate] = ()
    update: Sequence[Rate] = ()
    end: Sequence[Rate] = ()
    """What deleting it or finishing it counts against. No preview starts unless there is room to end it."""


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
