"""Applies the proxy policy to aiohttp, which knows no SOCKS, and whose users take one proxy for all requests."""

from typing import Any

import aiohttp
import aiohttp_socks
from aiohttp.connector import Connection
from yarl import URL

from channels.proxy import proxy_for

_FAILURES = (
    ValueError,
    aiohttp.ClientHttpProxyError,
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyTimeoutError,
    EOFError,
)


class ProxyConnector(aiohttp.TCPConnector):
    """Chooses the proxy for each request and websocket, whichever one an SDK has asked for."""

    def __init__(self, own: str | None) -> None:
        super().__init__(limit=0)
        self._own = own
        self._socks: dict[str, aiohttp.TCPConnector] = {}

    async def connect(self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout) -> Connection:
        try:
            proxy = proxy_for(str(req.url), self._own)
            is_socks = proxy is not None and proxy.startswith("socks")
            req.update_proxy(URL(proxy) if proxy and not is_socks else None, None, None)
            if proxy is None or not is_socks:
                return await super().connect(req, traces, timeout)
            if proxy not in self._socks:
                self._socks[proxy] = aiohttp_socks.ProxyConnector.from_url(proxy, rdns=True, limit=0)
            return await self._socks[proxy].connect(req, traces, timeout)
        except _FAILURES as error:
            if isinstance(error, aiohttp.ClientConnectorError):  # a bad certificate is a ValueError too
                raise
            # As a connector's error, it tells the adapters that nothing was sent.
            said = f"it answered {error.status}" if isinstance(error, aiohttp.ClientHttpProxyError) else str(error)
            raise aiohttp.ClientConnectorError(req.connection_key, OSError(None, f"proxy: {said}")) from None

    async def close(self, **options: Any) -> None:
        for connector in self._socks.values():
            await connector.close()
        await super().close(**options)
