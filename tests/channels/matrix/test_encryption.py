"""End-to-end encryption, between the adapter and a second real client, on a real Synapse."""

import asyncio
import io
import json
from datetime import UTC, datetime

import pytest
from PIL import Image

import channels.matrix
from channels.errors import ChannelDown, Refused, TryAgain
from channels.types import Address, File, Outgoing
from tests.loopback.host import RecordingHost, running
from tests.loopback.matrix import room_of
from tests.loopback.matrix_client import Client
from tests.loopback.platform import eventually

pytestmark = pytest.mark.long


async def send(channel, place, text, **more):
    [part] = channel.split(text)
    return await channel.send(Outgoing(Address("main", place.chat), f"key-{abs(hash(text))}", part, **more))


async def encrypted_dm(matrix, ada):
    place = matrix.invite_to_new_room(ada, direct=True, encrypted=True)
    await eventually(lambda: matrix.membership(place, ada)["membership"] == "join")
    return place


async def test_texts_edits_replies_and_files_go_both_ways_and_the_server_sees_none(matrix, host, ada, tmp_path):
    async with running(matrix.adapter("main"), host) as channel, Client(matrix, ada, tmp_path) as client:
        dm = await encrypted_dm(matrix, ada)
        first = await client.say(dm, "the secret is quince")
        assert (await host.wait_for("quince")).kind == "direct"
        new = {"m.new_content": {"msgtype": "m.text", "body": "the secret is medlar"}}
        await client.say(dm, "* medlar", **new, **{"m.relates_to": {"rel_type": "m.replace", "event_id": first}})
        assert (await host.wait_for("medlar")).edit.original_id == first
        await client.say(dm, "as I said", **{"m.relates_to": {"m.in_reply_to": {"event_id": first}}})
        assert (await host.wait_for("as I said")).quote.text == "the secret is medlar"

        await client.attach(dm, "plan.txt", b"dig at dawn")
        [file] = await eventually(lambda: host.messages[-1].attachments)
        assert await matrix.adapter("main").download(file, 100) == b"dig at dawn"
        url, key, _, iv = json.loads(file.file_id)
        with pytest.raises(Refused, match="does not fit the key"):
            await channel.download(type(file)("x", file_id=json.dumps([url, key, key, iv])), 100)

        matrix.lose_receipts = 1
        with pytest.raises(TryAgain):
            await send(channel, dm, "**quince** noted")
        id = await send(channel, dm, "**quince** noted", unsure_since=datetime.now(UTC))
        assert list(matrix.contents) == [id]
        assert (await client.wait_for(dm, "quince noted")).formatted_body == "<strong>quince</strong> noted"
        # The largest part still fits, also as an edit, when every character takes twelve bytes.
        await channel.edit(id, Outgoing(Address("main", dm.chat), "k", channel.split("🙂" * 9000)[0]))
        assert (await client.wait_for(dm, "🙂")).source["content"]["m.new_content"]["body"].count("🙂") > 1000
        Image.new("RGB", (3, 2)).save(picture := io.BytesIO(), "PNG")
        await channel.send(Outgoing(Address("main", dm.chat), "file", file=File("quince.png", picture.getvalue())))
        image = await client.wait_for(dm, "quince.png")
        assert await client.download(image) == picture.getvalue()
        assert (image.source["content"]["msgtype"], image.source["content"]["info"]["w"]) == ("m.image", 3)
    assert "quince" not in json.dumps(matrix.call(ada, "GET", f"rooms/{room_of(dm)}/messages?dir=b&limit=50"))


async def test_a_new_device_can_read_and_a_person_who_left_cannot(matrix, host, ada, tmp_path):
    eve = matrix.person("Eve")
    async with running(matrix.adapter("main"), host) as channel, Client(matrix, ada, tmp_path) as client:
        group = matrix.invite_to_new_room(ada, eve, encrypted=True)
        matrix.join(group, eve)
        await eventually(lambda: matrix.membership(group, ada)["membership"] == "join")
        async with Client(matrix, eve, tmp_path) as eves:
            before = await send(channel, group, "for both")
            await eves.wait_for(group, "for both")
            await eves.nio.room_leave(group.chat)
            async with Client(matrix, ada, tmp_path) as phone:
                await phone.say(group, "on my phone")
                await host.wait_for("on my phone")
                after = await send(channel, group, "for Ada")
                await phone.wait_for(group, "for Ada")
            await client.wait_for(group, "for Ada")
            has_key = {session.id for session in eves.nio.olm.inbound_group_store}
            assert [matrix.contents[id]["session_id"] in has_key for id in (before, after)] == [True, False]


async def test_a_message_waits_for_its_key_and_is_reported_if_none_comes(matrix, host, ada, tmp_path, monkeypatch):
    other = matrix.group()
    async with Client(matrix, ada, tmp_path) as client:
        async with running(matrix.adapter("main"), host):
            dm, matrix.hold_keys = await encrypted_dm(matrix, ada), True
            await client.say(dm, "one")
            await matrix.say(dm, ada, "two")
            await matrix.say(other, ada, "elsewhere")
            await host.wait_for("elsewhere")
        matrix.hold_keys = False
        async with running(matrix.adapter("main"), host):
            await host.wait_for("two")
            assert [message.text for message in host.messages] == ["elsewhere", "one", "two"]

            monkeypatch.setattr("channels.matrix.timeline.KEY_WAIT_SECONDS", 0.2)
            matrix.hold_keys = True
            client.nio.invalidate_outbound_session(room_of(dm))
            await client.say(dm, "three")
            [unreadable] = await eventually(lambda: host.messages[-1].attachments)
            assert (unreadable.name, "write it again" in unreadable.text) == ("encrypted message", True)


async def test_lost_keys_ask_for_a_new_token_which_mends_it(matrix, host, ada, tmp_path):
    async def findings():
        return [each.level async for each in channels.matrix.Matrix("matrix").check("", settings(), **how)]

    def settings():
        return channels.matrix.MatrixSettings(**matrix.settings(), user_id=matrix.bot.id)

    how = {"probe": False, "in_groups": True}
    async with Client(matrix, ada, tmp_path) as client:
        async with running(matrix.adapter("main"), host):
            dm = await encrypted_dm(matrix, ada)
        assert await findings() == ["ok"]
        with pytest.raises(ChannelDown, match="Log in again") as down:
            await asyncio.wait_for(matrix.adapter("main").run(fresh := RecordingHost()), 20)
        assert down.value.needs_owner

        for each in (host, fresh):  # a new token with the old store, and with none
            matrix.log_in_again(matrix.bot)
            async with running(matrix.adapter("main"), each) as channel:
                await client.say(dm, "again")
                assert (await each.wait_for("again")).kind == "direct"
                await send(channel, dm, answer := f"answer {each is host}")
                await client.wait_for(dm, answer)

    matrix.log_in_again(matrix.bot)
    async with Client(matrix, matrix.bot, tmp_path) as element:
        matrix.account(matrix.bot)["access_token"] = element.nio.access_token
        assert await findings() == ["ok", "error"]


async def test_keys_from_an_old_backup_go_on_working(matrix, host, ada, tmp_path):
    async with Client(matrix, ada, tmp_path) as client:
        async with running(matrix.adapter("main"), host) as channel:
            dm = await encrypted_dm(matrix, ada)
            await client.say(dm, "before the backup")
            await host.wait_for("before the backup")
            await send(channel, dm, "first")
        backup = dict(host.state)
        async with running(matrix.adapter("main"), host) as channel:
            # The sessions move on, and one-time keys are used up and replaced.
            claim = {"one_time_keys": {matrix.bot.id: {matrix.account(matrix.bot)["device_id"]: "signed_curve25519"}}}
            for _ in range(50):
                matrix.call(ada, "POST", "keys/claim", claim)
            await client.say(dm, "after the backup")
            await host.wait_for("after the backup")
            await eventually(lambda: host.state["account"] != backup["account"])
            await send(channel, dm, "second")
            await client.wait_for(dm, "second")

        restored = RecordingHost()
        restored.state = backup | channels.matrix.Matrix("matrix").cursors_at(backup, datetime.now(UTC))
        async with running(matrix.adapter("main"), restored) as channel, Client(matrix, ada, tmp_path) as phone:
            await send(channel, dm, "third")
            await client.wait_for(dm, "third")
            await client.say(dm, "restored")
            await phone.say(dm, "from a new device")
            await restored.wait_for("from a new device")
        assert [message.text for message in restored.messages] == ["restored", "from a new device"]
