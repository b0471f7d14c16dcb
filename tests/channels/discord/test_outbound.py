"""How Discord's adapter answers, and how it takes Discord's limits, errors and close codes."""

import asyncio
import time
from dataclasses import replace

import pytest

from channels.discord import connection, working
from channels.errors import Refused, TryAgain
from channels.types import Address, Button, File, Outgoing, Question
from tests.channels.discord.helpers import EPHEMERAL, outgoing, requests, unsure, why_down
from tests.loopback.discord_rest import SILENT, VOICE, ApiError
from tests.loopback.platform import eventually

OPUS = b"OggS" + bytes(24) + b"OpusHead" + bytes(40) + b"OggS\0\4" + (120_000).to_bytes(8, "little") + bytes(20)


def upload(place, name, content):
    return Outgoing(Address("discord", place.chat), "file", file=File(name, content))


async def test_a_preview_is_silent_and_the_answer_notifies_the_asker(discord, channel, ada, group):
    asked = await discord.say(group, ada, "hello")
    for preview in (True, False):
        id_ = await channel.send(outgoing(channel, group, "Hi", f"key-{preview}", reply_to=asked, preview=preview))
        message, body = discord.history[group.chat][id_], discord.rest.bodies[id_]
        assert (message["referenced_message"]["id"], bool(message["flags"] & SILENT)) == (asked, preview)
        assert body["allowed_mentions"].get("replied_user", False) is not preview


@pytest.mark.parametrize("trouble", ["deleted", "a system message", "no history"])
async def test_a_reply_that_cannot_be_one_is_an_ordinary_message(discord, ada, group, trouble):
    channel, asked = discord.adapter("discord"), discord.post(group.chat, ada, "hello")
    if trouble == "deleted":
        del discord.history[group.chat][asked["id"]]
    asked["type"] = 7 if trouble == "a system message" else 0
    discord.can_read_history = trouble != "no history"
    id_ = await channel.send(outgoing(channel, group, "**Hi**", reply_to=asked["id"]))
    assert (discord.texts(), discord.history[group.chat][id_]["type"]) == (["**Hi**"], 0)


async def test_a_lost_answer_is_not_mistaken_for_its_preview(discord, group, earlier):
    channel = discord.adapter("discord")
    preview = await earlier(outgoing(channel, group, "The whole …", "preview", preview=True), 599)
    assert await channel.send(unsure(outgoing(channel, group, "The whole reply"))) != preview
    assert await channel.send(unsure(outgoing(channel, group, "…", "preview", preview=True))) == preview


@pytest.mark.parametrize("allowed", [True, False])
async def test_opus_is_a_voice_message_where_those_are_allowed(discord, group, allowed):
    discord.can_send_voice = allowed
    body = discord.rest.bodies[await discord.adapter("discord").send(upload(group, "a.ogg", OPUS))]
    assert (bool(body["flags"] & VOICE), body["attachments"][0].get("duration_secs")) == (
        allowed,
        2.5 if allowed else None,
    )
    assert (discord.shown[0].file, discord.refusals) == (("a.ogg", OPUS), [])


@pytest.mark.parametrize(
    ("name", "content", "shown"),
    [("chart", b"\x89PNG\r\n", "chart.png"), ("song", b"ID3\x04", "song.mp3"), ("notes", b"text", "notes")],
)
async def test_a_picture_or_sound_gets_the_extension_that_shows_it(discord, group, name, content, shown):
    await discord.adapter("discord").send(upload(group, name, content))
    assert discord.shown[0].file == (shown, content)


@pytest.mark.long
async def test_a_slow_upload_finishes_and_a_text_passes_it(discord, channel, group):
    discord.rest.upload_seconds = 10.5  # longer than any other request may take
    await asyncio.gather(channel.send(upload(group, "a.bin", b"a")), channel.send(outgoing(channel, group, "text")))
    assert [bool(shown.file) for shown in discord.shown] == [False, True]


async def test_a_reaction_is_the_receipt_while_the_bot_works(discord, channel, ada, group, monkeypatch):
    monkeypatch.setattr(working, "_RECEIPT_AFTER", 0)
    asked, address = await discord.say(group, ada, "hello"), Address("discord", group.chat)
    async with channel.working(address, asked):
        await eventually(lambda: discord.reactions == {(asked, "👀")})
    await eventually(lambda: not discord.reactions)
    discord.can_react = False
    for _ in range(2):
        async with channel.working(address, asked):
            await asyncio.sleep(0.15)
    assert len(requests(discord, "PUT", "/@me")) == 2


async def test_where_the_bot_cannot_post_a_command_is_answered_through_it(discord, host, channel, ada, group):
    discord.restrict(group)
    await discord.command(group, ada, "help")
    question = Question((await host.wait_for("/help")).id, ada.id, "group")
    answer = outgoing(channel, group, "@everyone help", question=question, buttons=(Button("More", "/more"),))
    id_ = await channel.send(answer)
    await channel.edit(id_, replace(answer, buttons=()))
    await channel.send(replace(upload(group, "a.ogg", OPUS), question=question))
    assert [(shown.text, shown.pings, shown.buttons) for shown in discord.shown] == [
        ("@everyone help", [], {}),
        ("", [], {}),
    ]
    assert all(body["flags"] & EPHEMERAL for body in discord.rest.bodies.values())
    discord.interactions[question.id]["began"] -= 900
    with pytest.raises(Refused, match="Missing Access"):
        await channel.send(answer)


# Limits and errors


async def test_a_global_limit_stops_every_request_but_an_interactions(discord, host, channel, ada, group):
    await eventually(lambda: discord.menu and requests(discord, "GET", "/archived/private"))
    discord.rest.limited_until = time.monotonic() + 6
    for place in (group, discord.dm(ada)):
        with pytest.raises(TryAgain) as failure:
            await channel.send(outgoing(channel, place, "hello"))
        assert (failure.value.whole_channel, round(failure.value.after)) == (True, 6)
    async with channel.working(Address("discord", group.chat), None):
        await discord.command(group, ada, "help")
        await eventually(lambda: next(iter(discord.interactions.values()))["answer"])
    assert len(discord.refusals) == 1


async def test_an_empty_bucket_is_not_tried_and_holds_up_no_other_room(discord, channel, ada, group):
    discord.enforce_rates = True
    for number in range(5):
        await channel.send(outgoing(channel, group, "hello", f"key-{number}"))
    with pytest.raises(TryAgain) as failure:
        await channel.send(outgoing(channel, group, "one too many", "key-5"))
    await channel.send(outgoing(channel, discord.dm(ada), "elsewhere", "key-6"))
    assert (failure.value.whole_channel, discord.refusals) == (False, [])


@pytest.mark.parametrize(
    ("codes", "failure"),
    [
        ([20016, 20028, 20029, 40003, 40004, 40006, 40062, 40333, 110001, 130000], TryAgain),
        (
            [10003, 20009, 40005, 40058, 50001, 50007, 50008, 50009, 50013, 50278, 160005, 200000, 240000, 400001],
            Refused,
        ),
    ],
)
async def test_an_error_is_tried_again_or_given_up_with_its_reason(discord, channel, group, codes, failure):
    for code in codes:
        discord.rest.errors.append(ApiError(403, code, "The reason"))
        with pytest.raises(failure, match=rf"The reason \(code {code}\)"):
            await channel.send(outgoing(channel, group, "hello"))


@pytest.mark.parametrize("where", ["rest", "websocket", "identify"])
async def test_a_limit_at_connecting_says_how_long_to_wait(discord, host, where):
    discord.rest.limited_until = time.monotonic() + 6 * (where == "rest")
    discord.gateway.busy, discord.gateway.refuse_identifies = where == "websocket", where == "identify"
    down = await why_down(discord, host)
    assert (down.after, down.needs_owner) == (5 if where == "identify" else 6, False)


@pytest.mark.parametrize("code", [4004, 4010, 4011, 4012, 4013, 4014])
async def test_a_close_code_that_forbids_reconnecting_needs_the_owner(discord, host, channel, code):
    await discord.gateway.close(code)
    assert (await eventually(lambda: host.downs))[0].needs_owner
    assert discord.gateway.resumes == 0


@pytest.mark.parametrize("code", [1001, 4000, 4001, 4002, 4003, 4005, 4007, 4008, 4009])
async def test_any_other_resumes_unless_the_session_is_over(discord, host, channel, ada, group, code, monkeypatch):
    monkeypatch.setattr(connection, "_SLOW_DOWN", 0.1)
    await discord.gateway.close(code)
    await discord.say(group, ada, "in the gap")
    await host.wait_for("in the gap")
    assert (discord.gateway.identifies, discord.gateway.resumes) == ((2, 0) if code in (4003, 4007, 4009) else (1, 1))


@pytest.mark.parametrize(("op", "data", "resumes"), [(7, None, 1), (9, True, 1), (9, False, 0)])
async def test_reconnect_and_invalid_session_are_obeyed(discord, channel, op, data, resumes):
    await discord.gateway.tell(op, data)
    await eventually(lambda: discord.gateway.identifies + discord.gateway.resumes == 2)
    assert discord.gateway.resumes == resumes
