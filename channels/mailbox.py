"""The channel of the dashboard's chat and of the API. Their replies are read from the outbox, so nothing is sent."""

import asyncio

from channels.local import LocalChannel
from channels.protocol import Host
from channels.types import MORE_MARK, Address, Health, Outgoing


class Mailbox(LocalChannel):
    largest_file = 0

    def __init__(self, name: str) -> None:
        self.name = self.platform = name
        self.previews: dict[Address, str] = {}
        """The text so far of each reply that is being written."""

    async def run(self, host: Host) -> None:
        await asyncio.Future()

    def health(self) -> Health:
        return Health(True, "")

    async def edit(self, message_id: str, message: Outgoing) -> None:
        if message.preview and message.part:
            self.previews[message.address] = message.part.text + MORE_MARK * (message.preview_kind == "stream")
        else:
            self.previews.pop(message.address, None)

    async def delete(self, address: Address, message_id: str) -> None:
        self.previews.pop(address, None)
