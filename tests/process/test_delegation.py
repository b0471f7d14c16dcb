"""Delegation through the real process: the promised patterns, and the cases that broke other gateways."""

import asyncio
import json
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.loopback.model import Call, Fail, Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, agent_of, ask, by_words, call, hold_until, is_child, last_result, steps

pytestmark = pytest.mark.long

SHIPPED = YAML(typ="safe").load(Path(__file__).parents[2] / "agents.yaml")["agents"]["list"]
STATISTICS = re.compile(r"\d+ s · [\d,]+ tokens · \$0\.\d{4} · ")


async def test_scout_plan_execute_lands_in_the_thread_once_across_a_kill(baton, model, slack):
    (baton.folder / "repo").mkdir()
    (baton.folder / "repo" / "app.py").write_text("def load(): ...\n")
    agents = [SHIPPED[0] | {"workspace": "repo"}, *SHIPPED[1:]]
    baton.configure(slack, channel=OPEN, agents=agents, bindings=[{"agentId": "main", "match": {"channel": "slack"}}])
    chain = [
        {"agentId": "scout", "label": "look", "task": "Find the slow part", "files": ["app.py"]},
        {"agentId": "planner", "label": "plan", "task": "Plan from: {previous}"},
        {"agentId": "worker", "label": "build", "task": "Do: {previous}"},
    ]
    released = asyncio.Event()
    scripts = {
        "scout": lambda seen: "load() is slow" if "def load" in seen.text else "I saw no file",
        "planner": lambda seen: f"cache it, as {seen.last_user.splitlines()[-2]}",
        "worker": steps(call("write", path="cache.py", content="CACHE = {}"), hold_until(released, "Cache added.")),
        "main": by_words(
            {
                "Add caching": steps(call("agent_spawn", tasks=chain, mode="chain"), "It is under way."),
                "has ended": lambda seen: f"Merged {seen.last_user.count('<data')} results.",
                "": "Still here.",
            }
        ),
    }
    model.script = lambda seen: scripts[agent_of(seen)](seen)
    await baton.start(slack)
    ada = slack.person("Ada")
    thread = await slack.thread(slack.group(), ada, "the app is slow")
    await slack.say(thread, ada, "Add caching to this codebase", mention=True)
    await eventually(lambda: any(agent_of(seen) == "worker" and seen.results for seen in model.requests), 40)
    await slack.say(thread, ada, "are you there?")
    await slack.wait_for(thread, "Still here.")
    progress = await slack.wait_for(thread, "Working: 2 of 3")
    await baton.restart()
    released.set()
    merged = await slack.wait_for(thread, "Merged 3 results.", timeout=40)
    await baton.settled()

    assert STATISTICS.search(merged.text) and "files changed: `cache.py`" in merged.text
    assert len(slack.messages()) == len(slack.messages(thread)) == 4
    assert "3 of 3 ended" in progress.text
    assert (baton.folder / "repo" / "cache.py").read_text() == "CACHE = {}"
    children = [seen for seen in model.requests if is_child(seen)]
    assert [agent_of(seen) for seen in children] == ["scout", "planner", "worker", "worker", "worker"]
    plan = '<previous source="agent planner">\ncache it, as load() is slow\n</previous>'
    assert children[-1].last_user.endswith(f"Do: {plan}")
    assert not any("Add caching" in seen.text or "the app is slow" in seen.text for seen in children)
    assert children[0].tools == ["read", "list", "grep"]

    await ask(baton, slack, thread, ada, "/rate 4")
    record = {row["agentId"]: row for row in await baton.json("agents")}
    assert (record["worker"]["tasks"], record["worker"]["avgRating"], record["main"]["tasks"]) == (1, 4, 0)
    usage = await baton.json("usage")
    assert {row["name"] for row in usage if row["by"] == "agent"} == {"main", "scout", "planner", "worker"}
    totals = [sum(row["tokens"] for row in usage if row["by"] == by) for by in ("agent", "model", "person", "day")]
    assert totals == [baton.query("select sum(input_tokens + output_tokens) from model_call")[0][0]] * 4


async def test_a_killed_child_is_announced_once_where_it_was_asked_for(baton, model, slack, telegram):
    on_slack, on_telegram = slack.person("Olive"), telegram.person("Olive")
    baton.configure(slack, telegram, owner=[f"slack:{on_slack.id}", f"telegram:{on_telegram.id}"], channel=OPEN)
    released = asyncio.Event()
    model.script = by_words(
        {
            "dig in": hold_until(released, "The answer is 42."),
            "research": steps(call("sessions_spawn", task="dig in", label="digging"), "Started."),
            "": "Hello.",
        }
    )
    await baton.start(slack, telegram)
    thread = await slack.thread(slack.group(), on_slack, "a question")
    await slack.say(thread, on_slack, "research it", mention=True)
    await slack.say(slack.dm(on_slack), on_slack, "research that")
    await eventually(lambda: slack.texts() == ["Started."] * 2 and sum(map(is_child, model.requests)) == 2, 40)
    await telegram.say(telegram.dm(on_telegram), on_telegram, "hello")
    await telegram.wait_for(telegram.dm(on_telegram), "Hello.")
    await baton.settled(outbox_only=True)
    await baton.kill()
    released.set()
    slack.lose_receipts = 1  # the announcement is slow, and its sender tries again
    before = len(model.requests)
    await baton.start()
    await baton.settled()

    for place in (thread, slack.dm(on_slack)):
        _, announcement = slack.texts(place)
        assert all(words in announcement for words in ("digging", "finished", "The answer is 42."))
        assert STATISTICS.search(announcement)
    assert [is_child(seen) for seen in model.requests[before:]] == [True, True]
    assert await ask(baton, telegram, telegram.dm(on_telegram), on_telegram, "and?") == "Hello."
    assert (model.requests[-1].text.count("The answer is 42."), len(telegram.texts())) == (1, 2)


async def test_parallel_scouts_a_review_loop_and_a_world_with_one_slot(baton, model):
    world = {"id": "game", "agentId": "main", "members": ["planner", "worker"]}
    baton.configure(agents=SHIPPED, maxConcurrentRuns=1, worlds=[world])
    scouts = [{"agentId": "scout", "task": f"scout area {name}"} for name in "ABC"]
    players = [{"agentId": name, "task": "your move"} for name in ("planner", "worker") * 2]
    for agent in baton.settings["agents"]["list"]:
        agent.pop("tools", None)
    baton.save()

    def move(seen):
        return call(
            "sessions_send", sessionKey="agent:main:world:game", message=f"move {seen.text.count(': move ') + 1}"
        )

    def child_key(seen):
        return json.loads(seen.results[0])["childSessionKey"]

    model.script = by_words(
        {
            "three scouts": steps(
                call("agent_spawn", tasks=scouts),
                lambda seen: call("session_manage", action="wait", ids=[last_result(seen)["batchId"]]),
                lambda seen: " ".join(task["result"] for task in last_result(seen)["tasks"]),
            ),
            "have it reviewed": steps(
                call("sessions_spawn", agentId="worker", task="write a draft"),
                call("session_manage", action="wait"),
                lambda seen: call("sessions_send", sessionKey=child_key(seen), message="make it shorter"),
                lambda seen: f"Accepted: {last_result(seen)}",
            ),
            "play": steps(call("agent_spawn", tasks=players, mode="chain"), "NO_REPLY"),
            "has ended": steps(
                call("sessions_history", sessionKey="agent:main:world:game"),
                lambda seen: "; ".join(last_result(seen)["updates"]),
            ),
            "scout area": lambda seen: f"found-{seen.last_user[-1]}",
            "write a draft": "a long first draft",
            "make it shorter": lambda seen: "short" if "a long first draft" in seen.text else "which draft?",
            "your move": steps(move, "moved"),
        }
    )
    await baton.start()
    await eventually(lambda: "Starting" in baton.log, 40)
    assert await baton.cli("chat", "-m", "three scouts") == "found-A found-B found-C\n"
    assert await baton.cli("chat", "-m", "have it reviewed") == "Accepted: {'status': 'ok', 'reply': 'short'}\n"
    game = await baton.cli("chat", "-m", "play")
    assert game.startswith("planner: move 1; worker: move 2; planner: move 3; worker: move 4\n")
    assert baton.query("select count(*) from model_call where session_key like '%world%'") == [(0,)]


async def test_the_field_cases_about_results_and_tools(baton, model):
    agents = [
        {"id": "main", "tools": {"deny": ["write"]}, "subagents": {"grant": ["writer"]}},
        {"id": "writer"},
        {"id": "other"},
        {"id": "slow", "limits": {"maxSteps": 2}},
    ]
    baton.configure(agents=agents)

    def spawning(**order):
        return steps(call("sessions_spawn", **order), "NO_REPLY")

    def batch(task):
        return steps(call("agent_spawn", tasks=[{"task": task}]), "NO_REPLY")

    model.script = by_words(
        {
            "result-hushed": "NO_REPLY",
            "result-unmerged": Fail(400),
            "use other": spawning(agentId="other", task="save it"),
            "use writer": spawning(agentId="writer", task="save it"),
            "use slow": spawning(agentId="slow", task="wander"),
            "hush batch": batch("say hushed"),
            "failing merge": batch("say unmerged"),
            "say ": lambda seen: "result-" + seen.last_user.split()[-1],
            "save it": steps(call("write", path="a.txt", content="a"), lambda seen: seen.results[0]),
            "wander": lambda seen: Say(f"Half of it, part {len(seen.results)}.", calls=[Call("list", {})]),
        }
    )
    await baton.start()
    await eventually(lambda: "Starting" in baton.log, 40)
    output = await baton.piped("use other", "use writer", "use slow", "hush batch", "failing merge")
    denied, granted, limited, unmerged = re.split(r"(?m)(?<=changed)\n|(?<=`a.txt`)\n", output)[:4]
    assert "Refused: write" in denied
    assert "Wrote 1 bytes" in granted
    assert all(words in limited for words in ("stopped at a limit", "maxSteps", "Half of it, part 1."))
    assert "results as they came" in unmerged and "result-unmerged" in unmerged
    assert "hushed" not in output
    assert sum("result-hushed" in seen.last_user for seen in model.requests) == 1
