"""`sandbox.network` as a list of hosts, and the network that a request shares. Every server is the test's own."""

import asyncio
import hashlib
import io
import json
import os
import shutil
import socket
import ssl
import subprocess
import tarfile
import zipfile
from contextlib import AsyncExitStack
from importlib.util import find_spec

import pytest
from aiohttp import web

from gateway.agent.tool import ToolError
from gateway.config import ConfigError, LiveConfig, load_config
from gateway.tools.browser import browser, is_installed
from tests.loopback.proxy import Proxy

pytestmark = [pytest.mark.usefixtures("bubblewrap"), pytest.mark.long]

DEV_SERVER = "echo '<h1>from the sibling</h1>' > index.html; python3 -m http.server 8123 --bind 127.0.0.1 2>/dev/null"


class Site:
    """Serves a folder, and answers a POST with the digest of its body."""

    async def start(self, stack, folder, tls=None):
        self.folder, self.requests = folder, []
        folder.mkdir()
        (folder / "hello").write_text("hello\n")
        await (runner := web.ServerRunner(web.Server(self._handle))).setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.port = runner.addresses[0][1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.host}"
        return self

    async def _handle(self, request):
        self.requests.append(request)
        if request.method == "POST":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n" * ("Expect" in request.headers))
            return web.Response(text=hashlib.sha256(await request.content.read()).hexdigest())
        if "to" in request.query:
            return web.Response(status=302, headers={"Location": request.query["to"]})
        return web.FileResponse(self.folder / request.path[1:])


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def listed(stack, tmp_path):
    return await Site().start(stack, tmp_path / "listed")


@pytest.fixture
async def unlisted(stack, tmp_path):
    return await Site().start(stack, tmp_path / "unlisted")


@pytest.fixture
async def secure(stack, gateway, tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=x"
    names = "subjectAltName=DNS:mirror.test,DNS:localhost,IP:127.0.0.1"
    subprocess.run([*command.split(), "-addext", names], cwd=gateway.home, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(gateway.home / "cert", gateway.home / "key")
    return await Site().start(stack, tmp_path / "secure", tls)


def child_of(gateway, parent, key, network=False):
    child = gateway.session(key)
    caller = child.context.caller
    caller.session.inherited_request = parent.context.caller.session.request_id
    settings = json.loads((gateway.home / "agents.yaml").read_text()) | {"sandbox": {"network": network}}
    caller.live_config = LiveConfig(load_config(gateway.put(f"{key}.yaml", json.dumps(settings))))
    return child


@pytest.mark.parametrize(
    ("written", "read"),
    [(True, True), ("off", False), ([], ()), ("a.test:8", ("a.test:8",)), (["no", "10.0.0.0/8"], ("no", "10.0.0.0/8"))],
)
def test_the_setting_is_a_switch_or_a_list(gateway, written, read):
    assert gateway.configure({"network": written}).context.caller.agent.sandbox.network == read


@pytest.mark.parametrize(
    ("written", "said"),
    [("ture", "true, false or a list of hosts"), (["a.test", "https://b.test/"], r"network\[1\].*a host name")],
)
def test_a_bad_setting_is_explained(gateway, written, said):
    with pytest.raises(ConfigError, match=said):
        gateway.configure({"network": written})


async def test_a_listed_host_is_reached_and_no_other(gateway, listed, unlisted, secure):
    session = gateway.configure({"network": [listed.host, secure.host]})
    assert await session.ok(f"curl -s {listed.url}/hello") == "hello"
    assert await session.ok(f"curl -s --cacert cert https://{secure.host}/hello") == "hello"
    assert await session.ok(f"curl -s -H 'Host: elsewhere.test' http://localhost:{listed.port}/hello") == "hello"
    assert listed.requests[-1].host == f"localhost:{listed.port}"
    assert not any("Proxy-Authorization" in request.headers for request in listed.requests)
    for attempt in (
        f"curl -sf {unlisted.url}/hello",
        f"curl -sf --proxytunnel {unlisted.url}/hello",
        f"curl -sf http://localhost:{unlisted.port}/hello",
        f"curl -sfL '{listed.url}/?to={unlisted.url}/hello'",
        f"curl -sf {listed.url}/hello {unlisted.url}/hello",
    ):
        said = await session.run(attempt)
        assert "sandbox.network does not list" in said
        assert "[Exit code 0]" not in said
    await session.refused(f"curl -s --noproxy '*' {unlisted.url}/hello", f"env -i curl -s {unlisted.url}/hello")
    assert unlisted.requests == []


async def test_a_name_that_is_not_listed_is_never_looked_up(gateway, listed, monkeypatch):
    session, asked = gateway.configure({"network": ["127.0.0.0/8"]}), []
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: asked.append(host) or [])
    said = await session.run(f"curl -s http://other.test:{listed.port}/hello")
    assert f"[sandbox.network does not list other.test:{listed.port}]" in said
    assert asked == []


async def test_large_bodies_pass_whole(gateway, listed):
    (listed.folder / "large").write_bytes(data := os.urandom(5_000_000))
    session = gateway.configure({"network": [listed.host]})
    post = f"curl -s --data-binary @large {listed.url}"
    said = await session.ok(f"curl -sO {listed.url}/large; {post}; echo; {post} -H 'Transfer-Encoding: chunked'")
    assert said.split() == [hashlib.sha256(data).hexdigest()] * 2


async def test_a_listed_host_that_is_down_is_reported(gateway):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{silent.getsockname()[1]}"
        assert f"[Could not connect to {host}" in await gateway.configure({"network": [host]}).run(f"curl -sf {host}")


async def test_git_clones(gateway, listed):
    gateway.put("source/a.txt", "cloned")
    for step in ("init -q", "add .", "commit -qm one", f"clone -q --bare . {listed.folder}/r.git"):
        gateway.git("-C", "source", *step.split())
    gateway.git("-C", str(listed.folder / "r.git"), "update-server-info")
    session = gateway.configure({"network": [listed.host]})
    assert await session.ok(f"git clone -q {listed.url}/r.git /tmp/r; cat /tmp/r/a.txt") == "cloned"


async def test_pip_installs(gateway, listed):
    (pip,) = find_spec("pip").submodule_search_locations  # run as a program, in the sandbox

    with zipfile.ZipFile(listed.folder / (name := "demo-1-py3-none-any.whl"), "w") as wheel:
        wheel.writestr("demo.py", "print('installed')")
        wheel.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
        wheel.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("demo-1.dist-info/RECORD", "")
    (listed.folder / "links.html").write_text(f"<a href={name}>{name}</a>")
    session = gateway.configure({"network": [listed.host], "readPaths": [pip]})
    install = f"python3 {pip} -qq install --no-index -f {listed.url}/links.html -t /tmp/lib demo"
    assert (await session.ok(f"{install} && python3 /tmp/lib/demo.py")).endswith("installed")


@pytest.mark.skipif(not shutil.which("npm", path="/usr/bin:/usr/local/bin"), reason="needs npm")
async def test_npm_installs(gateway, secure):
    package, registry = {"name": "demo", "version": "1.0.0"}, f"https://localhost:{secure.port}"
    with tarfile.open(secure.folder / "demo.tgz", "w:gz") as archive:
        (entry := tarfile.TarInfo("package/package.json")).size = len(text := json.dumps(package).encode())
        archive.addfile(entry, io.BytesIO(text))
    versions = {"1.0.0": package | {"dist": {"tarball": f"{registry}/demo.tgz"}}}
    (secure.folder / "demo").write_text(json.dumps({"name": "demo", "versions": versions}))
    session = gateway.configure({"network": [secure.host]})
    await session.ok(f"npm install --no-audit --fetch-retries 0 --cafile cert --registry {registry} demo@1.0.0")
    assert (gateway.home / "node_modules/demo/package.json").exists()


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_the_way_out_is_the_users_own_proxy(gateway, listed, secure, stack, monkeypatch, scheme):
    proxy = await stack.enter_async_context(Proxy())
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, proxy.url(scheme))
    session = gateway.configure({"network": ["mirror.test"]})
    assert await session.ok(f"curl -s http://mirror.test:{listed.port}/hello") == "hello"
    assert await session.ok(f"curl -s --cacert cert https://mirror.test:{secure.port}/hello") == "hello"
    assert "does not list other.test" in await session.ok(f"curl -s http://other.test:{listed.port}/hello")
    assert "pr0xy" not in await session.ok("env")
    assert proxy.hosts == ["mirror.test"] * 2
    proxy.password = "changed"
    assert "the gateway's proxy answered" in await session.run(f"curl -s https://mirror.test:{secure.port}/hello")


async def test_the_children_of_a_request_reach_each_others_servers(gateway, listed):
    parent = gateway.configure()
    await child_of(gateway, parent, "server").start(DEV_SERVER)
    for number, network in enumerate([False, ("mirror.test",), (listed.host,)]):
        sibling = child_of(gateway, parent, f"sibling-{number}", network=network)
        assert (await sibling.ok("curl -s 127.0.0.1:8123 localhost:8123")).count("from the sibling") == 2
        stranger = child_of(gateway, gateway.session("another"), f"stranger-{number}", network=network)
        assert (await stranger.run("curl -s 127.0.0.1:8123")).endswith(("[Exit code 7]", "[Exit code 52]"))


async def test_a_sibling_has_no_use_of_anothers_hosts(gateway, listed):
    parent = gateway.configure()
    await child_of(gateway, parent, "worker", network=(listed.host,)).start("echo ${http_proxy#*@} | tee port; cat")
    assert await parent.ok(f"curl -so /dev/null -w '%{{http_code}}\\n' -x $(cat port) {listed.url}/hello") == "407"
    assert listed.requests == []


@pytest.mark.skipif(not is_installed(), reason="needs Playwright")
async def test_the_browser_reaches_the_dev_servers_of_its_own_request(gateway):
    parent = gateway.configure()
    await child_of(gateway, parent, "server").start(DEV_SERVER)
    tester = child_of(gateway, parent, "tester")
    for host in ("127.0.0.1", "localhost"):
        assert "from the sibling" in await tester.call(browser, action="open", url=f"http://{host}:8123")
    with pytest.raises(ToolError, match="allowHosts does not list it"):
        await gateway.session("another").call(browser, action="open", url="http://127.0.0.1:8123")


async def test_nothing_is_left_when_the_commands_have_ended(gateway, listed):
    session = gateway.configure({"network": [listed.host]})
    counts = []
    for _ in range(3):
        await session.ok(f"curl -s {listed.url}/hello")
        await asyncio.sleep(0.1)
        counts.append(len(os.listdir("/proc/self/fd")))
    assert counts[2] <= counts[0]
