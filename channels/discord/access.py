"""Records since when the bot can see each channel. History holds all that was said before, and doesn't tell."""

import json
from datetime import UTC, datetime

import discord

from channels.protocol import Host


class Access:
    """Saved as `access:<guild>`: the time of the last review, and each visible channel's start. Times are ids."""

    def __init__(self, host: Host, state: dict[str, str]) -> None:
        self._host = host
        self._reviewed: dict[int, int] = {}
        self._since: dict[int, dict[str, int]] = {}
        for key, value in state.items():
            if key.startswith("access:"):
                guild = int(key.removeprefix("access:"))
                self._reviewed[guild], self._since[guild] = json.loads(value)

    def since(self, guild: int, channel: int) -> int | None:
        """The id after which a channel and its threads may be read, or None if the bot can't see it."""
        return self._since[guild].get(str(channel)) if guild in self._since else 0

    def review(self, guild: discord.Guild, *, after_gap: bool) -> bool:
        """Compare what the bot can see with the record, and return whether that needs saving."""
        now = discord.utils.time_snowflake(datetime.now(UTC))
        reviewed, known = self._reviewed.get(guild.id, 0), self._since.get(guild.id)
        since = {}
        for channel in visible_channels(guild):
            newest = getattr(channel, "last_message_id", None) or 0
            is_new = channel.id > reviewed and (after_gap or not newest)
            since[str(channel.id)] = (known or {}).get(str(channel.id), 0 if is_new else max(now, newest))
        last_made = max((channel.id for channel in guild.channels), default=0)
        self._reviewed[guild.id], self._since[guild.id] = max(now - 1, last_made), since
        return after_gap or since != known or last_made > reviewed

    async def change(self, guild: int, channel: int, since: int | None) -> None:
        """Correct the record when a message or a refusal shows that it is wrong."""
        if (known := self._since.get(guild)) is not None:
            if since is None:
                known.pop(str(channel), None)
            else:
                known[str(channel)] = since
            await self.save(guild)

    async def save(self, guild: int) -> None:
        await self._host.save_state({f"access:{guild}": json.dumps([self._reviewed[guild], self._since[guild]])})


def visible_channels(guild: discord.Guild) -> list[discord.abc.GuildChannel]:
    return [
        channel
        for channel in guild.channels
        if not isinstance(channel, discord.CategoryChannel) and channel.permissions_for(guild.me).view_channel
    ]
