"""What a model's requests need beyond aiohttp's own ways with redirects, idle connections and broken ones."""

from collections.abc import Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import aiohttp
from yarl import URL

from channels.http import api_session
from channels.proxy_aiohttp import split_login

_CONNECT_SECONDS = 10
_BUFFER_BYTES = 2**24
"""aiohttp stops parsing when its buffer is full, and drops the rest if the connection then closes."""
_PUBLIC_HEADERS = ("accept", "content-type", "user-agent", "anthropic-version")


def new_session() -> aiohttp.ClientSession:
    trace = aiohttp.TraceConfig()
    trace.on_connection_reuseconn.append(_note_reuse)
    timeout = aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_connect=_CONNECT_SECONDS)
    return api_session(timeout=timeout, read_bufsize=_BUFFER_BYTES, trace_configs=[trace])


async def post(
    session: aiohttp.ClientSession, address: str, headers: Mapping[str, str], body: Any
) -> aiohttp.ClientResponse:
    """Send a request, whose headers have lower-case names. Its keys follow a redirect only within their server."""
    (home, login), connection = split_login(address), SimpleNamespace(is_reused=False)
    if login:
        headers = {**headers, "authorization": login["Authorization"]}

    async def send_hop(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if not _is_same_server(home, request.url):
            for name in headers.keys() - _PUBLIC_HEADERS:
                request.headers.popall(name, None)
        elif "authorization" in headers:  # aiohttp drops it on the way from http to https
            request.headers["authorization"] = headers["authorization"]
        connection.is_reused = False
        try:
            return await send(request)
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError):
            if not connection.is_reused:
                raise
        await request.close()  # the server closed an idle connection just as it was taken
        return await send(request)

    return await session.post(home, headers=headers, data=body, middlewares=[send_hop], trace_request_ctx=connection)


async def read_some(response: aiohttp.ClientResponse) -> bytes:
    """The body's next bytes, or none at its end. What arrived before the connection broke comes before the error."""
    content = response.content
    if content.exception() and (buffered := content._read_nowait(-1)):
        return buffered
    return await content.readany()


async def read_refusal(response: aiohttp.ClientResponse) -> str:
    """As much of the body as arrives, since a refusal's status and headers count without it."""
    pieces = []
    with suppress(aiohttp.ClientError):
        while piece := await read_some(response):
            pieces.append(piece)
    return b"".join(pieces).decode("utf-8-sig", "replace")


def reason_of(error: Exception) -> str:
    """Say why a connection failed. The error's own text may quote a header or an address."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"Its certificate was refused: {getattr(error.certificate_error, 'verify_message', 'it is not valid')}"
    if isinstance(error, aiohttp.ClientProxyConnectionError) or "[proxy: " in str(error):
        return "No connection through the proxy"
    return "Timed out" if isinstance(error, TimeoutError) else "Connection error"


async def _note_reuse(_session: object, context: SimpleNamespace, _details: object) -> None:
    context.trace_request_ctx.is_reused = True


def _is_same_server(home: URL, url: URL) -> bool:
    is_upgrade = (home.scheme, url.scheme) == ("http", "https")
    return url.host == home.host and (is_upgrade or (url.scheme, url.port) == (home.scheme, home.port))
