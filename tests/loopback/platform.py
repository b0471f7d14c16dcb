"""What the loopback platforms have in common, so that one test can run on any of them.

A platform keeps its chats whether or not a bot is connected, as the real one does.
"""

import asyncio
import mimetypes
import re
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web

from channels.platform import Capabilities

VOICE_SECONDS = 30


@dataclass(frozen=True)
class Person:
    id: str
    name: str
    is_bot: bool = False
    roles: tuple = ()


@dataclass(frozen=True)
class Place:
    """`chat` and `thread` are those of the adapter's Address; `space` is the guild or workspace."""

    chat: str
    thread: str | None = None
    space: str | None = None
    direct: bool = False


@dataclass
class Shown:
    """A message of the bot's, as it stands now."""

    id: str
    chat: str
    thread: str | None
    text: str
    formatted: bool = False
    buttons: dict = field(default_factory=dict)  # label -> data
    file: tuple | None = None  # name, bytes
    versions: list = field(default_factory=list)  # every text it has had, the present one last
    deleted: bool = False
    pings: list = field(default_factory=list)  # who it notified: "everyone", or user and role ids


async def eventually(check, timeout=20, what=None):
    """Wait until check() is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what or check}")
        await asyncio.sleep(0.02)
    return value


def files_of(attach):
    """(name, bytes, media type) for each. A bare name stands for a file that holds a few words."""
    given = attach if isinstance(attach, list) else [attach] if attach else []
    pairs = [(each, f"the content of {each}".encode()) if isinstance(each, str) else each for each in given]
    return [(name, content, media_type_of(name)) for name, content in pairs]


def media_type_of(name):
    return "audio/ogg" if name.endswith(".ogg") else mimetypes.guess_type(name)[0] or "application/octet-stream"


class Platform(ABC):
    """One bot's view of a platform. Use as `async with Telegram() as platform`."""

    name: str
    capabilities = Capabilities()
    lacks = frozenset()
    """What the contract suite and the chaos run must not expect of it:

    groups, other people (than the owner), quotes (of a message replied to), albums, menu, signs (of work), durations
    (of voice notes), sizes, file servers (over HTTP), refused formatting, length limit, history (from before the first
    start), thread history, and idempotency (so a message whose receipt was lost is sent again, marked).
    """

    def __init__(self):
        self.shown = []  # every Shown, oldest first, deleted ones too
        self.refusals = []  # why each request was refused as malformed, too long or too fast
        self.busy_signs = []  # (chat, thread) of each typing signal or reaction
        self.menu = []  # command names, once the bot has published them
        self.enforce_rates = True
        self.fail_sends_with = None  # an HTTP status for every send and edit; none of them takes effect
        self.lose_receipts = 0  # this many sends take effect, and then the connection is cut before the answer
        self.refuse_formatting = False
        self.token_valid = True
        self.files = {}  # id -> (name, bytes, media type) of what people attached
        self.downloads = []  # the headers of each request for a file's bytes
        self.fail_downloads = []  # an HTTP status for each of the next downloads
        self.redirect_downloads_to = None
        self.endless_downloads = False  # a file is repeated for as long as it is read

    @abstractmethod
    async def __aenter__(self): ...

    @abstractmethod
    async def __aexit__(self, *exc): ...

    @abstractmethod
    def settings(self):
        """This bot's section under `channels:` in agents.yaml: type, tokens and apiUrl."""

    @abstractmethod
    def adapter(self, name):
        """The real adapter, pointed at this server."""

    @property
    @abstractmethod
    def connected(self):
        """Whether a bot is polling or has its socket open."""

    @abstractmethod
    def person(self, name, *, is_bot=False, roles=()):
        """A new Person."""

    @abstractmethod
    def dm(self, person):
        """The Place of this person's chat with the bot."""

    def group(self):
        """A new group that the bot is in."""
        raise NotImplementedError

    async def thread(self, group, person, root_text):
        """A new thread or topic, which that person starts with these words."""
        raise NotImplementedError

    @abstractmethod
    async def say(self, place, person, text, *, mention=False, mention_other=None, reply_to=None, attach=None, at=None):
        """Write a message and return its id.

        mention_other is a Person, reply_to a message id, and `at` seconds since the epoch.
        attach is a file name, a (name, bytes) pair or a list of either. A name in .ogg is sent as a voice note.
        """

    @abstractmethod
    async def command(self, place, person, name, arguments="", attach=None):
        """Use a command the way this platform's users would in that place."""

    async def press(self, shown, person, label):
        """Press a button on one of the bot's messages."""
        raise NotImplementedError

    @abstractmethod
    async def service_events(self, place, person):
        """A join, an edit that adds a mention of the bot, a pin and the like. No new message."""

    @abstractmethod
    async def drop_connections(self):
        """Cut every open poll or socket."""

    def secrets(self):
        return [value for key, value in self.settings().items() if re.search("token|password", key.lower())]

    async def serve_file(self, request, file_id):
        self.downloads.append(request.headers)
        if self.fail_downloads:
            return web.Response(status=self.fail_downloads.pop(0))
        if self.redirect_downloads_to:
            raise web.HTTPFound(self.redirect_downloads_to)
        if file_id not in self.files:
            raise web.HTTPNotFound
        _, content, media_type = self.files[file_id]
        if not self.endless_downloads:
            return web.Response(body=content, content_type=media_type)
        response = web.StreamResponse()
        await response.prepare(request)
        with suppress(ConnectionError):
            while True:
                await response.write(content)
                await asyncio.sleep(0)
        return response

    def messages(self, place=None):
        """The bot's messages that can be seen in that place, or anywhere."""
        return [
            message
            for message in self.shown
            if not message.deleted and (place is None or (message.chat, message.thread) == (place.chat, place.thread))
        ]

    def texts(self, place=None):
        return [message.text for message in self.messages(place)]

    async def wait_for(self, place, words, timeout=20):
        """The first message of the bot's in that place that holds these words."""
        return await eventually(
            lambda: next((message for message in self.messages(place) if words in message.text), None),
            timeout,
            lambda: f"{words!r} in {place}; shown: {[(m.chat, m.thread, m.text) for m in self.messages()]}",
        )
