import asyncio

import pytest

from channels.errors import TryAgain
from channels.telegram import working
from channels.types import (
    Address,
)
from tests.channels.telegram.conftest import outgoing
from tests.loopback.host import RecordingHost, running
from tests.loopback.platform import eventually
from tests.loopback.telegram_checks import ApiError


async def test_typing_that_ends_at_any_moment_leaves_no_connection_unusable(telegram, owner, monkeypatch):
    monkeypatch.setattr(working, "_SHOW_AFTER", 0)
    address = Address("telegram", telegram.dm(owner).chat)
    async with running(telegram.adapter("telegram"), RecordingHost()) as channel:

        async def work_for(steps):
            async with channel.working(address, None):
                for _ in range(steps):
                    await asyncio.sleep(0)

        for first in range(20):
            await asyncio.gather(*(work_for(first + 4 * other) for other in range(6)))
        in_use = channel._api._request._session.connector._acquired
        await eventually(lambda: len(in_use) == 1, 5, lambda: in_use)  # the poll's
        assert telegram.busy_signs


async def test_typing_shows_in_the_general_topic_and_an_instant_reply_skips_it(telegram, channel, ada, dm, heard):
    async with channel.working(Address("work", dm.chat), None):
        pass
    forum = telegram.group()
    await telegram.thread(forum, ada, "Plans")
    await telegram.say(forum, ada, "in General")
    [message] = await heard()
    async with channel.working(message.address, message.message_id):
        await eventually(lambda: telegram.busy_signs)
    await channel.send(outgoing(forum))
    assert (telegram.busy_signs, telegram.refusals) == ([(forum.chat, None)], [])


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr(working, "_SHOW_AFTER", 0)


async def test_in_a_group_the_request_has_a_reaction_while_it_is_worked_on(telegram, channel, ada, dm, heard, at_once):
    group = telegram.group()
    places = [group, telegram.channel_post(group, "News"), telegram.topic_of(telegram.channel_messages(), ada)]
    for place in places:
        number = await telegram.say(place, ada, "hello")
        async with channel.working(Address("work", place.chat, place.thread), number):
            await eventually(lambda: telegram.reactions)
            assert telegram.reactions == {(place.chat, number): "👀"}
        await eventually(lambda: not telegram.reactions)
    async with channel.working(Address("work", dm.chat), await telegram.say(dm, ada, "hello")):
        await eventually(lambda: (dm.chat, None) in telegram.busy_signs)
    assert (telegram.calls["setMessageReaction"], telegram.refusals) == (6, [])


async def test_a_server_without_reactions_is_asked_once_and_shows_typing(telegram, channel, ada, at_once):
    telegram.lacking.add("setMessageReaction")
    for count in (1, 2):
        group = telegram.group()
        async with channel.working(Address("work", group.chat), await telegram.say(group, ada, "hello")):
            await eventually(lambda count=count: len(telegram.busy_signs) == count)
            await asyncio.sleep(0.05)
    assert telegram.calls["setMessageReaction"] == 1


async def test_no_sign_is_sent_to_a_chat_while_telegram_asks_for_a_pause(telegram, channel, dm, at_once):
    other = telegram.group()
    telegram.errors["sendMessage"] = [ApiError("Too Many Requests: retry after 30", 429, retry_after=30)]
    with pytest.raises(TryAgain):
        await channel.send(outgoing(dm))
    async with channel.working(Address("work", dm.chat), None), channel.working(Address("work", other.chat), None):
        await eventually(lambda: telegram.busy_signs)
        await asyncio.sleep(0.05)
    assert telegram.busy_signs == [(other.chat, None)]
