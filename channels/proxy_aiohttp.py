"""Applies the proxy policy to aiohttp, which knows no SOCKS, and whose users take one proxy for all requests."""

from typing import Any

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from channels.proxy import proxy_for


def split_login(address: str) -> tuple[URL, dict[str, str]]:
    """An address without its name and password, and those as a header. aiohttp would send them as Latin-1."""
    url = URL(address)
    if url.user is None and url.password is None:
        return url, {}
    return url.with_user(None), {"Authorization": aiohttp.encode_basic_auth(url.user or "", url.password or "")}


class ProxyConnector(aiohttp.TCPConnector):
    """Chooses the proxy for each request and websocket, whichever one an SDK has asked for."""

    def __init__(self, own: str | None, **options: Any) -> None:
        super().__init__(limit=0, **options)
        self._own, self._options = own, options
        self._socks: dict[str, aiohttp.TCPConnector] = {}

    async def connect(self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout) -> Connection:
        try:
            proxy = proxy_for(str(req.url), self._own)
            is_socks = proxy is not None and proxy.startswith("socks")
            address, login = split_login(proxy) if proxy and not is_socks else (None, None)
            req.update_proxy(address, None, login)
            if proxy is None or not is_socks:
                return await super().connect(req, traces, timeout)
            return await self._through_socks(proxy, req, traces, timeout)
        except (aiohttp.ClientConnectorError, TimeoutError):
            raise
        except (aiohttp.ClientError, OSError, ValueError, EOFError) as error:
            # As a connector's error, it tells the adapters that nothing was sent.
            said = f"it answered {error.status}" if isinstance(error, aiohttp.ClientHttpProxyError) else str(error)
            said = said or "the connection was cut"
            raise aiohttp.ClientConnectorError(req.connection_key, OSError(None, f"proxy: {said}")) from None

    async def _through_socks(self, proxy: str, *request: Any) -> Connection:
        import aiohttp_socks as socks

        if proxy not in self._socks:
            self._socks[proxy] = socks.ProxyConnector.from_url(proxy, rdns=True, limit=0, **self._options)
        try:
            return await self._socks[proxy].connect(*request)
        except (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError) as error:
            raise ValueError(str(error)) from None

    async def close(self, **options: Any) -> None:
        for connector in self._socks.values():
            await connector.close()
        await super().close(**options)
