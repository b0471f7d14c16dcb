"""What is peculiar to Telegram. The rest is in test_contract.py."""

import asyncio
import logging
import socket
import traceback
from datetime import UTC, datetime

import pytest

from channels.errors import ChannelDown, ChatMoved, Refused, TryAgain
from channels.telegram.channel import TelegramChannel
from channels.types import REPEAT_MARK, Address, Attachment, Button, Command, Entity, File, MenuItem, Outgoing, Part
from tests.loopback.host import RecordingHost, running
from tests.loopback.platform import Person, eventually
from tests.loopback.telegram import Telegram

FILE = {"file_id": "file", "file_unique_id": "file"}
SIZED = {**FILE, "width": 1, "height": 1}
ANONYMOUS = Person("1087968824", "Group", is_bot=True)
SERVICE = Person("777000", "Telegram")
NEWS = {"id": -1009, "type": "channel", "title": "News"}


@pytest.fixture
async def telegram():
    async with Telegram() as telegram:
        telegram.enforce_rates = False
        yield telegram


@pytest.fixture
def host():
    return RecordingHost()


@pytest.fixture
async def channel(telegram, host):
    async with running(telegram.adapter("work"), host) as channel:
        yield channel


@pytest.fixture
def ada(telegram):
    return telegram.person("Ada")


@pytest.fixture
def dm(telegram, ada):
    return telegram.dm(ada)


@pytest.fixture
def heard(telegram, channel, host):
    """Wait until the adapter has acknowledged everything, and return what it offered."""

    async def heard():
        await eventually(lambda: not telegram.updates)
        return host.offered

    return heard


def outgoing(place, text="hello", entities=(), **fields):
    return Outgoing(Address("work", place.chat, place.thread), "key", Part(text, text, entities), **fields)


# Reading


async def test_another_bots_token_under_the_same_name_loses_no_message(host):
    for text in ("to the old bot", "to the new bot"):
        async with Telegram() as telegram, running(telegram.adapter("work"), host):
            ada = Person("7", "Ada")
            await telegram.say(telegram.dm(ada), ada, text)
            await host.wait_for(text)
    old, new = host.offered
    assert (old.address, old.message_id) == (new.address, new.message_id)
    assert old.id != new.id


@pytest.mark.parametrize(
    ("text", "command", "mentions_bot", "mentions_others"),
    [
        ("/start", Command("start"), False, False),
        ("/model@{me} a\nb", Command("model", "a\nb"), True, False),
        ("/Model@{ME}", Command("model"), True, False),
        ("@{ME} /status", Command("status"), True, False),
        ("/status@other_bot", None, False, True),
        ("/status@{me}2", None, False, True),
        ("@{me}2 /status", None, False, True),
        ("write to ada@{me}", None, False, False),
    ],
)
async def test_whom_a_message_is_for(telegram, ada, heard, text, command, mentions_bot, mentions_others):
    me = telegram.me["username"]
    await telegram.say(telegram.group(), ada, text.format(me=me, ME=me.upper()))
    [message] = await heard()
    assert (message.command, message.mentions_bot, message.mentions_others) == (command, mentions_bot, mentions_others)


async def test_links_and_mentions_are_read_by_utf16_offsets(telegram, ada, heard):
    entities = [
        {"type": "text_mention", "offset": 5, "length": 5, "user": telegram.me},
        {"type": "bold", "offset": 11, "length": 12},
        {"type": "text_link", "offset": 15, "length": 8, "url": "https://example.com/a"},
        {"type": "text_mention", "offset": 28, "length": 2, "user": {"id": 5, "is_bot": False, "first_name": "Bo"}},
    ]
    telegram.post(telegram.group(), ada, text="🙂🙂 Baton see the page for Bo", entities=entities)
    [message] = await heard()
    assert message.text == "🙂🙂 see the page (https://example.com/a) for @Bo"
    assert (message.mentions_bot, message.mentions_others) == (True, True)


async def test_only_a_topic_is_a_thread_and_its_creation_is_no_quote(telegram, ada, heard):
    group = telegram.group()
    await telegram.say(group, ada, "a reply", reply_to=await telegram.say(group, ada, "first"))
    topic = await telegram.thread(group, Person(str(telegram.me["id"]), "Baton", is_bot=True), "Plans")
    await telegram.say(topic, ada, "in the topic")
    _, reply, in_topic = await heard()
    assert (reply.address.thread, reply.quote.text) == (None, "first")
    assert (in_topic.address.thread, in_topic.quote, in_topic.mentions_bot) == (topic.thread, None, False)


async def test_the_chosen_part_of_a_quote_wins(telegram, ada, dm, heard):
    chosen, origin = {"text": "two", "position": 4}, {"type": "channel", "chat": NEWS, "message_id": 1, "date": 1}
    telegram.post(dm, ada, text="why?", reply_to=await telegram.say(dm, ada, "one two three"), quote=chosen)
    telegram.post(dm, ada, text="and here?", external_reply={"origin": origin}, quote=chosen)
    await telegram.say(dm, ada, "and this?", reply_to=await telegram.say(dm, ada, "", attach="a.pdf"))
    quotes = [(message.quote.name, message.quote.text) for message in await heard() if message.quote]
    assert quotes == [("Ada", "two"), ("News", "two"), ("Ada", "[a.pdf]")]


async def test_a_forwarded_command_is_only_text(telegram, ada, dm, heard):
    origin = {"type": "hidden_user", "sender_user_name": "Bo", "date": 1}
    telegram.post(dm, ada, text="/allow K7M2QX9P", forward_origin=origin)
    [message] = await heard()
    assert (message.text, message.command) == ("[Forwarded from Bo] /allow K7M2QX9P", None)


async def test_senders_without_an_account_are_nobody_and_differ_by_chat(telegram, heard):
    for group in (telegram.group(), telegram.group()):
        telegram.post(group, ANONYMOUS, text="admin", sender_chat={"id": int(group.chat), "type": "supergroup"})
        telegram.post(group, SERVICE, text="post", sender_chat=NEWS, is_automatic_forward=True)
    authors = [message.author for message in await heard()]
    assert len({author.id for author in authors if author.id.startswith("anonymous")}) == 4
    assert [(a.name, a.is_bot) for a in authors] == [("Anonymous admin", False), ("News (channel)", True)] * 2


async def test_everything_that_is_not_text_is_an_attachment(telegram, ada, dm, heard):
    telegram.post(dm, ada, photo=[SIZED], caption="look", media_group_id="7")
    telegram.post(dm, ada, photo=[SIZED], media_group_id="7")
    telegram.post(dm, ada, voice={**FILE, "duration": 1})
    telegram.post(dm, ada, sticker={**SIZED, "type": "regular", "is_animated": False, "is_video": False})
    telegram.post(dm, ada, location={"latitude": 1, "longitude": 2})
    telegram.post(dm, ada, animation={**SIZED, "duration": 1, "file_name": "a.mp4"}, document=FILE)
    assert [(m.text, *((each.name, each.kind) for each in m.attachments)) for m in await heard()] == [
        ("look", ("photo.jpg", "image"), ("photo.jpg", "image")),
        ("", ("voice.ogg", "audio")),
        ("", ("sticker.webp", "image")),
        ("", ("location", "other")),
        ("", ("a.mp4", "video")),
    ]


def album_part(telegram, place, person, name, album="7", **fields):
    telegram.post(place, person, **telegram.media(name, b"words", "text/plain"), media_group_id=album, **fields)


def names(messages):
    return [[each.name for each in message.attachments] or message.text for message in messages]


async def test_an_album_over_two_polls_waits_unacknowledged_and_holds_up_only_its_chat(telegram, ada, dm, host, heard):
    album_part(telegram, dm, ada, "a")
    await telegram.say(dm, ada, "same chat")
    await telegram.say(telegram.group(), ada, "other chat")
    await host.wait_for("other chat")
    assert len(telegram.updates) == 3
    album_part(telegram, dm, ada, "b", caption="/pickup")
    assert names(await heard()) == ["other chat", ["a", "b"], "same chat"]
    assert host.offered[1].command == Command("pickup")


async def test_an_album_that_could_not_be_stored_comes_again_whole(telegram, ada, dm, host, heard):
    host.failures = 1
    await telegram.say(dm, ada, "", attach=[f"{number}.txt" for number in range(10)])
    assert [len(message.attachments) for message in await heard()] == [10]
    assert len(host.downs) == 1


async def test_an_album_at_the_end_of_a_full_poll_is_not_parted(telegram, ada, dm, heard):
    for number in range(99):
        await telegram.say(dm, ada, f"note {number}")
    await telegram.say(dm, ada, "", attach=["a", "b", "c"])
    assert names(await heard())[98:] == ["note 98", ["a", "b", "c"]]


async def test_a_restart_between_two_mingled_albums_repeats_no_file(telegram, ada, dm, host):
    group, full = telegram.group(), list("abcdefghij")
    album_part(telegram, dm, ada, full[0])
    album_part(telegram, group, ada, "x", album="8")
    for name in full[1:]:
        album_part(telegram, dm, ada, name)
    async with running(telegram.adapter("work"), host):
        await eventually(lambda: host.offered and telegram.calls["getUpdates"] > 1)
    album_part(telegram, group, ada, "y", album="8")
    async with running(telegram.adapter("work"), host):
        await eventually(lambda: not telegram.updates)
    assert names(host.messages) == [full, ["x", "y"]]


async def test_a_file_over_telegrams_own_limit_names_it(telegram, channel, ada, dm, heard):
    await telegram.say(dm, ada, "", attach=("film.bin", bytes(21 * 2**20)))
    with pytest.raises(Refused, match="limit of 20 MB"):
        await channel.download((await heard())[0].attachments[0], 10**9)


async def test_an_update_that_cannot_be_read_holds_up_no_other(telegram, ada, dm, host, heard, caplog):
    telegram.push(message={"text": "no id and no chat"})
    telegram.push(callback_query={"data": 1})
    telegram.post(dm, ada, caption="a new kind of video", video={"shape": "unknown"})
    await telegram.say(dm, ada, "next")
    assert [(m.text, m.attachments) for m in await heard()] == [
        ("a new kind of video", (Attachment("video", "video"),)),
        ("next", ()),
    ]
    assert (caplog.text.count("skipped unreadable update"), host.downs) == (2, [])


async def test_a_press_is_answered(telegram, channel, ada, dm):
    await channel.send(outgoing(dm, buttons=(Button("Stop", "/stop"),)))
    await telegram.press(telegram.shown[0], ada, "Stop")
    await eventually(lambda: not telegram.unanswered_presses)


async def test_a_group_that_becomes_a_supergroup_is_followed(telegram, channel, host, ada, heard):
    old = telegram.group()
    new = telegram.migrate(old, ada)
    assert await heard() == []
    assert set(host.moves) == {(old.chat, new.chat)}
    with pytest.raises(ChatMoved) as moved:
        await channel.send(outgoing(old))
    assert moved.value.new_chat == new.chat


# Polling


async def test_nothing_is_acknowledged_before_it_is_stored(telegram, host, ada, dm):
    await telegram.say(dm, ada, "keep me")
    host.failures = 1
    with pytest.raises(ChannelDown, match="the disk is full"):
        await telegram.adapter("work").run(host)
    assert len(telegram.updates) == 1


async def test_a_backlog_of_several_batches_keeps_its_order_and_times(telegram, ada, dm, heard):
    for number in range(250):
        await telegram.say(dm, ada, str(number), at=1_000_000 + number)
    assert [(m.text, m.sent_at.timestamp()) for m in await heard()] == [(str(n), 1_000_000 + n) for n in range(250)]


async def test_update_ids_may_restart_after_an_idle_spell(telegram, host, ada, dm):
    await telegram.say(dm, ada, "before")
    async with running(telegram.adapter("work", poll_seconds=1), host):
        await eventually(lambda: telegram.calls["getUpdates"] >= 3)
        telegram.restart_update_ids()
        await telegram.say(dm, ada, "after")
        await host.wait_for("after")


async def test_a_poll_that_hangs_is_given_up_for_a_new_connection(telegram, host, ada, dm):
    async with running(telegram.adapter("work", poll_seconds=1, timeout=0.5), host) as channel:
        telegram.hang_polls = True
        await telegram.say(dm, ada, "ends the open poll")
        await eventually(lambda: any("stopped answering" in str(down) for down in host.downs))
        assert not channel.health().ok
        telegram.hang_polls = False
        await telegram.say(dm, ada, "heard again")
        await host.wait_for("heard again")
        assert channel.health().ok


async def test_a_second_poller_and_a_webhook_are_named(telegram, host):
    first = asyncio.create_task(telegram.adapter("work").run(host))
    await eventually(lambda: telegram.calls["getUpdates"] == 2)
    async with running(telegram.adapter("other"), RecordingHost()):
        with pytest.raises(ChannelDown, match=r"Another program.*channels\.work\.token"):
            await first
    telegram.webhook = True
    with pytest.raises(ChannelDown, match=r"deleteWebhook.*channels\.work\.token") as down:
        await telegram.adapter("work").run(host)
    assert down.value.needs_owner


@pytest.mark.parametrize("privacy_mode", [True, False])
async def test_privacy_mode_is_warned_of_once(telegram, host, caplog, privacy_mode):
    telegram.privacy_mode, channel = privacy_mode, telegram.adapter("work")
    for _ in range(2):
        async with running(channel, host):
            pass
    assert caplog.text.count("/setprivacy") == privacy_mode


async def test_the_menu_leaves_out_names_that_telegram_refuses(telegram, host):
    host.menu = (MenuItem("help", "long " * 100), MenuItem("deep-dive", "Has a dash"))
    async with running(telegram.adapter("work"), host):
        assert (telegram.menu, telegram.refusals) == (["help"], [])


@pytest.mark.parametrize(
    "token", ["123:AAwrongTokenOfNoRealBot", "xoxb-pasted-into-the-wrong-line", "12:a\nwrongToken"]
)
async def test_no_log_level_or_traceback_shows_the_token(telegram, host, caplog, token):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(ChannelDown, match=r"channels\.work\.token") as down:
        await TelegramChannel("work", token, telegram.url).run(host)
    assert token[-10:] not in caplog.text + "".join(traceback.format_exception(down.value))


async def test_stopping_at_any_moment_ends_the_run(telegram, host):
    for steps in range(80):
        run = asyncio.create_task(telegram.adapter("work").run(host))
        for _ in range(steps):
            await asyncio.sleep(0)
        run.cancel()
        await asyncio.wait([run], timeout=10)
        assert run.cancelled()


# Sending


async def test_sending_needs_no_poll_and_outlasts_one(telegram, host, dm):
    channel = telegram.adapter("work")
    await channel.send(outgoing(dm, "before"))
    async with running(channel, host):
        during = asyncio.create_task(channel.send(outgoing(dm, "during")))
        await asyncio.sleep(0)
    await during
    await channel.send(outgoing(dm, "after"))
    assert telegram.texts() == ["before", "during", "after"]


@pytest.mark.parametrize(("status", "unsure"), [(429, False), (502, False), (503, False), (500, True), (504, True)])
async def test_which_failures_leave_doubt(telegram, dm, status, unsure):
    telegram.fail_sends_with = status
    with pytest.raises(TryAgain) as failure:
        await telegram.adapter("work").send(outgoing(dm))
    assert (failure.value.may_have_arrived, failure.value.after) == (unsure, 1 if status == 429 else None)
    assert telegram.calls["sendMessage"] == 1


async def test_a_refused_connection_leaves_no_doubt_but_silence_does(telegram, host, dm):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        channel = TelegramChannel("work", telegram.token, f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        with pytest.raises(TryAgain) as refused:
            await channel.send(outgoing(dm))
        with pytest.raises(ChannelDown, match="cannot be reached") as down:
            await channel.run(host)
    telegram.hang_sends = True
    with pytest.raises(TryAgain) as silence:
        await telegram.adapter("work", timeout=1).send(outgoing(dm))
    assert not refused.value.may_have_arrived and not down.value.needs_owner
    assert silence.value.may_have_arrived


async def test_what_telegram_will_never_take_is_refused(telegram, dm):
    channel, address = telegram.adapter("work"), Address("work", dm.chat)
    for content, reason in [(b"", "non-empty"), (bytes(50_000_001), "50 MB")]:
        with pytest.raises(Refused, match=reason):
            await channel.send(Outgoing(address, "key", file=File("a.bin", content)))
    with pytest.raises(Refused, match="thread not found"):
        await channel.send(Outgoing(Address("work", dm.chat, "99"), "key", Part("hi", "hi")))
    telegram.blocked.add(dm.chat)
    with pytest.raises(Refused, match="blocked"):
        await channel.send(outgoing(dm))
    assert telegram.shown == []


async def test_the_repeat_mark_moves_the_formatting_along_and_marks_files(telegram, dm):
    channel, now = telegram.adapter("work"), datetime.now(UTC)
    sent = await channel.send(outgoing(dm, "🙂 bold", (Entity("bold", 3, 4),), unsure_since=now))
    await channel.send(Outgoing(Address("work", dm.chat), "key", file=File("résumé.txt", b"x"), unsure_since=now))
    assert telegram.entities[dm.chat, sent] == [{"type": "bold", "offset": len(REPEAT_MARK) + 3, "length": 4}]
    assert telegram.texts() == [f"{REPEAT_MARK}🙂 bold", REPEAT_MARK.strip()]
    assert telegram.shown[1].file == ("résumé.txt", b"x")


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


async def test_a_groups_topics_share_its_limits(telegram):
    channel = telegram.adapter("work")
    rates = channel.rates(Address("work", "-1001", "7"), edit=True)
    assert rates == channel.rates(Address("work", "-1001"), edit=False)
    assert {(rate.count, rate.seconds) for rate in rates} == {(1, 1), (30, 1), (20, 60)}
