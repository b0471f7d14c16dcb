"""What a script sees and says, in any protocol."""

import base64
import io
import json
import os
import re
from collections import deque
from dataclasses import dataclass, field, replace

from PIL import Image

IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)  # a string is sent as it is
    id: str | None = None

    @property
    def json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Think:
    text: str


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str | None = None
    chunk_size: int = 40
    chunk_delay: float = 0
    cut_after: int | None = None  # the stream ends, with no finish, after this many chunks
    stall_after: int | None = None  # or goes silent
    truncated: bool = False
    parts: list = field(default_factory=list)  # Think, str and Call in an order of their own, where a protocol has one
    pings: int = 0  # before the answer, a tenth of a second apart

    @property
    def in_order(self):
        return self.parts or [*filter(None, [self.thinking and Think(self.thinking), self.text]), *self.calls]

    @property
    def tokens(self):
        return tokens(self.text + (self.thinking or "") + "".join(call.name + call.json for call in self.calls))

    def within(self, limit):
        """A model stops at the request's limit."""
        if limit is None or self.tokens <= limit:
            return self
        return replace(self, text=self.text[: 4 * limit], calls=[], thinking=None, truncated=True)

    def pieces(self, text):
        return [text[at : at + self.chunk_size] for at in range(0, len(text), self.chunk_size)]


@dataclass
class Fail:
    status: int
    retry_after: float | str | None = None
    message: str = "The scripted model failed."
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Events sent exactly as given, to imitate a server with habits of its own."""

    events: list


@dataclass
class SeenMessage:
    role: str
    text: str
    calls: list = field(default_factory=list)
    images: list = field(default_factory=list)


@dataclass
class SeenImage:
    media_type: str
    size: tuple
    content: bytes = field(repr=False)


@dataclass
class Heard:
    """A request for a transcript."""

    name: str
    content: bytes = field(repr=False)
    fields: dict


@dataclass
class Seen:
    body: dict = field(repr=False)
    system: str
    tools: list
    messages: list

    @property
    def model(self):
        return self.body["model"]

    @property
    def limit(self):
        return next(
            filter(None, map(self.body.get, ("max_completion_tokens", "max_tokens", "max_output_tokens"))), None
        )

    @property
    def images(self):
        return [image for message in self.messages for image in message.images]

    @property
    def last_user(self):
        return next((message.text for message in reversed(self.messages) if message.role == "user"), "")

    @property
    def results(self):
        start = max((at for at, message in enumerate(self.messages) if message.role == "user"), default=0)
        return [message.text for message in self.messages[start:] if message.role == "tool"]

    @property
    def text(self):
        parts = [self.system]
        for message in self.messages:
            parts += [message.text, *(f"{call.name} {call.json}" for call in message.calls)]
        return "\n".join(filter(None, parts))

    @property
    def prompt(self):
        """What is billed: the tools' schemas, then the text."""
        return (json.dumps(self.body["tools"]) if self.tools else "") + self.text

    @property
    def tokens(self):
        return tokens(self.prompt)


class Refused(Exception):
    def __init__(self, reason, status=400):
        super().__init__(reason)
        self.status = status


class PromptCache:
    """Remembers the latest prompts. A hit is an earlier prompt that this one starts with."""

    def __init__(self):
        self._prompts = deque(maxlen=32)

    def hit(self, seen):
        prompt = f"{seen.model}\n{seen.prompt}"
        known = max((len(each) for each in self._prompts if prompt.startswith(each)), default=0)
        self._prompts.append(prompt)
        return max(0, known - len(seen.model) - 1) // 4


def tokens(text):
    return -(-len(text) // 4)


def new_id(prefix):
    return f"{prefix}_{os.urandom(8).hex()}"


def require(condition, reason):
    if not condition:
        raise Refused(reason)


def require_image(media_type, data):
    require(media_type in IMAGE_TYPES, f"unsupported image type {media_type}")
    require(len(data) <= 5 * 2**20, "image exceeds 5 MB maximum")
    try:
        content = base64.b64decode(data, validate=True)
        with Image.open(io.BytesIO(content)) as picture:
            picture.load()
    except (ValueError, OSError):
        raise Refused("could not process image") from None
    require(picture.get_format_mimetype() == media_type, f"image does not match its media type {media_type}")
    require(max(picture.size) <= 8000, "image dimensions exceed 8000 pixels")
    return SeenImage(media_type, picture.size, content)


def require_name(name):
    require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name or ""), f"invalid tool name {name!r}")
    return name
