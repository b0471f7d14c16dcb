"""The loop, its limits, and the commands that act on it."""

import asyncio
import json

import pytest

from tests.loopback.model import Call, Fail, Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, echo, hold_until, next_reply, said


def without_markers(value):
    if isinstance(value, dict):
        return {key: without_markers(item) for key, item in value.items() if key != "cache_control"}
    return [without_markers(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
async def test_each_request_is_a_prefix_of_the_next_and_every_call_is_paid_for(
    gateway, model, telegram, owner, protocol
):
    gateway.configure(telegram, owner=owner, models={"fake": model.settings(protocol)})
    calls = [Call("list", {}), Call("read", "{not json"), Call("launch", {})]
    model.script = lambda seen: echo(seen) if seen.results else Say("Let me look.", calls=calls, thinking="hmm")
    await gateway.start(telegram)
    dm = telegram.dm(owner)
    for word in ("one", "two"):
        assert await ask(gateway, telegram, dm, owner, word) == f"Let me look.\necho: {word}"
    assert len(model.requests[1].results) == 3
    bodies = [without_markers(seen.body) for seen in model.requests]
    for earlier, later in zip(bodies, bodies[1:], strict=False):  # noqa: RUF007
        assert {**later, "messages": later["messages"][: len(earlier["messages"])]} == earlier
    [(count, tokens, cost)] = gateway.query(
        "select count(*), sum(input_tokens + output_tokens), sum(cost) from model_call"
    )
    assert (count, cost > 0) == (4, True)
    status = await ask(gateway, telegram, dm, owner, "/status")
    assert all(words in status for words in ("agent:main:main", "fake", f"${cost:.4f}", f"{tokens:,} tokens", "%"))
    exported = [json.loads(line) for line in (await gateway.cli("sessions", "export", "agent:main:main")).splitlines()]
    assert [row["content"] for row in exported if row["role"] == "user"] == ["one", "two"]
    assert "calls read {not json" in await gateway.cli("sessions", "show", "agent:main:main")


async def test_only_the_final_answer_stays_and_silence_never_shows(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner)
    remark = Say(
        "Let me have a look at that file for you.",
        calls=[Call("read", {"path": "gone"})],
        chunk_size=5,
        chunk_delay=0.3,
    )
    endings = {"answer": "It is missing.", "drop it": "NO_REPLY"}

    def script(seen):
        if said(seen) == "hush":
            return Say('"no_reply."', chunk_size=1, chunk_delay=0.25)
        if said(seen) == "mention":
            return "I would say NO_REPLY to that."
        return endings[said(seen)] if seen.results else remark

    model.script = script
    await gateway.start(telegram)
    dm = telegram.dm(owner)
    await ask(gateway, telegram, dm, owner, "hush")
    assert telegram.shown == []
    for text in ("answer", "drop it", "mention"):
        await ask(gateway, telegram, dm, owner, text)
    assert telegram.texts() == ["It is missing.", "I would say NO_REPLY to that."]
    assert all(len(each.versions) == 1 for each in telegram.messages())
    assert gateway.query("select outcome from run order by started_at") == [("silent",), ("ok",), ("silent",), ("ok",)]


async def test_limits_end_a_run_with_a_plain_notice_and_the_session_lives_on(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner, defaults={"limits": {"maxSteps": 12}})

    def script(seen):
        if said(seen) == "circle":
            return Say(calls=[Call("list", {})])
        if said(seen) == "wander":
            return Say(f"At {len(seen.results)}.", calls=[Call("read", {"path": f"{len(seen.results)}.txt"})])
        return {"refuse": Fail(400, message="no such parameter"), "mute": ""}.get(said(seen), "fine")

    model.script = script
    await gateway.start(telegram)
    dm = telegram.dm(owner)
    assert "10 times with the same result" in await ask(gateway, telegram, dm, owner, "circle")
    assert len(model.requests) == 10
    assert ["Warning" in result for result in model.requests[-1].results] == [False] * 2 + [True] * 7
    notice = await ask(gateway, telegram, dm, owner, "wander")
    assert ("maxSteps" in notice, "At 11." in notice, len(model.requests)) == (True, True, 22)
    assert "no such parameter" in await ask(gateway, telegram, dm, owner, "refuse")
    assert "empty" in await ask(gateway, telegram, dm, owner, "mute")
    assert await ask(gateway, telegram, dm, owner, "hello") == "fine"
    assert [row[0] for row in gateway.query("select outcome from run order by started_at")] == [
        *("limit", "limit", "error", "error", "ok")
    ]


SLOW_SEARCH = Call("grep", {"pattern": "(a|aa)+(b|c)$"})  # a few milliseconds a line


def plant_slow_search(gateway):
    (gateway.folder / "work").mkdir()
    (gateway.folder / "work" / "slow.txt").write_text(("a" * 20 + "b!\n") * 20_000)


async def test_a_timeout_answers_three_open_calls_as_interrupted(gateway, model, telegram, owner):
    plant_slow_search(gateway)
    gateway.configure(telegram, owner=owner, defaults={"workspace": "work", "limits": {"runTimeoutSeconds": 3}})
    model.script = lambda seen: Say(calls=[SLOW_SEARCH] * 3) if said(seen) == "search" else "fine"
    await gateway.start(telegram)
    while await ask(gateway, telegram, telegram.dm(owner), owner, "warm up") != "fine":
        pass  # the first call also loads the SDK, which a busy machine may not manage in time
    assert "runTimeoutSeconds" in await ask(gateway, telegram, telegram.dm(owner), owner, "search")
    assert await ask(gateway, telegram, telegram.dm(owner), owner, "hello") == "fine"
    assert model.requests[-1].text.count("This call was interrupted") == 3


async def test_stop_ends_a_long_tool_call_but_a_guest_stops_only_their_own(gateway, model, telegram, owner):
    plant_slow_search(gateway)
    gateway.configure(
        telegram, owner=owner, channel=OPEN, defaults={"workspace": "work"}, bindings=[{"agentId": "main"}]
    )
    model.script = lambda seen: Say(calls=[SLOW_SEARCH]) if said(seen) == "search" else echo(seen)
    await gateway.start(telegram)
    group, ada, bob = telegram.group(), telegram.person("Ada"), telegram.person("Bob")
    await telegram.say(group, ada, "search", mention=True)
    await eventually(lambda: gateway.query("select id from entry where kind = 'assistant'"), 40)
    assert "left it alone" in await next_reply(telegram, group, telegram.command(group, bob, "stop"))
    await telegram.say(group, bob, "my turn", mention=True)
    await telegram.say(group, ada, "never mind", mention=True)
    await ask(gateway, telegram, group, ada, "/stop")
    assert telegram.texts(group)[1:] == ["Stopped, and dropped 1 waiting message of yours.", "echo: my turn"]
    assert "This call was interrupted" in model.requests[-1].text
    assert "never mind" not in model.requests[-1].text


async def test_the_same_sender_joins_the_run_while_others_and_new_wait_their_turn(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner, channel=OPEN)
    released = asyncio.Event()
    model.script = hold_until(
        released, lambda seen: Say(calls=[Call("list", {})]) if said(seen) == "one" else echo(seen)
    )
    await gateway.start(telegram)
    group, bob = telegram.group(), telegram.person("Bob")
    await telegram.say(group, owner, "one", mention=True)
    await eventually(lambda: model.requests, 40)
    await telegram.say(group, bob, "mine", mention=True)
    await telegram.say(group, owner, "two", mention=True)
    await telegram.command(group, owner, "new")
    await telegram.say(group, owner, "three", mention=True)
    assert "running step 1, 3 waiting" in await next_reply(telegram, group, telegram.command(group, bob, "status"))
    released.set()
    await gateway.settled()
    assert telegram.texts(group)[1:] == ["echo: two", "echo: mine", "Started a fresh conversation.", "echo: three"]
    assert len(model.requests[-1].messages) == 1


async def test_max_concurrent_runs_holds_and_commands_need_no_slot(gateway, model, telegram):
    gateway.configure(telegram, channel=OPEN, maxConcurrentRuns=2)
    released = asyncio.Event()
    model.script = hold_until(released, echo)
    await gateway.start(telegram)
    *people, last = [telegram.person(f"Person {number}") for number in range(5)]
    for person in people:
        await telegram.say(telegram.dm(person), person, "hello")
    await eventually(lambda: len(model.requests) == 2, 40)
    whoami = await next_reply(telegram, telegram.dm(last), telegram.command(telegram.dm(last), last, "whoami"))
    assert (f"telegram:{last.id}" in whoami, "guest" in whoami, len(model.requests)) == (True, True, 2)
    released.set()
    await gateway.settled()
    assert telegram.texts().count("echo: hello") == 4


async def test_fallbacks_and_choosing_a_model_with_a_button(gateway, model, telegram, owner):
    spare = {"spare": model.settings(name="spare")}
    gateway.configure(telegram, owner=owner, models=spare, defaults={"fallbacks": ["spare"]})
    model.script = lambda seen: Fail(401) if seen.model == "fake" else "from the spare"
    await gateway.start(telegram)
    dm = telegram.dm(owner)
    assert await ask(gateway, telegram, dm, owner, "hello") == "from the spare"
    assert "Use spare" in await ask(gateway, telegram, dm, owner, "/model spar")
    await ask(gateway, telegram, dm, owner, "/model")
    assert "now uses spare" in await next_reply(telegram, dm, telegram.press(telegram.messages(dm)[-1], owner, "spare"))
    await ask(gateway, telegram, dm, owner, "again")
    assert [seen.model for seen in model.requests] == ["fake", "spare", "spare"]
    assert "grep" in await ask(gateway, telegram, dm, owner, "/tools")
    assert "no such command" in await ask(gateway, telegram, dm, owner, "/nonsense")
    assert set(telegram.menu) >= {"help", "new", "stop", "status", "whoami", "tools", "model", "allow"}
