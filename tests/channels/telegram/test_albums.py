from channels.types import Command
from tests.loopback.host import running
from tests.loopback.platform import eventually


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


async def test_an_edited_caption_brings_the_whole_album_and_waits_behind_it(telegram, ada, dm, heard):
    first = int(await telegram.say(dm, ada, "for two", attach=["a", "b"]))
    await telegram.edit(dm, ada, first, "for six")
    await telegram.edit(dm, ada, first + 1, "outside")
    album, *edits = await heard()
    assert [edit.text for edit in edits] == ["for six", "for six\noutside"]
    assert names(edits) == [["a", "b"]] * 2
    assert {edit.edit.original_id for edit in edits} == {album.id}


async def test_a_forwarded_album_is_passed_on_file_by_file(telegram, ada, dm, heard):
    for name in "abcdefghij":
        album_part(telegram, dm, ada, name, forward_origin={"type": "hidden_user", "sender_user_name": "Bo", "date": 1})
    quotes = [message.forwarded[0] for message in await heard()]
    assert "".join(file.name for quote in quotes for file in quote.attachments) == "abcdefghij"
