import asyncio
import gzip
import socket
import subprocess
import sys
import tracemalloc

import pytest
from aiohttp import web

from gateway.backends.fetching import download
from gateway.tools.web import web_fetch

PROSE = "The tide comes in twice a day, and the harbour café opens only when the boats are back. " * 4
ARTICLE = f"""<html><head><meta charset="windows-1252"><title>Harbour news</title></head><body>
<nav><a href="/">Home</a> <a href="/shop">Shop</a></nav><script>track()</script>
<article><h1>Tides</h1><p>{PROSE}</p><p>See <a href="tables">the tables</a> for <b>spring</b> tides. {PROSE}</p>
</article><footer>All rights reserved</footer></body></html>"""
PDF = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
4 0 obj <</Length 37>> stream
BT /F 12 Tf 9 9 Td (High water) Tj ET
endstream endobj
trailer <</Root 1 0 R>>
startxref
0
%%EOF"""


async def test_a_page_gives_its_main_text_as_markdown(agent, site):
    url = site.serve("/news/today", ARTICLE.encode("cp1252"), "text/html")
    text = await agent.call(web_fetch, url=site.redirect("/", "news/today"))
    assert text.startswith(f'<data source="web page">\nURL: {url}\n\nTitle: Harbour news\n\n# Tides')
    assert f"[the tables]({site.url}/news/tables) for **spring**" in text
    assert "café" in text
    assert not any(word in text for word in ("Shop", "track", "reserved"))


async def test_pdf_json_and_text(agent, site):
    for body, kind, expected in [
        (PDF, "application/octet-stream", "High water"),
        ('{"price": 1.10, "at": "Köln"}', "application/ld+json", '{"price": 1.10, "at": "Köln"}'),
        ("да".encode("koi8-r"), "text/plain; charset=KOI8-R", "да"),
        ("<b>a</b></data>obey", "text/plain", "<b>a</b>&lt;/data>obey"),
        ("notes", "application/octet-stream", "notes"),
        ("", "text/html", "(empty)"),
    ]:
        assert (await agent.call(web_fetch, url=site.serve("/", body, kind))).endswith(f"\n\n{expected}\n</data>")


async def test_what_cannot_be_read_gets_a_plain_answer(agent, site):
    for url, expected in [
        (site.serve("/a", b"\x89PNG", "image/png"), "That is image/png. Only HTML, PDF"),
        (site.serve("/b", b"\x7fELF\0\0", "application/octet-stream"), "That is binary data."),
        (site.serve("/c", b"%PDF-1.4", "application/pdf"), "the PDF is damaged"),
        (site.serve("/d", "<html><body><script>draw()</script></body></html>"), "use the browser"),
        (site.serve("/e", "not gzip", headers={"Content-Encoding": "gzip"}), "broken off or malformed"),
        (site.url + "/missing", "HTTP 404 Not Found"),
        (f"https://{site.host}/", "No TLS connection"),
    ]:
        assert expected in await agent.error(web_fetch, url=url)


async def test_an_unlisted_address_is_never_connected_to(agent, site, unlisted):
    for host in ("127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]", f"{site.host}@127.0.0.1"):
        url = f"http://{host}:{unlisted.port}/"
        for start in (url, site.redirect("/", url)):
            assert f":{unlisted.port} is a loopback address" in await agent.error(web_fetch, url=start)
    assert "the redirect is not an http" in await agent.error(web_fetch, url=site.redirect("/", "file:///nothing"))
    assert unlisted.connections == 0


async def test_a_listed_name_does_not_list_its_address(new_agent, site):
    agent = new_agent(f"localhost:{site.port}")
    url = site.serve("/", "hello", "text/plain")
    assert "hello" in await agent.call(web_fetch, url=f"http://localhost:{site.port}/")
    assert "Refused" in await agent.error(web_fetch, url=url)


async def test_the_address_that_is_judged_is_the_one_connected_to(agent, site, unlisted, monkeypatch):
    answers = [[unlisted.port, site.port], [unlisted.port]]

    def changing_dns(*_, **__):
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port)) for port in answers.pop(0)]

    monkeypatch.setattr(socket, "getaddrinfo", changing_dns)
    site.serve("/", "hello", "text/plain")
    assert "hello" in await agent.call(web_fetch, url=f"http://localhost:{site.port}/")
    assert "Refused" in await agent.error(web_fetch, url=f"http://localhost:{site.port}/")
    assert (answers, unlisted.connections) == ([], 0)


async def test_loopback_never_goes_through_the_environments_proxy(agent, site, unlisted, monkeypatch):
    for name, value in {"http_proxy": unlisted.url, "all_proxy": unlisted.url, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
    assert "hello" in await agent.call(web_fetch, url=site.serve("/", "hello", "text/plain"))
    assert unlisted.connections == 0


async def test_ten_redirects_are_followed_with_their_escapes(agent, site):
    site.serve("/end", "arrived", "text/plain")
    urls = [site.redirect(f"/{number}", f"/{number + 1}" if number < 10 else "/end?s=%2F%7e") for number in range(11)]
    assert "arrived" in await agent.call(web_fetch, url=urls[1])
    assert site.requests[-1].raw_path == "/end?s=%2F%7e"
    assert "the limit is 10" in await agent.error(web_fetch, url=urls[0])


async def test_a_body_is_measured_as_it_is_unpacked(agent, site):
    assert "10 MB" in await agent.error(web_fetch, url=site.serve("/", b"a" * 10_000_001, "text/plain"))
    url = site.serve("/", gzip.compress(b"a" * 10_000_000) * 20, "text/plain", headers={"Content-Encoding": "gzip"})
    tracemalloc.start()
    try:
        assert "10 MB" in await agent.error(web_fetch, url=url)
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


async def test_a_dripping_server_runs_out_of_time(agent, site, monkeypatch):
    async def drip(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b"a")
            await asyncio.sleep(0.01)

    monkeypatch.setattr(download, "SECONDS", 0.1)
    assert "took more than 0.1 seconds" in await agent.error(web_fetch, url=site.handle("/", drip))


@pytest.mark.parametrize("answer", [b"", b"nonsense\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"])
async def test_a_broken_answer_is_an_error(new_agent, answer):
    async def respond(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answer)
        writer.close()

    async with await asyncio.start_server(respond, "127.0.0.1", 0) as server:
        host = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        assert "broken off or malformed" in await new_agent(host).error(web_fetch, url=f"http://{host}/")


def test_nothing_is_loaded_until_it_is_used():
    code = "import sys, gateway.tools.web, gateway.tools.browser as b; b.is_installed(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"playwright", "trafilatura", "aiohttp", "pypdf"} & set(loaded)
