import asyncio
import io
import socket
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from PIL import Image

from channels.errors import ChannelDown, Refused, TryAgain, Unsupported
from channels.telegram import outbound
from channels.telegram.channel import TelegramChannel
from channels.types import (
    REPEAT_MARK,
    Address,
    Entity,
    File,
    Outgoing,
    Part,
)
from tests.channels.telegram.conftest import outgoing
from tests.loopback.host import running
from tests.loopback.telegram_checks import ApiError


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


async def test_a_refused_connection_leaves_no_doubt_but_silence_does(telegram, host, dm, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        channel = TelegramChannel("work", telegram.token, f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        with pytest.raises(TryAgain) as refused:
            await channel.send(outgoing(dm))
        with pytest.raises(ChannelDown, match="cannot be reached") as down:
            await channel.run(host)
    telegram.hang_sends = True
    monkeypatch.setattr("channels.telegram.channel.TIMEOUT_SECONDS", 1)
    with pytest.raises(TryAgain) as silence:
        await telegram.adapter("work").send(outgoing(dm))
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


async def test_a_groups_topics_share_its_limits(telegram):
    channel = telegram.adapter("work")
    rates = channel.rates(Address("work", "-1001", "7"), edit=True)
    assert rates == channel.rates(Address("work", "-1001"), edit=False)
    assert {(rate.count, rate.seconds) for rate in rates} == {(1, 1), (30, 1), (20, 60)}


def replied_to(telegram, shown):
    return str(telegram.sent[shown.chat, shown.id].get("reply_to_message", {}).get("message_id"))


async def test_an_answer_is_a_reply_and_arrives_though_its_question_is_gone(telegram, ada):
    channel, group = telegram.adapter("work"), telegram.group()
    kept, gone = await telegram.say(group, ada, "one"), await telegram.say(group, ada, "two")
    telegram.remove(group, gone)
    await channel.send(outgoing(group, reply_to=kept))
    await channel.send(outgoing(group, reply_to=gone))
    telegram.errors["sendMessage"] = [ApiError("Bad Request: REPLY_MESSAGE_ID_INVALID")]
    await channel.send(outgoing(group, reply_to=kept))
    assert [replied_to(telegram, shown) for shown in telegram.shown] == [kept, "None", "None"]


async def test_all_that_is_sent_to_a_posts_comments_shows_under_it(telegram, ada):
    channel, comments = telegram.adapter("work"), telegram.channel_post(telegram.group(), "News")
    kept, gone = await telegram.say(comments, ada, "one"), await telegram.say(comments, ada, "two")
    telegram.remove(comments, gone)
    for reply_to in (kept, gone, None):
        await channel.send(outgoing(comments, reply_to=reply_to))
    await channel.send(replace(outgoing(comments), part=None, file=File("a.txt", b"words")))
    post = comments.thread.removeprefix("post-")
    assert [replied_to(telegram, shown) for shown in telegram.messages(comments)] == [kept, post, post, post]


async def test_a_private_chats_preview_is_a_draft_and_a_groups_is_a_silent_message(telegram, ada, dm):
    channel, topic, group = telegram.adapter("work"), await telegram.thread(dm, ada, "Plans"), telegram.group()
    for place in (topic, group):
        kind = channel.preview_style(outgoing(place).address, None).kind
        preview = await channel.send(outgoing(place, "one", preview=True, preview_kind=kind))
        await channel.edit(preview, outgoing(place, "one two", preview=True, preview_kind=kind))
        await channel.send(outgoing(place, "one two three"))
    number = telegram.drafts[0][1]
    assert telegram.drafts == [(topic, number, "one"), (topic, number, "one two")]
    assert (telegram.texts(topic), [shown.text for shown in telegram.silent]) == (["one two three"], ["one two"])
    assert telegram.refusals == []


@pytest.mark.parametrize("whole_server", [True, False])
async def test_where_drafts_are_refused_previews_become_messages(telegram, dm, whole_server):
    channel, other = telegram.adapter("work"), telegram.dm(telegram.person("Bo"))
    refusal = ("Not Found: method not found", 404) if whole_server else ("Bad Request: TEXTDRAFT_PEER_INVALID",)
    telegram.errors["sendMessageDraft"] = [ApiError(*refusal)]
    with pytest.raises(Unsupported) as failure:
        await channel.send(outgoing(dm, preview=True, preview_kind="draft"))
    kinds = [channel.preview_style(outgoing(place).address, None).kind for place in (dm, other)]
    assert kinds == ["message", "message" if whole_server else "draft"]
    assert "token" not in str(failure.value)


def picture(size, format="PNG"):
    Image.new("L", size).save(stream := io.BytesIO(), format)
    return stream.getvalue()


OPUS = b"OggS" + bytes(24) + b"OpusHead"


@pytest.mark.parametrize(
    ("name", "content", "refusal", "shown_as"),
    [
        ("chart.png", lambda: picture((80, 60)), None, "photo"),
        ("chart.jpg", lambda: picture((80, 60), "JPEG"), None, "photo"),
        ("screenshot.png", lambda: picture((400, 12_000)), None, "document"),
        ("heavy.png", lambda: picture((80, 60)) + bytes(11 * 2**20), None, "document"),
        ("broken.png", lambda: b"\x89PNG\r\n but no picture", None, "document"),
        ("moving.gif", lambda: picture((80, 60), "GIF"), None, "document"),
        (
            "chart.png",
            lambda: picture((8, 6)),
            ("sendPhoto", "not enough rights to send photos to the chat"),
            "document",
        ),
        ("note.ogg", lambda: OPUS, None, "voice"),
        ("note.ogg", lambda: OPUS, ("sendVoice", "VOICE_MESSAGES_FORBIDDEN"), "document"),
        ("song.mp3", lambda: b"ID3\x03 and so on", None, "audio"),
        ("song.m4a", lambda: b"\0\0\0 ftypM4A and so on", None, "audio"),
        ("song.flac", lambda: b"fLaC and so on", None, "document"),
    ],
)
async def test_a_file_shows_as_what_it_is_or_else_arrives_unchanged(telegram, dm, name, content, refusal, shown_as):
    if refusal:
        telegram.errors[refusal[0]] = [ApiError(f"Bad Request: {refusal[1]}", fault=False)]
    await telegram.adapter("work").send(Outgoing(Address("work", dm.chat), "key", file=File(name, content())))
    [shown] = telegram.shown
    assert shown_as in telegram.sent[shown.chat, shown.id]
    assert (shown.file, telegram.refusals) == ((name, content()), [])


@pytest.mark.parametrize(
    "error",
    [
        ApiError("Bad Request: TOPIC_CLOSED"),
        ApiError("Bad Request: chat not found"),
        ApiError("Forbidden: bot was kicked from the supergroup chat", 403),
        ApiError("Forbidden: user is deactivated", 403),
    ],
)
async def test_a_place_that_takes_nothing_is_given_up_after_one_upload(telegram, dm, error):
    telegram.errors["sendPhoto"] = [error]
    with pytest.raises(Refused, match="(?i)" + str(error).partition(": ")[2]):
        await telegram.adapter("work").send(
            Outgoing(Address("work", dm.chat), "key", file=File("a.png", picture((8, 6))))
        )
    assert telegram.calls == {"sendPhoto": 1}


@pytest.mark.long
async def test_an_upload_goes_on_for_as_long_as_it_moves(telegram, dm, monkeypatch):
    monkeypatch.setattr(outbound, "_UPLOAD_SECONDS", 1)

    async def copy(reader, writer):
        while piece := await reader.read(2**16):
            writer.write(piece)
            await asyncio.sleep(0.005)
        writer.close()

    async def relay_slowly(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", telegram.url.rpartition(":")[2])
        await asyncio.gather(copy(reader, requests), copy(answers, writer))

    async with await asyncio.start_server(relay_slowly, "127.0.0.1") as relay:
        channel = TelegramChannel("work", telegram.token, f"http://127.0.0.1:{relay.sockets[0].getsockname()[1]}")
        await channel.send(Outgoing(Address("work", dm.chat), "key", file=File("film.bin", bytes(40_000_000))))
    assert [len(shown.file[1]) for shown in telegram.shown] == [40_000_000]
