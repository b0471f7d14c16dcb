"""Hands messages to the embedded gateway as a channel does, for cases that need exact ids and times."""

import itertools
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from channels.commands import parse_command
from channels.types import Address, Author, Edit, Incoming

_numbers = itertools.count(1000)


class Sender:
    def __init__(self, gateway, platform, place, person, **author):
        self.gateway, self.place = gateway, place
        self.address = Address(platform.name, place.chat, place.thread)
        self.author = Author(person.id, person.name, **author)

    async def offer(self, message):
        await self.gateway.app._leader._intake.receive(message)
        return message

    async def say(self, text, *, later=0, **more):
        id, at = str(next(_numbers)), datetime.now(UTC) + timedelta(seconds=later)
        kind = "direct" if self.place.direct else "group"
        known = {"message_id": id, "command": parse_command(text), "sent_at": at}
        return await self.offer(Incoming(id, self.address, kind, self.author, text, **known | more))

    async def edit(self, message, text, **more):
        edit, id = Edit(message.id, message.sent_at), f"{message.id}:edit:{next(_numbers)}"
        new = {"id": id, "edit": edit, "text": text, "command": parse_command(text), "sent_at": datetime.now(UTC)}
        return await self.offer(replace(message, **new | more))
