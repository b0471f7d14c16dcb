"""The `Channel` for one Telegram bot."""

import asyncio
import logging
import re
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import NoReturn

from telegram import Bot, User
from telegram.constants import BotCommandLimit, FileSizeLimit
from telegram.error import BadRequest, Conflict, TelegramError

from channels.download import file_id_of
from channels.errors import ChannelDown, MessageGone, Refused, SendFailed, Unsupported
from channels.protocol import Channel, Host
from channels.tasks import TaskSet, in_background
from channels.telegram import outbound
from channels.telegram.albums import Albums, Backlog
from channels.telegram.api import Api
from channels.telegram.inbound import Reader, message_in
from channels.telegram.threads import Threads
from channels.telegram.words import Json
from channels.telegram.working import Signs
from channels.types import Address, Attachment, Health, Incoming, Outgoing, Part, PreviewStyle, Question, Rate

log = logging.getLogger(__name__)

POLL_SECONDS = 25
TIMEOUT_SECONDS = 15  # a request fails once its answer is this much overdue
_MENU_NAME = re.compile(r"[a-z0-9_]{1,32}")
_ALBUM_POLL_EVERY = 0.25
_BOT_RATE = Rate("bot", 30, 1)


class TelegramChannel(Channel):
    platform = "telegram"
    largest_file = int(FileSizeLimit.FILESIZE_UPLOAD)

    def __init__(self, name: str, token: str, api_url: str | None = None, proxy: str | None = None) -> None:
        self.name = name
        self._api = Api(name, token, api_url, TIMEOUT_SECONDS, proxy)
        self._polled_at: float | None = None
        self._down_because = "not connected yet"
        self._warned_of_privacy = False
        self._signs = Signs(self._api)
        self._albums = Albums()
        self._chats_without_drafts: set[str] = set()
        self._answers = TaskSet()

    async def run(self, host: Host) -> None:
        self._down_because = "not connected"
        self._api.lacking.clear()  # The server may have been upgraded.
        try:
            async with self._api.bot() as bot:
                me = await bot.get_me()
                self._warn_of_privacy_mode(me)
                await self._publish_menu(bot, host)
                await self._poll(host, Reader(self.name, me, Threads(host, await host.load_state())))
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
        return Health(age < POLL_SECONDS + TIMEOUT_SECONDS, f"last poll {age:.0f} s ago")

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

    async def _poll(self, host: Host, reader: Reader) -> NoReturn:
        # The first poll returns at once, to prove that polling works.
        backlog, wait = Backlog(), 0
        while True:
            asked_at = time.monotonic()
            try:
                async with asyncio.timeout(wait + TIMEOUT_SECONDS):
                    updates = await self._api.raw_updates(backlog.offset, wait)
            except TimeoutError:
                raise ChannelDown("Telegram stopped answering. If this lasts, check the network.") from None
            self._polled_at, wait = time.monotonic(), POLL_SECONDS
            backlog.see(updates, self._polled_at)
            for group in backlog.ready(asked_at):
                await self._store(host, reader, group)
            if backlog.is_waiting:  # A poll returns at once while anything is unacknowledged.
                await asyncio.sleep(_ALBUM_POLL_EVERY)

    async def _store(self, host: Host, reader: Reader, group: list[Json]) -> None:
        """Store one update, or those of one album."""
        parts: list[Incoming] = []
        message, press = {}, None
        for update in group:
            try:
                if message := message_in(update):
                    reader.threads.learn(message)
                    if message["chat"].get("is_forum"):
                        self._signs.forums.add(str(message["chat"]["id"]))
                parts += filter(None, [reader.read(update)])
                press = update["callback_query"]["id"] if "callback_query" in update else None
            except Exception as error:
                reason = self._api.describe(error)
                log.error("%s: skipped unreadable update %s: %s", self.name, update["update_id"], reason)
                message = {}
        try:
            await reader.threads.save()
            if new := message.get("migrate_to_chat_id"):
                await host.chat_moved(str(message["chat"]["id"]), str(new))
            elif old := message.get("migrate_from_chat_id"):
                await host.chat_moved(str(old), str(message["chat"]["id"]))
            elif parts:
                await host.receive(self._albums.join(message.get("media_group_id"), parts))
        except Exception as error:
            reason = self._api.describe(error)
            raise ChannelDown(f"A message could not be stored ({reason}). Telegram keeps it for a day.") from None
        if press:
            self._answers.start(self._answer_press(press))

    async def _answer_press(self, query_id: str) -> None:
        """Stop the button's spinner. Being too late for that does no harm."""
        with suppress(SendFailed):
            async with self._api.sending() as bot:
                await bot.answer_callback_query(query_id)

    def split(self, markdown: str) -> list[Part]:
        from channels.telegram.render import split  # Its Markdown libraries are slow to import.

        return split(markdown)

    def rates(self, address: Address, *, edit: bool) -> Sequence[Rate]:
        rates = [Rate(f"chat:{address.chat}", 1, 1), _BOT_RATE]
        if address.chat.startswith("-"):
            rates.append(Rate(f"group:{address.chat}", 20, 60))
        return rates

    def preview_style(self, address: Address, question: Question | None) -> PreviewStyle:
        chat = address.chat
        if chat.startswith("-") or chat in self._chats_without_drafts or "sendMessageDraft" in self._api.lacking:
            rates = self.rates(address, edit=True)
            return PreviewStyle("message", rates, rates, [_BOT_RATE])
        # Telegram states no limit for drafts. They get a message's, in a count of their own.
        rates = [Rate(f"draft:{chat}", 1, 1), _BOT_RATE]
        return PreviewStyle("draft", rates, rates)

    async def send(self, message: Outgoing) -> str:
        if message.file and len(message.file.content) > self.largest_file:
            raise Refused(f"{message.file.name} is over the 50 MB that Telegram takes from a bot")
        if message.preview and message.unsure_since:
            raise Refused("Telegram can't tell whether a preview arrived")
        if message.preview and message.preview_kind == "draft":
            return await self._draft(message)
        async with self._api.sending(message.address.chat) as bot:
            return await outbound.send(bot, message, self._api.lacking)

    async def _draft(self, message: Outgoing) -> str:
        async with self._api.sending(message.address.chat) as bot:
            with suppress(BadRequest):
                return await outbound.draft(bot, message)
        self._chats_without_drafts.add(message.address.chat)
        raise Unsupported("Telegram shows no drafts in this chat")

    async def edit(self, message_id: str, message: Outgoing) -> None:
        if message.preview_kind == "draft":
            await self._draft(message)
            return
        async with self._api.sending(message.address.chat) as bot:
            await outbound.edit(bot, message_id, message)

    async def delete(self, address: Address, message_id: str) -> None:
        with suppress(MessageGone):
            async with self._api.sending(address.chat) as bot:
                await bot.delete_message(address.chat, int(message_id))

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await self._api.download(file_id_of(attachment, limit), limit)

    def working(self, address: Address, message_id: str | None) -> AbstractAsyncContextManager[None]:
        return in_background(self._signs.show, address, message_id)
