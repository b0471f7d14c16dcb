"""What every adapter owes the gateway, through its real SDK and its platform's loopback server."""

import asyncio
import importlib
import itertools
import logging
import re
import time
import traceback
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from pydantic import TypeAdapter

from channels.errors import ChannelDown, MessageGone, Refused, TryAgain
from channels.types import REPEAT_MARK, Address, Attachment, Button, Command, File, MenuItem, Outgoing
from tests.loopback.host import RecordingHost, running
from tests.loopback.platform import VOICE_SECONDS, eventually

keys = (f"key-{number}" for number in itertools.count())


class Bot:
    """An adapter with its platform and its host, and somebody to talk to it."""

    def __init__(self, platform, name):
        self.platform, self.name, self.host = platform, name, RecordingHost()
        platform.enforce_rates = False
        self.ada = platform.person("Ada")
        self.dm, self.has_groups = platform.dm(self.ada), "groups" not in platform.lacks
        self.group = platform.group() if self.has_groups else self.dm
        self.channel = platform.adapter(name)

    @asynccontextmanager
    async def started(self):
        """Like a new process: only the host's state is carried over."""
        self.channel = self.platform.adapter(self.name)
        async with running(self.channel, self.host):
            yield self

    async def place(self, kind):
        return await self.platform.thread(self.group, self.ada, "the root") if kind == "thread" else getattr(self, kind)

    def other_chat(self):
        """A new place, and somebody who can write there."""
        if self.has_groups:
            return self.platform.group(), self.ada
        return self.platform.dm(person := self.platform.person(f"Person{next(keys)[4:]}")), person

    def address(self, place):
        return Address(self.name, place.chat, place.thread)

    def outgoing(self, place, markdown, **fields):
        [part] = self.channel.split(markdown)
        return Outgoing(self.address(place), next(keys), part, **fields)

    async def send(self, place, markdown, **fields):
        return await self.channel.send(self.outgoing(place, markdown, **fields))

    async def hear(self, place, text, **how):
        await self.platform.say(place, self.ada, text, **how)
        return await self.host.wait_for(text)

    async def command_heard(self):
        return await eventually(lambda: next((message for message in self.host.offered if message.command), None))

    def heard(self, place):
        return [message.text for message in self.host.messages if message.address == self.address(place)]


PLATFORMS = ["telegram", "slack", "discord", "whatsapp", "matrix", "email", "lattice"]


def stand_in(name):
    module = importlib.import_module(f"tests.loopback.{name}")
    return next(each for title, each in vars(module).items() if title.lower() == name)


def cases(names):
    """A stand-in's `marks` make its tests long, if it starts a real server."""
    return [pytest.param(name, marks=getattr(stand_in(name), "marks", ())) for name in names]


@pytest.fixture(params=cases(PLATFORMS))
def platform_class(request):
    return stand_in(request.param)


@pytest.fixture
async def platform(platform_class):
    async with platform_class() as platform:
        yield platform


@pytest.fixture
async def stopped(platform):
    return Bot(platform, "main")


@pytest.fixture
async def bot(stopped):
    async with stopped.started():
        yield stopped


def has(platform, feature):
    return getattr(platform.capabilities, feature, True) and feature not in platform.lacks


def needs(*features):
    """Runs a test only on the platforms that have these capabilities, and don't name them in `lacks`."""
    able = [name for name in PLATFORMS if all(has(stand_in(name), feature) for feature in features)]
    return pytest.mark.parametrize("platform_class", cases(able), indirect=True)


def everywhere(*features, kinds=("dm", "group", "thread")):
    """Like `needs`, and in each kind of place that the platform has."""
    implied = {"dm": (), "group": ("groups",), "thread": ("groups", "threads")}
    able = [
        pytest.param(*case.values, kind, marks=case.marks)
        for case, kind in itertools.product(cases(PLATFORMS), kinds)
        if all(has(stand_in(*case.values), feature) for feature in (*features, *implied[kind]))
    ]
    return pytest.mark.parametrize(("platform_class", "kind"), able, indirect=["platform_class"])


# Receiving


async def test_a_direct_message_arrives_as_written(bot, platform):
    text = "is 1 < 2 && 3 > 2? naïve 🙂\nsecond line"
    message_id = await platform.say(bot.dm, bot.ada, text)
    message = await bot.host.wait_for("second line")
    assert (message.text, message.kind, message.address) == (text, "direct", bot.address(bot.dm))
    assert (message.author.id, message.author.name, message.author.is_bot) == (bot.ada.id, "Ada", False)
    assert (message.message_id, message.command, message.quote, message.attachments) == (message_id, None, None, ())
    assert abs(message.sent_at.timestamp() - time.time()) < 60
    assert bot.channel.platform == platform.name


@everywhere("groups", kinds=("group", "thread"))
async def test_mentions_are_told_from_other_talk(bot, platform, kind):
    place = await bot.place(kind)
    talk = await bot.hear(place, "just talk")
    other = await bot.hear(place, "for you", mention_other=platform.person("Grace"))
    ours = await bot.hear(place, "what now?", mention=True)
    assert [(m.mentions_bot, m.mentions_others) for m in (talk, other, ours)] == [
        (False, False),
        (False, True),
        (True, False),
    ]
    assert ours.text == "what now?"
    assert "@Grace" in other.text
    assert {(m.kind, m.address, m.space) for m in (talk, other, ours)} == {("group", bot.address(place), place.space)}
    assert len([m for m in bot.host.messages if m.text == "what now?"]) == 1


@needs("groups")
async def test_only_a_top_level_slack_mention_asks_for_a_new_thread(bot, platform):
    top = await bot.hear(bot.group, "at the top", mention=True)
    inside = await bot.hear(await bot.place("thread"), "in a thread", mention=True)
    assert top.new_thread == (top.message_id if platform.name == "slack" else None)
    assert inside.new_thread is None


@needs("other people")
async def test_ids_differ_between_chats_and_order_holds_in_each(bot, platform):
    chats, texts = [(bot.dm, bot.ada), bot.other_chat(), bot.other_chat()], [f"number {n}" for n in range(8)]
    places = [place for place, _ in chats]
    for text, (place, person) in itertools.product(texts, chats):
        await platform.say(place, person, text)
    await eventually(lambda: len(bot.host.messages) == 24, what=lambda: [bot.heard(place) for place in places])
    assert [bot.heard(place) for place in places] == [texts] * 3


@needs("groups", "quotes")
async def test_a_reply_brings_the_quoted_words(bot, platform):
    first = await platform.say(bot.group, platform.person("Grace"), "the build is red")
    reply = await bot.hear(bot.group, "why?", mention=True, reply_to=first)
    # Outside a thread, a reply on Slack shares the message.
    quote = reply.quote or reply.forwarded[0]
    assert (quote.name, quote.text) == ("Grace", "the build is red")


@needs("quotes")
async def test_a_reply_to_the_bot_addresses_it(bot):
    reply = await bot.hear(bot.group, "are you sure?", reply_to=await bot.send(bot.group, "It is green"))
    quote = reply.quote or reply.forwarded[0]
    assert reply.mentions_bot
    assert "It is green" in quote.text


@needs("groups", "threads")
async def test_thread_history_is_the_root_and_the_latest_messages(bot, platform):
    thread = await bot.place("thread")
    for number in range(5):
        await platform.say(thread, bot.ada, f"note {number}")
    history = await bot.channel.thread_history(await bot.hear(thread, "sum up", mention=True), 3)
    expected = None if "thread history" in platform.lacks else ["the root", "note 2", "note 3", "note 4"]
    assert (history and [quote.text for quote in history]) == expected


async def test_an_attachment_is_reported_with_or_without_words(bot, platform):
    captioned = await bot.hear(bot.dm, "read this", attach="report.pdf")
    await platform.say(bot.dm, bot.ada, "", attach="data.csv")
    await eventually(lambda: len(bot.host.messages) == 2)
    bare = bot.host.messages[1]
    assert [attachment.name for attachment in captioned.attachments + bare.attachments] == ["report.pdf", "data.csv"]
    assert bare.text == ""


@everywhere()
async def test_a_command_arrives_with_its_arguments(bot, platform, kind):
    place = await bot.place(kind)
    await platform.command(place, bot.ada, "model", "fast")
    message = await bot.command_heard()
    assert (message.command, message.author.id) == (Command("model", "fast"), bot.ada.id)
    assert (message.address, message.kind) == (bot.address(place), "direct" if place.direct else "group")


async def test_a_path_is_not_a_command(bot):
    assert (await bot.hear(bot.dm, "/etc/hosts is empty")).command is None


@needs("menu")
async def test_the_menu_is_published(bot, platform):
    await eventually(lambda: sorted(platform.menu) == ["help", "model"])


async def test_service_events_and_own_messages_are_not_offered(bot, platform):
    for place in (places := dict.fromkeys([bot.dm, bot.group])):
        await bot.hear(place, f"before in {place.chat}")
        await platform.service_events(place, bot.ada)
        await bot.send(place, "the bot's own words")
        await bot.hear(place, f"after in {place.chat}")
        assert bot.heard(place) == [f"before in {place.chat}", f"after in {place.chat}"]
    assert len(bot.host.messages) == 2 * len(places)


@needs("groups")
async def test_another_bot_is_flagged(bot, platform):
    await platform.say(bot.group, platform.person("Deploys", is_bot=True), "deploy failed", mention=True)
    assert (await bot.host.wait_for("deploy failed")).author.is_bot


# Attachments

BYTES = bytes(range(256)) * 400


async def attached(bot, name="data.bin", content=BYTES):
    [attachment] = (await bot.hear(bot.dm, f"here is {name}", attach=(name, content))).attachments
    return attachment


@pytest.mark.parametrize(
    ("name", "kind", "media_type"),
    [
        ("report.pdf", "file", "application/pdf"),
        ("photo.jpg", "image", "image/jpeg"),
        ("voice.ogg", "audio", "audio/ogg"),
        ("talk.mp3", "audio", "audio/mpeg"),
    ],
)
async def test_a_stored_attachment_is_fetched_after_a_restart(stopped, platform, name, kind, media_type):
    async with stopped.started():
        attachment = await attached(stopped, name)
    assert (attachment.name, attachment.kind, attachment.media_type) == (name, kind, media_type)
    assert attachment.size == (None if "sizes" in platform.lacks else len(BYTES))
    assert name != "voice.ogg" or "durations" in platform.lacks or attachment.seconds == VOICE_SECONDS
    stored = TypeAdapter(Attachment).dump_json(attachment).decode()
    assert not any(token in stored for token in platform.secrets())
    restored = TypeAdapter(Attachment).validate_json(stored)
    assert await platform.adapter("main").download(restored, len(BYTES)) == BYTES


async def test_a_download_stops_at_the_limit_whatever_size_was_claimed(bot, platform):
    attachment = await attached(bot)
    with pytest.raises(Refused, match="larger than the limit of 100 kB"):
        await bot.channel.download(attachment, 100_000)
    assert platform.downloads == []
    for platform.endless_downloads in (False, True):
        with pytest.raises(Refused, match="larger than the limit of 100 kB"):
            await bot.channel.download(replace(attachment, size=1), 100_000)


@needs("file servers")
async def test_a_failed_download_says_whether_to_try_again(bot, platform, caplog):
    caplog.set_level(logging.INFO)
    attachment = await attached(bot)
    platform.fail_downloads = [503]
    with pytest.raises(TryAgain) as passing:
        await bot.channel.download(attachment, len(BYTES))
    assert await bot.channel.download(attachment, len(BYTES)) == BYTES
    platform.files.clear()
    with pytest.raises(Refused) as gone:
        await bot.channel.download(attachment, len(BYTES))
    with pytest.raises(Refused, match="not a file"):
        await bot.channel.download(Attachment("poll", "other"), len(BYTES))
    written = f"{caplog.text} {passing.value} {gone.value}"
    assert not any(token in written for token in platform.secrets())


@needs("file servers")
async def test_a_download_is_not_redirected_to_another_server(bot, platform):
    attachment, reached = await attached(bot), []
    async with await asyncio.start_server(lambda _, writer: reached.append(writer.close()), "127.0.0.1", 0) as other:
        platform.redirect_downloads_to = f"http://127.0.0.1:{other.sockets[0].getsockname()[1]}/file"
        with pytest.raises(Refused, match="own servers"):
            await bot.channel.download(attachment, len(BYTES))
    assert reached == []


@needs("albums")
async def test_an_album_is_one_message(bot, platform):
    files = [(f"page{number}.txt", b"page %d" % number) for number in range(3)]
    message_id = await platform.say(bot.group, bot.ada, "compare these", mention=True, attach=files)
    await bot.hear(bot.group, "and hurry")
    album, _ = bot.host.messages
    assert (album.text, album.message_id, album.mentions_bot) == ("compare these", message_id, True)
    assert [(each.name, await bot.channel.download(each, 100)) for each in album.attachments] == files


@everywhere()
@pytest.mark.parametrize("in_menu", [False, True])
async def test_a_command_brings_its_file(stopped, platform, kind, in_menu):
    stopped.host.menu += (MenuItem("pickup", "Go on from a handoff", True, takes_file=True),) * in_menu
    async with stopped.started() as bot:
        await platform.command(await bot.place(kind), bot.ada, "pickup", "now", attach=("handoff.md", b"# Goal"))
        message = await bot.command_heard()
    assert message.command == Command("pickup", "now")
    assert [await bot.channel.download(each, 100) for each in message.attachments] == [b"# Goal"]


# Sending


@everywhere()
async def test_a_reply_is_formatted_and_lands_in_its_place(bot, platform, kind):
    place = await bot.place(kind)
    message_id = await bot.send(place, "This is **bold** 🙂 and `code`")
    [shown] = platform.messages()
    assert (shown.id, shown.chat, shown.thread, shown.formatted) == (message_id, place.chat, place.thread, True)
    assert re.findall(r"\w+", shown.text) == ["This", "is", "bold", "and", "code"]
    assert platform.refusals == []


async def test_a_person_can_be_written_to_directly(bot, platform):
    address = await bot.channel.direct_address(bot.ada.id)
    await bot.channel.send(replace(bot.outgoing(bot.group, "for you alone"), address=address))
    assert [(shown.chat, shown.text) for shown in platform.messages()] == [(bot.dm.chat, "for you alone")]


@everywhere("signs")
async def test_working_shows_a_sign(bot, platform, kind):
    place = await bot.place(kind)
    message = await bot.hear(place, "think hard", mention=True)
    async with bot.channel.working(message.address, message.message_id):
        await eventually(lambda: (place.chat, place.thread) in platform.busy_signs)


async def test_working_neither_fails_nor_hides_a_failure(bot, platform):
    message = await bot.hear(bot.dm, "think hard")
    platform.token_valid = False
    with pytest.raises(LookupError):
        async with bot.channel.working(message.address, message.message_id):
            await asyncio.sleep(0.4)
            raise LookupError


@everywhere("edit")
async def test_a_preview_grows_into_the_reply_and_can_be_deleted(bot, platform, kind):
    place = await bot.place(kind)
    message_id = await bot.send(place, "One")
    labels = ["More"] if platform.capabilities.buttons else []
    final = bot.outgoing(place, "One two three", buttons=tuple(Button(each, "/more") for each in labels))
    for message in (bot.outgoing(place, "One two"), final, final):
        await bot.channel.edit(message_id, message)
    [shown] = platform.messages(place)
    assert (shown.versions[:3], list(shown.buttons)) == (["One", "One two", "One two three"], labels)
    await bot.channel.edit(message_id, replace(final, buttons=()))
    assert shown.buttons == {}

    for _ in range(2):
        await bot.channel.delete(bot.address(place), message_id)
    assert platform.messages() == []
    with pytest.raises(MessageGone):
        await bot.channel.edit(message_id, final)


@everywhere()
async def test_a_file_arrives_whole(bot, platform, kind):
    place, content = await bot.place(kind), bytes(range(256)) * 40
    assert await bot.channel.send(Outgoing(bot.address(place), next(keys), file=File("chart.bin", content)))
    assert [shown.file for shown in platform.messages(place)] == [("chart.bin", content)]


@everywhere("buttons")
async def test_a_press_is_a_command_from_whoever_pressed(bot, platform, kind):
    place = await bot.place(kind)
    presser = bot.ada if place.direct else platform.person("Grace")
    await bot.send(place, "Let them in?", buttons=(Button("Allow", "/allow K7M2QX9P"), Button("Stop", "/stop")))
    [shown] = platform.messages(place)
    await platform.press(shown, presser, "Allow")
    press = await bot.command_heard()
    assert (press.command, press.author.id, press.mentions_bot) == (Command("allow", "K7M2QX9P"), presser.id, True)
    assert (press.address, press.kind) == (bot.address(place), "direct" if place.direct else "group")
    await platform.press(shown, presser, "Stop")
    await eventually(lambda: [m.command.name for m in bot.host.messages if m.command] == ["allow", "stop"])


@needs("refused formatting")
async def test_refused_formatting_goes_out_plain(bot, platform):
    platform.refuse_formatting = True
    labels = ["More"] if platform.capabilities.buttons else []
    message_id = await bot.send(bot.dm, "Some **bold** words", buttons=tuple(Button(each, "/more") for each in labels))
    [shown] = platform.messages()
    assert ("bold" in shown.text, shown.formatted, list(shown.buttons)) == (True, False, labels)
    if platform.capabilities.edit:
        await bot.channel.edit(message_id, bot.outgoing(bot.dm, "Other **heavy** words"))
        assert ("heavy" in shown.text, shown.formatted) == (True, False)


@pytest.mark.parametrize("plain", [False, True])
async def test_a_long_reply_loses_no_word_even_as_a_repeat(bot, platform, plain):
    platform.refuse_formatting = plain
    prose = " ".join(f"**w{n}x** 🙂" if n % 9 == 0 else f"w{n}x" for n in range(2000))
    code = "\n".join(f"print(w{n}x)" for n in range(2000, 3000))
    table = "\n".join(f"| w{n}x | w{n + 1}x |" for n in range(3000, 3100, 2))
    parts = bot.channel.split(f"{prose}\n\n```python\n{code}\n```\n\n| a | b |\n|---|---|\n{table}")
    for part in parts:
        await bot.channel.send(Outgoing(bot.address(bot.dm), next(keys), part, unsure_since=datetime.now(UTC)))
    assert len(platform.messages()) == len(parts) > has(platform, "length limit")
    assert re.findall(r"w(\d+)x", " ".join(platform.texts())) == [str(n) for n in range(3100)]
    assert plain or platform.refusals == []


@pytest.mark.parametrize("plain", [False, True])
async def test_a_reply_cannot_ping_everyone(bot, platform, plain):
    platform.refuse_formatting = plain
    text = "**Hey** @everyone @here @channel <!channel> <!here> <!everyone> <@&123456789012345678> <!subteam^S123>"
    message_id = await bot.send(bot.group, text)
    [shown] = platform.messages()
    assert shown.pings == []
    if platform.capabilities.edit:
        await bot.channel.edit(message_id, bot.outgoing(bot.group, f"{text} again"))
        assert shown.pings == []


async def test_keeping_to_the_stated_rates_is_never_refused(bot, platform):
    platform.enforce_rates = True
    rates, sent_at = bot.channel.rates(bot.address(bot.dm), edit=False), []
    for number in range(min(rate.count for rate in rates) + 1):
        for rate in rates:
            if len(sent_at) >= rate.count:
                await asyncio.sleep(sent_at[-rate.count] + rate.seconds - time.monotonic())
        await bot.send(bot.dm, f"number {number}")
        sent_at.append(time.monotonic())
    assert (platform.refusals, len(platform.messages())) == ([], len(sent_at))


# Failures


async def test_what_was_written_while_off_arrives_in_order(stopped, platform):
    bot = stopped
    places = [bot.dm, bot.group, await bot.place("thread")] if bot.has_groups else [bot.dm]
    async with bot.started():
        for number, place in enumerate(places):
            await bot.hear(place, f"before {number}", mention=True)
            await bot.send(place, "an answer")
    await eventually(lambda: not platform.connected)
    missed = [f"missed {n}" for n in range(3)]
    for text, place in itertools.product(missed, places):
        await platform.say(place, bot.ada, text, mention=True)
    async with bot.started():
        await eventually(lambda: all(missed[-1] in bot.heard(place) for place in places))
    for number, place in enumerate(places):
        assert [text for text in bot.heard(place) if text != "the root"] == [f"before {number}", *missed]
    assert all(m.mentions_bot for m in bot.host.messages if m.text in missed and m.kind == "group")


@needs("history")
async def test_history_from_before_the_first_start_is_left_alone(stopped, platform):
    await platform.say(stopped.group, stopped.ada, "last week", mention=True, at=time.time() - 7 * 86400)
    for text in ("first start", "second start"):
        async with stopped.started():
            await stopped.hear(stopped.group, text)
    assert stopped.heard(stopped.group) == ["first start", "second start"]


async def test_a_message_that_could_not_be_stored_is_offered_again(bot, platform):
    await bot.hear(bot.dm, "zero")
    bot.host.failures = 1
    for text in ("one", "two"):
        await platform.say(bot.dm, bot.ada, text)
    await eventually(lambda: len(bot.heard(bot.dm)) == 3, what=lambda: bot.heard(bot.dm))
    assert (bot.heard(bot.dm), bot.host.failures) == (["zero", "one", "two"], 0)


async def test_a_dropped_connection_loses_nothing(bot, platform):
    await bot.hear(bot.dm, "before")
    await platform.drop_connections()
    await bot.hear(bot.dm, "during")
    await eventually(lambda: bot.channel.health().ok)
    await bot.hear(bot.dm, "after")
    assert bot.heard(bot.dm) == ["before", "during", "after"]
    assert not any(down.needs_owner for down in bot.host.downs)


async def test_a_bad_token_says_what_to_change_and_replies_wait(stopped, platform, caplog):
    caplog.set_level(logging.INFO)
    platform.token_valid = False
    with pytest.raises(ChannelDown, match=r"(?i)token|password") as down:
        await asyncio.wait_for(stopped.channel.run(stopped.host), 20)
    assert down.value.needs_owner
    assert not stopped.channel.health().ok
    with pytest.raises(TryAgain) as failure:
        await stopped.send(stopped.dm, "hello")
    assert not failure.value.may_have_arrived

    platform.token_valid = True
    async with running(stopped.channel, stopped.host):
        await stopped.hear(stopped.dm, "mended")
    written = "".join(
        [caplog.text, *traceback.format_exception(down.value), *traceback.format_exception(failure.value)]
    )
    tokens = platform.secrets()
    assert tokens
    assert not any(token in written for token in tokens)


async def send_again(bot, message, failure, since):
    """As the outbox does."""
    return await bot.channel.send(replace(message, unsure_since=since if failure.may_have_arrived else None))


async def test_after_a_send_outage_the_reply_arrives_once_and_unmarked(bot, platform):
    message, since = bot.outgoing(bot.dm, "worth the wait"), datetime.now(UTC)
    platform.fail_sends_with = 502
    with pytest.raises(TryAgain) as failure:
        await bot.channel.send(message)
    platform.fail_sends_with = None
    await send_again(bot, message, failure.value, since)
    assert platform.texts() == ["worth the wait"]


@everywhere()
async def test_after_a_lost_receipt_the_reply_shows_once_or_is_marked(bot, platform, kind):
    place = await bot.place(kind)
    message, since = bot.outgoing(place, "only once"), datetime.now(UTC)
    platform.lose_receipts = 1
    with pytest.raises(TryAgain) as failure:
        await bot.channel.send(message)
    assert failure.value.may_have_arrived
    message_id = await send_again(bot, message, failure.value, since)
    repeats = [f"{REPEAT_MARK}only once"] if "idempotency" in platform.lacks else []
    assert platform.texts(place) == ["only once", *repeats]
    assert platform.messages(place)[-1].id == message_id


@needs("edit")
async def test_a_preview_without_a_receipt_still_ends_as_the_whole_reply(bot, platform):
    preview, since = bot.outgoing(bot.dm, "The start"), datetime.now(UTC)
    await bot.channel.send(preview)
    await bot.channel.send(replace(bot.outgoing(bot.dm, "The start and the end"), key=preview.key, unsure_since=since))
    assert platform.texts() in (["The start and the end"], ["The start", f"{REPEAT_MARK}The start and the end"])


async def test_two_bots_of_one_platform_keep_apart(bot, platform_class):
    async with platform_class() as second_platform, Bot(second_platform, "second").started() as second:
        for one in (bot, second):
            await one.hear(one.dm, f"to {one.name}")
            await one.send(one.dm, f"from {one.name}")
        for one in (bot, second):
            assert [(m.address.channel, m.text) for m in one.host.messages] == [(one.name, f"to {one.name}")]
            assert one.platform.texts() == [f"from {one.name}"]
