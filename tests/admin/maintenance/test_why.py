import asyncio
import json

from tests.loopback.model import Fail
from tests.loopback.platform import eventually
from tests.process.scripts import ask, by_words, call, echo, is_child, never, steps


async def test_each_fate_is_explained_and_no_refused_text_is_kept(
    gateway, model, telegram, owner, cli, holders, as_running
):
    telegram.enforce_rates = False
    opened, closed, ada, eve = telegram.group(), telegram.group(), telegram.person("Ada"), telegram.person("Eve")
    channel = {"groups": [opened.chat], "blockFrom": [eve.id]}
    gateway.configure(telegram, owner=owner, channel=channel, defaults={"tools": {"ask": ["write"]}})
    spawning = steps(call("sessions_spawn", task="dig"), "NO_REPLY")
    scripts = {"hush": "NO_REPLY", "break": Fail(400, message="no such model"), "hang": never, "spawn": spawning}
    turn = by_words(scripts | {"save": call("write", path="a", content="x"), "": echo})
    model.script = lambda seen: never(seen) if is_child(seen) else turn(seen)
    await gateway.start(telegram)

    async def why(*arguments):
        return json.loads(await cli("why", "--json", *arguments))

    async def becomes(status, *arguments):
        for _ in range(200):
            if (rows := await why("--limit", 1, *arguments)) and rows[0]["status"] == status:
                return f"{rows[0]['reason']} {rows[0]['advice']}"
            await asyncio.sleep(0.1)
        raise AssertionError(rows)

    assert "No such message" in await cli("why")
    await ask(gateway, telegram, telegram.dm(eve), eve, "zebrablocked")
    await ask(gateway, telegram, closed, ada, "zebraclosed", mention=True)
    await ask(gateway, telegram, opened, ada, "just talk")
    await ask(gateway, telegram, telegram.dm(ada), ada, "let me in")
    assert holders("zebra") == []
    assert holders("just talk")
    assert "blockFrom" in await becomes("refused", "--user", eve.id)
    assert "groupPolicy" in await becomes("refused", f"telegram:{closed.chat}")
    assert "requireMention" in await becomes("not addressed", "--channel", "telegram", "--chat", opened.chat)
    [(code,)] = gateway.query("select code from pairing")
    assert f"baton pair {code}" in await becomes("waiting for pairing", f"telegram:{ada.id}")

    dm, key = telegram.dm(owner), "agent:main:main"
    for text in ("hush", "break", "/new"):
        await ask(gateway, telegram, dm, owner, text)
    rows = await why(key)
    assert [row["status"] for row in rows] == ["silent", "failed", "command"]
    assert "no such model" in rows[1]["reason"]
    await telegram.say(dm, owner, "save")
    assert "/approve" in await becomes("waiting for approval", key)
    await gateway.ask("/stop")
    await becomes("stopped", key)
    await telegram.say(dm, owner, "spawn")
    await becomes("waiting for children", key)
    await gateway.ask("/stop")

    telegram.fail_sends_with = 502
    await telegram.say(dm, owner, "hello")
    await eventually(lambda: gateway.query("select 1 from outbox where error is not null"))
    assert "baton outbox retry" in await becomes("stuck in the outbox", key)
    telegram.fail_sends_with = None
    telegram.blocked.add(dm.chat)
    assert "blocked" in await becomes("given up", key)
    telegram.blocked.clear()
    await cli("outbox", "retry")
    await becomes("answered", key)

    bob = telegram.person("Bob")
    await telegram.say(opened, ada, "hang", mention=True)
    await becomes("running", "--user", f"telegram:{ada.id}")
    for _ in range(21):
        await telegram.say(opened, bob, "me too", mention=True)
    await becomes("rate-limited", "--user", bob.id)
    assert "behind run" in (await why("--user", bob.id))[0]["reason"]
    as_running()
    if gateway.database:
        await gateway.kill()
    assert "queued: the gateway is not running\n  Start it with `baton run`." in await cli("why", "--user", bob.id)
