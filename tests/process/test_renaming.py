"""A channel gets another name in agents.yaml, and keeps its token."""

import asyncio

import pytest

from tests.loopback.platform import eventually
from tests.loopback.process import LONG_AGO
from tests.loopback.telegram import Telegram
from tests.process.scripts import OPEN, ask, by_words, call, echo, hold_until, steps

pytestmark = pytest.mark.long

SCRIPT = {
    "remind": steps(call("cron", action="add", at="2h", text="Water the plants"), "I will."),
    "note": steps(call("write", path="memory/MEMORY.md", content="- likes plums"), "Noted."),
    "": echo,
}


def name(baton, **bots):
    baton.settings["channels"] = {name: bot.settings() | OPEN | {"streaming": False} for name, bot in bots.items()}
    baton.save()


async def leave_a_reply_waiting(baton, bot, person):
    bot.fail_sends_with = 503
    await bot.say(bot.dm(person), person, "still there?")
    waits = "select 1 from outbox where state = 'pending' and attempts > 0 and chat = ?"
    await eventually(lambda: baton.query(waits, bot.dm(person).chat))


@pytest.mark.parametrize("is_recorded", [True, False], ids=["recorded", "as the last release left it"])
async def test_replies_reminders_and_memory_follow_a_bot_across_a_restart(baton, model, platforms, is_recorded):
    model.script = by_words(SCRIPT)
    people = {bot: bot.person("Pat") for bot in platforms}
    baton.configure(owner=[], admins=[f"{bot.name}:{person.id}" for bot, person in people.items()])
    name(baton, **{bot.name: bot for bot in platforms})
    baton.set_clock(0)
    await baton.start(*platforms)
    for bot, person in people.items():
        assert await ask(baton, bot, bot.dm(person), person, "remind me") == "I will."
        assert await ask(baton, bot, bot.dm(person), person, "note this") == "Noted."
    for bot, person in people.items():
        await leave_a_reply_waiting(baton, bot, person)
    await baton.stop()
    if not is_recorded:
        baton.query("delete from bot")

    name(baton, **{f"family-{bot.name}": bot for bot in platforms})
    for bot in platforms:
        bot.fail_sends_with = None
    baton.set_clock(3 * 3600)
    await baton.start()
    for bot, person in people.items():
        await bot.wait_for(bot.dm(person), "Water the plants", 60)
    for bot, person in people.items():
        await eventually(lambda: bot.connected)  # noqa: B023
        assert await ask(baton, bot, bot.dm(person), person, "hello") == "echo: hello"
        assert "likes plums" in model.requests[-1].system and "remind me" in model.requests[-1].text
        shown = [text.split("\n")[0] for text in bot.texts()]
        assert shown == ["I will.", "Noted.", "echo: still there?", "Water the plants", "echo: hello"]


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_names_change_while_it_runs_and_no_bot_gets_anothers_people(baton, model, telegram, store, request):
    baton.database = request.getfixturevalue("postgres").new_database() if store == "postgres" else None
    go_on = asyncio.Event()
    model.script = by_words({"slowly": hold_until(go_on, "At last.")} | SCRIPT)
    async with Telegram() as second, Telegram() as third:
        pat = telegram.person("Pat")
        baton.configure(owner=["telegram:1"])
        name(baton, home=telegram, work=second)
        await baton.start(telegram, second)
        await ask(baton, telegram, telegram.dm(pat), pat, "note this")
        baton.query("insert into access_grant values (?, 'home', 'person', 'Pat', ?)", pat.id, LONG_AGO)
        await leave_a_reply_waiting(baton, telegram, pat)
        await telegram.say(telegram.dm(pat), pat, "slowly")
        await eventually(lambda: model.open_requests)

        async def reload(**bots):
            before = baton.log.count("Applied the new settings")
            name(baton, **bots)
            await eventually(lambda: baton.log.count("Applied the new settings") > before, what=lambda: baton.log)
            return baton.query("select scope from access_grant")

        assert await reload(work=telegram, home=second) == [("work",)]
        telegram.fail_sends_with = None
        go_on.set()
        await baton.settled()
        assert telegram.texts() == ["Noted.", "echo: still there?", "At last."]
        await ask(baton, second, second.dm(pat), pat, "hello")
        assert "plums" not in model.requests[-1].text

        # The first bot is taken out, the second takes its name, and a new one the second's.
        assert await reload(work=second, home=third) not in ([("work",)], [("home",)])
        for bot, earlier in ((second, 1), (third, 0)):
            await ask(baton, bot, bot.dm(pat), pat, "again")
            assert "plums" not in model.requests[-1].text and model.requests[-1].text.count("echo: hello") == earlier
        assert await reload(back=telegram) == [("back",)]
        await ask(baton, telegram, telegram.dm(pat), pat, "and now")
        assert "likes plums" in model.requests[-1].system


async def test_another_bot_under_a_new_name_inherits_nothing_where_no_bot_was_recorded(baton, model, platforms):
    baton.configure(owner=["telegram:1"])
    name(baton, **{bot.name: bot for bot in platforms})
    await baton.start(*platforms)
    for bot in platforms:
        await ask(baton, bot, bot.dm(pat := bot.person("Pat")), pat, "hello")
    await baton.stop()
    baton.query("delete from bot")
    async with Telegram() as one, type(platforms[1])() as two, type(platforms[2])() as three:
        name(baton, one=one, two=two, three=three)
        await baton.start(one, two, three)
        assert sorted(baton.query("select distinct channel from inbox")) == [("discord",), ("slack",), ("telegram",)]
        await baton.stop()


async def test_a_reminder_that_fell_due_while_its_bot_had_no_name_arrives(baton, model, telegram, owner):
    model.script = by_words(SCRIPT)
    baton.configure(telegram, owner=owner)
    baton.set_clock(0)
    await baton.start(telegram)
    await ask(baton, telegram, dm := telegram.dm(owner), owner, "remind me")
    name(baton)
    await eventually(lambda: "Applied the new settings" in baton.log)
    baton.set_clock(3 * 3600)
    await eventually(lambda: baton.query("select 1 from firing"))
    name(baton, family=telegram)
    await telegram.wait_for(dm, "Water the plants")
