"""The `Channel` for one Telegram bot."""

import asyncio
import logging
import re
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import NoReturn

from telegram import Bot, User
from telegram.constants import BotCommandLimit, ChatAction, FileSizeLimit
from telegram.error import Conflict, TelegramError

from channels.download import file_id_of
from channels.errors import ChannelDown, MessageGone, Refused, SendFailed
from channels.protocol import Host
from channels.tasks import TaskSet, in_background
from channels.telegram import outbound
from channels.telegram.albums import Backlog, RawUpdate, merge_album
from channels.telegram.api import Api
from channels.telegram.inbound import parse_update, read_message, read_press
from channels.types import DIRECT_TOPIC, Address, Attachment, Health, Incoming, Outgoing, Part, Quote, Rate

log = logging.getLogger(__name__)

_MENU_NAME = re.compile(r"[a-z0-9_]{1,32}")
_GENERAL_TOPIC = 1
_ALBUM_POLL_EVERY = 0.25
_TYPING_AFTER = 0.3
_TYPING_EVERY = 4.5  # Telegram shows it for five seconds.


class TelegramChannel:
    platform = "telegram"
    largest_file = int(FileSizeLimit.FILESIZE_UPLOAD)

    def __init__(
        self, name: str, token: str, api_url: str | None = None, *, poll_seconds: int = 25, timeout: float = 15
    ) -> None:
        """A long poll lasts `poll_seconds`. A request fails once its answer is `timeout` seconds overdue."""
        self.name = name
        self._api = Api(name, token, api_url, timeout)
        self._poll_seconds = poll_seconds
        self._timeout = timeout
        self._polled_at: float | None = None
        self._down_because = "not connected yet"
        self._warned_of_privacy = False
        self._forums: set[str] = set()
        self._typing_slots = asyncio.Semaphore(8)  # The other connections are kept for replies.
        self._answers = TaskSet()

    async def run(self, host: Host) -> None:
        self._down_because = "not connected"
        try:
            async with self._api.bot() as bot:
                me = await bot.get_me()
                self._warn_of_privacy_mode(me)
                await self._publish_menu(bot, host)
                await self._poll(host, me)
        except Exception as error:
            down = error if isinstance(error, ChannelDown) else self._api.channel_down(error)
            self._down_because = str(down)
            if isinstance(error, Conflict) and not down.needs_owner:
                with suppress(Exception):  # A note of the competing client, only for `baton doctor`.
                    await host.save_state({"rival_seen_at": str(time.time())})
            raise down from None
        finally:
            self._polled_at = None
            await self._answers.cancel()

    def health(self) -> Health:
        if self._polled_at is None:
            return Health(False, self._down_because)
        age = time.monotonic() - self._polled_at
        return Health(age < self._poll_seconds + self._timeout, f"last poll {age:.0f} s ago")

    def _warn_of_privacy_mode(self, me: User) -> None:
        if not me.can_read_all_group_messages and not self._warned_of_privacy:
            self._warned_of_privacy = True
            log.warning(
                "%s: privacy mode is on, so in groups %s may miss mentions and sees no other talk. Make it an admin "
                "there, or send /setprivacy to @BotFather, choose Disable, then remove the bot and add it again.",
                *(self.name, me.name),
            )

    async def _publish_menu(self, bot: Bot, host: Host) -> None:
        commands = [
            (item.name, (item.description or item.name)[: BotCommandLimit.MAX_DESCRIPTION])
            for item in host.menu
            if _MENU_NAME.fullmatch(item.name)
        ]
        try:
            await bot.set_my_commands(commands[: BotCommandLimit.MAX_COMMAND_NUMBER])
        except TelegramError as error:
            log.warning("%s: the command menu was not updated: %s", self.name, self._api.describe(error))

    async def _poll(self, host: Host, me: User) -> NoReturn:
        # The first poll returns at once, to prove that polling works.
        backlog, wait = Backlog(), 0
        async with self._api.new_request(connections=1) as request:
            while True:
                asked_at = time.monotonic()
                try:
                    async with asyncio.timeout(wait + self._timeout):
                        updates = await self._api.raw_updates(request, backlog.offset, wait)
                except TimeoutError:
                    raise ChannelDown("Telegram stopped answering. If this lasts, check the network.") from None
                self._polled_at, wait = time.monotonic(), self._poll_seconds
                backlog.see(updates, self._polled_at)
                for group in backlog.ready(asked_at):
                    await self._store(host, me, group)
                if backlog.is_waiting:  # A poll returns at once while anything is unacknowledged.
                    await asyncio.sleep(_ALBUM_POLL_EVERY)

    async def _store(self, host: Host, me: User, group: list[RawUpdate]) -> None:
        """Store one update, or those of one album."""
        message, press, parts = None, None, []
        for raw in group:
            try:
                update = parse_update(raw)
                part = read_message(self.name, me, update.message) if update.message else None
                part = read_press(self.name, me, update.callback_query) if update.callback_query else part
            except Exception as error:
                reason = self._api.describe(error)
                log.error("%s: skipped unreadable update %s: %s", self.name, raw["update_id"], reason)
                continue
            message, press = update.message, update.callback_query
            if part:
                parts.append(part)
        if message and message.chat.is_forum:
            self._forums.add(str(message.chat_id))
        try:
            if message and message.migrate_to_chat_id:
                await host.chat_moved(str(message.chat_id), str(message.migrate_to_chat_id))
            elif message and message.migrate_from_chat_id:
                await host.chat_moved(str(message.migrate_from_chat_id), str(message.chat_id))
            elif parts:
                await host.receive(merge_album(parts))
        except Exception as error:
            reason = self._api.describe(error)
            raise ChannelDown(f"A message could not be stored ({reason}). Telegram keeps it for a day.") from None
        if press:
            self._answers.start(self._answer_press(press.id))

    async def _answer_press(self, query_id: str) -> None:
        """Stop the button's spinner. Being too late for that does no harm."""
        with suppress(SendFailed):
            async with self._api.sending() as bot:
                await bot.answer_callback_query(query_id)

    def split(self, markdown: str) -> list[Part]:
        from channels.telegram.render import split  # Its Markdown libraries are slow to import.

        return split(markdown)

    def rates(self, address: Address, *, edit: bool) -> Sequence[Rate]:
        rates = [Rate(f"chat:{address.chat}", 1, 1), Rate("bot", 30, 1)]
        if address.chat.startswith("-"):
            rates.append(Rate(f"group:{address.chat}", 20, 60))
        return rates

    async def send(self, message: Outgoing) -> str:
        if message.file and len(message.file.content) > self.largest_file:
            raise Refused(f"{message.file.name} is over the 50 MB that Telegram takes from a bot")
        async with self._api.sending() as bot:
            return await outbound.send(bot, message)

    async def edit(self, message_id: str, message: Outgoing) -> None:
        async with self._api.sending() as bot:
            await outbound.edit(bot, message_id, message)

    async def delete(self, address: Address, message_id: str) -> None:
        with suppress(MessageGone):
            async with self._api.sending() as bot:
                await bot.delete_message(address.chat, int(message_id))

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await self._api.download(file_id_of(attachment, limit), limit)

    def working(self, address: Address, message_id: str | None) -> AbstractAsyncContextManager[None]:
        return in_background(self._keep_typing, address)

    async def _keep_typing(self, address: Address) -> None:
        if (address.thread or "").startswith(DIRECT_TOPIC):
            return  # Telegram shows no typing in direct messages to a channel.
        # A forum's General topic takes messages without a thread id, but typing only with one.
        topic = address.thread or (_GENERAL_TOPIC if address.chat in self._forums else None)
        await asyncio.sleep(_TYPING_AFTER)
        while True:
            await self._typing_slots.acquire()
            # Shielded: a request that is cancelled while it connects can leave its socket open.
            await asyncio.shield(self._type(address.chat, int(topic) if topic else None))
            await asyncio.sleep(_TYPING_EVERY)

    async def _type(self, chat: str, topic: int | None) -> None:
        try:
            with suppress(SendFailed):
                async with self._api.sending() as bot:
                    await bot.send_chat_action(chat, ChatAction.TYPING, topic)
        finally:
            self._typing_slots.release()

    async def thread_history(self, message: Incoming, limit: int) -> list[Quote] | None:
        return None

    async def direct_address(self, user_id: str) -> Address:
        return Address(self.name, user_id)
