"""Joins the rooms that the access settings welcome, declines the rest, and follows a room that is upgraded."""

import asyncio
import json
import logging
from urllib.parse import quote, urlencode

from nio import Api

from channels.errors import Refused, TryAgain
from channels.matrix.api import Homeserver, Json
from channels.matrix.rooms import Rooms
from channels.matrix.state import State
from channels.protocol import Host
from channels.tasks import TaskSet
from channels.types import Address, Author, ChatKind

log = logging.getLogger(__name__)

_API = "/_matrix/client/v3"
_JOIN_SECONDS = 120
_DECLINED = json.dumps({"reason": "This bot's settings don't let it join. Ask its owner to invite it."})


class Invitations:
    """Stores invitations, and answers them apart from the sync: a join on another server can take minutes."""

    def __init__(self, name: str, host: Host, server: Homeserver, state: State, rooms: Rooms) -> None:
        self._name, self._host, self._server, self._state, self._rooms = name, host, server, state, rooms
        self._under_way: set[str] = set()

    async def note(self, room: str, invited: Json) -> None:
        for event in invited.get("invite_state", {}).get("events", ()):
            if (event.get("type"), event.get("state_key")) == ("m.room.member", self._rooms.me):
                is_direct = event["content"].get("is_direct") is True
                await self._state.save({f"invite:{room}": json.dumps([event["sender"], is_direct])})

    async def note_upgrade(self, room: str, tombstone: Json) -> None:
        if isinstance(new := tombstone["content"].get("replacement_room"), str) and new != room:
            waiting = self._state.get(f"invite:{new}") or json.dumps([tombstone["sender"], False])
            await self._state.save({f"upgrade:{new}": room, f"invite:{new}": waiting})

    def answer_all(self, tasks: TaskSet) -> None:
        for room in self._state.under("invite:").keys() - self._under_way:
            self._under_way.add(room)
            tasks.start(self._keep_answering(room))

    async def _keep_answering(self, room: str) -> None:
        pause = 1.0
        try:
            while self._state.get(f"invite:{room}"):
                try:
                    await self._answer(room)
                except TryAgain as error:
                    await asyncio.sleep(error.after or (pause := min(2 * pause, 3600)))
        finally:
            self._under_way.discard(room)

    async def _answer(self, room: str) -> None:
        waiting = self._state.get(f"invite:{room}")
        inviter, is_direct = json.loads(waiting)
        old = self._state.get(f"upgrade:{room}")
        try:
            if room not in (await self._server.ask(Api.joined_rooms))["joined_rooms"]:
                is_direct = is_direct or self._state.get(f"direct:{old}") == inviter
                if not await self._join(room, old, inviter, is_direct):
                    log.info("%s: the settings decline %s's invitation to %s", self._name, inviter, room)
                    await self._server.request("POST", f"{_API}/rooms/{quote(room, safe='')}/leave", _DECLINED)
            # Both rooms must name each other, or one room's admin could take over another's conversation.
            if old and not is_direct and (await self._rooms.get(room)).predecessor == old:
                await self._host.chat_moved(old, room)
            await self._state.save({f"upgrade:{room}": None})
        except Refused as error:
            log.info("%s: the invitation to %s could not be answered. %s", self._name, room, error)
        if self._state.get(f"invite:{room}") == waiting:
            await self._state.save({f"invite:{room}": None})

    async def _join(self, id: str, old: str, inviter: str, is_direct: bool) -> bool:
        """Join if the settings welcome it. They are asked again inside, since an invitation can claim anything."""
        if not await self._is_welcome([id, old], inviter, is_direct):
            return False
        if is_direct:
            await self._rooms.note_direct(id, inviter)
        via = urlencode(dict.fromkeys(("via", "server_name"), inviter.partition(":")[2]))
        await self._server.request("POST", f"{_API}/join/{quote(id, safe='')}?{via}", "{}", seconds=_JOIN_SECONDS)
        self._rooms.forget(id)
        room = await self._rooms.get(id)
        ids = [id, old] if room.predecessor == old else [id]
        return await self._is_welcome(ids, inviter, self._rooms.person_in(room) == inviter)

    async def _is_welcome(self, ids: list[str], inviter: str, is_direct: bool) -> bool:
        kind: ChatKind = "direct" if is_direct else "group"
        author = Author(inviter, inviter)
        return any([await self._host.welcomes(Address(self._name, id), kind, author) for id in ids if id])
