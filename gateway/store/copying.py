"""Copies every table between SQLite and PostgreSQL, either way. It reflects the tables, so any format will do."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    DateTime,
    MetaData,
    NullPool,
    Select,
    Table,
    create_engine,
    func,
    inspect,
    select,
)

from gateway.store.columns import TIMES_ARE_NUMBERS_FROM, Time
from gateway.store.database import Db
from gateway.store.schema import StoreError, alembic_config, known_revisions, revision_of
from gateway.store.search import search_index

# The format is the same on both sides, a lease is a process's, and each kind of store has its own token index.
_LEFT_OUT = ("alembic_version", "lease", "search_text")
_ROWS_AT_ONCE = 200
NUL_REPLACED = "texts in which a NUL became U+FFFD"


def tables_of(connection: Connection, sqlite: Connection) -> list[Table]:
    """Reflect Baton's tables. SQLite gives their names, as PostgreSQL also holds the queue's and maybe others."""
    names = [name for name in inspect(sqlite).get_table_names() if not name.startswith(_LEFT_OUT)]
    (metadata := MetaData()).reflect(connection, only=names)
    tables = [metadata.tables[name] for name in names]
    if (revision_of(sqlite) or "") >= TIMES_ARE_NUMBERS_FROM:
        for column in (column for table in tables for column in table.c if isinstance(column.type, DateTime)):
            column.type = Time()
    return tables


def contents(table: Table) -> Select[*tuple[Any, ...]]:
    """Select a table's rows, except the mark of the shared folder, which belongs to a set-up and not its data."""
    rows = select(*sorted(table.c, key=lambda column: column.name))
    return rows.where((table.c.channel != "") | (table.c.key != "stateDir")) if table.name == "channel_state" else rows


def copy_tables(source: Connection, target: Connection) -> Counter[str]:
    """Copy all rows into empty tables of the same format, and verify them. The caller holds both transactions."""
    to_postgres = target.dialect.name == "postgresql"
    sqlite = source if to_postgres else target
    counts: Counter[str] = Counter()
    for original, copy in zip(tables_of(source, sqlite), tables_of(target, sqlite), strict=True):
        written = 0
        for rows in _batches(source, original):
            if to_postgres:
                counts[NUL_REPLACED] += sum(map(_replace_nul, rows))
            target.execute(copy.insert(), rows)
            written += _checksum(rows)
            counts[copy.name] += len(rows)
        if sum(map(_checksum, _batches(target, copy))) != written:
            raise StoreError(f"The copy of the table {copy.name} differs from the original, so nothing was kept.")
        if to_postgres and (column := copy.autoincrement_column) is not None:
            # Only ever upwards, since a rollback does not undo it.
            sequence = func.pg_get_serial_sequence(f'"{copy.name}"', column.name)
            target.execute(select(func.setval(sequence, func.greatest(func.max(column), func.nextval(sequence)))))
    if counts["search_passage"]:
        with Db(target) as db:
            search_index.index_all(db)
    return counts


def snapshot(source: Connection, target: Path) -> None:
    """Copy a PostgreSQL store to a SQLite file, within the caller's transaction. A partial copy is deleted."""
    from alembic import command

    if (revision := revision_of(source)) is None:
        raise StoreError("There is no store in that database yet, so there is nothing to back up.")
    if revision not in known_revisions():
        raise StoreError(f"The store was written by a newer Baton (format {revision}). Upgrade Baton to copy it.")
    target.touch(mode=0o600, exist_ok=False)
    try:
        with create_engine(URL.create("sqlite", database=str(target)), poolclass=NullPool).begin() as copy:
            copy.exec_driver_sql("BEGIN")
            command.upgrade(alembic_config(copy), revision)
            copy_tables(source, copy)
    except BaseException:
        target.unlink()
        raise


def _batches(connection: Connection, table: Table) -> Iterator[list[dict[str, Any]]]:
    with connection.execute(contents(table).execution_options(yield_per=_ROWS_AT_ONCE)) as result:
        for rows in result.mappings().partitions():
            yield [{name: _in_utc(value) for name, value in row.items()} for row in rows]


def _in_utc(value: Any) -> Any:
    """Convert a datetime to UTC. SQLite's text is UTC without a zone, and PostgreSQL answers in the server's."""
    if not isinstance(value, datetime):
        return value
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def _replace_nul(row: dict[str, Any]) -> int:
    """Replace NULs, as the gateway does when it writes to PostgreSQL, and return how many texts had one."""
    names = [name for name, value in row.items() if isinstance(value, str) and "\0" in value]
    row.update({name: row[name].replace("\0", "\ufffd") for name in names})
    return len(names)


def _checksum(rows: list[dict[str, Any]]) -> int:
    """A checksum that ignores the rows' order, because the two stores sort text differently."""
    return sum(int.from_bytes(hashlib.sha256(repr([*row.values()]).encode()).digest()) for row in rows)
