"""How far each room has been read."""

from collections.abc import Sequence
from datetime import UTC, datetime

import discord

from channels.protocol import Host


class Cursors:
    """The saved read positions. They are message ids, which also encode a time.

    `first_start`         nothing older is ever read
    `guild:<id>`          the guild's newest message at its last full catch-up, where rooms with no cursor begin
    `room:<guild>:<id>`   the last message stored from a room; the guild of a DM is `dm`
    `opened:<bot>:<user>` no id, only the note that this person's DM was looked for
    """

    def __init__(self, host: Host, state: dict[str, str]) -> None:
        self._host = host
        self._state = state

    async def note_start(self) -> None:
        if "first_start" not in self._state:
            await self._increase("first_start", discord.utils.time_snowflake(datetime.now(UTC), high=True))

    def rooms(self, guild: int | None) -> list[int]:
        """The rooms that have a cursor, the most recently used first."""
        prefix = _prefix(guild)
        keys = sorted((key for key in self._state if key.startswith(prefix)), key=self._get, reverse=True)
        return [int(key.removeprefix(prefix)) for key in keys]

    def floor(self, guild: discord.Guild | None) -> int:
        if guild is None:
            return self._get("first_start")
        joined = discord.utils.time_snowflake(guild.me.joined_at) if guild.me and guild.me.joined_at else 0
        return max(self._get("first_start"), self._get(f"guild:{guild.id}"), joined)

    def position(self, guild: int | None, room: int) -> int:
        """The id of the last message stored from a room, or 0."""
        return self._get(f"{_prefix(guild)}{room}")

    async def advance(self, guild: int | None, room: int, message: int) -> None:
        await self._increase(f"{_prefix(guild)}{room}", message)

    async def advance_guild(self, guild: int, message: int) -> None:
        await self._increase(f"guild:{guild}", message)

    async def forget(self, guild: int | None, room: int) -> None:
        if self._state.pop(key := f"{_prefix(guild)}{room}", None):
            await self._host.save_state({key: None})

    async def not_opened(self, bot: str, users: Sequence[str]) -> list[str]:
        """The users whose DM has not been opened yet. Also forgets everybody who is not in `users`."""
        keys = {f"opened:{bot}:{user}": user for user in users}
        if stale := [key for key in self._state if key.startswith("opened:") and key not in keys]:
            await self._host.save_state(dict.fromkeys(stale))
            for key in stale:
                del self._state[key]
        return [user for key, user in keys.items() if key not in self._state]

    async def note_opened(self, bot: str, user: str) -> None:
        await self._increase(f"opened:{bot}:{user}", 1)

    def _get(self, key: str) -> int:
        return int(self._state.get(key, 0))

    async def _increase(self, key: str, value: int) -> None:
        if value > self._get(key):
            await self._host.save_state({key: str(value)})
            self._state[key] = str(value)


def _prefix(guild: int | None) -> str:
    return f"room:{guild or 'dm'}:"
