"""Reads WhatsApp's messages."""

import json
import mimetypes
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from channels.commands import parse_command
from channels.types import Address, Attachment, Author, Incoming, kind_of
from channels.whatsapp.wire import Json

_MEDIA = ("image", "audio", "video", "document", "sticker")
_SUFFIXES = {"audio/ogg": ".ogg", "image/webp": ".webp"}  # Python knows the first as .oga, and not the second.
_MAX_UNKNOWN_CHARS = 1000


def values_in(page: Json) -> Iterator[Json]:
    changes = (change for entry in objects_in(page, "entry") for change in objects_in(entry, "changes"))
    return (value for change in changes if isinstance(value := change.get("value"), dict))


def objects_in(parent: Json, key: str) -> list[Json]:
    """A list's objects. A page that could not be read would come again, and hold up every later message."""
    return [each for each in parent.get(key) or () if isinstance(each, dict)]


def names_in(value: Json) -> dict[str, str]:
    named = (each for each in objects_in(value, "contacts") if isinstance(each.get("profile"), dict))
    return {str(each.get("wa_id")): str(name) for each in named if (name := each["profile"].get("name"))}


def read(channel: str, message: Json, names: Mapping[str, str]) -> Incoming | None:
    """None for a reaction, which asks for nothing."""
    kind, sender, seconds = message.get("type", "unknown"), message["from"], str(message.get("timestamp"))
    if kind == "reaction":
        return None
    content = message.get(kind) or {}
    text = (content.get("body") if kind == "text" else content.get("caption") if kind in _MEDIA else "") or ""
    return Incoming(
        id=message["id"],
        address=Address(channel, sender),
        kind="direct",
        author=Author(sender, names.get(sender, sender)),
        text=text,
        sent_at=datetime.fromtimestamp(int(seconds), UTC) if seconds.isdecimal() else datetime.now(UTC),
        message_id=message["id"],
        command=parse_command(text),
        attachments=() if kind == "text" else (_file(kind, content) if kind in _MEDIA else _thing(kind, content),),
    )


def _file(kind: str, media: Json) -> Attachment:
    media_type = (media.get("mime_type") or "").partition(";")[0].strip()
    is_voice = bool(media.get("voice"))
    suffix = _SUFFIXES.get(media_type) or mimetypes.guess_extension(media_type) or ""
    name = media.get("filename") or {"image": "photo"}.get(kind, "voice" if is_voice else kind) + suffix
    return Attachment(name, kind_of(media_type), media_type or None, file_id=media.get("id"), is_voice_note=is_voice)


def _thing(kind: str, content: object) -> Attachment:
    """A kind that the beta may add, such as a location. The model can read its fields as they are."""
    fields = json.dumps(content, ensure_ascii=False)[:_MAX_UNKNOWN_CHARS]
    return Attachment(kind, "other", text=f"{kind}: {fields}" if content else "")
