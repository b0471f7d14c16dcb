"""Carries the SDK's requests with aiohttp, which takes much less CPU time than the SDK's own httpx."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any
from urllib.parse import urlencode

import aiohttp
import httpx
from telegram.error import NetworkError, TimedOut
from telegram.request import BaseRequest, RequestData

from channels.http import api_session
from channels.proxy_aiohttp import split_login


class Request(BaseRequest):
    """A pool of connections. `check` sees each response and its body before the SDK does."""

    def __init__(self, proxy: str | None, timeout: float, check: Callable[[aiohttp.ClientResponse, bytes], None]):
        self._proxy, self._timeout, self._check = proxy, timeout, check
        self._session: aiohttp.ClientSession | None = None

    @property
    def read_timeout(self) -> float:
        return self._timeout

    async def initialize(self) -> None:
        pass

    async def shutdown(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def do_request(  # type: ignore[override]  # the SDK passes the timeouts by name
        self, url: str, method: str, request_data: RequestData | None = None, **timeouts: Any
    ) -> tuple[int, bytes]:
        own = {name: each for name, each in timeouts.items() if each is not self.DEFAULT_NONE}
        read, write = own.get("read_timeout", self._timeout), own.get("write_timeout", self._timeout)
        # Connecting includes the name's look-up, a proxy's handshake and TLS.
        limits = aiohttp.ClientTimeout(connect=self._timeout, sock_read=read)
        # aiohttp has no time limit on writing, and starts the one on reading only once all has been written.
        stalled = asyncio.timeout(read and self._timeout + write + read)
        try:
            address, headers = split_login(url)
        except ValueError:
            raise NetworkError("apiUrl is not a valid address") from aiohttp.InvalidURL("apiUrl")
        headers["User-Agent"] = self.USER_AGENT
        fields = request_data.json_parameters if request_data else {}
        body: bytes | AsyncIterator[bytes]
        if request_data and request_data.contains_files:
            form = httpx.Request(method, url, data=fields, files=request_data.multipart_data)
            headers |= {name: form.headers[name] for name in ("Content-Type", "Content-Length")}
            assert isinstance(form.stream, Iterable)
            body = _watched(form.stream, stalled, write, read)
        else:
            headers["Content-Type"], body = "application/x-www-form-urlencoded", urlencode(fields).encode()
        session = self._session = self._session or api_session(self._proxy)
        try:
            async with (
                stalled,
                session.request(
                    method, address, data=body, headers=headers, timeout=limits, allow_redirects=False
                ) as reply,
            ):
                self._check(reply, content := await reply.read())
                return reply.status, content
        except TimeoutError as error:
            raise TimedOut from error
        except aiohttp.ClientError as error:
            raise NetworkError(f"{type(error).__name__}: {error}") from error


async def _watched(pieces: Iterable[bytes], limit: asyncio.Timeout, write: float, read: float) -> AsyncIterator[bytes]:
    """Give each piece of an upload `write` seconds to leave, and the answer `read` seconds more."""
    now = asyncio.get_running_loop().time
    for piece in pieces:
        limit.reschedule(now() + write)
        yield piece
    limit.reschedule(now() + write + read)
