"""Makes every HTTP client of our own, and the proxy and TLS settings that the platforms' SDKs are given.

The SDKs bring three HTTP libraries. Each is imported on first use, because a start needs only some of them.
"""

import os
import ssl
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import proxy_bypass

if TYPE_CHECKING:
    import aiohttp
    import httpx
    import httpx2


@cache
def tls_context() -> ssl.SSLContext:
    """The context that all httpx clients share, because loading the certificates is slow."""
    import httpx

    return httpx.create_ssl_context()


def proxy_for(url: str) -> str | None:
    """The environment's proxy for a URL, for an SDK that ignores NO_PROXY. Loopback never uses one."""
    variables = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy")
    proxy, host = next(filter(None, map(os.getenv, variables)), "").strip(), urlsplit(url).hostname or ""
    return None if not proxy or host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(host) else proxy


def download_client(headers: Mapping[str, str], *, use_proxy: bool) -> "httpx.AsyncClient":
    """A client for attachments, which asks for them uncompressed. Call it in a thread: it may load certificates."""
    import httpx

    headers = {"Accept-Encoding": "identity", **headers}
    return httpx.AsyncClient(headers=headers, verify=tls_context(), trust_env=use_proxy, timeout=20)


def model_client() -> "httpx2.AsyncClient":
    """A client for a model's API, with a time limit only on connecting. Call it in a thread."""
    import httpx2

    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=100)
    return httpx2.AsyncClient(timeout=httpx2.Timeout(None, connect=10), limits=limits, follow_redirects=True)


def mcp_client(headers: Mapping[str, str], on_response: Callable[[Any], Awaitable[None]]) -> "httpx2.AsyncClient":
    """A client for an MCP server, whose event stream may stay silent. Call it in a thread."""
    import httpx2

    timeout = httpx2.Timeout(30, read=None)
    return httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks={"response": [on_response]})


def direct_session(
    socket_factory: "aiohttp.SocketFactoryType | None" = None, **options: Any
) -> "aiohttp.ClientSession":
    """An aiohttp session that ignores proxy variables, so that `socket_factory` sees every address it connects to."""
    import aiohttp

    connector = aiohttp.TCPConnector(socket_factory=socket_factory)
    return aiohttp.ClientSession(connector=connector, trust_env=False, **options)
