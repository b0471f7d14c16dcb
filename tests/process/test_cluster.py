"""Several real processes on one PostgreSQL store."""

import asyncio
import signal

import pytest

from channels.types import REPEAT_MARK
from tests.loopback.model import Say
from tests.loopback.platform import eventually
from tests.loopback.postgres import Postgres
from tests.process.scripts import OPEN, by_words, call, echo, hold_until, last_result, never, next_reply, said, steps

pytestmark = pytest.mark.long


@pytest.fixture
async def start(baton, postgres):
    baton.database, processes = postgres.new_database(), []

    async def start(command):
        with open(baton.folder / "baton.log", "ab") as log:
            processes.append(await baton.spawn(command, stdout=log, stderr=log))
        return processes[-1]

    yield start
    for process in processes:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def workers(baton, count):
    await eventually(lambda: len(baton.query("select id from procrastinate_workers")) >= count, 60, lambda: baton.log)


async def test_thirty_turns_are_answered_once_when_the_gateway_and_the_worker_are_killed(baton, model, telegram, start):
    baton.configure(telegram, channel=OPEN, maxConcurrentRuns=10)
    released = asyncio.Event()
    model.script = hold_until(released, echo)
    gateway = await start("run")
    await eventually(lambda: telegram.connected, 60)
    standby, worker = await start("run"), await start("worker")
    await workers(baton, 3)
    people = [telegram.person(f"Person {number}") for number in range(30)]
    for person in people:
        await telegram.say(telegram.dm(person), person, f"I am {person.name}")
    await eventually(lambda: model.open_requests == 30, 60)
    assert baton.log.count("Leading") == 1 and "Standing by" in baton.log
    gateway.kill()
    worker.kill()
    released.set()
    await baton.settled(60)
    for person in people:
        assert [text.removeprefix(REPEAT_MARK) for text in telegram.texts(telegram.dm(person))] == [
            f"echo: I am {person.name}"
        ]
    assert len(model.requests) == 50
    standby.send_signal(signal.SIGTERM)
    assert await asyncio.wait_for(standby.wait(), 10) == 0 and baton.query("select * from lease") == []


async def test_a_workers_run_shows_previews_obeys_stop_and_cannot_write_after_a_pause(
    baton, model, telegram, owner, start
):
    # The gateway's one slot is taken, so all else runs in the worker.
    baton.configure(telegram, owner=owner, channel=OPEN, maxConcurrentRuns=1, defaults={"tools": {"ask": "write"}})
    stale = asyncio.Event()
    answers = iter([hold_until(stale, "the stale answer"), lambda seen: "the fresh answer"])
    model.script = by_words(
        {
            "block": never,
            "slowly": Say("one word after another " * 100, chunk_size=20, chunk_delay=0.3),
            "save": steps(call("write", path="a", content="x"), lambda seen: seen.results[0]),
            "pause": lambda seen: next(answers)(seen),
            "": lambda seen: seen.last_user,
        }
    )
    await start("run")
    ada, dm = telegram.person("Ada"), telegram.dm(owner)
    await telegram.say(telegram.dm(ada), ada, "block")
    await eventually(lambda: model.requests, 60)
    worker = await start("worker")
    await telegram.say(dm, owner, "slowly")
    await eventually(lambda: any("one word after" in text for _, _, text in telegram.drafts), 60)
    await telegram.command(dm, owner, "stop")
    await eventually(lambda: model.open_requests == 1 and telegram.texts(dm) == ["Stopped."])
    assert "wants to call" in await next_reply(telegram, dm, telegram.say(dm, owner, "save"))
    await telegram.command(dm, owner, "approve")
    await telegram.wait_for(dm, "Wrote")
    assert "THE NOTES" in await next_reply(
        telegram, dm, telegram.say(dm, owner, "read", attach=("a.txt", b"THE NOTES"))
    )

    await telegram.say(dm, owner, "pause")
    await eventually(lambda: said(model.requests[-1]) == "pause")
    worker.send_signal(signal.SIGSTOP)
    await telegram.command(telegram.dm(ada), ada, "stop")
    await eventually(lambda: "its worker is gone" in baton.log, 40)
    await telegram.wait_for(dm, "the fresh answer", timeout=40)
    stale.set()
    worker.send_signal(signal.SIGCONT)
    await eventually(lambda: "was taken over" in baton.log, what=lambda: baton.log)
    assert baton.query("select id from entry where entry like '%stale%'") == [] and "stale" not in str(telegram.texts())


async def test_a_workers_call_gives_way_to_an_edit_that_the_gateway_has_stored(baton, model, telegram, owner, start):
    # The gateway's one slot is taken, so the request runs in the worker.
    baton.configure(telegram, channel=OPEN, maxConcurrentRuns=1)
    model.script = by_words({"for six": "Six it is.", "": never})
    await start("run")
    ada, dm = telegram.person("Ada"), telegram.dm(owner)
    await telegram.say(telegram.dm(ada), ada, "block")
    await eventually(lambda: model.requests, 60)
    await start("worker")
    asked = await telegram.say(dm, owner, "for two")
    await eventually(lambda: len(model.requests) == 2, 60)
    await telegram.edit(dm, owner, asked, "for six")
    await telegram.wait_for(dm, "Six it is.")
    assert baton.query("select count(*) from run") == [(2,)]


async def test_a_wait_and_a_budget_span_processes(baton, model, telegram, owner, start):
    # Each process has one slot, so the two children can only be at work together in different ones.
    baton.configure(telegram, owner=owner, channel=OPEN, maxConcurrentRuns=1)
    both, answered = asyncio.Event(), asyncio.Event()
    model.script = by_words(
        {
            "two scouts": steps(
                call("agent_spawn", tasks=[{"task": "scout 1"}, {"task": "scout 2"}]),
                lambda seen: call("session_manage", action="wait", ids=[last_result(seen)["batchId"]]),
                lambda seen: " ".join(task["result"] for task in last_result(seen)["tasks"]),
            ),
            "scout": hold_until(both, lambda seen: f"found-{seen.last_user[-1]}"),
            "block": hold_until(answered, "word " * 2000),
        }
    )
    await start("run")
    await eventually(lambda: telegram.connected, 60)
    await start("worker")
    await workers(baton, 2)
    await telegram.say(dm := telegram.dm(owner), owner, "two scouts")
    await eventually(lambda: model.open_requests == 2 and baton.query("select * from wait"), 60)
    both.set()
    await telegram.wait_for(dm, "found-1 found-2")
    await baton.settled()

    # There is room for one more call, and it is set aside by a run that keeps its process busy.
    [(spent, prompt)] = baton.query("select sum(cost), max(cost) from model_call")
    baton.settings["budget"] = {"usdPerDay": spent + prompt + 0.006}
    baton.save()
    await eventually(lambda: baton.log.count("Applied the new settings") == 2)
    ada, bob = telegram.person("Ada"), telegram.person("Bob")
    await telegram.say(telegram.dm(ada), ada, "block")
    await eventually(lambda: model.open_requests == 1)
    await telegram.say(telegram.dm(bob), bob, "block")
    await eventually(lambda: len(baton.query("select id from run where state = 'running'")) == 2)
    await asyncio.sleep(1)
    assert model.open_requests == 1
    answered.set()
    await baton.settled()
    assert baton.query("select sum(cost) from model_call")[0][0] <= baton.settings["budget"]["usdPerDay"]


async def test_a_server_that_is_away_at_the_start_is_waited_for(baton, telegram, start):
    with Postgres() as server:
        baton.database = server.new_database()
        baton.configure(telegram, channel=OPEN)
        with server.away():
            _, worker = await start("run"), await start("worker")
            await eventually(lambda: baton.log.count("Waiting for PostgreSQL") == 2, 60, lambda: baton.log)
            worker.terminate()
            assert await asyncio.wait_for(worker.wait(), 10) == 0
        await telegram.say(telegram.dm(ada := telegram.person("Ada")), ada, "hello")
        await telegram.wait_for(telegram.dm(ada), "hello", timeout=60)
    assert "Traceback" not in baton.log


async def test_a_server_that_refuses_is_not_waited_for(baton, postgres):
    baton.database = postgres.new_database() + "_misspelt"
    baton.configure()
    assert 'misspelt" does not exist' in await baton.cli("worker", status=1)


async def test_a_session_returns_to_its_background_command_until_that_process_dies(
    baton, model, telegram, owner, start, bubblewrap
):
    baton.configure(telegram, owner=owner)
    listing = steps(call("process", action="list"), lambda seen: f"listed: {seen.results[-1]}")
    model.script = by_words(
        {"serve": steps(call("exec", command="sleep 300", background=True), "serving"), "": listing}
    )
    leader = await start("run")
    await eventually(lambda: telegram.connected, 60)
    chat = telegram.dm(owner)
    assert await next_reply(telegram, chat, telegram.say(chat, owner, "serve")) == "serving"
    for command in ("run", "worker"):
        await start(command)
    await workers(baton, 6)
    telegram.enforce_rates = False
    for _ in range(6):
        assert "sleep 300" in await next_reply(telegram, chat, telegram.say(chat, owner, "list"))

    await baton.settled()
    baton.query("update lease set expires_at = now() + interval '14 s' where name = 'leader'")
    leader.kill()
    [(lease_ends,)] = baton.query("select expires_at from lease where name = 'leader'")
    assert "sleep 300" not in await next_reply(telegram, chat, telegram.say(chat, owner, "list"))
    assert baton.query("select max(started_at) < ? from run", lease_ends) == [(True,)]
