"""Describes a file so that Discord shows it as a picture, a player or a voice message."""

import base64
import io
import json
import mimetypes

import discord
from discord.http import MultipartParameters

from channels.discord.rest import Payload
from channels.types import File

_WAVEFORM = base64.b64encode(bytes([96]) * 64).decode()  # Discord demands one. A true one would need a decoder.
_EXTENSIONS = {
    "audio/ogg": ".ogg",
    "audio/mp4": ".m4a",
    "audio/wav": ".wav",
    "audio/flac": ".flac",
    "image/webp": ".webp",
}


def parameters(body: Payload, file: File | None, *, as_voice: bool) -> MultipartParameters:
    if file is None:
        return MultipartParameters(body, None, None)
    upload = discord.File(io.BytesIO(file.content), name_of(file))
    attachment = upload.to_dict(0)
    if as_voice:
        attachment |= {"duration_secs": file.voice_seconds, "waveform": _WAVEFORM}
        body = {key: value for key, value in body.items() if key not in ("content", "components")}
        body["flags"] = discord.MessageFlags(voice=True).value
    media_type = file.media_type or "application/octet-stream"
    form: list[Payload] = [
        {"name": "payload_json", "value": json.dumps(body | {"attachments": [attachment]})},
        {"name": "files[0]", "value": upload.fp, "filename": upload.filename, "content_type": media_type},
    ]
    return MultipartParameters(None, form, [upload])


def name_of(file: File) -> str:
    """The name to upload under. Discord goes by the extension, so a picture or a sound without one is given one."""
    if not file.media_type or "." in file.name:
        return file.name
    return file.name + (_EXTENSIONS.get(file.media_type) or mimetypes.guess_extension(file.media_type) or "")
