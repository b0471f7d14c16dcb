"""Takes each sync's events to the host, in order and without gaps."""

import asyncio
import json
import logging
import time

from nio import Api

from channels.errors import ChannelDown, Refused, SendFailed
from channels.matrix.api import Homeserver, Json
from channels.matrix.contents import field_of
from channels.matrix.encryption import ENCRYPTED, Encryption
from channels.matrix.inbound import Reader
from channels.matrix.invitations import Invitations
from channels.matrix.rooms import Room, Rooms
from channels.matrix.state import State
from channels.protocol import Host
from channels.types import Incoming

log = logging.getLogger(__name__)

KEY_WAIT_SECONDS = 10.0
_PAGE = 200
_ROOMS_AT_ONCE = 8


class Timeline:
    def __init__(
        self,
        host: Host,
        server: Homeserver,
        state: State,
        encryption: Encryption,
        rooms: Rooms,
        reader: Reader,
        invitations: Invitations,
    ) -> None:
        self._host, self._server, self._state, self._encryption = host, server, state, encryption
        self._rooms, self._reader, self._invitations = rooms, reader, invitations
        self._slots = asyncio.Semaphore(_ROOMS_AT_ONCE)

    @property
    def awaits_keys(self) -> bool:
        return bool(self._state.under("held:"))

    async def take_in(self, sync: Json) -> None:
        """Store all that a sync brings, and only then its position. The very first one's messages are history."""
        rooms = sync.get("rooms", {})
        await self._encryption.take_in(sync)
        for id in rooms.get("leave", ()):
            self._rooms.forget(id)
        for id, invited in rooms.get("invite", {}).items():
            await self._invitations.note(id, invited)
        joined = rooms.get("join", {}) if self._state.get("since") else {}
        ids = list({*joined, *self._state.under("held:")})
        held = await asyncio.gather(*(self._take_room(id, joined.get(id, {})) for id in ids), return_exceptions=True)
        changes: dict[str, str | None] = {"since": sync["next_batch"]}
        for id, each in zip(ids, held, strict=True):
            if isinstance(each, BaseException):
                raise each
            changes[f"held:{id}"] = json.dumps(each) if each else None
        await self._state.save(changes)

    async def _take_room(self, id: str, news: Json) -> list[tuple[float, Json]]:
        """Offer a room's new messages. Returns those that wait for a key or behind one, each with its time."""
        timeline = news.get("timeline", {})
        await self._rooms.update(id, [*news.get("state", {}).get("events", ()), *timeline.get("events", ())])
        queue = json.loads(self._state.get(f"held:{id}") or "[]")
        try:
            async with self._slots:
                queue += [(time.time(), event) for event in await self._events(id, timeline)]
                for index, (seen_at, event) in enumerate(queue):
                    if not await self._offer(id, event, may_wait=0 <= time.time() - seen_at < KEY_WAIT_SECONDS):
                        return list(queue[index:])
        except Refused as error:
            log.warning("The room %s can't be read. %s", id, error)
        return []

    async def _events(self, room: str, timeline: Json) -> list[Json]:
        """The events since the last sync, which gives only the newest. In a new room, those since the invitation."""
        newest, start = timeline.get("events", [])[::-1], timeline.get("prev_batch")
        events = await self._back(room, newest, start if timeline.get("limited") else None, self._state.get("since"))
        if any(self._own_move(event) == ("invite", "join") for event in events):
            events = await self._back(room, newest, start, None)  # People write before the bot has joined.
        return events[::-1]

    async def _back(self, room: str, page: list[Json], start: str | None, end: str | None) -> list[Json]:
        """Go back from a page of events, newest first, to `end` or to where the bot had no access."""
        events: list[Json] = []
        floor = int(self._state.get("floor"))
        while True:
            for event in page:
                was, now = self._own_move(event) or ("join", "join")
                if was not in ("invite", "join") and now in ("invite", "join"):
                    return events
                if event["origin_server_ts"] >= floor:
                    events.append(event)
            # A bridge or another server can date an event in the past, so one old event doesn't end the search.
            if not start or (page and all(event["origin_server_ts"] < floor for event in page)):
                return events
            answer = await self._server.ask(Api.room_messages, room, start, end, limit=_PAGE)
            page, start = answer["chunk"], answer.get("end") if answer.get("end") != start else None

    def _own_move(self, event: Json) -> tuple[object, object] | None:
        """The bot's membership before and after, if the event changes it."""
        if (event["type"], event.get("state_key")) != ("m.room.member", self._rooms.me):
            return None
        before = event.get("unsigned", {}).get("prev_content") or {}
        return before.get("membership"), event["content"].get("membership")

    async def _offer(self, room: str, event: Json, *, may_wait: bool) -> bool:
        """Hand an event to the host. False if it should wait, as a key can come later than its message."""
        relation = field_of(event, str, "content", "m.relates_to", "rel_type")
        if event["sender"] == self._rooms.me or relation == "m.annotation":  # a reaction, with or without a key
            return True
        if (event["type"], event.get("state_key")) == ("m.room.tombstone", ""):
            await self._invitations.note_upgrade(room, event)
        event = await self._encryption.decrypt(room, event)
        if event["type"] == ENCRYPTED and event["content"]:  # A deleted one has no content.
            if may_wait:
                return False
            log.warning("No key came for the message %s of %s in %s", event["event_id"], event["sender"], room)
        if message := await self._read(await self._rooms.get(room), event):
            try:
                await self._host.receive(message)
            except Exception as error:
                raise ChannelDown(f"A message could not be stored ({type(error).__name__}).") from error
        return True

    async def _read(self, room: Room, event: Json) -> Incoming | None:
        try:
            return await self._reader.read(room, event)
        except SendFailed:
            raise
        except Exception as error:  # Offered again and again, it would stop every room.
            log.error("The message %s in %s is malformed (%s)", event["event_id"], room.id, type(error).__name__)
            bare = {"msgtype": "malformed", "body": field_of(event, str, "content", "body")}
            return await self._reader.read(room, {**event, "type": "m.room.message", "content": bare})
