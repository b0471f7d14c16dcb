"""Chromium's only way out: a SOCKS5 proxy (RFC 1928) on loopback that applies the address rule.

SOCKS carries names and whole connections, so the lookup is ours and no HTTP has to be understood.
"""

import asyncio
import re
import socket
from collections.abc import Callable
from contextlib import closing, suppress

from aiohappyeyeballs import start_connection

from gateway.backends.fetching.guard import Guard
from gateway.util.addresses import AddressRule

MAX_CONNECTIONS = 128
CONNECT_SECONDS = 15

_PORTAL_PROBE = "connectivitycheck.gstatic.com"
"""Chromium asks this by itself after a bad certificate, even with background networking off."""
_GRANTED, _DENIED = (bytes([5, code, 0, 1, 0, 0, 0, 0, 0, 0]) for code in (0, 2))


class Proxy:
    """A SOCKS5 server. With no `rule` it refuses everything. `report` is told why a connection was not made."""

    def __init__(self, rule: AddressRule | None, report: Callable[[str], None] = lambda _: None) -> None:
        self._rule = rule
        self._report = report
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
            guard = Guard(rule, host, port)
            try:
                far_reader, far_writer = await _connect(guard, host, port)
            except (OSError, UnicodeError):
                self._report(guard.explain_failure())
                writer.write(_DENIED)
                return
            with closing(far_writer):
                writer.write(_GRANTED)
                await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _destination(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[str, int]:
    version, methods = await reader.readexactly(2)
    if version != 5:
        raise ValueError("not SOCKS5")
    await reader.readexactly(methods)
    writer.write(b"\x05\x00")
    # Chromium gives every host as text, addresses too.
    if await reader.readexactly(4) != b"\x05\x01\x00\x03":
        raise ValueError("not a TCP connection to a named host")
    host = (await reader.readexactly(ord(await reader.readexactly(1)))).decode("ascii").strip("[]")
    if not re.fullmatch(r"[\w.:-]+", host):
        raise ValueError("not a host")
    return host, int.from_bytes(await reader.readexactly(2))


async def _connect(guard: Guard, host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    async with asyncio.timeout(CONNECT_SECONDS):
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        connected = await start_connection(found, happy_eyeballs_delay=0.25, socket_factory=guard.socket_for)
    return await asyncio.open_connection(sock=connected)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy until the end of input, then close the writer, which ends the other direction too."""
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(65_536):
            writer.write(chunk)
            await writer.drain()
