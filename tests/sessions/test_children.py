import asyncio
import json

import pytest

from gateway.store.tables import SessionRow
from tests.loopback.model import Call, Fail, Say
from tests.loopback.platform import eventually
from tests.process.scripts import (
    OPEN,
    agent_of,
    ask,
    by_words,
    call,
    echo,
    hold_until,
    is_child,
    last_result,
    never,
    next_reply,
    steps,
)

pytestmark = pytest.mark.long


def spawning(task, **more):
    return steps(call("sessions_spawn", task=task, **more), lambda seen: seen.results[0])


def children(model):
    return [seen for seen in model.requests if is_child(seen)]


async def test_failures_and_timeouts_are_announced_and_a_skip_is_quiet(gateway, model):
    gateway.configure(models={"cheap": model.settings(name="cheap")})
    model.script = by_words(
        {
            "one": spawning("break"),
            "two": spawning("dawdle", timeout=1.5),
            "three": spawning("hush", model="cheap"),
            "break": steps(Say("I got this far.", calls=[Call("list", {})]), Fail(400, message="no such thing")),
            "dawdle": never,
            "hush": "ANNOUNCE_SKIP",
        }
    )
    await gateway.start()
    failed, timed_out, quiet = [await gateway.ask(word) for word in ("one", "two", "three")]
    assert all(words in failed for words in ("failed", "no such thing", "I got this far."))
    assert all(words in timed_out for words in ("timed out", "1.5 seconds"))
    assert set(json.loads(quiet)) == {"status", "runId", "childSessionKey"}
    assert children(model)[-1].model == "cheap"


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ({"model": "gpt-5.4-pro"}, "agents.yaml names: fake"),
        ({"agentId": "scuot"}, "does not exist. You may spawn: scout"),
        ({"agentId": "worker"}, "not in subagents.allowAgents"),
        ({"files": ["missing.txt"]}, "missing.txt"),
        ({"files": "../../../baton.db"}, "outside the workspace"),
        ({"task": " "}, "empty"),
    ],
)
async def test_a_bad_order_starts_nothing_of_its_batch(gateway, model, order, cause):
    gateway.configure(agents=[{"id": "main", "subagents": {"allowAgents": "scout"}}, {"id": "scout"}, {"id": "worker"}])
    model.script = steps(call("agent_spawn", tasks=[{"task": "fine"}, {"task": "x"} | order]), lambda s: s.results[0])
    await gateway.start()
    assert cause in await gateway.ask("go")
    assert gateway.query("select count(*) from task union all select count(*) from session") == [(0,), (1,)]


async def test_a_child_is_woken_by_its_own_children_and_depth_is_limited(gateway, model):
    gateway.configure(maxConcurrentRuns=1)
    model.script = by_words(
        {
            "leaf done": "All done: the leaf wrote.",
            "go": steps(call("sessions_spawn", task="be the middle"), "NO_REPLY"),
            "middle": steps(call("sessions_spawn", task="be a leaf"), "It has started."),
            "leaf": steps(
                Say(calls=[Call("sessions_spawn", {"task": "deeper"}), Call("write", {"path": "x", "content": ""})]),
                "leaf done",
            ),
        }
    )
    await gateway.start()
    answer = await gateway.ask("go")
    assert "All done" in answer and "started" not in answer and "files changed: `x`" in answer
    leaf = next(seen for seen in children(model) if len(seen.results) == 2)
    assert "sessions_spawn" not in leaf.tools and any("maxDepth" in result for result in leaf.results)
    [(spent,)] = gateway.query(
        "select sum(input_tokens + output_tokens) from model_call where session_key like '%sub%'"
    )
    assert f"{spent:,} tokens" in answer


async def test_max_children_holds_and_stop_ends_every_descendant(gateway, model):
    gateway.configure(defaults={"subagents": {"maxChildren": 2}})
    model.script = by_words(
        {
            "go": steps(call("agent_spawn", tasks=[{"task": f"middle {n}"} for n in range(3)]), "Started."),
            "middle": steps(call("sessions_spawn", task="leaf"), "waiting"),
            "leaf": never,
        }
    )
    await gateway.start()
    await gateway.say("go")
    await eventually(lambda: len(gateway.query("select id from run where state = 'parked'")) == 2)
    await eventually(lambda: model.open_requests == 2)
    await gateway.say("/tasks")
    tree = await gateway.sees("middle 0")
    assert [line.split(" (")[0] for line in tree.splitlines()[1:]] == [
        *("  - middle 0", "    - leaf", "  - middle 1", "    - leaf", "  - middle 2")
    ]
    calls = len(model.requests)
    assert await gateway.ask("/stop") == "Stopped, and cancelled 3 tasks."
    await eventually(lambda: model.open_requests == 0)
    assert gateway.query("select distinct outcome from task") == [("cancelled",)]
    assert (len(model.requests), await gateway.ask("/tasks")) == (calls, "Nothing is running.")


async def test_a_failed_step_stops_its_chain(gateway, model):
    gateway.configure()
    chain = [{"task": "break"}, {"task": "second"}, {"task": "third"}]
    model.script = by_words(
        {
            "has ended": lambda seen: seen.last_user,
            "go": steps(call("agent_spawn", tasks=chain, mode="chain"), "NO_REPLY"),
            "break": Fail(400),
        }
    )
    await gateway.start()
    answer = await gateway.ask("go")
    assert (answer.count("not started"), answer.count(": failed"), len(children(model))) == (2, 1, 1)


async def test_a_held_batch_is_started_steered_and_collected_once(gateway, model):
    gateway.configure()
    released = asyncio.Event()

    def manage(action, **more):
        return steps(call("session_manage", action=action, **more), lambda seen: seen.results[0])

    model.script = by_words(
        {
            "has ended": lambda seen: seen.last_user,
            "prepare": steps(call("agent_spawn", tasks=[{"task": "quick"}, {"task": "slow"}], start=False), "Held."),
            "hurry": "result-hurried",
            "quick": "result-quick",
            "slow": hold_until(released, "result-slow"),
        }
    )
    await gateway.start()
    assert (await gateway.ask("prepare"), children(model)) == ("Held.", [])
    [(batch,)], [(slow,)] = (
        gateway.query("select id from batch"),
        gateway.query("select child_key from task order by number")[1:],
    )
    first = model.script

    async def order(action, **more):
        model.script = lambda seen: (manage(action, **more) if seen.last_user.endswith("manage") else first)(seen)
        before = len(gateway.terminal.shown)
        await gateway.say("manage")
        return (await eventually(lambda: gateway.terminal.shown[before:]))[0]

    assert "not been started" in await order("wait", ids=[batch])
    assert "no batch, run or child" in await order("status", ids="nope")
    await order("start", ids=batch)
    await eventually(lambda: gateway.query("select id from task where state = 'ended'") and len(children(model)) == 2)
    waited = json.loads(await order("wait", ids=[slow], timeoutSeconds=0.2))
    assert (waited["status"], waited["tasks"][0]["state"]) == ("timeout", "running")
    assert [task.get("result") for task in json.loads(await order("collect"))["tasks"]] == ["result-quick", None]
    await order("steer", ids=[slow], message="hurry")
    released.set()
    await gateway.settled()
    merged = gateway.terminal.shown[-1]
    assert "result-hurried" in merged and "result-quick" not in merged and "result-slow" not in merged


async def test_a_persons_message_ends_a_wait_and_the_result_still_comes(gateway, model):
    gateway.configure(defaults={"limits": {"runTimeoutSeconds": 60}})
    released = asyncio.Event()
    model.script = by_words(
        {
            "You asked for this result": "NO_REPLY",
            "go": steps(call("sessions_spawn", task="work"), call("session_manage", action="wait")),
            "work": hold_until(released, "the result"),
            "hello": lambda seen: "pending" if '"status":"pending"' in seen.text else "no such result",
        }
    )
    await gateway.start()
    await gateway.say("go")
    await eventually(lambda: gateway.query("select id from run where state = 'parked'"))
    await gateway.restart()
    await gateway.say("hello")
    await gateway.sees("pending")
    released.set()
    await gateway.settled()
    assert ["the result" in text for text in gateway.terminal.shown] == [False, True]


async def test_an_archived_child_leaves_the_lists_and_can_still_be_read(gateway, model):
    gateway.configure(defaults={"subagents": {"archiveAfterMinutes": 0}})
    model.script = by_words({"go": spawning("work"), "work": "the result"})
    await gateway.start()
    await gateway.ask("go")
    [(key,)] = gateway.query("select child_key from task")
    calls = [
        Call("sessions_list"),
        Call("session_manage", {"action": "status"}),
        Call("sessions_history", {"sessionKey": key}),
    ]
    model.script = steps(Say(calls=calls), "ok")
    await gateway.ask("look")
    results = model.requests[-1].results
    assert not any(f'ey":"{key}' in result for result in results)
    assert sum(result.startswith('{"messages"') and "the result" in result for result in results) == 1


async def test_a_grant_lifts_neither_owner_only_nor_ask_and_guests_keep_out_of_workspaces(gateway, model, telegram):
    tools = {"allow": ["group:sessions"], "ownerOnly": ["write"], "ask": ["edit"]}
    (gateway.folder / "private").mkdir()
    agents = [{"id": "main", "tools": tools, "subagents": {"grant": "writer"}}, {"id": "writer"}]
    gateway.configure(telegram, channel=OPEN, agents=[*agents, {"id": "keeper", "workspace": "private"}])
    calls = [
        Call("write", {"path": "a", "content": ""}),
        Call("edit", {"path": "a", "old": "a", "new": "b"}),
        Call("list"),
    ]
    model.script = by_words(
        {
            "writer": steps(call("sessions_spawn", task="try", agentId="writer"), "NO_REPLY"),
            "keeper": spawning("try", agentId="keeper"),
            "try": steps(Say(calls=calls), "tried"),
        }
    )
    await gateway.start(telegram)
    guest = telegram.person("Gus")
    await telegram.say(telegram.dm(guest), guest, "use the writer")
    assert "tools.ask" in await gateway.sees("wants to call `edit`")
    await gateway.ask("/deny")
    results = "\n".join(children(model)[-1].results)
    assert all(words in results for words in ("tools.ownerOnly", "Denied by the owner", "scratch"))
    assert "allowAgents must name it" in await ask(gateway, telegram, telegram.dm(guest), guest, "use the keeper")
    assert "accepted" in await gateway.ask("use the keeper")


async def test_in_a_group_a_guest_leaves_the_children_of_others_alone(gateway, model, telegram):
    gateway.configure(telegram, channel=OPEN)
    model.script = by_words({"start": steps(call("sessions_spawn", task="work"), "NO_REPLY"), "work": never})
    await gateway.start(telegram)
    group, ada, bob = telegram.group(), telegram.person("Ada"), telegram.person("Bob")
    await telegram.say(group, ada, "start", mention=True)
    await eventually(lambda: len(model.requests) == 3)
    [(key,)] = gateway.query("select child_key from task")
    calls = [
        Call("session_manage", {"action": "cancel", "ids": [key]}),
        Call("session_manage", {"action": "steer", "ids": [key], "message": "x"}),
        Call("sessions_send", {"sessionKey": key, "message": "x"}),
    ]
    model.script = steps(
        Say(calls=calls), lambda seen: f"{sum('Refused' in result for result in seen.results)} refused"
    )
    assert await next_reply(telegram, group, telegram.say(group, bob, "meddle", mention=True)) == "3 refused"
    assert "left it alone" in await next_reply(telegram, group, telegram.command(group, bob, "stop"))
    dm = telegram.dm(bob)
    assert await next_reply(telegram, dm, telegram.command(dm, bob, "tasks")) == "Nothing is running."
    assert "none" in await next_reply(telegram, dm, telegram.command(dm, bob, "usage"))
    assert "cancelled 1 task" in await ask(gateway, telegram, group, ada, "/stop")


async def test_auto_tries_each_specialist_and_a_low_rating_counts_as_a_failure(gateway, model):
    specialists = [{"id": name, "specializesIn": "Research"} for name in ("quitter", "thorough")]
    gateway.configure(agents=[{"id": "main"}, *specialists])

    def script(seen):
        if is_child(seen):
            return "no idea" if agent_of(seen) == "quitter" else "a real answer " * 20
        task_type = seen.last_user.split()[-1]
        return steps(call("sessions_spawn", task="x", agentId="auto", taskType=task_type), lambda s: s.results[0])(seen)

    model.script = script
    await gateway.start()

    async def picked(task_type):
        return json.loads((await gateway.ask(task_type)).splitlines()[0])

    picks = []
    for _ in range(8):
        picks.append((await picked("research"))["agentId"])
        await gateway.ask("/rate 1" if picks[-1] == "quitter" else "/rate 5")
    assert picks[:2] == ["quitter", "thorough"] and picks.count("thorough") >= 6
    assert "current agent" in (await picked("cooking"))["why"]
    record = await gateway.ask("/agents")
    assert ", 0% success, rated 1.0" in record and "100% success, rated 5.0" in record

    full = SessionRow(
        key="agent:thorough:main", agent_id="thorough", kind="main", audience="owner", context_tokens=100_000
    )
    await gateway.store.write(lambda db: db.add(full))
    picks = [await picked("research") for _ in range(2)]
    assert {pick["agentId"] for pick in picks} == {"quitter"} and any("80% full" in pick["why"] for pick in picks)


async def test_market_selection_goes_by_reputation_and_fee(gateway, model):
    offers = [("dear", 5, 100), ("fair", 4, 10), ("poor", 1, 9)]
    specialists = [{"id": name, "specializesIn": "x", "reputation": stars, "fee": fee} for name, stars, fee in offers]
    gateway.configure(agents=[{"id": "main", "subagents": {"selection": "market"}}, *specialists])
    parent = steps(call("sessions_spawn", task="t", agentId="auto", taskType="x"), lambda s: last_result(s)["agentId"])
    model.script = lambda seen: echo(seen) if is_child(seen) else parent(seen)
    await gateway.start()
    assert (await gateway.ask("go")).startswith("fair\n")
