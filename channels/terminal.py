"""The terminal as a channel. Each open `baton chat` is a client on loopback, and speaks JSON Lines.

Only somebody who can read the socket file, which is in the private state folder, can connect.
"""

import asyncio
import getpass
import json
import os
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from channels.charsets import decode, encoding_of
from channels.commands import parse_command
from channels.errors import TryAgain
from channels.local import LocalChannel
from channels.protocol import Host
from channels.types import MORE_MARK, REPEAT_MARK, Address, Author, Health, Incoming, Outgoing

NAME = "terminal"
MAX_LINE_BYTES = 64 * 2**20
_RECEIPT_TIMEOUT = 10


def write_line(writer: asyncio.StreamWriter, **fields: Any) -> None:
    writer.write(json.dumps(fields).encode() + b"\n")


@dataclass
class _Client:
    writer: asyncio.StreamWriter
    interactive: bool
    receipts: dict[str, asyncio.Future[bool]] = field(default_factory=dict)


class TerminalChannel(LocalChannel):
    name = NAME
    platform = NAME
    largest_file = 1_000_000  # It is shown as text.

    def __init__(self, socket_file: Path, on_attach: Callable[[], Awaitable[None]]) -> None:
        self._socket_file = socket_file
        self._on_attach = on_attach
        self._secret = secrets.token_hex(16)
        self._clients: dict[str, _Client] = {}
        self._listening = False

    async def run(self, host: Host) -> None:
        server = await asyncio.start_server(lambda r, w: self._serve(host, r, w), "127.0.0.1", 0, limit=MAX_LINE_BYTES)
        try:
            await asyncio.to_thread(self._write_socket_file, server.sockets[0].getsockname()[1])
            self._listening = True
            await asyncio.Future()
        finally:
            self._listening = False
            server.close()

    def hang_up(self) -> None:
        """Close the clients' connections. `run` does not, so that replies still go out while the gateway stops."""
        for client in self._clients.values():
            client.writer.close()

    def _write_socket_file(self, port: int) -> None:
        fresh = self._socket_file.with_suffix(".new")
        with open(fresh, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            json.dump({"port": port, "secret": self._secret}, file)
        fresh.replace(self._socket_file)

    async def _serve(self, host: Host, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, ValueError, KeyError, TypeError, asyncio.CancelledError):
                hello = json.loads(await asyncio.wait_for(reader.readline(), _RECEIPT_TIMEOUT))
                if secrets.compare_digest(hello["secret"], self._secret):
                    await self._talk(host, hello["chat"], _Client(writer, hello["interactive"]), reader)
        finally:
            writer.close()

    async def _talk(self, host: Host, chat: str, client: _Client, reader: asyncio.StreamReader) -> None:
        self._clients[chat] = client
        try:
            write_line(client.writer, type="welcome")
            await self._on_attach()
            async for line in reader:
                event = json.loads(line)
                if event["type"] == "say":
                    await host.receive(_incoming(chat, event["id"], event["text"]))
                    write_line(client.writer, type="stored", id=event["id"])
                elif (receipt := client.receipts.pop(event["id"], None)) and not receipt.done():
                    receipt.set_result(True)
        finally:
            if self._clients.get(chat) is client:
                del self._clients[chat]
            for receipt in client.receipts.values():
                if not receipt.done():
                    receipt.set_result(False)

    async def _show(self, address: Address, key: str, text: str, *, preview: bool) -> None:
        # Every terminal is the owner's, so a reply to one that has closed goes to another that is open.
        fallback = None if preview else next((c for c in self._clients.values() if c.interactive), None)
        client = self._clients.get(address.chat, fallback)
        if client is None:
            raise TryAgain("no terminal is open; `baton chat` will show it")
        receipt = client.receipts[key] = asyncio.get_running_loop().create_future()
        write_line(client.writer, type="show", id=key, text=text, preview=preview)
        await asyncio.wait([receipt], timeout=_RECEIPT_TIMEOUT)
        if not (receipt.done() and receipt.result()):
            raise TryAgain("the terminal did not answer", may_have_arrived=True)

    async def edit(self, message_id: str, message: Outgoing) -> None:
        text = message.part.text if message.part else ""
        if message.file:
            encoding = await asyncio.to_thread(encoding_of, content := message.file.content)
            shown = decode(content, encoding) if encoding else "(not text, so it can't be shown here)"
            text = f"{message.file.name}:\n\n{shown}"
        text += "".join(f"\n- `{button.command}`" for button in message.buttons)
        text += MORE_MARK if message.preview and message.preview_kind == "stream" else ""
        mark = REPEAT_MARK if message.unsure_since else ""
        await self._show(message.address, message_id, mark + text, preview=message.preview)

    async def delete(self, address: Address, message_id: str) -> None:
        with suppress(TryAgain):
            await self._show(address, message_id, "", preview=True)

    def health(self) -> Health:
        return Health(self._listening, f"{len(self._clients)} open")


def _incoming(chat: str, message_id: str, text: str) -> Incoming:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have none
        name = "owner"
    return Incoming(
        message_id,
        Address(NAME, chat),
        "direct",
        Author("owner", name),
        text,
        datetime.now(UTC),
        message_id=message_id,
        command=parse_command(text),
    )
