"""Hands one connection's messages to the host in order: first those that were missed, then the live ones."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import discord
from discord.utils import time_snowflake

from channels.discord.access import Access
from channels.discord.connection import Connection
from channels.discord.cursors import Cursors
from channels.discord.inbound import Translator, as_edit, is_written
from channels.discord.rest import FAILURES, Api, Payload, describe, is_final
from channels.discord.rooms import Room, guild_of
from channels.protocol import Host
from channels.tasks import TaskSet
from channels.types import Incoming

log = logging.getLogger(__name__)

LONGEST_HOLD = 3.0
"""How long a live message waits for those that were missed, and for the one that it replies to."""

_ROOMS_AT_ONCE = 4
_REPLY = discord.MessageType.reply.value
_NO_ACCESS = 50001
_ADDED_WITHIN = timedelta(seconds=2)  # A mention adds the bot to a private thread, just after it is written.


@dataclass
class _Progress:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Granted first come, first served, which keeps the room's live events in order."""
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)
    caught_up: bool = False
    waited: bool = False
    """A live event has waited for the history, so later ones don't."""
    early: set[str] = field(default_factory=set)
    """The messages that were stored before the room was caught up."""


class Reader:
    """Reads each room's history. Live messages may pass a slow one, but the cursor never passes a missed message."""

    def __init__(
        self, name: str, host: Host, api: Api, connection: Connection, cursors: Cursors, access: Access
    ) -> None:
        self.name = name
        self.host = host
        self.api = api
        self.connection = connection
        self.cursors = cursors
        self.access = access
        self.tasks = TaskSet()
        self.started = datetime.now(UTC)
        self._progress: defaultdict[int, _Progress] = defaultdict(_Progress)
        self._chats: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._backlog_slots = asyncio.Semaphore(_ROOMS_AT_ONCE)

    def fall_behind(self, guild: discord.Guild) -> None:
        for channel in (*guild.channels, *guild.threads):
            self._progress[channel.id].caught_up = self._progress[channel.id].waited = False

    def in_turn(self, guild: int | None, room: int, store: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Store a live event after the room's earlier ones."""

        async def wait_and_store() -> None:
            progress = self._progress[room]
            async with progress.turn:
                if not (progress.caught_up or progress.waited):
                    progress.waited = True
                    reading = self.tasks.start(self.catch_up(guild, room, urgent=True))
                    await asyncio.wait([reading], timeout=LONGEST_HOLD)
                await self.retry(f"store a message from channel {room}", store)

        return self.tasks.start(wait_and_store())

    async def store_live(self, message: Payload) -> None:
        room = await self._find(guild_of(message), int(message["channel_id"]))
        progress = self._progress[room.id]
        if room.guild and self._visible_since(room) is None:
            await self.access.change(room.guild, room.parent or room.id, int(message["id"]) - 1)
        if message["id"] not in progress.early:
            await self._offer(await self._translate(message, room, {}))
        if progress.caught_up:
            await self.cursors.advance(room.guild, room.id, int(message["id"]))
        else:
            progress.early.add(message["id"])

    async def store_edit(self, message: Payload, edited_at: datetime) -> None:
        room = await self._find(guild_of(message), int(message["channel_id"]))
        is_recent = time_snowflake(edited_at, high=True) > (self._visible_since(room) or 0)
        if is_recent and (incoming := await self._translate(message, room, {})):
            await self._offer(as_edit(incoming, edited_at))

    async def store_interaction(self, data: Payload) -> None:
        room = Room.from_payload(data["channel"], guild_of(data))
        await self._offer(self._translator(room).interaction(data, room))

    async def catch_up(self, guild: int | None, room: int, *, urgent: bool = False) -> None:
        progress = self._progress[room]

        async def attempt() -> None:
            async with nullcontext() if urgent else self._backlog_slots, progress.reading:
                if not progress.caught_up:
                    await self._read_or_forget(guild, room)
                    progress.caught_up = True

        await self.retry(f"read channel {room}", attempt)

    async def _read_or_forget(self, guild: int | None, room: int) -> None:
        try:
            await self._read_history(await self._find(guild, room))
        except discord.HTTPException as error:
            if not is_final(error):
                raise
            log.info("%s: channel %s can no longer be read: %s", self.name, room, describe(error))
            await self.cursors.forget(guild, room)
            if guild and error.code == _NO_ACCESS:
                await self.access.change(guild, room, None)

    async def _read_history(self, room: Room) -> None:
        if (since := self._visible_since(room)) is None:
            return
        after = max(self.cursors.position(room.guild, room.id) or self.cursors.floor(self.guild(room.guild)), since)
        if not room.guild:  # Bots cannot list their DMs, so the cursor is the only record of one.
            await self.cursors.advance(None, room.id, after)
        cached, early = self._cached(room.guild, room.id), self._progress[room.id].early
        if (room.newest is None or room.newest > after) and not isinstance(cached, discord.ForumChannel):
            members: dict[str, Payload] = {}
            async for page in self.api.pages_after(room.id, after):
                for message in page:
                    if message["id"] not in early:
                        await self._offer(await self._translate(message, room, members))
                        early.add(message["id"])
                    await self.cursors.advance(room.guild, room.id, int(message["id"]))
        if room.archived:  # Otherwise every old thread would cost a request at each start.
            await self.cursors.forget(room.guild, room.id)

    def _visible_since(self, room: Room) -> int | None:
        since = self.access.since(room.guild, room.parent or room.id) if room.guild else 0
        if since is None or not (room.private and room.joined):
            return since
        return max(since, time_snowflake(room.joined - _ADDED_WITHIN * (room.joined < self.started), high=True))

    async def _translate(self, message: Payload, room: Room, members: dict[str, Payload]) -> Incoming | None:
        try:
            author = message["author"]["id"]
            if not is_written(message) or author == self.api.user_id:
                return None
            if author not in members:
                members[author] = await self._member(message, room)
            return self._translator(room).message(await self._with_original(message), room, members[author])
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            # Trying again would hold up the room for good.
            log.error("%s: skipped unreadable message %s in channel %s: %r", self.name, message["id"], room.id, error)
            return None

    async def _offer(self, message: Incoming | None) -> None:
        if message:
            async with self._chats[message.address.chat]:
                await self.host.receive(message)

    async def _with_original(self, message: Payload) -> Payload:
        """Fetch what a reply refers to, where Discord has left that out. Null means that it was deleted."""
        reference = message.get("message_reference") or {}
        if message["type"] == _REPLY and "referenced_message" not in message and "message_id" in reference:
            with suppress(*FAILURES):
                async with asyncio.timeout(LONGEST_HOLD):
                    original = await self.api.get_message(message["channel_id"], reference["message_id"])
                return message | {"referenced_message": original}
        return message

    async def _member(self, message: Payload, room: Room) -> Payload:
        """The author's roles and nickname, which history leaves out."""
        if "member" in message or "webhook_id" in message or not room.guild:
            return dict(message.get("member", {}))
        try:
            return dict(await self.api.get_member(room.guild, message["author"]["id"]))
        except discord.HTTPException as error:
            if not is_final(error):
                raise
            return {}  # They have left.

    async def _find(self, guild: int | None, room: int) -> Room:
        if guild is None:
            return Room(room, None)
        if cached := self._cached(guild, room):
            return Room.from_cache(cached)
        return Room.from_payload(dict(await self.api.get_channel(room)), guild)

    def guild(self, guild: int | None) -> discord.Guild | None:
        return self.connection.get_guild(guild) if guild else None

    def _cached(self, guild: int | None, room: int) -> discord.abc.GuildChannel | discord.Thread | None:
        found = self.guild(guild)
        return found.get_channel_or_thread(room) if found else None

    def _translator(self, room: Room) -> Translator:
        return Translator(self.name, self.api.user_id, self.guild(room.guild))

    async def retry(self, what: str, step: Callable[[], Awaitable[None]]) -> None:
        """Repeat a step until it works or Discord refuses it for good. Discord never redelivers an event."""
        pause = 0.25
        while True:
            try:
                return await step()
            except Exception as error:
                # The host's own failures, such as a full disk, are shown as they are.
                reason = describe(error) if type(error).__module__.startswith(("discord", "aiohttp")) else repr(error)
                log.warning("%s: could not %s: %s", self.name, what, reason)
                if is_final(error):
                    return
                await asyncio.sleep(error.retry_after if isinstance(error, discord.RateLimited) else pause)
            pause = min(pause * 2, 15)
