"""Recorded responses of real providers, served to the real clients."""

import base64
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from gateway.agent.models.entries import ToolSchema
from gateway.agent.models.profiles import profile_of
from gateway.agent.models.protocol import ModelError
from tests.agent.models.asking import ask

AWS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_REGION_NAME": "us-east-1"}
ERRORS = {
    "overflow": ({"overflow"}, ""),
    "retry": ({"rate_limit", "unavailable"}, ""),
    "bad_call": ({"bad_call"}, ""),
    "no_credit": ({"auth"}, "out of credit"),
    "bad_key": ({"auth"}, "refused the key"),
    "refused": ({"rejected"}, ""),
    "failed": ({"rejected", "unavailable"}, ""),
}


def alias_of(recording, url):
    provider, protocol = recording["provider"], recording["protocol"]
    alias = {"model": f"{provider}/{recording['model']}", "apiBase": url, "apiKey": "a-key"}
    is_told = protocol in ("gemini", "converse") or profile_of(provider, "", "alias", None).api == protocol
    return alias if is_told else alias | {"api": protocol}


def outcome_of(reply, expect):
    usage = reply.usage
    tokens = [usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens, usage.output_tokens]
    found = {
        "text": reply.content,
        "calls": [{"name": call.name, "arguments": json.loads(call.arguments)} for call in reply.calls],
        "tokens": dict(zip(("input", "cached", "cacheWrite", "output"), tokens, strict=True)),
        "cost": pytest.approx(usage.cost),
    }
    return {name: found[name] for name in expect if name in found} | ({"cut": True} if reply.cut else {})


async def wrong_ones(recordings, catalog_of):
    async def serve(request):
        bodies.append(await request.read())
        body = base64.b64decode(recording["bodyBase64"]) if "bodyBase64" in recording else recording["body"].encode()
        return web.Response(status=recording["status"], headers=recording["headers"], body=body)

    app, wrong = web.Application(), {}
    app.router.add_post("/{path:.*}", serve)
    async with TestServer(app) as server:
        catalog = catalog_of({each["id"]: alias_of(each, str(server.make_url(""))) for each in recordings}, **AWS)
        for recording in recordings:
            expect, bodies = {name: value for name, value in recording["expect"].items() if name != "end"}, []
            names = {call["name"] for call in expect.get("calls", ())} or {"read"}
            tools = [ToolSchema(name=name, description="A tool.", parameters={"type": "object"}) for name in names]
            try:
                found = outcome_of(await ask(catalog.get(recording["id"]), tools=tools), expect)
            except ModelError as error:
                kinds, words = ERRORS.get(expect.get("error"), ((), ""))
                is_right = (
                    error.kind in kinds and words in str(error) and (error.retry_after or 0) >= expect.get("after", 0)
                )
                found = expect if is_right else f"{error.kind}: {error}"
            if found != expect or len(bodies) != 1:
                wrong[recording["id"]] = (found, expect, len(bodies))
    return wrong


@pytest.mark.parametrize(
    "protocol",
    ["chat", "responses", "messages", *(pytest.param(name, marks=pytest.mark.long) for name in ("gemini", "converse"))],
)
async def test_every_recording_comes_out_right(shared_data, catalog_of, protocol):
    lines = [line for path in (shared_data / "recordings").glob("*.jsonl") for line in path.read_bytes().splitlines()]
    recordings = [each for each in map(json.loads, lines) if each["protocol"] == protocol]
    assert recordings
    assert await wrong_ones(recordings, catalog_of) == {}
