"""The SDK's two transports, with what each can tell about a failure."""

import asyncio
import logging
import os
import socket
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from channels.http import mcp_client
from gateway.config import McpServer

log = logging.getLogger(__name__)

LOG_LINES_A_MINUTE = 200
_MAX_EVENT_BYTES = 32_000_000
"""Above the SDK's 1 MB, which is too little for a screenshot."""
_SUPERVISOR = Path(__file__).with_name("supervisor.py")


class Stdio:
    """Runs a local server under supervisor.py. Its stderr is a socket: we log what comes, and close it to stop it."""

    refusal = ""
    loss = "it stopped"

    def __init__(self, name: str, settings: McpServer, folder: Path, on_exit: Callable[[], None]) -> None:
        self._name = name
        self._on_exit = on_exit
        self._last_lines: deque[str] = deque(maxlen=3)
        self._lifeline: asyncio.StreamWriter | None = None
        self._parameters = StdioServerParameters(
            command=sys.executable,
            args=["-I", "-S", str(_SUPERVISOR), os.path.expanduser(settings.command or ""), *settings.args],
            env=_without_unset(settings.env),
            cwd=folder,
        )

    @property
    def stderr_tail(self) -> str:
        return " | ".join(self._last_lines)

    def abort(self) -> None:
        """End the server now, without the time that the SDK gives a healthy one to exit."""
        if self._lifeline:
            with suppress(OSError):
                self._lifeline.write_eof()

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        ours, theirs = socket.socketpair()
        with ours, open(theirs.detach(), "w") as stderr:  # noqa: ASYNC230 (a socket, not a file)
            lines, self._lifeline = await asyncio.open_connection(sock=ours)
            logging_stderr = asyncio.create_task(self._log(lines))
            try:
                async with stdio_client(self._parameters, stderr) as streams:
                    stderr.close()
                    logging_stderr.add_done_callback(self._exited)
                    try:
                        yield streams
                    finally:
                        logging_stderr.remove_done_callback(self._exited)
            finally:
                stderr.close()
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([logging_stderr], timeout=1)
                logging_stderr.cancel()
                self._lifeline.close()
                self._lifeline = None

    def _exited(self, _: object) -> None:
        self._on_exit()

    async def _log(self, lines: asyncio.StreamReader) -> None:
        count, since = 0, time.monotonic()
        while not lines.at_eof():
            try:
                line = (await lines.readline()).decode(errors="replace").strip()
            except ValueError:
                line = "(a very long line)"
            except OSError:
                return
            if not line:
                continue
            self._last_lines.append(line)
            if time.monotonic() - since > 60:
                count, since = 0, time.monotonic()
            count += 1
            if count <= LOG_LINES_A_MINUTE:
                log.info("MCP server %s: %s", self._name, line)
            elif count == LOG_LINES_A_MINUTE + 1:
                log.warning("MCP server %s writes too much to stderr; the rest of this minute is dropped", self._name)


class Http:
    stderr_tail = ""
    loss = "the connection was lost"

    def __init__(self, settings: McpServer) -> None:
        self.refusal = ""
        """The status of the latest request, if it was an error. The SDK doesn't pass it on."""
        self._settings = settings

    def abort(self) -> None:
        """There is no process to end."""

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        client = await asyncio.to_thread(mcp_client, _without_unset(self._settings.headers), self._note)
        transport = streamable_http_client(
            self._settings.url or "",
            http_client=client,
            max_sse_event_size=_MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )
        try:
            async with transport as streams:
                yield streams
        finally:
            with anyio.move_on_after(1, shield=True):
                await client.aclose()

    async def _note(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.refusal = f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""


def _without_unset(values: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in values.items() if value is not None}
