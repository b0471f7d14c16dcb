"""Invitations, direct chats, catching up and edits, on a real Synapse."""

import pytest

from channels.errors import Refused, TooLarge, TryAgain
from channels.matrix import Matrix, MatrixSettings
from channels.types import Address, File, Outgoing, Question
from tests.loopback.host import running
from tests.loopback.matrix import room_of
from tests.loopback.platform import Place, eventually
from tests.loopback.proxy import Proxy

pytestmark = pytest.mark.long


def outgoing(channel, place, text, **more):
    return Outgoing(Address("main", place.chat, place.thread), f"key-{abs(hash(text))}", channel.split(text)[0], **more)


async def test_an_event_with_an_old_date_hides_none_before_it(matrix, host, ada):
    dm = matrix.dm(ada)
    async with running(matrix.adapter("main"), host):
        pass
    await matrix.say(dm, ada, "first")
    matrix.backdated.add(await matrix.say(dm, ada, "from a bridge's archive"))
    await matrix.say(dm, ada, "last")
    async with running(matrix.adapter("main"), host):
        await host.wait_for("last")
    assert [message.text for message in host.messages] == ["first", "last"]


async def test_a_new_room_is_read_from_the_invitation_and_a_gap_is_filled(matrix, host, ada):
    eve, texts = matrix.person("Eve"), [f"missed {number}" for number in range(55)]
    host.unwelcome = {eve.id}
    early = matrix.invite_to_new_room(ada, direct=True)
    await matrix.say(early, ada, "before the first start")
    async with running(matrix.adapter("main"), host):
        assert (await host.wait_for("before the first start")).address.chat == early.chat
    group = Place(matrix.call(ada, "POST", "createRoom", {"name": "Garden", "preset": "public_chat"})["room_id"])
    await matrix.say(group, ada, "before the invitation", mention=True)
    matrix.call(ada, "POST", f"rooms/{group.chat}/invite", {"user_id": matrix.bot.id})
    await matrix.say(group, ada, "before the join", mention=True)
    unwanted = matrix.invite_to_new_room(eve)
    for text in texts:
        await matrix.say(early, ada, text)
    async with running(matrix.adapter("main"), host):
        assert (await host.wait_for("before the join")).chat_title == "Garden"
        await eventually(lambda: matrix.membership(unwanted, eve)["membership"] == "leave")
        assert "Ask its owner" in matrix.membership(unwanted, eve)["reason"]
        assert [message.text for message in host.messages] == ["before the first start", *texts, "before the join"]

        new = matrix.call(ada, "POST", f"rooms/{group.chat}/upgrade", {"new_version": "11"})["replacement_room"]
        await eventually(lambda: host.moves == [(group.chat, new)])
        # A room can't claim to go on in one that doesn't name it.
        other = matrix.group()
        matrix.call(
            ada, "PUT", f"rooms/{room_of(early)}/state/m.room.tombstone", {"replacement_room": other.chat, "body": ""}
        )
        await matrix.say(other, ada, "after the claim")
        assert (await host.wait_for("after the claim")).kind == "group"
        await eventually(lambda: not any(key.startswith(("invite:", "upgrade:")) for key in host.state))
        assert host.moves == [(group.chat, new)]


async def test_what_is_private_stays_so_when_a_third_person_is_invited(matrix, host, ada):
    dm, eve = matrix.dm(ada), matrix.person("Eve")
    async with running(matrix.adapter("main"), host) as channel:
        await matrix.say(dm, ada, "just us")
        assert (await host.wait_for("just us")).kind == "direct"
        matrix.call(ada, "POST", f"rooms/{room_of(dm)}/invite", {"user_id": eve.id})
        await matrix.say(dm, ada, "all three")
        widened = await host.wait_for("all three")
        assert (widened.kind, widened.address.chat) == ("group", room_of(dm))

        for text in ("a private reminder", "another"):
            await channel.send(outgoing(channel, dm, text))
        [new] = {shown.chat for shown in matrix.messages()}
        members = matrix.call(matrix.bot, "GET", f"rooms/{new}/members")["chunk"]
        assert new != dm.chat and {each["state_key"] for each in members} == {ada.id, matrix.bot.id}
        assert (await channel.direct_address(ada.id)).chat == f"dm{new}"

        for room in (new, room_of(dm)):
            matrix.call(ada, "POST", f"rooms/{room}/leave", {})
        await matrix.say(dm, eve, "she has left")
        assert (await host.wait_for("she has left")).kind == "group"
        with pytest.raises(Refused, match="has left"):
            await channel.send(outgoing(channel, dm, "too late"))


async def test_edits_replies_and_refusals(matrix, host, ada):
    group, eve = matrix.group(), matrix.person("Eve")

    def edit(id, **words):
        new = {"msgtype": "m.text", **words}
        return {**new, "m.new_content": new, "m.relates_to": {"rel_type": "m.replace", "event_id": id}}

    async with running(matrix.adapter("main"), host) as channel:
        thread = await matrix.thread(group, ada, "the root")
        asked = await matrix.say(thread, ada, "what is 2+2?")
        await matrix.post(group, eve, edit(asked, body="forged"))
        await matrix.post(group, ada, edit(asked, **matrix.words("what is 2+3?", mention=True)))
        edited = await host.wait_for("2+3")
        assert (edited.edit.original_id, edited.address.thread, edited.mentions_bot) == (asked, thread.thread, True)
        assert [message.text for message in host.messages] == ["the root", "what is 2+2?", "what is 2+3?"]

        typed = {"msgtype": "m.text", "body": f"{matrix.bot.id}: !status"}
        await matrix.post(group, ada, typed)
        command = await host.wait_for("status")
        assert (command.command.name, command.mentions_bot) == ("status", True)

        question = Question(asked, ada.id, "group", asked)
        id = await channel.send(outgoing(channel, thread, "5, @room", question=question, reply_to=asked))
        relation = matrix.contents[id]["m.relates_to"]
        assert (relation["m.in_reply_to"]["event_id"], relation["is_falling_back"]) == (asked, False)
        assert matrix.messages(thread)[0].pings == [ada.id]

        opus = b"OggS" + bytes(24) + b"OpusHead" + b"OggS\0\4" + (96_000).to_bytes(8, "little")
        id = await channel.send(Outgoing(Address("main", group.chat), "voice", file=File("a.ogg", opus)))
        assert matrix.contents[id]["org.matrix.msc1767.audio"] == {"duration": 2000}
        with pytest.raises(TooLarge, match="2 MiB"):
            await channel.send(Outgoing(Address("main", group.chat), "big", file=File("big", bytes(2**21 + 1))))
        closed = matrix.invite_to_new_room(ada, power_level_content_override={"events_default": 50})
        await eventually(lambda: matrix.membership(closed, ada)["membership"] == "join")
        with pytest.raises(Refused, match="M_FORBIDDEN"):
            await channel.send(outgoing(channel, closed, "may I?"))
        matrix.fail_sends_with = 429
        with pytest.raises(TryAgain) as limited:
            await channel.send(outgoing(channel, group, "too fast"))
        assert (limited.value.after, limited.value.whole_channel, limited.value.may_have_arrived) == (0.7, True, False)


@pytest.mark.parametrize("way", ["socks5 as its own", "http in the environment"])
async def test_everything_goes_through_the_proxy(matrix, host, ada, monkeypatch, way):
    given, dm = matrix.settings(), matrix.dm(ada)
    async with Proxy() as proxy:
        url = proxy.url(way.split()[0])
        monkeypatch.setenv("http_proxy", "http://127.0.0.1:1" if "own" in way else url)
        given |= {"homeserver": given["homeserver"].replace("127.0.0.1", "matrix.test"), "user_id": matrix.bot.id}
        settings = MatrixSettings(**given, proxy=url if "own" in way else None)
        async with running(Matrix("matrix").connect("main", settings), host) as channel:
            await matrix.say(dm, ada, "read it", attach=("note.txt", b"tulips"))
            assert await channel.download((await host.wait_for("read it")).attachments[0], 100) == b"tulips"
            await channel.send(outgoing(channel, dm, "seen"))
        assert matrix.texts(dm) == ["seen"] and set(proxy.hosts) == {"matrix.test"}
