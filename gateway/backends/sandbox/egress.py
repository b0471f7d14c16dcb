"""A command's only way out of its sandbox: an HTTP proxy that connects to the hosts in `sandbox.network`.

It listens in the request's network, where other agents' commands run too, so it asks for a password that only its own
command has. A name that is not listed is never looked up, since a DNS query would carry data out.
"""

import asyncio
import base64
import hmac
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import urlsplit

import h11

from channels.proxy import proxy_for
from gateway.backends.sandbox.loopback import Loopback
from gateway.util.addresses import AllowedHost, endpoint, listed_targets, loopback_addresses
from gateway.util.streams import CHUNK_BYTES, Streams, join
from gateway.util.tunnels import login_for, open_proxy, open_tunnel

MAX_CONNECTIONS = 128
CONNECT_SECONDS = 30

_OWN_HEADERS = {b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"host", b"upgrade"}
_Headers = list[tuple[bytes, bytes]]


class _Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class _Peer:
    """One end of an HTTP/1.1 exchange."""

    def __init__(self, role: type[h11.CLIENT] | type[h11.SERVER], streams: Streams) -> None:
        self.http = h11.Connection(role)
        self.reader, self.writer = self.streams = streams

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(CHUNK_BYTES))
        return event

    async def send(self, *events: h11.Event) -> None:
        for event in events:
            self.writer.write(self.http.send(event) or b"")
        await self.writer.drain()

    async def pass_message(self, to: "_Peer") -> None:
        """Pass on what is left of one message, and nothing that follows it."""
        while True:
            match event := await self.receive():
                case h11.InformationalResponse() | h11.Data():
                    await to.send(event)
                case h11.Response(status_code=status, reason=reason):
                    await to.send(h11.Response(status_code=status, reason=reason, headers=_passed_on(event)))
                case h11.EndOfMessage():
                    return await to.send(h11.EndOfMessage())
                case _:
                    raise EOFError


class EgressProxy:
    """The proxy for one command. `report` is told why a connection was not made."""

    def __init__(self, hosts: Iterable[str], loopback: Loopback, report: Callable[[str], None]) -> None:
        self._hosts = [AllowedHost.parse(entry) for entry in hosts]
        self._loopback = loopback
        self._report = report
        self._login = f"baton:{secrets.token_hex(16)}"
        self._listener: socket.socket | None = None

    def listen(self) -> socket.socket:
        """Open the port, in a network that is held. This blocks."""
        self._listener = self._loopback.new_socket()
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen(socket.SOMAXCONN)
        return self._listener

    def variables(self) -> dict[str, str]:
        """The environment that sends a command's programs here."""
        assert self._listener
        url = f"http://{self._login}@127.0.0.1:{self._listener.getsockname()[1]}"
        # With a listed host on the machine's own loopback, only this proxy can tell it from a dev server.
        direct = "" if any(each.is_loopback for each in self._hosts) else "localhost,127.0.0.1,::1"
        names = {"http_proxy": url, "https_proxy": url, "no_proxy": direct}
        return {**names, **{name.upper(): value for name, value in names.items()}, "NODE_USE_ENV_PROXY": "1"}

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        tasks: set[asyncio.Task[None]] = set()
        tasks.add(asyncio.create_task(self._accept(tasks)))
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _accept(self, tasks: set[asyncio.Task[None]]) -> None:
        assert self._listener
        room = asyncio.Semaphore(MAX_CONNECTIONS)
        while await room.acquire():
            accepted, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            tasks.add(task := asyncio.create_task(self._serve(accepted)))
            task.add_done_callback(tasks.discard)
            task.add_done_callback(lambda _: room.release())

    async def _serve(self, accepted: socket.socket) -> None:
        client = _Peer(h11.SERVER, await asyncio.open_connection(sock=accepted))
        with closing(client.writer), suppress(OSError, EOFError, h11.ProtocolError):
            try:
                request = await asyncio.wait_for(client.receive(), CONNECT_SECONDS)
                if isinstance(request, h11.Request):
                    await self._answer(client, request)
            except _Refusal as refusal:
                body = f"{refusal}\n".encode()
                headers = [("Content-Length", str(len(body))), ("Connection", "close")]
                headers += [("Proxy-Authenticate", 'Basic realm="sandbox"')] * (refusal.status == 407)
                await client.send(h11.Response(status_code=refusal.status, headers=headers), h11.Data(body))

    async def _answer(self, client: _Peer, request: h11.Request) -> None:
        given = dict(request.headers).get(b"proxy-authorization", b"")
        if not hmac.compare_digest(given.partition(b" ")[2], base64.b64encode(self._login.encode())):
            raise _Refusal(407, "Use the proxy as HTTP_PROXY gives it, with its password.")
        is_tunnel = request.method == b"CONNECT"
        host, port, path = _destination(request.target.decode(), is_tunnel)
        far, proxy = await self._connect(host, port, is_tunnel)
        with closing(far[1]):
            if is_tunnel:
                await client.send(h11.Response(status_code=200, headers=[]))
                far[1].write(client.http.trailing_data[0])
                return await join(client.streams, far)
            authority = endpoint(host, port).removesuffix(":80")
            server = _Peer(h11.CLIENT, far)
            headers = [(b"Host", authority.encode()), *_passed_on(request), *login_for(proxy)]
            target = f"http://{authority}{path}" if proxy else path
            await server.send(h11.Request(method=request.method, target=target, headers=headers))
            upload = asyncio.create_task(_upload(client, server))
            try:
                await server.pass_message(client)
            finally:
                upload.cancel()

    async def _connect(self, host: str, port: int, is_tunnel: bool) -> tuple[Streams, str | None]:
        """A connection for the request. If it ends at the user's HTTP proxy, that proxy's URL comes with it."""
        status, reason = 403, f"sandbox.network does not list {endpoint(host, port)}"
        with suppress(TimeoutError):
            async with asyncio.timeout(CONNECT_SECONDS):
                if inside := await self._loopback.connect(host, port):
                    return inside, None
                for target in listed_targets(self._hosts, host, port):
                    status, reason = 502, f"Could not connect to {endpoint(host, port)}"
                    try:
                        return await _connect_outside(target, port, is_tunnel)
                    except (OSError, EOFError, ValueError, h11.ProtocolError) as error:
                        reason += f": {error}"
        if status == 403 and loopback_addresses(host):  # An answer would pass for that of a dev server that is up.
            self._report(f"No command of this request listens on {endpoint(host, port)}, and {reason}")
            raise ConnectionRefusedError
        self._report(reason)
        raise _Refusal(status, f"{reason}.")


async def _upload(client: _Peer, server: _Peer) -> None:
    """Pass on a request's body. A server may answer without reading it, and a client that leaves ends the exchange."""
    with suppress(OSError, EOFError, h11.ProtocolError):
        await client.pass_message(server)
    with suppress(OSError):
        while await client.reader.read(CHUNK_BYTES):
            pass
    server.writer.close()


def _destination(target: str, is_tunnel: bool) -> tuple[str, int, str]:
    """The host, port and path of a request to a proxy."""
    with suppress(ValueError):
        url = urlsplit(f"http://{target}" if is_tunnel else target)
        if url.scheme == "http" and url.hostname:
            path = target[len(f"http://{url.netloc}") :]
            return url.hostname, url.port or 80, f"/{path.removeprefix('/')}"
    raise _Refusal(400, "This proxy takes CONNECT, and requests for an http:// URL.")


def _passed_on(message: h11.Request | h11.Response) -> _Headers:
    """A message's headers for the next hop. A connection carries one request, so that each is checked."""
    kept = [(name, value) for name, value in message.headers.raw_items() if name.lower() not in _OWN_HEADERS]
    if b"transfer-encoding" in dict(message.headers):  # With both, the next hop might see a second request in the body.
        kept = [(name, value) for name, value in kept if name.lower() != b"content-length"]
    return [*kept, (b"Connection", b"close")]


async def _connect_outside(host: str, port: int, is_tunnel: bool) -> tuple[Streams, str | None]:
    """Connect from the gateway's network, through the user's own proxy where one applies."""
    proxy = proxy_for(f"{'https' if is_tunnel else 'http'}://{endpoint(host, port)}")
    if proxy is None:
        return await asyncio.open_connection(host, port, happy_eyeballs_delay=0.25), None
    if is_tunnel or proxy.startswith("socks"):
        return await open_tunnel(proxy, host, port), None
    return await open_proxy(proxy), proxy  # Proxies commonly allow tunnels only to port 443.
