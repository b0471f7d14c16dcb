"""One configured MCP server: keeps its list of tools, and reconnects whenever the connection has failed."""

import asyncio
import importlib
import logging
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gateway.agent.tool import Output, Tool, ToolError
from gateway.backends.connectors.errors import Interrupted, ServerFault, SessionLost
from gateway.backends.connectors.names import prefix_of
from gateway.backends.connectors.tools import as_tools
from gateway.config import Config
from gateway.util.secrets import Redactor

if TYPE_CHECKING:
    from gateway.backends.connectors.connection import Connection

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Timeouts:
    """Timeouts for an MCP server, in seconds."""

    first_turn: float = 15
    """How long turns wait for a server's first start. They never wait for a later one."""
    start: float = 60
    call: float = 120
    first_retry: float = 1
    """The pause after a failed start, which doubles each time."""
    longest_retry: float = 60
    relist: float = 300
    """How often to list the tools again, since not every server says when they change."""


class Server:
    def __init__(self, name: str, config: Config, timeouts: Timeouts) -> None:
        self._name = name
        self._config = config
        self._timeouts = timeouts
        self._redact = Redactor(config.secrets)
        self._tools: list[Tool] = []
        self._connections: list[Connection] = []
        """The current one is last. Those before it are finishing their calls."""
        self._refreshing: asyncio.Task[None] | None = None
        self._first_listing: asyncio.Task[None] | None = None
        self._listed_at = 0.0
        self._fault: ServerFault | None = None
        self._pause = timeouts.first_retry
        self._retry_at = 0.0
        self._closed = False

    async def tools(self) -> list[Tool]:
        current = self._current
        if not current or current.tools_changed or time.monotonic() - self._listed_at > self._timeouts.relist:
            self._refresh_if_due()
        if self._first_listing is None:
            self._first_listing = asyncio.create_task(self._refreshed(self._timeouts.first_turn))
        await asyncio.shield(self._first_listing)
        return self._tools

    async def check(self) -> str | None:
        self._retry_at = 0
        self._refresh_if_due()
        await self._refreshed()
        if self._fault:
            return self._redact(self._fault.with_details)
        return None if self._tools else "it offers no tools"

    async def call(self, tool: str, arguments: dict[str, Any]) -> Output:
        try:
            try:
                return await (await self._connected()).call(tool, arguments, self._timeouts.call)
            except SessionLost:
                return await (await self._connected()).call(tool, arguments, self._timeouts.call)
        except Interrupted as fault:
            log.warning("MCP server %s failed in %s and will be restarted: %s", self._name, tool, fault)
            raise ToolError(
                f"The MCP server {self._name} failed: {fault}. The call may or may not have taken effect. "
                "The next call gets a fresh connection."
            ) from None
        except ServerFault as fault:
            raise ToolError(f"The call to the MCP server {self._name} failed: {fault}.") from None

    async def close(self) -> None:
        self._closed = True
        self._fault = ServerFault("the gateway is stopping")
        if self._refreshing:
            self._refreshing.cancel()
        await asyncio.gather(self._refreshed(), *(connection.close() for connection in self._connections))

    @property
    def _current(self) -> "Connection | None":
        return self._connections[-1] if self._connections and self._connections[-1].is_usable else None

    async def _connected(self) -> "Connection":
        if not self._current:
            await self._refreshed()
        if not self._current:
            self._refresh_if_due()
            await self._refreshed()
        if current := self._current:
            return current
        raise ServerFault(f"it is down ({self._fault or 'it stopped at once'}), so the call was not made")

    def _refresh_if_due(self) -> None:
        if self._closed or time.monotonic() < self._retry_at or (self._refreshing and not self._refreshing.done()):
            return
        self._refreshing = asyncio.create_task(self._try_refresh())

    async def _refreshed(self, seconds: float | None = None) -> None:
        """Wait for the refresh in progress. It is shared, so cancelling this wait leaves it running."""
        if self._refreshing:
            await asyncio.wait([self._refreshing], timeout=seconds)

    async def _refresh(self) -> None:
        connection = self._current or await self._connect()
        listed = await connection.list_tools(self._timeouts.start)
        prefix = prefix_of(self._name, self._config.mcp_servers)
        self._tools = await asyncio.to_thread(as_tools, self._name, prefix, listed, self.call, self._redact)
        self._listed_at = time.monotonic()

    async def _connect(self) -> "Connection":
        # The old process may hold a lock or a port that the new one needs.
        await asyncio.gather(*(old.close() for old in self._connections if not old.is_busy))
        self._connections = [old for old in self._connections if not old.has_ended]
        await asyncio.to_thread(importlib.import_module, "gateway.backends.connectors.connection")
        from gateway.backends.connectors.connection import Connection

        self._connections.append(connection := Connection(self._name, self._config))
        await connection.open(self._timeouts.start)
        return connection

    async def _try_refresh(self) -> None:
        try:
            await self._refresh()
        except ServerFault as fault:
            self._failed(fault)
        except Exception as error:
            log.exception("Connecting to the MCP server %s crashed", self._name)
            self._failed(ServerFault(f"connecting to it failed unexpectedly ({type(error).__name__})"))
        else:
            if self._fault:
                log.info("MCP server %s is back", self._name)
            self._fault, self._pause = None, self._timeouts.first_retry

    def _failed(self, fault: ServerFault) -> None:
        if str(fault) != str(self._fault):
            log.warning("MCP server %s is down: %s", self._name, fault.with_details)
        self._fault = fault
        self._retry_at = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, self._timeouts.longest_retry)
