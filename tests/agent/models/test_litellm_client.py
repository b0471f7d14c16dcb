"""Providers that keep their own protocols, through the real litellm."""

import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.agent.models.asking import HELLO, ask, failure_of, results

pytestmark = pytest.mark.long


@pytest.fixture
async def provider(catalog_of):
    state = SimpleNamespace(asked=[], answer="", status=200)

    async def handle(request):
        state.asked.append((request.path, await request.json()))
        return web.Response(text=state.answer, status=state.status)

    app = web.Application()
    app.router.add_post("/{path:.*}", handle)
    async with TestServer(app) as server:
        alias = {"apiBase": str(server.make_url("")), "apiKey": "a-key"}
        state.model = lambda name, **settings: catalog_of({"main": alias | {"model": name} | settings}).get("main")
        yield state


def gemini_says(reason, *parts):
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason}
    return f"data: {json.dumps({'candidates': [candidate], 'usageMetadata': {'promptTokenCount': 9}})}\n\n"


@pytest.mark.parametrize(
    ("name", "settings", "window"),
    [
        ("ollama_chat/qwen3", {"contextWindow": 9000}, 9000),
        ("ollama_chat/qwen3", {"params": {"num_ctx": 5000}}, 5000),
        ("ollama/gemma4", {}, 32_768),
    ],
)
async def test_ollama_is_told_the_window_that_baton_keeps_to(provider, name, settings, window):
    lines = [
        {"model": "qwen3", "response": text, "message": {"role": "assistant", "content": text}, "done": not text}
        for text in ("Hi", "")
    ]
    provider.answer = "".join(json.dumps(line | {"done_reason": "stop"}) + "\n" for line in lines)
    model = provider.model(name, **settings)
    assert (await ask(model, thinking="off", tools=())).content == "Hi"
    [(_, body)] = provider.asked
    assert (body["options"]["num_ctx"], model.facts.context_window, body["think"]) == (window, window, False)


async def test_geminis_signature_goes_back_to_it(provider):
    provider.answer = gemini_says(
        "STOP", {"functionCall": {"name": "read", "args": {}}, "thoughtSignature": "c2VhbA=="}
    )
    model = provider.model("gemini/gemini-3-flash-preview")
    reply = await ask(model)
    await ask(model, HELLO, reply, *results(reply), thinking="high")
    body = provider.asked[-1][1]
    assert body["contents"][1]["parts"][0]["thoughtSignature"] == "c2VhbA=="
    assert body["generationConfig"]["thinkingConfig"]["thinkingLevel"] == "high"


@pytest.mark.parametrize(
    ("reason", "cut"), [("STOP", None), ("MAX_TOKENS", "limit"), ("SAFETY", "filter"), ("NEW", "abort")]
)
async def test_only_a_finished_answer_is_whole(provider, reason, cut):
    provider.answer = gemini_says(reason, {"text": "Some"})
    assert (await ask(provider.model("gemini/gemini-flash-latest"))).cut == cut


async def test_the_delay_in_geminis_body_is_read(provider):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"}]
    error = {"code": 429, "message": "You exceeded your current quota.", "status": "RESOURCE_EXHAUSTED"}
    provider.status, provider.answer = 429, json.dumps({"error": error | {"details": details}})
    failure = await failure_of(ask(provider.model("gemini/gemini-flash-latest")))
    assert (failure.kind, failure.retry_after) == ("rate_limit", 37)
