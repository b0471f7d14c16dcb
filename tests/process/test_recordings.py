"""Recorded responses of real providers, served to the real process: what is said, run, asked again and billed."""

import asyncio
import base64
import json
import time
from collections import defaultdict

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.agent.models.test_recordings import AWS, alias_of
from tests.loopback.process import free_port

pytestmark = pytest.mark.long

NOT_ASKED_AGAIN = {"no_credit": "out of credit", "bad_key": "refused the key"}
UNPRICED = {"gemma-7b-it", "llama-3.3-70b-versatile", "meta-llama/llama-3.1-8b-instruct"}
"""Neither their providers nor the table give a price."""


class Replay:
    """Serves each recording once, after a first turn that a compaction can work on. The rest are plain answers."""

    def __init__(self, recordings):
        self.recordings = {each["id"]: each for each in recordings}
        plain = [each for each in recordings if each["expect"].get("text") and each["expect"].get("end")]
        plain = [each for each in plain if not (each["expect"].get("calls") or each["expect"].get("cut"))]
        self.plain = {each["protocol"]: each for each in sorted(plain, key=lambda each: -len(json.dumps(each)))}
        self.times, self.bodies = defaultdict(list), defaultdict(list)

    async def serve(self, request):
        recording = self.recordings[name := request.match_info["id"]]
        self.bodies[name].append(await request.read())
        self.times[name].append(time.monotonic())
        if len(self.times[name]) != 2:
            recording = self.plain[recording["protocol"]]
        body = base64.b64decode(recording["bodyBase64"]) if "bodyBase64" in recording else recording["body"].encode()
        return web.Response(status=recording["status"], headers=recording["headers"], body=body)


def check(baton, replay, name, said):
    expect, times = replay.recordings[name]["expect"], replay.times[name][1:]
    plain = replay.plain[replay.recordings[name]["protocol"]]["expect"]["text"].strip()
    stored = "select entry from entry where session_id in (select session_id from model_call where agent_id = ?)"
    entries = [json.loads(entry) for (entry,) in baton.query(f"{stored} and kind != 'header' order by id", name)]
    # A compaction is stored as a list of fragments.
    assert any(isinstance(entry, list) for entry in entries) == (expect.get("error") == "overflow")
    if expect.get("error") in NOT_ASKED_AGAIN:
        assert len(times) == 1 and NOT_ASKED_AGAIN[expect["error"]] in said["error"]["message"]
    elif expect.get("error") == "refused":
        assert len(set(replay.bodies[name])) == len(replay.bodies[name]) and (len(times) > 1 or said["error"])
    elif expect.get("error") != "failed":
        text = said["choices"][0]["message"]["content"]
        if "error" in expect:
            assert text == plain and times[1] - times[0] >= expect.get("after", 0)
        elif expect.get("calls"):
            answered = [entry["name"] for entry in entries if entry["kind"] == "result"]
            assert sorted(answered) == sorted(call["name"] for call in expect["calls"]) and text.endswith(plain)
        elif expect.get("cut"):
            assert "cut" in text
        else:
            assert (text, len(times)) == (expect["text"].strip(), 1)
    if "tokens" in expect:
        columns = "input_tokens, cached_tokens, cache_write_tokens, output_tokens, cost"
        *counts, cost = baton.query(f"select {columns} from model_call where agent_id = ? order by id", name)[1]
        assert counts == [expect["tokens"][kind] for kind in ("input", "cached", "cacheWrite", "output")]
        assert cost is not None or replay.recordings[name]["model"] in UNPRICED
        assert "cost" not in expect or cost == pytest.approx(expect["cost"])


async def test_every_recording_comes_out_right(baton, shared_data):
    lines = [line for path in (shared_data / "recordings").glob("*.jsonl") for line in path.read_bytes().splitlines()]
    lines = [line.replace(b'"provider": "mantle"', b'"provider": "bedrock_mantle"') for line in lines]
    replay, app = Replay(list(map(json.loads, lines))), web.Application()
    app.router.add_post("/{id}/{path:.*}", replay.serve)
    async with TestServer(app) as server, aiohttp.ClientSession() as http:
        baton.configure(
            models={name: alias_of(each, str(server.make_url(f"/{name}"))) for name, each in replay.recordings.items()},
            agents=[{"id": name, "model": name} for name in replay.recordings],
            web={"port": free_port()},
        )
        baton.env |= AWS
        http.headers["Authorization"] = f"Bearer {(await baton.cli('token', 'create', '--scope', 'api')).split()[0]}"
        await baton.start()
        url, turns = await baton.url("/v1/chat/completions"), asyncio.Semaphore(8)

        async def converse(name):
            async with turns:
                for text in ("The keeper pointed at the hill. " * 100, "Go on."):
                    body = {"model": name, "user": "olive", "messages": [{"role": "user", "content": text}]}
                    async with http.post(url, json=body) as response:
                        said = await response.json()
            return name, said

        wrong = {}
        for name, said in await asyncio.gather(*map(converse, replay.recordings)):
            try:
                check(baton, replay, name, said)
            except (AssertionError, LookupError) as error:
                wrong[name] = f"{str(error)[:200]}: {str(said)[-300:]}"
    assert not wrong, json.dumps(wrong, indent=1)
