"""Reaching a mail server: its address, the proxy policy, and when TLS is required."""

import re
import socket
import ssl
from base64 import b64encode
from dataclasses import dataclass
from functools import cache
from urllib.parse import SplitResult, unquote, urlsplit

from python_socks import ProxyConnectionError, ProxyError, ProxyTimeoutError
from python_socks.sync import Proxy

from channels.email import PORTS
from channels.http import new_tls_context
from channels.proxy import is_loopback, proxy_for

TIMEOUT_SECONDS = 60
_MAX_ANSWER_BYTES = 16_384


@cache
def tls_context() -> ssl.SSLContext:
    """The TLS context for mail. The HTTP clients' offers HTTP in the handshake, which a mail server may refuse."""
    return new_tls_context()


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    has_tls: bool
    """From the first byte."""

    @classmethod
    def at(cls, url: str) -> "Server":
        parts = urlsplit(url)
        return cls(parts.hostname or "", parts.port or PORTS[parts.scheme], parts.scheme.endswith("s"))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def needs_starttls(self) -> bool:
        return not (self.has_tls or is_loopback(self.host))

    def connect(self, own_proxy: str | None) -> socket.socket:
        """Open a connection, by the way that HTTPS would take. Blocks, and raises `OSError`."""
        try:
            if (proxy := proxy_for(f"https://{self}", own_proxy)) is None:
                return socket.create_connection((self.host, self.port), TIMEOUT_SECONDS)
            if proxy.startswith("socks"):
                return Proxy.from_url(proxy, rdns=True).connect(self.host, self.port, TIMEOUT_SECONDS)
            return self._tunnel(urlsplit(proxy))
        except (ProxyError, ProxyConnectionError, ProxyTimeoutError, ValueError) as error:
            raise OSError(f"the proxy failed: {error}") from None

    def _tunnel(self, proxy: SplitResult) -> socket.socket:
        """A mail server speaks first, and python-socks would read its greeting away with the proxy's answer."""
        if proxy.scheme != "http":
            raise ValueError("mail needs an http:// or socks5:// one, or its host in NO_PROXY")
        login = b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
        headers = f"Host: {self}\r\n" + (f"Proxy-Authorization: Basic {login}\r\n" if proxy.username else "")
        with socket.create_connection((proxy.hostname, proxy.port or 80), TIMEOUT_SECONDS) as tunnel:
            tunnel.sendall(f"CONNECT {self} HTTP/1.1\r\n{headers}\r\n".encode())
            answer = b""
            while not answer.endswith(b"\r\n\r\n") and len(answer) < _MAX_ANSWER_BYTES and (byte := tunnel.recv(1)):
                answer += byte
            if not re.match(rb"HTTP/1\.\d 2", answer):
                raise ValueError(f"it answered {answer[9:12].decode(errors='replace') or 'nothing'}")
            return tunnel.dup()
