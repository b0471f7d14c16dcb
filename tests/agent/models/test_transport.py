"""Connections that break, go stale or are redirected, against servers that write raw bytes."""

import asyncio
import gzip
import json
import re
import ssl
import subprocess
from contextlib import AsyncExitStack, closing, suppress
from types import SimpleNamespace

import pytest
from aiohttp import connector

from gateway.agent.models.entries import UserMessage
from gateway.agent.models.speech import Recording
from tests.agent.models.asking import ask, failure_of
from tests.loopback.proxy import Proxy


def event(text, reason=None):
    return f"data: {json.dumps({'choices': [{'delta': {'content': text}, 'finish_reason': reason}]})}\n\n".encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def whole(body, status="200 OK", *headers):
    return "\r\n".join([f"HTTP/1.1 {status}", *headers, f"Content-Length: {len(body)}", "", ""]).encode() + body


END = event("!", "stop") + b"data: [DONE]\n\n"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path, names = tmp_path_factory.mktemp("tls") / "model.pem", "subjectAltName=IP:127.0.0.1"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=model"
    subprocess.run([*make.split(), "-addext", names, "-keyout", path, "-out", path], check=True, capture_output=True)
    return path


@pytest.fixture
def trusted(certificate, monkeypatch):
    monkeypatch.setattr(connector, "_SSL_CONTEXT_VERIFIED", ssl.create_default_context(cafile=certificate))


@pytest.fixture
async def serve(certificate):
    """Starts a server that gives a connection's requests these answers, each a list of writes, and then closes it."""

    async def start(*answers, scheme="http"):
        async def handle(reader, writer):
            with closing(writer), suppress(OSError, EOFError):
                for writes in answers:
                    head = await reader.readuntil(b"\r\n\r\n")
                    requests.append(head + await reader.readexactly(int(re.search(rb"Length: (\d+)", head)[1])))
                    for data in writes:
                        await asyncio.sleep(0.001)
                        writer.write(data)

        requests, tls = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)
        server = await asyncio.start_server(handle, "127.0.0.1", 0, ssl=tls if scheme == "https" else None)
        stack.callback(server.close)
        return SimpleNamespace(url=f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}", requests=requests)

    async with AsyncExitStack() as stack:
        yield start


@pytest.fixture
def model_at(catalog_of):
    def make(url, *, for_speech=False, **settings):
        alias = {"model": "openai/x", "apiBase": url, "contextWindow": 9000, "price": {"input": 1, "output": 1}}
        return catalog_of({"main": alias | settings}).get("main", for_speech=for_speech)

    return make


async def test_a_burst_is_read_to_its_end_though_the_connection_then_breaks(serve, model_at):
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    server = await serve([head + chunk(event("a") * 300), chunk(END)])
    assert (await ask(model_at(server.url))).content == "a" * 300 + "!"


async def test_a_large_compressed_answer_outlives_its_connection(serve, model_at, trusted):
    body = gzip.compress((b": " + b"-" * 5000 + b"\n" + event("a")) * 600 + END)
    server = await serve([whole(body, "200 OK", "Content-Encoding: gzip")], scheme="https")
    assert (await ask(model_at(server.url))).content == "a" * 600 + "!"


async def test_a_refusal_whose_body_breaks_off_keeps_its_status_and_delay(serve, model_at):
    server = await serve([whole(b"Not now, later", "429 No", "Retry-After: 9")[:-7]])
    failure = await failure_of(ask(model_at(server.url)))
    assert (failure.kind, failure.retry_after, "(Not now)" in str(failure)) == ("rate_limit", 9, True)


async def test_a_request_on_a_stale_connection_is_sent_again_whole(serve, model_at):
    transcript = whole(b'{"text": "heard"}', "200 OK", "Content-Type: application/json")
    talking, hearing = await serve([whole(END)], []), await serve([transcript], [])
    talker, hearer = model_at(talking.url), model_at(hearing.url, for_speech=True)
    for _ in range(2):
        assert (await ask(talker, UserMessage(content="long " * 120_000))).content == "!"
        assert (await hearer.transcribe(Recording("a.ogg", b"sound", "audio/ogg", 1))).text == "heard"
    for requests in (talking.requests, hearing.requests):
        assert requests[1:] == [requests[1]] * 2


async def test_a_request_that_a_new_connection_drops_is_left_to_the_retry_policy(serve, model_at):
    server = await serve([])
    assert ((await failure_of(ask(model_at(server.url)))).kind, len(server.requests)) == ("unavailable", 1)


@pytest.mark.parametrize("name", ["openai/x", "anthropic/x"])
@pytest.mark.parametrize(("scheme", "keys"), [("http", []), ("https", [b"secret-1", b"secret-2"])])
async def test_keys_follow_a_redirect_only_within_their_server(serve, model_at, trusted, name, scheme, keys):
    target = await serve([whole(b"", "500 No")], scheme=scheme)
    first = await serve([whole(b"", "308 Moved", f"Location: {target.url}/moved")])
    params = {"extra_headers": {"Api-Key": "secret-2"}}
    await failure_of(ask(model_at(first.url, model=name, apiKey="secret-1", params=params)))
    assert sorted(re.findall(rb"secret-\d", target.requests[0])) == keys


async def test_a_refused_certificate_is_named(serve, model_at):
    server = await serve([whole(END)], scheme="https")
    assert "certificate was refused: self" in str(await failure_of(ask(model_at(server.url))))


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxy_that_refuses_is_named(model_at, monkeypatch, scheme):
    async with Proxy() as proxy:
        monkeypatch.setenv(f"{scheme}_proxy", proxy.url("http").replace(proxy.user, "nobody"))
        assert "proxy" in str(await failure_of(ask(model_at(f"{scheme}://model.test"))))
