"""`runtime: acp`, with a small agent on the protocol's SDK in the real sandbox."""

import json
import sys
from pathlib import Path

import pytest

from gateway.engine.runner.coding_agent import driver
from tests.loopback.coding_agents import CODER, is_running, obey, prompts_in, spawn, use
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("bubblewrap")]

MAIN = {"id": "main", "workspace": "work"}
TOKEN = "ghp_the-gateways-0wn-t0ken"


@pytest.fixture
def work(gateway, model):
    model.script = obey
    (folder := gateway.folder / "work").mkdir()
    return folder


async def request(gateway, count):
    shown = gateway.terminal.shown
    return (await eventually(lambda: [each for each in shown if "wants to call" in each][count - 1 :], 60))[0]


def last_child(gateway):
    return gateway.query("select child_key from task order by created_at")[-1][0]


async def test_it_works_in_the_sandbox_is_announced_and_takes_a_follow_up(gateway, model, work, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-the-gateways-0wn-k3y")
    sandbox = CODER["sandbox"] | {"env": {"MODEL_KEY": "sk-the-coders-0wn-k3y"}}
    shared = {"env": {"FOR_COMMANDS": model.key, "COLOUR": "teal"}}
    gateway.configure(agents=[MAIN, CODER | {"sandbox": sandbox, "instructions": "Use tabs."}], sandbox=shared)
    (work / "notes.md").write_text("The cache is cold.")
    await gateway.start()
    shown = await gateway.ask(
        spawn(
            "@say Let me look.",
            "@look true",
            "@noise",
            f"@run env > env.txt; cat {gateway.folder}/agents.yaml > seen.txt 2>/dev/null; echo Key: $MODEL_KEY",
            files=["notes.md"],
        )
    )
    assert "(coder): finished\n\nhalf \ufffd\n\nKey: [secret]\n\n" in shown
    assert "tokens not reported · cost unknown · files changed: `env.txt`, `prompts.log`, `seen.txt`" in shown
    assert (
        "sk-the-coders" in (seen := (work / "env.txt").read_text()) and "sk-ant" not in seen and model.key not in seen
    )
    assert "COLOUR=teal" in seen and (work / "seen.txt").read_text() == "" and not is_running(work)
    assert all(words in prompts_in(work)[0]["text"] for words in ("Use tabs.", "The cache is cold.", "TASK_FAILED"))
    assert "price unknown" in await gateway.ask("/usage")

    shown = await gateway.ask(use("sessions_send", sessionKey=last_child(gateway), message="@say Again."))
    assert '"reply":"Again."' in shown
    assert "Key: [secret]" in (text := prompts_in(work)[1]["text"]) and "cut off" not in text
    assert "is a coding agent" in await gateway.ask(use("sessions_send", sessionKey="agent:coder:main", message="Hi"))
    assert "chooses its own model" in await gateway.ask(spawn("@say Hi", model="fake"))


async def test_only_a_finished_turn_is_a_success(gateway, work, monkeypatch):
    absent = CODER | {"id": "absent", "command": "no-such-agent"}
    gateway.configure(agents=[MAIN, CODER, absent, CODER | {"id": "mute", "command": "sleep", "args": ["600"]}])
    await gateway.start()
    for lines, *expected in (
        (["@say Half.", "@stop max_tokens"], "stopped at a limit", "Half."),
        (["@say TASK_BLOCKED: no database"], "blocked\n\nno database"),
        (["@exit Out of credit"], "failed", "Exit code 3", "Out of credit"),
        (["@login"], "failed", "Authentication required. Give it its key in sandbox.env."),
        (["Nothing."], "failed", "without a word"),
    ):
        shown = await gateway.ask(spawn(*lines))
        assert all(words in shown for words in expected), shown
    assert "`no-such-agent` is missing" in await gateway.ask(spawn("Go.", agentId="absent"))
    monkeypatch.setattr("gateway.backends.sandbox.coding_agents.client.START_SECONDS", 0.3)
    assert "did not answer within" in await gateway.ask(spawn("Go.", agentId="mute"))


async def test_it_is_steered_cancelled_and_timed_out(gateway, work, monkeypatch):
    gateway.configure(agents=[MAIN, CODER])
    await gateway.start()

    async def steer(message, *, at_prompt):
        await eventually(lambda: len(prompts_in(work)) == at_prompt, 60)
        await gateway.say(use("session_manage", action="steer", ids=[last_child(gateway)], message=message))

    await gateway.say(spawn("@say Going north.", "@wait never"))
    await steer("@hang", at_prompt=1)
    await eventually(lambda: len(prompts_in(work)) == 2, 60)
    monkeypatch.setattr(driver, "CANCEL_SECONDS", 0.2)
    await steer("@say Went south.", at_prompt=2)
    await gateway.settled(60)
    assert "(coder): finished\n\nWent south.\n\n" in gateway.terminal.shown[-1]
    first, second, third = prompts_in(work)
    assert first["process"] == second["process"] != third["process"]
    assert "Going north" not in second["text"] and "Going north" in third["text"]

    await gateway.say(spawn("@run sleep 600 >/dev/null 2>&1 &", "@hang"))
    await eventually(lambda: len(prompts_in(work)) == 4 and is_running(work), 60)
    gateway.settings["agents"]["list"][0]["skills"] = [str(work / "skills")]  # this ends all commands
    (work / "skills").mkdir()
    gateway.save()
    await eventually(lambda: len(prompts_in(work)) == 5, 60)
    await gateway.ask(use("session_manage", action="cancel"))
    await eventually(lambda: not is_running(work))
    assert gateway.query("select outcome from task order by created_at")[-1] == ("cancelled",)

    shown = await gateway.ask(spawn("@run touch begun", "@say Nearly there.", "@hang", runTimeoutSeconds=8))
    assert all(words in shown for words in ("timed out", "Nearly there.", "`begun`", "cost unknown")), shown
    assert not is_running(work)


async def test_its_requests_pass_the_gate_and_wait_for_the_owner(gateway, work):
    tools = {"ask": ["exec"], "deny": ["web_fetch"]}
    gateway.configure(agents=[MAIN, CODER | {"tools": tools}], sandbox={"allowCommands": ["echo"]})
    await gateway.start()
    asks = ("edit touch a", "execute echo free", "execute touch b", "switch_mode touch c", "fetch touch d")
    await gateway.say(spawn(*(f"@ask {each}" for each in asks)))
    assert "Start a coding agent" in await request(gateway, 1) and not prompts_in(work)
    await gateway.say("/approve")
    assert "title: Do: touch b\ncommand: touch b" in await request(gateway, 2)
    await eventually(lambda: gateway.query("select state from run where state != 'ended'") == [("parked",)])
    assert (work / "a").exists() and not (work / "b").exists()
    await gateway.say("/approve session")
    assert "no tool of this kind" in await request(gateway, 3)
    shown = await gateway.ask("/approve")
    assert "(coder): blocked" in shown and "it is in tools.deny" in shown
    assert (work / "c").exists() and not (work / "d").exists() and len(prompts_in(work)) == 1
    assert gateway.query("select event, tool from audit order by id")[-1] == ("refused", "web_fetch")

    await gateway.say(spawn("@run touch e"))
    await request(gateway, 4)
    assert "was not started. Denied by the owner" in await gateway.ask("/deny")
    for count, answer in ((5, "/deny"), (7, "/stop")):
        await gateway.say(spawn("@ask execute touch e"))
        await request(gateway, count)
        await gateway.say("/approve")
        await request(gateway, count + 1)
        await gateway.ask(answer)
        await eventually(lambda: not is_running(work))
    assert not (work / "e").exists() and len(prompts_in(work)) == 3


async def test_spawning_needs_what_exec_needs(gateway, work, telegram, owner):
    guest, member = telegram.person("Gus"), telegram.person("Mia")
    lead = {"id": "main", "subagents": {"allowAgents": ["coder", "host", "tame"]}}
    host = CODER | {"id": "host", "sandbox": {"mode": "off"}}
    tame = CODER | {"id": "tame", "tools": {"deny": ["exec"]}, "specializesIn": ["code"]}
    members = [f"telegram:{member.id}"]
    gateway.configure(telegram, owner=owner, channel=OPEN, agents=[lead, CODER, host, tame], members=members)
    await gateway.start(telegram)

    async def answer(person, **how):
        return await ask(gateway, telegram, telegram.dm(person), person, spawn("@say Built.", **how))

    assert "needs what exec needs" in await answer(guest)
    assert "needs what exec needs" in await answer(member, agentId="host")
    assert "it is in tools.deny" in await gateway.ask(spawn("Go.", agentId="tame"))
    assert gateway.query("select id from task") == []
    assert "(main): finished" in await gateway.ask(spawn("Go.", agentId="auto", taskType="code"))
    assert "Built." in await answer(member)


async def test_it_is_not_started_with_a_key_of_the_gateways(gateway, work):
    sandbox = CODER["sandbox"] | {"env": {"GH_TOKEN": TOKEN}}
    gateway.configure(agents=[MAIN, CODER | {"sandbox": sandbox}], github={"token": TOKEN})
    await gateway.start()
    assert "GH_TOKEN in sandbox.env holds a key" in await gateway.ask(spawn("@say Built.")) and not prompts_in(work)


async def test_without_bubblewrap_its_start_needs_approval(gateway, work, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    gateway.configure(agents=[MAIN, CODER])
    await gateway.start()
    await gateway.say(spawn("@say Built."))
    assert "without a sandbox" in await request(gateway, 1) and not prompts_in(work)
    assert "Built." in await gateway.ask("/approve")


async def test_what_it_reports_is_billed_and_budgets_bind_it(gateway, work):
    gateway.configure(agents=[MAIN, CODER | {"limits": {"usdPerDay": 1}}])
    assert "Set its `pricedAs`" in await gateway.cli("check")
    await gateway.start()
    shown = await gateway.ask(spawn("@spend 700 0.25", "@spend 1200 0.5", "@say Built."))
    assert "1,200 tokens · $0.5000" in shown
    assert "tokens not reported · cost unknown" in await gateway.ask(spawn("@say Built."))
    assert "`limits.usdPerDay`" in await gateway.ask(spawn("@spend 10 0.6", "@hang"))
    assert "`limits.usdPerDay`" in await gateway.ask(spawn("@say Built.")) and len(prompts_in(work)) == 3


async def test_a_budget_holds_for_one_that_reports_no_cost(gateway, work):
    gateway.configure(agents=[MAIN, CODER | {"pricedAs": "openai/unheard-of"}])
    assert "`pricedAs` does nothing" in await gateway.cli("check")
    dear = {"model": "openai/dear", "price": {"input": 10, "output": 10}}
    gateway.configure(agents=[MAIN, CODER | {"pricedAs": "dear"}], budget={"usdPerDay": 1}, models={"dear": dear})
    await gateway.start()
    assert "1,200 tokens · $0.0120" in await gateway.ask(spawn("@spend 1200 0 cachedWriteTokens=100", "@say Built."))
    assert gateway.query("select cache_write_tokens from model_call where agent_id = 'coder'") == [(100,)]
    assert " · $0.20" in await gateway.ask(spawn("@say Built."))
    written = gateway.query("select output_tokens from model_call where agent_id = 'coder' order by id")[-1]
    assert written == (len("THINKING" + "Built.") // 3,)
    assert "`budget.usdPerDay`" in await gateway.ask(spawn(*["@run echo >> steps"] * 3, "@hang"))
    [(cost, is_estimate)] = gateway.query("select cost, estimated from model_call where agent_id = 'coder'")[-1:]
    assert 0.8 < cost < 0.9 and is_estimate and not is_running(work)


async def test_check_and_doctor_say_what_is_missing(gateway, model, work):
    hidden = gateway.folder / "bin" / "agent"
    hidden.parent.mkdir()
    hidden.symlink_to(sys.executable)
    absent = CODER | {"id": "absent", "command": "no-such-agent"}
    unseen = CODER | {"id": "unseen", "command": "bin/agent", "sandbox": {"env": {"KEY": TOKEN}}}
    mute = CODER | {"id": "mute", "command": "false"}
    gateway.configure(agents=[MAIN, CODER, absent, unseen, mute], github={"token": TOKEN})
    shown = await gateway.cli("check")
    assert f"agent coder: acp/{Path(sys.executable).name}\n" in shown
    assert "`no-such-agent` is missing" in shown and f"Add {hidden.parent} to sandbox.readPaths" in shown
    assert "sandbox.network" in shown and "KEY in sandbox.env holds a key that Baton uses itself" in shown
    found = json.loads(await gateway.cli("doctor", "--json", status=1))["findings"]
    levels = {(each["subject"], each["level"]) for each in found if each["subject"].startswith("coding agent")}
    assert {name.split()[-1] for name, level in levels if level == "error"} == {"absent", "unseen", "mute"}
    assert ("coding agent coder", "ok") in levels
