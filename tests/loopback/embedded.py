"""The whole gateway inside the test's own process, which saves the seconds that a start takes."""

import asyncio
import json
import uuid
from contextlib import AsyncExitStack, closing

from typer.testing import CliRunner

from channels import terminal
from gateway.cli.app import app
from gateway.config import load_config
from gateway.server.app import Gateway
from gateway.server.leader import terminal_socket_file
from gateway.store.database import Store
from tests.loopback.platform import eventually
from tests.loopback.process import Baton


class Embedded(Baton):
    _running = None

    async def start(self, *wait_for):
        self.disconnect()
        self.config = load_config(self.folder / "agents.yaml")
        self._running = AsyncExitStack()
        self.store = self._running.enter_context(closing(Store(self.config.state_dir, self.config.database)))
        terminal_socket_file(self.config).unlink(missing_ok=True)
        self.app = Gateway(self.config, self.store)
        await self._running.enter_async_context(self.app.running(grace=0.01))
        self.terminal = await Terminal().open(terminal_socket_file(self.config))
        self._running.callback(self.terminal.close)
        for platform in wait_for:
            await eventually(lambda: platform.connected, 60)  # noqa: B023

    async def kill(self):
        self.disconnect()
        if self._running:
            running, self._running = self._running, None
            await running.aclose()

    async def cli(self, *arguments, status=0, stdin=b""):
        command = ["--config", str(self.folder / "agents.yaml"), *arguments]
        result = await asyncio.to_thread(CliRunner().invoke, app, command, stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    async def say(self, text):
        """As the owner in the terminal, which has no rate limit. Returns once the message is stored."""
        await self.terminal.say(text)

    async def ask(self, text):
        """Say something, wait until nothing is left to do, and return what was shown meanwhile."""
        before = len(self.terminal.shown)
        await self.say(text)
        await self.settled()
        return "\n".join(self.terminal.shown[before:])

    async def sees(self, words):
        shown = self.terminal.shown
        return await eventually(lambda: next((text for text in shown if words in text), None), what=lambda: shown)


class Terminal:
    async def open(self, socket_file):
        await eventually(socket_file.exists)
        address = json.loads(socket_file.read_text())
        self.shown, self._stored, self._news = [], asyncio.Queue(), asyncio.Event()
        reader, self._writer = await asyncio.open_connection(
            "127.0.0.1", address["port"], limit=terminal.MAX_LINE_BYTES
        )
        terminal.write_line(self._writer, secret=address["secret"], chat="test", interactive=True)
        await reader.readline()
        self._listening = asyncio.create_task(self._listen(reader))
        return self

    async def _listen(self, reader):
        async for line in reader:
            event = json.loads(line)
            if event["type"] == "stored":
                self._stored.put_nowait(event["id"])
                continue
            self.shown += [] if event["preview"] else [event["text"]]
            self._news.set()
            terminal.write_line(self._writer, type="shown", id=event["id"])

    async def say(self, text):
        terminal.write_line(self._writer, type="say", id=uuid.uuid4().hex, text=text)
        await asyncio.wait_for(self._stored.get(), 20)

    async def has_shown(self, count):
        while len(self.shown) < count:
            self._news.clear()
            await asyncio.wait_for(self._news.wait(), 20)

    def close(self):
        self._listening.cancel()
        self._writer.close()
