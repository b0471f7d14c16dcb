"""The inbox, which is only ever read. IMAPClient blocks, so each call runs in a thread."""

import imaplib
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from anyio import to_thread
from imapclient import IMAPClient
from imapclient.exceptions import LoginError

from channels.email import EmailSettings
from channels.email.senders import MAX_HEADER_BYTES
from channels.email.servers import TIMEOUT_SECONDS, Server, tls_context
from channels.errors import ChannelDown

T = TypeVar("T")

_IDLE_SECONDS = 60
_POLL_SECONDS = 15


@dataclass(frozen=True)
class Listing:
    """A mail without its body."""

    uid: int
    size: int
    arrived_at: datetime
    header: bytes


class _Protocol(imaplib.IMAP4):
    def __init__(self, server: Server, connected: socket.socket) -> None:
        self._connected = connected
        super().__init__(server.host, server.port)

    def _create_socket(self, timeout: float | None) -> socket.socket:
        return self._connected


class _Client(IMAPClient):  # type: ignore[misc]
    """IMAPClient on a socket of ours, which may lead through a proxy."""

    def __init__(self, server: Server, connected: socket.socket) -> None:
        self._protocol = _Protocol(server, connected)
        super().__init__(server.host, server.port, ssl=server.has_tls, timeout=TIMEOUT_SECONDS)
        self._protocol.debug = 0  # or a debug log would hold every mail
        self.normalise_times = False

    def _create_IMAP4(self) -> imaplib.IMAP4:
        return self._protocol

    def _poll_socket(self, sock: socket.socket, timeout: float | None = None) -> Any:
        # What came in one packet with the answer to IDLE is in a buffer by now, where a poll can't see it.
        return timeout == 0 or super()._poll_socket(sock, timeout)

    def wait_for_mail(self) -> None:
        if self._protocol.untagged_responses.pop("EXISTS", None):
            return  # it was announced during an earlier command, and won't be again
        self._protocol.untagged_responses.clear()
        if not self.has_capability("IDLE"):
            time.sleep(_POLL_SECONDS)
            self.noop()
            return
        self.idle()
        if not self.idle_check(0):
            self.idle_check(_IDLE_SECONDS)
        self.idle_done()


class Inbox:
    """One connection. Its methods raise `ChannelDown`."""

    identity: str
    """Changes whenever UIDs stop meaning what they did."""
    last_uid: int
    """No mail that was there on opening has a higher one."""

    def __init__(self, settings: EmailSettings) -> None:
        self._settings, self._server = settings, Server.at(settings.imap_url)
        self._handle: socket.socket | None = None
        self._is_closed = False

    @classmethod
    @asynccontextmanager
    async def opened(cls, settings: EmailSettings) -> AsyncIterator["Inbox"]:
        inbox = cls(settings)
        try:
            await inbox._call(inbox._open)
            yield inbox
        finally:
            inbox._close()

    async def uids_after(self, uid: int) -> list[int]:
        found = await self._call(self._client.search, ["UID", f"{uid + 1}:*"])
        return sorted(each for each in found if each > uid)  # `*` is the last mail, however old

    async def uids_around(self, since: datetime) -> list[int]:
        """All that arrived since then, and some before: a search goes by days, in the server's time zone."""
        return sorted(await self._call(self._client.search, ["SINCE", (since - timedelta(days=2)).date()]))

    async def listing(self, uid: int) -> Listing | None:
        """None if the mail has been removed."""
        found = await self._fetch(uid, "RFC822.SIZE", "INTERNALDATE", "BODY.PEEK[HEADER]")
        if (header := found.get(b"BODY[HEADER]")) is None:
            return None
        return Listing(uid, found[b"RFC822.SIZE"], found[b"INTERNALDATE"].astimezone(UTC), header[:MAX_HEADER_BYTES])

    async def content(self, uid: int) -> bytes | None:
        return (await self._fetch(uid, "BODY.PEEK[]")).get(b"BODY[]")

    async def wait_for_mail(self) -> None:
        """Return when there may be new mail, and within a minute."""
        await self._call(self._client.wait_for_mail)

    async def _fetch(self, uid: int, *items: str) -> dict[bytes, Any]:
        return dict((await self._call(self._client.fetch, [uid], items)).get(uid, {}))

    async def _call(self, function: Callable[..., T], *arguments: object) -> T:
        try:
            return await to_thread.run_sync(function, *arguments, abandon_on_cancel=True)
        except (OSError, imaplib.IMAP4.error) as error:
            reason = str(error).replace(self._settings.password, "…").removeprefix("b'").strip("'. ")
            if isinstance(error, LoginError) and not any(word in reason for word in ("UNAVAILABLE", "socket error")):
                advice = f"{self._server} refused the password ({reason}). Check password and username."
                raise ChannelDown(advice, needs_owner=True) from None
            raise ChannelDown(f"IMAP at {self._server} failed ({reason}). If this lasts, check imapUrl.") from None

    def _open(self) -> None:
        settings, server = self._settings, self._server
        connected = server.connect(settings.proxy)
        self._handle = connected.dup()  # TLS takes over the socket, and closing must reach it all the same
        if self._is_closed:
            self._close()
        if server.has_tls:
            connected = tls_context().wrap_socket(connected, server_hostname=server.host)
        client = self._client = _Client(server, connected)
        if server.needs_starttls:
            client.starttls(tls_context())
        login = settings.username or settings.address
        (client.login if (login + settings.password).isascii() else client.plain_login)(login, settings.password)
        folder = client.select_folder("INBOX", readonly=True)
        self.identity = f"{login.lower()} {folder[b'UIDVALIDITY']}"
        self.last_uid = folder.get(b"UIDNEXT", 0) - 1
        if self.last_uid < 0:
            self.last_uid = max(client.search(), default=0)

    def _close(self) -> None:
        """End the connection, which also wakes a thread that waits on it."""
        self._is_closed = True
        if self._handle:
            with self._handle, suppress(OSError):
                self._handle.shutdown(socket.SHUT_RDWR)
