import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from gateway.backends.connectors.server import Connectors, Timeouts
from gateway.backends.workspace.folders import folders_for
from gateway.config import load_config
from tests.tool_contexts import file_context


class Hub:
    """Connectors whose first agent lists every server. The test server keeps its marker files in `home`."""

    def __init__(self, home, servers, timeouts):
        self.home = home
        agents = [{"id": "main", "mcp": list(servers)}, {"id": "plain"}]
        (home / "agents.yaml").write_text(json.dumps({"mcpServers": servers, "agents": {"list": agents}}))
        self.config = load_config(home / "agents.yaml")
        self.agent = self.config.agent_by_id["main"]
        self.connectors = Connectors(self.config, Timeouts(**timeouts))
        self.context = file_context(folders_for(self.config, self.agent, "owner", "main"))

    async def tools(self):
        return {tool.name: tool for server in await self.connectors.servers_for(self.agent) for tool in server.tools}

    async def call(self, name, /, **arguments):
        tool = (await self.tools())[name]
        return await tool.function(self.context, **tool.parse(json.dumps(arguments)))

    async def json(self, name, /, **arguments):
        return json.loads((await self.call(name, **arguments)).text)

    @property
    def starts(self):
        path = self.home / "starts"
        return path.read_text().split() if path.exists() else []

    @staticmethod
    async def until(condition):
        async with asyncio.timeout(20):
            while not condition():
                await asyncio.sleep(0.01)

    async def marker(self, name):
        await self.until((self.home / name).exists)
        return (self.home / name).read_text()

    async def ended(self, *pids):
        def running():
            states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(map(str, pids))], capture_output=True).stdout
            return any(not state.startswith(b"Z") for state in states.split())

        await self.until(lambda: not running())


@pytest.fixture
def stdio():
    script = str(Path(__file__).with_name("server.py"))
    return lambda *flags, **settings: {"command": sys.executable, "args": ["-S", script, *flags], **settings}


@pytest.fixture
async def connect(tmp_path):
    hubs = []

    def connect(servers, **timeouts):
        hubs.append(Hub(tmp_path, servers, timeouts))
        return hubs[-1]

    yield connect
    for hub in hubs:
        await hub.connectors.close()
