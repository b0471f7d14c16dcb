"""Applies the proxy policy to httpx and httpx2, whose own reading of the variables differs from other libraries'."""

import asyncio
from functools import cache
from types import ModuleType
from typing import Any, Self

from channels.proxy import proxy_for

_HANDSHAKE_SECONDS = 10


class ProxyTransport:
    """A transport that keeps a pool for each proxy. `library` is httpx or httpx2, and `options` are its transport's."""

    def __init__(self, library: ModuleType, own: str | None = None, **options: Any) -> None:
        self._library, self._own, self._options = library, own, options
        self._pools: dict[str | None, Any] = {None: library.AsyncHTTPTransport(**options)}

    async def handle_async_request(self, request: Any) -> Any:
        try:
            proxy = proxy_for(str(request.url), self._own)
        except ValueError as error:
            raise self._library.ProxyError(str(error)) from None
        if proxy not in self._pools:
            self._pools[proxy] = self._library.AsyncHTTPTransport(proxy=proxy, **self._options)
        if proxy and proxy.startswith("socks"):
            return await self._through_socks(self._pools[proxy], request)
        return await self._pools[proxy].handle_async_request(request)

    async def _through_socks(self, pool: Any, request: Any) -> Any:
        """httpx puts no time limit on the SOCKS handshake, and lets its parser's errors out."""
        from socksio import SOCKSError

        async def trace(event: str, _details: object) -> None:
            if ".setup_socks5_connection." in event and not limit.expired():
                deadline = asyncio.get_running_loop().time() + _HANDSHAKE_SECONDS
                limit.reschedule(deadline if event.endswith("started") else None)

        request.extensions["trace"] = trace
        try:
            async with asyncio.timeout(None) as limit:
                response = await pool.handle_async_request(request)
        except (TimeoutError, SOCKSError):
            raise self._library.ProxyError("the proxy does not answer as SOCKS5") from None
        return response

    async def aclose(self) -> None:
        for pool in list(self._pools.values()):
            await pool.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.aclose()


class BlockingProxyTransport:
    """The same for a blocking client that makes a few requests."""

    def __init__(self, library: ModuleType) -> None:
        self._pool_for = cache(lambda proxy: library.HTTPTransport(proxy=proxy))

    def handle_request(self, request: Any) -> Any:
        return self._pool_for(proxy_for(str(request.url))).handle_request(request)

    def close(self) -> None:
        self._pool_for.cache_clear()
