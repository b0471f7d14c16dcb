"""More kinds of outage than tests/process/test_job_outages.py meets."""

import asyncio
import json
from contextlib import closing
from datetime import timedelta

import pytest
from alembic import command
from sqlalchemy import create_engine, text

from gateway.engine.inbound import hooks
from gateway.sessions.runs import waits
from gateway.store import jobs, postgres
from gateway.store.database import Store
from gateway.store.schema import alembic_config
from gateway.util.clock import now
from tests.loopback.model import Fail, Say
from tests.loopback.platform import eventually
from tests.process.scripts import by_words, call, last_result, never, steps

pytestmark = pytest.mark.long

DOWN = Fail(503, retry_after=0.001)
ONE_OFF = {"id": "call", "at": "2020-01-01T00:00", "message": "Remind me to call Ada"}


async def hook_gets(gateway, body):
    await gateway.store.write(
        hooks.take_in, gateway.config, gateway.config.hooks[0], None, hooks.Event("", body, None), now()
    )


async def waiting(gateway):
    await eventually(lambda: gateway.query("select run_id from wait where kind = 'outage'"))


async def test_a_one_off_says_what_it_is_for_and_its_child_waits_for_the_model(gateway, model):
    gateway.configure(cron=[ONE_OFF])
    spawn = steps(call("sessions_spawn", task="dig"), "Started.")
    scripts = {"her number": "Call 555.", "has fired": spawn, "dig": DOWN}
    model.script = by_words(scripts)
    await gateway.start()
    assert "call Ada" in await gateway.sees("failed for now")
    scripts["dig"] = "her number"
    await gateway.settled()
    assert gateway.terminal.shown[1].startswith("Call 555.\n\n(This is") and len(gateway.terminal.shown) == 2


async def test_a_waiting_job_does_not_keep_its_chat_from_an_answer(gateway, model):
    gateway.configure(cron=[ONE_OFF | {"session": "chat"}])
    model.script = by_words({"has fired": DOWN, "": "Hello."})
    await gateway.start()
    await waiting(gateway)
    assert (await gateway.ask("hi")).endswith("Hello.")


async def test_a_used_up_budget_pauses_no_job_and_a_hook_shows_its_whole_body_to_people_only(gateway, model):
    job = {"id": "news", "every": "1h", "message": "News?"}
    gateway.configure(cron=[job], hooks=[{"id": "ci", "secret": "a-hook-secret"}], budget={"usdPerDay": 0})
    await gateway.start()
    await eventually(lambda: gateway.query("select id from job"))
    said = [await gateway.ask("/cron run news") for _ in range(6)]
    assert "The job news failed" in said[0] and said[1:] == ["Started news."] * 5
    assert "paused" not in await gateway.ask("/cron")
    await hook_gets(gateway, body := "PAYLOAD " * 4000)
    await gateway.settled()
    assert body in gateway.query("select text from outbox where delivery_id like 'hook:%'")[0][0]
    assert not gateway.query("select id from entry where session_key != 'hook:ci' and entry like '%PAYLOAD%'")


async def test_answers_that_break_off_are_not_paid_for_all_day(gateway, model):
    gateway.configure(hooks=[{"id": "ci", "secret": "a-hook-secret"}])
    model.script = lambda seen: Say("x" * 200, cut_after=2)
    await gateway.start()
    await hook_gets(gateway, "the body")
    while not gateway.terminal.shown and len(model.requests) < 20:
        await gateway.store.write(waits.follow_clock_back, timedelta(0))  # as a start does, which ends the pause
        await asyncio.sleep(0.02)
    assert len(model.requests) == 12 and "the body" in gateway.terminal.shown[0]


async def test_a_burst_of_hooks_for_a_chat_that_is_gone_stops_paying(gateway, model, telegram, owner):
    group, dm = telegram.group(), telegram.dm(owner)
    hook = {"id": "ci", "secret": "a-hook-secret", "deliver": {"channel": "telegram", "chat": group.chat}}
    gateway.configure(telegram, owner=owner, hooks=[hook])
    await gateway.start(telegram)
    await hook_gets(gateway, "first")
    await gateway.settled()
    telegram.blocked.add(group.chat)  # the next send now waits for the group's rate limit
    for number in range(12):
        await hook_gets(gateway, f"build {number}")
    await telegram.wait_for(dm, "hook ci can't write", timeout=40)
    assert len(model.requests) <= 1 + 5


async def test_a_deadline_comes_back_with_a_clock_that_was_set_back_while_the_gateway_was_off(gateway, model):
    spawn = call("sessions_spawn", task="dig")
    send = lambda seen: call("sessions_send", sessionKey=last_result(seen)["childSessionKey"], message="more")  # noqa: E731
    gateway.configure()
    model.script = by_words({"dig": never, "": steps(spawn, send, lambda seen: last_result(seen)["status"])})
    await gateway.start()
    await gateway.say("go")
    await eventually(lambda: gateway.query("select id from run where state = 'parked'"))
    await gateway.kill()
    later = str(now().replace(tzinfo=None) + timedelta(hours=2))
    for change in ("session set updated_at", "wait set deadline", "run set wake_at"):
        gateway.query(f"update {change} = ?", later)
    await gateway.start()
    await gateway.sees("timeout")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_jobs_that_the_last_release_paused_for_an_outage_go_on(tmp_path, request, kind):
    url = request.getfixturevalue("postgres").new_database() if kind == "postgres" else None
    engine = postgres.engine_for(url) if url else create_engine(f"sqlite:///{tmp_path}/baton.db")
    failed, down = "it failed 5 times in a row", "fake is unavailable (overloaded). Try again in a few minutes."
    old = {
        "down": (failed, down),
        "spent": (failed, "I stopped because today's budget for the gateway is used up (`budget.usdPerDay`)."),
        "broken": (failed, "fake refused the request."),
        "by-hand": ("", down),
    }
    with engine.begin() as connection:
        command.upgrade(alembic_config(connection), "0002")
        for job_id, (because, detail) in old.items():
            values = {"id": job_id, "because": because, "detail": detail, "at": "2026-01-01 00:00:00"}
            values["schedule"] = json.dumps({"kind": "every", "value": "1h", "zone": "UTC"})
            job = """insert into job (channel, chat, session_key, audience, sender, role, trigger_id, ceiling,
                streaming, cause, hops, id, source, written, schedule, anchor, workspace_access, paused, paused_because,
                failures, last_output) values ('terminal', 'owner', '', 'owner', 'terminal:owner', 'owner', 't', '[]',
                false, 'person', 0, :id, 'cli', '{}', :schedule, :at, 'rw', true, :because, 5, '')"""
            firing = """insert into firing (id, job_id, due_at, outcome, count, detail, created_at)
                values (:id, :id, :at, 'error', 1, :detail, :at)"""
            for statement in (job, firing):
                connection.execute(text(statement), values)
    engine.dispose()
    with closing(Store(tmp_path, url)) as store, store.transaction() as db:
        assert {job.id for job in jobs.where(db) if not job.paused and not job.failures} == {"down", "spent"}
