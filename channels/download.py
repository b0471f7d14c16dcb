"""Downloads an attachment, from its platform's own servers only."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus

import httpx

from channels.errors import NotServed, Refused, TooLarge, TryAgain
from channels.http import download_client
from channels.types import Attachment

TIME_LIMIT_SECONDS = 120
_MAX_REDIRECTS = 3


def file_id_of(attachment: Attachment, limit: int) -> str:
    """The attachment's file id. Raises `Refused` if it has none, or says that it is over `limit` bytes."""
    if attachment.file_id is None:
        raise Refused("it is not a file that I can fetch")
    if (attachment.size or 0) > limit:
        raise TooLarge(limit)
    return attachment.file_id


@dataclass(frozen=True)
class Download:
    content: bytes
    media_type: str


@dataclass(frozen=True)
class FileHosts:
    """The servers that a platform's files may be downloaded from."""

    platform: str
    api_url: str
    domains: tuple[str, ...] = ()
    """Trusted over HTTPS, with their subdomains, besides the API's own server."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    proxy: str | None = field(default=None, repr=False)
    """The channel's own proxy."""

    def include(self, address: str) -> bool:
        url, api = httpx.URL(address), httpx.URL(self.api_url)
        if (url.scheme, url.host, url.port) == (api.scheme, api.host, api.port):
            return True
        ours = any(f".{url.host}".endswith(f".{domain}") for domain in self.domains)
        return ours and url.scheme == "https" and url.port is None

    async def fetch(self, url: str, limit: int) -> Download:
        """Download a file, or raise `Refused` or `TryAgain`. Their texts omit the URL, which can hold a token."""
        client = await asyncio.to_thread(download_client, self.headers, self.proxy)
        try:
            async with client, asyncio.timeout(TIME_LIMIT_SECONDS):
                for _ in range(1 + _MAX_REDIRECTS):
                    if not self.include(url):
                        break
                    async with client.stream("GET", url) as response:
                        if response.next_request is None:
                            return await self._read(response, limit)
                        url = str(response.next_request.url)
        except (httpx.HTTPError, OSError) as error:
            raise TryAgain(f"the download from {self.platform} failed ({type(error).__name__})") from None
        except httpx.InvalidURL:
            pass
        raise Refused(f"it is not kept on {self.platform}'s own servers")

    async def _read(self, response: httpx.Response, limit: int) -> Download:
        status = response.status_code
        if status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or response.is_server_error:
            after = response.headers.get("Retry-After", "")
            raise TryAgain(f"{self.platform} answered {status}", after=float(after) if after.isdecimal() else None)
        if status != HTTPStatus.OK:
            raise NotServed(f"{self.platform} no longer gives it out (HTTP {status})")
        if int(response.headers.get("Content-Length", 0)) > limit:
            raise TooLarge(limit)
        content = bytearray()
        async for piece in response.aiter_bytes():
            content += piece
            if len(content) > limit:
                raise TooLarge(limit)
        return Download(bytes(content), response.headers.get("Content-Type", "").partition(";")[0].strip())
