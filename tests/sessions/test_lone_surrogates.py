"""Half a surrogate pair is repaired at each place where text comes in. Further in, it would fail a write."""

import os

import aiohttp
import pytest

from gateway.config import load_config
from tests.loopback.model import Fail
from tests.loopback.process import free_port
from tests.process.scripts import OPEN, ask, by_words, call, steps

HALF, MARK = "\ud83d", "\ufffd"
ODD_NAME = os.fsdecode(b"caf\xe9")


async def test_from_a_channel(gateway, model, slack):
    ada = slack.person(f"Ada{HALF}")
    gateway.configure(slack, channel=OPEN)
    model.script = lambda seen: "ok"
    await gateway.start(slack)
    assert await ask(gateway, slack, slack.dm(ada), ada, f"a{HALF}b") == "ok"
    assert f"a{MARK}b" in model.requests[-1].last_user


async def test_from_a_model(gateway, model):
    gateway.configure()
    model.script = by_words({"fail": Fail(400, f"bad{HALF}"), "": f"a{HALF}b"})
    await gateway.start()
    assert await gateway.ask("hello") == await gateway.ask("again") == f"a{MARK}b"
    assert "refused the request" in await gateway.ask("fail")


async def test_from_a_webhook(gateway, model):
    gateway.configure(hooks=[{"id": "ci", "secret": "a-hook-secret", "message": "Look."}], web={"port": free_port()})
    await gateway.start()
    async with aiohttp.ClientSession(headers={"Authorization": "Bearer a-hook-secret"}) as http:
        response = await http.post(await gateway.url("/hooks/ci"), json={HALF: [f"a{HALF}b"]})
    await gateway.settled()
    assert response.status == 202 and f'{{"{MARK}":["a{MARK}b"]}}' in model.requests[-1].last_user


async def test_from_the_command_line_and_an_import(gateway):
    gateway.configure()
    (chat := gateway.folder / "chat.json").write_text('{"role": "user", "content": "walrus \\ud83d"}')
    await gateway.cli("sessions", "import", "agent:main:main", str(chat))
    assert f"walrus {MARK}" in await gateway.cli("sessions", "search", "agent:main:main", f"walrus {ODD_NAME}")
    await gateway.cli("cron", "add", "tea", "--every", "1d", "--text", ODD_NAME)
    assert f"caf{MARK}" in gateway.query("select written from job")[0][0]


def test_from_the_config_and_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("PLACE", ODD_NAME)
    (path := tmp_path / "agents.yaml").write_text('agents: {defaults: {instructions: "\\ud83d ${PLACE}"}}')
    assert load_config(path).default_agent.instructions == f"{MARK} caf{MARK}"


async def test_from_file_names_and_tool_results(gateway, model):
    gateway.configure()
    listing = steps(call("list", path="memory"), call("memory_search", query="walrus"), lambda seen: str(seen.results))
    model.script = by_words({"note": steps(call("memory_write", text="Tea at nine."), "Noted."), "": listing})
    await gateway.start()
    await gateway.ask("note this")
    [folder] = gateway.config.state_dir.rglob("memory")
    try:
        (folder / f"{ODD_NAME}.md").write_text("The walrus sleeps.")
        (chat := gateway.folder / ODD_NAME).write_text('{"role": "user", "content": "hello"}')
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    assert (await gateway.ask("look")).count(f"caf{MARK}.md") == 2
    assert f"caf{MARK}.md" in await gateway.ask("/memory")
    await gateway.cli("sessions", "import", "agent:main:telegram:direct:7", str(chat))
