"""discord.py's HTTP client, changed to take a base URL and not to retry. Also, what its failures mean."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

import aiohttp
import discord
from discord.http import HTTPClient, Ratelimit, Route

from channels.errors import MessageGone, Refused, SendFailed, TryAgain

Payload = dict[str, Any]

FAILURES = (discord.DiscordException, aiohttp.ClientError, OSError)
BAD_TOKEN = (
    "Discord refused the bot token. Choose Reset Token on the Bot page of "
    "https://discord.com/developers/applications and put the new one in .env."
)
PAGE = 100

_SENDING = ("POST", "PATCH")
_UNEDITABLE = {10008, 50005, 50083}  # deleted, somebody else's, in an archived thread
_PERMISSIONS = (
    "Give the bot View Channels, Send Messages, Send Messages in Threads, Attach Files and Read Message History there."
)
_ADVICE = {
    50001: _PERMISSIONS,
    50013: _PERMISSIONS,
    50007: "That person must share a server with the bot and allow direct messages from it.",
}


class _Unpaced(Ratelimit):
    """A rate limit that never waits, as the caller paces sends. The SDK's would hold back a send's result."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        return None


class Api(HTTPClient):
    user_id: str

    def __init__(self, base: str) -> None:
        trace = aiohttp.TraceConfig()
        trace.on_request_end.append(_fail_at_once)
        super().__init__(asyncio.get_running_loop(), http_trace=trace, max_ratelimit_timeout=30)
        self._base = base

    async def request(self, route: Route, **options: Any) -> Any:
        # Route.BASE is shared by the whole process, so it is left alone and swapped here.
        route.url = self._base + route.url.removeprefix(Route.BASE)
        timeout = aiohttp.ClientTimeout(total=120 if options.get("files") else 10)
        if route.method in _SENDING:
            self._bucket_hashes.pop(route.key, None)  # Without a hash, a bucket's key starts with the method.
        return await super().request(route, timeout=timeout, **options)

    def get_ratelimit(self, key: str) -> Ratelimit:
        return _Unpaced(None) if key.startswith(_SENDING) else super().get_ratelimit(key)

    async def get(self, path: str, query: Payload | None = None, **ids: int | str) -> Any:
        return await self.request(Route("GET", path, metadata=None, **ids), params=query)

    async def history(self, room: int | str, limit: int = PAGE, **bounds: int | str) -> list[Payload]:
        """One page of messages `before` or `after` an id, oldest first."""
        page = await self.get("/channels/{channel_id}/messages", {"limit": limit, **bounds}, channel_id=room)
        return sorted(page, key=lambda message: int(message["id"]))

    async def pages_after(self, room: int | str, after: int) -> AsyncIterator[list[Payload]]:
        while page := await self.history(room, after=after):
            yield page
            if len(page) < PAGE:
                return
            after = int(page[-1]["id"])


async def _fail_at_once(_session: object, _context: object, end: aiohttp.TraceRequestEndParams) -> None:
    """Raise on a 5xx or 429 before the SDK sees it. The SDK would sleep for up to 25 s, and the caller retries."""
    response = end.response
    if response.status >= 500:
        response.close()
        raise discord.DiscordServerError(response, None)
    if response.status == 429 and end.method != "GET":
        response.close()
        raise discord.RateLimited(float(response.headers.get("Retry-After", 5)))


class Rest:
    """Shares one client among concurrent users, and closes it after the last. Sending needs no websocket."""

    def __init__(self, token: str, api_url: str | None) -> None:
        self._token = token.strip()
        self.base = (api_url or Route.BASE).rstrip("/")
        self._api: Api | None = None
        self._users = 0
        self._opening = asyncio.Lock()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Api]:
        self._users += 1
        try:
            async with self._opening:
                self._api = self._api or await self._log_in()
            yield self._api
        finally:
            self._users -= 1
            if not self._users and self._api:
                api, self._api = self._api, None
                await api.close()

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[Api]:
        """Like `open`, with every failure turned into a `SendFailed`."""
        try:
            async with self.open() as api:
                yield api
        except FAILURES as error:
            raise _send_failure(error) from None

    async def _log_in(self) -> Api:
        if not self._token.isprintable():
            raise discord.LoginFailure
        api = Api(self.base)
        try:
            user = await api.static_login(self._token)
            if not isinstance(user, dict):
                raise discord.ClientException("apiUrl does not answer as Discord's API does")
        except BaseException:
            await api.close()
            raise
        api.user_id = str(user["id"])
        return api


def is_bad_token(error: BaseException) -> bool:
    return isinstance(error, discord.LoginFailure) or (isinstance(error, discord.HTTPException) and error.status == 401)


def is_final(error: BaseException) -> bool:
    """Whether Discord itself said no. An error page without one of its codes is a proxy's, and transient."""
    if not isinstance(error, discord.HTTPException):
        return False
    return error.status == 413 or (error.status in (400, 403, 404) and error.code != 0)


def describe(error: BaseException) -> str:
    """A failure in words. URLs and foreign error pages are left out, since they can hold a token."""
    if is_bad_token(error):
        return BAD_TOKEN
    if isinstance(error, discord.HTTPException):
        detail = f": {error.text} (code {error.code})" if error.code else ""
        advice = f". {_ADVICE[error.code]}" if error.code in _ADVICE else ""
        return f"Discord answered {error.status}{detail}{advice}"
    if isinstance(error, discord.DiscordException | aiohttp.ClientConnectorError):
        return str(error)
    return f"the connection to Discord failed ({type(error).__name__})"


def _send_failure(error: Exception) -> SendFailed:
    reason = describe(error)
    if isinstance(error, discord.RateLimited):
        return TryAgain(reason, after=error.retry_after)
    if isinstance(error, discord.HTTPException):
        if error.code in _UNEDITABLE:
            return MessageGone(reason)
        return Refused(reason) if is_final(error) else TryAgain(reason, may_have_arrived=error.status >= 500)
    never_left = isinstance(error, discord.ClientException | aiohttp.ClientConnectorError)
    return TryAgain(reason, may_have_arrived=not never_left)
