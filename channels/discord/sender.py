"""Sends and edits messages, and finds an earlier attempt so as not to post twice."""

import io
from collections import deque
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import discord
from discord.http import MultipartParameters, handle_message_parameters

from channels.discord.inbound import is_written
from channels.discord.rest import Api, Payload
from channels.discord.rooms import room_id
from channels.types import REPEAT_MARK, Button, File, Outgoing

NONCE_WINDOW = timedelta(seconds=60)
"""How long a nonce is trusted to prevent a second post. Discord promises "a few minutes"."""

_CLOCK_SKEW = timedelta(seconds=60)  # between this machine and Discord, whose clock makes the ids
_INVALID_BODY = 50035
_PREVIEW_ENDINGS = " \n`*_~|…▌"  # A preview closes its open markup, and may show that more is coming.


class Sender:
    def __init__(self) -> None:
        self._receipts: deque[tuple[str, str]] = deque(maxlen=2000)  # message id, key

    async def send(self, api: Api, message: Outgoing) -> str:
        sent, mark = None, ""
        if message.unsure_since and datetime.now(UTC) - message.unsure_since > NONCE_WINDOW:
            sent, can_tell = await self._search(api, message, message.unsure_since)
            mark = "" if can_tell else REPEAT_MARK
        sent = sent or await _post(api, message, message.key, mark)
        if not _shows(sent, message, mark):  # It is an earlier attempt, such as a preview.
            try:
                await edit(api, sent["id"], message)
            except discord.NotFound:  # The nonce has outlived its message.
                sent = await _post(api, message, sent["id"], "")
        self._receipts.append((sent["id"], message.key))
        return str(sent["id"])

    async def _search(self, api: Api, message: Outgoing, since: datetime) -> tuple[Payload | None, bool]:
        """The earlier attempt, if history has it, and whether that answer is certain."""
        room, earliest = room_id(message.address), discord.utils.time_snowflake(since - _CLOCK_SKEW)
        try:
            history = [sent async for page in api.pages_after(room, earliest) for sent in page]
        except discord.Forbidden:
            return None, False
        if not history:  # which is also the answer to a bot without Read Message History
            channel = await api.get("/channels/{channel_id}", channel_id=room)
            return None, int(channel.get("last_message_id") or 0) <= earliest
        others = {message_id for message_id, key in self._receipts if key != message.key}
        ours = [
            sent
            for sent in history
            if sent["author"]["id"] == api.user_id and is_written(sent) and sent["id"] not in others
        ]
        matches = [sent for sent in ours if _shows(sent, message, "") or _shows(sent, message, REPEAT_MARK)]
        matches = [sent for sent in ours if _is_preview(sent, message)] + matches
        # One from just before the attempt is either the attempt, with clock skew, or an older reply that reads alike.
        certain = [sent for sent in matches if int(sent["id"]) >= discord.utils.time_snowflake(since)]
        return (certain[-1], True) if certain else (None, not matches)


async def edit(api: Api, message_id: str, message: Outgoing) -> None:
    def attempt(text: str) -> Awaitable[Any]:
        body = {
            "content": text,
            "components": _view(message.buttons).to_components(),
            "allowed_mentions": discord.AllowedMentions.none().to_dict(),
        }
        return api.edit_message(room_id(message.address), message_id, params=MultipartParameters(body, None, None))

    await _formatted_or_plain(message, attempt)


async def _post(api: Api, message: Outgoing, nonce: str, mark: str) -> Payload:
    async def attempt(text: str) -> Any:
        files = [discord.File(io.BytesIO(message.file.content), message.file.name)] if message.file else []
        with handle_message_parameters(
            content=_marked(text, mark),
            nonce=nonce,
            files=files,
            view=_view(message.buttons),
            flags=discord.MessageFlags(suppress_embeds=True),  # Discord would preview any address that a model wrote.
            allowed_mentions=discord.AllowedMentions.none(),
        ) as parameters:
            return await api.send_message(room_id(message.address), params=parameters)

    return await _formatted_or_plain(message, attempt)


async def _formatted_or_plain(message: Outgoing, attempt: Callable[[str], Awaitable[Any]]) -> Payload:
    text, plain = _texts(message)
    try:
        return dict(await attempt(text))
    except discord.HTTPException as error:
        if error.code != _INVALID_BODY or plain == text:
            raise
    return dict(await attempt(plain))


def _texts(message: Outgoing) -> tuple[str, str]:
    return (message.part.text, message.part.plain) if message.part else ("", "")


def _marked(text: str, mark: str) -> str:
    # On a line of its own, since a heading, a list or a quote must start one.
    return f"{mark.strip()}\n{text}" if mark and text[:1] in tuple("#->`*123456789") else mark + text


def _shows(sent: Payload, message: Outgoing, mark: str) -> bool:
    """Whether a message on Discord is this one, complete. Discord trims text."""
    buttons = [button.get("custom_id") for row in sent.get("components", ()) for button in row["components"]]
    return (
        sent["content"] in [_marked(text, mark).strip() for text in _texts(message)]
        and _has_file(sent, message.file)
        and buttons == [button.command for button in message.buttons]
    )


def _has_file(sent: Payload, file: File | None) -> bool:
    """Discord may rename a file, or strip an image's metadata."""
    if file is None:
        return not sent["attachments"]
    return any(found["filename"] == file.name or found["size"] == len(file.content) for found in sent["attachments"])


def _is_preview(sent: Payload, message: Outgoing) -> bool:
    start = sent["content"].rstrip(_PREVIEW_ENDINGS)
    return bool(start) and any(text.lstrip().startswith(start) for text in _texts(message))


def _view(buttons: tuple[Button, ...]) -> discord.ui.View:
    """Lay out the buttons. Presses are read from the raw event instead, so they still work after a restart."""
    view = discord.ui.View(timeout=None)
    for button in buttons:
        view.add_item(discord.ui.Button(label=button.label[:80], custom_id=button.command))
    return view
