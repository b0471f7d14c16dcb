"""Pastes, forwards and edits on every platform, through the real process and the real SDKs."""

import asyncio
import re
from dataclasses import replace

import pytest

from tests.loopback.model import Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN

pytestmark = pytest.mark.long


def answer_when_whole(seen):
    """Answers at once with the code words in view. A request that says `slowly` is never finished without a `last`."""
    codes = " ".join(dict.fromkeys(re.findall(r"code-(\w+)", seen.text)))
    if "slowly" in seen.last_user and "last" not in codes:
        return Say("Still thinking about it. " * 20, stall_after=3)
    return f"saw {codes}"


def texts(platform, place):
    return [message.text for message in platform.messages() if message.chat == place.chat]


async def answered(platform, place, *answers):
    await eventually(lambda: texts(platform, place) == list(answers), what=lambda: (answers, texts(platform, place)))


def asked(model, person):
    return [seen for seen in model.requests if person.name in seen.text]


async def paste(platform, model, place, person):
    await platform.say(place, person, "code-first " + "word " * 780, mention=not place.direct)
    await asyncio.sleep(0.3)
    await platform.say(place, person, "code-last")
    await answered(platform, place, "saw first last")
    assert len(asked(model, person)) == 1


async def comment_then_forward(platform, model, place, person):
    await platform.say(place, person, "code-comment slowly", mention=not place.direct)
    await asyncio.sleep(0.3)
    await platform.forward(place, person, "code-last", "Zed", ("notes.txt", b"code-file"))
    await answered(platform, place, "saw comment file last")
    assert re.search(r'<data source="forwarded">\n.+: code-last', asked(model, person)[-1].text)


async def forward_then_comment(platform, model, place, person):
    await platform.forward(place, person, "code-forward", "Zed", ("notes.txt", b"code-file"))
    await asyncio.sleep(0.3)
    await platform.say(place, person, "code-comment", mention=not place.direct)
    await answered(platform, place, "saw file forward comment")
    assert len(asked(model, person)) == 1


async def edit_while_running_and_later(platform, model, place, person):
    mention = not place.direct
    question = await platform.say(place, person, "code-two slowly", mention=mention)
    await eventually(lambda: asked(model, person))
    await asyncio.sleep(2)  # long enough for a preview
    await platform.edit(place, person, question, "code-last", mention)
    await answered(platform, place, "saw two last")
    await platform.edit(place, person, question, "code-later", mention)
    await asyncio.sleep(1)
    [answer] = [message for message in platform.messages() if message.chat == place.chat]
    await platform.say(replace(place, thread=answer.thread), person, "code-next", mention=mention)
    await answered(platform, place, "saw two last", "saw two last later next")
    assert len(asked(model, person)) == 3


async def edit_adds_mention(platform, model, place, person):
    question = await platform.say(place, person, "code-question")
    await platform.edit(place, person, question, "code-question", mention=True)
    await answered(platform, place, "saw question")
    assert len(asked(model, person)) == 1


async def test_parts_and_edits_get_one_answer_on_every_platform(baton, model, platforms):
    baton.configure(*platforms, channel=OPEN)
    model.script = answer_when_whole
    await baton.start(*platforms)
    everywhere, cases = (comment_then_forward, forward_then_comment, edit_while_running_and_later), []
    for platform in platforms:
        kinds = (*everywhere, *([] if platform.name == "discord" else [paste]))  # Discord makes a file of a long paste
        for case, in_group in [*((kind, each) for kind in kinds for each in (False, True)), (edit_adds_mention, True)]:
            person = platform.person(f"P{len(cases):02}x")
            cases.append((case, platform, platform.group() if in_group else platform.dm(person), person))
    await asyncio.sleep(1)
    async with asyncio.TaskGroup() as group:
        for case, platform, place, person in cases:
            group.create_task(case(platform, model, place, person))
            await asyncio.sleep(0.3)
    await baton.settled()
    answers = sum(len(platform.messages()) for platform in platforms)
    assert answers == len(cases) + 2 * len(platforms)
    assert [platform.refusals for platform in platforms] == [[], [], []]


async def test_a_guests_forward_of_many_messages_and_albums_is_one_request(baton, model, telegram):
    baton.configure(telegram, channel=OPEN)
    model.script = lambda seen: Say(f"saw {len(set(re.findall(r'code-[0-9]+', seen.text)))}", pings=9)
    await baton.start(telegram)
    origin = {"type": "hidden_user", "sender_user_name": "Bo", "date": 1}
    for count, in_group in ((2, False), (30, False), (30, True)):
        ada = telegram.person("Ada")
        place = telegram.group() if in_group else telegram.dm(ada)
        await telegram.say(place, ada, "sum these up", mention=in_group)
        await eventually(lambda: model.open_requests)
        for number in range(count):
            file = telegram.media(f"{number}.txt", f"code-{number}".encode(), "text/plain")
            telegram.post(place, ada, forward_origin=origin, media_group_id=str(number // 8), **file)
        await answered(telegram, place, f"saw {count}")
        await baton.settled()


async def test_a_replied_to_file_is_read_and_is_erased_with_its_sender(baton, model, telegram):
    baton.configure(telegram, channel=OPEN)
    model.script = lambda _: "read"
    await baton.start(telegram)
    group, ada, bob = telegram.group(), telegram.person("Ada"), telegram.person("Bob")
    posted = await telegram.say(group, bob, "", attach=("plan.txt", b"code-bobs"))
    await telegram.say(group, ada, "sum it up", mention=True, reply_to=posted, attach=("own.txt", b"code-adas"))
    await answered(telegram, group, "read")
    assert re.findall(r"code-\w+", model.requests[0].text) == ["code-adas", "code-bobs"]
    await baton.cli("erase", f"telegram:{bob.id}", "--yes")
    await telegram.say(group, ada, "again", mention=True)
    await answered(telegram, group, "read", "read")
    assert re.findall(r"code-\w+", model.requests[1].text) == ["code-adas"]
    assert [path.read_bytes() for path in baton.folder.rglob("attachments/*")] == [b"code-adas"]
    assert baton.query("select id from inbox where message like '%code-bobs%'") == []


async def test_an_edit_that_was_stored_before_a_crash_is_answered_after_it(baton, model, telegram, owner):
    baton.configure(telegram, owner=owner)
    model.script = lambda _: Say("Thinking. " * 20, stall_after=0)
    await baton.start(telegram)
    question = await telegram.say(dm := telegram.dm(owner), owner, "code-two")
    await eventually(lambda: model.requests)
    await telegram.edit(dm, owner, question, "code-six")
    await baton.arrived(2)
    await baton.kill()
    model.script = answer_when_whole
    await baton.start(telegram)
    await answered(telegram, dm, "saw two six")
