"""Requests to the homeserver. matrix-nio builds them, and Baton's own client sends them, once and through the proxy.

Answers stay JSON, because nio's classes leave out the kinds of event that they don't know.
"""

import asyncio
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import IO, Any, Self

import aiohttp
from yarl import URL

from channels.errors import Refused, TryAgain
from channels.http import session

Json = dict[str, Any]

_TIMEOUT_SECONDS = 30
_LARGE_BYTES = 100_000
_FOR_THE_OWNER = ("M_CONSENT_NOT_GIVEN", "M_RESOURCE_LIMIT_EXCEEDED", "M_USER_SUSPENDED", "M_USER_LOCKED")

logging.getLogger("nio").setLevel(logging.CRITICAL)  # It warns of routine steps, and quotes decrypted events.


class BadToken(TryAgain):
    def __init__(self) -> None:
        super().__init__("The homeserver refused the access token. Log in again, and put the new token in .env.")


class Rejected(Refused):
    """The homeserver will never take this request."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"The homeserver refused it: {reason}.")
        self.status = status


class Homeserver:
    """An open HTTP session. Its methods raise only `SendFailed`."""

    def __init__(self, url: str, token: str, proxy: str | None) -> None:
        self._url = str(URL(url)).rstrip("/")
        self._http = session(proxy, headers={"Authorization": f"Bearer {token}"})

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def ask(self, build: Callable[..., tuple[str, ...]], *arguments: Any, **options: Any) -> Any:
        """Send the request that a method of `nio.Api` builds."""
        return await self.request(*build("", *arguments, **options))

    async def request(
        self,
        method: str,
        path: str,
        body: str | IO[bytes] | None = None,
        *,
        media_type: str = "application/json",
        seconds: float = _TIMEOUT_SECONDS,
    ) -> Any:
        if self._http.closed:
            raise TryAgain("The connection to the homeserver has closed.")
        url = URL(self._url + path, encoded=True).without_query_params("access_token")  # it goes in the header
        options: Json = {"headers": {"Content-Type": media_type}, "timeout": aiohttp.ClientTimeout(seconds)}
        try:
            async with self._http.request(method, url, data=body, allow_redirects=False, **options) as response:
                content = await response.read()
        except aiohttp.ClientConnectorError as error:
            raise TryAgain(f"The homeserver can't be reached ({error.os_error}).") from None
        except (aiohttp.ClientError, OSError) as error:
            raise TryAgain(f"The homeserver did not answer ({type(error).__name__}).", may_have_arrived=True) from None
        answer = await asyncio.to_thread(_parsed, content) if len(content) > _LARGE_BYTES else _parsed(content)
        if response.status == HTTPStatus.OK and answer is not None:
            return answer
        raise _failure(response, answer if isinstance(answer, dict) else {})


def _parsed(content: bytes) -> Any:
    with suppress(ValueError):
        return json.loads(content)


def _failure(response: aiohttp.ClientResponse, error: Json) -> TryAgain | Refused:
    status, code = response.status, error.get("errcode")
    reason = f"{str(error.get('error', ''))[:300].rstrip('.')} ({code})" if code else f"HTTP {status}"
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        header = response.headers.get("Retry-After", "")
        after = float(header) if header.isdecimal() else (error.get("retry_after_ms") or 2000) / 1000
        return TryAgain("The homeserver asks for a pause (429).", after=after, whole_channel=True)
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return TryAgain(f"The homeserver failed: {reason}.", may_have_arrived=True)
    if code in _FOR_THE_OWNER:
        return TryAgain(f"The homeserver holds the account back: {reason}.")
    if code and status == HTTPStatus.UNAUTHORIZED:
        return BadToken()
    if code or status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        return Rejected(status, reason)
    return TryAgain(f"What answered is no homeserver ({reason}). Set `homeserver` to the address of its client API.")
