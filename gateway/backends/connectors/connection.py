"""One connection to a server, from its start to its end. This imports the SDK, which takes about a second."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

import anyio
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from gateway.agent.tool import Output
from gateway.backends.connectors.errors import Interrupted, ServerFault, SessionLost
from gateway.backends.connectors.results import as_output
from gateway.backends.connectors.transports import Http, Stdio
from gateway.config import Config

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_TOOLS = 1_000


class Connection:
    """A connection to an MCP server. It has its own task, as the SDK's client must open and close in the same one."""

    def __init__(self, name: str, config: Config) -> None:
        settings = config.mcp_servers[name]
        self.tools_changed = True
        self._name = name
        self._scope = anyio.CancelScope()
        self._transport = Http(settings) if settings.url else Stdio(name, settings, config.path.parent, self._end)
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._error: BaseException | None = None
        self._requests = 0
        self._retired = False
        self._task = asyncio.create_task(self._run())

    @property
    def is_usable(self) -> bool:
        return self._client.done() and not self._retired and not self.has_ended

    @property
    def is_busy(self) -> bool:
        return self._requests > 0

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    async def open(self, seconds: float) -> None:
        either: list[asyncio.Future[Any]] = [self._client, self._task]
        await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if self._client.done():
            return
        if self.has_ended:
            raise ServerFault(self._reason(self._error), self._transport.stderr_tail)
        self._retire()
        raise ServerFault(f"it didn't start within {seconds:g} s", self._transport.stderr_tail)

    async def list_tools(self, seconds: float) -> list[types.Tool]:
        self.tools_changed = False
        try:
            return await self._request(self._all_pages(), seconds)
        except ServerFault:
            self._retire()
            raise

    async def call(self, tool: str, arguments: dict[str, Any], seconds: float) -> Output:
        result = await self._request(self._client.result().call_tool(tool, arguments), seconds)
        return await asyncio.to_thread(as_output, result)

    async def close(self) -> None:
        self._end()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        try:
            with self._scope:
                try:
                    # The handshake comes first, since older servers exit or fall silent at any other first message.
                    await self._stay_connected("legacy")
                except Exception as error:
                    if self._client.done() or not _is_refusal(_innermost(error)):
                        raise
                    await self._stay_connected("auto")
        except Exception as error:
            self._error = error

    async def _stay_connected(self, mode: str) -> None:
        streams = self._transport.streams()
        client = Client(streams, mode=mode, message_handler=self._notice, cache=None, validate_tool_results=False)
        async with client:
            self._client.set_result(client)
            await anyio.sleep_forever()

    async def _notice(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.tools_changed = True

    async def _all_pages(self) -> list[types.Tool]:
        client = self._client.result()
        tools: list[types.Tool] = []
        seen: set[str | None] = set()
        cursor = None
        while client.server_capabilities.tools is not None and cursor not in seen and len(tools) <= MAX_TOOLS:
            seen.add(cursor)
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            cursor = page.next_cursor or None
        if len(tools) > MAX_TOOLS:
            log.warning("MCP server %s has over %d tools; the rest are left out", self._name, MAX_TOOLS)
        return tools[:MAX_TOOLS]

    async def _request(self, request: Coroutine[Any, Any, T], seconds: float) -> T:
        # In a task, so that a cancelled caller doesn't wait while the SDK tells a stuck server about it.
        answer = asyncio.create_task(request)
        self._requests += 1
        try:
            await asyncio.wait([answer, self._task], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                if error := answer.exception():
                    raise self._fault(error)
                return answer.result()
            self._retired = True
            raise Interrupted(self._reason(self._error) if self.has_ended else f"it didn't answer within {seconds:g} s")
        finally:
            answer.cancel()
            self._requests -= 1
            if self._retired:
                self._retire()

    def _fault(self, error: BaseException) -> ServerFault:
        if isinstance(error, SessionNotFoundError):
            self._retired = True
            return SessionLost("it has lost the session")
        if isinstance(error, ConnectionClosedError):
            self._retired = True
            return Interrupted(self._reason(error), self._transport.stderr_tail)
        if self._transport.refusal:
            # Many servers answer 400 to a session that they have lost.
            self._retired = True
        return ServerFault(self._reason(error))

    def _reason(self, error: BaseException | None) -> str:
        error = _innermost(error) if error else None
        if error is None or isinstance(error, ConnectionClosedError):
            cause = error and error.__cause__
            return f"it can't be reached ({str(cause) or type(cause).__name__})" if cause else self._transport.loss
        if isinstance(error, MCPError):
            said = error.error.message.rstrip(".")
            return f"it answered {self._transport.refusal} ({said})" if self._transport.refusal else f"it said: {said}"
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            return f"its answer is not valid MCP ({'.'.join(map(str, first['loc']))}: {first['msg']})"
        return f"{type(error).__name__}: {error}"

    def _retire(self) -> None:
        """Take no more requests, and close once those in flight have finished."""
        self._retired = True
        if not self.is_busy:
            self._transport.abort()
            self._end()

    def _end(self) -> None:
        self._retired = True
        self._scope.cancel()


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _is_refusal(error: BaseException) -> bool:
    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)
