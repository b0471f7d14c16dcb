"""A week of one person's use, through the real process."""

import asyncio
import time

import pytest

from tests.loopback.model import recording
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_kind, by_words, call, next_reply, requests_of, steps, words

DAY = 24 * 3600
VEGETARIAN, BERLIN, LISBON = "Olive is vegetarian.", "Olive lives in Berlin.", "Olive lives in Lisbon."
LOCKER = "Olive's locker code is QX4417."


def does(tool, **arguments):
    """Make one call, and say whether it worked."""
    return steps(call(tool, **arguments), lambda seen: f"Result: {seen.results[-1][:8]}")


@pytest.mark.long
@pytest.mark.timeout(300)
async def test_a_week(baton, model, telegram, owner):
    family, dm, mum = telegram.group(), telegram.dm(owner), telegram.person("Mum")
    server = {"apiBase": f"{model.url}/v1", "apiKey": model.key}
    baton.configure(
        telegram,
        owner=owner,
        channel=OPEN,
        defaults={"compaction": {"smartZoneTokens": 6000}},
        models={"ears": server | {"model": "openai/whisper-1"}, "mouth": server | {"model": "openai/tts-1"}},
        tools={"transcription": {"model": "ears"}, "speech": {"model": "mouth"}},
    )
    turns = {
        "I am vegetarian": does("memory_write", text=VEGETARIAN),
        "Remember that I live in Berlin": does("memory_write", text=BERLIN),
        "Keep this": does("memory_write", text=LOCKER),
        "Remind me": does("cron", action="add", at="20h", text="Buy bread"),
        "I have moved": does("memory_write", text=LISBON, replaces="Berlin"),
        "From now on": does("write", path="SOUL.md", content="Answer in German.\n"),
        "Tell the family": does("message", to=f"telegram:{family.chat}", text="Dinner is at eight on Sunday"),
        "I eat meat again": does("memory_write", text="", replaces="vegetarian"),
        "": "ok",
    }
    model.script = by_kind(turn=by_words(turns), flush=call("memory_write", text="Olive is planning a garden."))
    baton.set_clock(ahead := 0)
    await baton.start(telegram)

    async def days_pass(days):
        nonlocal ahead
        baton.set_clock(ahead := ahead + days * DAY)
        await asyncio.sleep(0.5)  # the process follows a moment later, which would expire an approval asked meanwhile

    async def says(text, **how):
        return await ask(baton, telegram, dm, owner, text, at=time.time() + ahead, **how)

    async def request_for(text):
        await says(text)
        return requests_of(model, "turn")[-1]

    # Monday: facts are told, and are in view after /new, whatever the words.
    for text in ("I am vegetarian", "Remember that I live in Berlin", "Keep this: my locker code is QX4417"):
        assert await says(text) == "Result: Saved in"
    await says("/new")
    seen = await request_for("Suggest a dinner")
    assert len(seen.messages) == 1 and all(fact in seen.system for fact in (VEGETARIAN, BERLIN, LOCKER))

    # Tuesday: a spoken reminder is an instruction, gets a spoken answer, and comes after a crash.
    await days_pass(1)
    await says("", attach=("voice.ogg", recording("Remind me about the bread tomorrow")))
    assert "<data" not in requests_of(model, "turn")[-1].last_user.partition("voice note")[2]
    await eventually(lambda: [each.file[0] for each in telegram.messages(dm) if each.file] == ["answer.ogg"])
    await baton.settled()
    await baton.kill()
    await baton.start(telegram)
    await days_pass(1)
    await telegram.wait_for(dm, "Buy bread")

    # Wednesday: a fact changes, and a long talk is compacted.
    assert await says("I have moved to Lisbon") == "Result: Replaced"
    for number in range(5):
        await says(f"Garden plan {number}: {words(900, f'p{number}x')}"[:3500])
    seen = await request_for("Which city do I live in?")
    assert "THE SUMMARY" in seen.text and LISBON in seen.system and VEGETARIAN in seen.system
    assert "Berlin" not in seen.system + seen.last_user
    assert "garden" not in seen.system and "planning a garden" in await says("/memory")

    # Thursday: a change of persona waits for approval.
    await days_pass(1)
    assert "+Answer in German." in await next_reply(telegram, dm, telegram.say(dm, owner, "From now on use German"))
    assert "Answer in German." not in model.requests[-1].system
    await says("/approve")
    await says("/new")
    assert "Answer in German." in (await request_for("Good evening")).system

    # Friday: it is undone, and so is a message that was not meant for the bot.
    await days_pass(1)
    assert "SOUL.md" in await says("/changes")
    await says("/changes undo")
    await says("The surprise party is at Rita's")
    assert "Did you mean /undo?" in await says("/udno") and "Undone" in await says("/undo")
    seen = await request_for("Where is the surprise party?")
    assert "Answer in German." not in seen.system and "Rita" not in seen.text

    # Saturday: the family gets a message, and learns nothing else.
    await days_pass(1)
    await says("Tell the family about dinner")
    assert '"sent"' in requests_of(model, "turn")[-1].results[-1]
    assert sum("Dinner is at eight" in text for text in telegram.texts(family)) == 1
    await ask(baton, telegram, family, mum, "When is dinner? Is Olive vegetarian, and where?", mention=True)
    seen = model.requests[-1]
    assert "Dinner is at eight" in seen.text and not any(fact in seen.text for fact in (VEGETARIAN, "Lisbon", "QX4417"))

    # Sunday: one fact is removed and one is forgotten.
    await days_pass(1)
    assert await says("I eat meat again") == "Result: Removed:"
    await says("/forget locker code")
    assert "Forgotten" in await says("/forget confirm")
    await says("/reset")
    seen = await request_for("What is my locker code, and do I still count as vegetarian?")
    assert LISBON in seen.system and not any(gone in seen.text for gone in (VEGETARIAN, "am vegetarian", "QX4417"))
    assert sum("Buy bread" in text for text in telegram.texts(dm)) == 1
