"""What the channels without a chat platform share: the terminal, the dashboard's chat and the API."""

from collections.abc import Sequence

from channels.errors import Refused
from channels.protocol import Channel
from channels.types import Address, Attachment, Outgoing, Part, PreviewStyle, Question, Rate


class LocalChannel(Channel):
    """Takes Markdown of any length at any rate, and has no threads or attachments. A message's id is its key."""

    async def send(self, message: Outgoing) -> str:
        await self.edit(message.key, message)
        return message.key

    def split(self, markdown: str) -> list[Part]:
        return [Part(markdown, markdown)] if markdown.strip() else []

    def rates(self, address: Address, *, edit: bool) -> Sequence[Rate]:
        return ()

    def preview_style(self, address: Address, question: Question | None) -> PreviewStyle:
        return PreviewStyle("stream")  # the answer takes its preview's place

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        raise Refused("files can't be attached here")
