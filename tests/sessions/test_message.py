"""The `message` tool: writing to another chat or person."""

import json

import pytest

from gateway.tools import message
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_words, call, steps

pytestmark = pytest.mark.long


def sending(to, text="Dinner is at eight", **more):
    return by_words({"tell": steps(call("message", to=to, text=text, **more), lambda s: s.results[0]), "": "ok"})


@pytest.mark.parametrize("index", range(3))
async def test_a_message_is_posted_once_and_the_chats_next_request_has_it(gateway, model, platforms, index):
    platform = platforms[index]
    gateway.configure(platform, channel=OPEN)
    await gateway.start(platform)
    mum, family = platform.person("Mum"), platform.group()
    await ask(gateway, platform, platform.dm(mum), mum, "hello")
    for place, to in ((family, family.chat), (platform.dm(mum), mum.id)):
        model.script = sending(f"{platform.name}:{to}", text := f"Dinner is at eight, {to}")
        assert json.loads(await gateway.ask("tell them")) == {"status": "sent"}
        assert sum("Dinner is at eight" in each for each in platform.texts(place)) == 1
        await ask(gateway, platform, place, mum, "when?", mention=not place.direct)
        assert model.requests[-1].text.count("Dinner is at eight") == 1 and text in model.requests[-1].text


async def test_a_person_who_has_only_written_in_a_server_is_reached_and_sees_no_silence_word(gateway, model, platforms):
    discord = platforms[2]
    gateway.configure(discord, channel=OPEN)
    await gateway.start(discord)
    await ask(gateway, discord, discord.group(), mum := discord.person("Mum"), "hello all")
    model.script = sending(f"discord:{mum.id}", "Dinner is at eight\nNO_REPLY")
    assert json.loads(await gateway.ask("tell her")) == {"status": "sent"}
    assert discord.texts(discord.dm(mum)) == ["Dinner is at eight"]


async def test_files_go_with_it_and_a_missing_one_stops_it_all(gateway, model, telegram):
    gateway.configure(telegram, channel=OPEN)
    await gateway.start(telegram)
    family = telegram.group()
    model.script = steps(call("write", path="menu.txt", content="soup"), "ok")
    await gateway.ask("write it")
    model.script = sending(f"telegram:{family.chat}", files=["menu.txt", "absent.txt"])
    assert "absent.txt" in await gateway.ask("tell them") and not telegram.messages(family)
    model.script = sending(f"telegram:{family.chat}", files="menu.txt")
    assert json.loads(await gateway.ask("tell them")) == {"status": "sent"}
    assert [each.file for each in telegram.messages(family)] == [None, ("menu.txt", b"soup")]


async def test_a_refusal_and_an_outage_are_reported_as_they_are(gateway, model, telegram, monkeypatch):
    gateway.configure(telegram, channel=OPEN)
    await gateway.start(telegram)
    family = telegram.group()
    model.script, telegram.fail_sends_with = sending(f"telegram:{family.chat}"), 403
    result = json.loads(await gateway.ask("tell them"))
    assert result["status"] == "failed" and result["error"]

    monkeypatch.setattr(message, "WAIT_SECONDS", 0.3)
    telegram.fail_sends_with = 502
    await gateway.say("tell them again")
    await gateway.sees('"pending"')
    telegram.fail_sends_with = 403
    await gateway.sees("was not delivered")
    telegram.fail_sends_with = None
    await ask(gateway, telegram, family, telegram.person("Mum"), "when?", mention=True)
    assert "Dinner" not in model.requests[-1].text


async def test_a_restart_while_it_is_queued_posts_it_once(gateway, model, telegram):
    gateway.configure(telegram, channel=OPEN)
    await gateway.start(telegram)
    family = telegram.group()
    model.script, telegram.fail_sends_with = sending(f"telegram:{family.chat}"), 502
    await gateway.say("tell them")
    await eventually(lambda: gateway.query("select 1 from outbox where attempts > 0"))
    await gateway.kill()
    telegram.fail_sends_with = None
    await gateway.start(telegram)
    await eventually(lambda: model.requests[-1].results == ['{"status":"sent"}'])
    assert telegram.texts(family) == ["Dinner is at eight"]


@pytest.mark.parametrize(
    ("tools", "is_sent"),
    [
        ({}, False),
        ({"ownerOnly": ["exec"]}, False),
        ({"allow": ["message"]}, False),
        ({"allow": ["message"], "ownerOnly": ["exec"]}, True),
    ],
)
async def test_a_guest_needs_a_config_that_means_it(gateway, model, telegram, tools, is_sent):
    gateway.configure(telegram, channel=OPEN, agents=[{"id": "main", "tools": tools}])
    await gateway.start(telegram)
    guest, family = telegram.person("Gus"), telegram.group()
    model.script = sending(f"telegram:{family.chat}")
    await ask(gateway, telegram, telegram.dm(guest), guest, "tell them")
    assert bool(telegram.messages(family)) == is_sent


async def test_only_the_owners_audience_learns_ids_by_name(gateway, model, telegram):
    admin, mum, family = telegram.person("Ada"), telegram.person("Mum"), telegram.group()
    gateway.configure(telegram, channel=OPEN, admins=[f"telegram:{admin.id}"])
    await gateway.start(telegram)
    model.script = sending("the family group")
    await telegram.say(family, mum, "not for the bot")
    await ask(gateway, telegram, telegram.dm(mum), mum, "hello")
    [(title,)] = await eventually(lambda: gateway.query("select chat_title from chatter"))
    await gateway.ask("tell them")
    [listing] = model.requests[-1].results
    assert f"telegram:{family.chat} is the group {title}" in listing and f"{mum.id} is the person Mum" in listing
    await ask(gateway, telegram, telegram.dm(admin), admin, "tell them")
    assert "Not sent" in model.requests[-1].text and family.chat not in model.requests[-1].text
    assert not telegram.messages(family)


async def test_sessions_send_says_that_the_group_saw_nothing(gateway, model, telegram):
    gateway.configure(telegram, channel=OPEN, sandbox={"sessionToolsVisibility": "all"})
    await gateway.start(telegram)
    family, model.script = telegram.group(), lambda _: "ok"
    await ask(gateway, telegram, family, telegram.person("Mum"), "hello", mention=True)
    send = call("sessions_send", sessionKey=f"agent:main:telegram:group:{family.chat}", message="Dinner")
    model.script = by_words({"tell them": steps(send, lambda seen: seen.results[0]), "": "noted"})
    result = json.loads(await gateway.ask("tell them"))
    assert (result["status"], result["reply"], result["posted"]) == ("ok", "noted", False)
