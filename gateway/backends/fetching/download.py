"""A GET request, within the address rule and the limits."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from http.client import responses
from typing import Any

import aiohttp
from aiohttp.abc import AbstractCookieJar
from yarl import URL

from channels.http import direct_session, session
from gateway.agent.tool import ToolError
from gateway.backends.fetching.guard import Guard, web_url
from gateway.backends.fetching.proxy import Proxy
from gateway.util.addresses import AddressRule

MAX_BYTES = 10_000_000
MAX_REDIRECTS = 10
SECONDS = 30.0

_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Baton)", "Accept-Encoding": "gzip, deflate"}


@asynccontextmanager
async def get(
    url: URL, rule: AddressRule, headers: Mapping[str, str], redirects: int = MAX_REDIRECTS
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Follow redirects and yield the last response, unread. Reading it counts towards the time limit."""
    cookies = aiohttp.CookieJar(quote_cookie=False)
    try:
        async with asyncio.timeout(SECONDS):
            for _ in range(redirects + 1):
                async with _request(url, rule, headers, cookies) as response:
                    if response.status not in (301, 302, 303, 307, 308) or "Location" not in response.headers:
                        yield response
                        return
                    url = web_url(response.headers["Location"], url)
    except TimeoutError:
        raise ToolError(f"The server took more than {SECONDS:g} seconds.") from None
    raise ToolError(f"Too many redirects: the limit is {redirects}.")


@asynccontextmanager
async def _request(
    url: URL, rule: AddressRule, headers: Mapping[str, str], cookies: AbstractCookieJar
) -> AsyncIterator[aiohttp.ClientResponse]:
    guard = Guard(rule, url.scheme, url.raw_host or "", url.port or 0)
    options: dict[str, Any] = {"cookie_jar": cookies, "headers": {**_HEADERS, **headers}, "max_field_size": 65_536}
    failures: list[str] = []
    async with AsyncExitStack() as stack:
        if guard.proxy is None:
            client = direct_session(guard.socket_for, **options)
        elif guard.proxy_resolves:
            client = session(**options)
        else:  # aiohttp would give the user's proxy the name. Ours gives it the address that was checked.
            stack.push_async_callback((ours := Proxy(rule, failures.append)).close)
            ours.scheme = url.scheme
            client = session(await ours.start(), **options)
        try:
            async with client, client.get(url, allow_redirects=False) as response:
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            reason = getattr(error.certificate_error, "verify_message", "it is not valid")
            raise ToolError(f"The certificate of {url.raw_host} was refused: {reason}.") from None
        except aiohttp.ClientSSLError:
            raise ToolError(f"No TLS connection could be made to {url.raw_host}.") from None
        except aiohttp.ClientConnectorError:
            raise ToolError(failures[0] if failures else guard.explain_failure()) from None
        except (aiohttp.InvalidURL, ValueError):
            raise ToolError("That URL can't be requested: its host or its user name is malformed.") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError):
            raise ToolError("The server's answer was broken off or malformed.") from None


async def body_of(response: aiohttp.ClientResponse) -> bytes:
    too_large = ToolError(f"That is too large: the limit is {MAX_BYTES // 1_000_000} MB.")
    if (response.content_length or 0) > MAX_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in response.content.iter_chunked(65_536):
        body += chunk
        if len(body) > MAX_BYTES:
            raise too_large
    return bytes(body)


def status_of(response: aiohttp.ClientResponse) -> str:
    """The status with its standard phrase. The server's own would reach the model without being marked as data."""
    return f"HTTP {response.status} {responses.get(response.status, '')}".strip()
