"""A channel whose readers come and look: the dashboard's chat, and callers of the API.

What they are told stays in the outbox, where they read it, so a send has nothing left to do.
"""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from channels.errors import Refused
from channels.protocol import Host
from channels.types import Address, Attachment, Health, Incoming, Outgoing, Part, Quote, Rate


class Mailbox:
    largest_file = 0

    def __init__(self, name: str) -> None:
        self.name = self.platform = name
        self.previews: dict[Address, str] = {}
        """The replies that are being written."""

    async def run(self, host: Host) -> None:
        await asyncio.Future()

    def health(self) -> Health:
        return Health(True, "")

    def split(self, markdown: str) -> list[Part]:
        return [Part(markdown, markdown)] if markdown.strip() else []

    def rates(self, address: Address, *, edit: bool) -> Sequence[Rate]:
        return ()

    async def send(self, message: Outgoing) -> str:
        await self.edit(message.key, message)
        return message.key

    async def edit(self, message_id: str, message: Outgoing) -> None:
        if message.preview and message.part:
            self.previews[message.address] = message.part.text
        else:
            self.previews.pop(message.address, None)

    async def delete(self, address: Address, message_id: str) -> None:
        self.previews.pop(address, None)

    def working(self, address: Address, message_id: str | None) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def thread_history(self, message: Incoming, limit: int) -> list[Quote] | None:
        return None

    async def direct_address(self, user_id: str) -> Address:
        return Address(self.name, user_id)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        raise Refused("files can't be attached here")
