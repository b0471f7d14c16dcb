"""Saves a message's attachments where tools can read them, and converts them to text or images for the model."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from channels.charsets import decode_unless_binary
from channels.errors import SendFailed, TryAgain
from channels.protocol import Channel
from channels.sizes import size_in_words
from channels.types import Attachment
from gateway.agent.models import tokens
from gateway.agent.models.entries import Image, UserMessage
from gateway.agent.models.protocol import ModelFacts
from gateway.agent.models.speech import Recording
from gateway.agent.prompt import NO_TEXT, SPOKEN, as_data
from gateway.agent.tool import ToolError
from gateway.backends.media.documents import about_scans, in_thread, may_be_document, read_document
from gateway.backends.media.images import fitted
from gateway.backends.media.names import ATTACHMENTS, safe_name, unique_name
from gateway.backends.media.pdf import MAX_PICTURES, ONLY_A_SCAN, Document, pictures_of
from gateway.backends.media.retrying import with_retries
from gateway.backends.workspace.disk import Workspace
from gateway.config import platforms
from gateway.engine.runner.voice import transcribe
from gateway.sessions.runs.answers import paragraphs
from gateway.sessions.runs.budgets import BudgetReached
from gateway.sessions.runs.meter import Meter
from gateway.store import outbox, scopes
from gateway.store.database import Db, Store
from gateway.store.tables import InboxRow
from gateway.util.shares import SharedThreads
from gateway.util.text import plain_newlines

log = logging.getLogger(__name__)

MAX_DOWNLOAD_BYTES = 20_000_000
MAX_FILES = 10
MAX_TEXT_TOKENS = 8000
"""The most text that all of one message's files may add to the prompt."""
FOLDER = f"scratch/{ATTACHMENTS}"

_DECODERS = SharedThreads("images", total=12, each=1)  # large ones wait in theirs, and are decoded one at a time
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a")


@dataclass(frozen=True)
class Unpacked:
    text: str
    """The text to put with the message. It also tells the model of each file that could not be read."""
    images: tuple[Image, ...]
    notices: list[str]
    """What to tell the chat about files that could not be read."""
    readable: bool
    """Whether the model was given some content, or a file of a type that is left to its tools."""
    spoken: str
    """The words of the sender's own voice notes. They become the message's content, which search and recall go by."""


@dataclass(frozen=True)
class AttachmentReader:
    """Downloads a run's attachments, saves them in its scratch folder and reads them for the model."""

    meter: Meter
    workspace: Workspace
    channel: Callable[[], Channel | None]

    async def fetch(self, store: Store, row_id: int) -> None:
        """Unpack an inbox row's attachments into its message, so that a transcript is paid for once."""
        unread = await store.read(lambda db: db.get_one(InboxRow, row_id))
        found = await self.unpack(unread.attachments)

        def keep(db: Db) -> None:
            row = db.get_one(InboxRow, row_id)
            typed = "" if row.message.content == NO_TEXT else row.message.content
            content, asks_nothing = paragraphs(found.spoken, typed) or NO_TEXT, not (found.readable or typed)
            row.message = row.message.model_copy(
                update={"content": content, "attached": found.text, "images": found.images, "note": asks_nothing}
            )
            row.attachments = ()
            outbox.post(db, f"attachment:{row.source_id}", row.address, "\n".join(found.notices), answers=row)

        await store.write_in(scopes.of_audience(unread.audience), keep)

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
        spoken = paragraphs(*unpacking.spoken.values())
        text = "\n".join([*unpacking.lines, SPOKEN] if spoken else unpacking.lines)
        return Unpacked(text, tuple(unpacking.images), unpacking.notices, unpacking.readable, spoken)

    async def text_of(self, attachment: Attachment) -> str:
        """Return the redacted text of a text file or a document. Raises ValueError with a sentence for the chat."""
        try:
            found = await _document(attachment.name, await self.download(attachment), self.workspace.redact)
            if found is None or (found.scanned and not found.text):
                raise ValueError("it is not a text file")
        except ValueError as error:
            raise ValueError(_cannot_read(self.name_of(attachment), str(error))) from None
        return found.text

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
        self.spoken: dict[Attachment, str] = {}
        self._reader, self._facts = reader, facts
        self._platform = platforms.get(channel.platform if (channel := reader.channel()) else "")
        self._model, self._redact = reader.meter.caller.models[0], reader.workspace.redact
        text_tokens = min(MAX_TEXT_TOKENS, facts.context_window // 4) if facts.context_window else MAX_TEXT_TOKENS
        self._tokens_each = text_tokens // max(count, 1)

    async def add(self, attachment: Attachment) -> None:
        """Read an attachment. If it comes with words of its own, the chat hears no complaint about its file."""
        if not attachment.text:
            return await self._add_file(attachment)
        words = tokens.clipped(self._redact(attachment.text), self._tokens_each)
        if attachment.is_voice_note:
            self.spoken[attachment] = words
        else:
            self.lines.append(as_data(self._reader.name_of(attachment), words))
        self.readable = True
        if attachment.has_file:
            await self._add_file(attachment, quietly=True)

    async def _add_file(self, attachment: Attachment, *, quietly: bool = False) -> None:
        name = where = self._reader.name_of(attachment)
        notices = len(self.notices)
        try:
            content = await self._reader.download(attachment)
            path = await self._save(f"{FOLDER}/{await asyncio.to_thread(unique_name, name, content)}", content)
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
            told = "" if quietly else ", and the sender was told"
            self.lines.append(f"[Attached: {where}. It could not be read{told}: {reason}]")
        if quietly:
            del self.notices[notices:]

    async def _read(self, attachment: Attachment, name: str, path: str, content: bytes) -> str:
        """Return what the model is told of a file's content. Its bytes decide its type, before what it claims."""
        if not content.startswith(_IMAGE_STARTS):
            found = await _document(name, content, self._redact)
            if found is not None:
                text = await self._quoted("file", found.text, path, content) if found.text or not found.scanned else ""
                return text + (await self._show_scans(found, content) if found.scanned else "")
        if attachment.kind == "image" or content.startswith(_IMAGE_STARTS):
            await self._show(content)
            return f" It is image {len(self.images)} of this message."
        if attachment.kind == "audio" and self._platform.capabilities.voice:
            recording = Recording(name, content, attachment.media_type or "audio/ogg", attachment.seconds)
            words = self._redact(await transcribe(self._reader.meter, recording))
            if not attachment.is_voice_note:
                return await self._quoted("transcript", words, path, content)
            self.spoken[attachment], rest = await self._cut(words, path, content)
            return rest
        self.notices.append(f"I can't read this type of file myself, but `{name}` is saved for my tools.")
        return " It is not text, a document, an image or audio."

    async def _show(self, content: bytes) -> None:
        if self._facts.takes_images is False:
            raise ValueError(f"the model {self._model} can't see images")
        if not self._has_room(image := await _DECODERS.run(fitted, content)):
            raise ValueError(f"the model {self._model} has no room for more images in one message")
        self.images.append(image)

    def _has_room(self, image: Image) -> bool:
        window = self._facts.context_window
        size = tokens.of_message(UserMessage(content="", images=(*self.images, image)))
        return not (self.images and window and size > window // 2)

    async def _show_scans(self, document: Document, content: bytes) -> str:
        if self._facts.takes_images is False:
            if not document.text:
                raise ValueError(f"{ONLY_A_SCAN}, and the model {self._model} can't see images")
            return f"\n[{len(document.scanned)} of its pages are scans, which you can't see.]"
        first, shown = len(self.images) + 1, []
        wanted = document.scanned[: max(1, MAX_PICTURES - len(self.images))]
        pictures = await in_thread(pictures_of, content, wanted)
        if not (pictures or document.text):
            raise ValueError("the PDF holds no text, and its pages could not be drawn")
        for number, image in pictures.items():
            if self._has_room(image):
                self.images.append(image)
                shown.append(number)
        return f"\n{about_scans(shown, document.scanned, first)}"

    async def _quoted(self, source: str, text: str, path: str, content: bytes) -> str:
        start, rest = await self._cut(text, path, content)
        return f"\n{as_data(source, start)}{rest}"

    async def _cut(self, text: str, path: str, content: bytes) -> tuple[str, str]:
        """Return as much of a file's text as fits, and a line that says where the rest is."""
        start = tokens.head(text, self._tokens_each)
        if start == text:
            return text, ""
        if (whole := text.encode()) != content:
            path = await self._save(f"{path}.txt", whole)
        return start, f"\n[{len(text) - len(start)} more characters. The whole text is in {path}]"

    async def _save(self, path: str, content: bytes) -> str:
        try:
            return await self._reader.workspace.save(path, content)
        except ToolError as error:
            raise ValueError(f"it could not be saved. {error}") from None


async def _document(name: str, content: bytes, redact: Callable[[str], str]) -> Document | None:
    """Read a document or a text file, and redact it. None if it is neither."""
    found = await in_thread(read_document, name, content) if may_be_document(content[:1024]) else None
    return await asyncio.to_thread(_cleaned, found, content, redact)


def _cleaned(found: Document | None, content: bytes, redact: Callable[[str], str]) -> Document | None:
    if (text := found.text if found else decode_unless_binary(content)) is None:
        return None
    return Document(redact(plain_newlines(text).replace("\0", "")), found.scanned if found else ())


def _cannot_read(name: str, reason: str) -> str:
    return f"I can't read `{name}`: {reason}{'' if reason.endswith(('.', '`')) else '.'}"
