"""The orchestration patterns as people write them, and children that say when they have failed."""

import asyncio
import json
import re

import pytest

from tests.loopback.model import Call, Fail, Say
from tests.loopback.platform import eventually
from tests.loopback.telegram import Telegram
from tests.process.scripts import OPEN, ask, by_words, call, hold_until, is_child, last_result, steps

pytestmark = pytest.mark.long

HARBOUR = "agent:main:world:harbour"
WOKEN = "You asked for this result"


def calling(name, /, **arguments):
    return steps(call(name, **arguments), lambda seen: seen.results[0])


def parent_and_child(parent, child):
    parent, child = by_words(parent), by_words(child)
    return lambda seen: (child if is_child(seen) else parent)(seen)


def parents(model):
    return [seen for seen in model.requests if not is_child(seen)]


def to_child(name, **more):
    """A call that names the child which the run's first call has spawned."""

    def step(seen):
        spawned = json.loads(seen.results[0])
        target = {"sessionKey": spawned["childSessionKey"]} if name == "sessions_send" else {"ids": [spawned["runId"]]}
        return call(name, **target, **more)

    return step


@pytest.mark.parametrize(
    ("child", "outcome", "reason"),
    [
        ("TASK_FAILED: the tests do not pass", "failed", "the tests do not pass"),
        ("**task_blocked:** I need the password", "blocked", "I need the password"),
        ("TASK_FAILED", "failed", "It gave no reason."),
        (
            steps(Say("TASK_BLOCKED: no disk", calls=[Call("write", {"path": "x", "content": ""})]), ""),
            "blocked",
            "no disk",
        ),
    ],
)
async def test_a_child_that_gives_up_is_announced_so_and_it_counts(gateway, model, child, outcome, reason):
    gateway.configure()
    model.script = parent_and_child(
        {"go": steps(call("sessions_spawn", task="try", label="job"), "NO_REPLY"), "record": calling("agents_list")},
        {"": child},
    )
    await gateway.start()
    announcement = await gateway.ask("go")
    assert announcement.startswith(f"**job** (main): {outcome}\n\n{reason}\n\n") and "task_" not in announcement.lower()
    assert f"**job** (main): {outcome}: {reason}" in await gateway.ask("/tasks")
    assert json.loads(await gateway.ask("record"))[0]["record"][0]["successRate"] == 0
    assert gateway.query("select outcome from run where cause = 'task'") == [(outcome,)]


async def test_a_marker_is_only_text_in_mid_text_and_in_a_chat(gateway, model):
    gateway.configure()
    model.script = parent_and_child(
        {"go": steps(call("sessions_spawn", task="try"), "TASK_FAILED: said to a person")},
        {"": "The log has TASK_FAILED: twice.\nTASK_FAILED: disk"},
    )
    await gateway.start()
    await gateway.ask("go")
    said, announcement = gateway.terminal.shown
    assert said == "TASK_FAILED: said to a person" and ": finished\n\nThe log has TASK_FAILED: twice." in announcement


async def test_a_chain_goes_on_after_a_skip_and_stops_at_a_blocked_step(gateway, model):
    gateway.configure()
    chain = [{"task": "hush"}, {"task": "use {previous}"}, {"task": "never"}]
    model.script = parent_and_child(
        {
            "has ended": lambda seen: seen.last_user,
            "": steps(call("agent_spawn", tasks=chain, mode="chain"), "NO_REPLY"),
        },
        {"hush": "ANNOUNCE_SKIP", "use": "TASK_BLOCKED: nothing to use"},
    )
    await gateway.start()
    results = await gateway.ask("go")
    assert re.findall(r"\(main\): ([a-z ]+)", results) == ["finished", "blocked", "not started"]
    assert "nothing to use" in results and "TASK_" not in results
    _, second = filter(is_child, model.requests)
    assert "no result" in second.last_user and "<previous" not in second.last_user


def with_openai(gateway, model, **more):
    gateway.configure(**more)
    (gateway.folder / ".env").write_text(f"OPENAI_API_KEY={model.key}\nOPENAI_BASE_URL={model.url}/v1\n")


async def test_the_owner_spawns_with_any_model_that_has_a_key(gateway, model, monkeypatch):
    monkeypatch.delenv("MISTRAL_API_KEY", raising=False)
    with_openai(gateway, model)
    await gateway.start()

    async def spawn(name):
        spawning = calling("sessions_spawn", task="count", label="counting", model=name, runTimeoutSeconds=90)
        model.script = parent_and_child({"": spawning}, {"": "ANNOUNCE_SKIP"})
        return await gateway.ask("go")

    accepted = json.loads(await spawn("openai/gpt-4o-mini"))
    assert accepted["status"] == "accepted" and accepted["runId"] and ":subagent:" in accepted["childSessionKey"]
    assert "MISTRAL_API_KEY" in await spawn("mistral/mistral-small-latest")
    assert "NOBODY_API_KEY" in await spawn("nobody/model")
    for name in ("gpt-4o-mini", "openai/", f"openai/{model.url}"):
        assert "Write it as provider/model" in await spawn(name)
    assert [seen.model for seen in model.requests if is_child(seen)] == ["gpt-4o-mini"]


async def test_a_model_with_no_price_is_not_called_under_a_money_budget(gateway, model):
    with_openai(gateway, model, budget={"usdPerDay": 5})
    model.script = steps(call("sessions_spawn", task="count", model="openai/unheard-of"), "NO_REPLY")
    await gateway.start()
    assert "has no known price, so `budget.usdPerDay` could not hold" in await gateway.ask("go")
    assert not any(map(is_child, model.requests))


async def test_a_guest_chooses_no_model(gateway, model, telegram):
    gateway.configure(telegram, channel=OPEN)
    model.script = calling("sessions_spawn", task="count", model="openai/gpt-4o-mini")
    await gateway.start(telegram)
    guest = telegram.person("Gus")
    assert "can't choose a model" in await ask(gateway, telegram, telegram.dm(guest), guest, "go")


async def test_a_short_key_that_fits_several_sessions_gets_their_full_keys(gateway, model, telegram, owner):
    group = telegram.group()
    model.script = by_words({"look": calling("sessions_history", sessionKey=f"group:{group.chat}"), "": "heard"})
    async with Telegram() as second:
        gateway.configure(telegram, owner=owner, channel=OPEN)
        gateway.settings["channels"]["support"] = second.settings() | OPEN | {"type": "telegram"}
        gateway.save()
        await gateway.start(telegram, second)
        await ask(gateway, telegram, group, owner, "nine o'clock", mention=True)
        assert "nine o'clock" in await gateway.ask("look")
        second._chats[group.chat] = telegram._chats[group.chat]
        await ask(gateway, second, group, owner, "ten", mention=True)
        keys = [f"agent:main:{channel}:group:{group.chat}" for channel in ("support", "telegram")]
        assert ", ".join(keys) in await gateway.ask("look")


async def test_an_undeclared_world_belongs_to_the_audience_that_made_it(gateway, model, telegram):
    gateway.configure(telegram, channel=OPEN, agents=[{"id": "main"}, {"id": "scout"}])
    model.script = by_words(
        {
            "write": lambda seen: calling("sessions_send", sessionKey=HARBOUR, message=seen.last_user.split()[-1])(
                seen
            ),
            "read": calling("sessions_history", sessionKey=HARBOUR),
            "delegate": steps(call("sessions_spawn", task="read", agentId="scout"), "NO_REPLY"),
            "list": calling("sessions_list", kinds=["world"]),
            "misname": calling("sessions_send", sessionKey="agent:main:world:a b", message="x"),
            "nobody": calling("sessions_send", sessionKey="agent:nobody:world:harbour", message="x"),
        }
    )
    await gateway.start(telegram)
    guest = telegram.person("Gus")

    async def as_guest(text):
        return await ask(gateway, telegram, telegram.dm(guest), guest, text)

    assert "no such session" in await gateway.ask("read")
    assert json.loads(await gateway.ask("write herring")) == {"status": "ok"} and len(model.requests) == 4
    assert json.loads(await gateway.ask("read"))["updates"] == ["main: herring"]
    assert "main: herring" in await gateway.ask("delegate")
    assert "no such session" in await as_guest("read")
    await as_guest("write mackerel")
    assert json.loads(await as_guest("read"))["updates"] == ["main: mackerel"]
    assert "herring" not in model.requests[-1].text
    assert [row["key"] for row in json.loads(await gateway.ask("list"))] == [HARBOUR]
    assert "mackerel" not in model.requests[-1].text
    assert "A world's name" in await gateway.ask("misname") and "no such session" in await gateway.ask("nobody")

    await gateway.ask("/forget herring")
    await gateway.ask("/forget confirm")
    assert "herring" not in await gateway.ask("read")
    await gateway.kill()
    await gateway.cli("erase", f"telegram:{guest.id}", "--yes")
    assert gateway.query("select audience from session where kind = 'world'") == [("owner",)]


async def test_an_undeclared_world_is_folded(gateway, model):
    gateway.configure()
    updates = [Call("sessions_send", {"sessionKey": HARBOUR, "message": f"{n} " + "boat " * 1200}) for n in range(4)]
    model.script = by_words(
        {
            '"updates"': "Four boats.",
            "go": steps(Say(calls=updates), "ok"),
            "read": calling("sessions_history", sessionKey=HARBOUR),
        }
    )
    await gateway.start()
    await gateway.ask("go")
    assert json.loads(await gateway.ask("read"))["snapshot"] == "Four boats."


async def test_an_erased_person_leaves_a_groups_undeclared_world(gateway, model, telegram):
    gateway.configure(telegram, channel=OPEN)
    model.script = calling("sessions_send", sessionKey=HARBOUR, message="the boat of Gus is moored at pier nine")
    await gateway.start(telegram)
    guest = telegram.person("Gus")
    await ask(gateway, telegram, telegram.group(), guest, "note it", mention=True)
    await gateway.kill()
    await gateway.cli("erase", f"telegram:{guest.id}", "--yes")
    assert "pier nine" not in str(gateway.query("select entry from entry where session_key like '%:world:%'"))


async def test_in_series_by_waiting(gateway, model):
    gateway.configure()
    wait = call("session_manage", action="wait")
    series = steps(
        call("sessions_spawn", task="first"),
        to_child("session_manage", action="wait"),
        lambda seen: call("sessions_spawn", task="after " + last_result(seen)["tasks"][0]["result"]),
        wait,
        lambda seen: last_result(seen)["tasks"][0]["result"],
    )
    model.script = parent_and_child({"": series}, {"first": "one", "after one": "two"})
    await gateway.start()
    assert await gateway.ask("go") == "two"


@pytest.mark.parametrize("how", ["wake", "a message ends the wait", "the wait times out"])
@pytest.mark.parametrize("first", ["one", "ANNOUNCE_SKIP", "TASK_FAILED: no luck"])
async def test_a_parent_that_asked_for_a_result_is_woken_by_it_also_after_a_restart(gateway, model, how, first):
    gateway.configure()
    released = asyncio.Event()
    wait = to_child("session_manage", action="wait", timeoutSeconds=0.05 if "times out" in how else 600)
    start = (
        [call("sessions_spawn", task="first", wake=True)]
        if how == "wake"
        else [call("sessions_spawn", task="first"), wait]
    )
    model.script = parent_and_child(
        {
            WOKEN: steps(call("sessions_spawn", task="second"), "NO_REPLY"),
            "hello": "Later.",
            "go": steps(*start, "Later."),
        },
        {"first": hold_until(released, first), "second": "two"},
    )
    await gateway.start()
    await gateway.say("go")
    if "message" in how:
        await eventually(lambda: gateway.query("select id from run where state = 'parked'"))
        await gateway.say("hello")
    await gateway.sees("Later.")
    await gateway.restart()
    released.set()
    await gateway.settled()
    assert gateway.query("select count(*) from run where cause = 'results'") == [(1,)]
    announced = [
        text.split("\n\n")[1] for (text,) in gateway.query("select text from outbox where text like '**%' order by id")
    ]
    assert announced == {"one": ["one", "two"], "ANNOUNCE_SKIP": ["two"]}.get(first, ["no luck", "two"])


@pytest.mark.parametrize("command", ["/stop", "/new"])
async def test_nobody_is_woken_for_work_that_was_given_up(gateway, model, command):
    gateway.configure()
    released = asyncio.Event()
    model.script = parent_and_child(
        {"": steps(call("sessions_spawn", task="first", wake=True), "Later.")}, {"": hold_until(released, "one")}
    )
    await gateway.start()
    await gateway.say("go")
    await gateway.sees("Later.")
    await gateway.say(command)
    await gateway.terminal.has_shown(2)
    released.set()
    await gateway.settled()
    assert len(parents(model)) == 2


async def test_side_by_side_costs_no_call_of_the_parent(gateway, model):
    gateway.configure()
    released = {name: asyncio.Event() for name in ("red", "green", "blue")}
    spawns = Say(calls=[Call("sessions_spawn", {"task": name}) for name in released])
    children = {name: hold_until(event, f"all {name}") for name, event in released.items()}
    model.script = parent_and_child({"": steps(spawns, "Started.")}, children)
    await gateway.start()
    await gateway.say("go")
    await gateway.sees("Started.")
    for name in reversed(released):
        released[name].set()
        await gateway.sees(f"all {name}")
    await gateway.settled()
    assert (len(gateway.terminal.shown), len(parents(model))) == (4, 2)


@pytest.mark.parametrize("seconds", [20, 0.01, 0])
@pytest.mark.parametrize(
    ("review", "shown"),
    [
        ("the reviewed result", "finished\n\nthe reviewed result"),
        ("TASK_FAILED: it breaks on empty input", "failed\n\nit breaks on empty input"),
        ("REPLY_SKIP", "finished\n\nthe first draft"),
    ],
)
async def test_a_review_takes_the_place_of_a_result_that_was_not_shown(gateway, model, seconds, review, shown):
    gateway.configure()
    send = to_child("sessions_send", message="check your edge cases", timeoutSeconds=seconds)

    async def reviewing(_seen):
        await eventually(lambda: seconds == 20 or gateway.terminal.shown)
        return review

    model.script = parent_and_child(
        {"answers your": "REPLY_SKIP", "go": steps(call("sessions_spawn", task="draft", label="job"), send, "Asked.")},
        {"edge cases": reviewing, "draft": "the first draft"},
    )
    await gateway.start()
    await gateway.ask("go")
    said, announcement = gateway.terminal.shown
    assert said == "Asked." and announcement.startswith(f"**job** (main): {shown}\n\n")
    if review != "REPLY_SKIP":
        [(spent,)] = gateway.query(
            "select sum(input_tokens + output_tokens) from model_call where session_key like '%sub%'"
        )
        assert f"{spent:,} tokens" in announcement


async def test_a_review_that_breaks_down_loses_no_result(gateway, model):
    gateway.configure()
    send = to_child("sessions_send", message="check your edge cases", timeoutSeconds=0)
    model.script = parent_and_child(
        {"": steps(call("sessions_spawn", task="draft"), send, "NO_REPLY")},
        {"edge cases": Fail(400, message="no such thing"), "draft": "the first draft"},
    )
    await gateway.start()
    shown = await gateway.ask("go")
    assert "no such thing" in shown and "the first draft" in shown


async def test_the_next_step_of_a_chain_gets_the_reviewed_result(gateway, model):
    gateway.configure()

    def send(seen):
        return call("sessions_send", sessionKey=last_result(seen)["tasks"][0]["childSessionKey"], message="edge cases?")

    async def draft(_seen):
        await eventually(lambda: gateway.query("select id from task where kind = 'send'"))
        return "the first draft"

    chain = call("agent_spawn", tasks=[{"task": "write"}, {"task": "ship {previous}"}], mode="chain")
    model.script = parent_and_child(
        {"has ended": "Done.", "": steps(chain, send, "NO_REPLY")},
        {"ship": "shipped", "edge cases": "the reviewed result", "write": draft},
    )
    await gateway.start()
    assert (await gateway.ask("go")).startswith("Done.")
    assert "the reviewed result" in [seen for seen in model.requests if is_child(seen)][-1].last_user
