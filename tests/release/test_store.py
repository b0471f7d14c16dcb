"""What the last release stored opens, whole, in today's code."""

import asyncio

import pytest

from tests.loopback.platform import eventually
from tests.process.scripts import ask, by_words, call, hold_until, steps

pytestmark = pytest.mark.long

TABLES = ("session", "entry", "inbox", "run", "task", "approval", "job", "pin", "outbox", "model_call", "access_grant")


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_store_and_a_backup_of_the_last_release_go_on(baton, model, telegram, slack, release, request, store):
    baton.database = request.getfixturevalue("postgres").new_database() if store == "postgres" else None
    telegram.enforce_rates = slack.enforce_rates = False
    owner, gus, sam = telegram.person("Olive"), telegram.person("Gus"), slack.person("Sam")
    own, guests, group = telegram.dm(owner), telegram.dm(gus), telegram.group()
    baton.configure(
        telegram,
        slack,
        owner=owner,
        channel={"allowFrom": [gus.id, sam.id]},
        defaults={"tools": {"ask": ["write"]}},
        cron=[{"id": "for-sam", "every": "1d", "text": "hello Sam", "deliver": {"channel": "slack", "chat": sam.id}}],
    )
    released = asyncio.Event()
    model.script = by_words(
        {
            "remember": steps(call("memory_write", text="The walrus code is 4417."), "Noted."),
            "remind": steps(call("cron", action="add", id="plants", every="1d", text="Water the plants"), "Set."),
            "delegate": steps(call("sessions_spawn", task="dig deep"), "NO_REPLY"),
            "dig deep": hold_until(released, "found a truffle"),
            "save it": steps(call("write", path="saved.txt", content="x"), lambda seen: seen.results[0]),
            "search": steps(call("memory_search", query="codes lighthouses"), lambda seen: seen.results[0]),
            "": "ok",
        }
    )

    def counts():
        return {table: baton.query(f'select count(*) from "{table}"')[0][0] for table in TABLES}

    baton.env["PYTHONPATH"] = str(release)
    await baton.start(telegram, slack)
    await ask(baton, telegram, group, owner, "/allow")
    await ask(baton, telegram, group, gus, "the group's first words", mention=True)
    for text in ("I keep a lighthouse", "remember this", "remind me", "/pin Answer in rhyme"):
        await ask(baton, telegram, guests, gus, text)
    await baton.cli("backup", "old.tar.gz")
    await telegram.say(guests, gus, "delegate")
    await eventually(lambda: "dig deep" in model.requests[-1].last_user)
    await telegram.say(own, owner, "save it")
    approval = await telegram.wait_for(own, "wants to call")
    await baton.settled(outbox_only=True)
    await baton.kill()
    await baton.cli("cron", "run", "for-sam")  # it waits in the outbox, addressed to a person
    stored = counts()
    assert baton.query("select version_num from alembic_version") == [("0002",)] and all(stored.values())

    del baton.env["PYTHONPATH"]
    assert len(await baton.json("sessions", "list")) == stored["session"]
    baton.disconnect()
    assert counts() == stored and list(baton.folder.glob(".baton/backups/format-0002-*.db"))
    released.set()
    await baton.start(telegram, slack)
    await slack.wait_for(slack.dm(sam), "hello Sam", 60)
    await telegram.wait_for(guests, "found a truffle", 60)
    await telegram.press(approval, owner, "Allow once")
    await telegram.wait_for(own, "Wrote 1 bytes")

    async def check_what_both_hold():
        assert await ask(baton, telegram, group, gus, "again", mention=True) == "ok"
        assert "the group's first words" in model.requests[-1].text
        found = await ask(baton, telegram, guests, gus, "search")
        assert "4417" in found and "I keep a lighthouse" in found and "Answer in rhyme" in model.requests[-1].system
        before = telegram.texts(guests).count("Water the plants")
        await baton.cli("cron", "run", "plants")
        await eventually(lambda: telegram.texts(guests).count("Water the plants") == before + 1)
        await baton.settled()

    await check_what_both_hold()
    assert await baton.stop() == 0
    await baton.cli("restore", "old.tar.gz", "--yes")
    await baton.start(telegram, slack)
    await check_what_both_hold()
    assert "truffle" not in model.requests[-1].text
