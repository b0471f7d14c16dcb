"""Direct messages to a Telegram channel, which all arrive in one supergroup."""

import json

import pytest

from tests.loopback.model import Say
from tests.loopback.platform import eventually
from tests.process.scripts import ask, by_words, call, echo, steps
from tests.process.test_restoring import stored

pytestmark = pytest.mark.long


async def test_each_subscriber_is_an_audience_of_their_own(baton, model, telegram, owner):
    telegram.enforce_rates = False
    chat, ada, bob = telegram.channel_messages(), telegram.person("Ada"), telegram.person("Bob")
    hers, his = telegram.topic_of(chat, ada), telegram.topic_of(chat, bob)
    baton.configure(telegram, owner=owner, channel={"groups": [chat.chat]})
    # All topics were once this one session.
    earlier = json.dumps({"role": "user", "content": "My secret fruit is medlar."}).encode()
    await baton.cli("sessions", "import", f"agent:main:telegram:group:{chat.chat}", "-", stdin=earlier)
    keep = steps(
        call("memory_write", content="The secret fruit is quince."),
        call("cron", action="add", id="quince", at="2h", text="Buy quince"),
        call("write", path="note.txt", content="quince"),
        call("send_file", path="note.txt"),
        Say("Kept, and here is a slow answer. " * 4, chunk_size=10, chunk_delay=0.25),
    )
    look = steps(
        call("memory_search", query="secret fruit"), call("cron", action="list"), call("read", path="note.txt"), "Done."
    )
    model.script = by_words({"keep": keep, "look": look, "": echo})
    baton.set_clock(0)
    await baton.start(telegram)

    await telegram.say(hers, ada, "unaddressed talk of damsons")
    await ask(baton, telegram, his, bob, "hello", mention=True)
    assert "damsons" not in model.requests[-1].text
    await ask(baton, telegram, hers, ada, "keep this: my secret fruit is quince", mention=True)
    assert "damsons" in model.requests[-1].text
    assert [each.file for each in telegram.messages(hers) if each.file] == [("note.txt", b"quince")]
    assert [each.deleted for each in telegram.silent if each.thread == hers.thread] == [True]

    await ask(baton, telegram, his, bob, "look: what is the secret fruit?", mention=True)
    assert [word for word in ("quince", "damsons", "medlar") if word in model.requests[-1].text] == []
    await ask(baton, telegram, hers, ada, "look: what is the secret fruit?", mention=True)
    assert ["quince" in result for result in model.requests[-1].results[-3:]] == [True] * 3
    assert "medlar" not in model.requests[-1].text

    baton.set_clock(2 * 3600)
    await telegram.wait_for(hers, "Buy quince", 90)
    assert telegram.texts(his) == ["echo: hello", "Done."]
    assert telegram.refusals == []


async def test_erasing_a_subscriber_leaves_the_others_alone(baton, telegram, owner):
    telegram.enforce_rates = False
    chat, ada, bob = telegram.channel_messages(), telegram.person("Ada"), telegram.person("Bob")
    hers, his = telegram.topic_of(chat, ada), telegram.topic_of(chat, bob)
    baton.configure(telegram, owner=owner, channel={"groups": [chat.chat], "streaming": False})
    await baton.start(telegram)
    await ask(baton, telegram, hers, ada, "quokka", mention=True)
    await ask(baton, telegram, his, bob, "Ada Lovelace", mention=True)
    telegram.fail_sends_with = 502
    await telegram.say(his, bob, "waiting", mention=True)
    await eventually(lambda: baton.query("select 1 from outbox where attempts > 0"))
    await baton.cli("erase", f"telegram:{ada.id}", "--yes")
    telegram.fail_sends_with = None
    await baton.settled()
    assert "quokka" not in stored(baton) + str(baton.query("select text from outbox"))
    assert "echo: Ada Lovelace" in stored(baton) and telegram.texts(his) == ["echo: Ada Lovelace", "echo: waiting"]


async def test_a_subscriber_may_do_in_their_topic_what_a_guest_may_in_a_direct_chat(baton, model, telegram, owner):
    telegram.enforce_rates = False
    chat, ada, bob = telegram.channel_messages(), telegram.person("Ada"), telegram.person("Bob")
    hers, his = telegram.topic_of(chat, ada), telegram.topic_of(chat, bob)
    baton.configure(telegram, owner=owner, channel={"groups": [chat.chat]})
    keep = steps(call("write", path="memory/MEMORY.md", content="Likes quokkas\nLikes tea"), "ok")
    model.script = by_words({"keep": keep, "": "ok"})
    await baton.start(telegram)
    await ask(baton, telegram, his, bob, "unaddressed talk of quokkas")
    await ask(baton, telegram, hers, ada, "keep this", mention=True)
    assert await ask(baton, telegram, hers, ada, "/pin Answer in French") == "Pinned."
    await ask(baton, telegram, hers, ada, "/forget quokka")
    assert "Forgotten" in await ask(baton, telegram, hers, ada, "/forget confirm")
    assert "fresh" in await ask(baton, telegram, hers, ada, "/new")
    words = ("Likes tea", "French", "quokka")
    await ask(baton, telegram, hers, ada, "hello", mention=True)
    assert [word in model.requests[-1].text for word in words] == [True, True, False]
    await ask(baton, telegram, his, bob, "hello", mention=True)
    assert [word in model.requests[-1].text for word in words] == [False, False, True]
