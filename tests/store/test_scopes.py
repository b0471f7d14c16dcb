"""Which writes wait for which, on PostgreSQL."""

import asyncio
import threading
from contextlib import asynccontextmanager, closing, suppress

import psycopg
import pytest
from sqlalchemy.exc import IntegrityError, InternalError
from sqlmodel import select

from gateway.store import inbox, places, scopes
from gateway.store.database import Store
from gateway.store.postgres import POOL_SIZE
from gateway.store.tables import SessionRow
from tests.loopback.platform import eventually

ADA, BOB = scopes.of_audience("ada"), scopes.of_audience("bob")


@pytest.fixture
async def store(tmp_path, postgres):
    with closing(Store(tmp_path, postgres.new_database())) as store:
        for name in ("ada", "bob"):
            await store.write(inbox.open_session, name, agent_id="main", kind="direct", audience=name)
        yield store


@pytest.fixture
def other(tmp_path, store):
    """The same store, as another process has it."""
    with closing(Store(tmp_path, store.url)) as other:
        yield other


def count(db, key):
    """Reads and then writes, so that a missing lock loses a count. Returns whether it had the whole store."""
    db.get_one(SessionRow, key).epoch += 1
    return db.held is None


@asynccontextmanager
async def holding(store, scope, first=lambda db: None):
    inside, done = threading.Event(), threading.Event()
    write = asyncio.create_task(store.write_in(scope, lambda db: (first(db), inside.set(), done.wait(20))))
    await eventually(inside.is_set)
    try:
        yield write
    finally:
        done.set()
        await asyncio.wait([write])


async def waits(store, write):
    task = asyncio.create_task(write)
    with psycopg.connect(store.url, autocommit=True) as connection:
        waiting = "select 1 from pg_locks where not granted"
        await eventually(lambda: connection.execute(waiting).fetchall(), what="a wait for a lock")
    return task


async def test_only_the_same_audience_and_the_whole_store_wait(store, other):
    async with holding(other, ADA, lambda db: count(db, "ada")):
        assert await store.write_in(BOB, count, "bob") is False
        same = await waits(store, store.write_in(ADA, count, "ada"))
    async with holding(store, BOB):
        whole = await waits(store, store.write(count, "ada"))
    assert await asyncio.gather(same, whole) == [False, True]
    assert (await store.read(lambda db: db.get_one(SessionRow, "ada"))).epoch == 3


async def test_a_write_that_leaves_its_scope_runs_again_with_the_whole_store(store):
    def with_a_shared_table(db):
        places.save_state(db, "main", {"cursor": "1"})
        return count(db, "ada")

    assert await store.write_in(ADA, lambda db: count(db, "ada") & count(db, "bob"))
    assert await store.write_in(ADA, with_a_shared_table)
    assert await store.read(lambda db: [db.get_one(SessionRow, key).epoch for key in ("ada", "bob")]) == [2, 1]


async def test_no_count_is_lost_whatever_the_scopes(store):
    await asyncio.gather(*(store.write_in(scope, count, "ada") for scope in [ADA, BOB, None] * 20))
    assert (await store.read(lambda db: db.get_one(SessionRow, "ada"))).epoch == 60


async def test_a_deadlock_is_resolved_by_running_again(store):
    both = threading.Barrier(2)

    def crosswise(db, key, first, second):
        db.lock("outbox", first)
        if db.held:
            both.wait(20)
        db.lock("outbox", second)
        return count(db, key)

    writes = store.write_in(ADA, crosswise, "ada", "a", "b"), store.write_in(BOB, crosswise, "bob", "b", "a")
    assert sorted(await asyncio.gather(*writes)) == [False, True]


async def test_a_cancelled_caller_goes_on_only_after_its_write(store):
    async with holding(store, ADA) as write:
        write.cancel()
        await store.write_in(BOB, count, "bob")
        assert not write.done()
    assert write.cancelled()


async def test_a_write_that_has_swallowed_an_error_does_not_pass_for_committed(store):
    def careless(db):
        with suppress(IntegrityError):
            db.insert(SessionRow(key="ada", agent_id="main", kind="direct", audience="ada"))

    with pytest.raises(InternalError, match="aborted"):
        await store.write(careless)
    assert await store.write_in(ADA, count, "ada") is False


async def test_connections_that_the_server_has_ended_are_replaced(store):
    await asyncio.gather(*(store.write_in(ADA, count, "ada") for _ in range(8)))
    with psycopg.connect(store.url, autocommit=True) as connection:
        ending = "select pg_terminate_backend(pid, 5000) from pg_stat_activity where application_name = %s"
        assert connection.execute(ending, [f"baton {store.name}"]).fetchall()
    assert await store.write_in(ADA, count, "ada") is False


@pytest.mark.parametrize("scope", [ADA, None])
async def test_writes_of_one_scope_are_made_and_answered_in_the_order_given(store, scope):
    made, answered = [], []

    async def write(number):
        await store.write_in(scope, lambda db: made.append(number))
        answered.append(number)

    await asyncio.gather(*map(write, range(60)))
    assert made == answered == list(range(60))


async def test_writes_that_wait_for_one_audience_leave_threads_for_the_others(store, other):
    async with holding(other, ADA):
        queued = [asyncio.create_task(store.write_in(ADA, count, "ada")) for _ in range(2 * POOL_SIZE)]
        await asyncio.sleep(0)
        assert await asyncio.wait_for(store.write_in(BOB, count, "bob"), 3) is False
        queued[-1].cancel()
    await asyncio.wait(queued)
    assert (await store.read(lambda db: db.get_one(SessionRow, "ada"))).epoch == len(queued)


async def test_a_key_that_was_taken_during_an_attempt_is_no_failure_of_that_attempt(store):
    both = threading.Barrier(2)

    def take_a_free_name(db, audience):
        try:
            with db.attempt():  # as around a tool's effect, such as adding a job
                name = "daily-2" if db.exec(select(SessionRow.key).filter_by(key="daily")).first() else "daily"
                if db.held:
                    both.wait(20)
                db.add(SessionRow(key=name, agent_id="main", kind="cron", audience=audience))
        except Exception as error:
            return type(error).__name__
        return name

    writes = store.write_in(ADA, take_a_free_name, "ada"), store.write_in(BOB, take_a_free_name, "bob")
    assert sorted(await asyncio.gather(*writes)) == ["daily", "daily-2"]


async def test_two_sessions_cannot_share_a_conversation(store):
    def share(db):
        db.get_one(SessionRow, "bob").session_id = db.get_one(SessionRow, "ada").session_id

    with pytest.raises(IntegrityError):
        await store.write_in(BOB, share)
