"""Rooms: our one word for a DM, a channel or a thread, all of which Discord calls channels."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import discord

from channels.discord.rest import PAGE, Api, Payload
from channels.types import Address, ChatKind

_PRIVATE_THREAD = discord.ChannelType.private_thread.value
_THREADS = (discord.ChannelType.news_thread.value, discord.ChannelType.public_thread.value, _PRIVATE_THREAD)


@dataclass(frozen=True)
class Room:
    id: int
    guild: int | None
    newest: int | None = None
    """The id of its last message: 0 if it has none, None if that is not known."""
    parent: int | None = None
    private: bool = False
    archived: bool = False
    name: str | None = None
    joined: datetime | None = None
    """When the bot was added to it, if it is a thread."""

    @classmethod
    def from_payload(cls, data: Payload, guild: int | None) -> "Room":
        joined = (data.get("member") or {}).get("join_timestamp")
        return cls(
            int(data["id"]),
            guild,
            newest=int(data.get("last_message_id") or 0),
            # A plain channel has a parent too: its category.
            parent=int(data["parent_id"]) if data["type"] in _THREADS else None,
            private=data["type"] == _PRIVATE_THREAD,
            archived=data.get("thread_metadata", {}).get("archived", False),
            name=data.get("name"),
            joined=datetime.fromisoformat(joined) if joined else None,
        )

    @classmethod
    def from_cache(cls, channel: discord.abc.GuildChannel | discord.Thread) -> "Room":
        newest = getattr(channel, "last_message_id", None) or 0
        room = cls(channel.id, channel.guild.id, newest, name=channel.name)
        if isinstance(channel, discord.Thread):
            joined = channel.me.joined_at if channel.me else None
            return replace(room, parent=channel.parent_id, private=channel.is_private(), joined=joined)
        return room

    @property
    def kind(self) -> ChatKind:
        return "group" if self.guild else "direct"

    def address(self, channel: str) -> Address:
        return Address(channel, str(self.parent), str(self.id)) if self.parent else Address(channel, str(self.id))


def room_id(address: Address) -> str:
    return address.thread or address.chat


async def archived_threads(api: Api, parent: discord.abc.GuildChannel, since: int) -> AsyncIterator[Room]:
    """The public threads that were archived after the time that the id `since` encodes."""
    query: Payload = {"limit": PAGE}
    while True:
        page = await api.get("/channels/{channel_id}/threads/archived/public", query, channel_id=parent.id)
        for thread in page["threads"]:
            query["before"] = thread["thread_metadata"]["archive_timestamp"]
            if datetime.fromisoformat(query["before"]) < discord.utils.snowflake_time(since):
                return
            yield Room.from_payload(thread, parent.guild.id)
        if not page["has_more"]:
            return


async def archived_private_threads(api: Api, parent: discord.abc.GuildChannel) -> AsyncIterator[Room]:
    """All archived private threads that the bot is in. They are listed by id, so paging can't stop at a date."""
    query: Payload = {"limit": PAGE}
    path = "/channels/{channel_id}/users/@me/threads/archived/private"
    with suppress(discord.NotFound):  # A proxy may not know the route, and that must not hold up the guild.
        while True:
            page = await api.get(path, query, channel_id=parent.id)
            for thread in page["threads"]:
                query["before"] = thread["id"]
                yield Room.from_payload(thread, parent.guild.id)
            if not page["has_more"]:
                return


def guild_of(event: Payload) -> int | None:
    return int(event["guild_id"]) if event.get("guild_id") else None
