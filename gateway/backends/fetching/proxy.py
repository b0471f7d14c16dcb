"""A SOCKS5 proxy (RFC 1928) on loopback that applies the address rule. It is Chromium's only way out.

SOCKS carries names and whole connections, so the lookup is ours and no HTTP has to be understood.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from ipaddress import ip_address

from gateway.agent.tool import ToolError
from gateway.backends.fetching.guard import Guard
from gateway.util.addresses import AddressRule
from gateway.util.streams import Streams, join

MAX_CONNECTIONS = 128
CONNECT_SECONDS = 15

_PORTAL_PROBE = "connectivitycheck.gstatic.com"
"""Chromium asks this by itself after a bad certificate, even with background networking off."""
_GRANTED, _DENIED = (bytes([5, code, 0, 1, 0, 0, 0, 0, 0, 0]) for code in (0, 2))

DevServers = Callable[[str, int], Awaitable[Streams | None]]
"""Connects to a server in the request's sandbox, if one has this host and port."""


class Proxy:
    """A SOCKS5 server. With no `rule` it refuses everything. `report` is told why a connection was not made."""

    def __init__(self, rule: AddressRule | None, report: Callable[[str], None] = lambda _: None) -> None:
        self._rule = rule
        self._report = report
        self.dev_servers: DevServers | None = None
        self.scheme: str | None = None
        """Chooses between the user's proxies. SOCKS does not carry it, so unless it is set, the port decides."""
        self._server: asyncio.Server | None = None
        self._tunnels: set[asyncio.Task[None]] = set()

    async def start(self) -> str:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        self._rule = None
        if self._server:
            self._server.close()
        for tunnel in self._tunnels:
            tunnel.cancel()
        await asyncio.gather(*self._tunnels, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._rule is None or len(self._tunnels) >= MAX_CONNECTIONS:
            self._report(f"Refused: more than {MAX_CONNECTIONS} connections at once.")
            writer.close()
            return
        tunnel = asyncio.create_task(self._serve(self._rule, reader, writer))
        self._tunnels.add(tunnel)
        tunnel.add_done_callback(self._tunnels.discard)
        tunnel.add_done_callback(lambda _: writer.close())

    async def _serve(self, rule: AddressRule, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, ValueError):
            async with asyncio.timeout(CONNECT_SECONDS):
                host, port = await _destination(reader, writer)
            if host == _PORTAL_PROBE:
                return
            if (far := await self._connect(rule, host, port)) is None:
                writer.write(_DENIED)
                return
            with closing(far[1]):
                writer.write(_GRANTED)
                await join((reader, writer), far)

    async def _connect(self, rule: AddressRule, host: str, port: int) -> Streams | None:
        try:
            guard = Guard(rule, self.scheme or ("https" if port in (443, 8443) else "http"), host, port)
            async with asyncio.timeout(CONNECT_SECONDS):
                return (self.dev_servers and await self.dev_servers(host, port)) or await guard.connect()
        except ToolError as error:
            self._report(str(error))
        except (OSError, UnicodeError):
            self._report(guard.explain_failure())
        return None


async def _destination(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[str, int]:
    version, methods = await reader.readexactly(2)
    if version != 5:
        raise ValueError("not SOCKS5")
    await reader.readexactly(methods)
    writer.write(b"\x05\x00")
    *request, kind = await reader.readexactly(4)
    if request != [5, 1, 0] or kind not in (1, 3, 4):
        raise ValueError("not a TCP connection")
    if kind == 3:
        host = (await reader.readexactly(ord(await reader.readexactly(1)))).decode("ascii").strip("[]")
    else:
        host = str(ip_address(await reader.readexactly(4 if kind == 1 else 16)))
    if not re.fullmatch(r"[\w.:-]+", host):
        raise ValueError("not a host")
    return host, int.from_bytes(await reader.readexactly(2))
