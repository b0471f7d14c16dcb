"""Hands sessions to processes, through Procrastinate.

A job says only "look at this session". Its lock gives each session one process at a time, and the session's epoch
stops one that carries on after its job was given away.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

import procrastinate
from procrastinate.exceptions import AlreadyEnqueued, ConnectorException
from procrastinate.jobs import Status
from procrastinate.manager import JobManager
from psycopg import AsyncConnection
from sqlalchemy.exc import DBAPIError

from gateway.engine.runner.slots import urgent_sessions
from gateway.server.cluster import queue_schema
from gateway.server.cluster.processes import DEAD_AFTER_SECONDS, SHARED_QUEUES, URGENT, USUAL, Processes
from gateway.store import postgres
from gateway.store.database import Db, Store
from gateway.util.tasks import Tasks
from gateway.util.workers import Workers

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 2
# Finishing a job wakes nobody, so a session's next job waits for this.
_POLL_SECONDS = 0.1
_MOVE_JOBS = f"""
    UPDATE procrastinate_jobs SET queue_name = %(queue)s
    WHERE status = 'todo' AND queue_name = '{USUAL}' AND lock = ANY(%(keys)s)"""


async def _configure(connection: AsyncConnection) -> None:
    await connection.set_autocommit(True)  # so that a paused process holds no row lock
    await connection.execute("SET synchronous_commit = off")  # a job is a hint, and a sweep replaces a lost one


def _queued(db: Db) -> set[str]:
    query = "SELECT lock FROM procrastinate_jobs WHERE status IN ('todo', 'doing')"
    return set(db.connection().exec_driver_sql(query).scalars())


def _delete(db: Db, job_ids: list[int | None]) -> None:
    db.connection().exec_driver_sql("DELETE FROM procrastinate_jobs WHERE id = ANY(%(ids)s)", {"ids": job_ids})


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Filter out the error of finishing a job that was given away, which comes from a task nobody awaits."""
    return not (record.exc_info and isinstance(record.exc_info[1], ConnectorException))


class _Manager(JobManager):
    processes: Processes

    async def register_worker(self) -> int:
        await self.processes.add_worker(worker_id := await super().register_worker())
        return worker_id

    async def update_heartbeat(self, worker_id: int) -> None:
        """Send a heartbeat, ignoring a failure: it would end the heartbeats, and the worker count as dead."""
        with suppress(ConnectorException):
            await super().update_heartbeat(worker_id)


class Queue:
    def __init__(
        self, store: Store, work: Callable[[str], Awaitable[None]], concurrency: int, residents: Callable[[], set[str]]
    ) -> None:
        """`residents` gives the sessions that have something alive in this process, such as a background command."""
        logging.getLogger("procrastinate").setLevel(logging.CRITICAL)  # its failures are reported here, in one line
        logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
        logging.getLogger("asyncio").addFilter(_is_worth_logging)
        self._store = store
        self._work = work
        self._concurrency = concurrency
        self._deferring: Workers[str] = Workers(self._defer)
        connector = procrastinate.PsycopgConnector(
            conninfo=store.url,
            kwargs=postgres.connection_options(store.name),
            configure=_configure,
            min_size=1,
            max_size=4,
            timeout=5,
            reconnect_timeout=5,
        )
        self._app = procrastinate.App(connector=connector)
        self._app.job_manager = manager = _Manager(connector)
        self._processes = manager.processes = Processes(store, connector, residents)
        self._task = self._app.task(name="session", queue=USUAL, pass_context=True)(self._run_job)
        self._is_open = False
        self._grace = 0.0
        self._finished: list[int | None] = []
        self._tasks = Tasks()
        self.closing = False

    async def start(self, grace: float) -> None:
        await queue_schema.migrate(self._store)
        await self._app.open_async()
        self._is_open, self._grace = True, grace
        own = self._store.name
        await self._tasks.start(
            "worker", self._serve(queues=[*SHARED_QUEUES, own], fetch_job_polling_interval=_POLL_SECONDS)
        )
        # The owner's messages get through also while others' runs fill the first worker.
        await self._tasks.start(
            "urgent", self._serve(queues=[URGENT, own], listen_notify=False, fetch_job_polling_interval=1)
        )
        await self._tasks.start("upkeep", self._keep_up())

    def wake(self, key: str) -> None:
        self._deferring.wake(key)

    async def wake_idle(self, keys: Iterable[str]) -> None:
        """Remove the jobs of dead processes, and queue a job for each of these sessions that has none."""
        try:
            if not self.closing:
                await self._sweep(keys)
        except ConnectorException:
            if not self.closing:  # else the pool was closed under it
                raise

    async def _sweep(self, keys: Iterable[str]) -> None:
        manager = self._app.job_manager
        await self._processes.remove_dead()
        for job in await manager.get_stalled_jobs(seconds_since_heartbeat=DEAD_AFTER_SECONDS):
            # Retrying it would collide with a job that already waits for the same session.
            with suppress(ConnectorException):
                await manager.finish_job(job, Status.FAILED, delete_job=True)
                log.warning("%s: its worker is gone, so another takes over", job.lock)
        if keys and (urgent := await self._store.read(urgent_sessions)):
            await self._app.connector.execute_query_async(_MOVE_JOBS, queue=URGENT, keys=urgent)
        for key in set(keys) - await self._store.read(_queued) if keys else ():
            self.wake(key)

    async def _defer(self, key: str, queue: str | None = None) -> None:
        with suppress(AlreadyEnqueued, ConnectorException):  # a sweep makes up for one that fails
            await self._task.configure(lock=key, queueing_lock=key, queue=queue).defer_async(key=key)

    async def _run_job(self, context: procrastinate.JobContext, key: str) -> None:
        try:
            if (home := await self._processes.home_of(key)) not in (None, self._store.name):
                return await self._defer(key, home)
            await self._work(key)
            await self._processes.note_residents()
        except ConnectorException as error:
            log.debug("%s waits for the store: %s", key, error)
        except Exception:
            log.exception("Work on %s failed and will be tried again", key)
        finally:
            self._finished.append(context.job.id)

    async def _keep_up(self) -> None:
        """Send heartbeats, and delete finished jobs: one that ended during an outage would keep its session locked."""
        while True:
            count = len(self._finished)
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            with suppress(DBAPIError, ConnectorException):
                await self._processes.beat()
                if count:
                    await self._store.read(_delete, self._finished[:count])
                del self._finished[:count]

    async def _serve(self, **options: Any) -> None:
        """Run a worker, and restart it when it ends: after an outage, or when a pause made it look dead."""
        while True:
            try:
                await self._app.run_worker_async(
                    concurrency=self._concurrency,
                    install_signal_handlers=False,
                    delete_jobs="always",
                    update_heartbeat_interval=_HEARTBEAT_SECONDS,
                    stalled_worker_timeout=DEAD_AFTER_SECONDS,
                    shutdown_graceful_timeout=self._grace,
                    **options,
                )
                cause: object = "it has lost touch with the queue"
            except Exception as error:
                cause = error.__cause__ or error
            if self.closing:
                return
            log.warning("The worker has stopped, and starts again: %s", cause)
            await asyncio.sleep(1)

    async def close(self, grace: float) -> None:
        self.closing = True
        await self._deferring.close(0.5)
        await self._tasks.stop(within=grace + 1.5)
        if self._is_open:
            with suppress(ConnectorException, TimeoutError):  # the leader does it otherwise
                await asyncio.wait_for(self._processes.leave(), 1)
            await self._app.close_async()
