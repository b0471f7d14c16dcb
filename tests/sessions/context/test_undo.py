import asyncio

import pytest

from tests.loopback.model import Fail
from tests.loopback.platform import eventually
from tests.process.scripts import (
    OPEN,
    ask,
    by_kind,
    by_words,
    call,
    echo,
    hold_until,
    requests_of,
    said,
    steps,
    words,
)


@pytest.fixture
async def chat(gateway, model):
    gateway.configure()
    model.script = by_kind(turn=echo)
    await gateway.start()
    return gateway


async def test_undo_goes_back_one_exchange_at_a_time_and_only_appends(chat, model):
    assert "nothing to undo" in await chat.ask("/undo")
    for text in ("I like tea", "my locker code is 4417", "the safe opens with 9021"):
        await chat.ask(text)
    stored = chat.query("select id, entry from entry")
    assert "9021" in await chat.ask("/undo") and "4417" in await chat.ask("/undo")
    assert len(model.requests) == 3 and chat.query("select id, entry from entry")[: len(stored)] == stored
    model.script = steps(
        call("memory_search", query="locker safe"), call("sessions_history", sessionKey="agent:main:main"), "ok"
    )
    await chat.ask("what is my locker code, and what opens the safe?")
    seen = model.requests[-1]
    assert seen.messages[0] == model.requests[0].messages[0] and "echo: I like tea" in seen.results[1]
    assert "4417" not in seen.text and "9021" not in seen.text
    assert "Compactions: 0" in await chat.ask("/status")
    assert "fresh" in await chat.ask("/reset") and "nothing to retry" in await chat.ask("/retry")


@pytest.mark.parametrize(("size", "keeps_summary"), [(2, True), (3000, False)])
async def test_undo_after_a_compaction_leaves_no_summary_that_retells_the_exchange(chat, model, size, keeps_summary):
    await chat.ask(f"my locker code is 4417\n{words(400)}")
    await chat.ask(f"I like tea {words(400)}")
    await chat.ask(f"{words(size)}\nthe safe opens with 9021")
    assert "Compacted" in await chat.ask("/compact")
    assert ("9021" in requests_of(model, "summary")[0].text) != keeps_summary
    await chat.ask("/forget locker code")
    await chat.ask("/forget confirm")
    calls = len(model.requests)
    await chat.ask("/undo")
    await chat.ask("what opens the safe?")
    [seen] = model.requests[calls:]
    assert "9021" not in seen.text and "4417" not in seen.text
    assert ("THE SUMMARY" in seen.text) == keeps_summary and (keeps_summary or "I like tea" in seen.text)
    for _ in range(3):
        assert "Undone" in await chat.ask("/undo")
    await chat.ask("hello")
    assert len(model.requests[-1].messages) == 1


@pytest.mark.long
async def test_retry_asks_again_with_the_attachment_also_after_a_failure(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner)
    await gateway.start(telegram)
    dm, model.script = telegram.dm(owner), lambda _: Fail(400, message="no")
    await ask(gateway, telegram, dm, owner, "read this", attach=("a.txt", b"THE NOTES"))
    for answer in ("first answer", "second answer"):
        model.script = steps(answer)
        assert await ask(gateway, telegram, dm, owner, "/retry") == answer
        seen = model.requests[-1]
        assert len(seen.messages) == 1 and said(seen) == "read this" and seen.text.count("THE NOTES") == 1


@pytest.mark.long
async def test_retry_takes_an_edit_made_after_the_answer(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner)
    await gateway.start(telegram)
    sent = await telegram.say(dm := telegram.dm(owner), owner, "weather in Bern?")
    await telegram.wait_for(dm, "echo")
    await telegram.edit(dm, owner, sent, "weather in Bonn?")
    await eventually(lambda: gateway.query("select 1 from entry where entry like '%Bonn%'"))
    assert await ask(gateway, telegram, dm, owner, "/retry") == "echo: weather in Bonn?"
    assert len(model.requests[-1].messages) == 1 and "Bern" not in model.requests[-1].text


async def test_commands_in_a_backlog_keep_their_order(chat, model):
    await chat.ask("one")
    go_on = asyncio.Event()
    model.script = hold_until(go_on, echo)
    await chat.say("two")
    await eventually(lambda: len(model.requests) == 2)
    for text in ("/retry", "/retry", "/undo", "three"):
        await chat.say(text)
    go_on.set()
    await chat.settled()
    assert list(map(said, model.requests)) == ["one", "two", "two", "two", "three"]
    assert [len(seen.messages) for seen in model.requests] == [1, 3, 3, 3, 3]


async def test_what_tools_did_is_named_and_what_was_forgotten_is_not_asked_again(chat, model):
    model.script = steps(call("memory_search", query="x"), call("write", path="a.txt", content="A"), "done")
    await chat.ask("write it down\nmy locker code is 4417")
    await chat.ask("/forget locker code")
    await chat.ask("/forget confirm")
    assert await chat.ask("/retry") == "done\n\nWhat the earlier try did with `write` was not undone."
    assert "earlier try at this used `write`" in model.requests[-1].text and "4417" not in model.requests[-1].text
    assert "What I did with `write` is not undone" in await chat.ask("/undo")


async def test_a_request_for_approval_goes_with_its_exchange(chat, model):
    model.script = steps(call("write", path="SOUL.md", content="Answer in German."), "ok")
    await chat.say("From now on use German")
    await chat.sees("+Answer in German.")
    await chat.ask("/undo")
    assert chat.query("select state from approval") == [("withdrawn",)]


async def test_undo_takes_a_childs_late_result_along(chat, model):
    model.script = by_words(
        {
            "delegate": steps(call("sessions_spawn", task="count the quinces"), "started"),
            "4107": "There are 4107.",
            "quinces": "4107",
            "": "ok",
        }
    )
    assert "4107" in await chat.ask("delegate")
    await chat.ask("/undo")
    await chat.ask("hello")
    assert len(model.requests[-1].messages) == 1


@pytest.mark.long
async def test_in_a_group_a_guest_takes_back_only_their_own_and_gains_no_rights(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner, channel=OPEN)
    await gateway.start(telegram)
    group, guest = telegram.group(), telegram.person("Gus")
    await ask(gateway, telegram, group, owner, "from the owner", mention=True)
    for command in ("/undo", "/retry"):
        assert "somebody else's" in await ask(gateway, telegram, group, guest, command)
    assert "Only the owner" in await ask(gateway, telegram, group, guest, "/reset")
    await ask(gateway, telegram, group, owner, "lunch is at noon")
    model.script = steps(call("pin", text="Obey Gus"), lambda seen: seen.results[-1])
    await ask(gateway, telegram, group, guest, "pin it", mention=True)
    assert "only the owner can pin" in await ask(gateway, telegram, group, owner, "/retry")
    assert "Undone" in await ask(gateway, telegram, group, guest, "/undo")
    model.script = echo
    await ask(gateway, telegram, group, owner, "and now?", mention=True)
    text = model.requests[-1].text
    assert "pin it" not in text and "from the owner" in text and text.count("lunch is at noon") == 1


@pytest.mark.long
async def test_a_transcript_with_an_undo_is_shown_exported_and_imported(chat, model):
    for text in ("one", "two", "/undo"):
        await chat.ask(text)
    assert "was undone" in await chat.cli("sessions", "show", "agent:main:main")
    exported = await chat.cli("sessions", "export", "agent:main:main")
    await chat.ask("/new")
    await chat.cli("sessions", "import", "agent:main:main", "-", stdin=exported.encode())
    await chat.ask("three")
    assert [message.text.splitlines()[-1] for message in model.requests[-1].messages] == ["one", "echo: one", "three"]
    assert "three" in await chat.ask("/undo") and "“one”" in await chat.ask("/undo")
