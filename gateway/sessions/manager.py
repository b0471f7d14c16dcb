"""Gives each session with work a task, and each run a slot."""

import asyncio

from gateway.delivery.courier import Courier
from gateway.sessions import commands, runs
from gateway.sessions.journal import StoredJournal
from gateway.sessions.runner import carry_out
from gateway.sessions.services import Services
from gateway.store import inbox, transcript
from gateway.store.database import Db
from gateway.store.tables import RunRow, SessionRow
from gateway.workers import Workers


class SessionManager:
    def __init__(self, services: Services, courier: Courier, only_channel: str | None = None) -> None:
        self._services = services
        self._courier = courier
        self._only_channel = only_channel
        self._slots = asyncio.Semaphore(services.config.max_concurrent_runs)
        self._sessions: Workers[str] = Workers(self._work)
        self._running: dict[str, asyncio.Task[None]] = {}
        services.store.listen("session", self._sessions.wake)
        services.store.listen("interrupt", self._interrupt)

    async def sweep(self) -> None:
        for key in await self._services.store.read(inbox.sessions_with_work, self._only_channel):
            self._sessions.wake(key)
        if self._running:
            for run_id in await self._services.store.read(inbox.cancelled_among, list(self._running)):
                self._interrupt(run_id)

    async def close(self, grace: float) -> None:
        """Runs that don't finish in time stay in the store, and go on after the next start."""
        await self._sessions.close(grace)

    def _interrupt(self, run_id: str) -> None:
        if task := self._running.get(run_id):
            task.cancel()

    async def _work(self, key: str) -> None:
        async with self._slots:
            if self._sessions.closing or not (journal := await self._services.store.write(self._claim, key)):
                return
            task = self._running[journal.run.id] = asyncio.create_task(
                carry_out(self._services, self._courier, journal)
            )
            try:
                await task
            except asyncio.CancelledError:
                if self._sessions.closing:
                    raise
            finally:
                del self._running[journal.run.id]
        # To the back of the queue for a slot, so that a busy chat can't keep one.
        self._sessions.wake(key)

    def _claim(self, db: Db, key: str) -> StoredJournal | None:
        run = inbox.live_run(db, key)
        if run is None and not inbox.in_state(db, key, "pending"):
            return None
        session = db.get_one(SessionRow, key)
        session.epoch += 1
        if run is None or not runs.resume(db, session, run):
            run = self._start_next(db, session)
        if run is None:
            return None
        model = commands.chosen_model(db, session)
        entries = transcript.conversation(db, session)
        return StoredJournal(self._services.store, session, run, model, entries, transcript.of_run(db, run.id))

    def _start_next(self, db: Db, session: SessionRow) -> RunRow | None:
        for row in inbox.in_state(db, session.key, "pending"):
            if row.kind == "message":
                return runs.start(db, session, row)
            row.state = "done"
            if row.kind == "note":
                transcript.append(db, session, None, row.message)
            else:
                commands.answer(db, self._services, session, row)
        return None
