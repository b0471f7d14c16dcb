from channels.telegram import threads
from channels.types import Button
from tests.channels.telegram.conftest import outgoing
from tests.loopback.host import running
from tests.loopback.platform import eventually


async def test_each_topic_of_a_private_chat_is_a_thread_with_its_name(telegram, ada, dm, host, heard):
    places = [await telegram.thread(dm, ada, "Taxes"), await telegram.thread(dm, ada, "Trip"), dm]
    for place in places:
        await telegram.say(place, ada, "hello")
    assert [(m.kind, m.address.thread, m.thread_title, m.chat_title) for m in await heard()] == [
        ("direct", place.thread, title, None) for place, title in zip(places, ["Taxes", "Trip", None], strict=True)
    ]
    assert host.state == {}


async def test_a_forums_topic_has_its_latest_name_after_a_restart_too(telegram, ada, host):
    topic = await telegram.thread(telegram.group(), ada, "Plans")
    await telegram.say(topic, ada, "before")
    telegram.post(topic, ada, forum_topic_edited={"name": "Budget"})
    telegram.post(topic, ada, forum_topic_edited={"icon_custom_emoji_id": "1"})
    async with running(telegram.adapter("work"), host):
        await eventually(lambda: not telegram.updates)
    await telegram.say(topic, ada, "after")
    async with running(telegram.adapter("work"), host):
        await host.wait_for("after")
    assert [(m.chat_title, m.thread_title) for m in host.messages] == [("Team", "Plans"), ("Team", "Budget")]


async def test_each_posts_comments_are_a_thread_and_other_replies_are_not(telegram, ada, host):
    group = telegram.group()
    unseen = telegram.channel_post(group, "Before the bot came")
    telegram.updates.clear()
    seen = telegram.channel_post(group, "Open on Sunday")
    comments = [await telegram.say(place, ada, "a comment") for place in (unseen, seen)]
    talk = await telegram.say(group, ada, "a reply", reply_to=await telegram.say(group, ada, "talk"))
    async with running(telegram.adapter("work"), host) as channel:
        await channel.send(outgoing(seen, buttons=(Button("Stop", "/stop"),), reply_to=comments[1]))
        await eventually(lambda: not telegram.updates)
    assert [m.address.thread for m in host.messages] == [seen.thread, unseen.thread, seen.thread, None, None]
    assert (host.messages[2].quote.name, host.messages[2].quote.text) == ("News (channel)", "Open on Sunday")

    for number in (*comments, talk):  # These name only the root of their chain.
        await telegram.say(group, ada, "after a restart", reply_to=number)
    await telegram.press(telegram.shown[0], ada, "Stop")
    async with running(telegram.adapter("work"), host):
        await host.wait_for("/stop")
    assert [m.address.thread for m in host.messages[5:]] == [unseen.thread, seen.thread, None, seen.thread]


async def test_only_the_latest_posts_are_remembered(telegram, host, heard, monkeypatch):
    monkeypatch.setattr(threads, "MAX_POSTS", 2)
    group = telegram.group()
    posts = [telegram.channel_post(group, "News").thread.removeprefix("post-") for _ in range(3)]
    await heard()
    assert list(host.state.values()) == [" ".join(posts[1:])]
