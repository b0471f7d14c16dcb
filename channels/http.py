"""Makes every HTTP client of our own, and the proxy and TLS settings that the platforms' SDKs are given.

The SDKs bring three HTTP libraries. Each is imported on first use, because a start needs only some of them.
"""

import os
import ssl
import sys
from collections.abc import Mapping
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from channels.proxy_httpx import BlockingProxyTransport, ProxyTransport

if TYPE_CHECKING:
    import aiohttp
    import httpx
    import httpx2

_MAX_HEADER_BYTES = 65_536


def new_tls_context() -> ssl.SSLContext:
    import httpx

    return httpx.create_ssl_context()


@cache
def tls_context() -> ssl.SSLContext:
    """The context that all httpx clients share, because loading the certificates is slow."""
    return new_tls_context()


def transport(proxy: str | None = None, **options: Any) -> "httpx.AsyncBaseTransport":
    """An httpx transport that follows the proxy policy. `proxy` is a channel's own. Call it in a thread."""
    import httpx

    return cast(httpx.AsyncBaseTransport, ProxyTransport(httpx, proxy, **{"verify": tls_context(), **options}))


def download_client(headers: Mapping[str, str], proxy: str | None) -> "httpx.AsyncClient":
    """A client for attachments, which asks for them uncompressed. Call it in a thread: it may load certificates."""
    return api_client({"Accept-Encoding": "identity", **headers}, proxy, timeout=20)


def api_client(headers: Mapping[str, str], proxy: str | None = None, **options: Any) -> "httpx.AsyncClient":
    """A client for a service's API. Call it in a thread: it may load certificates."""
    import httpx

    return httpx.AsyncClient(headers=headers, transport=transport(proxy), **options)


def mcp_client(**options: Any) -> "httpx2.AsyncClient":
    """A client for an MCP server, whose event stream may stay silent. Call it in a thread."""
    import httpx2

    timeout, pools = httpx2.Timeout(30, read=None), cast(Any, ProxyTransport(httpx2))
    return httpx2.AsyncClient(timeout=timeout, transport=pools, **options)


def blocking_client(library: ModuleType) -> Any:
    """A client of httpx or httpx2, for an SDK that downloads in a thread and sets its own time limits."""
    return library.Client(transport=BlockingProxyTransport(library), follow_redirects=True, timeout=None)


def session(proxy: str | None = None, **options: Any) -> "aiohttp.ClientSession":
    """An aiohttp session that follows the proxy policy. `proxy` is a channel's own."""
    import aiohttp

    from channels.proxy_aiohttp import ProxyConnector

    return aiohttp.ClientSession(connector=ProxyConnector(proxy), **options)


@cache
def _system_trust() -> ssl.SSLContext | bool:
    """The certificates to trust. True stands for those that OpenSSL finds, which aiohttp has loaded already."""
    if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        return True
    if sys.platform != "linux":  # where they are not in files that OpenSSL finds
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ssl.get_default_verify_paths().cafile:
        return True
    context = new_tls_context()  # with certifi's, as a bare image has none, and a portable Python may not find them
    context.load_default_certs()
    return context


def api_session(proxy: str | None = None, **options: Any) -> "aiohttp.ClientSession":
    """A session for the requests that every turn makes. It keeps no cookies, and trusts the system's certificates."""
    import aiohttp

    from channels.proxy_aiohttp import ProxyConnector

    return aiohttp.ClientSession(
        connector=ProxyConnector(proxy, ssl=_system_trust()),
        cookie_jar=aiohttp.DummyCookieJar(),
        max_field_size=_MAX_HEADER_BYTES,
        **options,
    )


def direct_session(
    socket_factory: "aiohttp.SocketFactoryType | None" = None, **options: Any
) -> "aiohttp.ClientSession":
    """An aiohttp session that ignores proxy variables, so that `socket_factory` sees every address it connects to."""
    import aiohttp

    connector = aiohttp.TCPConnector(socket_factory=socket_factory)
    return aiohttp.ClientSession(connector=connector, trust_env=False, **options)
