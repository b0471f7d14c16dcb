"""Maintenance of a store in PostgreSQL: reading it whole, filling it from SQLite, and rewriting its tables."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, inspect, make_url
from sqlalchemy.exc import ArgumentError
from sqlmodel import SQLModel

from gateway.server.cluster import folder
from gateway.store import postgres
from gateway.store.copying import contents, copy_tables, tables_of
from gateway.store.database import Db
from gateway.store.schema import StoreError

RUNNING = "Baton is running on that database. Stop every gateway and worker first; a killed one counts for 10 s."
_SEARCH = ("search_shelf", "search_passage", "search_file", "search_token", "search_vector")


def name_of(url: str) -> str:
    """Return the URL without its login. One that could be misread, and so show the password, is refused."""
    try:
        parts = make_url(url)
        if parts.get_backend_name() in ("postgresql", "postgres") and "@" not in f"{parts.host}{parts.database}":
            return f"postgresql://{parts.host or ''}{f':{parts.port}' if parts.port else ''}/{parts.database or ''}"
    except (ArgumentError, ValueError):
        pass
    raise StoreError("The database must be a URL such as postgresql://baton:PASSWORD@db/baton, with %40 for an @.")


@contextmanager
def _connected(url: str, isolation: str) -> Iterator[Connection]:
    name_of(url)
    engine = postgres.engine_for(url)
    try:
        with engine.connect() as connection:
            yield connection.execution_options(isolation_level=isolation)
    finally:
        engine.dispose()


@contextmanager
def reading(url: str) -> Iterator[Connection]:
    """Open a read-only snapshot. Unlike opening a `Store`, it creates and migrates nothing."""
    with _connected(url, "REPEATABLE READ") as connection:
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        yield connection


def holds_data(db: Db, sqlite: Db) -> bool:
    target = db.connection()
    return any(target.execute(contents(table).limit(1)).first() for table in tables_of(target, sqlite.connection()))


def fill(db: Db, sqlite: Db, state_dir: Path) -> Counter[str]:
    """Replace all rows with SQLite's, and mark `state_dir`, which has their files, as the shared folder."""
    target, source = db.connection(), sqlite.connection()
    names = ", ".join([*(f'"{table.name}"' for table in tables_of(target, source)), "search_token"])
    target.exec_driver_sql(f"TRUNCATE {names}")
    counts = copy_tables(source, target)
    target.exec_driver_sql(f"ANALYZE {names}")
    folder.problem(db, state_dir, claim=True)
    return counts


def rewrite(url: str, max_bytes: float) -> bool:
    """Rewrite the tables unless they are larger, and return whether it was done. It locks each table meanwhile.

    Until then deleted rows may stay in the tables' files. The planner's samples of them go in any case.
    """
    ours = {*SQLModel.metadata.tables, *_SEARCH, "procrastinate_jobs"} - {"lease"}  # a job names its session
    with _connected(url, "AUTOCOMMIT") as connection:
        names = [f'"{name}"' for name in inspect(connection).get_table_names() if name in ours]
        sizes = " + ".join(f"pg_total_relation_size('{name}')" for name in names)
        is_small = bool(connection.exec_driver_sql(f"SELECT {sizes}").scalar_one() <= max_bytes)
        connection.exec_driver_sql("SET lock_timeout = '30s'")
        connection.exec_driver_sql(f"VACUUM (FULL {is_small}, ANALYZE) {', '.join(names)}")
    return is_small
