"""The files of the dashboard's chat, and the channel that stores and fetches them. Functions here block.

They are in the owner's private folder, so backups and /forget reach them, and so does every machine of a cluster.
"""

import asyncio
import mimetypes
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from channels.errors import Refused, TryAgain
from channels.mailbox import Mailbox
from channels.types import Attachment, File, Outgoing, kind_of
from gateway.backends.media.names import safe_name
from gateway.backends.workspace import memory
from gateway.backends.workspace.disk import make_private, write_atomically
from gateway.backends.workspace.folders import CHAT_FILES, folder_name, private_workspace
from gateway.config import WEB, Config, LiveConfig


@dataclass(frozen=True)
class ChatFile:
    agent_id: str
    message_id: str
    number: int
    name: str
    path: Path
    size: int
    image_type: str | None
    """Its media type, if its first bytes are those of an image that can hold no script."""

    @property
    def attachment(self) -> Attachment:
        media_type = self.image_type or mimetypes.guess_type(self.name)[0]
        kind = "file" if kind_of(media_type) == "image" and self.name.endswith(".svg") else kind_of(media_type)
        file_id = f"{self.agent_id}/{self.message_id}/{self.number}"
        return Attachment(self.name, kind, media_type, self.size, file_id=file_id)


def _folder(config: Config, agent_id: str, message_id: str) -> Path:
    return private_workspace(config, "owner", agent_id).with_name(CHAT_FILES) / folder_name(message_id)


def save(config: Config, agent_id: str, message_id: str, number: int, name: str, content: bytes) -> None:
    make_private(folder := _folder(config, agent_id, message_id))
    with memory.locked(folder) as locked:
        write_atomically(locked.handle, f"{number}-{safe_name(name)}", content)


def listed(config: Config, agent_id: str, message_id: str) -> list[ChatFile]:
    files = []
    for path in sorted(_folder(config, agent_id, message_id).glob("[0-9]-*")):
        with suppress(FileNotFoundError), path.open("rb") as file:  # it may have just been pruned or forgotten
            start = File(path.name[2:], file.read(64))
            image_type = start.media_type if start.kind == "photo" else None
            size = path.stat().st_size
            files.append(ChatFile(agent_id, message_id, int(path.name[0]), start.name, path, size, image_type))
    return files


class WebChat(Mailbox):
    """The channel of the dashboard's chat."""

    largest_file = 20_000_000

    def __init__(self, live_config: LiveConfig) -> None:
        super().__init__(WEB)
        self._live_config = live_config

    async def send(self, message: Outgoing) -> str:
        if (file := message.file) is None:
            return await super().send(message)
        config, agent_id = self._live_config.current, message.address.chat
        try:
            await asyncio.to_thread(save, config, agent_id, message.key, 0, file.name, file.content)
        except OSError as error:
            raise TryAgain(f"the file could not be saved ({error.strerror})") from None
        return message.key

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        agent_id, message_id, number = (attachment.file_id or "").split("/")
        for file in await asyncio.to_thread(listed, self._live_config.current, agent_id, message_id):
            if file.number == int(number):
                return await asyncio.to_thread(file.path.read_bytes)
        raise Refused("it is no longer on the gateway's disk")
