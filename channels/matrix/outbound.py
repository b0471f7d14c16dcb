"""Sends, edits and deletes messages, and shows that the bot is at work."""

import asyncio
from contextlib import suppress
from http import HTTPStatus
from uuid import uuid4

from nio import Api

from channels.errors import MessageGone, Refused, SendFailed
from channels.matrix import files
from channels.matrix.api import Homeserver, Json, Rejected
from channels.matrix.encryption import ENCRYPTED, Encryption
from channels.matrix.inbound import AUTOMATED, Reader
from channels.matrix.rooms import Room, Rooms, room_of
from channels.types import Address, Outgoing

_MESSAGE = "m.room.message"
_TYPING_EVERY = 20  # It lasts 30 s.
_FALLBACK_LENGTH = 300


class Outbound:
    def __init__(self, server: Homeserver, encryption: Encryption, rooms: Rooms, reader: Reader) -> None:
        self._server, self._encryption, self._rooms, self._reader = server, encryption, rooms, reader
        self._typing: dict[str, int] = {}  # how many runs are at work in each room

    async def send(self, message: Outgoing) -> str:
        """The key is the transaction id, so the homeserver answers a resend with the first attempt's event."""
        room = await self._rooms.for_chat(message.address.chat)
        relation = _relation(message) if room.id == room_of(message.address.chat) else {}
        if message.file:
            content = await files.upload(self._server, message.file, encrypted=room.is_encrypted)
            return await self._post(room, content | _marks(message) | relation, message.key)
        id = await self._post_text(room, message, message.key, relation)
        if message.unsure_since and not message.preview:
            with suppress(Refused):
                await self.edit(id, message)
        return id

    async def edit(self, id: str, message: Outgoing) -> None:
        assert message.part
        room = await self._rooms.for_chat(message.address.chat)
        shown = await self._shown(room, id)
        if not shown:
            raise MessageGone("the message was deleted")
        if shown.get("body") != message.part.plain or shown.get("formatted_body") not in (None, message.part.text):
            await self._post_text(room, message, uuid4().hex, {}, replaces=id)

    async def delete(self, address: Address, id: str) -> None:
        room = await self._rooms.get(room_of(address.chat))
        if await self._shown(room, id):
            await self._server.ask(Api.room_redact, room.id, id, uuid4())

    async def _shown(self, room: Room, id: str) -> Json:
        """A message's present content, which is empty once it is deleted."""
        try:
            return dict((await self._reader.fetch(room, id))["content"])
        except Rejected as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return {}
            raise

    async def _post_text(self, room: Room, message: Outgoing, key: str, relation: Json, replaces: str = "") -> str:
        assert message.part
        plain = {"msgtype": "m.notice" if message.preview else "m.text", "body": message.part.plain, **_marks(message)}
        formatted = {**plain, "format": "org.matrix.custom.html", "formatted_body": message.part.text}
        attempts = [formatted, plain] if message.part.text != message.part.plain else [plain]
        attempts = [_replacing(replaces, each) if replaces else each | relation for each in attempts]
        if relation:  # A thread can't start from just any event, and the answer matters more than its place.
            attempts.append(plain)
        for content in attempts[:-1]:
            try:
                return await self._post(room, content, key)
            except Rejected as error:
                if error.status not in (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE):
                    raise
        return await self._post(room, attempts[-1], key)

    async def _post(self, room: Room, content: Json, key: str) -> str:
        if room.is_encrypted:
            content = await self._encryption.encrypt(room.id, list(room.members), _MESSAGE, content)
        kind = ENCRYPTED if room.is_encrypted else _MESSAGE
        return str((await self._server.ask(Api.room_send, room.id, kind, content, key))["event_id"])

    async def show_work(self, address: Address, message_id: str | None) -> None:
        """Mark the request as read, and type until cancelled. Neither counts as a message, as a reaction would."""
        room, ask, me = room_of(address.chat), self._server.ask, self._rooms.me
        self._typing[room] = self._typing.get(room, 0) + 1
        try:
            if message_id:
                with suppress(SendFailed):
                    await ask(Api.update_receipt_marker, room, message_id, thread_id=address.thread or "main")
            while True:
                with suppress(SendFailed):
                    await ask(Api.room_typing, room, me)
                await asyncio.sleep(_TYPING_EVERY)
        finally:
            self._typing[room] -= 1
            if not self._typing[room]:
                with suppress(SendFailed):
                    await ask(Api.room_typing, room, me, typing_state=False)


def _marks(message: Outgoing) -> Json:
    """The fields that every message carries. With `m.mentions`, no word in the text notifies, not even `@room`."""
    asker = [message.question.author] if message.question and message.reply_to and not message.preview else []
    return {"m.mentions": {"user_ids": asker} if asker else {}, "com.beeper.linkpreviews": [], AUTOMATED: True}


def _relation(message: Outgoing) -> Json:
    thread, reply_to = message.address.thread, message.reply_to
    relation: Json = {"m.in_reply_to": {"event_id": reply_to or thread}} if reply_to or thread else {}
    if thread:
        relation |= {"rel_type": "m.thread", "event_id": thread, "is_falling_back": not reply_to}
    return {"m.relates_to": relation} if relation else {}


def _replacing(id: str, content: Json) -> Json:
    """An edit. Its own body is for apps that know no edits, and is cut so that the event still fits."""
    return {
        "msgtype": content["msgtype"],
        "body": f"* {content['body'][:_FALLBACK_LENGTH]}",
        "m.mentions": {},
        "m.new_content": content,
        "m.relates_to": {"rel_type": "m.replace", "event_id": id},
    }
