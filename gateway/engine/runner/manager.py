"""Gives each session with work a task, and each run a slot."""

import asyncio
from collections.abc import Iterable
from typing import Protocol

from sqlalchemy import bindparam
from sqlmodel import select

from gateway.agent.result import RunResult
from gateway.config import LiveConfig
from gateway.engine.commands import Commands
from gateway.engine.commands.command import chosen
from gateway.engine.runner.runner import Runner
from gateway.engine.runner.slots import UNKNOWN, Claimant, Slot, Slots, claimant_of, urgent_sessions
from gateway.sessions.context import forget
from gateway.sessions.delivery.activity import Activity
from gateway.sessions.runs import outcomes, run_rows, waits
from gateway.sessions.runs.journal import StoredJournal
from gateway.sessions.runs.run_context import RunContext
from gateway.store import inbox, outbox, scopes, states, transcript, usage
from gateway.store.database import Db, Store
from gateway.store.envelope import UserTurn
from gateway.store.tables import InboxRow, RunRow, SessionRow
from gateway.util.workers import Workers

MAX_RESUMES = 5
_ITS_AUDIENCE = scopes.of_one_audience()
_AUDIENCE_OF = select(SessionRow.audience).where(SessionRow.key == bindparam("key"))


class Dispatcher(Protocol):
    """Calls the manager for each session that is woken, and for no session twice at once."""

    closing: bool

    def wake(self, key: str) -> None: ...

    async def wake_idle(self, keys: Iterable[str]) -> None:
        """Wake those of the sessions that nobody is working on."""

    async def close(self, grace: float) -> None: ...


class SessionManager:
    """Claims sessions that have work, and has the runner execute their runs."""

    def __init__(
        self, live_config: LiveConfig, store: Store, runner: Runner, commands: Commands, activity: Activity
    ) -> None:
        self._live_config, self._store, self._runner, self._commands = live_config, store, runner, commands
        self._activity = activity
        self._slots = Slots(live_config.current.max_concurrent_runs)
        self._sessions: Dispatcher = Workers(self.work)
        self._running: dict[str, asyncio.Task[None]] = {}

    async def start(self, queue: Dispatcher | None = None) -> None:
        """Start listening for work. With several processes, `queue` hands the sessions out among them."""
        store = self._store
        if queue:
            self._sessions = queue
        else:
            await store.write(usage.release)  # no call is under way, so what a crash left set aside is free
        store.subscribe("session", self._sessions.wake)
        store.subscribe("interrupt", self._interrupt)

    async def wake_waiting(self, only_channel: str | None) -> None:
        await self._sessions.wake_idle(await self._store.read(inbox.sessions_to_wake, only_channel))

    async def sweep(self) -> None:
        self._slots.resize(self._live_config.current.max_concurrent_runs)
        if self._slots.waiting:  # the owner may have written in a session that waits as a guest's
            self._slots.prioritise(await self._store.read(urgent_sessions))
        if self._running:
            for run_id in await self._store.read(inbox.cancelled_among, list(self._running)):
                self._interrupt(run_id)

    async def close(self, grace: float) -> None:
        """Stop working. Runs that don't finish within `grace` stay in the store, and resume after the next start."""
        await self._sessions.close(grace)

    def _interrupt(self, run_id: str) -> None:
        if task := self._running.get(run_id):
            task.cancel()

    async def work(self, key: str) -> None:
        if not (slot := await self._slot_for(key)):
            return
        try:
            claim = None if self._sessions.closing else await self._store.write_in(_ITS_AUDIENCE, self._claim, key)
            if isinstance(claim, tuple):
                self._slots.reassign(slot, Claimant.of(claim[0].run))
                await self._run(*claim)
        finally:
            self._slots.release(slot)
        if isinstance(claim, InboxRow):
            await forget.finish(self._store, self._live_config.current, claim)
        elif claim and not claim[1].left_session_idle:
            self._sessions.wake(key)  # to the back of the queue for a slot, so that a busy chat can't keep one

    async def _slot_for(self, key: str) -> Slot | None:
        store = self._store
        claimant = UNKNOWN if self._slots.is_roomy else await store.read(claimant_of, key)
        if store.url:  # waiting would hold a place in the queue's worker; the sweep brings the session back
            return self._slots.try_take(claimant)
        return await self._slots.take(key, claimant)

    async def _run(self, caller: RunContext, journal: StoredJournal) -> None:
        self._interrupt(caller.run.id)  # after a pause, this process may still be at it under an older epoch
        task = self._running[caller.run.id] = asyncio.create_task(self._runner.execute(caller, journal, self._activity))
        try:
            await task
        except asyncio.CancelledError:
            if (own := asyncio.current_task()) and own.cancelling():
                raise
        finally:
            if self._running.get(caller.run.id) is task:
                del self._running[caller.run.id]

    def _claim(self, db: Db, key: str) -> tuple[RunContext, StoredJournal] | InboxRow | None:
        """Start or resume the session's run. A /forget row is returned instead: its file work can't be done here."""
        if db.held:
            db.lock("audience", db.first(_AUDIENCE_OF, key=key) or "")
        if not inbox.is_busy(db, key):
            return None
        session = db.get_one(SessionRow, key)
        if run := inbox.live_run(db, key):
            self._resume(db, session, run)
        run_entries = transcript.of_run(db, run.id) if run and run.state == "running" else []
        if run is None or run.state == "ended":
            if isinstance(started := self._start_next(db, session), InboxRow):
                return started
            run = started
            if run and inbox.in_state(db, key, "taken"):
                run_entries = transcript.of_run(db, run.id)
        if run is None or run.state == "parked":
            return None
        session.epoch += 1
        entries = transcript.conversation(db, session)
        return (
            RunContext(self._live_config, session, run, chosen(db, session)),
            StoredJournal(self._store, self._live_config, session, run, entries, run_entries),
        )

    def _resume(self, db: Db, session: SessionRow, run: RunRow) -> None:
        config = self._live_config.current
        if inbox.waits_of(db, run):
            waits.review(db, config, session, run)
        elif run.resumes < MAX_RESUMES:
            run.resumes += 1
            usage.release(db, run.id)
        else:  # it may be what brings the gateway down
            notice = (
                f"I gave up on this: the gateway restarted {MAX_RESUMES} times and the work got no further. "
                "Send it again, and if this repeats, the gateway's log will say why."
            )
            outcomes.end(db, config, session, run, RunResult("error", notice))

    def _start_next(self, db: Db, session: SessionRow) -> RunRow | InboxRow | None:
        for row in inbox.in_state(db, session.key, "pending"):
            if row.kind == "command":
                if db.held:
                    raise scopes.OutOfScope("a command")
                self._commands.answer(db, session, row)  # /retry makes a message of its row
            if row.kind == "message":
                # More replies could only queue. Meanwhile a flood's messages gather, to be answered in one run.
                is_held = isinstance(row.trigger, UserTurn) and outbox.is_backed_up(db, row.address)
                return None if is_held else run_rows.start(db, session, row)
            if row.kind == "forget":
                return row
            states.finish(db, row)
            if row.kind == "note":
                transcript.append(db, session, None, row.message)
        return None
