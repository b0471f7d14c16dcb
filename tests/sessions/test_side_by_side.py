"""Work that PostgreSQL's scoped writes let overlap."""

import asyncio
from contextlib import closing

import aiohttp
import psycopg
import pytest

from gateway.sessions.delivery.sender import OutboxSender
from gateway.store import inbox, outbox, scopes
from gateway.store.database import Store
from gateway.store.tables import OutboxRow, RunRow, WaitRow
from tests.loopback.model import Call, Say
from tests.loopback.platform import eventually
from tests.loopback.process import free_port
from tests.process.scripts import by_words, call, steps
from tests.store.test_scopes import holding

pytestmark = pytest.mark.long


@pytest.fixture
def database(postgres):
    return postgres.new_database()


async def test_a_message_that_fails_just_as_the_wait_for_it_ends_is_reported(tmp_path, database):
    def set_up(db):
        inbox.open_session(db, "ada", agent_id="main", kind="direct", audience="ada")
        who = {"session_key": "ada", "audience": "ada", "sender": "ada", "role": "owner"}
        db.add(RunRow(id="run", session_id="", channel="main", chat="ada", **who))
        db.add(WaitRow(run_id="run", call_id="call", kind="delivery", ids=("message:1",)))
        db.add(row := OutboxRow(delivery_id="message:1", channel="main", chat="mum", run_id="run", chat_key="mum"))
        return row

    def answer_pending(db):
        db.delete(db.get_one(WaitRow, ("run", "call")))
        db.flush()

    with closing(Store(tmp_path, database)) as store:
        row = await store.write(set_up)
        async with holding(store, scopes.of_audience("ada"), answer_pending):
            failing = asyncio.create_task(OutboxSender(store, {}, str).record(row, state="failed", error="blocked"))
            await asyncio.wait([failing], timeout=0.5)
        await failing
        notice = await store.read(outbox.by_delivery_id, "message:1:failed")
    assert notice and "was not delivered: blocked" in notice.text


async def test_firings_hooks_memory_and_approved_calls_need_no_more_than_their_scopes(gateway, model, database):
    here = {"channel": "terminal", "chat": "test"}
    gateway.configure(
        defaults={"tools": {"ask": ["write"]}, "workspace": "."},
        web={"port": free_port()},
        hooks=[{"id": "ci", "secret": "a-hook-secret", "message": "Check the build."}],
        cron=[
            {"id": "fixed", "every": "1h", "text": "Stand up", "deliver": here},
            {"id": "asking", "every": "1h", "message": "Report", "deliver": here},
        ],
    )
    writes = [Call("write", {"path": "last", "content": str(number)}) for number in range(8)]
    scripts = {"first": steps(Say(calls=writes[:1]), "Done"), "eight": steps(Say(calls=writes), "Written")}
    scripts["remember"] = steps(call("write", path="memory/MEMORY.md", content="Tea"), "Noted")
    model.script = by_words(scripts | {"Report": "All is well", "": "NO_REPLY"})
    await gateway.start()
    await gateway.say("first")
    await gateway.sees("wants to call")
    await gateway.ask("/approve session")

    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute(scopes.LOCK_WHOLE_STORE.replace("xact_lock", "lock_shared"))  # as a scoped write has it
        await gateway.say("eight")
        await gateway.sees("Written")
        assert (gateway.folder / "last").read_text() == "7"

        await gateway.say("remember")
        await gateway.sees("Noted")
        await gateway.ask("thanks")
        assert connection.execute("select memory_text from search_passage where memory_text = 'Tea'").fetchall()

        connection.execute("update job set anchor = now() - interval '1 h', next_due = now()")
        await gateway.sees("Stand up")
        await gateway.sees("All is well")

        async with aiohttp.ClientSession(headers={"Authorization": "Bearer a-hook-secret"}) as http:
            assert (await http.post(await gateway.url("/hooks/ci"), data="green")).status == 202
        await eventually(lambda: connection.execute("select 1 from firing where outcome = 'silent'").fetchall())
