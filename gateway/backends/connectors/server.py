"""The gateway's MCP servers. Each keeps its list of tools, and reconnects whenever its connection has failed."""

import asyncio
import importlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, TypeVar

from gateway.agent.tool import Output, Tool, ToolError
from gateway.backends.connectors.errors import Interrupted, ServerFault, SessionLost
from gateway.backends.connectors.logins import Login
from gateway.backends.connectors.tools import as_tools, prefix_of
from gateway.backends.resource import Resource
from gateway.config import AgentSettings, Config
from gateway.util.secrets import Redactor
from gateway.util.text import well_formed

if TYPE_CHECKING:
    from mcp import types

    from gateway.backends.connectors.connection import Connection

log = logging.getLogger(__name__)

T = TypeVar("T")

INSTRUCTION_CHARS = 8_000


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


class Connectors(Resource):
    """The configured servers. All sessions share one connection to each."""

    def __init__(self, config: Config, timeouts: Timeouts | None = None) -> None:
        self._servers = {
            name: Server(name, config, timeouts or Timeouts())
            for name, settings in config.mcp_servers.items()
            if settings.is_on
        }

    async def servers_for(self, agent: AgentSettings) -> list["Server"]:
        """The agent's servers, in a fixed order for prompt caches. One that is down has what it last offered."""
        servers = [self._servers[name] for name in sorted(self._servers.keys() & agent.mcp)]
        await asyncio.gather(*(server.prepare() for server in servers))
        return servers

    async def check(self, name: str) -> str | None:
        """What is wrong with the server, if anything."""
        if name not in self._servers:
            return f"mcpServers has no {name!r}"
        return await self._servers[name].check()

    @staticmethod
    def settings(config: Config) -> object:
        return config.mcp_servers

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers.values()))


class Server:
    def __init__(self, name: str, config: Config, timeouts: Timeouts) -> None:
        self.name, self.prefix = name, prefix_of(name, config.mcp_servers)
        self.tools: list[Tool] = []
        self.instructions = ""
        self.has_resources = self._has_prompts = False
        self._config, self._settings = config, config.mcp_servers[name]
        self._timeouts = replace(timeouts, call=self._settings.call_seconds or timeouts.call)
        self._redact = Redactor(config.secrets)
        """It also learns the server's OAuth tokens, so all that the server says passes it."""
        self._login = Login(config, name)
        self._logged_in_at = self._login.made_at()
        self._connections: list[Connection] = []
        """The current one is last. Those before it are finishing their calls."""
        self._refreshing: asyncio.Task[None] | None = None
        self._first_listing: asyncio.Task[None] | None = None
        self._listed_at = 0.0
        self._fault: ServerFault | None = None
        self._pause = timeouts.first_retry
        self._retry_at = 0.0
        self._closed = False

    async def prepare(self) -> None:
        """Bring what the server offers up to date. Only its first start is waited for, and the first after a login."""
        self._follow_login()
        current = self._current
        if not current or current.tools_changed or time.monotonic() - self._listed_at > self._timeouts.relist:
            self._refresh_if_due()
        if self._first_listing is None:
            self._first_listing = asyncio.create_task(self._refreshed(self._timeouts.first_turn))
        await asyncio.shield(self._first_listing)

    async def check(self) -> str | None:
        self._retry_at = 0
        self._refresh_if_due()
        await self._refreshed()
        if self._fault:
            return self._redact(self._fault.with_details)
        return None if self.tools or self.has_resources or self._has_prompts else "it offers no tools"

    async def call(self, tool: str, arguments: dict[str, Any]) -> Output:
        return await self._output(tool, lambda connection, seconds: connection.call(tool, arguments, seconds))

    async def list_resources(self) -> Output:
        return await self._output("resources/list", lambda connection, seconds: connection.list_resources(seconds))

    async def read_resource(self, uri: str) -> Output:
        return await self._output("resources/read", lambda connection, seconds: connection.read_resource(uri, seconds))

    async def list_prompts(self) -> list["types.Prompt"]:
        return await self._ask("prompts/list", lambda connection, seconds: connection.list_prompts(seconds))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> Output:
        return await self._output(name, lambda connection, seconds: connection.get_prompt(name, arguments, seconds))

    async def _output(self, what: str, request: Callable[["Connection", float], Awaitable[Output]]) -> Output:
        try:
            output = await self._ask(what, request)
        except ToolError as error:
            raise ToolError(self._redact(str(error))) from None
        return replace(output, text=self._redact(output.text))

    async def _ask(self, what: str, request: Callable[["Connection", float], Awaitable[T]]) -> T:
        try:
            try:
                return await request(await self._connected(), self._timeouts.call)
            except SessionLost:
                return await request(await self._connected(), self._timeouts.call)
        except Interrupted as fault:
            log.warning("MCP server %s failed in %s and will be restarted: %s", self.name, what, fault)
            raise ToolError(
                f"The MCP server {self.name} failed: {fault}. The call may or may not have taken effect. "
                "The next call gets a fresh connection."
            ) from None
        except ServerFault as fault:
            raise ToolError(f"The call to the MCP server {self.name} failed: {fault}.") from None

    async def close(self) -> None:
        self._closed = True
        self._fault = ServerFault("the gateway is stopping")
        if self._refreshing:
            self._refreshing.cancel()
        await asyncio.gather(self._refreshed(), *(connection.close() for connection in self._connections))

    @property
    def _current(self) -> "Connection | None":
        return self._connections[-1] if self._connections and self._connections[-1].is_usable else None

    def _follow_login(self) -> None:
        """Start afresh if the owner has logged in or out since the last look."""
        if self._settings.url and (made_at := self._login.made_at()) != self._logged_in_at:
            self._logged_in_at, self._retry_at, self._first_listing = made_at, 0, None
            if self._current:
                self._current.retire()

    async def _connected(self) -> "Connection":
        self._follow_login()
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
        self._refreshing = asyncio.create_task(self._refresh())

    async def _refreshed(self, seconds: float | None = None) -> None:
        """Wait for the refresh in progress. It is shared, so cancelling this wait leaves it running."""
        if self._refreshing:
            await asyncio.wait([self._refreshing], timeout=seconds)

    async def _refresh(self) -> None:
        try:
            connection = self._current or await self._connect()
            listed = [each for each in await connection.list_tools(self._timeouts.start) if self._takes(each.name)]
            self.tools = await asyncio.to_thread(as_tools, self.name, self.prefix, listed, self.call, self._redact)
            self.instructions = self._redact(well_formed(connection.instructions)).strip()[:INSTRUCTION_CHARS]
            self.has_resources = connection.capabilities.resources is not None
            self._has_prompts = connection.capabilities.prompts is not None
        except ServerFault as fault:
            return self._failed(fault)
        except Exception as error:
            log.exception("Connecting to the MCP server %s crashed", self.name)
            return self._failed(ServerFault(f"connecting to it failed unexpectedly ({type(error).__name__})"))
        if self._fault:
            log.info("MCP server %s is back", self.name)
        self._fault, self._pause, self._listed_at = None, self._timeouts.first_retry, time.monotonic()

    def _takes(self, tool: str) -> bool:
        def is_in(patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(tool, pattern) for pattern in patterns)

        return is_in(self._settings.include_tools) and not is_in(self._settings.exclude_tools)

    async def _connect(self) -> "Connection":
        # The old process may hold a lock or a port that the new one needs.
        await asyncio.gather(*(old.close() for old in self._connections if not old.is_busy))
        self._connections = [old for old in self._connections if not old.has_ended]
        await asyncio.to_thread(importlib.import_module, "gateway.backends.connectors.connection")
        from gateway.backends.connectors.connection import Connection

        self._connections.append(connection := Connection(self.name, self._config, self._redact))
        await connection.open(self._timeouts.start)
        return connection

    def _failed(self, fault: ServerFault) -> None:
        if str(fault) != str(self._fault):
            log.warning("MCP server %s is down: %s", self.name, fault.with_details)
        self._fault = fault
        self._retry_at = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, self._timeouts.longest_retry)
