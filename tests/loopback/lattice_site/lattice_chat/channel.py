import asyncio
import base64
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

import aiohttp

from channels.commands import parse_command
from channels.download import FileHosts, file_id_of
from channels.errors import ChannelDown, Refused, SendFailed, TryAgain
from channels.render.cut import into_parts
from channels.render.layout import plain
from channels.render.markup import Dialect
from channels.render.read import read
from channels.types import Address, Attachment, Author, Health, Incoming, Part, Quote, Rate, kind_of


class _Markdown(Dialect):
    escape = escape_line = protect_code = staticmethod(str)


class BadToken(TryAgain):
    pass


class LatticeChannel:
    """It has no working `edit`, since the platform says that it can't."""

    platform = "lattice"
    largest_file = 500_000

    def __init__(self, name, settings):
        self.name, self._settings, self._connected = name, settings, False
        self._headers = {"Authorization": f"Bearer {settings.access_token}"}

    async def call(self, method, **arguments):
        try:
            url = f"{self._settings.api_url}/{method}"
            async with aiohttp.request("POST", url, json=arguments, headers=self._headers) as response:
                if response.status == 401:
                    raise BadToken(f"Lattice refused the token. Change channels.{self.name}.accessToken.")
                if response.status >= 400:
                    raise (TryAgain if response.status >= 429 else Refused)(f"Lattice answered {response.status}")
                return await response.json()
        except aiohttp.ClientError as error:
            raise TryAgain(type(error).__name__, may_have_arrived=True) from None

    async def run(self, host):
        try:
            await self.call("menu", names=[item.name for item in host.menu])
            since = (await host.load_state()).get("since") or (await self.call("whoami"))["position"]
            await host.save_state({"since": since})
            self._connected = True
            while True:
                for event in await self.call("sync", since=since):
                    if event["type"] == "message":
                        await host.receive(self._incoming(event))
                    await host.save_state({"since": (since := event["position"])})
        except (SendFailed, OSError) as error:
            raise ChannelDown(str(error), needs_owner=isinstance(error, BadToken)) from None
        finally:
            self._connected = False

    def _incoming(self, event):
        return Incoming(
            event["id"],
            Address(self.name, event["room"], event["thread"]),
            "direct" if event["direct"] else "group",
            Author(event["sender"], event["name"], event["bot"]),
            event["text"],
            datetime.fromtimestamp(event["at"], UTC),
            message_id=event["id"],
            command=parse_command(event["text"]),
            mentions_bot=event["mentions_you"],
            mentions_others=event["mentions_others"],
            quote=event["quote"] and Quote(*event["quote"]),
            attachments=tuple(Attachment(kind=kind_of(file["media_type"]), **file) for file in event["files"]),
        )

    def health(self):
        return Health(self._connected, "")

    def split(self, markdown):
        def write(blocks):
            return Part(_Markdown().write(blocks), plain(blocks))

        return into_parts(read(markdown), write, self._settings.max_length)

    def rates(self, address, *, edit):
        return [Rate(address.chat, 10, 0.5)]

    async def send(self, message):
        """The server keeps one message for each key, so a repeat is harmless."""
        where = {"room": message.address.chat, "thread": message.address.thread, "key": message.key}
        if message.file:
            return await self.call(
                "send", **where, file=[message.file.name, base64.b64encode(message.file.content).decode()]
            )
        try:
            return await self.call("send", **where, text=message.part.text, formatted=True)
        except Refused:
            return await self.call("send", **where, text=message.part.plain)

    async def edit(self, message_id, message):
        raise NotImplementedError

    async def delete(self, address, message_id):
        raise NotImplementedError

    async def download(self, attachment, limit):
        hosts = FileHosts("Lattice", self._settings.api_url, headers=self._headers)
        return (await hosts.fetch(f"{hosts.api_url}/files/{file_id_of(attachment, limit)}", limit)).content

    @asynccontextmanager
    async def working(self, address, message_id):
        async def show():
            with suppress(SendFailed):
                await self.call("typing", room=address.chat, thread=address.thread, about=message_id)

        typing = asyncio.create_task(show())
        try:
            yield
        finally:
            typing.cancel()

    async def thread_history(self, message, limit):
        root, *earlier = await self.call("thread", thread=message.address.thread, before=message.id)
        return [Quote(*each) for each in (root, *earlier[-limit:])]

    async def direct_address(self, user_id):
        return Address(self.name, await self.call("direct", user=user_id))
