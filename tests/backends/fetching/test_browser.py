import asyncio
import base64
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from aiohttp import web

from gateway.tools.browser import browser, is_installed
from gateway.tools.web import web_fetch

if not is_installed() and not os.environ.get("CI"):
    pytest.skip("Playwright is not installed", allow_module_level=True)

from gateway.backends.fetching import browsers, chromium

pytestmark = pytest.mark.long

FORM = """<title>Order</title><form method=post action=/order>
<label>Name <input name=name value=old></label>
<label>Size <select name=size><option value=s>Small<option value=l>Large</select></label>
<label><input type=checkbox name=gift>Gift</label><button>Send</button></form>
<a href=/help target=_blank>Help</a> <a href=/file>File</a> <a href=mailto:a@b.test>Mail</a>
<iframe srcdoc="<button onclick='if (confirm(`Sure?`)) this.innerText=`Done`'>Inner</button>"></iframe>"""

WAYS_OUT = """<img src="http://HOST/img"><iframe src="http://HOST/frame"></iframe><iframe src="/away"></iframe>
<link rel=preconnect href="http://HOST"><script src="https://HOST/script"></script><script>
const talk = url => new Promise(end => {
  Object.assign(new WebSocket(url), {onmessage: event => end(event.data), onerror: () => end("blocked")});
});
async function main() {
  navigator.sendBeacon("http://HOST/beacon");
  const peer = new RTCPeerConnection({iceServers: [
    {urls: "stun:127.0.0.1:UDP"}, {urls: "turn:HOST?transport=tcp", username: "a", credential: "b"}]});
  const gathered = new Promise(end => {
    peer.onicecandidate = event => event.candidate || end();
    setTimeout(end, 500);  // Without a network, gathering never ends.
  });
  peer.createDataChannel("a");
  await peer.setLocalDescription();
  const worker = new Promise(end => navigator.serviceWorker.onmessage = event => end(event.data));
  await navigator.serviceWorker.register("/worker.js");
  const results = await Promise.all([
    talk(`ws://${location.host}/socket`), talk("ws://HOST/socket"), worker,
    fetch("http://localhost:PORT/", {mode: "no-cors"}).then(() => "reached", () => "blocked"),
    new WebTransport("https://127.0.0.1:UDP/").ready.then(() => "reached", () => "blocked")]);
  await gathered;
  return results;
}
main().catch(String).then(results => fetch("/done?" + results));
</script>"""
WORKER = """fetch("http://HOST/", {mode: "no-cors"}).then(() => "reached", () => "blocked").then(async result =>
  (await clients.matchAll({includeUncontrolled: true})).forEach(client => client.postMessage(result)));"""


@pytest.fixture
def installed():
    if not chromium.find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")


@pytest.fixture
def started(installed, tmp_path, monkeypatch):
    """Gives the process id of the latest Chromium, which a wrapper notes beside its environment."""
    wrapper = tmp_path / "bin" / "chromium"
    wrapper.parent.mkdir()
    notes = f'echo $$ > "{tmp_path}/pid"; env > "{tmp_path}/env"'
    wrapper.write_text(f'#!/bin/sh\n{notes}\nexec "{chromium.find_chromium()}" "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
    return lambda: int((tmp_path / "pid").read_text())


def ref(outline, label):
    return re.search(rf'"{label}".*?\[ref=(\w+)\]', outline)[1]


async def ended(pid):
    async with asyncio.timeout(20):
        with suppress(ProcessLookupError):
            while True:
                os.kill(pid, 0)
                await asyncio.sleep(0.02)


async def test_a_real_chromium_fills_in_a_form(started, agent, site, tmp_path):
    (mailer := tmp_path / "bin" / "xdg-email").write_text(f'#!/bin/sh\ntouch "{tmp_path}/mailed"\n')
    mailer.chmod(0o755)
    orders = []

    async def order(request):
        orders.append(dict(await request.post()))
        return web.Response(
            text="<h1>Thank you</h1><form action=/help><input name=q title=Ask>", content_type="text/html"
        )

    site.handle("/order", order)
    site.serve("/help", "<script>fetch('/late').then(r => r.text()).then(t => document.body.append(t))</script><body>")
    site.serve("/late", "Call us")
    site.serve("/file", "a", headers={"Content-Disposition": "attachment"})
    page = await agent.call(browser, action="open", url=site.serve("/", FORM))
    assert page.startswith(f'<data source="browser">\nURL: {site.url}/\nTitle: Order\n')
    await agent.call(browser, action="type", ref=ref(page, "Name"), text="Zoë")
    assert "no such option" in await agent.error(browser, action="type", ref=ref(page, "Size"), text="Huge")
    await agent.call(browser, action="type", ref=ref(page, "Size"), text="Large")
    assert "[checked]" in await agent.call(browser, action="click", ref=ref(page, "Gift"))
    assert "not an <input>" in await agent.error(browser, action="type", ref=ref(page, "Send"), text="a")
    await agent.call(browser, action="click", ref=ref(page, "Mail"))
    assert "Refused: a download" in await agent.call(browser, action="click", ref=ref(page, "File"))
    page = await agent.call(browser, action="click", ref=ref(page, "Inner"))
    assert "Accepted a dialog (confirm): Sure?" in page
    assert 'button "Done"' in page

    shot = await agent.call(browser, action="screenshot")
    saved = (agent.context.folders.scratch / Path(shot.files_written[0]).name).read_bytes()
    assert saved.startswith(b"\x89PNG")
    assert base64.b64decode(shot.images[0].data) == saved

    thanks = await agent.call(browser, action="click", ref=ref(page, "Send"))
    assert orders == [{"name": "Zoë", "size": "l", "gift": "on"}]
    assert 'heading "Thank you"' in thanks
    assert not (tmp_path / "mailed").exists()
    for stale in (ref(page, "Send"), "e999", "f9e1", "e1 >> css=a"):
        assert "no such ref" in await agent.error(browser, action="click", ref=stale)
    page = await agent.call(browser, action="type", ref=ref(thanks, "Ask"), text="when", submit=True)
    assert "/help?q=when" in page
    assert "Call us" in page

    page = await agent.call(browser, action="open", url=site.url)
    assert f"URL: {site.url}/help" in await agent.call(browser, action="click", ref=ref(page, "Help"))


async def test_nothing_gets_round_the_address_rule(installed, agent, site, unlisted, stack, tmp_path):
    udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    udp.bind(("127.0.0.1", 0))
    done = asyncio.Future()

    async def finish(request):
        done.set_result(request.query_string)
        return web.Response()

    async def greet(request):
        await (connection := web.WebSocketResponse()).prepare(request)
        await connection.send_str("hello")
        await connection.receive()
        return connection

    site.handle("/done", finish)
    site.handle("/socket", greet)
    site.serve("/worker.js", WORKER.replace("HOST", unlisted.host), "text/javascript")
    away = site.redirect("/away", unlisted.url)
    html = WAYS_OUT.replace("HOST", unlisted.host).replace("PORT", str(unlisted.port))
    page = await agent.call(browser, action="open", url=site.serve("/", html.replace("UDP", str(udp.getsockname()[1]))))
    assert f"Refused: {unlisted.host} is a loopback address" in page
    assert await asyncio.wait_for(done, 30) == "hello,blocked,blocked,blocked,blocked"
    with pytest.raises(BlockingIOError):
        udp.recv(1, socket.MSG_DONTWAIT)

    for url in (away, f"http://[::ffff:127.0.0.1]:{unlisted.port}/"):
        assert f"{unlisted.port} is a loopback address" in await agent.error(browser, action="open", url=url)
    assert unlisted.connections == 0

    (file := tmp_path / "private.txt").write_text("the contents")
    for url in (file.as_uri(), "chrome://version"):
        assert "not an http" in await agent.error(browser, action="open", url=url)
    assert "ERR_UNSAFE_REDIRECT" in await agent.error(browser, action="open", url=site.redirect("/", file.as_uri()))
    link = f"<a href={file.as_uri()} onclick='box.innerHTML = `<iframe src=${{href}}>`'>Link</a><div id=box></div>"
    page = await agent.call(browser, action="open", url=site.serve("/", link))
    page = await agent.call(browser, action="click", ref=ref(page, "Link"))
    assert "iframe" in page
    assert "the contents" not in page


async def test_a_bad_certificate_is_refused(installed, new_agent, tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=localhost"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0, ssl=tls) as server:
        host = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        agent = new_agent(host)
        assert "certificate of 127.0.0.1 was refused" in await agent.error(web_fetch, url=f"https://{host}/")
        assert "ERR_CERT_AUTHORITY_INVALID" in await agent.error(browser, action="open", url=f"https://{host}/")


async def test_sessions_share_a_chromium_and_nothing_else(started, agent, site, monkeypatch, tmp_path):
    monkeypatch.setenv("PROVIDER_KEY", "secret")
    monkeypatch.setattr(browsers, "MAX_CONTEXTS", 2)
    second, third = agent.in_session("second"), agent.in_session("third")
    url = site.serve("/", "<body><script>document.write(`visit ${document.cookie += 'I'}.`)</script>")
    pages = await asyncio.gather(*(each.call(browser, action="open", url=url) for each in (agent, second)))
    assert all("visit I." in page for page in pages)
    assert "visit II." in await agent.call(browser, action="open", url=url)
    assert "PROVIDER_KEY" not in (tmp_path / "env").read_text()
    assert "which is the limit" in await third.error(browser, action="open", url=url)

    await second.call(browser, action="close")
    assert "No page is open" in await second.error(browser, action="read")
    monkeypatch.setattr(browsers, "IDLE_SECONDS", 0.01)
    assert "visit II." in await agent.call(browser, action="read")
    await ended(started())
    assert not agent.contexts.resources.get(browsers.Browsers).session_keys()


async def test_it_recovers_from_a_crash_and_from_a_hang(started, agent, site, monkeypatch):
    url = site.serve("/", "<button onclick='for (;;);'>Spin</button>")
    await agent.call(browser, action="open", url=url)
    os.kill(started(), signal.SIGKILL)
    await ended(started())
    assert "Open a URL" in await agent.error(browser, action="read")
    page = await agent.call(browser, action="open", url=url)
    monkeypatch.setattr(browsers, "CALL_SECONDS", 0.3)
    assert "hung or crashed" in await agent.error(browser, action="click", ref=ref(page, "Spin"))
    await ended(started())


async def test_without_chromium_or_playwright_it_says_how_to_get_them(agent, site, monkeypatch, tmp_path):
    monkeypatch.setattr(chromium, "_PROGRAMS", ())
    monkeypatch.setenv("PLAYWRIGHT_BROWSERS_PATH", str(tmp_path))
    assert "playwright install chromium" in await agent.error(browser, action="open", url=site.url)
    monkeypatch.setitem(sys.modules, "playwright", None)
    is_installed.cache_clear()
    try:
        assert "clone[browser]" in await agent.error(browser, action="open", url=site.url)
    finally:
        is_installed.cache_clear()


async def test_a_missing_argument_is_named(agent, site):
    assert await agent.error(browser, action="open") == "open needs url."
    assert "needs ref" in await agent.error(browser, action="click")
    assert await agent.error(browser, action="type", ref="e1") == "type needs text."
    assert "takes no url" in await agent.error(browser, action="read", url=site.url)
