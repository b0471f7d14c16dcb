"""An HTTP and SOCKS5 proxy on loopback. It alone knows the names under `.test`, which all lead to 127.0.0.1."""

import asyncio
import base64
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit


def far_away(server, name):
    """Give a stand-in a name that only the proxy can resolve."""
    field = "origin" if hasattr(server, "origin") else "url"
    setattr(server, field, getattr(server, field).replace("127.0.0.1", f"{name}.test"))


class Proxy:
    user, password = "ada", "pr0xy@Pa55-x9"

    def __init__(self):
        self.hosts = []  # that were asked for
        self.addresses = set()  # that it takes besides names. They lead to 127.0.0.1 too
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def url(self, scheme):
        return f"{scheme}://{self.user}:{self.password.replace('@', '%40')}@127.0.0.1:{self.port}"

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        with suppress(OSError, EOFError, asyncio.CancelledError):
            first = await reader.readexactly(1)
            if target := await (self._socks(reader, writer) if first == b"\5" else self._http(first, reader, writer)):
                host, port, to_client, to_server = target
                self.hosts.append(host)
                if host.endswith(".test") or host in self.addresses:
                    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
                    writer.write(to_client)
                    far_writer.write(to_server)
                    await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
        writer.close()

    async def _socks(self, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await counted()
        writer.write(b"\5\2")
        await reader.readexactly(1)
        if [await counted(), await counted()] != [self.user.encode(), self.password.encode()]:
            return writer.write(b"\1\1")
        writer.write(b"\1\0")
        size = {1: 4, 4: 16}.get((await reader.readexactly(4))[3])
        host = str(ip_address(await reader.readexactly(size))) if size else (await counted()).decode()
        return host, int.from_bytes(await reader.readexactly(2)), b"\5\0\0\1" + bytes(6), b""

    async def _http(self, first, reader, writer):
        head = first + await reader.readuntil(b"\r\n\r\n")
        if base64.b64encode(f"{self.user}:{self.password}".encode()) not in head:
            headers = b'Proxy-Authenticate: Basic realm="proxy"\r\nConnection: close\r\nContent-Length: 0'
            return writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n%s\r\n\r\n" % headers)
        method, target = head.decode().split()[:2]
        if method == "CONNECT":
            url = urlsplit(f"//{target}")
            return url.hostname, url.port, b"HTTP/1.1 200 OK\r\n\r\n", b""
        url = urlsplit(target)
        return url.hostname, url.port, b"", head


async def _copy(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()
