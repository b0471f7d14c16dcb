"""The connection to the Bot API, and what its failures mean."""

import json
import logging
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
from telegram import Bot
from telegram.constants import FileSizeLimit
from telegram.error import BadRequest, ChatMigrated, Conflict, Forbidden, InvalidToken, TelegramError

from channels.download import FileHosts
from channels.errors import ChannelDown, ChatMoved, MessageGone, Refused, SendFailed, TooLarge, TryAgain, Unsupported
from channels.telegram.request import Request

_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
    aiohttp.NonHttpUrlClientError,
)
_TURNED_AWAY = {*range(300, 500), HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE}
_UPDATES = urlencode({"allowed_updates": json.dumps(["message", "edited_message", "callback_query"])})
# Telegram answers 404 both to a malformed token and to an unknown method. For these, there is another way to try.
_OPTIONAL_METHODS = {"sendMessageDraft", "sendRichMessage", "setMessageReaction", "sendPhoto", "sendVoice", "sendAudio"}
_GONE = re.compile(r"message to (edit|delete) not found|message can't be edited|message_id_invalid", re.IGNORECASE)
_TOKEN_IN_URL = re.compile(r"(?<=/bot)[^/\s]{16,}")


def _hide_token(record: logging.LogRecord) -> bool:
    text, found = _TOKEN_IN_URL.subn("[token]", record.getMessage())
    if found:
        record.msg, record.args = text, None
    return True


# These log whole URLs, and the token is part of every URL.
for _logger in ("httpx", "telegram.Bot", "telegram.request.BaseRequest"):
    logging.getLogger(_logger).addFilter(_hide_token)
# It prints a traceback for every error page of a proxy, which the adapter reports in words.
logging.getLogger("telegram.request").setLevel(logging.CRITICAL)


class _StatusError(TelegramError):
    def __init__(self, status: int, retry_after: float | None) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status
        self.retry_after = retry_after


class UnknownMethod(TelegramError):
    """The server is older than the method."""


class Api:
    def __init__(self, name: str, token: str, api_url: str | None, timeout: float, proxy: str | None = None) -> None:
        self._setting = f"channels.{name}"
        self._token = quote(token.strip(), safe=":")
        self.lacking: set[str] = set()
        """The optional methods that the server has turned out not to know."""
        self._paused_until: dict[str, float] = {}
        self._request = Request(proxy, timeout, self._check_status)
        root = (api_url or "https://api.telegram.org").rstrip("/")
        self._bot = Bot(
            self._token,
            base_url=f"{root}/bot",
            base_file_url=f"{root}/file/bot",
            request=self._request,
            get_updates_request=self._request,
        )
        self._files = FileHosts("Telegram", root, proxy=proxy)
        self._users = 0

    def _check_status(self, response: aiohttp.ClientResponse, body: bytes) -> None:
        """Raise errors that keep the HTTP status, which the SDK drops and which tells whether a message arrived."""
        status, method = response.status, response.url.path.rpartition("/")[2]
        if status == HTTPStatus.NOT_FOUND and method in _OPTIONAL_METHODS:
            self.lacking.add(method)
            raise UnknownMethod(f"the server does not know {method}")
        # An error page without the Bot API's `ok` is a proxy's, and says nothing of the chat or the token.
        if status >= HTTPStatus.REQUEST_ENTITY_TOO_LARGE or (status >= 300 and b'"ok"' not in body):
            asked = re.search(rb'"retry_after":\s*(\d+)', body)
            pause = asked[1].decode() if asked else response.headers.get("Retry-After", "")
            raise _StatusError(status, float(pause) if pause.isdecimal() else None)

    def pause_left(self, chat: str) -> float:
        """The seconds for which Telegram has asked to be left alone in this chat."""
        return max(self._paused_until.get(chat, 0) - time.monotonic(), 0)

    @asynccontextmanager
    async def bot(self) -> AsyncIterator[Bot]:
        """The SDK's bot. Its last user closes the connections, so the end of polling never cuts a send short."""
        self._users += 1
        try:
            yield self._bot
        finally:
            self._users -= 1
            if not self._users:
                await self._request.shutdown()

    @asynccontextmanager
    async def sending(self, chat: str | None = None) -> AsyncIterator[Bot]:
        """The bot, with every failure raised as a `SendFailed`."""
        try:
            async with self.bot() as bot:
                yield bot
        except Exception as error:
            if chat and isinstance(error, _StatusError) and error.retry_after:
                self._paused_until = {key: at for key, at in self._paused_until.items() if self.pause_left(key)}
                self._paused_until[chat] = time.monotonic() + max(error.retry_after, self.pause_left(chat))
            raise self._send_failure(error) from None

    async def raw_updates(self, offset: int, wait: int) -> list[dict[str, Any]]:
        """Poll for updates, unparsed. `Bot.get_updates` fails a batch for ever over one that it cannot read."""
        url = f"{self._bot.base_url}/getUpdates?offset={offset}&timeout={wait}&{_UPDATES}"
        updates = await self._request.post(url, read_timeout=None)
        if not isinstance(updates, list):
            raise TelegramError("the answer is not a list of updates")
        return updates

    async def download(self, file_id: str, limit: int) -> bytes:
        # Not `Bot.get_file`, which would take a path on this machine from the server's answer.
        async with self.sending() as bot:
            file = await self._request.post(f"{bot.base_url}/getFile?{urlencode({'file_id': file_id})}")
        if not isinstance(file, dict) or not (path := file.get("file_path")):
            raise Refused("Telegram no longer gives it out")
        return (await self._files.fetch(f"{bot.base_file_url}/{quote(path)}", limit)).content

    def describe(self, error: Exception) -> str:
        text = str(error) if isinstance(error, TelegramError) else f"{type(error).__name__}: {error}"
        return _TOKEN_IN_URL.sub("[token]", text.replace(self._token, "[token]")).rstrip(": .")

    def channel_down(self, error: Exception) -> ChannelDown:
        if isinstance(error, InvalidToken):
            return ChannelDown(self._bad_token(), needs_owner=True)
        if _is_logged_out(error):
            return ChannelDown(
                "The bot was logged out of this Bot API server. Telegram lets it back in after 10 minutes. "
                f"If it has moved to another server, set {self._setting}.apiUrl.",
                needs_owner=True,
            )
        if isinstance(error, _StatusError) and error.status == HTTPStatus.MISDIRECTED_REQUEST:
            return ChannelDown(f"The server at {self._setting}.apiUrl does not serve this bot.", needs_owner=True)
        if isinstance(error, _StatusError) and error.status == HTTPStatus.TOO_MANY_REQUESTS:
            return ChannelDown("Telegram asks for a pause, after too many requests.", after=error.retry_after)
        if isinstance(error, Conflict) and "webhook" in error.message.lower():
            return ChannelDown(
                "This bot has a webhook, so Telegram refuses to be polled. Remove it with the Bot API's "
                f"deleteWebhook, or put another bot's token in {self._setting}.token.",
                needs_owner=True,
            )
        if isinstance(error, Conflict):
            return ChannelDown(
                f"Another program is polling this bot. Stop it, or put another bot's token in {self._setting}.token."
            )
        return ChannelDown(
            f"Telegram cannot be reached ({self.describe(error)}). "
            f"If this lasts, check the network, and {self._setting}.apiUrl if it is set.",
            after=error.retry_after if isinstance(error, _StatusError) else None,
        )

    def _bad_token(self) -> str:
        return f"Telegram refused the token. Get it again from @BotFather (/token) and set {self._setting}.token."

    def _send_failure(self, error: Exception) -> SendFailed:
        reason = f"Telegram: {self.describe(error)}"
        match error:
            case ChatMigrated():
                return ChatMoved(str(error.new_chat_id))
            case InvalidToken():
                return TryAgain(self._bad_token())
            case UnknownMethod():
                return Unsupported(reason)
            # The second is all that getFile says of a 429 or a 5xx behind it.
            case BadRequest() if _is_logged_out(error) or "temporarily unavailable" in error.message:
                return TryAgain(reason)
            case BadRequest() if "file is too big" in error.message.lower():
                return TooLarge(FileSizeLimit.FILESIZE_DOWNLOAD)
            case BadRequest() if _GONE.search(error.message):
                return MessageGone(reason)
            case BadRequest() | Forbidden() | _StatusError(status=HTTPStatus.REQUEST_ENTITY_TOO_LARGE):
                return Refused(reason)
            case _StatusError():
                return TryAgain(reason, after=error.retry_after, may_have_arrived=error.status not in _TURNED_AWAY)
        return TryAgain(reason, may_have_arrived=not isinstance(error.__cause__, _NEVER_SENT))


def _is_logged_out(error: Exception) -> bool:
    return isinstance(error, BadRequest) and error.message.lower() in ("logged out", "the bot has already been closed")
