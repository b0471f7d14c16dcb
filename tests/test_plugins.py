import asyncio
import json
import re
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.loopback.platform import eventually
from tests.plugins import install, run_example
from tests.process.scripts import OPEN, ask, call, steps

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
BROKEN = """
[baton.tools]
missing = no_such_module:tool
not_a_tool = json:dumps
read = example_tool:count_words
Bad.Name = example_tool:count_words
[baton.channels]
hollow = builtins:slice
"""


async def test_the_docs_plugins_work_beside_broken_ones_and_the_log_is_json(baton, model, tmp_path):
    (broken := tmp_path / "site" / "broken-1.dist-info").mkdir(parents=True)
    (broken / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text(BROKEN)
    baton.env["BATON_LOG_FORMAT"] = "json"

    def with_broken_ones(settings):
        other = "[bob]\n  other: {type: hollow, token: another-token}\n"
        return settings.replace("[bob]\n", other).replace("[read,", "[read, missing,")

    shown = await run_example(baton, model, PAGE, with_broken_ones)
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
    baton.env["PYTHONPATH"] = str(install(tmp_path, PAGE))
    model.script = steps(call("count_words", text="one two three"), lambda seen: seen.results[0])
    await baton.start(telegram)
    answers = [await ask(baton, telegram, telegram.dm(person), person, "count") for person in (owner, bea, gus)]
    assert answers[:2] == ["3 words"] * 2 and "Refused" in answers[2]
    assert "count_words" not in model.requests[-1].tools


@pytest.mark.long
async def test_the_docs_platform_answers_an_owner_with_its_own_shape_of_id(baton, model):
    ada, shown, done = "@ada:example.org", [], asyncio.Event()
    site = install(baton.folder, PAGE.replace("example_channel:Relay", "example_platform:RelayPlatform"))
    (site / "example_platform.py").write_text(re.findall(r"(?s)```python\n(.*?)```", PAGE)[-1])
    baton.env["PYTHONPATH"] = str(site)

    async def messages(request):
        if "after" in request.query:
            await done.wait()
        return web.json_response([{"id": "1", "user": ada, "text": "/whoami"}])

    async def put(request):
        shown.append(await request.json())
        return web.Response()

    relay = web.Application()
    relay.add_routes([web.get("/messages", messages), web.put("/messages/{key}", put)])
    async with TestServer(relay) as server:
        channel = {"token": "the-relay-token", "apiUrl": str(server.make_url(""))}
        baton.configure(owner=[f"relay:{ada}"], channels={"relay": channel})
        await baton.start()
        await eventually(lambda: shown, 60, lambda: baton.log)
        await baton.kill()
        done.set()
    assert shown[0]["user"] == ada and "owner" in shown[0]["text"]
