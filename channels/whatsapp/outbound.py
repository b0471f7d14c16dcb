"""Sends a text or a file."""

from contextlib import suppress
from pathlib import PurePath

from channels.errors import Refused
from channels.types import REPEAT_MARK, File, Outgoing
from channels.whatsapp.wire import Json, Wire

_MAX_IMAGE_BYTES = 5 * 2**20
_ANY_FILE = "application/octet-stream"
_OFFICE = "application/vnd.openxmlformats-officedocument"
_TYPES = {
    ".mp4": "video/mp4",
    ".pdf": "application/pdf",
    ".txt": "text/plain",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
}
"""WhatsApp refuses most other types, such as GIF, CSV and ZIP, but takes the same bytes as `_ANY_FILE`."""


async def send(wire: Wire, message: Outgoing) -> str:
    mark = REPEAT_MARK if message.unsure_since else ""
    if message.part:
        # On a line of its own, or a list, a quote or a code block at the start would not be one.
        gap = mark and not message.part.text[0].isalnum()
        body = (mark.rstrip() + "\n" if gap else mark) + message.part.text
        return await _post(wire, message, "text", {"body": body, "preview_url": False})
    assert message.file
    if (form := _form_of(message.file)) != ("document", _ANY_FILE):
        with suppress(Refused):
            return await _send_file(wire, message, message.file, *form, mark)
    return await _send_file(wire, message, message.file, "document", _ANY_FILE, mark)


def _form_of(file: File) -> tuple[str, str]:
    """The kind of message and the media type that show a file best."""
    media_type = file.media_type or _TYPES.get(PurePath(file.name).suffix.lower(), _ANY_FILE)
    if media_type in ("image/jpeg", "image/png") and len(file.content) <= _MAX_IMAGE_BYTES:
        return "image", media_type
    if file.kind == "voice" or media_type in ("audio/mpeg", "audio/mp4"):
        return "audio", media_type
    return "video" if media_type == "video/mp4" else "document", _ANY_FILE if file.media_type else media_type


async def _send_file(wire: Wire, message: Outgoing, file: File, kind: str, media_type: str, mark: str) -> str:
    content = {"id": await wire.upload(file.name, file.content, media_type)}
    if kind == "document":
        content["filename"] = file.name
    if mark and kind != "audio":
        content["caption"] = mark.strip()
    return await _post(wire, message, kind, content)


async def _post(wire: Wire, message: Outgoing, kind: str, content: Json) -> str:
    if message.reply_to:
        with suppress(Refused):
            return await wire.send(message.address.chat, kind, content, message.reply_to)
    return await wire.send(message.address.chat, kind, content)
