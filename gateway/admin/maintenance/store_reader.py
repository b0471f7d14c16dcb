"""Reads the store that a restore replaces, without changing it. It may be damaged, or of an older format."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, NullPool, create_engine, inspect, literal, or_, select
from sqlalchemy.exc import DBAPIError, NoSuchTableError
from sqlmodel import SQLModel, col
from sqlmodel.sql.sqltypes import UTCDateTime

from gateway.admin.maintenance import postgres
from gateway.store import damage
from gateway.store.approvals import ApprovalRow
from gateway.store.columns import Time
from gateway.store.jobs import JobRow
from gateway.store.tables import ArrivalRow, InboxRow, OutboxRow, RunRow
from gateway.store.tasks import BatchRow, TaskRow

R = TypeVar("R", bound=SQLModel)
_LAST_TIME = datetime(9999, 1, 1, tzinfo=UTC)


def sent_between(first: datetime, last: datetime = _LAST_TIME) -> ColumnElement[bool]:
    """The condition for arrivals in a store of any format, whether it holds times as numbers or as text."""
    sent_at = col(ArrivalRow.sent_at)
    return or_(*(sent_at.between(literal(first, kind), literal(last, kind)) for kind in (Time(), UTCDateTime())))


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
        key, found = list(table.primary_key), dict[tuple[Any, ...], dict[str, Any]]()
        # From both ends, to get at what lies on either side of a bad page.
        for order in (key, [column.desc() for column in key]):
            try:
                with connection.begin_nested() if connection.dialect.name != "sqlite" else nullcontext():
                    names = {column["name"] for column in inspect(connection).get_columns(table.name)}
                    wanted = (c for c in table.c if c.name in names and (not only or c.name in only or c.primary_key))
                    for row in connection.execute(select(*wanted).where(*conditions).order_by(*order)).mappings():
                        found[tuple(row[column.name] for column in key)] = dict(row)
                break
            except NoSuchTableError:
                break
            except (DBAPIError, ValueError):
                self.unread.add(model)
        return [model(**self._in_todays_format(model, found[each])) for each in sorted(found)]

    def _in_todays_format(self, model: type[SQLModel], row: dict[str, Any]) -> dict[str, Any]:
        """Do what migration 0005 does to a person's address, since a damaged store can't be migrated."""
        is_marked = model in (InboxRow, OutboxRow) and "to_person" not in row and row.get("chat", "").startswith("@")
        if is_marked and (row["channel"], row["chat"]) not in self._chats_that_start_with_at:
            return row | {"chat": row["chat"][1:], "to_person": True}
        return row

    @cached_property
    def _chats_that_start_with_at(self) -> set[tuple[str, str]]:
        """A plug-in's own chat id may start with @. Such a chat is known by a message that has come from it."""
        heard = self.rows(ArrivalRow, col(ArrivalRow.chat).startswith("@"), only=("channel", "chat"))
        chats = {(row.channel, row.chat) for row in heard}
        for table in (InboxRow, RunRow, TaskRow, BatchRow, JobRow, ApprovalRow):  # arrivals are pruned
            rows = self.rows(table, col(table.chat).startswith("@"), only=("origin",))
            chats.update((row.origin.channel, row.origin.chat) for row in rows if row.origin)
        return chats

    def is_damaged(self) -> bool:
        if self.unread or self._connection is None:
            return bool(self.unread)
        driver = self._connection.connection.driver_connection
        with suppress(sqlite3.Error):
            return isinstance(driver, sqlite3.Connection) and damage.first_fault(driver) is not None
        return False


def reading(file: Path, url: str | None = None) -> AbstractContextManager[Connection]:
    """Open the store at `url`, or else in the file, without creating, migrating or changing it."""
    if url:
        return postgres.reading(url)
    connect = partial(sqlite3.connect, f"{file.absolute().as_uri()}?mode=ro", uri=True)
    return create_engine("sqlite://", creator=connect, poolclass=NullPool).connect()


@contextmanager
def open_reader(file: Path, url: str | None) -> Iterator[StoreReader]:
    with reading(file, url) if url or file.is_file() else nullcontext() as connection:
        if connection and not url:  # or a file that was cut short would be refused whole
            connection.exec_driver_sql("PRAGMA writable_schema=ON")
        yield StoreReader(connection)
