"""A session's return to the process that has its commands, on PostgreSQL."""

from contextlib import AsyncExitStack, closing

import psycopg
import pytest

from gateway.server.cluster.queue import Queue
from gateway.store import inbox
from gateway.store.database import Store
from tests.loopback.platform import eventually

pytestmark = pytest.mark.long
HOMES = "select holder from lease where name like 'session:%'"


async def nothing(key):
    pass


@pytest.fixture
async def cluster(tmp_path, postgres):
    """A leader's queue, and a connection. Another process has a command of the session `ada`."""
    url = postgres.new_database()
    async with AsyncExitStack() as stack:
        for residents in ({"ada"}, set()):
            store = stack.enter_context(closing(Store(tmp_path, url)))
            await store.write(inbox.open_session, "ada", agent_id="main", kind="direct", audience="ada")
            queue = Queue(store, nothing, 2, residents.copy)
            stack.push_async_callback(queue.close, 0)
            await queue.start(0)
        connection = stack.enter_context(psycopg.connect(url, autocommit=True))
        await eventually(lambda: connection.execute(HOMES).fetchall())
        yield queue, connection


async def test_a_process_keeps_its_sessions_while_its_workers_start_again(cluster):
    leader, connection = cluster
    connection.execute("delete from procrastinate_workers")  # as they do themselves, after any failed query
    await leader.wake_idle([])
    assert connection.execute(HOMES).fetchall()


async def test_a_process_that_was_taken_for_dead_gets_its_sessions_back(cluster):
    _, connection = cluster
    [(home,)] = connection.execute(HOMES)
    connection.execute("delete from lease where holder = %s", [home])
    await eventually(lambda: connection.execute(HOMES).fetchall() == [(home,)], 8)
