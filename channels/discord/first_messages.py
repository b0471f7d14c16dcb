"""Finds first DMs sent while the gateway was off. A bot can't list its DMs, but can open one by user id."""

import asyncio
import logging
from collections.abc import Callable

import discord

from channels.discord.cursors import Cursors
from channels.discord.rest import Api, describe, is_final
from channels.protocol import Host

log = logging.getLogger(__name__)

# Discord publishes no rate for this, and may block a bot that opens many chats quickly.
_AT_ONCE, _THEN_EVERY = 10, 1.0
_TOO_FAST_CODE, _TOO_FAST_PAUSE = 40003, 60
_NO_SUCH_USER = (10013, 50033, 50035)


async def open_chats(api: Api, cursors: Cursors, host: Host, read: Callable[[int], object]) -> None:
    """Open each person's chat once. It has a cursor from then on, and is read at each start like any other."""
    named = [user for user in await host.people() if user.isdecimal() and user != api.user_id]
    for count, user in enumerate(await cursors.not_opened(api.user_id, named)):
        if count >= _AT_ONCE:
            await asyncio.sleep(_THEN_EVERY)
        try:
            room = await _open(api, user)
        except discord.HTTPException as error:
            if not is_final(error):
                raise
            log.info("No direct chat can be opened with Discord's user %s: %s", user, describe(error))
            if error.code not in _NO_SUCH_USER:
                continue
        else:
            await cursors.advance(None, room, cursors.floor(None))
            read(room)
        await cursors.note_opened(api.user_id, user)


async def _open(api: Api, user: str) -> int:
    while True:
        try:
            return int((await api.start_private_message(user))["id"])
        except discord.RateLimited as error:
            await asyncio.sleep(error.retry_after)
        except discord.HTTPException as error:
            if error.code != _TOO_FAST_CODE:
                raise
            await asyncio.sleep(_TOO_FAST_PAUSE)
