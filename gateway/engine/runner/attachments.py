"""Saves a message's attachments where tools can read them, and converts them to text or images for the model."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from channels.errors import SendFailed, TryAgain
from channels.protocol import Channel
from channels.sizes import size_in_words
from channels.types import Attachment
from gateway.agent.models import tokens
from gateway.agent.models.entries import Image, UserMessage
from gateway.agent.models.protocol import ModelFacts
from gateway.agent.models.speech import Recording
from gateway.agent.prompt import NO_TEXT, as_data
from gateway.agent.tool import ToolError
from gateway.backends.media.images import fitted
from gateway.backends.media.names import ATTACHMENTS, safe_name, unique_name
from gateway.backends.media.pdf import is_pdf, pdf_text
from gateway.backends.media.retrying import with_retries
from gateway.backends.workspace.disk import Workspace
from gateway.config import platforms
from gateway.engine.runner.voice import transcribe
from gateway.sessions.runs.budgets import BudgetReached
from gateway.sessions.runs.meter import Meter
from gateway.store import outbox
from gateway.store.database import Db, Store
from gateway.store.tables import InboxRow
from gateway.util.text import decode_unless_binary, plain_newlines

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_DOWNLOAD_BYTES = 20_000_000
MAX_FILES = 10
MAX_TEXT_TOKENS = 8000
"""The most text that all of one message's files may add to the prompt."""
FOLDER = f"scratch/{ATTACHMENTS}"

_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a")
# Few, since one decoded image can take hundreds of megabytes.
_THREADS = ThreadPoolExecutor(max_workers=2, thread_name_prefix="media")


@dataclass(frozen=True)
class Unpacked:
    text: str
    """The text to put with the message. It also tells the model of each file that could not be read."""
    images: tuple[Image, ...]
    notices: list[str]
    """What to tell the chat about files that could not be read."""
    readable: bool
    """Whether the model was given some content, or a file of a type that is left to its tools."""


@dataclass(frozen=True)
class AttachmentReader:
    """Downloads a run's attachments, saves them in its scratch folder and reads them for the model."""

    meter: Meter
    workspace: Workspace
    channel: Callable[[], Channel | None]

    async def fetch(self, store: Store, row_id: int) -> None:
        """Unpack an inbox row's attachments into its message, so that a transcript is paid for once."""
        found = await self.unpack(await store.read(lambda db: db.get_one(InboxRow, row_id).attachments))

        def keep(db: Db) -> None:
            row = db.get_one(InboxRow, row_id)
            asks_nothing = not found.readable and row.message.content == NO_TEXT
            row.message = row.message.model_copy(
                update={"attached": found.text, "images": found.images, "note": asks_nothing}
            )
            row.attachments = ()
            outbox.post(db, f"attachment:{row.source_id}", row.address, "\n".join(found.notices))

        await store.write(keep)

    async def unpack(self, attachments: Sequence[Attachment]) -> Unpacked:
        """Download, save and read the attachments. It is safe to repeat, and raises only `BudgetReached`."""
        model = self.meter.caller.models[0]
        await self.meter.catalog.prepare([model])
        taken = attachments[:MAX_FILES]
        unpacking = _Unpacking(self, self.meter.catalog.get(model).facts, len(taken))
        for attachment in taken:
            await unpacking.add(attachment)
        if len(attachments) > MAX_FILES:
            unpacking.notices.append(f"I took only the first {MAX_FILES} of these {len(attachments)} files.")
            unpacking.lines.append(f"[{len(attachments) - MAX_FILES} more files were left out.]")
        return Unpacked("\n".join(unpacking.lines), tuple(unpacking.images), unpacking.notices, unpacking.readable)

    async def text_of(self, attachment: Attachment) -> str:
        """Return the whole redacted text of a text file or a PDF. Raises ValueError with a sentence for the chat."""
        try:
            text = await _in_thread(_text, await self.download(attachment), self.workspace.redact)
            if text is None:
                raise ValueError("it is not a text file")
        except ValueError as error:
            raise ValueError(_cannot_read(self.name_of(attachment), str(error))) from None
        return text

    async def download(self, attachment: Attachment) -> bytes:
        channel = self.channel()
        if channel is None:
            raise ValueError(f"the channel {self.meter.caller.run.channel} is not set up any more")
        try:
            content = await with_retries(lambda: channel.download(attachment, MAX_DOWNLOAD_BYTES))
        except SendFailed as failure:
            reason = self.workspace.redact(str(failure)).rstrip(".")
            raise ValueError(f"{reason}. Send it again later" if isinstance(failure, TryAgain) else reason) from None
        if not content:
            raise ValueError("it is empty")
        return content

    def name_of(self, attachment: Attachment) -> str:
        return safe_name(self.workspace.redact(attachment.name))


class _Unpacking:
    def __init__(self, reader: AttachmentReader, facts: ModelFacts, count: int) -> None:
        self.lines: list[str] = []
        self.images: list[Image] = []
        self.notices: list[str] = []
        self.readable = False
        self._reader, self._facts = reader, facts
        self._platform = platforms.get(channel.platform if (channel := reader.channel()) else "")
        self._model, self._redact = reader.meter.caller.models[0], reader.workspace.redact
        text_tokens = min(MAX_TEXT_TOKENS, facts.context_window // 4) if facts.context_window else MAX_TEXT_TOKENS
        self._tokens_each = text_tokens // max(count, 1)

    async def add(self, attachment: Attachment) -> None:
        name = where = self._reader.name_of(attachment)
        try:
            content = await self._reader.download(attachment)
            path = await self._save(f"{FOLDER}/{await _in_thread(unique_name, name, content)}", content)
            where = f"{path} ({size_in_words(len(content))})"
            self.lines.append(f"[Attached: {where}]{await self._read(attachment, name, path, content)}")
            self.readable = True
        except BudgetReached:
            raise
        except Exception as error:
            if not isinstance(error, ValueError):
                log.exception("The attachment %s could not be unpacked", name)
            reason = str(error) if isinstance(error, ValueError) else "something went wrong, and the log says what"
            self.notices.append(_cannot_read(name, reason))
            self.lines.append(f"[Attached: {where}. It could not be read, and the sender was told: {reason}]")

    async def _read(self, attachment: Attachment, name: str, path: str, content: bytes) -> str:
        """Return what the model is told of a file's content. Its bytes decide its type, before what it claims."""
        if not content.startswith(_IMAGE_STARTS):
            text = await _in_thread(_text, content, self._redact)
            if text is not None:
                return await self._quoted("file", text, path, content)
        if attachment.kind == "image" or content.startswith(_IMAGE_STARTS):
            await self._show(content)
            return f" It is image {len(self.images)} of this message."
        if attachment.kind == "audio" and self._platform.capabilities.voice:
            recording = Recording(name, content, attachment.media_type or "audio/ogg", attachment.seconds)
            words = self._redact(await transcribe(self._reader.meter, recording))
            return await self._quoted("transcript", words, path, content)
        self.notices.append(f"I can't read this type of file myself, but `{name}` is saved for my tools.")
        return " It is not text, a PDF, an image or audio."

    async def _show(self, content: bytes) -> None:
        if self._facts.takes_images is False:
            raise ValueError(f"the model {self._model} can't see images")
        image, window = await _in_thread(fitted, content), self._facts.context_window
        size = tokens.of_message(UserMessage(content="", images=(*self.images, image)))
        if self.images and window and size > window // 2:
            raise ValueError(f"the model {self._model} has no room for more images in one message")
        self.images.append(image)

    async def _quoted(self, source: str, text: str, path: str, content: bytes) -> str:
        start = tokens.head(text, self._tokens_each)
        if start == text:
            return f"\n{as_data(source, text)}"
        if (whole := text.encode()) != content:
            path = await self._save(f"{path}.txt", whole)
        return f"\n{as_data(source, start)}\n[{len(text) - len(start)} more characters. The whole text is in {path}]"

    async def _save(self, path: str, content: bytes) -> str:
        try:
            return await self._reader.workspace.save(path, content)
        except ToolError as error:
            raise ValueError(f"it could not be saved. {error}") from None


def _text(content: bytes, redact: Callable[[str], str]) -> str | None:
    text = pdf_text(content) if is_pdf(content) else decode_unless_binary(content)
    text = text and plain_newlines(text).replace("\0", "")
    return text and redact(text)


def _cannot_read(name: str, reason: str) -> str:
    return f"I can't read `{name}`: {reason}{'' if reason.endswith(('.', '`')) else '.'}"


async def _in_thread(work: Callable[..., T], *arguments: object) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)
