"""Turns one connection's events into work: messages, edits, commands, and catching up on a guild."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta
from functools import partial

import discord

from channels.discord.access import visible_channels
from channels.discord.commands import Interaction, Interactions, acknowledge, publish_menu
from channels.discord.first_messages import open_chats
from channels.discord.reader import Reader
from channels.discord.rest import FAILURES, Payload, describe
from channels.discord.rooms import Room, archived_private_threads, archived_threads, guild_of

log = logging.getLogger(__name__)

_ACKNOWLEDGE_WITHIN = 1.5  # of Discord's 3 s
_CLOCK_SKEW = timedelta(seconds=60)
_COMMAND_OR_PRESS = (discord.InteractionType.application_command.value, discord.InteractionType.component.value)
_EPHEMERAL = discord.MessageFlags(ephemeral=True).value
_MAY_CHANGE_ACCESS = (
    "CHANNEL_CREATE",
    "CHANNEL_UPDATE",
    "GUILD_ROLE_UPDATE",
    "GUILD_ROLE_DELETE",
    "GUILD_MEMBER_UPDATE",
)


class Events:
    def __init__(self, reader: Reader, interactions: Interactions) -> None:
        self._reader = reader
        self._interactions = interactions
        self._api, self._tasks, connection = reader.api, reader.tasks, reader.connection
        self._application_id = ""
        connection.watch("READY", self._on_ready)
        connection.watch("GUILD_CREATE", self._on_guild)
        for event in _MAY_CHANGE_ACCESS:
            connection.watch(event, lambda data: self._review_access(guild_of(data), after_gap=False))
        connection.intercept("MESSAGE_CREATE", self._on_message)
        connection.intercept("MESSAGE_UPDATE", self._on_update)
        connection.intercept("INTERACTION_CREATE", self._on_interaction)

    async def stop(self) -> None:
        await self._tasks.cancel()

    def _on_ready(self, data: Payload) -> None:
        reader, self._application_id = self._reader, data["application"]["id"]
        publish = partial(publish_menu, self._api, self._application_id, reader.host.menu)
        self._tasks.start(reader.retry("publish the commands", publish))
        for room in reader.cursors.rooms(None):
            self._read_direct(room)
        look = partial(open_chats, self._api, reader.cursors, reader.host, self._read_direct)
        self._tasks.start(reader.retry("look for first direct messages", look))

    def _read_direct(self, room: int) -> None:
        self._tasks.start(self._reader.catch_up(None, room))

    def _on_guild(self, data: Payload) -> None:
        if guild := self._review_access(int(data["id"]), after_gap=True):
            self._reader.fall_behind(guild)  # A guild also arrives again after an outage of its own.
            self._tasks.start(self._reader.retry(f"catch up on {guild.name}", partial(self._read_guild, guild)))

    def _review_access(self, guild_id: int | None, *, after_gap: bool) -> discord.Guild | None:
        guild, access = self._reader.guild(guild_id), self._reader.access
        if guild is None or guild.unavailable:
            return None
        if guild.me and access.review(guild, after_gap=after_gap):
            self._tasks.start(self._reader.retry("save what the bot can see", partial(access.save, guild.id)))
        return guild

    def _on_message(self, data: Payload) -> None:
        if not data.get("flags", 0) & _EPHEMERAL:
            self._reader.in_turn(guild_of(data), int(data["channel_id"]), partial(self._reader.store_live, data))

    def _on_update(self, data: Payload) -> None:
        """A link's preview, a pin or a new thread comes as an update too, but leaves the edit's time as it was."""
        if data.get("edited_timestamp") and "content" in data and not data.get("flags", 0) & _EPHEMERAL:
            edited_at = datetime.fromisoformat(data["edited_timestamp"]).astimezone(UTC)
            if edited_at > self._reader.started - _CLOCK_SKEW:
                store = partial(self._reader.store_edit, data, edited_at)
                self._reader.in_turn(guild_of(data), int(data["channel_id"]), store)

    def _on_interaction(self, data: Payload) -> None:
        if data["type"] in _COMMAND_OR_PRESS:
            self._interactions.add(data["id"], interaction := Interaction(self._application_id, data["token"]))
            store = partial(self._reader.store_interaction, data)
            storing = self._reader.in_turn(guild_of(data), int(data["channel"]["id"]), store)
            answering = self._tasks.start(self._acknowledge(data, storing))
            answering.add_done_callback(lambda _: interaction.acknowledged.set())

    async def _acknowledge(self, data: Payload, storing: asyncio.Task[None]) -> None:
        await asyncio.wait([storing], timeout=_ACKNOWLEDGE_WITHIN)
        try:
            await acknowledge(self._api, data)
        except FAILURES as error:
            log.warning("%s: could not acknowledge a command: %s", self._reader.name, describe(error))

    async def _read_guild(self, guild: discord.Guild) -> None:
        reader, channels = self._reader, self._readable_channels(guild)
        floor = reader.cursors.floor(guild)
        rooms = [Room.from_cache(channel) for channel in channels.values()]
        rooms += [Room.from_cache(thread) for thread in guild.threads if thread.parent_id in channels]
        ids = dict.fromkeys([*reader.cursors.rooms(guild.id), *(room.id for room in rooms)])
        await asyncio.gather(*(reader.catch_up(guild.id, room) for room in ids))
        for channel in channels.values():
            if isinstance(channel, discord.TextChannel | discord.ForumChannel):
                await reader.retry(f"list the threads of #{channel.name}", partial(self._read_archive, channel, floor))
        await reader.cursors.advance_guild(guild.id, max((room.newest or 0 for room in rooms), default=0))

    def _readable_channels(self, guild: discord.Guild) -> dict[int, discord.abc.GuildChannel]:
        visible = visible_channels(guild)
        readable = {
            channel.id: channel for channel in visible if channel.permissions_for(guild.me).read_message_history
        }
        if closed := [f"#{channel.name}" for channel in visible if channel.id not in readable]:
            log.warning(
                "%s: give the bot the Read Message History permission in %s (%s). Without it, "
                "what is written there while Baton is off gets no answer.",
                self._reader.name,
                guild.name,
                ", ".join(closed),
            )
        return readable

    async def _read_archive(self, channel: discord.abc.GuildChannel, since: int) -> None:
        rooms = [room async for room in archived_threads(self._api, channel, since)]
        if channel.type == discord.ChannelType.text:  # No other kind has private threads.
            rooms += [room async for room in archived_private_threads(self._api, channel)]
        for room in rooms:
            if (room.newest or 0) > since:
                await self._reader.catch_up(room.guild, room.id)
