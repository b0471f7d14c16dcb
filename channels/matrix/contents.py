"""What each kind of event holds: words, files, and things such as a location or a poll."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from channels.matrix.api import Json
from channels.matrix.encryption import ENCRYPTED
from channels.matrix.formatting import Formatted
from channels.types import Attachment, kind_of

_FILES = ("m.image", "m.file", "m.audio", "m.video")
_REPLY_COPY = re.compile(r"> (?:\* )?<@[^\n]*\n(?:>[^\n]*\n)*\n")
_NO_KEY = (
    "Its key never came, so it can't be read. Ask the sender to write it again. If that fails too, they can type "
    "/discardsession in Element, and check that their app encrypts for unverified devices."
)


@dataclass(frozen=True)
class Contents:
    text: str = ""
    attachments: tuple[Attachment, ...] = ()
    pills: dict[str, str] = field(default_factory=dict)
    """The label under which the text names each person, by their id."""


def field_of(source: object, kind: type, *path: str) -> Any:
    """The value at a path, or the empty one of its kind. Nothing checks the shape of what people send."""
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return source if isinstance(source, kind) else kind()


def contents_of(kind: str, content: Json) -> Contents | None:
    """What an event says. None for a reaction, a vote, a change to the room or a deleted message."""
    body = field_of(content, str, "body")
    match kind if content else None:
        case "m.room.message":
            return _message(content)
        case "m.sticker":
            return Contents(attachments=(_file(content, "sticker", text=body),))
        case "m.poll.start" | "org.matrix.msc3381.poll.start":
            return _thing("poll", _poll(field_of(content, dict, "m.poll") or field_of(content, dict, kind)))
        case "m.beacon_info" | "org.matrix.msc3672.beacon_info" if content.get("live"):
            return _thing("live location", "Its position is not passed on.")
        case "m.call.invite" | "m.call.notify" | "org.matrix.msc4075.rtc.notification":
            return _thing("call", "Calls can't be taken.")
    return _thing("encrypted message", _NO_KEY) if kind == ENCRYPTED and content else None


def _thing(name: str, text: str) -> Contents:
    return Contents(attachments=(Attachment(name, "other", text=text),))


def _message(content: Json) -> Contents:
    kind, body = field_of(content, str, "msgtype"), field_of(content, str, "body")
    if kind == "m.location":
        return _thing("location", f"{field_of(content, str, 'geo_uri').removeprefix('geo:')} ({body})")
    if kind == "m.key.verification.request":
        return _thing("request to verify this device", "It can't be verified. Encrypted chats work without that.")
    if kind in _FILES and field_of(content, str, "filename") in ("", body):  # otherwise the body is a caption
        return Contents(attachments=(_file(content, body),))
    files = [content] if kind in _FILES else field_of(content, list, "itemtypes")  # a gallery's
    attachments = tuple(_file(each, field_of(each, str, "filename") or field_of(each, str, "body")) for each in files)
    if field_of(content, dict, "m.relates_to", "m.in_reply_to") and (copy := _REPLY_COPY.match(body)):
        body = body[copy.end() :]
    # The body is what was typed. Its HTML has often turned `__init__` into a bold word.
    formatted = Formatted(field_of(content, str, "formatted_body"), body)
    text = formatted.text if formatted.says_more or not body else body
    if not (text.strip() or attachments):
        return _thing("message", f"It is of the kind {kind[:80]!r}, and has no text.")
    return Contents(f"*{text}*" if kind == "m.emote" else text, attachments, formatted.pills)


def _file(content: object, name: str, text: str = "") -> Attachment:
    sealed, info = field_of(content, dict, "file"), field_of(content, dict, "info")
    keys = [field_of(sealed, str, *path) for path in (("key", "k"), ("hashes", "sha256"), ("iv",))] if sealed else []
    url, media_type = field_of(sealed or content, str, "url"), field_of(info, str, "mimetype").partition(";")[0]
    claimed = (field_of(content, str, "msgtype") or field_of(content, str, "itemtype")).removeprefix("m.")
    return Attachment(
        name or "file",
        kind_of(media_type or claimed),
        media_type or None,
        size=field_of(info, int, "size") or None,
        seconds=min(max(field_of(info, int, "duration"), 0), 10**12) / 1000 or None,
        file_id=json.dumps([url, *keys]) if url else None,
        text=text,
        is_voice_note=isinstance(content, dict) and ("org.matrix.msc3245.voice" in content or "m.voice" in content),
    )


def _poll(poll: Json) -> str:
    def words(source: object) -> str:
        texts = field_of(source, list, "m.text")
        return str(field_of(texts[0], str, "body") if texts else field_of(source, str, "org.matrix.msc1767.text"))

    return f"{words(poll.get('question'))} Options: {'; '.join(map(words, field_of(poll, list, 'answers')))}"
