"""Sessions that see and write to one another."""

import asyncio
import json

import pytest

from tests.loopback.model import Call, Fail, Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, agent_of, ask, by_words, call, hold_until, last_result, never, steps

TWO = [{"id": "main"}, {"id": "expert"}]
SEES_ALL = {"sessionToolsVisibility": "all"}
EXPERT, WORLD = "agent:expert:main", "agent:main:world:game"


def sending(key, **more):
    return steps(call("sessions_send", sessionKey=key, message="a question", **more), lambda seen: seen.results[0])


def by_agent(**scripts):
    return lambda seen: scripts[agent_of(seen)](seen)


@pytest.mark.parametrize(("rounds", "skip_at", "shown", "replies"), [(0, 9, 1, 1), (2, 9, 3, 3), (5, 3, 2, 3)])
async def test_two_agents_go_back_and_forth_and_the_last_real_reply_is_announced(
    gateway, model, rounds, skip_at, shown, replies
):
    gateway.configure(agents=TWO, sandbox=SEES_ALL, session={"agentToAgent": {"maxPingPongTurns": rounds}})

    def expert(seen):
        number = sum(message.role == "user" for message in seen.messages)
        return "REPLY_SKIP" if number == skip_at else f"answer {number}"

    main = by_words({"answers your sessions_send": "tell me more", "": sending(EXPERT, timeoutSeconds=0)})
    model.script = by_agent(main=main, expert=expert)
    await gateway.start()
    await gateway.ask("go")
    accepted, announcement = gateway.terminal.shown
    assert json.loads(accepted) == {"status": "accepted"}
    assert f"\n\nanswer {shown}\n\n" in announcement
    assert sum(agent_of(seen) == "expert" for seen in model.requests) == replies


async def test_a_late_reply_arrives_and_the_other_session_gets_no_more_tools(gateway, model):
    gateway.configure(agents=[{"id": "main", "tools": {"deny": "write"}}, {"id": "expert"}], sandbox=SEES_ALL)
    released = asyncio.Event()
    main = by_words({"answers your": "REPLY_SKIP", "": sending(EXPERT, timeoutSeconds=0.2)})
    model.script = by_agent(main=main, expert=hold_until(released, "at last"))
    await gateway.start()
    await gateway.say("go")
    assert json.loads(await gateway.sees("status"))["status"] == "timeout"
    released.set()
    await gateway.sees("at last")
    [asked] = [seen for seen in model.requests if agent_of(seen) == "expert"]
    assert "write" not in asked.tools and "edit" in asked.tools
    assert '<data source="agent main">\na question' in asked.last_user


async def test_a_wait_that_would_close_a_circle_is_refused_at_once(gateway, model):
    gateway.configure(agents=TWO, sandbox=SEES_ALL)
    model.script = by_agent(main=sending(EXPERT), expert=sending("agent:main:main"))
    await gateway.start()
    assert "close a circle" in json.loads(await gateway.ask("go"))["reply"]


async def test_a_hidden_session_answers_like_a_missing_one(gateway, model, telegram):
    gateway.configure(telegram, channel=OPEN, sandbox=SEES_ALL, worlds=[{"id": "game", "agentId": "main"}])
    await gateway.start(telegram)
    await gateway.ask("the owner's secret")

    def probes(key):
        target = {"sessionKey": key}
        return [
            Call("sessions_history", target),
            Call("session_status", target),
            Call("sessions_send", target | {"message": "x"}),
        ]

    calls = [*probes("agent:main:main"), *probes(WORLD), *probes("agent:main:nothing")]
    model.script = steps(Say(calls=calls), call("sessions_list"), "done")
    guest = telegram.person("Gus")
    await ask(gateway, telegram, telegram.dm(guest), guest, "snoop")
    *answers, listing = model.requests[-1].results
    assert len(answers) == 9 and len(set(answers)) == 1 and "world" not in model.requests[-1].last_user
    assert [row["kind"] for row in json.loads(listing)] == ["direct"]

    model.script = steps(call("sessions_list", kinds="direct", messageLimit=2, activeMinutes=5), lambda s: s.results[0])
    [row] = json.loads(await gateway.ask("look"))
    assert (row["channel"], row["state"], [m["content"] for m in row["messages"]]) == (
        "telegram",
        "idle",
        ["snoop", "done"],
    )
    assert row["totalTokens"] > row["contextTokens"] > 0 and row["sessionId"]


@pytest.mark.parametrize("turn", ["theirs", "ours"])
async def test_a_session_goes_on_when_the_person_that_it_talks_to_is_erased(gateway, model, telegram, turn):
    gateway.configure(telegram, channel=OPEN, sandbox=SEES_ALL)
    model.script = by_words({"hello": "hi"})
    await gateway.start(telegram)
    guest = telegram.person("Gus")
    await ask(gateway, telegram, telegram.dm(guest), guest, "hello")
    [(key, sender)] = gateway.query("select session_key, sender from inbox")
    answer, seconds, requests = (never, 600, 3) if turn == "theirs" else ("the answer", 0, 5)
    model.script = by_words({"answers your": never, "question": answer, "": sending(key, timeoutSeconds=seconds)})
    await gateway.say("ask")
    await eventually(lambda: len(model.requests) == requests)
    await gateway.kill()
    await gateway.cli("erase", sender, "--yes")
    model.script = by_words({"hello": "hi", "": "Nobody answered."})
    await gateway.start(telegram)
    await gateway.settled()
    assert await gateway.ask("hello") == "hi"


async def test_with_spawned_even_the_owner_sees_only_what_the_session_spawned(gateway, model):
    gateway.configure(agents=TWO, sandbox={"sessionToolsVisibility": "spawned"})
    model.script = sending(EXPERT)
    await gateway.start()
    assert "no such session" in await gateway.ask("go")


def updating(*texts):
    return steps(*(call("sessions_send", sessionKey=WORLD, message=text) for text in texts), "sent")


async def test_a_world_is_folded_and_updates_that_arrive_meanwhile_are_kept(gateway, model):
    gateway.configure(worlds=[{"id": "game", "agentId": "main", "epochTurns": 3}])
    released = asyncio.Event()
    model.script = by_words(
        {
            '"updates"': hold_until(released, "SNAPSHOT of three"),
            "first": updating("u1", "u2", "u3"),
            "second": updating("u4"),
            "": "seen",
        }
    )
    await gateway.start()
    await gateway.say("first")
    folding = await eventually(lambda: [seen for seen in model.requests if '"updates"' in seen.last_user])
    assert "main: u1\nmain: u2\nmain: u3" in folding[0].last_user and folding[0].tools == []
    await gateway.sees("sent")
    await gateway.say("second")
    await eventually(lambda: len(gateway.terminal.shown) == 2)
    released.set()
    await gateway.settled()
    await gateway.ask("look")
    await gateway.ask("look again")
    assert model.requests[-1].text.count("SNAPSHOT of three\nmain: u4\n</data>") == 1


async def test_a_world_whose_fold_fails_loses_nothing_and_stays_within_its_size(gateway, model, telegram):
    gateway.configure(
        telegram, channel=OPEN, worlds=[{"id": "game", "agentId": "main", "maxStateTokens": 100, "public": True}]
    )
    updates = [f"update {number} " + "x" * 100 for number in range(6)]
    reading = steps(call("sessions_history", sessionKey=WORLD), lambda seen: str(len(last_result(seen)["updates"])))
    model.script = by_words({'"updates"': Fail(400), "write": updating(*updates, "y" * 400), "": reading})
    await gateway.start(telegram)
    assert await gateway.ask("write") == "sent"
    assert any("half of maxStateTokens" in result for seen in model.requests for result in seen.results)
    guest = telegram.person("Gus")
    assert await ask(gateway, telegram, telegram.dm(guest), guest, "read") == "6"
    state = model.requests[-1].text.split('<data source="a world">')[1].split("</data>")[0]
    assert len(state) <= 400 and "update 5" in state and "left out" in state
