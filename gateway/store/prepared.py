"""Statements that are compiled once. For a small query, SQLAlchemy's work on each call is several times SQLite's."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

from sqlalchemy import ClauseElement, Connection, Dialect, Select, Table, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Mapper, Session, make_transient_to_detached
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.visitors import iterate

Conversion = Callable[[Any], Any] | None


class DriverResult(NamedTuple):
    rows: Sequence[Sequence[Any]]
    description: Sequence[Sequence[Any]] = ()
    last_id: int | None = None
    changed: int = 0


def execute(connection: Connection, text: str, values: tuple[Any, ...] | dict[str, Any] = ()) -> DriverResult:
    """Run SQL on the driver directly. It raises SQLAlchemy's errors, without the values in them."""
    if connection.dialect.name != "sqlite":
        result = connection.exec_driver_sql(text, values)
        description = result.cursor.description if result.returns_rows else ()
        return DriverResult(result.all() if description else (), description, None, result.rowcount)
    try:
        cursor = cast(sqlite3.Connection, connection.connection.dbapi_connection).execute(text, values)
        return DriverResult(cursor.fetchall(), cursor.description, cursor.lastrowid, cursor.rowcount)
    except sqlite3.Error as error:
        raise DBAPIError.instance(text, None, error, sqlite3.Error, hide_parameters=True) from error


class Prepared:
    def __init__(self, statement: ClauseElement, dialect: Dialect, names: Sequence[str]) -> None:
        self._dialect = dialect
        self._compiled = cast(SQLCompiler, statement.compile(dialect=dialect, column_keys=list(names)))
        binds = self._compiled.bind_names.items()
        writers = ((name, bind.type.dialect_impl(dialect).bind_processor(dialect)) for bind, name in binds)
        self._writers = {name: write for name, write in writers if write and not self._compiled.binds[name].expanding}
        self._readers: list[Conversion] | None = None
        self._columns = statement.selected_columns if isinstance(statement, Select) else ()
        whole = inspect(statement.column_descriptions[0]["expr"]) if isinstance(statement, Select) else None
        self._mapper = whole if isinstance(whole, Mapper) else None
        self.tables = {each.name for each in iterate(statement) if isinstance(each, Table)}

    def run(self, connection: Connection, values: Mapping[str, Any]) -> DriverResult:
        compiled = self._compiled
        if compiled.post_compile_params:  # a list for IN, whose length shapes the text
            expanded = compiled.construct_expanded_state(values)
            text, given, order = expanded.statement, dict(expanded.parameters), expanded.positiontup
        else:
            text, given, order = compiled.string, dict(compiled.construct_params(values) or {}), compiled.positiontup
        given |= {name: write(given[name]) for name, write in self._writers.items()}
        return execute(connection, text, tuple(map(given.get, order or ())) if compiled.positional else given)

    def fetch(self, db: Session, values: Mapping[str, Any]) -> list[Any]:
        """Return results as `Session.exec` would: rows as objects, one column as values, several as tuples."""
        answer = self.run(db.connection(), values)
        if self._readers is None:
            self._readers = [
                column.type.dialect_impl(self._dialect).result_processor(self._dialect, described[1])
                for column, described in zip(self._columns, answer.description, strict=True)
            ]
        rows = [
            tuple(read(cell) if read else cell for read, cell in zip(self._readers, row, strict=True))
            for row in answer.rows
        ]
        if self._mapper:
            names = [column.name for column in self._columns]
            return [_attached(db, self._mapper, dict(zip(names, row, strict=True))) for row in rows]
        return [row[0] for row in rows] if len(self._readers) == 1 else rows


def _attached(db: Session, mapper: Mapper[Any], cells: dict[str, Any]) -> Any:
    """Return the transaction's one object for a row, making it if need be, so that changes to it are saved."""
    key = mapper.identity_key_from_primary_key(tuple(cells[column.name] for column in mapper.primary_key))
    if (row := db.identity_map.get(key)) is None:
        row = mapper.class_manager.new_instance()
        vars(row).update(cells)
        make_transient_to_detached(row)
        db.add(row)
    elif inspect(row).expired:  # by an attempt that failed
        db.refresh(row)
    return row


@lru_cache(256)
def prepared(statement: ClauseElement, dialect: Dialect, names: tuple[str, ...]) -> Prepared:
    """Compile a statement once, by its identity. `names` are the values given, and so the columns a write sets."""
    return Prepared(statement, dialect, names)
