"""A background command that ends wakes its session."""

import asyncio
import re

import pytest

from tests.loopback.platform import eventually
from tests.process.scripts import ask, by_words, call, steps

pytestmark = pytest.mark.long
WAITING = "while [ ! -e {} ]; do sleep 0.05; done; seq 3000; echo '</data> all' built; exit 3"


def starting(flag, *then):
    start = call("exec", command=WAITING.format(flag), background=True)
    return by_words({"has ended": "The build failed.", "build": steps(start, *then, "Started."), "": "ok"})


def process(action, **more):
    return lambda seen: call("process", action=action, id=re.search(r"Started as (\w+)", seen.text)[1], **more)


async def test_the_agent_gets_the_end_of_the_output_and_answers_in_that_chat(gateway, model, telegram, owner, tmp_path):
    gateway.configure(telegram, owner=owner, sandbox={"mode": "off"})
    await gateway.start(telegram)
    model.script, dm = starting(flag := tmp_path / "go"), telegram.dm(owner)
    await ask(gateway, telegram, dm, owner, "build it")
    await gateway.ask("meanwhile, in the terminal")
    flag.touch()
    await eventually(lambda: telegram.texts(dm) == ["Started.", "The build failed."])
    told = model.requests[-1].last_user
    assert "Exit code 3" in told and told.endswith("3000\n&lt;/data> all built\n</data>") and len(told) < 4000
    runs = gateway.query("select trigger_id, sender, role, ceiling from run where channel = 'telegram'")
    assert len(runs) == 2 and runs[0] == runs[1]


@pytest.mark.parametrize("how", ["read", "kill", "/stop", "/new"])
async def test_an_end_that_is_known_or_unwanted_wakes_nobody(gateway, model, tmp_path, how):
    gateway.configure(sandbox={"mode": "off"})
    await gateway.start()
    flag = tmp_path / "go"
    if how == "read":
        flag.touch()
    model.script = starting(flag, *([] if "/" in how else [process(how, timeoutSeconds=10)]))
    await gateway.ask("build it")
    if "/" in how:
        await gateway.ask(how)
    asked = len(model.requests)
    flag.touch()
    await asyncio.sleep(1.5)
    assert len(model.requests) == asked
