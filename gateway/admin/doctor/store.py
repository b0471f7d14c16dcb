"""Checks of the store. It is opened read-only, because a check must not create or migrate it."""

import asyncio
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import DatabaseError
from sqlmodel import col, func, select

from channels.checks import Check, Finding
from gateway.admin.maintenance import postgres
from gateway.admin.maintenance.store_reader import reading
from gateway.config import Config
from gateway.routing import Grants
from gateway.server.cluster import folder
from gateway.store import access, leases, places
from gateway.store.database import Db
from gateway.store.schema import StoreError, known_revisions, revision_of
from gateway.store.tables import OutboxRow
from gateway.util.clock import now

_RESTORE = "Check its permissions. If it is damaged, stop Baton and use `baton restore`."


@dataclass
class Stored:
    """What the other checks need from the store."""

    grants: Grants = field(default_factory=Grants)
    channel_state: dict[str, dict[str, str]] = field(default_factory=dict)
    is_running: bool = False
    """Whether a gateway runs on any machine that shares the PostgreSQL store."""
    folder: Finding | None = None


def read(config: Config) -> Stored:
    try:
        with reading(config.state_dir / "baton.db", config.database) as connection, Db(connection) as db:
            if config.database:
                connection.exec_driver_sql("SET LOCAL statement_timeout = '5s'")
            stored = Stored(access.grants(db), {name: places.load_state(db, name) for name in config.channels})
            if config.database:
                stored.is_running, stored.folder = leases.is_running(connection), _folder(db, config.state_dir)
            return stored
    except (DatabaseError, StoreError):
        return Stored()  # `check` says why.


def _folder(db: Db, state_dir: Path) -> Finding | None:
    try:
        if problem := folder.problem(db, state_dir):
            return Finding("error", problem, "Mount the shared folder here, and set stateDir to it.")
    except OSError as error:
        return Finding("error", f"{state_dir} can't be read ({error}).", "Check the mount and its permissions.")
    is_marked = bool(places.load_state(db, "").get("stateDir"))
    return Finding("ok", f"{state_dir} is the folder that this database goes with.") if is_marked else None


async def shared_folder(config: Config, stored: Stored) -> Check:
    yield stored.folder or Finding("note", f"Not compared yet. Every machine needs the same {config.state_dir}.")
    for workspace in dict.fromkeys(agent.workspace for agent in config.agents.list):
        if workspace and not await asyncio.to_thread(os.path.isdir, workspace):
            fix = "Make it on a shared disk, and mount that at this path on every machine."
            yield Finding("error", f"The workspace {workspace} is not on this machine.", fix)


async def check(config: Config, seconds: float) -> Check:
    if config.database:
        findings = _check_postgres(config.database, seconds)
    else:
        findings = _check_sqlite(config.state_dir / "baton.db", time.monotonic() + seconds)
    for finding in await asyncio.to_thread(list, findings):
        yield finding


def _check_postgres(url: str, seconds: float) -> Iterator[Finding]:
    try:
        with postgres.reading(url) as connection:
            connection.exec_driver_sql(f"SET LOCAL statement_timeout = {math.ceil(seconds * 1000)}")
            if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
                fix = "Use one made with: createdb --encoding=UTF8 --template=template0"
                yield Finding("error", f"The database's encoding is {encoding}, and Baton needs UTF8.", fix)
            elif revision_of(connection):
                yield from _check_contents(connection, "reachable")
            elif connection.exec_driver_sql("SELECT has_schema_privilege(current_schema(), 'CREATE')").scalar():
                yield Finding("ok", f"{postgres.name_of(url)} is reachable. The first start makes the tables.")
            else:
                yield Finding("error", "Baton's role may not create tables.", "Make it the owner of the database.")
    except StoreError as error:
        yield Finding("error", str(error), "Correct that, or take `database` out to use SQLite.")
    except DatabaseError as error:
        text = f"{postgres.name_of(url)} can't be read ({' '.join(str(error.orig).split())})."
        yield Finding("error", text, "Check `database`, and that the server is up and lets this machine in.")


def _check_sqlite(path: Path, deadline: float) -> Iterator[Finding]:
    try:
        if not path.exists():
            yield Finding("ok", f"There is none yet. The first start makes {path}.")
            return
        with reading(path) as connection:
            sqlite = connection.connection.driver_connection
            assert sqlite
            sqlite.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)  # A thread can't be cancelled.
            if (verdict := connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar()) != "ok":
                yield Finding("error", f"{path} is damaged ({' '.join(str(verdict).split())}).", _RESTORE)
            else:
                yield from _check_contents(connection, "intact")
    except (DatabaseError, OSError) as error:
        yield Finding("error", f"{path} can't be read ({getattr(error, 'orig', error)}).", _RESTORE)


def _check_contents(connection: Connection, state: str) -> Iterator[Finding]:
    known, revision = known_revisions(), revision_of(connection)
    if revision and revision not in known:
        yield Finding("error", f"A newer Baton wrote it (format {revision}).", "Upgrade Baton.")
        return
    if revision != known[-1]:
        yield Finding("note", f"It is {state}, in an older format. The next start migrates it to {known[-1]}.")
        return
    yield Finding("ok", f"It is {state}, in the current format ({revision}).")
    stuck = (OutboxRow.state == "pending", OutboxRow.created_at < now() - timedelta(minutes=10))
    given_up = (OutboxRow.state == "failed", ~col(OutboxRow.dropped))
    for what, conditions in (("given up", given_up), ("waiting for over 10 min", stuck)):
        if count := connection.scalar(select(func.count()).where(*conditions)):
            fix = "`baton outbox list` shows why. Mend that, then run `baton outbox retry`."
            yield Finding("warning", f"Outgoing messages {what}: {count}.", fix)
