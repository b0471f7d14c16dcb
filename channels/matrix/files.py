"""Uploads and downloads. In an encrypted room, a file is encrypted too, and its key travels in the message."""

import asyncio
import io
import json
import mimetypes
import re
from contextlib import suppress
from urllib.parse import quote, urlsplit

from nio import Api, EncryptionError
from nio.crypto.attachments import decrypt_attachment, encrypt_attachment

from channels.download import FileHosts, file_id_of
from channels.errors import Refused
from channels.matrix import MatrixSettings
from channels.matrix.api import Homeserver, Json
from channels.types import Attachment, File

_ANY = "application/octet-stream"
_MEDIA = re.compile(r"mxc://([\w\[][\w.:\[\]-]*)/([\w-]+)", re.ASCII)
_KINDS = {"photo": "m.image", "voice": "m.audio", "audio": "m.audio", "file": "m.file"}
_SLOWEST_BYTES_A_SECOND = 20_000


async def upload(server: Homeserver, file: File, *, encrypted: bool) -> Json:
    """Upload a file, and return the content of the message that shows it."""
    media_type = file.media_type or mimetypes.guess_type(file.name)[0] or _ANY
    info = {"mimetype": media_type, "size": len(file.content)}
    voice: Json = {}
    if file.kind == "voice":  # Element X can't read one without a duration.
        info |= (length := {"duration": round(file.voice_seconds * 1000)})
        voice = {"org.matrix.msc3245.voice": {}, "org.matrix.msc1767.audio": length}
    elif file.kind == "photo":
        info |= await asyncio.to_thread(_size_of, file.content)
    data, keys = await asyncio.to_thread(encrypt_attachment, file.content) if encrypted else (file.content, None)
    method, path = Api.upload("", None if encrypted else file.name)
    seconds = 60 + len(data) / _SLOWEST_BYTES_A_SECOND
    sent_as = _ANY if encrypted else media_type
    answer = await server.request(method, path, io.BytesIO(data), media_type=sent_as, seconds=seconds)
    place = {"file": {**keys, "url": answer["content_uri"]}} if keys else {"url": answer["content_uri"]}
    return {"msgtype": _KINDS[file.kind], "body": file.name, "filename": file.name, "info": info, **place, **voice}


def _size_of(image: bytes) -> dict[str, int]:
    """An app needs the size to leave room for the picture."""
    from PIL import Image

    with suppress(Exception), Image.open(io.BytesIO(image)) as opened:
        return {"w": opened.width, "h": opened.height}
    return {}


async def download(settings: MatrixSettings, attachment: Attachment, limit: int) -> bytes:
    url, *keys = json.loads(file_id_of(attachment, limit))
    if not (media := _MEDIA.fullmatch(url)):
        raise Refused("it is not kept on Matrix's own servers")
    domains = (urlsplit(settings.url).hostname or "", settings.user_id.partition(":")[2])
    hosts = FileHosts("Matrix", settings.url, domains, {"Authorization": f"Bearer {settings.token}"}, settings.proxy)
    path = f"/_matrix/client/v1/media/download/{quote(media[1], safe='')}/{media[2]}"
    content = (await hosts.fetch(settings.url + path, limit)).content
    try:
        return await asyncio.to_thread(decrypt_attachment, content, *keys) if keys else content
    except (EncryptionError, ValueError):
        raise Refused("it does not fit the key that came with it") from None
