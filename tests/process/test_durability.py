"""Kills, restarts and outages."""

import asyncio
import json

import pytest

from channels.types import REPEAT_MARK
from tests.loopback.model import Call, Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, echo, hold_until

pytestmark = pytest.mark.long


async def test_three_agents_answer_in_their_threads_and_ten_killed_turns_are_answered_once(baton, model, platforms):
    baton.configure(
        *platforms,
        channel=OPEN,
        agents=[{"id": p.name, "instructions": f"You serve {p.name}."} for p in platforms],
        bindings=[{"agentId": p.name, "match": {"channel": p.name}} for p in platforms],
    )
    model.script = lambda seen: seen.system.splitlines()[-1]
    await baton.start(*platforms)
    for platform in platforms:
        person = platform.person("Ada")
        thread = await platform.thread(platform.group(), person, "about the release")
        await platform.say(thread, person, "who are you?", mention=True)
        await platform.wait_for(thread, f"You serve {platform.name}.")

    released = asyncio.Event()
    model.script = hold_until(released, echo)
    turns, people = [], []
    for number in range(10):
        platform = platforms[number % 3]
        person = platform.person(f"Person {number}")
        people.append(person)
        turns.append((platform, platform.dm(person), f"question {number}"))
        await platform.say(platform.dm(person), person, f"question {number}")
    await eventually(lambda: len(model.requests) == 13)
    await baton.kill()
    released.set()
    await baton.start()
    for platform, place, question in turns:
        await platform.wait_for(place, question, timeout=40)
    await baton.settled()
    assert [platform.texts(place) for platform, place, _ in turns] == [[f"echo: {q}"] for _, _, q in turns]

    # Confirmed replies stay confirmed, and what is written while the gateway is off is answered.
    assert await baton.stop() == 0
    for (platform, place, _), person in zip(turns[:3], people, strict=False):
        await platform.say(place, person, "while you were out")
    await baton.start()
    for platform, place, _ in turns[:3]:
        await platform.wait_for(place, "while you were out", timeout=40)
    await baton.settled()
    assert [len(platform.texts(place)) for platform, place, _ in turns] == [2] * 3 + [1] * 7
    assert [platform.refusals for platform in platforms] == [[], [], []]


async def test_replies_due_in_a_send_outage_arrive_after_it_once_and_in_order(baton, model, platforms):
    baton.configure(*platforms, channel=OPEN)
    await baton.start(*platforms)
    chats = [(platform, platform.person("Ada")) for platform in platforms]
    for platform, _ in chats:
        platform.fail_sends_with = 502
    for round_, word in enumerate(("first", "second"), 1):
        for platform, person in chats:
            await platform.say(platform.dm(person), person, word)
        await eventually(lambda: len(baton.query("select id from outbox where state = 'pending'")) == 3 * round_)  # noqa: B023
    await asyncio.sleep(20)
    assert {row["state"] for row in await baton.json("outbox", "list")} == {"pending"}
    for platform, _ in chats:
        platform.fail_sends_with = None
    await baton.settled()
    for platform, person in chats:
        assert platform.texts(platform.dm(person)) == ["echo: first", "echo: second"]


async def test_a_send_whose_receipt_is_lost_shows_once_or_is_marked(gateway, platforms):
    gateway.configure(*platforms, channel=OPEN)
    await gateway.start(*platforms)
    chats = [(platform, platform.person("Ada")) for platform in platforms]
    for platform, person in chats:
        platform.lose_receipts = 1
        await platform.say(platform.dm(person), person, "hello")
    await gateway.arrived(3)
    await gateway.settled()
    assert [platform.texts(platform.dm(person)) for platform, person in chats] == [
        ["echo: hello", REPEAT_MARK + "echo: hello"],
        ["echo: hello"],
        ["echo: hello"],
    ]


async def test_a_preview_from_before_the_kill_is_removed(baton, model, platforms):
    baton.configure(*platforms, channel=OPEN)
    model.script = lambda seen: Say("slowly does it " * 200, chunk_size=15, chunk_delay=0.3)
    await baton.start(*platforms)
    for platform in platforms:
        await platform.say(platform.dm(ada := platform.person("Ada")), ada, "hello")
        await platform.say(platform.group(), ada, "hello", mention=True)
    await eventually(lambda: len(baton.query("select id from outbox where preview_id is not null")) == 6)
    model.script = lambda seen: "The whole answer."
    await baton.restart()
    await baton.settled()
    for platform in platforms:
        assert [each.versions for each in platform.messages()] == [["The whole answer."]] * 2


async def test_a_finished_tool_call_does_not_run_again_and_a_cut_off_one_only_if_that_is_safe(
    baton, model, telegram, owner
):
    workspace = baton.folder / "work"
    workspace.mkdir()
    (workspace / "notes.txt").write_text("on disk")
    baton.configure(telegram, owner=owner, defaults={"workspace": "work"})
    calls = [
        Call("write", {"path": "finished.txt", "content": "x"}),
        Call("write", {"path": "cut-off.txt", "content": "x"}),
        Call("read", {"path": "notes.txt"}),
    ]
    released = asyncio.Event()
    wait = hold_until(released, lambda seen: "done")

    async def script(seen):
        return await wait(seen) if seen.results else Say(calls=calls)

    model.script = script
    await baton.start()
    await telegram.say(telegram.dm(owner), owner, "go")
    await eventually(lambda: len(model.requests) == 2, 40)
    await baton.kill()
    # Put the store where a kill a moment earlier would have left it: only the first call has its result.
    [(reply,)] = baton.query("select entry from entry where kind = 'assistant'")
    first = json.loads(reply)["parts"][0]["id"]
    baton.query("delete from entry where kind = 'result' and json_extract(entry, '$.call_id') != ?", first)
    for name in ("finished.txt", "cut-off.txt"):
        (workspace / name).unlink()
    released.set()
    await baton.start()
    await telegram.wait_for(telegram.dm(owner), "done", timeout=40)
    assert [path.name for path in workspace.iterdir()] == ["notes.txt"]
    results = model.requests[-1].results
    assert [sum(words in result for result in results) for words in ("outcome is unknown", "on disk")] == [1, 1]


async def test_a_run_that_never_gets_further_fails_and_says_so(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner)
    model.script = hold_until(asyncio.Event(), echo)
    await gateway.start()
    await telegram.say(telegram.dm(owner), owner, "poison")
    for attempt in range(1, 7):
        await eventually(lambda: len(model.requests) == attempt, 40)  # noqa: B023
        await gateway.restart()
    await telegram.wait_for(telegram.dm(owner), "restarted 5 times", timeout=40)
    model.script = echo
    await telegram.say(telegram.dm(owner), owner, "still there?")
    await telegram.wait_for(telegram.dm(owner), "echo: still there?")


async def test_sigterm_leaves_a_run_for_the_next_start_and_a_second_gateway_is_refused(baton, model, telegram, owner):
    baton.configure(telegram, owner=owner)
    released = asyncio.Event()
    model.script = hold_until(released, echo)
    await baton.start()
    await telegram.say(telegram.dm(owner), owner, "hello")
    await eventually(lambda: model.requests, 40)
    assert "already running" in await baton.cli("run", status=1)
    assert await baton.stop() == 0
    assert baton.log.endswith("Stopped\n")
    released.set()
    await baton.start()
    await baton.settled()
    assert telegram.texts() == ["echo: hello"]
