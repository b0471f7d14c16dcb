import asyncio
import json
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Annotated

import typer

from channels import terminal
from gateway.cli.run import log_to_file
from gateway.cli.shared import ConfigOption, config_of, fail, open_store, plain_errors, printable
from gateway.config import Config
from gateway.server.app import Gateway
from gateway.server.leader import terminal_socket_file
from gateway.store import approvals, inbox, locks, outbox
from gateway.store.approvals import ApprovalRow
from gateway.store.database import Db, Store
from gateway.store.tables import ArrivalRow, InboxRow, RunRow, new_id
from gateway.util.secrets import Redactor


def chat(
    message: Annotated[
        str | None, typer.Option("--message", "-m", help="Send this, print the answer and exit.")
    ] = None,
    config_path: ConfigOption = None,
) -> None:
    config = config_of(config_path)
    if message is not None and not message.strip():
        fail("The message is empty.")
    with plain_errors(), open_store(config) as store:
        log_to_file(config, Redactor(config.secrets))
        if message is None and sys.stdin.isatty():
            from gateway.cli.chat_screen import converse

            asyncio.run(converse(config, store))
        else:
            if not asyncio.run(run_script(config, store, [message] if message else sys.stdin.read().splitlines())):
                raise typer.Exit(1)


class ChatClient:
    """The client of the terminal channel. If no gateway is running, it runs one for the terminal alone."""

    def __init__(self, config: Config, store: Store, show: Callable[[str, bool], None], *, interactive: bool) -> None:
        self._config = config
        self._store = store
        self._show = show
        self._interactive = interactive
        self._chat = new_id()
        self._unacknowledged: dict[str, str] = {}
        self._writer: asyncio.StreamWriter | None = None

    async def __aenter__(self) -> "ChatClient":
        self._tasks = [asyncio.create_task(self._stay_connected()), asyncio.create_task(self._serve_while_no_gateway())]
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    def say(self, text: str) -> str:
        message_id = new_id()
        self._unacknowledged[message_id] = text
        if self._writer:
            terminal.write_line(self._writer, type="say", id=message_id, text=text)
        return message_id

    async def ask(self, text: str) -> bool:
        """Send a message and wait until its answer is shown. Returns whether the run succeeded.

        A script also waits for the answers of child sessions.
        """
        message_id = self.say(text)
        while (succeeded := await self._store.read(self._outcome, f"{terminal.NAME}:{message_id}")) is None:
            for stopped in (await asyncio.wait(self._tasks, timeout=0.05))[0]:
                stopped.result()
        return succeeded

    def _outcome(self, db: Db, source_id: str) -> bool | None:
        row = inbox.by_source(db, source_id)
        if db.get(ArrivalRow, source_id) is None or outbox.next_in_chat(db, terminal.NAME, self._chat):
            return None
        if row and self._waits_for_person(db, row):
            return True
        if row and (row.state != "done" or (not self._interactive and inbox.trigger_is_busy(db, row.trigger_id))):
            return None
        if row is None or row.kind in ("command", "forget"):
            return True
        return row.run_id is not None and db.get_one(RunRow, row.run_id).outcome in ("ok", "silent")

    def _waits_for_person(self, db: Db, row: InboxRow) -> bool:
        """Whether to give the prompt back because the run is parked, above all if it waits for /approve."""
        run = db.get(RunRow, row.run_id) if row.run_id else None
        is_parked = self._interactive and run is not None and run.state == "parked"
        return is_parked or bool(approvals.waiting(db, ApprovalRow.trigger_id == row.trigger_id))

    async def _stay_connected(self) -> None:
        while True:
            with suppress(OSError, ValueError):
                socket_file = json.loads(await asyncio.to_thread(terminal_socket_file(self._config).read_text))
                reader, writer = await asyncio.open_connection(
                    "127.0.0.1", socket_file["port"], limit=terminal.MAX_LINE_BYTES
                )
                with closing(writer):
                    terminal.write_line(
                        writer, secret=socket_file["secret"], chat=self._chat, interactive=self._interactive
                    )
                    await asyncio.wait_for(reader.readline(), 5)
                    await self._listen(reader, writer)
            await asyncio.sleep(0.05)

    async def _listen(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        try:
            for message_id, text in self._unacknowledged.items():
                terminal.write_line(writer, type="say", id=message_id, text=text)
            async for line in reader:
                event = json.loads(line)
                if event["type"] == "stored":
                    self._unacknowledged.pop(event["id"], None)
                else:
                    self._show(event["text"], event["preview"])
                    terminal.write_line(writer, type="shown", id=event["id"])
        finally:
            self._writer = None

    async def _serve_while_no_gateway(self) -> None:
        state_dir = self._config.state_dir
        while True:
            if not await self._gateway_is_running() and (
                lock := await asyncio.to_thread(locks.take_worker_lock, state_dir)
            ):
                try:
                    async with Gateway(self._config, self._store, terminal_only=True).running():
                        while not await self._gateway_is_running():  # noqa: ASYNC110 - a file lock has no event
                            await asyncio.sleep(0.5)
                finally:
                    lock.release()
            await asyncio.sleep(0.5)

    async def _gateway_is_running(self) -> bool:
        return await asyncio.to_thread(locks.gateway_is_running, self._config.state_dir)


async def run_script(config: Config, store: Store, messages: list[str]) -> bool:
    """Send the messages one by one, and print the answers. Returns whether every run succeeded."""

    def show(text: str, preview: bool) -> None:
        if not preview:
            typer.echo(printable(text))

    async with ChatClient(config, store, show, interactive=False) as client:
        return all([await client.ask(text) for text in messages if text.strip()])
