import asyncio
import json
import socket

import pytest
import uvicorn
from aiohttp import web
from aiohttp.test_utils import TestServer
from mcp.server.mcpserver import MCPServer

from gateway.agent.tool import ToolError
from tests.backends.connectors.server import answer

HEADERS = {"Authorization": "Bearer t0ps3cret", "X-Unset": None}


class Remote:
    def __init__(self):
        self.session = "first"
        self.lost_status = 404
        self.calls = []

    async def post(self, request):
        message = await request.json()
        if request.headers.get("Authorization") != HEADERS["Authorization"]:
            return web.Response(status=401)
        if message["method"] != "initialize" and request.headers.get("Mcp-Session-Id") != self.session:
            return web.Response(status=self.lost_status)
        if "id" not in message:
            return web.Response(status=202)
        if message["method"] == "tools/call":
            self.calls.append(name := message["params"]["name"])
            if name == "die":
                request.transport.abort()
            if name in ("hang", "die"):
                await asyncio.Event().wait()
        event = f"event: message\ndata: {json.dumps(answer(message))}\n\n"
        return web.Response(text=event, content_type="text/event-stream", headers={"Mcp-Session-Id": self.session})


@pytest.fixture
async def remote():
    remote = Remote()
    app = web.Application(client_max_size=10**7)
    app.router.add_post("/mcp", remote.post)
    async with TestServer(app) as remote.server:
        remote.settings = {"url": str(remote.server.make_url("/mcp")), "headers": HEADERS}
        yield remote


async def test_headers_are_sent_and_large_results_arrive(connect, remote):
    assert await connect({"far": remote.settings}).json("far__echo", a="x" * 2_000_000) == {"a": "x" * 2_000_000}


async def test_check_names_the_status(connect, remote):
    url = remote.settings["url"]
    hub = connect({"bare": {"url": url}, "lost": {"url": f"{url}/else"}})
    assert await hub.tools() == {}
    assert "HTTP 401 Unauthorized" in await hub.connectors.check("bare")
    assert "HTTP 404 Not Found" in await hub.connectors.check("lost")


async def test_a_lost_session_is_replaced_and_the_call_made_once(connect, remote):
    hub = connect({"far": remote.settings})
    await hub.tools()
    remote.session = "second"
    assert await hub.json("far__echo", a=1) == {"a": 1}
    assert remote.calls == ["echo"]


async def test_a_session_refused_with_400_is_replaced_for_the_next_call(connect, remote):
    hub = connect({"far": remote.settings})
    await hub.tools()
    remote.session, remote.lost_status = "second", 400
    with pytest.raises(ToolError, match="HTTP 400"):
        await hub.call("far__echo")
    assert await hub.json("far__echo") == {}


@pytest.mark.parametrize(("tool", "seconds", "error"), [("hang", 0.5, "didn't answer"), ("die", 60, "be reached")])
async def test_a_failed_call_is_not_repeated_and_the_next_one_works(connect, remote, tool, seconds, error):
    hub = connect({"far": remote.settings}, call=seconds)
    with pytest.raises(ToolError, match=error):
        await hub.call(f"far__{tool}")
    assert await hub.json("far__echo") == {}
    assert remote.calls == [tool, "echo"]


async def test_a_server_that_has_gone_away(connect, remote):
    hub = connect({"far": remote.settings})
    await hub.tools()
    await remote.server.close()
    with pytest.raises(ToolError, match="can't be reached"):
        await hub.call("far__echo")
    assert "can't be reached" in await hub.connectors.check("far")


@pytest.mark.parametrize("handshake", [True, False], ids=["with a handshake", "only the 2026 protocol"])
async def test_the_sdks_own_server(connect, handshake):
    sdk = MCPServer("sums", log_level="ERROR")

    @sdk.tool()
    def add(a: int, b: int) -> int:
        return a + b

    inner = sdk.streamable_http_app()

    async def app(scope, receive, send):
        if not handshake and scope["type"] == "http" and b"mcp-protocol-version" not in dict(scope["headers"]):
            await send({"type": "http.response.start", "status": 400})
            return await send({"type": "http.response.body"})
        await inner(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        hub = connect({"sums": {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}})
        serving = asyncio.create_task(server.serve([listener]))
        try:
            assert await hub.json("sums__add", a=2, b=3) == 5
        finally:
            await hub.connectors.close()
            server.should_exit = True
            await serving
