import asyncio
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from channels import http
from channels.errors import TryAgain
from channels.telegram.api import Api
from tests.loopback.proxy import Proxy


@asynccontextmanager
async def answering(answer):
    """The port of a server that sends these bytes and hangs up. With None, it stops reading."""
    writers = []

    async def serve(reader, writer):
        writers.append(writer)
        await reader.read(4096)
        if answer is None:
            return writer.transport.pause_reading()
        writer.write(answer)
        writer.write_eof()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            for writer in writers:
                writer.transport.abort()


async def failure_of(url, proxy=None, text="hi", timeout=5):
    with pytest.raises(TryAgain) as caught:
        async with asyncio.timeout(20), Api("telegram", "1:a", url, timeout, proxy).sending() as bot:
            await bot.send_message("7", text)
    assert "hunter2" not in str(caught.value)
    return caught.value


async def test_a_name_and_password_in_the_api_url_are_sent_as_basic_authentication():
    seen = []

    async def answer(request):
        seen.append((request.path, request.headers["Authorization"], dict(await request.post())))
        return web.json_response({"ok": True, "result": True})

    async with RawTestServer(answer) as server:
        api = Api("telegram", "1:a", f"http://ada:p%40ssж@127.0.0.1:{server.port}", 5)
        async with api.sending() as bot:
            await bot.delete_message("7", 8)
    assert seen == [("/bot1:a/deleteMessage", "Basic YWRhOnBAc3PQtg==", {"chat_id": "7", "message_id": "8"})]


@pytest.mark.parametrize("answer", [b"", b"SSH-2.0\r\n\r\n"])
async def test_nothing_was_sent_if_a_proxy_or_its_tunnel_fails(answer):
    async with answering(answer) as port, Proxy() as socks:
        for proxy in (f"http://ada:hunter2ж@127.0.0.1:{port}", socks.url("socks5")):
            assert not (await failure_of(f"https://telegram.test:{port}", proxy)).may_have_arrived


async def test_nothing_was_sent_to_a_bad_address():
    for url in ("http://ada:hunter2@127.0.0.1:99999", "ftp://ada:hunter2@127.0.0.1"):
        assert not (await failure_of(url)).may_have_arrived


@pytest.mark.parametrize("status", [302, 400, 403, 407])
async def test_a_proxys_error_page_gives_no_message_up(status):
    async with answering(b"HTTP/1.1 %d No\r\nContent-Length: 6\r\n\r\n<html>" % status) as port:
        failure = await failure_of(f"http://127.0.0.1:{port}")
    assert (str(failure), failure.may_have_arrived) == (f"Telegram: HTTP {status}", False)


async def test_a_request_that_cannot_be_written_times_out():
    async with answering(None) as port:
        assert "Timed out" in str(await failure_of(f"http://127.0.0.1:{port}", text="a" * 20_000_000, timeout=0.1))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep their certificates elsewhere")
async def test_a_machine_without_certificates_trusts_certifis(tmp_path, monkeypatch):
    async def answer(_request):
        return web.json_response({"ok": True, "result": True})

    path, names = tmp_path / "server.pem", "subjectAltName=IP:127.0.0.1"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=telegram.test"
    command = [*make.split(), "-addext", names, "-keyout", path, "-out", path]
    await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)
    tls, paths = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.get_default_verify_paths()
    tls.load_cert_chain(path)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    monkeypatch.setattr("certifi.where", lambda: str(path))
    monkeypatch.setattr("ssl.get_default_verify_paths", lambda: paths._replace(cafile=None))
    server = RawTestServer(answer)
    await server.start_server(ssl=tls)
    http._system_trust.cache_clear()
    try:
        async with Api("telegram", "1:a", f"https://127.0.0.1:{server.port}", 5).sending() as bot:
            assert await bot.delete_message("7", 8)
    finally:
        http._system_trust.cache_clear()
        await server.close()
