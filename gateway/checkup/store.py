"""The store, opened read-only: a check must not create or migrate it."""

import asyncio
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from sqlalchemy import Connection, NullPool, create_engine, inspect
from sqlalchemy.exc import DatabaseError
from sqlmodel import func, select

from gateway.checkup.finding import Check, Finding
from gateway.clock import now
from gateway.config import Config
from gateway.routing import Grants
from gateway.store import access, places
from gateway.store.database import Db
from gateway.store.schema import known_revisions
from gateway.store.tables import OutboxRow

_RESTORE = "Check its permissions. If it is damaged, stop Baton and use `baton restore`."


@dataclass
class Stored:
    """What the other checks need of it."""

    grants: Grants = field(default_factory=Grants)
    channel_state: dict[str, dict[str, str]] = field(default_factory=dict)


@contextmanager
def _reading(path: Path) -> Iterator[Connection]:
    uri = f"{path.as_uri()}?mode=ro"
    engine = create_engine("sqlite://", creator=lambda: sqlite3.connect(uri, uri=True), poolclass=NullPool)
    with engine.connect() as connection:
        yield connection


def read(config: Config) -> Stored:
    try:
        with _reading(config.state_dir / "baton.db") as connection, Db(connection) as db:
            return Stored(access.grants(db), {name: places.load_state(db, name) for name in config.channels})
    except DatabaseError:
        return Stored()  # `check` says why.


async def check(config: Config, seconds: float) -> Check:
    for finding in await asyncio.to_thread(list, _examine(config.state_dir / "baton.db", time.monotonic() + seconds)):
        yield finding


def _examine(path: Path, deadline: float) -> Iterator[Finding]:
    try:
        if not path.exists():
            yield Finding("ok", f"There is none yet. The first start makes {path}.")
            return
        with _reading(path) as connection:
            sqlite = connection.connection.driver_connection
            assert sqlite
            sqlite.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)  # A thread can't be cancelled.
            if (verdict := connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar()) != "ok":
                yield Finding("error", f"{path} is damaged ({' '.join(str(verdict).split())}).", _RESTORE)
            else:
                yield from _contents(connection)
    except (DatabaseError, OSError) as error:
        yield Finding("error", f"{path} can't be read ({getattr(error, 'orig', error)}).", _RESTORE)


def _contents(connection: Connection) -> Iterator[Finding]:
    known, revision = known_revisions(), None
    if inspect(connection).has_table("alembic_version"):
        revision = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if revision and revision not in known:
        yield Finding("error", f"A newer Baton wrote it (format {revision}).", "Upgrade Baton.")
        return
    if revision != known[-1]:
        yield Finding("note", f"It is intact, in an older format. The next start migrates it to {known[-1]}.")
        return
    yield Finding("ok", f"It is intact, in the current format ({revision}).")
    stuck = (OutboxRow.state == "pending", OutboxRow.created_at < now() - timedelta(minutes=10))
    for what, conditions in (("given up", (OutboxRow.state == "failed",)), ("waiting for over 10 min", stuck)):
        if count := connection.scalar(select(func.count()).where(*conditions)):
            fix = "`baton outbox list` shows why. Mend that, then run `baton outbox retry`."
            yield Finding("warning", f"Outgoing messages {what}: {count}.", fix)
