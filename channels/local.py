"""What the channels without a chat platform share: the terminal, the dashboard's chat and the API."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from channels.errors import Refused
from channels.types import Address, Attachment, Incoming, Outgoing, Part, Quote, Rate


class LocalChannel(ABC):
    """Takes Markdown of any length at any rate, and has no threads or attachments. A message's id is its key."""

    name: str

    @abstractmethod
    async def edit(self, message_id: str, message: Outgoing) -> None: ...

    async def send(self, message: Outgoing) -> str:
        await self.edit(message.key, message)
        return message.key

    def split(self, markdown: str) -> list[Part]:
        return [Part(markdown, markdown)] if markdown.strip() else []

    def rates(self, address: Address, *, edit: bool) -> Sequence[Rate]:
        return ()

    def working(self, address: Address, message_id: str | None) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def thread_history(self, message: Incoming, limit: int) -> list[Quote] | None:
        return None

    async def direct_address(self, user_id: str) -> Address:
        return Address(self.name, user_id)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        raise Refused("files can't be attached here")
