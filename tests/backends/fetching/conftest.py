"""Every request in these tests goes to a loopback server that the test has started."""

import json
import socket
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from gateway.agent.tool import ToolError
from gateway.config import load_config
from gateway.store.database import Store
from gateway.store.tables import RunRow, SessionRow
from tests.tool_contexts import ToolContexts


class Site:
    def __init__(self):
        self.routes = {}
        self.requests = []
        self.connections = 0

    async def start(self, stack):
        server = web.Server(self._handle, handler_cancellation=True)
        made = server.connection_made

        def count(*arguments):
            self.connections += 1
            made(*arguments)

        server.connection_made = count
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.port = runner.addresses[0][1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.host}"
        return self

    def handle(self, path, handler):
        self.routes[path] = handler
        return self.url + path

    def serve(self, path, body="", type="text/html; charset=utf-8", status=200, headers=None):
        async def handler(request):
            content = body.encode() if isinstance(body, str) else body
            return web.Response(body=content, status=status, headers={"Content-Type": type, **(headers or {})})

        return self.handle(path, handler)

    def redirect(self, path, to):
        return self.serve(path, status=302, headers={"Location": to})

    async def _handle(self, request):
        self.requests.append(request)
        return await self.routes[request.path](request) if request.path in self.routes else web.Response(status=404)


class Agent:
    def __init__(self, contexts, key="main"):
        self.contexts = contexts
        session = SessionRow(key=key, agent_id="main", kind="chat", audience="owner")
        run = RunRow(session_key=key, audience="owner", sender="telegram:1", role="owner", session_id="1")
        self.context = contexts.of(session, run)

    def in_session(self, key):
        return Agent(self.contexts, key)

    async def call(self, tool, **arguments):
        return await tool.function(self.context, **tool.parse(json.dumps(arguments)))

    async def error(self, tool, **arguments):
        with pytest.raises(ToolError) as caught:
            await self.call(tool, **arguments)
        return str(caught.value)


@pytest.fixture
def only_loopback(monkeypatch):
    """Stops and reports whatever Chromium asks of other hosts by itself."""
    look_up, others = socket.getaddrinfo, []

    def loopback_only(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost", "::ffff:7f00:1"):
            others.append(host)
            raise socket.gaierror
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    yield
    assert others == []


@pytest.fixture
async def stack(only_loopback):
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def site(stack):
    return await Site().start(stack)


@pytest.fixture
async def unlisted(stack):
    return await Site().start(stack)


@pytest.fixture
def new_agent(tmp_path, stack):
    def new_agent(*allow_hosts, trust_proxy=False, **search):
        tools = {"webFetch": {"allowHosts": allow_hosts, "trustProxy": trust_proxy}, "webSearch": search}
        (tmp_path / "agents.yaml").write_text(json.dumps({"stateDir": str(tmp_path / "state"), "tools": tools}))
        config = load_config(tmp_path / "agents.yaml")
        store = Store(config.state_dir)
        stack.callback(store.close)
        contexts = ToolContexts(config)
        stack.push_async_callback(contexts.close)
        return Agent(contexts)

    return new_agent


@pytest.fixture
def agent(site, new_agent):
    return new_agent(site.host)
