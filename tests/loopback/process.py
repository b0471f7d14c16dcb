"""The real `baton` command, run in a folder of its own."""

import asyncio
import json
import os
import signal
import socket
import sqlite3
import sys
from copy import deepcopy
from datetime import UTC, datetime
from pathlib import Path

import aiohttp

from gateway.store.columns import microseconds
from tests.loopback.platform import eventually

PROGRAM = Path(sys.executable).with_name("baton")
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Baton:
    def __init__(self, folder, model):
        self.folder = folder
        self.model = model
        self.process = None
        self.settings = {}
        self.database = self._connection = None
        # Nothing of the developer's own: no real key or token can reach a test.
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8"}
        self.env |= {name: os.environ[name] for name in ("SSL_CERT_FILE",) if name in os.environ}

    def configure(self, *platforms, owner=None, channel=None, defaults=None, agents=None, **more):
        """`channel` is added to each platform's settings; `owner` is a Person of the first, or a list of ids."""
        self.settings = {
            "timezone": "Europe/Berlin",
            "database": self.database,
            "channels": {platform.name: platform.settings() | (channel or {}) for platform in platforms},
            "models": {"fake": self.model.settings()} | more.pop("models", {}),
            "agents": {"defaults": {"model": "fake"} | (defaults or {}), "list": deepcopy(agents or [{"id": "main"}])},
            "web": {"enabled": False},
        } | more
        if owner is not None:
            self.settings["owner"] = owner if isinstance(owner, list) else [f"{platforms[0].name}:{owner.id}"]
        self.save()

    def save(self):
        (self.folder / "agents.yaml").write_text(json.dumps(self.settings, indent=1))

    def set_clock(self, seconds):
        """Put the wall clock that far ahead, as a sleep or a correction does. First call it before `start`."""
        file, site = self.folder / "clock-offset", Path(__file__).with_name("clock_site")
        self.env |= {"PYTHONPATH": str(site), "CLOCK_OFFSET_FILE": str(file)}
        file.with_suffix(".new").write_text(str(seconds))
        file.with_suffix(".new").replace(file)

    async def start(self, *wait_for):
        self.disconnect()
        with open(self.folder / "baton.log", "ab") as log:
            self.process = await self.spawn("run", stdout=log, stderr=log)
        for platform in wait_for:
            await eventually(lambda: platform.connected, 60, lambda: f"a connection; the log: {self.log}")  # noqa: B023

    async def spawn(self, *arguments, **streams):
        streams = {"stdin": asyncio.subprocess.DEVNULL} | streams
        return await asyncio.create_subprocess_exec(PROGRAM, *arguments, cwd=self.folder, env=self.env, **streams)

    async def kill(self):
        self.disconnect()
        if self.process and self.process.returncode is None:
            self.process.kill()
            await self.process.wait()

    async def stop(self):
        self.disconnect()
        self.process.send_signal(signal.SIGTERM)
        return await asyncio.wait_for(self.process.wait(), 10)

    async def restart(self):
        await self.kill()
        await self.start()

    async def piped(self, *lines):
        """Several messages through one `baton chat`."""
        return await self.cli("chat", stdin="\n".join(lines).encode())

    async def cli(self, *arguments, status=0, stdin=b""):
        """Run a command, check its exit status, and return what it printed."""
        pipe = asyncio.subprocess.PIPE
        process = await self.spawn(*arguments, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.STDOUT)
        try:
            output = (await asyncio.wait_for(process.communicate(stdin), 90))[0].decode()
        finally:
            if process.returncode is None:
                process.kill()
        assert process.returncode == status, output
        return output

    async def json(self, *arguments):
        return json.loads(await self.cli(*arguments, "--json"))

    async def health(self):
        async with aiohttp.ClientSession() as http, http.get(await self.url("/healthz")) as response:
            return await response.json()

    async def url(self, path):
        """Once the web port is open."""
        port = self.settings["web"]["port"]

        def is_open():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        await eventually(is_open, 60, lambda: self.log)
        return f"http://127.0.0.1:{port}{path}"

    @property
    def log(self):
        path = self.folder / "baton.log"
        return path.read_text() if path.exists() else ""

    def query(self, sql, *values):
        """Tests poll with this, so the connection is kept."""
        if self._connection is None and self.database:
            import psycopg

            self._connection = psycopg.connect(self.database, autocommit=True)
        elif self._connection is None:
            self._connection = sqlite3.connect(self.folder / ".baton" / "baton.db", timeout=30, isolation_level=None)
        if not self.database:
            values = [microseconds(value) if isinstance(value, datetime) else value for value in values]
        cursor = self._connection.execute(sql.replace("%", "%%").replace("?", "%s") if self.database else sql, values)
        return cursor.fetchall() if cursor.description else []

    def disconnect(self):
        if self._connection:
            self._connection.close()
            self._connection = None

    async def settled(self, timeout=40, outbox_only=False):
        """Wait until no work and no message is left, so that a test can say what did not happen."""
        left = "select delivery_id from outbox where state = 'pending' and state != 'sent'"
        left += "" if outbox_only else " union all select source_id from inbox where state != 'done'"
        await eventually(lambda: not self.query(left), timeout, lambda: f"{self.query(left)}; the log: {self.log}")

    async def arrived(self, count):
        await eventually(lambda: self.query("select count(*) from arrival")[0][0] >= count, what=f"{count} arrivals")
