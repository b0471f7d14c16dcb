"""Sends and edits messages, and finds an earlier attempt so as not to post twice."""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import discord
from discord.http import MultipartParameters

from channels.discord.commands import Interaction, Interactions
from channels.discord.inbound import is_written
from channels.discord.rest import Api, Payload, is_bad_token, is_final
from channels.discord.rooms import room_id
from channels.discord.uploads import name_of, parameters
from channels.types import REPEAT_MARK, Button, File, Outgoing

NONCE_WINDOW = timedelta(seconds=60)
"""How long a nonce is trusted to prevent a second post. Discord promises "a few minutes"."""

_CLOCK_SKEW = timedelta(seconds=60)  # between this machine and Discord, whose clock makes the ids
_INVALID_BODY = 50035
_REPLY_REFUSED = (160002, 10008, 50021, 50013, _INVALID_BODY)  # no Read Message History, deleted, a system message
_CANNOT_POST = (10003, 50001, 50013, 50007, 50278, 50083, 160005)
_SILENT = discord.MessageFlags(suppress_notifications=True).value
_NO_EMBEDS = discord.MessageFlags(suppress_embeds=True).value  # Discord would preview any address that a model wrote.
_PRIVATE = discord.MessageFlags(ephemeral=True).value
_PREVIEW_ENDINGS = " \n`*_~|…▌"  # A preview closes its open markup, and may show that more is coming.

Send = Callable[[MultipartParameters], Awaitable[Any]]


class Sender:
    def __init__(self, interactions: Interactions) -> None:
        self._interactions = interactions
        self._receipts: deque[tuple[str, str]] = deque(maxlen=2000)  # message id, key

    async def send(self, api: Api, message: Outgoing) -> str:
        try:
            return await self._send_to_room(api, message)
        except discord.HTTPException as refusal:
            interaction = self._interactions.get(message.question.id) if message.question else None
            if refusal.code not in _CANNOT_POST or interaction is None or message.preview:
                raise
            try:
                return await self._follow_up(api, message, interaction)
            except discord.HTTPException as error:
                # A 401 is about the interaction's token here, and the first refusal says what to change.
                raise refusal if is_final(error) or is_bad_token(error) else error from None

    async def edit(self, api: Api, message_id: str, message: Outgoing) -> None:
        def send(params: MultipartParameters) -> Awaitable[Any]:
            if interaction := self._interactions.get(message_id):
                return api.request(interaction.route("PATCH", message_id), json=params.payload)
            return api.edit_message(room_id(message.address), message_id, params=params)

        await _as_accepted(send, message, {}, file=None)

    async def delete(self, api: Api, room: str, message_id: str) -> None:
        with suppress(discord.NotFound):
            if interaction := self._interactions.get(message_id):
                await api.request(interaction.route("DELETE", message_id))
            else:
                await api.delete_message(room, message_id)

    async def _send_to_room(self, api: Api, message: Outgoing) -> str:
        sent, mark = None, ""
        if message.unsure_since and datetime.now(UTC) - message.unsure_since > NONCE_WINDOW:
            sent, can_tell = await self._search(api, message, message.unsure_since)
            mark = "" if can_tell else REPEAT_MARK
        sent = sent or await _post(api, message, message.key, mark)
        if not _shows(sent, message, mark):  # It is an earlier attempt, such as a preview.
            try:
                await self.edit(api, sent["id"], message)
            except discord.NotFound:  # The nonce has outlived its message.
                sent = await _post(api, message, sent["id"], "")
        self._receipts.append((sent["id"], message.key))
        return str(sent["id"])

    async def _follow_up(self, api: Api, message: Outgoing, interaction: Interaction) -> str:
        """Answer through the interaction, to the asker alone: the bot was not meant to speak to that room."""

        def send(params: MultipartParameters) -> Awaitable[Any]:
            if params.files:
                return api.request(interaction.route("POST"), files=params.files, form=params.multipart)
            return api.request(interaction.route("POST"), json=params.payload)

        await interaction.acknowledged.wait()
        mark = REPEAT_MARK if message.unsure_since else ""  # This route takes no nonce.
        sent = await _as_accepted(send, message, {"flags": _NO_EMBEDS | _PRIVATE}, message.file, mark)
        self._interactions.add(sent["id"], interaction)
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
            if bool(sent.get("flags", 0) & _SILENT) == message.preview  # A preview is deleted, so it is no answer.
        ]
        matches = [sent for sent in ours if _shows(sent, message, "") or _shows(sent, message, REPEAT_MARK)]
        matches = [sent for sent in ours if message.preview or _is_preview(sent, message)] + matches
        # One from just before the attempt is either the attempt, with clock skew, or an older reply that reads alike.
        certain = [sent for sent in matches if int(sent["id"]) >= discord.utils.time_snowflake(since)]
        return (certain[-1], True) if certain else (None, not matches)


async def _post(api: Api, message: Outgoing, nonce: str, mark: str) -> Payload:
    fields: Payload = {"nonce": nonce, "enforce_nonce": True, "flags": _NO_EMBEDS | _SILENT * message.preview}
    if message.reply_to:
        fields["message_reference"] = {"message_id": message.reply_to, "fail_if_not_exists": False}
    room = room_id(message.address)
    return await _as_accepted(lambda params: api.send_message(room, params=params), message, fields, message.file, mark)


async def _as_accepted(send: Send, message: Outgoing, fields: Payload, file: File | None, mark: str = "") -> Payload:
    """Send a message, and again without whatever Discord refuses: the voice message, the formatting or the reply."""
    text, plain = _texts(message)
    as_voice = bool(file and file.kind == "voice" and "nonce" in fields and not (mark or message.buttons))
    while True:
        is_reply = "message_reference" in fields
        body = fields | {
            "content": _marked(text, mark),
            "components": _view(message.buttons).to_components(),
            "allowed_mentions": {"parse": []} | ({"replied_user": True} if is_reply and not message.preview else {}),
        }
        try:
            with parameters(body, file, as_voice=as_voice) as params:
                return dict(await send(params))
        except discord.HTTPException as error:
            about_reply = error.code != _INVALID_BODY or "reference" in error.text or text == plain
            if is_reply and error.code in _REPLY_REFUSED and about_reply:
                fields = {key: value for key, value in fields.items() if key != "message_reference"}
            elif as_voice and is_final(error):
                as_voice = False
            elif error.code == _INVALID_BODY and text != plain:
                text = plain
            else:
                raise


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
    """Whether a message holds this file, by name or size. Discord may rename it, or strip an image's metadata."""
    if file is None:
        return not sent["attachments"]
    return any(
        found["filename"] == name_of(file) or found["size"] == len(file.content) for found in sent["attachments"]
    )


def _is_preview(sent: Payload, message: Outgoing) -> bool:
    start = sent["content"].rstrip(_PREVIEW_ENDINGS)
    return bool(start) and any(text.lstrip().startswith(start) for text in _texts(message))


def _view(buttons: tuple[Button, ...]) -> discord.ui.View:
    """Lay out the buttons. Presses are read from the raw event instead, so they still work after a restart."""
    view = discord.ui.View(timeout=None)
    for button in buttons:
        view.add_item(discord.ui.Button(label=button.label[:80], custom_id=button.command))
    return view
