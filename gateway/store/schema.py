"""Creates and migrates the tables."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, Engine, inspect

from channels.imports import without
from gateway.store import damage, vacuum
from gateway.store.scopes import LOCK_WHOLE_STORE
from gateway.util.clock import now

if TYPE_CHECKING:
    from alembic.config import Config

MIGRATIONS = Path(__file__).with_name("migrations")
BACKUPS = "backups"
"""The folder in stateDir for copies of the state. No agent can read it."""


class StoreError(Exception):
    pass


def known_revisions() -> list[str]:
    """List the migrations' revisions from their file names, so that a current store opens without Alembic."""
    return sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


def alembic_config(connection: Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def migrate(engine: Engine, state_dir: Path) -> None:
    known, is_sqlite = known_revisions(), engine.dialect.name == "sqlite"
    with engine.connect() as connection:
        revision = revision_of(connection)
    if revision == known[-1]:
        return
    if revision is not None and revision not in known:
        raise StoreError(f"The store was written by a newer Baton (format {revision}). Upgrade Baton to open it.")
    if revision is not None:
        _refuse_if_in_use(engine, state_dir, revision)
    with without("pygments"):  # 5 MB that the gateway would keep, for colouring errors in Alembic's templates
        from alembic import command

    with engine.begin() as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if is_sqlite else LOCK_WHOLE_STORE)
        if (revision := revision_of(connection)) == known[-1]:  # another process was first
            return
        with _keeping_a_copy(connection, state_dir, revision) if revision else nullcontext():
            command.upgrade(alembic_config(connection), "head")
            if is_sqlite and revision:  # an older Baton did not overwrite the space that it freed
                (state_dir / vacuum.REWRITE_WANTED).touch()
    if is_sqlite and revision:
        vacuum.rewrite_if_wanted(state_dir)


def _refuse_if_in_use(engine: Engine, state_dir: Path, revision: str) -> None:
    """An older Baton that is still running could not read the migrated rows, and would write more in its own format."""
    from gateway.store import leases, locks

    is_sqlite = engine.dialect.name == "sqlite"
    deadline = time.monotonic() + (1 if is_sqlite else leases.MAX_LEASE.total_seconds())  # a killed one's must run out
    while True:
        with engine.connect() as connection:
            is_in_use = locks.worker_is_running(state_dir) if is_sqlite else leases.is_running(connection)
            if not is_in_use or revision_of(connection) != revision:
                return
        if time.monotonic() > deadline:
            raise StoreError(
                f"An older Baton is running on the store (format {revision}). "
                "Stop every gateway, worker and `baton chat`, so that this version can migrate it."
            )
        time.sleep(0.2)


@contextmanager
def _keeping_a_copy(connection: Connection, state_dir: Path, revision: str) -> Iterator[None]:
    """Copy the store, and keep the copy if the block succeeds. So starts that fail or are killed pile none up."""
    copy = backup_path(state_dir, f"format-{revision}", ".db")
    (unfinished := copy.with_name("migration.part")).unlink(missing_ok=True)
    try:
        if connection.dialect.name == "sqlite":
            copy_database(Path(connection.engine.url.database or ""), unfinished)
        else:
            from gateway.store.copying import snapshot

            snapshot(connection, unfinished)
        yield
        unfinished.rename(copy)
    finally:
        unfinished.unlink(missing_ok=True)


def backup_path(state_dir: Path, name: str, suffix: str = "") -> Path:
    (state_dir / BACKUPS).mkdir(mode=0o700, exist_ok=True)
    stem = state_dir / BACKUPS / f"{name}-{now():%Y%m%d-%H%M%S}"
    paths = (Path(f"{stem}{f'-{number}' if number else ''}{suffix}") for number in count())
    return next(path for path in paths if not path.exists())


def copy_database(source: Path, target: Path) -> None:
    """Make a consistent copy of a SQLite store while others go on writing. A partial copy is deleted."""
    target.touch(mode=0o600, exist_ok=False)
    try:
        with closing(sqlite3.connect(source, timeout=30)) as live, closing(sqlite3.connect(target)) as copy:
            live.backup(copy)
    except sqlite3.Error as error:
        target.unlink()
        if fault := damage.fault_of(error):
            raise StoreError(damage.message(fault)) from error
        raise StoreError(f"Can't copy the store {source} to {target}: {error}") from error


def revision_of(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
