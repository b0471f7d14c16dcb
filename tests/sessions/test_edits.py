"""An edit corrects an open request, and is otherwise only noted."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest

from channels.types import Attachment
from tests.loopback.model import Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, by_words, call, echo, hold_until, never
from tests.sessions.senders import Sender

pytestmark = pytest.mark.long


@pytest.fixture
async def sender(gateway, telegram, owner):
    telegram.enforce_rates = False
    gateway.configure(telegram, owner=owner, channel=OPEN)
    await gateway.start(telegram)
    return lambda person, place=None: Sender(gateway, telegram, place or telegram.dm(person), person)


async def test_a_running_call_gives_way_and_is_billed_and_no_tool_runs_twice(gateway, model, telegram, owner, sender):
    def script(seen):
        if "for six" in seen.last_user:
            return "Six it is."
        return Say("A table for two " * 9, stall_after=2) if seen.results else call("write", path="a.txt", content="x")

    model.script, olive = script, sender(owner)
    asked = await olive.say("for two")
    await eventually(lambda: len(model.requests) == 2)
    edit = await olive.edit(asked, "for six")
    await gateway.settled()
    await olive.offer(edit)  # delivered again
    await gateway.settled()

    assert telegram.texts() == ["Six it is."]
    assert [message.role for message in model.requests[2].messages] == ["user", "assistant", "tool", "user"]
    assert "replaces" in model.requests[2].last_user
    assert gateway.query("select count(*) from run") == [(1,)]
    assert gateway.query("select count(*), sum(held_tokens) from model_call where input_tokens > 0") == [(3, 0)]


async def test_a_waiting_request_is_rewritten_and_a_later_edit_is_noted(gateway, model, telegram, sender):
    go, group = asyncio.Event(), telegram.group()
    model.script = hold_until(go, echo)
    ada, bob = sender(telegram.person("Ada"), group), sender(telegram.person("Bob"), group)
    await bob.say("me first", mentions_bot=True)
    await eventually(lambda: model.requests)
    asked = await ada.say("for two", mentions_bot=True)
    await ada.edit(asked, "for six")
    await bob.offer(replace(await ada.edit(asked, "for six"), id="forged", author=bob.author, text="for none"))
    go.set()
    await gateway.settled()
    assert telegram.texts() == ["echo: me first", "echo: for six"]
    assert "for two" not in model.requests[1].text

    await ada.edit(asked, "for nine")
    await ada.edit(asked, "for nine")
    await ada.edit(asked, "for eight", sent_at=asked.sent_at - timedelta(seconds=1))  # overtaken
    await gateway.settled()
    assert len(model.requests) == 2
    assert "edit" in await gateway.cli("why", "--user", ada.author.id)
    await ada.say("how many?", mentions_bot=True)
    await gateway.settled()
    assert [model.requests[2].text.count(words) for words in ("for nine", "for eight", "for none")] == [1, 0, 0]


async def test_group_history_is_kept_current_and_an_added_mention_starts_one_run(gateway, model, telegram, sender):
    group = telegram.group()
    ada, bob = sender(telegram.person("Ada"), group), sender(telegram.person("Bob"), group)
    lunch, question = await bob.say("lunch at one"), await ada.say("when is lunch?")
    await bob.edit(lunch, "lunch at two")
    await ada.edit(question, "when is lunch?", mentions_bot=True)
    await gateway.settled()
    [seen] = model.requests
    assert [seen.text.count(words) for words in ("at one", "Bob: lunch at two", "when is lunch?")] == [0, 1, 1]

    await ada.edit(question, "when is lunch??")
    await ada.edit(question, "when is lunch???", mentions_bot=True)
    await bob.edit(lunch, "lunch at three")
    await ada.say("and now?", mentions_bot=True)
    await gateway.settled()
    assert len(model.requests) == 2
    assert "Bob: lunch at three [edited]" in model.requests[1].last_user


async def test_an_edit_of_an_unknown_message_runs_only_for_a_recent_mention(gateway, model, telegram, sender):
    ada = sender(telegram.person("Ada"), telegram.group())
    heard = await ada.say("hello")
    unheard = replace(heard, id="unheard", mentions_bot=True)
    await ada.edit(replace(unheard, id="pruned", sent_at=heard.sent_at - timedelta(days=30)), "an old question")
    edit = await ada.edit(unheard, "a question")
    await gateway.settled()
    await ada.offer(edit)
    await ada.offer(replace(unheard, text="a question"))  # as catching up finds it
    await gateway.settled()
    assert telegram.texts() == ["echo: a question"]


async def test_an_edited_command_is_not_run(gateway, model, telegram, owner, sender):
    olive = sender(owner)
    await olive.edit(await olive.say("/pin be brief"), "/pin be wordy")
    await gateway.settled()
    assert "don't run edited commands" in telegram.texts()[1]
    asked = await olive.say("hello")
    await gateway.settled()
    await olive.edit(asked, "/new")
    await olive.say("again")
    await gateway.settled()
    assert [words in model.requests[-1].text for words in ("be brief", "wordy", "echo: hello")] == [True, False, True]


async def test_edits_obey_blocks_and_the_rate_limit(gateway, model, telegram, owner, sender):
    ada, bob = sender(telegram.person("Ada")), sender(telegram.person("Bob"))
    hers, his = await ada.say("hello"), await bob.say("hello")
    await sender(owner).say(f"/block {bob.author.id}")
    await gateway.settled()
    await bob.edit(his, "let me in")
    for number in range(25):
        await ada.edit(hers, f"hello {number}")
    await gateway.settled()
    fates = dict(gateway.query("select fate, count(*) from arrival where source_id like '%edit%' group by fate"))
    assert fates == {"refused": 1, "noted": 19, "limited": 6}
    assert gateway.query("select id from entry where entry like '%let me in%'") == []


async def test_an_edit_brings_files_only_if_they_changed(gateway, model, telegram, owner, sender):
    model.script, olive = by_words({"third": "done", "": never}), sender(owner)
    asked = await olive.say("first", attachments=(Attachment("location", "other", text="1.5, 2.5"),))
    await eventually(lambda: model.requests)
    await olive.edit(asked, "second")
    await eventually(lambda: len(model.requests) == 2)
    await olive.edit(asked, "third", attachments=(Attachment("location", "other", text="3.5, 4.5"),))
    await gateway.settled()
    assert [model.requests[-1].text.count(words) for words in ("1.5, 2.5", "3.5, 4.5")] == [1, 1]
    assert telegram.texts() == ["done"]


async def test_a_strangers_edit_corrects_the_held_message(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner)
    await gateway.start(telegram)
    person = telegram.person("Sam")
    sam = Sender(gateway, telegram, telegram.dm(person), person)
    await sam.edit(await sam.say("for two"), "for six")
    [(code,)] = gateway.query("select code from pairing")
    await gateway.cli("pair", code)
    await telegram.wait_for(sam.place, "echo: for six")
    assert "for two" not in model.requests[0].text
