"""Recognises a bot by its earlier chats and messages, to follow a channel that was renamed."""

from collections.abc import Sequence
from contextlib import suppress

from channels.discord import DiscordSettings
from channels.discord.rest import Rest
from channels.discord.rooms import room_id
from channels.errors import Refused
from channels.types import Address


async def is_ours(settings: DiscordSettings, direct_chats: Sequence[str], sent: Sequence[tuple[Address, str]]) -> bool:
    """Whether the bot can read one of the direct chats, or wrote one of the messages. May raise `TryAgain`."""
    rest = Rest(settings.token, settings.api_url, settings.proxy)
    async with rest.sending() as api:
        for chat in direct_chats:
            with suppress(Refused):
                async with rest.sending():
                    await api.history(chat, limit=1)
                    return True
        for address, message_id in sent:
            with suppress(Refused):
                async with rest.sending():
                    if (await api.get_message(room_id(address), message_id))["author"]["id"] == api.user_id:
                        return True
    return False
