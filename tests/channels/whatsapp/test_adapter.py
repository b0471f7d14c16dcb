"""What is particular to WhatsApp. The rest is in the contract suite."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from channels.errors import ChannelDown, Refused, TryAgain
from channels.types import Address, File, Outgoing, Part
from channels.whatsapp import WhatsApp as Description
from channels.whatsapp import WhatsAppSettings, inbound
from channels.whatsapp.render import split
from channels.whatsapp.wire import Wire
from tests.loopback.host import RecordingHost, running
from tests.loopback.platform import eventually
from tests.loopback.whatsapp import WhatsApp

PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture
async def server():
    async with WhatsApp() as server:
        server.creator = server.person("Ada")
        yield server


@pytest.fixture
def host():
    return RecordingHost()


def say(server, text, **how):
    return server.say(None, server.creator, text, **how)


def outgoing(server, to=None, **fields):
    return Outgoing(Address("main", (to or server.creator).id), "key", **fields)


def heard(host):
    return [message.text for message in host.offered]


async def test_a_first_start_takes_the_last_hour_and_a_later_one_everything(server, host):
    await say(server, "yesterday", at=time.time() - 86400)
    await say(server, "just before", at=time.time() - 600)
    async with running(server.adapter("main"), host):
        await eventually(lambda: server.read)
    host.state["since"] = str(time.time() - 7 * 86400)  # a week passes
    await say(server, "while it was off", at=time.time() - 2 * 86400)
    async with running(server.adapter("main"), host):
        await host.wait_for("while it was off")
    assert heard(host) == ["just before", "while it was off"]


async def test_a_message_is_marked_read_only_once_it_is_stored(server, host):
    host.failures = 2
    message_id = await say(server, "keep me")
    async with running(server.adapter("main"), host):
        await eventually(lambda: server.read)
    assert (heard(host), server.read, len(host.downs)) == (["keep me"], [message_id], 2)


async def test_another_agents_key_does_not_inherit_the_offset(server, host):
    for number in range(3):
        await say(server, f"old {number}")
    async with running(server.adapter("main"), host):
        await eventually(lambda: server.read)
    async with WhatsApp() as other:
        await other.say(None, other.person("Ada"), "first to the new agent")
        async with running(other.adapter("main"), host):
            await host.wait_for("first to the new agent")


async def test_after_a_restore_what_was_answered_is_left_alone(server, host):
    async with running(server.adapter("main"), host):
        pass
    await say(server, "answered since the backup", at=time.time() - 60)
    host.state |= Description("whatsapp").cursors_at(host.state, datetime.fromtimestamp(time.time() - 30, UTC))
    await say(server, "new")
    async with running(server.adapter("main"), host):
        await host.wait_for("new")
    assert heard(host) == ["new"]


async def test_a_stream_of_receipts_and_messages_keeps_within_every_limit(server, host):
    async with running(server.adapter("main"), host):
        for number in range(60):
            last = await say(server, f"number {number}")
            await asyncio.sleep(0.02)
        await eventually(lambda: last in server.read)
    assert (len(host.offered), server.refusals, host.downs) == (60, [], [])


async def test_every_kind_reaches_the_model_and_a_broken_one_stops_nothing(server, host):
    ada = server.creator
    server.add(ada, "sticker", {"id": "1", "mime_type": "image/webp"})
    server.add(ada, "video", {"id": "2", "mime_type": "video/mp4", "caption": "/pickup"})
    server.add(ada, "audio", {"id": "3", "mime_type": "audio/ogg; codecs=opus", "voice": True})
    server.add(ada, "audio", {"id": "4", "mime_type": "audio/mpeg"})
    server.add(ada, "location", {"latitude": 52.5, "name": "Café"})
    server.add(ada, "text", "not an object")
    server.add(ada, "text", {"body": "not ~red~"}, timestamp=None)
    async with running(server.adapter("main"), host):
        await host.wait_for("not ~red~")
    files = [(file.name, file.kind, file.is_voice_note) for each in host.offered for file in each.attachments]
    assert files == [
        ("sticker.webp", "image", False),
        ("video.mp4", "video", False),
        ("voice.ogg", "audio", True),
        ("audio.mp3", "audio", False),
        ("location", "other", False),
    ]
    assert host.offered[1].command.name == "pickup" and "Café" in host.offered[4].attachments[0].text


async def test_more_files_than_a_minute_allows_are_all_fetched(server, host):
    await say(server, "", attach=[(f"{number}.txt", b"%d" % number) for number in range(14)])
    async with running(channel := server.adapter("main"), host):
        await eventually(lambda: len(host.offered) == 14)
    contents = await asyncio.gather(*(channel.download(each.attachments[0], 99) for each in host.offered))
    assert contents == [b"%d" % number for number in range(14)]


async def test_a_wrong_key_is_not_taken_for_an_expired_file(server, host):
    await say(server, "this", attach="notes.txt")
    async with running(channel := server.adapter("main"), host):
        [file] = (await host.wait_for("this")).attachments
    server.token_valid = False
    with pytest.raises(TryAgain, match="token"):
        await channel.download(file, 99)


async def test_a_refused_text_is_not_taken_for_a_wrong_key(server):
    channel, message = server.adapter("main"), outgoing(server, part=Part("a" * 5000, "a"))
    with pytest.raises(Refused, match="body"):
        await channel.send(message)
    server.token_valid = False
    with pytest.raises(TryAgain, match="token"):
        await channel.send(message)


async def test_the_key_is_judged_by_an_errors_code_and_not_its_words(server):
    server.fail_statuses_with = 403, 131005, "user:5091310090 is not the creator"
    with pytest.raises(Refused, match="131005"):
        await Wire(WhatsAppSettings(token=server.token, api_url=server.settings()["apiUrl"])).try_key()


def test_a_page_with_odd_parts_still_gives_its_messages():
    contacts = [{"profile": {"name": "?"}}, {"wa_id": "user:2", "profile": "x"}, None]
    value = {"contacts": [*contacts, {"wa_id": "user:1", "profile": {"name": "Ada"}}]}
    page = {"entry": [None, {"changes": None}, {"changes": [{"value": None}, {"value": value}]}]}
    assert [inbound.names_in(each)["user:1"] for each in inbound.values_in(page)] == ["Ada"]


async def test_a_second_poller_is_reported(server, host):
    first = asyncio.create_task(server.adapter("main").run(host))
    await eventually(lambda: len(server.polls) == 2)
    async with running(server.adapter("main"), RecordingHost()):
        with pytest.raises(ChannelDown, match="Another program"):
            await first
    assert "rival_seen_at" in host.state


async def test_the_check_tries_the_key_without_polling(server):
    async def findings():
        settings = WhatsAppSettings(token=server.token, api_url=server.settings()["apiUrl"])
        check = Description("whatsapp").check("main", settings, probe=False, in_groups=False)
        return [(each.level, each.wrong_key) async for each in check]

    assert await findings() == [("ok", False)]
    server.token_valid = False
    assert (await findings(), server.polls) == ([("error", True)], [])


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("chart.png", PNG, "image"),
        pytest.param("huge.png", PNG + bytes(5 * 2**20), "document", id="huge"),
        ("moving.gif", b"GIF89a", "document"),
        ("answer.ogg", b"OggS" + bytes(24) + b"OpusHead", "audio"),
        ("sound.wav", b"RIFF....WAVE", "document"),
        ("clip.mp4", b"....ftypisom", "video"),
        ("table.csv", b"a,b", "document"),
        ("report.pdf", b"%PDF-1.7", "document"),
    ],
)
async def test_a_file_goes_in_the_best_form_that_is_taken(server, name, content, kind):
    await server.adapter("main").send(outgoing(server, file=File(name, content), unsure_since=datetime.now(UTC)))
    assert (server.sent[0]["type"], server.shown[0].file[1], server.refusals) == (kind, content, [])


async def test_failures_are_told_apart(server):
    channel, [part] = server.adapter("main"), split("hello")
    for server.fail_sends_with, is_unknown in ((429, False), (503, False), (500, True)):
        with pytest.raises(TryAgain) as failure:
            await channel.send(outgoing(server, part=part))
        assert failure.value.may_have_arrived == is_unknown
    server.fail_sends_with = None
    with pytest.raises(Refused, match="creator"):
        await channel.send(outgoing(server, server.person("Bob"), part=part))
    await channel.send(outgoing(server, part=part, reply_to="wamid.unknown"))
    assert server.texts() == ["hello"]


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("**bold**, *italic*, ~~struck~~ and `code`", "*bold*, _italic_, ~struck~ and `code`"),
        ("# Plan\n\n1. one\n   - two\n\n> said", "*Plan*\n\n1. one\n   - two\n\n> said"),
        ("[docs](https://a.org/a_b_) <https://a.org/_x_>", "docs (https://a.org/a_b_) https://a.org/_x_"),
        ("2*3*4 in snake_case_name, ~5 or ~6", "2*3*4 in snake_case_name, ~5 or ~6"),
        (r"call __init__ with \*a b\*", "call `__init__` with `*a b*`"),
        ("这是**重点**内容", "这是重点内容"),
        ("```python\nprint(1)\n```", "```print(1)```"),
        ("````\na ``` b\n````", "```a `\u200b`` b```"),
    ],
)
def test_markup_is_whatsapps_own(markdown, expected):
    assert [part.text for part in split(markdown)] == [expected]


def test_a_table_keeps_its_columns():
    [part] = split("| a | b |\n|---|---|\n| one | two |")
    head, *_, row = part.text.strip("`").splitlines()
    assert part.text.startswith("```") and head.index("b") == row.index("two")
