"""What OpenAI's protocol needs of the HTTP client."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from gateway.agent.models.events import EventReader
from gateway.agent.models.speech import Recording
from tests.agent.models.asking import ask, failure_of
from tests.loopback.platform import eventually

CHUNK = json.dumps({"choices": [{"delta": {"content": "one\u2028line"}, "finish_reason": "stop"}]}, ensure_ascii=False)


@pytest.fixture
async def small(catalog_of):
    """A small server, whose stream has no content type, a comment and CRLF."""
    state = SimpleNamespace(requests=[], forms=[], answer=None, lingers=False)

    async def handle(request):
        state.requests.append(SimpleNamespace(url=request.rel_url, headers=request.headers, via=request.transport))
        if request.path.endswith("transcriptions"):
            state.forms.append([(name, value) for name, value in (await request.post()).items() if name != "file"])
            return web.json_response({"text": "heard"})
        await request.read()
        if state.answer:
            return state.answer()
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(f": waiting\r\n\r\ndata:{CHUNK}\r\n\r\ndata: [DONE]\r\n\r\n".encode())
        if state.lingers:
            await asyncio.Future()
        return response

    app = web.Application()
    app.router.add_post("/{path:.*}", handle)
    async with TestServer(app) as server:

        def catalog(path="/v1", **settings):
            alias = {"model": "openai/x", "apiBase": str(server.make_url(path)), "contextWindow": 9000}
            return catalog_of({"main": alias | {"price": {"input": 1, "output": 1}} | settings})

        state.catalog, state.url, state.connections = catalog, server.make_url, lambda: server.runner.server.connections
        yield state


async def test_calls_share_one_connection(small):
    model = small.catalog().get("main")
    assert [(await ask(model)).content for _ in range(3)] == ["one\u2028line"] * 3
    assert len({id(request.via) for request in small.requests}) == 1


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 2, 3, 1000])
def test_events_read_the_same_however_the_stream_is_cut(end, size):
    lines = ["\ufeffdata: 汉\u2028字", "", ": ping", "", "event: x", "data:a", "data:  b", "", "data: unfinished"]
    stream, reader = end.join(lines).encode(), EventReader()
    chunks = [stream[at : at + size] for at in range(0, len(stream), size)]
    assert [data for chunk in [*chunks, b""] for data in reader.feed(chunk)] == ["汉\u2028字", "a\n b"]


@pytest.mark.parametrize(("last", "data"), [("[DONE]\n", ["[DONE]"]), ("{}", ["{}"]), ('{"a": {}', []), (" \n\n", [])])
def test_a_last_event_with_no_empty_line_counts_if_it_is_whole(last, data):
    reader = EventReader()
    assert reader.feed(f"data: {last}".encode()) + reader.feed(b"") == data


@pytest.mark.parametrize(("login", "sent"), [("ada:p%40ss", "YWRhOnBAc3M="), (":%E6%B1%89", "OuaxiQ==")])
async def test_a_name_and_password_in_the_address_are_sent_as_basic_authentication(small, login, sent):
    await ask(small.catalog(apiBase=str(small.url("/v1")).replace("//", f"//{login}@")).get("main"))
    assert small.requests[0].headers["Authorization"] == f"Basic {sent}"


async def test_a_cookie_is_not_sent_back(small):
    def with_cookie():
        return web.Response(text=f"data: {CHUNK}\n\n", headers={"Set-Cookie": "who=ada"})

    small.answer, model = with_cookie, small.catalog(apiBase=str(small.url("/v1").with_host("localhost"))).get("main")
    for _ in range(2):
        await ask(model)
    assert [request.headers.get("Cookie") for request in small.requests] == [None, None]


async def test_a_stream_that_stays_open_after_its_end_is_not_waited_for(small):
    small.lingers = True
    assert (await asyncio.wait_for(ask(small.catalog().get("main")), 10)).content == "one\u2028line"


async def test_a_call_cancelled_at_any_moment_leaves_no_connection(small):
    small.lingers, catalog = True, small.catalog()
    await catalog.warm_up(["main"])
    for steps in range(40):
        call = asyncio.create_task(ask(catalog.get("main")))
        for _ in range(steps):
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)
    assert small.requests
    await eventually(lambda: not small.connections())


async def test_the_address_keeps_its_query_and_a_header_can_be_replaced(small):
    params = {"extra_headers": {"AUTHORIZATION": "Token t", "X-Team": 7, "X-Gone": None}}
    await ask(small.catalog("/deploy/?api-version=1", params=params).get("main"))
    [request] = small.requests
    assert str(request.url) == "/deploy/chat/completions?api-version=1"
    assert (request.headers.getall("Authorization"), request.headers["X-Team"]) == (["Token t"], "7")
    assert "X-Gone" not in request.headers


async def test_the_organisation_and_project_come_from_dotenv(small, catalog_of):
    env = {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": small.url("/v1"), "OPENAI_ORG_ID": "o", "OPENAI_PROJECT_ID": "p"}
    await ask(catalog_of(**env).get("openai/x"))
    names = ("Authorization", "OpenAI-Organization", "OpenAI-Project")
    assert [small.requests[0].headers[name] for name in names] == ["Bearer k", "o", "p"]


@pytest.mark.parametrize(
    ("body", "words"),
    [("", "(HTTP 500)"), ("out of memory", "(out of memory)"), ('{"error": "no GPU"}', "(no GPU)")],
)
async def test_a_refusal_of_any_shape_is_quoted(small, body, words):
    small.answer = lambda: web.Response(status=500, text=body)
    assert words in str(await failure_of(ask(small.catalog().get("main"))))


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ({"choices": None, "base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}}, "auth"),
        ({"error": {"message": "This model's maximum context length is 8192 tokens"}}, "overflow"),
        ({"choices": [{"message": {"role": "assistant", "content": "The context window is full."}}]}, "unavailable"),
    ],
)
async def test_an_error_with_status_200_in_place_of_a_stream_is_recognised(small, body, kind):
    small.answer = lambda: web.json_response(body)
    assert (await failure_of(ask(small.catalog().get("main")))).kind == kind


async def test_a_recordings_params_are_form_fields(small):
    params = {"timestamp_granularities": ["word", "segment"], "chunking_strategy": {"type": "auto"}, "stream": False}
    params["extra_headers"] = {"Content-Type": "application/json"}
    await (
        small.catalog(params=params)
        .get("main", for_speech=True)
        .transcribe(Recording("a.ogg", b"sound", "audio/ogg", 1))
    )
    assert small.forms == [
        [
            ("timestamp_granularities[]", "word"),
            ("timestamp_granularities[]", "segment"),
            ("chunking_strategy[type]", "auto"),
            ("stream", "false"),
            ("model", "x"),
        ]
    ]
