"""The `Channel` for one Discord bot."""

import logging
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress

import discord

from channels.discord.access import Access
from channels.discord.commands import Interactions
from channels.discord.connection import Connection
from channels.discord.cursors import Cursors
from channels.discord.events import Events
from channels.discord.files import download
from channels.discord.identifies import IdentifyBudget
from channels.discord.inbound import Translator, is_written
from channels.discord.reader import Reader
from channels.discord.render import split
from channels.discord.rest import FAILURES, PAGE, Api, Payload, Rest, describe, is_bad_token, is_final
from channels.discord.rooms import room_id
from channels.discord.sender import Sender
from channels.discord.working import Working
from channels.errors import ChannelDown, MessageGone
from channels.protocol import Host
from channels.tasks import in_background
from channels.types import Address, Attachment, Health, Incoming, Outgoing, Part, Quote, Rate


class DiscordChannel:
    platform = "discord"
    largest_file = 10 * 2**20

    def __init__(self, name: str, token: str, api_url: str | None = None, proxy: str | None = None) -> None:
        # At DEBUG the SDK prints payloads, with the tokens of interactions.
        logging.getLogger("discord").setLevel(logging.WARNING)
        self.name = name
        self._rest = Rest(token, api_url, proxy)
        self._proxied = bool(api_url)
        self._interactions = Interactions()
        self._sender = Sender(self._interactions)
        self._working = Working(self._rest)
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
                async with Connection(api, budget) as connection:
                    reader = Reader(self.name, host, api, connection, cursors, Access(host, state))
                    await self._listen(connection, Events(reader, self._interactions), gateway["url"])
        except ChannelDown as down:
            self._down_because = str(down)
            raise
        except FAILURES as error:
            after = error.retry_after if isinstance(error, discord.RateLimited) else None
            self._down_because = describe(error)
            raise ChannelDown(self._down_because, needs_owner=is_bad_token(error), after=after) from None

    async def _listen(self, connection: Connection, events: Events, url: str) -> None:
        self._connection, self._down_because = connection, "not connected"
        try:
            await connection.listen(url, stay_at_url=self._proxied)
        finally:
            await events.stop()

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
            await self._sender.edit(api, message_id, message)

    async def delete(self, address: Address, message_id: str) -> None:
        with suppress(MessageGone):
            async with self._rest.sending() as api:
                await self._sender.delete(api, room_id(address), message_id)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await download(self._rest, attachment, limit)

    def working(self, address: Address, message_id: str | None) -> AbstractAsyncContextManager[None]:
        return in_background(self._working.show, room_id(address), message_id)

    async def thread_history(self, message: Incoming, limit: int) -> list[Quote] | None:
        chat, thread = message.address.chat, message.address.thread
        if thread is None:
            return None
        asked = message.message_id or message.id
        try:
            async with self._rest.open() as api:
                # A full page, since service messages take up places in it.
                page = await api.history(thread, PAGE, before=asked)
                root = await _starter(api, chat, thread)
        except FAILURES:
            return None
        replies = [earlier for earlier in page if is_written(earlier) and earlier["id"] != thread]
        roots = [root] if root and root["id"] != asked else []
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
