"""Checks where a request goes: its URL first, and then its address at the moment that a socket is made."""

import asyncio
import re
import socket
from contextlib import suppress
from typing import Any

from aiohappyeyeballs import start_connection
from yarl import URL

from channels.proxy import proxy_for
from gateway.agent.tool import ToolError
from gateway.util.addresses import AddressRule, endpoint, literal, loopback_addresses
from gateway.util.streams import Streams
from gateway.util.tunnels import open_tunnel

_TRUST = "If the proxy should look names up, the owner can set tools.webFetch.trustProxy."


def web_url(text: str, base: URL | None = None) -> URL:
    """An http or https URL, with a numeric host in its usual spelling. `base` is the page that redirects to it."""
    text = text.strip()
    if base is None and re.match(r"[\w-]+(\.[\w-]+)+(:\d+)?([/?#]|$)", text):
        text = f"https://{text}"
    try:
        # A redirect's escapes are kept as they are, since a signature may cover them.
        exact = base is not None and re.fullmatch(r"[!-~]+", text) is not None
        url = base.join(URL(text, encoded=exact)) if base else URL(text)
        if url.scheme not in ("http", "https"):
            raise ToolError(f"Refused: {'the redirect' if base else 'that'} is not an http:// or https:// URL.")
        if not url.raw_host or not url.port or not re.fullmatch(r"[\w.:%-]{1,253}", url.raw_host):
            raise ValueError("it needs a host, and a port other than 0")
        url.raw_host.encode("idna")
        address = literal(url.raw_host)
        return url.with_host(str(address)) if address else url
    except ValueError as error:
        raise ToolError(f"{'The redirect' if base else 'That'} is not a valid URL: {str(error)[:100]}.") from None


class Guard:
    """Makes one connection. It checks the resolved address and connects to that, so DNS can't change it in between."""

    def __init__(self, rule: AddressRule, scheme: str, host: str, port: int) -> None:
        """Raises `ToolError` if the user's proxy variable is unusable."""
        self._rule = rule
        self._host = host
        self._port = port
        self._refusal: str | None = None
        self._passed = False
        self._proxy_error = ""
        try:
            self.proxy = proxy_for(f"{scheme}://{endpoint(host, port)}")
        except ValueError as error:
            raise ToolError(f"The gateway's {error}.") from None
        self.proxy_resolves = bool(self.proxy) and rule.lets_proxy_resolve(host, port)

    def socket_for(self, found: tuple[Any, ...]) -> socket.socket:
        """A socket for one row of `getaddrinfo`. A refusal is an OSError, after which the caller tries the next row."""
        family, kind, protocol, _, (address, port, *_) = found
        self._check(address, port)
        return socket.socket(family, kind, protocol)

    async def connect(self) -> Streams:
        """Connect, through the user's proxy where one applies. Raises `OSError`."""
        if self.proxy and self.proxy_resolves:
            return await self._tunnel(self.proxy, self._host)
        found = await asyncio.get_running_loop().getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
        if self.proxy:
            # Many proxies have no IPv6. Loopback would be the proxy's own, so it is left to a direct connection.
            far = [row for row in sorted(found) if not loopback_addresses(str(row[4][0]))]
            found = [row for row in found if row not in far]
            for address in (str(row[4][0]) for row in far):
                with suppress(OSError):
                    self._check(address, self._port)
                    return await self._tunnel(self.proxy, address)
        if not found:
            raise ConnectionError
        connected = await start_connection(found, happy_eyeballs_delay=0.25, socket_factory=self.socket_for)
        return await asyncio.open_connection(sock=connected)

    def _check(self, address: str, port: int) -> None:
        if refusal := self._rule.refusal(self._host, address, port):
            self._refusal = refusal
            raise PermissionError(refusal)
        self._passed = True

    async def _tunnel(self, proxy: str, target: str) -> Streams:
        try:
            return await open_tunnel(proxy, target, self._port)
        except OSError as error:
            self._proxy_error = f": {error}" if error.errno is None else ": the gateway's proxy can't be reached"
            raise

    def explain_failure(self) -> str:
        if self._refusal and not self._passed:
            return f"Refused: {self._refusal}."
        advice = f" {_TRUST}" if self.proxy and not (self.proxy_resolves or literal(self._host)) else ""
        if not (self._passed or self.proxy_resolves):
            return f"The host {self._host} was not found.{advice}"
        through = self._proxy_error or (" through the gateway's proxy" if self.proxy else "")
        return f"Could not connect to {endpoint(self._host, self._port)}{through}.{advice}"
