"""Carries the SDK's requests. It uses an httpx transport alone, as a client around it would double their CPU time."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import lru_cache
from typing import Any

import httpx
from telegram.error import NetworkError, TimedOut
from telegram.request import BaseRequest, RequestData

from channels.http import transport

_parsed = lru_cache(32)(httpx.URL)


class Request(BaseRequest):
    """A pool of connections. `check` sees each response before the SDK does."""

    def __init__(
        self, proxy: str | None, connections: int, timeout: float, check: Callable[[httpx.Response], Awaitable[None]]
    ) -> None:
        self._transport = transport(proxy, limits=httpx.Limits(max_connections=connections))
        self._timeouts = {"connect": min(timeout, 5), "read": timeout, "write": timeout, "pool": timeout}
        self._check = check

    @property
    def read_timeout(self) -> float:
        return self._timeouts["read"]

    async def initialize(self) -> None:
        pass

    async def shutdown(self) -> None:
        await self._transport.aclose()

    async def do_request(  # type: ignore[override]  # the SDK passes the timeouts by name
        self, url: str, method: str, request_data: RequestData | None = None, **timeouts: Any
    ) -> tuple[int, bytes]:
        own = {name.removesuffix("_timeout"): each for name, each in timeouts.items() if each is not self.DEFAULT_NONE}
        request = httpx.Request(
            method,
            _parsed(url),
            headers={"User-Agent": self.USER_AGENT},
            data=request_data.json_parameters if request_data else None,
            files=request_data.multipart_data if request_data else None,
            extensions={"timeout": self._timeouts | own},
        )
        if request.url.userinfo:
            request = next(httpx.BasicAuth(request.url.username, request.url.password).auth_flow(request))
        try:
            async with aclosing(await self._transport.handle_async_request(request)) as response:
                response.request = request
                await self._check(response)
                return response.status_code, await response.aread()
        except httpx.TimeoutException as error:
            raise TimedOut from error
        except httpx.HTTPError as error:
            raise NetworkError(f"httpx.{type(error).__name__}: {error}") from error
