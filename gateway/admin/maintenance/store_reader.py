"""Reads the store that a restore replaces, without changing it. It may be damaged, or of an older format."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, NullPool, Table, create_engine, inspect, select
from sqlalchemy.exc import DBAPIError, NoSuchTableError
from sqlmodel import SQLModel

from gateway.admin.maintenance import postgres
from gateway.store import damage

R = TypeVar("R", bound=SQLModel)


class StoreReader:
    """Reads as many rows as it can from a store that may be missing, damaged or of an older format."""

    def __init__(self, connection: Connection | None) -> None:
        self._connection = connection
        self.unread: set[type[SQLModel]] = set()
        """The tables of which some rows could not be read."""

    def rows(self, model: type[R], *conditions: Any, only: tuple[str, ...] = ()) -> list[R]:
        """Return the rows that can be read, in the order of their key. `only` names the columns needed."""
        if (connection := self._connection) is None:
            return []
        table = SQLModel.metadata.tables[str(model.__tablename__)]
        key, found = list(table.primary_key), dict[tuple[Any, ...], R]()
        # From both ends, to get at what lies on either side of a bad page.
        for order in (key, [column.desc() for column in key]):
            try:
                with connection.begin_nested() if connection.dialect.name != "sqlite" else nullcontext():
                    names = {column["name"] for column in inspect(connection).get_columns(table.name)}
                    wanted = (c for c in table.c if c.name in names and (not only or c.name in only or c.primary_key))
                    for row in connection.execute(select(*wanted).where(*conditions).order_by(*order)).mappings():
                        found[tuple(row[column.name] for column in key)] = model(**_in_todays_format(table, dict(row)))
                break
            except NoSuchTableError:
                break
            except (DBAPIError, ValueError):
                self.unread.add(model)
        return [found[each] for each in sorted(found)]

    def is_damaged(self) -> bool:
        if self.unread or self._connection is None:
            return bool(self.unread)
        driver = self._connection.connection.driver_connection
        with suppress(sqlite3.Error):
            return isinstance(driver, sqlite3.Connection) and damage.first_fault(driver) is not None
        return False


def _in_todays_format(table: Table, row: dict[str, Any]) -> dict[str, Any]:
    """A damaged store can't be migrated, and format 0002 marks an address as a person's with a leading @."""
    is_marked = "to_person" not in row and not row.get("origin") and (row.get("chat") or "").startswith("@")
    return (
        row | {"chat": row["chat"][1:], "to_person": True} if is_marked and table.name in ("inbox", "outbox") else row
    )


@contextmanager
def open_reader(file: Path, url: str | None) -> Iterator[StoreReader]:
    if url:
        with postgres.reading(url) as connection:
            yield StoreReader(connection)
    elif file.is_file():
        with create_engine("sqlite://", creator=lambda: _connect(file), poolclass=NullPool).connect() as connection:
            yield StoreReader(connection)
    else:
        yield StoreReader(None)


def _connect(file: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)
    connection.execute("PRAGMA writable_schema=ON")  # or a file that was cut short would be refused whole
    return connection
