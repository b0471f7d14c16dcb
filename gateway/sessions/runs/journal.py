"""Writes a run's entries to its session's transcript."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from gateway.agent.calls import Repeats
from gateway.agent.models.entries import AssistantMessage, Compaction, Entry, ToolCall, ToolResult
from gateway.agent.result import RunResult
from gateway.agent.tool import Wait
from gateway.config import LiveConfig
from gateway.sessions.runs import answers, outcomes, run_rows, waits
from gateway.store import bulk, inbox, scopes, transcript
from gateway.store.database import Db, Store
from gateway.store.search import long_messages
from gateway.store.tables import RunRow, SessionRow

Deferred = Callable[[Db], ToolResult | Wait]
"""A tool call's change to the store, which is made in the transaction that stores its result."""
Step = Callable[[Db, SessionRow, RunRow], Sequence[Entry]]
_UNPACED_ANSWERS = 20


@dataclass
class StoredJournal:
    """A run's journal in the store. A write raises `SessionLost` once the session has changed hands."""

    store: Store
    live_config: LiveConfig
    session: SessionRow
    run: RunRow
    entries: list[Entry]
    run_entries: list[Entry]
    on_finish: Callable[[Db], None] | None = None
    """A session command's effect, which is committed together with its outcome."""
    to_forget: Sequence[str] = ()
    """What /forget has asked for while this run is at work."""
    left_session_idle: bool = False
    _claimed_at: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self._answering, self._answers, self._pace = asyncio.Lock(), 0, bulk.Pace(self.store)

    def _hold(self, db: Db) -> tuple[SessionRow, RunRow]:
        session = transcript.hold(db, self.session.key, self.session.epoch)
        run = db.get_one(RunRow, self.run.id)
        run.seconds = self.run.seconds + time.monotonic() - self._claimed_at
        return session, run

    async def commit(self, step: Step) -> None:
        """Append the entries that `step` returns, in one transaction with whatever else it does."""

        def write(db: Db) -> Sequence[Entry]:
            session, run = self._hold(db)
            for entry in (entries := step(db, session, run)):
                run_rows.append(db, session, run, entry)
            return entries

        for entry in (added := await self.store.write_in(scopes.of_audience(self.session.audience), write)):
            if isinstance(entry, Compaction):
                self.entries.clear()
            self.entries.append(entry)
            self.run_entries.append(entry)
        await long_messages.index(self.store, self.run.id, added)

    async def append(self, entry: Entry) -> None:
        await self.commit(lambda *_: [entry])

    async def append_calls(self, reply: AssistantMessage) -> None:
        def step(db: Db, _session: SessionRow, run: RunRow) -> Sequence[Entry]:
            if reply.in_answer:
                answers.send_early(db, self.live_config.current, run, [*self.run_entries, reply])
            return [reply]

        self._answers = 0
        await self.commit(step)

    async def answer(self, call: ToolCall, result: ToolResult | Deferred, repeats: Repeats) -> None:
        def step(db: Db, _session: SessionRow, run: RunRow) -> Sequence[Entry]:
            made = result if isinstance(result, ToolResult) else result(db)
            if isinstance(made, Wait):
                waits.begin(db, run, call, made)
                if made.kind == "approval":  # whoever decides has to see all that was said
                    answers.send_early(db, self.live_config.current, run, self.run_entries, urgent=True)
                return []
            db.flush()  # if the effect needs a wider scope, that shows before the call is counted
            return [repeats.count(call, made)]

        async with self._answering:  # so that one reply's results can't fill the store's queue
            self._answers += 1
            async with self._pace.step() if self._answers > _UNPACED_ANSWERS else nullcontext():
                await self.commit(step)

    async def finish(self, result: RunResult) -> None:
        def write(db: Db) -> bool:
            session, run = self._hold(db)
            if self.on_finish:
                self.on_finish(db)
            outcomes.finish(db, self.live_config.current, session, run, result)
            return not inbox.is_busy(db, session.key)

        scope = scopes.of_audience(self.session.audience, scopes.outbox_of(self.run.channel, self.run.chat))
        self.left_session_idle = await self.store.write_in(None if self.on_finish else scope, write)
        await long_messages.index(self.store, self.run.id, [result.reply] if result.reply else [])
