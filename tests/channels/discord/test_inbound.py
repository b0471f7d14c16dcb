"""What Discord's adapter makes of everything that people send, and which history it reads."""

import asyncio
import time

import pytest

from channels.discord import reader
from channels.types import Edit
from tests.channels.discord.helpers import requests, texts
from tests.loopback.discord import FORUM, iso
from tests.loopback.platform import eventually

SERVICE_TYPES = [*range(1, 13), *range(14, 19), 21, 22, *range(24, 30), 31, 32, *range(36, 40), 44, 46]
POLL = {
    "question": {"text": "Lunch?"},
    "allow_multiselect": True,
    "answers": [
        {"answer_id": 1, "poll_media": {"text": "Pizza", "emoji": {"name": "🍕"}}},
        {"answer_id": 2, "poll_media": {"text": "Soup"}},
    ],
    "results": {"answer_counts": [{"id": 2, "count": 3}]},
}


async def last(discord, host, ada, group):
    await discord.say(group, ada, "the end")
    await host.wait_for("the end")
    return host.offered[-2]


async def test_only_the_types_that_somebody_wrote_are_offered(discord, host, channel, ada, group):
    for kind in sorted([0, 19, 20, 23, *SERVICE_TYPES]):
        discord.post(group.chat, ada, f"<@{discord.bot.id}> {kind}", type=kind)
    await last(discord, host, ada, group)
    assert texts(host) == ["0", "19", "20", "23", "the end"]


@pytest.mark.parametrize(
    ("fields", "name", "text"),
    [
        ({"poll": POLL}, "poll", "Lunch? (several answers)\n- 🍕 Pizza\n- Soup (votes: 3)"),
        *(({"sticker_items": [{"id": "1", "name": "Wave", "format_type": n}]}, "sticker", "Wave") for n in range(1, 5)),
        ({"activity": {"type": 1}, "application": {"name": "Chess"}}, "invitation", "to join Chess"),
        ({"shared_client_theme": {"colors": ["5865F2"]}}, "theme", "colours 5865F2"),
    ],
)
async def test_what_is_no_file_arrives_in_words(discord, host, channel, ada, group, fields, name, text):
    discord.post(group.chat, ada, "", **fields)
    [thing] = (await last(discord, host, ada, group)).attachments
    assert (thing.name, thing.text) == (name, text)


async def test_a_voice_message_and_a_long_paste_are_files(discord, host, channel, ada, group):
    voice, paste = (
        discord.attachment("voice-message.ogg", b"a", "audio/ogg"),
        discord.attachment("message.txt", b"", ""),
    )
    discord.post(group.chat, ada, "", attachments=[voice, paste | {"content_type": "text/plain; charset=utf-8"}])
    files = (await last(discord, host, ada, group)).attachments
    assert [(f.kind, f.media_type, f.seconds) for f in files] == [
        ("audio", "audio/ogg", 30),
        ("file", "text/plain", None),
    ]


async def test_markup_keeps_its_meaning(discord, host, channel, ada, group):
    await discord.say(group, ada, "~~Monday~~ ||x|| [a](https://a.bc) at <t:1618953630:R>, see </model fast:12>")
    assert (
        await host.wait_for("Monday")
    ).text == "~~Monday~~ ||x|| [a](https://a.bc) at 2021-04-20 21:20 UTC, see /model fast"


async def test_an_apps_components_are_read_with_their_files(discord, host, channel, ada, group):
    file = discord.attachment("log", b"the log", "text/plain")
    link = {"type": 2, "label": "Open", "url": "https://a.bc/1"}
    inside = [
        {"type": 9, "components": [{"type": 10, "content": "Build failed"}], "accessory": link},
        {"type": 12, "items": [{"media": {"url": "https://a.bc/chart.png"}}]},
        {"type": 13, "file": {"url": file["url"], "attachment_id": file["id"]}},
        {"type": 14},
        {"type": 1, "components": [{"type": 3, "placeholder": "Then", "options": [{"label": "Retry"}]}]},
    ]
    discord.post(group.chat, discord.person("CI", is_bot=True), "", components=[{"type": 17, "components": inside}])
    message = await host.wait_for("Build failed")
    assert message.text == "Build failed\n[Open](https://a.bc/1)\n[Then]\n- Retry\nhttps://a.bc/chart.png"
    assert [await channel.download(each, 100) for each in message.attachments] == [b"the log"]


async def test_a_links_preview_is_not_the_senders_words(discord, host, channel, ada, group):
    discord.post(group.chat, ada, "https://a.bc/post", embeds=[{"type": "rich", "description": "a stranger's words"}])
    assert (await host.wait_for("a.bc")).text == "https://a.bc/post"


async def test_a_forward_has_its_origin_and_a_file_whose_link_is_renewed(discord, host, channel, ada, group):
    forward = await discord.forward(group, ada, f"/stop <@{discord.bot.id}>", "news", attach=("a.txt", b"inside"))
    message = await last(discord, host, ada, group)
    [inner] = message.forwarded
    assert (message.text, message.command, message.mentions_bot, message.quote) == ("", None, False, None)
    assert (inner.name, inner.text) == ("#news", "/stop @Baton")
    discord.expire_links()
    assert await channel.download(inner.attachments[0], 100) == b"inside"
    await discord.say(group, ada, "about that", reply_to=forward)
    quote = (await host.wait_for("about that")).quote
    assert (quote.text, quote.attachments[0].name) == (inner.text, "a.txt")


async def test_a_reply_without_its_original_fetches_it_with_its_file(discord, host, channel, ada, group):
    original = await discord.say(group, discord.person("Grace"), "the figures", attach=("q3.csv", b"1,2"))
    for text, id_ in (("found", original), ("lost", "404")):
        discord.post(group.chat, ada, text, type=19, message_reference={"message_id": id_})
    discord.post(group.chat, ada, "deleted", type=19, message_reference={"message_id": "5"}, referenced_message=None)
    found, lost, deleted = [(await host.wait_for(text)).quote for text in ("found", "lost", "deleted")]
    assert (found.name, found.text, lost, deleted) == ("Grace", "the figures", None, None)
    assert await channel.download(found.attachments[0], 100) == b"1,2"
    assert not requests(discord, "GET", "/messages/5")


async def test_a_threads_root_brings_its_file_and_both_have_titles(discord, host, channel, ada):
    post = await discord.thread(discord.group(FORUM, "help"), ada, "Printer")
    discord.update(post, post.thread, attachments=[discord.attachment("error.txt", b"jam", "text/plain")])
    await discord.say(post, ada, "why?")
    message = await host.wait_for("why?")
    assert (message.chat_title, message.thread_title) == ("help", "Printer")
    [root] = await channel.thread_history(message, 30)
    assert await channel.download(root.attachments[0], 100) == b"jam"


async def test_an_edit_is_offered_and_a_preview_or_a_pin_is_not(discord, host, channel, ada, group):
    id_ = await discord.say(group, ada, "for two")
    discord.update(group, id_, embeds=[{"type": "link", "title": "a preview"}])
    await discord.edit(group, ada, id_, "for six", mention=True)
    discord.update(group, id_, pinned=True)
    discord.update(group, id_, edited_timestamp=iso(time.time() - 3600), content="edited long ago, pinned now")
    await last(discord, host, ada, group)
    first, edit, _ = host.messages
    assert (edit.text, edit.mentions_bot, edit.message_id, edit.edit) == (
        "for six",
        True,
        id_,
        Edit(id_, first.sent_at),
    )
    assert (first.chat_title, first.thread_title) == ("room-0", None)


# History from before the bot had access


@pytest.mark.parametrize("how", ["overwrite", "role"])
@pytest.mark.parametrize("when", ["running", "running, and then a restart", "off"])
async def test_nothing_from_before_a_channel_was_opened_is_read(discord, host, started, ada, group, how, when):
    def open_up():
        discord.restrict(group, to=discord.bot.id) if how == "overwrite" else discord.give_bot_role("77")

    other = discord.group()
    discord.restrict(group, to="77")
    async with started():
        thread = await discord.thread(group, ada, "too old")
        for place in (group, thread):
            await discord.say(place, ada, "too old", mention=True)
        await asyncio.sleep(0.01)
        if when != "off":
            open_up()
        await discord.say(other, ada, "elsewhere")
        await host.wait_for("elsewhere")
        if when == "running":
            for place in (group, thread):
                await discord.say(place, ada, "new")
            await eventually(lambda: texts(host).count("new") == 2)
        before = discord.new_id()
    if when == "off":
        open_up()
    else:
        await discord.say(group, ada, "while off")
    async with started():
        await eventually(lambda: host.state.get(f"guild:{discord.guild}", "") > before or when == "off")
        for number, place in enumerate((group, thread)):
            await discord.say(place, ada, f"live {number}")
            await host.wait_for(f"live {number}")
    assert "too old" not in texts(host)
    assert ("while off" in texts(host)) == (when != "off")


async def test_nor_from_a_time_in_which_it_was_shut_out(discord, host, channel, ada, group):
    await discord.say(group, ada, "before")
    await host.wait_for("before")
    discord.restrict(group)
    await discord.say(group, ada, "secret")
    await asyncio.sleep(0.01)
    discord.restrict(group, to=discord.bot.id)
    await eventually(lambda: f'"{group.chat}": 1' in host.state[f"access:{discord.guild}"])
    discord.gateway.sessions.clear()
    await discord.drop_connections()
    await discord.say(group, ada, "after")
    await host.wait_for("after")
    assert texts(host) == ["before", "after"]


async def test_nor_from_a_private_thread_before_the_bot_was_added(discord, host, channel, ada, group):
    thread = await discord.thread(group, ada, "between us", private=True, with_bot=False)
    discord.add_bot_to(thread, at=time.time() + 0.002)
    await discord.say(thread, ada, "join us", mention=True)
    await host.wait_for("join us")
    assert texts(host) == ["join us"]


# Catching up


@pytest.mark.parametrize("trouble", [{"fail_history_with": 503}, {"history_seconds": 1}])
async def test_new_messages_pass_a_stuck_history_which_follows(
    discord, host, started, ada, group, monkeypatch, trouble
):
    monkeypatch.setattr(reader, "LONGEST_HOLD", 0.1)
    async with started():
        pass
    await discord.say(group, ada, "missed")
    vars(discord.rest).update(trouble)
    async with started():
        for text in ("one", "two"):
            await discord.say(group, ada, text)
        await host.wait_for("two")
        assert not any(key.endswith(group.chat) for key in host.state)
        discord.rest.fail_history_with = None
        await host.wait_for("missed")
        await last(discord, host, ada, group)
    assert texts(host) == ["one", "two", "missed", "the end"]
