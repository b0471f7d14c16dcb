"""Shows that a request is being worked on: by typing, and in a group by a reaction to the request too."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from telegram import Bot
from telegram.constants import ChatAction, ReactionEmoji

from channels.errors import SendFailed
from channels.tasks import TaskSet
from channels.telegram.api import Api
from channels.types import DIRECT_TOPIC, Address

_GENERAL_TOPIC = 1
_SHOW_AFTER = 0.3
_TYPING_EVERY = 4.5  # Telegram shows it for five seconds.


class Signs:
    """Sends the signs of work. One that fails is left out."""

    def __init__(self, api: Api) -> None:
        self.forums: set[str] = set()
        self._api = api
        self._slots = asyncio.Semaphore(8)  # Or a slow server would get a connection for each chat.
        self._requests = TaskSet()

    async def show(self, address: Address, message_id: str | None) -> None:
        """Show the signs until cancelled."""
        await asyncio.sleep(_SHOW_AFTER)
        chat = address.chat
        # In a private chat it is plain which message is meant, and a reaction would ring the phone.
        if not (message_id and chat.startswith("-")) or "setMessageReaction" in self._api.lacking:
            return await self._keep_typing(address)
        number = int(message_id)
        reacting = await self._start(chat, lambda bot: bot.set_message_reaction(chat, number, ReactionEmoji.EYES))
        try:
            await self._keep_typing(address)
        finally:
            self._requests.start(self._clear(reacting, chat, number))

    async def _clear(self, reacting: Awaitable[None], chat: str, message_id: int) -> None:
        await reacting
        if "setMessageReaction" in self._api.lacking:
            return
        await asyncio.sleep(self._api.pause_left(chat))
        await self._start(chat, lambda bot: bot.set_message_reaction(chat, message_id, []))

    async def _keep_typing(self, address: Address) -> None:
        chat, thread = address.chat, address.thread or ""
        if thread.startswith(DIRECT_TOPIC):
            await asyncio.Future()  # Telegram shows no typing in direct messages to a channel.
        # A forum's General topic takes messages without a thread id, but typing only with one.
        topic = int(thread) if thread.isdecimal() else _GENERAL_TOPIC if chat in self.forums else None
        while True:
            typing = await self._start(chat, lambda bot: bot.send_chat_action(chat, ChatAction.TYPING, topic))
            await asyncio.shield(typing)
            await asyncio.sleep(_TYPING_EVERY)

    async def _start(self, chat: str, call: Callable[[Bot], Awaitable[bool]]) -> Awaitable[None]:
        """Start a request in a task of its own: one that is cancelled while it connects can leave its socket open."""
        await self._slots.acquire()
        return self._requests.start(self._request(chat, call))

    async def _request(self, chat: str, call: Callable[[Bot], Awaitable[bool]]) -> None:
        try:
            with suppress(SendFailed):
                if not self._api.pause_left(chat):
                    async with self._api.sending(chat) as bot:
                        await call(bot)
        finally:
            self._slots.release()
