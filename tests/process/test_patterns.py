"""The configs and calls that people bring from other gateways' guides, word for word, through the real process."""

import asyncio
import json

import pytest

from gateway.config import load_config
from tests.loopback.model import Call, Say
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, agent_of, ask, by_kind, by_words, call, hold_until, is_child, last_result, steps

pytestmark = pytest.mark.long

BINDINGS = """{"bindings": [{"agentId": "triage", "match": {"channel": "whatsapp"}},
              {"agentId": "analyst", "match": {"channel": "telegram"}}]}"""
AGENTS = """{"agents": {"list": [{"id": "kids", "tools": {"allow": ["read", "list"], "deny": ["write", "exec"]}},
                     {"id": "mine", "tools": {"allow": "*"}}]}}"""
COMPACTION = """{"compaction": {"enabled": true, "reserveTokens": 16000, "keepRecentTokens": 8000,
                "memoryFlush": {"enabled": true, "softThresholdTokens": 3000}}}"""
SESSION = """{"session": {"agentToAgent": {"maxPingPongTurns": 2  // then they stop
}}}"""
SANDBOX = """{"sandbox": {"sessionToolsVisibility": "all"  // or "spawned"
}}"""


def add(baton, *snippets):
    parts = [text[1:-1] for text in (json.dumps(baton.settings), *snippets)]
    (baton.folder / "agents.yaml").write_text("{" + ",\n".join(parts) + "}")


async def test_the_configs_pass_the_check_and_take_effect(baton, model, telegram, owner):
    baton.configure(telegram, owner=owner, channel=OPEN, agents=[{"id": "triage"}, {"id": "analyst"}])
    add(baton, BINDINGS, COMPACTION, SESSION, SANDBOX)
    assert "its channel is set up: unknown channel 'whatsapp'" in await baton.cli("check")
    compaction = load_config(baton.folder / "agents.yaml").agent_by_id["analyst"].compaction
    sizes = compaction.reserve_tokens, compaction.keep_recent_tokens, compaction.memory_flush.soft_threshold_tokens
    assert sizes == (16000, 8000, 3000)

    guest = telegram.person("Gus")
    model.script = by_words(
        {
            "hello": agent_of,
            "look": steps(
                call("sessions_history", sessionKey=f"agent:analyst:direct:{guest.id}"), lambda s: s.results[0]
            ),
            "talk": steps(
                call("sessions_send", sessionKey="agent:triage:main", message="ping", timeoutSeconds=0), "ok"
            ),
        }
    )
    await baton.start(telegram)
    assert await ask(baton, telegram, telegram.dm(guest), guest, "hello") == "analyst"
    assert '"content":"hello"' in await ask(baton, telegram, telegram.dm(owner), owner, "look")
    talking = model.script
    model.script = lambda seen: "more" if "REPLY_SKIP" in seen.last_user else talking(seen)
    await ask(baton, telegram, telegram.dm(owner), owner, "talk")
    assert sum(agent_of(seen) == "triage" for seen in model.requests) == 1 + 2


async def test_the_tool_lists_take_effect(baton, model):
    baton.configure()
    del baton.settings["agents"]
    baton.settings["models"] = {}
    (baton.folder / ".env").write_text(f"OPENAI_API_KEY={model.key}\nOPENAI_BASE_URL={model.url}/v1\n")
    add(baton, AGENTS)
    await baton.cli("check")
    await baton.piped("hi")
    assert model.requests[0].tools == ["read", "list"]
    assert load_config(baton.folder / "agents.yaml").agent_by_id["mine"].tools.allow == ("*",)


async def test_a_series_by_waking_goes_on_after_a_kill(baton, model, telegram, owner):
    baton.configure(telegram, owner=owner)
    released = asyncio.Event()
    child = by_words({"first": hold_until(released, "one"), "second": "TASK_BLOCKED: I need the password"})
    parent = by_words(
        {
            "blocked": "It needs the password.",
            "finished": steps(call("sessions_spawn", task="second", wake=True), "NO_REPLY"),
            "": steps(call("sessions_spawn", task="first", wake=True), "Started."),
        }
    )
    model.script = lambda seen: (child if is_child(seen) else parent)(seen)
    await baton.start(telegram)
    await telegram.say(telegram.dm(owner), owner, "go")
    await eventually(lambda: telegram.texts() == ["Started."] and any(map(is_child, model.requests)), 40)
    await baton.settled(outbox_only=True)
    await baton.restart()
    released.set()
    await telegram.wait_for(telegram.dm(owner), "It needs the password.", timeout=40)
    await baton.settled()
    assert [text.split("\n")[0] for text in telegram.texts()] == [
        *("Started.", "first (main): finished", "second (main): blocked", "It needs the password.")
    ]


async def test_the_calls_work_from_the_owners_main_session(baton, model, telegram, owner):
    agents = [{"id": "main"}, {"id": "scout", "specializesIn": ["research"]}]
    baton.configure(telegram, owner=owner, channel=OPEN, agents=agents)
    (baton.folder / ".env").write_text(f"OPENAI_API_KEY={model.key}\nOPENAI_BASE_URL={model.url}/v1\n")
    guest, ours, theirs = telegram.person("Gus"), telegram.group(), telegram.group()
    key, harbour = f"agent:main:group:{ours.chat}", "agent:main:world:harbour"

    async def result_of(tool, /, person=owner, **arguments):
        script = by_words({"call it": steps(call(tool, **arguments), "NO_REPLY"), "": "heard"})
        model.script = lambda seen: "ANNOUNCE_SKIP" if is_child(seen) else script(seen)
        await ask(baton, telegram, telegram.dm(person), person, "call it")
        return next(seen for seen in reversed(model.requests) if seen.results).results[0]

    async def keys(person=owner):
        rows = await result_of("sessions_list", person, kinds=["main", "group"], activeMinutes=30, messageLimit=2)
        return {row["key"]: row for row in json.loads(rows)}

    model.script = steps("heard")
    await baton.start(telegram)
    await ask(baton, telegram, ours, owner, "the boat leaves at nine", mention=True)
    await ask(baton, telegram, theirs, guest, "a surprise", mention=True)
    await ask(baton, telegram, telegram.dm(guest), guest, "a secret")

    spawn = {"task": "count", "label": "counting", "runTimeoutSeconds": 90}
    accepted = json.loads(await result_of("sessions_spawn", **spawn, model="openai/gpt-4o-mini"))
    assert accepted["status"] == "accepted" and accepted["runId"] and ":subagent:" in accepted["childSessionKey"]
    assert "MISTRAL_API_KEY" in await result_of("sessions_spawn", **spawn, model="mistral/mistral-small-latest")
    assert "research" in model.requests[0].system
    await result_of("sessions_spawn", task="find", agentId="auto", taskType="research")
    children = [(agent_of(seen), seen.model) for seen in model.requests if is_child(seen)]
    assert children == [("main", "gpt-4o-mini"), ("scout", model.requests[0].model)]

    listed, full = await keys(), f"agent:main:telegram:group:{ours.chat}"
    assert listed.keys() == {"agent:main:main", full} and "leaves at nine" in str(listed[full])
    assert all(f":direct:{guest.id}" in each for each in await keys(guest))
    assert "leaves at nine" in await result_of("sessions_history", sessionKey=key, limit=50, includeTools=False)
    sent = json.loads(await result_of("sessions_send", sessionKey=key, message="when?", timeoutSeconds=20))
    assert (sent["status"], sent["reply"], sent["posted"]) == ("ok", "heard", False)
    for hidden in (f"agent:main:group:{theirs.chat}", f"agent:main:direct:{guest.id}"):
        assert "no such session" in await result_of("sessions_history", sessionKey=hidden)
    assert "no such session" in await result_of("sessions_history", guest, sessionKey=key)

    calls = len(model.requests)
    await result_of("sessions_send", sessionKey=harbour, message="the tide is in")
    assert len(model.requests) == calls + 2
    assert "the tide is in" in await result_of("sessions_history", sessionKey=harbour)
    assert "no such session" in await result_of("sessions_history", guest, sessionKey=harbour)

    baton.settings["sandbox"] = {"sessionToolsVisibility": "spawned"}
    baton.save()
    await baton.restart()
    assert (await keys()).keys() == {"agent:main:main"}


async def test_waiting_fanning_out_review_and_handoff(baton, model, telegram, owner):
    baton.configure(telegram, owner=owner)
    released = asyncio.Event()

    def wait(seen):
        return call("session_manage", action="wait", ids=[last_result(seen)["runId"]])

    def result(seen):
        return last_result(seen)["tasks"][0]["result"]

    def review(seen):
        return call("sessions_send", sessionKey=last_result(seen)["childSessionKey"], message="check your edge cases")

    def then_spawn(seen):
        return call("sessions_spawn", task=f"after {result(seen)}")

    parent = by_words(
        {
            "in series": steps(call("sessions_spawn", task="quick"), wait, then_spawn, wait, result),
            "patiently": steps(call("sessions_spawn", task="slow"), wait, "Waiting."),
            "any news": "Not yet.",
            "You asked for this result": "Woken.",
            "side by side": steps(Say(calls=[Call("sessions_spawn", {"task": "quick"})] * 3), "Started."),
            "with a review": steps(call("sessions_spawn", task="draft"), review, "Asked."),
            "milestone": steps(
                call("write", path="scratch/plan.md", content="the plan"), call("handoff", purpose="ship it"), "Next."
            ),
            "": steps(call("read", path="scratch/plan.md"), lambda seen: seen.results[-1]),
        }
    )
    tasks = {"after one": "two", "quick": "one", "slow": hold_until(released, "at last")}
    child = by_words(tasks | {"edge cases": "the reviewed result", "draft": "the first draft"})
    model.script = by_kind(turn=lambda seen: (child if is_child(seen) else parent)(seen))
    await baton.start(telegram)
    chat = telegram.dm(owner)

    assert await ask(baton, telegram, chat, owner, "in series") == "two"
    await telegram.say(chat, owner, "patiently")
    await eventually(lambda: baton.query("select id from run where state = 'parked'"), 40)
    await telegram.say(chat, owner, "any news?")
    await telegram.wait_for(chat, "Not yet.")
    released.set()
    await telegram.wait_for(chat, "Woken.")
    await baton.settled()

    calls = len(model.requests)
    assert (await ask(baton, telegram, chat, owner, "side by side")).count("finished") == 3
    assert len(model.requests) == calls + 2 + 3
    assert "first draft" not in await ask(baton, telegram, chat, owner, "with a review")
    assert "the reviewed result" in telegram.texts()[-1]

    session = "select key, session_id from session where kind = 'main'"
    before = baton.query(session)
    await ask(baton, telegram, chat, owner, "milestone")
    assert "the plan" in await ask(baton, telegram, chat, owner, "go on")
    assert baton.query(session) == before
    assert "THE STATE" in model.requests[-1].text and len(model.requests[-1].messages) < 12
