"""Records which process each of the queue's workers is in, and which sessions have to return to it.

Both are rows of the table `lease`, which no backup holds. They last as long as their process, whose heartbeat is a row
there too: its workers come and go.
"""

import asyncio
from collections.abc import Callable

from procrastinate import PsycopgConnector

from gateway.server.cluster.deaths import Deaths
from gateway.store.database import Store

USUAL, URGENT = "default", "urgent"
SHARED_QUEUES = [USUAL, URGENT]
"""Each process also has a queue under its own name."""
DEAD_AFTER_SECONDS = 10

_ADD_WORKER = """
    INSERT INTO lease (name, holder, expires_at) VALUES ('worker:' || %(id)s::bigint, %(process)s, now())
    ON CONFLICT (name) DO UPDATE SET holder = excluded.holder"""
_BEAT = """
    INSERT INTO lease (name, holder, expires_at) VALUES ('process:' || %(process)s, %(process)s, now())
    ON CONFLICT (name) DO UPDATE SET expires_at = now() RETURNING xmax = 0 AS is_new"""
# Nobody could be heard while the server was down.
_WORKERS = """
    SELECT holder, array_agg(w.id) AS ids,
        greatest(max(expires_at), pg_postmaster_start_time()) > now() - %(seconds)s * interval '1 s' AS is_heard
    FROM lease LEFT JOIN procrastinate_workers w ON lease.name = 'worker:' || w.id
    WHERE name != 'leader' GROUP BY holder"""
_REMOVE = """
    WITH workers AS (DELETE FROM procrastinate_workers WHERE id = ANY(%(ids)s::bigint[]))
    DELETE FROM lease WHERE holder = %(process)s AND name != 'leader'"""
_SHARE_JOBS = f"""
    UPDATE procrastinate_jobs SET queue_name = '{USUAL}' WHERE status = 'todo' AND queue_name != ALL(%(queues)s)"""
# A session's own name, and that of its request, since the children of one request share a network.
_NAMES_OF_SESSION = "ARRAY['session:' || md5(s.key), 'tree:' || coalesce(s.inherited_request, s.session_id)]"
_HOME = f"""
    SELECT holder FROM session s JOIN lease ON lease.name = ANY({_NAMES_OF_SESSION})
    WHERE s.key = %(key)s ORDER BY lease.name LIMIT 1"""
_SET_HOMES = f"""
    WITH wanted AS (SELECT DISTINCT unnest({_NAMES_OF_SESSION}) AS name FROM session s WHERE s.key = ANY(%(keys)s)),
    ended AS (
        DELETE FROM lease WHERE holder = %(process)s AND name ~ '^(session|tree):'
        AND name NOT IN (SELECT name FROM wanted))
    INSERT INTO lease (name, holder, expires_at) SELECT name, %(process)s, now() FROM wanted ON CONFLICT DO NOTHING"""


class Processes:
    def __init__(self, store: Store, connector: PsycopgConnector, residents: Callable[[], set[str]]) -> None:
        self._store, self._connector, self._residents = store, connector, residents
        self._deaths = Deaths()
        self._noted: set[str] | None = None
        self._noting = asyncio.Lock()

    async def add_worker(self, worker_id: int) -> None:
        await self._connector.execute_query_async(_ADD_WORKER, id=worker_id, process=self._store.name)

    async def beat(self) -> None:
        """Show that this process lives, and note the sessions of runs that are still at work."""
        async with self._noting:
            if (await self._connector.execute_query_one_async(_BEAT, process=self._store.name))["is_new"]:
                self._noted = None  # after a pause, the others have taken this process for dead
        await self.note_residents()

    async def home_of(self, key: str) -> str | None:
        """The process that has the session's background commands or open pages, or those of its request."""
        found = await self._connector.execute_query_all_async(_HOME, key=key)
        return found[0]["holder"] if found else None

    async def note_residents(self) -> None:
        async with self._noting:
            if (keys := self._residents()) != self._noted:
                await self._connector.execute_query_async(_SET_HOMES, keys=list(keys), process=self._store.name)
                self._noted = keys

    async def leave(self) -> None:
        await self._connector.execute_query_async(_REMOVE, ids=[], process=self._store.name)

    async def remove_dead(self) -> None:
        """Free the sessions and jobs of the processes that have died, or have not been heard for too long."""
        rows = await self._connector.execute_query_all_async(_WORKERS, seconds=DEAD_AFTER_SECONDS)
        dead = await self._deaths.among(self._store, [row["holder"] for row in rows])
        alive = [row["holder"] for row in rows if row["is_heard"] and row["holder"] not in dead]
        for row in (row for row in rows if row["holder"] not in alive):
            await self._connector.execute_query_async(_REMOVE, ids=row["ids"], process=row["holder"])
        await self._connector.execute_query_async(_SHARE_JOBS, queues=[*SHARED_QUEUES, *alive])
