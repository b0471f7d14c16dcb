"""Turns a room's events into `Incoming` messages and quotes."""

import asyncio
import re
from contextlib import suppress
from datetime import UTC, datetime

from nio import Api
from nio.api import RelationshipType

from channels.commands import parse_command
from channels.errors import Refused, SendFailed
from channels.matrix import DIRECT
from channels.matrix.api import Homeserver, Json
from channels.matrix.contents import Contents, contents_of, field_of
from channels.matrix.encryption import ENCRYPTED, Encryption
from channels.matrix.rooms import Room, Rooms
from channels.types import Address, Author, Edit, Incoming, Quote

AUTOMATED = "org.matrix.msc1767.automated"
"""Marks a bot's message that still notifies, so that two bots don't answer each other."""

_LAST_SECOND = 253402214400  # Another server can claim any time, and `datetime` ends with the year 9999.


class Reader:
    def __init__(self, name: str, server: Homeserver, encryption: Encryption, rooms: Rooms) -> None:
        self._name, self._server, self._encryption, self._rooms = name, server, encryption, rooms

    async def read(self, room: Room, event: Json) -> Incoming | None:
        """Read a decrypted event. None if it is no message."""
        original, content = event, event["content"]
        if _relation(event).get("rel_type") == "m.replace":
            if not (found := await self._replaced_by(room, event)):
                return None
            original, content = found, content if event["type"] == ENCRYPTED else _new_content(event)
        if (contents := await asyncio.to_thread(contents_of, event["type"], content)) is None:
            return None
        me, person = self._rooms.me, self._rooms.person_in(room)
        if is_direct := person == event["sender"]:
            await self._rooms.note_written_in(room, event["sender"])
        relation = _relation(original)
        thread = field_of(relation, str, "event_id") if relation.get("rel_type") == "m.thread" else ""
        # In a thread, apps add a reply to its last message for those that show no threads.
        replied = "" if relation.get("is_falling_back") else field_of(relation, str, "m.in_reply_to", "event_id")
        quote = await self._quote_of(room, replied) if replied else None
        mentioned, text = self._mentioned(content, contents), self._words(room, contents, content)
        return Incoming(
            id=event["event_id"],
            address=Address(self._name, DIRECT * is_direct + room.id, thread or None),
            kind="direct" if is_direct else "group",
            author=_author(room, event["sender"], content),
            text=text,
            sent_at=_time_of(event),
            message_id=original["event_id"],
            command=parse_command(text, "!/"),
            mentions_bot=me in mentioned or bool(quote and quote.author and quote.author.id == me),
            mentions_others=bool(mentioned - {me}),
            quote=quote,
            attachments=contents.attachments,
            edit=None if original is event else Edit(original["event_id"], _time_of(original)),
            chat_title=None if is_direct else room.name,
        )

    async def _replaced_by(self, room: Room, edit: Json) -> Json | None:
        """The message that an edit corrects. Anybody can send an edit, and only the author's counts."""
        with suppress(Refused):
            original = await self.fetch(room, field_of(_relation(edit), str, "event_id"))
            if original["sender"] == edit["sender"] and _relation(original).get("rel_type") != "m.replace":
                return original
        return None

    def _mentioned(self, content: Json, contents: Contents) -> set[str]:
        if "m.mentions" in content:
            named = {each for each in field_of(content, list, "m.mentions", "user_ids") if isinstance(each, str)}
        else:
            named = set(contents.pills)
        return named | {self._rooms.me} if _alone(self._rooms.me).search(contents.text) else named

    def _words(self, room: Room, contents: Contents, content: Json) -> str:
        """The text without the bot's own mention, and with other people's as `@name`."""
        text, me = contents.text, self._rooms.me
        for user, label in contents.pills.items():
            if user != me and label and not label.startswith("@"):
                text = _alone(label).sub(lambda found: f"@{found[0]}", text, count=1)
        if me in self._mentioned(content, contents):
            for label in filter(None, (me, contents.pills.get(me))):
                if found := _alone(label).search(text):
                    return (text[: found.start()] + text[found.end() :].lstrip(":,").lstrip(" ")).strip()
            text = text.removeprefix(f"{room.name_of(me)}:")
        return text.strip()

    async def fetch(self, room: Room, id: str) -> Json:
        """An event, decrypted, with the content of its latest edit."""
        if not id.startswith("$"):
            raise Refused("that is no event's id")
        return await self._latest(room, await self._server.ask(Api.room_get_event, room.id, id))

    async def _latest(self, room: Room, event: Json) -> Json:
        event = await self._encryption.decrypt(room.id, event)
        edit = field_of(event, dict, "unsigned", "m.relations", "m.replace")
        is_edited = event["content"] and "content" in edit and edit.get("sender") == event["sender"]
        if is_edited and (content := _new_content(await self._encryption.decrypt(room.id, edit))):
            return {**event, "content": content | {"m.relates_to": _relation(event)}}
        return event

    async def _quote_of(self, room: Room, id: str) -> Quote:
        with suppress(SendFailed):
            if quote := await self._quote(room, await self.fetch(room, id)):
                return quote
        return Quote("somebody", "[a message that can't be read]")

    async def _quote(self, room: Room, event: Json) -> Quote | None:
        if (contents := await asyncio.to_thread(contents_of, event["type"], event["content"])) is None:
            return None
        author = _author(room, event["sender"], event["content"])
        return Quote(author.name, contents.text, author, contents.attachments)

    async def thread_history(self, room: Room, root: str, before: str | None, limit: int) -> list[Quote]:
        # Some more, for the message itself and those that followed it.
        page = await self._server.ask(
            Api.room_get_event_relations, room.id, root, RelationshipType.thread, limit=limit + 20
        )
        ids = [event["event_id"] for event in page["chunk"]]
        earlier = page["chunk"][ids.index(before) + 1 if before in ids else 0 :][:limit]
        quotes = [await self._quote(room, await self._latest(room, event)) for event in reversed(earlier)]
        return list(filter(None, [await self._quote_of(room, root), *quotes]))


def _relation(event: Json) -> Json:
    return dict(field_of(event, dict, "content", "m.relates_to"))


def _new_content(edit: Json) -> Json:
    return dict(field_of(edit, dict, "content", "m.new_content"))


def _author(room: Room, user: str, content: Json) -> Author:
    return Author(user, room.name_of(user), is_bot=content.get("msgtype") == "m.notice" or bool(content.get(AUTOMATED)))


def _time_of(event: Json) -> datetime:
    return datetime.fromtimestamp(min(max(event["origin_server_ts"] / 1000, 0), _LAST_SECOND), UTC)


def _alone(name: str) -> re.Pattern[str]:
    """Matches a name or an id that is not part of a longer one."""
    return re.compile(rf"(?<![\w@/]){re.escape(name)}(?![\w-]|\.\w)")
