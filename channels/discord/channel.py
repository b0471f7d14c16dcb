"""The `Channel` for one Discord bot."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress

import discord

from channels.discord.connection import Connection
from channels.discord.cursors import Cursors
from channels.discord.files import download
from channels.discord.identifies import IdentifyBudget
from channels.discord.inbound import Translator, is_written
from channels.discord.reader import Reader
from channels.discord.render import split
from channels.discord.rest import FAILURES, PAGE, Api, Payload, Rest, describe, is_bad_token, is_final
from channels.discord.rooms import room_id
from channels.discord.sender import Sender, edit
from channels.errors import ChannelDown, MessageGone
from channels.protocol import Host
from channels.tasks import in_background
from channels.types import Address, Attachment, Health, Incoming, Outgoing, Part, Quote, Rate

_TYPING_EVERY = 8  # Discord shows it for ten seconds.


class DiscordChannel:
    platform = "discord"
    largest_file = 10 * 2**20

    def __init__(self, name: str, token: str, api_url: str | None = None) -> None:
        # At DEBUG the SDK prints payloads, with the tokens of interactions.
        logging.getLogger("discord").setLevel(logging.WARNING)
        self.name = name
        self._rest = Rest(token, api_url)
        self._proxied = bool(api_url)
        self._sender = Sender()
        self._connection: Connection | None = None
        self._down_because = "not connected yet"

    async def run(self, host: Host) -> None:
        state = await host.load_state()
        cursors, budget = Cursors(host, state), IdentifyBudget(host, state)
        await cursors.note_start()
        try:
            async with self._rest.open() as api:
                gateway = await api.get("/gateway/bot")
                budget.check(gateway["session_start_limit"])
                await self._listen(host, api, cursors, budget, gateway["url"])
        except ChannelDown as down:
            self._down_because = str(down)
            raise
        except FAILURES as error:
            self._down_because = describe(error)
            raise ChannelDown(self._down_because, needs_owner=is_bad_token(error)) from None

    async def _listen(self, host: Host, api: Api, cursors: Cursors, budget: IdentifyBudget, url: str) -> None:
        async with Connection(api, budget) as connection:
            self._connection, self._down_because = connection, "not connected"
            reader = Reader(self.name, host, api, connection, cursors)
            try:
                await connection.listen(url, stay_at_url=self._proxied)
            finally:
                await reader.stop()

    def health(self) -> Health:
        # The SDK ends a socket that has been silent for 60 s, heartbeat answers included.
        if self._connection and self._connection.live:
            return Health(True, f"connected as {self._connection.user}")
        return Health(False, self._down_because)

    def split(self, markdown: str) -> list[Part]:
        return split(markdown)

    def rates(self, address: Address, *, edit: bool) -> Sequence[Rate]:
        # Of the bot's 50 requests a second, some are left for typing and history.
        action = "edit" if edit else "send"
        return Rate(f"{self.name}:{action}:{room_id(address)}", 5, 5), Rate(self.name, 40, 1)

    async def send(self, message: Outgoing) -> str:
        async with self._rest.sending() as api:
            return await self._sender.send(api, message)

    async def edit(self, message_id: str, message: Outgoing) -> None:
        async with self._rest.sending() as api:
            await edit(api, message_id, message)

    async def delete(self, address: Address, message_id: str) -> None:
        with suppress(MessageGone):
            async with self._rest.sending() as api:
                with suppress(discord.NotFound):
                    await api.delete_message(room_id(address), message_id)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await download(self._rest, attachment, limit)

    def working(self, address: Address, message_id: str | None) -> AbstractAsyncContextManager[None]:
        return in_background(self._keep_typing, room_id(address))

    async def _keep_typing(self, room: str) -> None:
        while True:
            with suppress(*FAILURES):
                async with self._rest.open() as api:
                    await api.send_typing(room)
            await asyncio.sleep(_TYPING_EVERY)

    async def thread_history(self, message: Incoming, limit: int) -> list[Quote] | None:
        chat, thread = message.address.chat, message.address.thread
        if thread is None:
            return None
        try:
            async with self._rest.open() as api:
                # A full page, since service messages take up places in it.
                page = await api.history(thread, PAGE, before=message.id)
                root = await _starter(api, chat, thread)
        except FAILURES:
            return None
        replies = [earlier for earlier in page if is_written(earlier) and earlier["id"] != thread]
        roots = [root] if root and root["id"] != message.id else []
        guild = self._connection.get_guild(int(message.space)) if self._connection and message.space else None
        translator = Translator(self.name, api.user_id, guild)
        return [translator.quote(earlier) for earlier in roots + replies[max(len(replies) - limit, 0) :]]

    async def direct_address(self, user_id: str) -> Address:
        async with self._rest.sending() as api:
            return Address(self.name, str((await api.start_private_message(user_id))["id"]))


async def _starter(api: Api, chat: str, thread: str) -> Payload | None:
    """The message that started a thread, if any. It has the thread's id; a forum post's is inside the thread."""
    for room in (chat, thread):
        try:
            starter = dict(await api.get_message(room, thread))
        except discord.HTTPException as error:
            if not is_final(error):
                raise
        else:
            if is_written(starter):
                return starter
    return None
