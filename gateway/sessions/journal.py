"""A run's hold on its session's transcript."""

import time
from dataclasses import dataclass, field

from gateway.agent.entries import Entry
from gateway.agent.loop import Ending
from gateway.sessions import runs
from gateway.store import transcript
from gateway.store.database import Db, Store
from gateway.store.tables import RunRow, SessionRow


@dataclass
class StoredJournal:
    """Every write carries the epoch that the session was claimed with, and raises `SessionLost` if that is over."""

    store: Store
    session: SessionRow
    run: RunRow
    model: str | None
    """The chat's choice, if it has made one."""
    entries: list[Entry]
    run_entries: list[Entry]
    _claimed_at: float = field(default_factory=time.monotonic)

    def hold(self, db: Db) -> tuple[SessionRow, RunRow]:
        session = transcript.hold(db, self.session.key, self.session.epoch)
        run = db.get_one(RunRow, self.run.id)
        run.seconds = self.run.seconds + time.monotonic() - self._claimed_at
        return session, run

    def _remember(self, *entries: Entry) -> None:
        self.entries.extend(entries)
        self.run_entries.extend(entries)

    async def append(self, entry: Entry) -> None:
        await self.store.write(lambda db: runs.append(db, *self.hold(db), entry))
        self._remember(entry)

    async def take_new_messages(self) -> None:
        self._remember(*await self.store.write(lambda db: runs.take_messages(db, *self.hold(db))))

    async def end(self, ending: Ending) -> None:
        await self.store.write(lambda db: runs.end(db, *self.hold(db), ending))
