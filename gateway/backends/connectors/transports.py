"""The SDK's transports, with what each can tell about a failure."""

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
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from channels.http import mcp_client
from gateway.backends.connectors.errors import ServerFault
from gateway.backends.connectors.logins import Login
from gateway.backends.connectors.oauth import Authorizer
from gateway.config import McpServer
from gateway.util.secrets import Redactor

log = logging.getLogger(__name__)

LOG_LINES_A_MINUTE = 200
_MAX_EVENT_BYTES = 32_000_000
"""Above the SDK's 1 MB, which is too little for a screenshot."""
_SUPERVISOR = Path(__file__).with_name("supervisor.py")


class Stdio:
    """Runs a local server under supervisor.py. Its stderr is a socket: we log what comes, and close it to stop it."""

    refusal = ""
    may_speak_another = False
    loss = "it stopped"

    def __init__(self, name: str, settings: McpServer, folder: Path, on_exit: Callable[[object], None]) -> None:
        self._name = name
        self._on_exit = on_exit
        self._last_lines: deque[str] = deque(maxlen=3)
        self._lifeline: asyncio.StreamWriter | None = None
        self._folder = settings.cwd or folder
        program, *arguments = settings.words(folder)
        self._parameters = StdioServerParameters(
            command=sys.executable,
            args=["-I", "-S", str(_SUPERVISOR), os.path.expanduser(program), *arguments],
            env=_without_unset(settings.env),
            cwd=self._folder,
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
        if not await asyncio.to_thread(self._folder.is_dir):
            raise ServerFault("its cwd is not a folder", str(self._folder))
        ours, theirs = socket.socketpair()
        with ours, open(theirs.detach(), "w") as stderr:  # noqa: ASYNC230 (a socket, not a file)
            lines, self._lifeline = await asyncio.open_connection(sock=ours)
            logging_stderr = asyncio.create_task(self._log(lines))
            try:
                async with stdio_client(self._parameters, stderr) as streams:
                    stderr.close()
                    logging_stderr.add_done_callback(self._on_exit)
                    try:
                        yield streams
                    finally:
                        logging_stderr.remove_done_callback(self._on_exit)
            finally:
                stderr.close()
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([logging_stderr], timeout=1)
                logging_stderr.cancel()
                self._lifeline.close()
                self._lifeline = None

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
    """Streamable HTTP."""

    stderr_tail = ""
    loss = "the connection was lost"

    def __init__(self, settings: McpServer, login: Login, redact: Redactor, on_exit: Callable[[object], None]) -> None:
        self.refusal = ""
        """The status of the latest request, if it was an error. The SDK doesn't pass it on."""
        self.may_speak_another = False
        """Whether that status is one with which a server refuses the wrong transport."""
        self._settings, self._login, self._redact, self._on_exit = settings, login, redact, on_exit

    def abort(self) -> None:
        """There is no process to end."""

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        settings, auth = self._settings, None
        if self._login.made_at() and not settings.has_own_authorization:
            auth = await Authorizer(self._login, settings, self._redact).stored()
        headers, hooks = _without_unset(settings.all_headers), {"response": [self._note]}
        client = await asyncio.to_thread(mcp_client, headers=headers, auth=auth, event_hooks=hooks)
        try:
            async with self._over(client, settings.url or "") as streams:
                yield streams
        finally:
            with anyio.move_on_after(1, shield=True):
                await client.aclose()

    def _over(self, client: httpx2.AsyncClient, url: str) -> Any:
        return streamable_http_client(
            url, http_client=client, max_sse_event_size=_MAX_EVENT_BYTES, keep_open_on_network_error=True
        )

    async def _note(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._note_status(response)

    def _note_status(self, response: httpx2.Response) -> None:
        self.refusal = f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""
        self.may_speak_another = response.status_code in (400, 404, 405, 406)
        if response.status_code == 401 and not self._settings.has_own_authorization:
            self.refusal += f" and may need {self._login.command}"


class Sse(Http):
    """The older HTTP+SSE transport. Its session lasts as long as its one event stream."""

    def _over(self, client: httpx2.AsyncClient, url: str) -> Any:
        return sse_client(url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=_MAX_EVENT_BYTES)

    async def _note(self, response: httpx2.Response) -> None:
        self._note_status(response)
        if response.request.method == "GET" and response.is_success:
            response.stream = _Watched(response.stream, self._on_exit)
        elif response.request.method == "POST" and response.is_error and response.status_code != 401:
            self._on_exit(None)  # the SDK would only log it, and leave the request waiting


class _Watched(httpx2.AsyncByteStream):
    """A response's body that tells when it ends, which the SDK doesn't until the next request has failed."""

    def __init__(self, stream: Any, on_end: Callable[[object], None]) -> None:
        self._stream, self._on_end = stream, on_end

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with suppress(httpx2.TransportError):
            async for chunk in self._stream:
                yield chunk
        self._on_end(None)

    async def aclose(self) -> None:
        await self._stream.aclose()


def http_transports(settings: McpServer) -> list[type[Http]]:
    """The transports to try, in order. An SSE server may take a POST to its address for a request to listen."""
    if settings.type != "auto":
        return [Sse if settings.type == "sse" else Http]
    return [Sse, Http] if urlsplit(settings.url or "").path.rstrip("/").endswith("/sse") else [Http, Sse]


def _without_unset(values: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in values.items() if value is not None}
