"""Who is in each room, and which rooms are direct chats."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from nio import Api, RoomPreset

from channels.errors import Refused
from channels.matrix import DIRECT
from channels.matrix.api import Homeserver, Json
from channels.matrix.encryption import Encryption
from channels.matrix.state import State

_ENCRYPT = {"type": "m.room.encryption", "state_key": "", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}


def room_of(chat: str) -> str:
    return chat.removeprefix(DIRECT)


@dataclass
class Room:
    id: str
    members: dict[str, str] = field(default_factory=dict)
    """The names of those who have joined or are invited, by their ids."""
    name: str | None = None
    is_encrypted: bool = False
    predecessor: object = None
    was_made_direct: bool = False

    def name_of(self, user: str) -> str:
        return self.members.get(user) or user

    def apply(self, event: Json) -> None:
        content = event["content"]
        match event["type"], event.get("state_key"):
            case "m.room.member", str(user) if content.get("membership") in ("join", "invite"):
                self.members[user] = name if isinstance(name := content.get("displayname"), str) else ""
                invitation = event.get("unsigned", {}).get("prev_content") or {}
                self.was_made_direct |= True in (content.get("is_direct"), invitation.get("is_direct"))
            case "m.room.member", str(user):
                self.members.pop(user, None)
            case "m.room.name", "":
                self.name = str(content.get("name") or "") or None
            case "m.room.encryption", "":
                self.is_encrypted = True
            case "m.room.create", "" if isinstance(content.get("predecessor"), dict):
                self.predecessor = content["predecessor"].get("room_id")


class Rooms:
    """Loads a room's state when it is first needed, and keeps it up to date from the syncs."""

    def __init__(self, server: Homeserver, state: State, encryption: Encryption, me: str) -> None:
        self._server, self._state, self._encryption, self.me = server, state, encryption, me
        self._known: dict[str, Room] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, id: str) -> Room:
        async with self._turns[id]:
            if id not in self._known:
                room = Room(id)
                for event in await self._server.ask(Api.room_get_state, id):
                    room.apply(event)
                others = room.members.keys() - {self.me}
                if room.was_made_direct and len(others) == 1:
                    await self.note_direct(id, others.pop())  # joined before Baton had the account
                self._known[id] = room
            return self._known[id]

    async def update(self, id: str, events: Iterable[Json]) -> None:
        async with self._turns[id]:
            for event in events if id in self._known else ():
                self._known[id].apply(event)

    def forget(self, id: str) -> None:
        self._known.pop(id, None)

    def person_in(self, room: Room) -> str | None:
        """Whose direct chat this is. None for a group, which a direct chat becomes while anybody else is in it."""
        person = self._state.get(f"direct:{room.id}")
        return person if person and room.members.keys() <= {self.me, person} else None

    async def note_direct(self, id: str, person: str) -> None:
        """A room never becomes another person's direct chat, since replies and reminders may still be on their way."""
        await self._state.save({f"direct:{id}": self._state.get(f"direct:{id}") or person})

    async def note_written_in(self, room: Room, person: str) -> None:
        await self._state.save({f"latest:{person}": room.id})

    async def for_chat(self, chat: str) -> Room:
        """The room to write to. What is meant for one person goes to another direct chat if this one is no longer."""
        if not chat.startswith(DIRECT):
            return await self.get(chat)
        if not (person := self._state.get(f"direct:{room_of(chat)}") or self.person_in(await self.get(room_of(chat)))):
            raise Refused("that room is no direct chat of this account")
        return await self.direct_with(person, first=room_of(chat))

    async def direct_with(self, person: str, first: str = "") -> Room:
        async with self._turns[person]:
            if room := await self._find(person, first):
                return room
            if first and person not in (await self.get(first)).members:
                raise Refused(f"{person} has left the direct chat")
            for id in (await self._server.ask(Api.joined_rooms))["joined_rooms"]:
                await self.get(id)  # One may be a direct chat in which nobody has written since the first start.
            return await self._find(person, first) or await self._create(person)

    async def _find(self, person: str, first: str) -> Room | None:
        theirs = [id for id, each in self._state.under("direct:").items() if each == person]
        for id in sorted(theirs, key=lambda id: (id != first, id != self._state.get(f"latest:{person}"))):
            with suppress(Refused):
                if (room := await self.get(id)).members.keys() == {self.me, person}:
                    return room
        return None

    async def _create(self, person: str) -> Room:
        can_decrypt = bool(await self._encryption.devices_of([person]))
        options = {"preset": RoomPreset.trusted_private_chat, "initial_state": [_ENCRYPT] * can_decrypt}
        id = (await self._server.ask(Api.room_create, is_direct=True, invite=[person], **options))["room_id"]
        await self.note_direct(id, person)
        return await self.get(id)
