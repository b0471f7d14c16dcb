"""What counts towards the ten answers that bots get in a row."""

import asyncio
import time

import pytest

from tests.process.scripts import OPEN, ask, by_words, hold_until

pytestmark = pytest.mark.long  # a chat takes one message a second


@pytest.fixture
async def bot(gateway, model, telegram):
    telegram.enforce_rates = False
    bot = telegram.person("Ping", is_bot=True)
    gateway.configure(telegram, channel=OPEN | {"allowBots": [bot.id]})
    model.script = by_words({"routine": "NO_REPLY", "": "noted"})
    await gateway.start(telegram)
    return bot


@pytest.mark.parametrize(("gap", "answers"), [(30, 10), (3600, 11)])
async def test_a_direct_chat_is_counted_by_the_messages_own_times(gateway, telegram, bot, gap, answers):
    for turn in range(11):
        await ask(gateway, telegram, telegram.dm(bot), bot, "ping", at=time.time() - gap * (11 - turn))
    assert len(telegram.texts()) == answers


async def test_silence_is_no_answer_and_a_person_in_another_topic_does_not_prolong_a_loop(gateway, telegram, bot):
    forum, ada = telegram.group(), telegram.person("Ada")
    topic = await telegram.thread(forum, ada, "alerts")
    await ask(gateway, telegram, topic, bot, "routine")
    for turn in range(11):
        await ask(gateway, telegram, topic, bot, "ping")
        if turn == 5:
            assert await ask(gateway, telegram, forum, ada, "hello", mention=True) == "noted"
    assert len(telegram.texts(topic)) == 10


async def test_an_hourly_alert_is_answered_although_another_bot_has_looped(gateway, telegram, bot):
    group, pager = telegram.group(), telegram.person("Pager", is_bot=True)
    await gateway.kill()
    gateway.configure(telegram, channel=OPEN | {"allowBots": [bot.id, pager.id]})
    await gateway.start(telegram)
    await ask(gateway, telegram, group, pager, "disk full", at=time.time() - 3600)
    for _ in range(10):
        await ask(gateway, telegram, group, bot, "ping")
    assert await ask(gateway, telegram, group, pager, "disk full") == "noted"
    assert await ask(gateway, telegram, group, bot, "ping") == ""


async def test_a_burst_of_alerts_that_share_an_answer_is_read_whole(gateway, model, telegram, bot):
    group, model.script = telegram.group(), hold_until(go := asyncio.Event(), "noted")
    for number in range(15):
        await telegram.say(group, bot, f"alert {number}.")
    await gateway.arrived(15)
    go.set()
    await gateway.settled()
    assert all(f"alert {number}." in model.requests[-1].text for number in range(15))
