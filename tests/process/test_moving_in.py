"""An OpenClaw folder is imported and answers, through the real process."""

import asyncio
import os
import shutil

import pytest

from tests.loopback.openclaw import OpenClaw, events
from tests.process.scripts import ask, echo

pytestmark = pytest.mark.long


@pytest.mark.parametrize("newer", [False, True], ids=["files", "sqlite"])
async def test_two_agents_a_group_a_job_and_memory_move_in_and_nobody_new_gets_in(baton, model, telegram, owner, newer):
    telegram.enforce_rates = False
    ada, paired, waiting = map(telegram.person, ("Ada", "Pat", "Wes"))
    family, unlisted = telegram.group(), telegram.group()
    old = OpenClaw(baton.folder / ".openclaw", newer)
    bot = {"botToken": "${BOT}", "apiRoot": telegram.url, "allowFrom": [f"tg:{owner.id}"]}
    bot["groups"] = {family.chat: {"allowFrom": [owner.id, ada.id], "requireMention": False}}
    peers = ({"kind": "group", "id": each.chat} for each in (family, unlisted))
    server = {"baseUrl": f"{model.url}/v1", "apiKey": model.key, "models": [{"id": "fake", "contextWindow": 200_000}]}
    agents = {"entries": {"main": {}, "family": {}}} if newer else {"list": [{"id": "main"}, {"id": "family"}]}
    old.configure(
        models={"providers": {"local": server}},
        agents=agents | {"defaults": {"model": {"primary": "local/fake"}}},
        channels={"telegram": bot},
        commands={"ownerAllowFrom": [f"telegram:{owner.id}"]},
        bindings=[{"agentId": "family", "match": {"channel": "telegram", "peer": peer}} for peer in peers]
        + [{"agentId": "main", "match": {"channel": "telegram"}}] * newer,
    )
    old.write(".env", f"BOT={telegram.token}")
    for folder, soul in (("workspace", "You are dry."), ("workspace-family", "You are jolly.")):
        old.write(f"{folder}/SOUL.md", soul)
        old.write(f"{folder}/USER.md", "Olive lives in Quito.")
        old.write(f"{folder}/MEMORY.md", "- The safe's code is 4711.")
    old.pair("telegram", paired.id, waiting.id)
    old.session("agent:main:main", events("My cat is called Miso.", "Noted."))
    delivery = {"mode": "announce", "channel": "telegram", "to": family.chat}
    old.job("dinner", {"kind": "at", "at": "2020-01-01T18:00:00Z"}, agentId="family", delivery=delivery)

    if newer:
        assert "baton import openclaw" in await baton.cli("init", status=1)
        await baton.cli("import", "openclaw")
    else:
        keyboard, terminal = os.openpty()
        os.write(keyboard, b"\n")
        init = await baton.spawn("init", stdin=terminal, stdout=asyncio.subprocess.PIPE)
        assert b"Not brought" in (await asyncio.wait_for(init.communicate(), 60))[0]
        os.close(keyboard)
        os.close(terminal)
    old.close()
    shutil.rmtree(old.folder)
    assert "is valid" in await baton.cli("check")
    with open(baton.folder / "agents.yaml", "a") as file:
        file.write("web: {enabled: false}\n")
    model.script = echo
    await baton.start(telegram)
    await telegram.wait_for(family, "Do dinner.")

    async def prompt(place, person):
        before = len(model.requests)
        await ask(baton, telegram, place, person, "What do you know?", mention=place is unlisted)
        words = ("dry", "jolly", "Quito", "4711", "Miso")
        return [word for seen in model.requests[before:] for word in words if word in repr(seen.messages) + seen.system]

    assert await prompt(telegram.dm(owner), owner) == ["dry", "Quito", "4711", "Miso"]
    assert await prompt(telegram.dm(paired), paired) == ["dry"]
    assert await prompt(family, ada) == ["jolly"]
    for place, person in [
        (family, paired),
        (unlisted, owner),
        (telegram.dm(ada), ada),
        (telegram.dm(waiting), waiting),
    ]:
        assert await prompt(place, person) == []
