"""Opens connections through the user's own proxy, for the proxies that the gateway itself runs."""

import asyncio
import base64
import re
from urllib.parse import unquote, urlsplit

from channels.http import tls_context
from gateway.util.addresses import endpoint
from gateway.util.streams import Streams


def login_for(proxy: str | None) -> list[tuple[bytes, bytes]]:
    """The header that an HTTP proxy needs, if its URL has a user."""
    url = urlsplit(proxy or "")
    login = unquote(f"{url.username}:{url.password or ''}").encode()
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))] if url.username else []


async def open_proxy(proxy: str) -> Streams:
    """Connect to an HTTP proxy itself."""
    url = urlsplit(proxy)
    tls = await asyncio.to_thread(tls_context) if url.scheme == "https" else None
    return await asyncio.open_connection(url.hostname, url.port, ssl=tls)


async def open_tunnel(proxy: str, host: str, port: int) -> Streams:
    """Connect to a host through an HTTP or SOCKS5 proxy. Raises `OSError`."""
    if proxy.startswith("socks"):
        return await _through_socks(proxy, host, port)
    target = endpoint(host, port).encode()
    headers = (b"%s: %s" % each for each in [(b"Host", target), *login_for(proxy)])
    reader, writer = await open_proxy(proxy)
    try:
        writer.write(b"\r\n".join([b"CONNECT %s HTTP/1.1" % target, *headers, b"", b""]))
        if not 200 <= (status := await _status(reader)) < 300:
            raise OSError(f"the gateway's proxy answered {status}")
    except BaseException:
        writer.close()
        raise
    return reader, writer


async def _status(reader: asyncio.StreamReader) -> int:
    try:
        head = await reader.readuntil(b"\r\n\r\n")  # What follows belongs to the tunnel.
    except (EOFError, asyncio.LimitOverrunError):
        head = b""
    if found := re.match(rb"HTTP/1\.\d (\d{3})", head):
        return int(found[1])
    raise OSError("the gateway's proxy gave no answer")


async def _through_socks(proxy: str, host: str, port: int) -> Streams:
    from python_socks import ProxyError
    from python_socks.async_.asyncio import Proxy

    try:
        return await asyncio.open_connection(sock=await Proxy.from_url(proxy, rdns=True).connect(host, port))
    except (ProxyError, EOFError) as error:
        raise OSError(f"the gateway's proxy answered: {error}") from None
