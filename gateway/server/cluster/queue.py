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
from procrastinate.schema import SchemaManager
from psycopg import AsyncConnection
from sqlalchemy.exc import DBAPIError

from gateway.engine.runner.slots import urgent_sessions
from gateway.store import postgres
from gateway.store.database import Db, Store
from gateway.util.tasks import Tasks
from gateway.util.workers import Workers

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 2
_DEAD_AFTER_SECONDS = 10
# Finishing a job wakes nobody, so a session's next job waits for this.
_POLL_SECONDS = 0.1
_URGENT = "urgent"
_MOVE_JOBS = """
    UPDATE procrastinate_jobs SET queue_name = %(queue)s
    WHERE status = 'todo' AND queue_name != %(queue)s AND lock = ANY(%(keys)s)"""


async def _use_autocommit(connection: AsyncConnection) -> None:
    """Turn on autocommit, so that a paused process holds no row lock."""
    await connection.set_autocommit(True)


def _install_schema(db: Db) -> None:
    if db.connection().exec_driver_sql("SELECT to_regclass('procrastinate_jobs')").scalar() is None:
        db.connection().exec_driver_sql(SchemaManager.get_schema().replace("%", "%%"), {})


def _queued(db: Db) -> set[str]:
    query = "SELECT lock FROM procrastinate_jobs WHERE status IN ('todo', 'doing')"
    return set(db.connection().exec_driver_sql(query).scalars())


def _delete(db: Db, job_ids: list[int | None]) -> None:
    db.connection().exec_driver_sql("DELETE FROM procrastinate_jobs WHERE id = ANY(%(ids)s)", {"ids": job_ids})


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Filter out the error of finishing a job that was given away, which comes from a task nobody awaits."""
    return not (record.exc_info and isinstance(record.exc_info[1], ConnectorException))


class _Manager(JobManager):
    async def update_heartbeat(self, worker_id: int) -> None:
        """Send a heartbeat, ignoring a failure: it would end the heartbeats, and the worker count as dead."""
        with suppress(ConnectorException):
            await super().update_heartbeat(worker_id)


class Queue:
    def __init__(self, store: Store, work: Callable[[str], Awaitable[None]], concurrency: int) -> None:
        logging.getLogger("procrastinate").setLevel(logging.CRITICAL)  # its failures are reported here, in one line
        logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
        logging.getLogger("asyncio").addFilter(_is_worth_logging)
        self._store = store
        self._work = work
        self._concurrency = concurrency
        self._deferring: Workers[str] = Workers(self._defer)
        connector = procrastinate.PsycopgConnector(
            conninfo=store.url,
            kwargs=postgres.CONNECTION,
            configure=_use_autocommit,
            min_size=1,
            max_size=4,
            timeout=5,
            reconnect_timeout=5,
        )
        self._app = procrastinate.App(connector=connector)
        self._app.job_manager = _Manager(connector)
        self._task = self._app.task(name="session", pass_context=True)(self._run_job)
        self._is_open = False
        self._grace = 0.0
        self._finished: list[int | None] = []
        self._tasks = Tasks()
        self.closing = False

    async def start(self, grace: float) -> None:
        await self._store.write(_install_schema)
        await self._app.open_async()
        self._is_open, self._grace = True, grace
        await self._tasks.start("worker", self._serve(fetch_job_polling_interval=_POLL_SECONDS))
        # The owner's messages get through also while others' runs fill the first worker.
        await self._tasks.start(
            "urgent", self._serve(queues=[_URGENT], listen_notify=False, fetch_job_polling_interval=1)
        )
        await self._tasks.start("clearing", self._clear_finished())

    def wake(self, key: str) -> None:
        self._deferring.wake(key)

    async def wake_idle(self, keys: Iterable[str]) -> None:
        """Remove the jobs of dead processes, and queue a job for each of these sessions that has none."""
        if self.closing:
            return
        manager = self._app.job_manager
        for job in await manager.get_stalled_jobs(seconds_since_heartbeat=_DEAD_AFTER_SECONDS):
            # Retrying it would collide with a job that already waits for the same session.
            with suppress(ConnectorException):
                await manager.finish_job(job, Status.FAILED, delete_job=True)
                log.warning("%s: its worker is gone, so another takes over", job.lock)
        if keys and (urgent := await self._store.read(urgent_sessions)):
            await self._app.connector.execute_query_async(_MOVE_JOBS, queue=_URGENT, keys=urgent)
        for key in set(keys) - await self._store.read(_queued) if keys else ():
            self.wake(key)

    async def _defer(self, key: str) -> None:
        with suppress(AlreadyEnqueued, ConnectorException):  # a sweep makes up for one that fails
            await self._task.configure(lock=key, queueing_lock=key).defer_async(key=key)

    async def _run_job(self, context: procrastinate.JobContext, key: str) -> None:
        try:
            await self._work(key)
        except Exception:
            log.exception("Work on %s failed and will be tried again", key)
        finally:
            self._finished.append(context.job.id)

    async def _clear_finished(self) -> None:
        """Delete finished jobs. One that ended during a database outage would keep its session locked."""
        while True:
            count = len(self._finished)
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            with suppress(DBAPIError):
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
                    stalled_worker_timeout=_DEAD_AFTER_SECONDS,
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
            await self._app.close_async()
