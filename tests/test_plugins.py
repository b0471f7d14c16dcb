import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, call, steps

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
PROJECT, SETTINGS, TOOL, CHANNEL = re.findall(r"(?s)```\w+\n(.*?)```", PAGE)
BROKEN = """
[baton.tools]
missing = no_such_module:tool
not_a_tool = json:dumps
read = example_tool:count_words
Bad.Name = example_tool:count_words
[baton.channels]
hollow = builtins:slice
"""


def install(folder, broken=True):
    (source := folder / "source").mkdir()
    for name, text in {"pyproject.toml": PROJECT, "example_tool.py": TOOL, "example_channel.py": CHANNEL}.items():
        (source / name).write_text(text)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--no-deps"]
    subprocess.run([*pip, "--target", folder / "site", source], check=True)
    if broken:
        (metadata := folder / "site" / "broken-1.dist-info").mkdir()
        (metadata / "METADATA").write_text("Name: broken\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(BROKEN)
    return folder / "site"


async def test_the_docs_plugins_work_beside_broken_ones_and_the_log_is_json(baton, model, tmp_path):
    people, shown, done = ("eve", "bob", "ada"), {}, asyncio.Event()

    async def messages(request):
        assert request.headers["Authorization"] == "Bearer the-relay-token"
        if "after" in request.query:
            await done.wait()
        return web.json_response([{"id": user, "user": user, "text": "count"} for user in people])

    async def put(request):
        message = await request.json()
        shown[message["user"]] = message["text"]
        return web.Response()

    relay = web.Application()
    relay.add_routes([web.get("/messages", messages), web.put("/messages/{key}", put)])
    model.script = steps(call("count_words", text="one two three"), lambda seen: seen.results[0])
    more = "    allowFrom: [bob]\n  other: {type: hollow, token: another-token}\n"
    settings = SETTINGS.replace("allowlist\n", f"allowlist\n{more}").replace("[read,", "[read, missing,")
    settings += f"  defaults: {{model: fake}}\nmodels: {{fake: {json.dumps(model.settings())}}}\nweb: {{enabled: no}}\n"
    (tmp_path / "agents.yaml").write_text(settings)
    baton.env |= {"PYTHONPATH": str(install(tmp_path)), "BATON_LOG_FORMAT": "json", "RELAY_TOKEN": "the-relay-token"}
    async with TestServer(relay) as server:
        baton.env["RELAY_URL"] = str(server.make_url(""))
        await baton.start()
        await eventually(lambda: len(shown) == 2, 60, lambda: baton.log)
        await baton.settled()
        await baton.kill()
        done.set()
    assert shown.keys() == {"ada", "bob"} and shown["ada"] == "3 words" and "ownerOnly" in shown["bob"]

    lines = [json.loads(line) for line in baton.log.splitlines()]
    errors = [line["message"] + line.get("exception", "") for line in lines if line["level"] == "error"]
    for words in ("no_such_module", "not a function under @tool", "name is taken", "Bad.Name", "is not a Channel"):
        assert sum(words in error for error in errors) == 1
    logged = {(line["run_id"], line["session_key"], line["session_id"]) for line in lines if "run_id" in line}
    assert logged == set(baton.query("select id, session_key, session_id from run"))
    (tmp_path / "baton.log").unlink()  # the fixture takes any traceback for a crash


@pytest.mark.long
async def test_a_plugins_tool_is_the_owners_unless_it_is_named(baton, model, telegram, owner, tmp_path):
    gus, bea = telegram.person("Gus"), telegram.person("Bea")
    agents = [{"id": "main", "tools": {"allow": ["*", "count*"]}}, {"id": "open", "tools": {"allow": ["count_words"]}}]
    bindings = [{"agentId": "open", "match": {"peer": {"id": bea.id}}}]
    baton.configure(telegram, owner=owner, channel=OPEN, agents=agents, bindings=bindings)
    baton.env["PYTHONPATH"] = str(install(tmp_path, broken=False))
    model.script = steps(call("count_words", text="one two three"), lambda seen: seen.results[0])
    await baton.start(telegram)
    answers = [await ask(baton, telegram, telegram.dm(person), person, "count") for person in (owner, bea, gus)]
    assert answers[:2] == ["3 words"] * 2 and "Refused" in answers[2]
    assert "count_words" not in model.requests[-1].tools
