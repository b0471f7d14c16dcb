"""discord.py's HTTP client, changed to take a base URL and not to retry. Also, what its failures mean."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any, Self

import aiohttp
import discord
from discord.http import HTTPClient, Ratelimit, Route

from channels.discord.limits import Limits
from channels.errors import MessageGone, Refused, SendFailed, TryAgain
from channels.proxy_aiohttp import ProxyConnector

Payload = dict[str, Any]

FAILURES = (discord.DiscordException, aiohttp.ClientError, OSError)
BAD_TOKEN = (
    "Discord refused the bot token. Choose Reset Token on the Bot page of "
    "https://discord.com/developers/applications and put the new one in .env."
)
PAGE = 100

_SLOWEST_UPLOAD = 16_000  # bytes a second
_CLOCK_SLACK = 0.1  # By its headers, a limit can end a little later than by the outbox's count.
_LONGEST_WAIT = 2  # for a read, whose route is often free again in a moment
# Refusals that pass: slow mode and other rates, features that are off for now, overload, Cloudflare, the token.
_PASSING = {20016, 20022, 20028, 20029, 30046, 40003, 40004, 40006, 40062, 110000, 110001, 130000, 40333, 40001, 50014}
_UNEDITABLE = {10008, 50005, 50083}  # deleted, somebody else's, in an archived thread
_PERMISSIONS = (
    "Give the bot View Channels, Send Messages, Send Messages in Threads, Attach Files and Read Message History there."
)
_ADVICE = {
    50001: _PERMISSIONS,
    50013: _PERMISSIONS,
    50007: "That person must share a server with the bot and allow direct messages from it.",
    50278: "That person must share a server with the bot.",
    160005: "Unlock the thread, or give the bot Manage Threads.",
    200000: "Exempt the bot from that AutoMod rule.",
}


class _Unpaced(Ratelimit):
    """A rate limit that never waits, since `Limits` does its work. The SDK's would hold back a send's result."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        return None


class Api(HTTPClient):
    user_id: str

    def __init__(self, base: str, limits: Limits, proxy: str | None) -> None:
        trace = aiohttp.TraceConfig()
        trace.on_request_end.append(self._fail_at_once)
        super().__init__(asyncio.get_running_loop(), ProxyConnector(proxy), http_trace=trace)
        self._base = base
        self._limits = limits

    async def request(self, route: Route, **options: Any) -> Any:
        # Route.BASE is shared by the whole process, so it is left alone and swapped here.
        route.url = self._base + route.url.removeprefix(Route.BASE)
        uploads = sum(60 + file.fp.getbuffer().nbytes / _SLOWEST_UPLOAD for file in options.get("files") or ())
        timeout = aiohttp.ClientTimeout(total=10 + uploads, sock_connect=10)
        retries = 2 if route.method == "GET" else 0
        while True:
            try:
                if (pause := self._limits.pause(route)) > _CLOCK_SLACK:
                    raise discord.RateLimited(pause)
                if pause:
                    await asyncio.sleep(pause)
                return await super().request(route, timeout=timeout, trace_request_ctx=route, **options)
            except discord.RateLimited as error:
                if not retries or error.retry_after > _LONGEST_WAIT:
                    raise
                retries -= 1
                await asyncio.sleep(error.retry_after)

    def get_ratelimit(self, key: str) -> Ratelimit:
        return _Unpaced(None)

    async def _fail_at_once(self, _: object, context: SimpleNamespace, end: aiohttp.TraceRequestEndParams) -> None:
        """Raise on a 5xx or 429 before the SDK sees it. The SDK would sleep and repeat, and the caller retries."""
        response = end.response
        pause = await self._limits.note(context.trace_request_ctx, response)
        if response.status == 429 or response.status >= 500:
            response.close()
            raise discord.RateLimited(pause) if response.status == 429 else discord.DiscordServerError(response, None)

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


class Rest:
    """Shares one client among concurrent users, and closes it after the last. Sending needs no websocket."""

    def __init__(self, token: str, api_url: str | None, proxy: str | None = None) -> None:
        self.proxy = proxy
        self._token = token.strip()
        self.base = (api_url or Route.BASE).rstrip("/")
        self._api: Api | None = None
        self._limits = Limits()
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
            raise _send_failure(error, self._limits) from None

    async def _log_in(self) -> Api:
        if not self._token.isprintable():
            raise discord.LoginFailure
        api = Api(self.base, self._limits, self.proxy)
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
    return error.status == 413 or (error.status in (400, 403, 404, 405) and error.code not in {0, *_PASSING})


def describe(error: BaseException) -> str:
    """A failure in words. URLs and foreign error pages are left out, since they can hold a token."""
    if is_bad_token(error):
        return BAD_TOKEN
    if isinstance(error, discord.HTTPException):
        detail = f": {error.text} (code {error.code})" if error.code else ""
        advice = f". {_ADVICE[error.code]}" if error.code in _ADVICE else ""
        return f"Discord answered {error.status}{detail}{advice}"
    if isinstance(error, discord.RateLimited):
        return "Discord asks for a pause (429)"
    if isinstance(error, discord.DiscordException | aiohttp.ClientConnectorError):
        return str(error)
    return f"the connection to Discord failed ({type(error).__name__})"


def _send_failure(error: Exception, limits: Limits) -> SendFailed:
    reason = describe(error)
    if isinstance(error, discord.RateLimited):
        return TryAgain(reason, after=error.retry_after, whole_channel=limits.global_pause() > 0)
    if isinstance(error, discord.HTTPException):
        if error.code in _UNEDITABLE:
            return MessageGone(reason)
        return Refused(reason) if is_final(error) else TryAgain(reason, may_have_arrived=error.status >= 500)
    never_left = isinstance(
        error, discord.ClientException | aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
    )
    return TryAgain(reason, may_have_arrived=not never_left)
