"""The gateway's MCP servers. All sessions share one connection to each."""

import asyncio
from collections.abc import Collection

from gateway.agent.tool import Tool
from gateway.backends.connectors.server import Server, Timeouts
from gateway.config import AgentSettings, Config


class Connectors:
    def __init__(self, config: Config, timeouts: Timeouts | None = None) -> None:
        self._servers = {name: Server(name, config, timeouts or Timeouts()) for name in config.mcp_servers}

    async def tools_for(self, agent: AgentSettings) -> list[Tool]:
        """The agent's MCP tools, in a fixed order for prompt caches. A server that is down gives its last known."""
        lists = await asyncio.gather(*(self._servers[name].tools() for name in sorted(set(agent.mcp))))
        return [tool for tools in lists for tool in tools]

    async def check(self, name: str) -> str | None:
        """What is wrong with the server, if anything."""
        if name not in self._servers:
            return f"mcpServers has no {name!r}"
        return await self._servers[name].check()

    @staticmethod
    def settings(config: Config) -> object:
        return config.mcp_servers

    def session_keys(self) -> Collection[str]:
        return ()

    async def release(self, session_key: str) -> None:
        """Nothing to release: a session's calls are cancelled with its run."""

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers.values()))
