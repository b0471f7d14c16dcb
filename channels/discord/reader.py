"""Hands one connection's messages to the host in order: first those that were missed, then the live ones."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

import discord

from channels.discord.commands import acknowledge, publish_menu
from channels.discord.connection import Connection
from channels.discord.cursors import Cursors
from channels.discord.first_messages import open_chats
from channels.discord.inbound import Translator, is_written
from channels.discord.rest import FAILURES, Api, Payload, describe, is_final
from channels.discord.rooms import Room, archived_private_threads, archived_threads
from channels.protocol import Host
from channels.tasks import TaskSet
from channels.types import Incoming

log = logging.getLogger(__name__)

_ACKNOWLEDGE_WITHIN = 1.5  # of Discord's 3 s
_ROOMS_AT_ONCE = 4
_COMMAND_OR_PRESS = (discord.InteractionType.application_command.value, discord.InteractionType.component.value)
_EPHEMERAL = discord.MessageFlags(ephemeral=True).value


@dataclass
class _Progress:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Granted first come, first served, which keeps the room's events in order."""
    caught_up: bool = False
    from_history: set[str] = field(default_factory=set)


class Reader:
    """Reads each room's history before its first live message, so that a cursor never passes a missed one."""

    def __init__(self, name: str, host: Host, api: Api, connection: Connection, cursors: Cursors) -> None:
        self._name = name
        self._host = host
        self._api = api
        self._connection = connection
        self._cursors = cursors
        self._progress: defaultdict[int, _Progress] = defaultdict(_Progress)
        self._chats: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._backlog_slots = asyncio.Semaphore(_ROOMS_AT_ONCE)
        self._tasks = TaskSet()
        connection.watch("READY", self._on_ready)
        connection.watch("GUILD_CREATE", self._on_guild)
        connection.intercept("MESSAGE_CREATE", self._on_message)
        connection.intercept("INTERACTION_CREATE", self._on_interaction)

    async def stop(self) -> None:
        await self._tasks.cancel()

    def _on_ready(self, data: Payload) -> None:
        publish = partial(publish_menu, self._api, data["application"]["id"], self._host.menu)
        self._tasks.start(self._retry("publish the commands", publish))
        for room in self._cursors.rooms(None):
            self._read_direct(room)
        look = partial(open_chats, self._api, self._cursors, self._host, self._read_direct)
        self._tasks.start(self._retry("look for first direct messages", look))

    def _read_direct(self, room: int) -> None:
        self._tasks.start(self._read(None, room))

    def _on_guild(self, data: Payload) -> None:
        guild = self._connection.get_guild(int(data["id"]))
        if guild and not guild.unavailable:
            # A guild also arrives again after an outage of its own.
            for channel in (*guild.channels, *guild.threads):
                self._progress[channel.id].caught_up = False
            self._tasks.start(self._retry(f"catch up on {guild.name}", partial(self._read_guild, guild)))

    def _on_message(self, data: Payload) -> None:
        if not data.get("flags", 0) & _EPHEMERAL:
            self._tasks.start(self._read(_guild_of(data), int(data["channel_id"]), data))

    def _on_interaction(self, data: Payload) -> None:
        if data["type"] in _COMMAND_OR_PRESS:
            self._tasks.start(self._acknowledge(data, self._tasks.start(self._store_interaction(data))))

    async def _store_interaction(self, data: Payload) -> None:
        room = Room.from_payload(data["channel"], _guild_of(data))
        message = self._translator(room).interaction(data, room)

        async def store() -> None:
            await self._catch_up(room.guild, room.id)
            await self._receive(message)

        async with self._progress[room.id].lock:
            await self._retry("store a command", store)

    async def _acknowledge(self, data: Payload, storing: asyncio.Task[None]) -> None:
        await asyncio.wait([storing], timeout=_ACKNOWLEDGE_WITHIN)
        try:
            await acknowledge(self._api, data)
        except FAILURES as error:
            log.warning("%s: could not acknowledge a command: %s", self._name, describe(error))

    async def _read_guild(self, guild: discord.Guild) -> None:
        channels = self._readable_channels(guild)
        floor = self._cursors.floor(guild)
        rooms = [Room.from_cache(channel) for channel in channels.values()]
        rooms += [Room.from_cache(thread) for thread in guild.threads if thread.parent_id in channels]
        ids = dict.fromkeys([*self._cursors.rooms(guild.id), *(room.id for room in rooms)])
        await asyncio.gather(*(self._read(guild.id, room) for room in ids))
        for channel in channels.values():
            if isinstance(channel, discord.TextChannel | discord.ForumChannel):
                await self._retry(f"list the threads of #{channel.name}", partial(self._read_archive, channel, floor))
        await self._cursors.advance_guild(guild.id, max((room.newest or 0 for room in rooms), default=0))

    def _readable_channels(self, guild: discord.Guild) -> dict[int, discord.abc.GuildChannel]:
        visible = [
            channel
            for channel in guild.channels
            if not isinstance(channel, discord.CategoryChannel) and channel.permissions_for(guild.me).view_channel
        ]
        readable = {
            channel.id: channel for channel in visible if channel.permissions_for(guild.me).read_message_history
        }
        if closed := [f"#{channel.name}" for channel in visible if channel.id not in readable]:
            log.warning(
                "%s: give the bot the Read Message History permission in %s (%s). Without it, "
                "what is written there while Baton is off gets no answer.",
                self._name,
                guild.name,
                ", ".join(closed),
            )
        return dict(readable)

    async def _read_archive(self, channel: discord.abc.GuildChannel, since: int) -> None:
        rooms = [room async for room in archived_threads(self._api, channel, since)]
        if channel.type == discord.ChannelType.text:  # No other kind has private threads.
            rooms += [room async for room in archived_private_threads(self._api, channel)]
        for room in rooms:
            if (room.newest or 0) > since:
                await self._read(room.guild, room.id)

    async def _read(self, guild: int | None, room: int, live: Payload | None = None) -> None:
        async with self._progress[room].lock:
            await self._retry(f"read channel {room}", partial(self._catch_up, guild, room, live is not None))
            if live and live["id"] not in self._progress[room].from_history:
                await self._retry(f"store a message from channel {room}", partial(self._store_live, live))

    async def _catch_up(self, guild: int | None, room_id: int, urgent: bool = True) -> None:
        progress = self._progress[room_id]
        if progress.caught_up:
            return
        try:
            if urgent:
                await self._read_history(await self._find(guild, room_id))
            else:
                async with self._backlog_slots:
                    await self._read_history(await self._find(guild, room_id))
        except discord.HTTPException as error:
            if not is_final(error):
                raise
            log.info("%s: channel %s can no longer be read: %s", self._name, room_id, describe(error))
            await self._cursors.forget(guild, room_id)
        progress.caught_up = True

    async def _read_history(self, room: Room) -> None:
        after = self._cursors.position(room.guild, room.id) or self._cursors.floor(self._guild(room.guild))
        if not room.guild:  # Bots cannot list their DMs, so the cursor is the only record of one.
            await self._cursors.advance(None, room.id, after)
        cached = self._cached(room.guild, room.id)
        if (room.newest is None or room.newest > after) and not isinstance(cached, discord.ForumChannel):
            members: dict[str, Payload] = {}
            async for page in self._api.pages_after(room.id, after):
                for message in page:
                    await self._store(message, room, members)
                    self._progress[room.id].from_history.add(message["id"])
        if room.archived:  # Otherwise every old thread would cost a request at each start.
            await self._cursors.forget(room.guild, room.id)

    async def _store_live(self, message: Payload) -> None:
        await self._store(message, await self._find(_guild_of(message), int(message["channel_id"])), {})

    async def _store(self, message: Payload, room: Room, members: dict[str, Payload]) -> None:
        if incoming := await self._translate(message, room, members):
            await self._receive(incoming)
        await self._cursors.advance(room.guild, room.id, int(message["id"]))

    async def _translate(self, message: Payload, room: Room, members: dict[str, Payload]) -> Incoming | None:
        try:
            author = message["author"]["id"]
            if not is_written(message) or author == self._api.user_id:
                return None
            if author not in members:
                members[author] = await self._member(message, room)
            return self._translator(room).message(message, room, members[author])
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            # Trying again would hold up the room for good.
            log.error("%s: skipped unreadable message %s in channel %s: %r", self._name, message["id"], room.id, error)
            return None

    async def _receive(self, message: Incoming) -> None:
        async with self._chats[message.address.chat]:
            await self._host.receive(message)

    async def _member(self, message: Payload, room: Room) -> Payload:
        """The author's roles and nickname, which history leaves out."""
        if "member" in message or "webhook_id" in message or not room.guild:
            return dict(message.get("member", {}))
        try:
            return dict(await self._api.get_member(room.guild, message["author"]["id"]))
        except discord.HTTPException as error:
            if not is_final(error):
                raise
            return {}  # They have left.

    async def _find(self, guild: int | None, room: int) -> Room:
        if guild is None:
            return Room(room, None)
        if cached := self._cached(guild, room):
            return Room.from_cache(cached)
        return Room.from_payload(dict(await self._api.get_channel(room)), guild)

    def _guild(self, guild: int | None) -> discord.Guild | None:
        return self._connection.get_guild(guild) if guild else None

    def _cached(self, guild: int | None, room: int) -> discord.abc.GuildChannel | discord.Thread | None:
        found = self._guild(guild)
        return found.get_channel_or_thread(room) if found else None

    def _translator(self, room: Room) -> Translator:
        return Translator(self._name, self._api.user_id, self._guild(room.guild))

    async def _retry(self, what: str, step: Callable[[], Awaitable[None]]) -> None:
        """Repeat a step until it works or Discord refuses it for good. Discord never redelivers an event."""
        pause = 0.25
        while True:
            try:
                return await step()
            except Exception as error:
                # The host's own failures, such as a full disk, are shown as they are.
                reason = describe(error) if type(error).__module__.startswith(("discord", "aiohttp")) else repr(error)
                log.warning("%s: could not %s: %s", self._name, what, reason)
                if is_final(error):
                    return
            await asyncio.sleep(pause)
            pause = min(pause * 2, 15)


def _guild_of(event: Payload) -> int | None:
    return int(event["guild_id"]) if event.get("guild_id") else None
