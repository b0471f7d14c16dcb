"""Shows that the bot is at work: typing in the room, and a reaction on the request."""

import asyncio
from collections.abc import Awaitable, Callable

import discord

from channels.discord.rest import FAILURES, Api, Rest, is_bad_token, is_final

_TYPING_EVERY = 8  # Discord shows it for ten seconds.
_RECEIPT, _RECEIPT_AFTER = "👀", 1.0  # A quick answer needs none.
_NO_PERMISSION = (50001, 50013)


class Working:
    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._no_reactions: set[str] = set()

    async def show(self, room: str, message_id: str | None) -> None:
        """Runs until it is cancelled."""
        await asyncio.gather(self._keep_typing(room), self._react(room, message_id))

    async def _keep_typing(self, room: str) -> None:
        while True:
            error = await self._try(lambda api: api.send_typing(room))
            if error and (is_final(error) or is_bad_token(error)):
                return
            await asyncio.sleep(_TYPING_EVERY)

    async def _react(self, room: str, message_id: str | None) -> None:
        if message_id is None or room in self._no_reactions:
            return
        await asyncio.sleep(_RECEIPT_AFTER)
        error = None
        try:
            error = await self._try(lambda api: api.add_reaction(room, message_id, _RECEIPT))
            if isinstance(error, discord.HTTPException) and error.code in _NO_PERMISSION:
                self._no_reactions.add(room)
            await asyncio.Event().wait()
        finally:
            if not isinstance(error, discord.DiscordException):  # It may have arrived.
                await self._remove(room, message_id)

    async def _remove(self, room: str, message_id: str) -> None:
        for _ in range(3):
            error = await self._try(lambda api: api.remove_own_reaction(room, message_id, _RECEIPT))
            if not isinstance(error, discord.RateLimited):
                return
            await asyncio.sleep(error.retry_after)

    async def _try(self, request: Callable[[Api], Awaitable[object]]) -> Exception | None:
        try:
            async with self._rest.open() as api:
                await request(api)
        except FAILURES as error:
            return error
        return None
