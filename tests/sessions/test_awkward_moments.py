"""Stops, failures and messages that come while children are at work."""

import asyncio
from datetime import timedelta

import pytest

from gateway.sessions.runs.delegation import progress
from tests.loopback.model import Fail
from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_words, call, hold_until, last_result, never, steps

pytestmark = pytest.mark.long

WAIT = call("session_manage", action="wait")
TWO_TASKS = [{"task": "quick"}, {"task": "slow"}]


def spawn(task, **more):
    return call("sessions_spawn", task=task, **more)


async def until(gateway, table, state):
    await eventually(lambda: gateway.query(f"select id from {table} where state = ?", state))


@pytest.mark.parametrize("then", ["Started.", WAIT])
async def test_stop_in_a_half_done_batch_starts_no_run_and_keeps_what_was_finished(gateway, model, then):
    gateway.configure()
    batch = call("agent_spawn", tasks=TWO_TASKS, mode="chain")
    model.script = by_words({"hello": "hi", "go": steps(batch, then), "quick": "THE RESULT", "slow": never})
    await gateway.start()
    await gateway.say("go")
    await eventually(
        lambda: len(model.requests) == 4 and len(gateway.query("select id from run where state = 'running'")) == 1
    )
    await gateway.ask("/stop")
    await gateway.ask("hello")
    assert len(model.requests) == 5 and "THE RESULT" in model.requests[-1].text


async def test_the_progress_message_says_that_a_batch_was_stopped(gateway, model, monkeypatch, telegram, owner):
    monkeypatch.setattr(progress, "SHOWN_AFTER", timedelta(0))
    gateway.configure(telegram, owner=owner)
    model.script = by_words({"go": steps(call("agent_spawn", tasks=TWO_TASKS[1:]), "NO_REPLY"), "slow": never})
    await gateway.start(telegram)
    await telegram.say(telegram.dm(owner), owner, "go")
    message = await telegram.wait_for(telegram.dm(owner), "Working")
    await ask(gateway, telegram, telegram.dm(owner), owner, "/stop")
    assert "1 of 1 ended" in message.text and "cancelled" in message.text


async def test_a_run_cannot_cancel_the_talk_that_it_is_part_of(gateway, model):
    gateway.configure(agents=[{"id": "main"}, {"id": "expert"}], sandbox={"sessionToolsVisibility": "all"})
    sending = call("sessions_send", sessionKey="agent:expert:main", message="question", timeoutSeconds=0)
    cancelling = steps(call("session_manage", action="cancel"), "REPLY_SKIP")
    model.script = by_words(
        {"answers your": cancelling, "question": "the answer", "hello": "hi", "": steps(sending, "Sent.")}
    )
    await gateway.start()
    assert "the answer" in await gateway.ask("ask")
    assert await gateway.ask("hello") == "hi" and "cancel this very run" in model.requests[-1].text


@pytest.mark.parametrize("first", [spawn("middle"), spawn("leaf")])
async def test_a_result_is_shown_when_the_parent_that_took_it_in_fails(gateway, model, first):
    gateway.configure()
    after = "NO_REPLY" if "middle" in first.calls[0].json else WAIT
    middle = steps(spawn("leaf"), "Started.")
    model.script = by_words(
        {"RESULT": Fail(400), "go": steps(first, after, Fail(400)), "middle": middle, "leaf": "RESULT"}
    )
    await gateway.start()
    assert (await gateway.ask("go")).count("RESULT") == 1


async def test_a_child_gets_no_more_of_the_workspace_than_its_parent(gateway, model):
    (gateway.folder / "site").mkdir()
    gateway.configure(
        agents=[{"id": "main", "workspace": "site", "sandbox": {"workspaceAccess": "ro"}}, {"id": "other"}]
    )
    writing = steps(call("write", path="page", content="x"), lambda seen: seen.results[0])
    model.script = by_words({"go": steps(spawn("write it", agentId="other"), "NO_REPLY"), "write it": writing})
    await gateway.start()
    assert "read-only" in await gateway.ask("go") and list((gateway.folder / "site").iterdir()) == []


async def test_a_child_that_has_not_started_takes_no_message(gateway, model):
    gateway.configure()

    def send(seen):
        return call("sessions_send", sessionKey=last_result(seen)["tasks"][0]["childSessionKey"], message="x")

    model.script = steps(call("agent_spawn", tasks=TWO_TASKS, start=False), send, lambda seen: seen.results[-1])
    await gateway.start()
    assert "not started yet" in await gateway.ask("go")


async def test_a_steer_ends_a_childs_wait(gateway, model):
    gateway.configure()
    model.script = by_words(
        {"go": steps(spawn("middle"), "NO_REPLY"), "middle": steps(spawn("leaf"), WAIT), "leaf": never}
    )
    await gateway.start()
    await gateway.say("go")
    await until(gateway, "run", "parked")
    ids = gateway.query("select id from task order by number")[0]
    steering = steps(call("session_manage", action="steer", ids=ids, message="turn round"), "Steered.")
    model.script = by_words({"turn round": "ok", "nudge": steering, "": never})
    await gateway.say("nudge")
    await eventually(lambda: any(seen.last_user.endswith("turn round") for seen in model.requests))


async def test_a_message_that_ends_a_wait_brings_its_own_token_budget(gateway, model):
    gateway.configure(defaults={"limits": {"tokensPerTrigger": 30_000}})
    model.script = by_words({"hello": "hi", "go": steps(spawn("work"), WAIT), "work": hold_until(asyncio.Event(), "")})
    await gateway.start()
    await gateway.say("go")
    await until(gateway, "run", "parked")
    gateway.query("update model_call set input_tokens = 30000")
    await gateway.say("hello")
    await gateway.terminal.has_shown(1)
    assert gateway.terminal.shown == ["hi"]


async def test_a_guests_stop_in_a_group_leaves_the_sessions_commands_running(gateway, model, telegram):
    gateway.configure(telegram, channel=OPEN)
    model.script = never
    await gateway.start(telegram)
    released, group, guest = [], telegram.group(), telegram.person("Gus")
    gateway.store.subscribe("release", released.append)
    await telegram.say(group, guest, "work", mention=True)
    await eventually(lambda: model.requests)
    assert (await ask(gateway, telegram, group, guest, "/stop"), released) == ("Stopped.", [])


async def test_every_command_answers_an_odd_argument(gateway, model):
    gateway.configure()
    await gateway.start()
    for name in (
        "allow",
        "pickup",
        "memory",
        "unpin",
        "forget",
        "model",
        "usage",
        "rate",
        "pin",
        "approve",
        "cron run",
    ):
        assert await gateway.ask(f"/{name} \ud83d²\0" + "9" * 30), name
