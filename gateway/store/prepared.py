"""Statements that are compiled once. For a small query, SQLAlchemy's work on each call is several times SQLite's."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

from sqlalchemy import ClauseElement, Connection, Dialect, Select, Table, UpdateBase, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Mapper, Session
from sqlalchemy.orm.attributes import instance_state
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.visitors import iterate


class DriverResult(NamedTuple):
    rows: Sequence[Sequence[Any]]
    cursor: Any
    last_id: int | None = None
    changed: int = 0


def execute(connection: Connection, text: str, values: tuple[Any, ...] | dict[str, Any] = ()) -> DriverResult:
    """Run SQL on the driver directly. It raises SQLAlchemy's errors, without the values in them."""
    if connection.dialect.name != "sqlite":
        return _on_postgres(connection, text, values)
    try:
        cursor = cast(sqlite3.Connection, connection.connection.dbapi_connection).execute(text, values)
        return DriverResult(cursor.fetchall(), cursor, cursor.lastrowid, cursor.rowcount)
    except sqlite3.Error as error:
        raise DBAPIError.instance(text, None, error, sqlite3.Error, hide_parameters=True) from error


def _on_postgres(connection: Connection, text: str, values: Any) -> DriverResult:
    import psycopg

    driver = cast(psycopg.Connection[Any], connection.connection.dbapi_connection)
    try:
        cursor = driver.execute(text, without_nul(values) or None, prepare=bool(values))
        has_rows = cursor.rownumber is not None
        return DriverResult(cursor.fetchall() if has_rows else (), cursor, None, cursor.rowcount)
    except psycopg.Error as error:
        if is_lost := driver.closed:
            connection.invalidate(error)
        raise DBAPIError.instance(
            text, None, error, psycopg.Error, hide_parameters=True, connection_invalidated=is_lost
        ) from error


def without_nul(values: Any) -> Any:
    """Replace NULs, which PostgreSQL's text can't hold. Messages lose nothing, as their JSON escapes them."""
    if not isinstance(values, dict):
        return values
    return {name: each.replace("\0", "\ufffd") if isinstance(each, str) else each for name, each in values.items()}


def check_change(connection: Connection, statement: object) -> None:
    """Have a scoped transaction check the table that a statement writes."""
    if isinstance(statement, UpdateBase) and (held := connection.info.get("held")):
        held.check_change(statement.table.description)


class Prepared:
    def __init__(self, statement: ClauseElement, dialect: Dialect, names: Sequence[str]) -> None:
        self._dialect, self._statement = dialect, statement
        self._compiled = cast(SQLCompiler, statement.compile(dialect=dialect, column_keys=list(names)))
        binds = self._compiled.bind_names.items()
        writers = ((name, bind.type.dialect_impl(dialect).bind_processor(dialect)) for bind, name in binds)
        self._writers = {name: write for name, write in writers if write and not self._compiled.binds[name].expanding}
        self._readers: dict[int, Callable[[Any], Any]] | None = None
        self._columns = statement.selected_columns if isinstance(statement, Select) else ()
        whole = inspect(statement.column_descriptions[0]["expr"]) if isinstance(statement, Select) else None
        self._mapper = whole if isinstance(whole, Mapper) else None
        self._names = [column.name for column in self._columns] if self._mapper else []
        self.tables = {each.name for each in iterate(statement) if isinstance(each, Table)}

    def run(self, connection: Connection, values: Mapping[str, Any]) -> DriverResult:
        check_change(connection, self._statement)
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
        if not answer.rows:
            return []
        if self._readers is None:
            types = (column.type.dialect_impl(self._dialect) for column in self._columns)
            described = zip(types, answer.cursor.description, strict=True)
            readers = (kind.result_processor(self._dialect, description[1]) for kind, description in described)
            self._readers = {place: read for place, read in enumerate(readers) if read}
        rows = list(map(list, answer.rows))
        for row in rows:
            for place, read in self._readers.items():
                row[place] = read(row[place])
        if self._mapper:
            return [_attached(db, self._mapper, dict(zip(self._names, row, strict=True))) for row in rows]
        return [row[0] for row in rows] if len(rows[0]) == 1 else list(map(tuple, rows))


def _attached(db: Session, mapper: Mapper[Any], cells: dict[str, Any]) -> Any:
    """Return the transaction's one object for a row, making it if need be, so that changes to it are saved."""
    key = mapper.identity_key_from_primary_key(tuple(cells[column.name] for column in mapper.primary_key))
    if (row := db.identity_map.get(key)) is None:
        row = mapper.class_manager.new_instance()
        vars(row).update(cells)
        attach(db, row, key)
    elif instance_state(row).expired:  # by an attempt that failed
        db.refresh(row)
    return row


def attach(db: Session, row: Any, key: Any) -> None:
    """Have the ORM watch a row that is as the table has it. Its own queries do this, at a fraction of `add`'s cost."""
    state = instance_state(row)
    state.key, state.session_id = key, db.hash_key
    db.identity_map.add(state)
    db.dispatch.loaded_as_persistent(db, state)


@lru_cache(256)
def prepared(statement: ClauseElement, dialect: Dialect, names: tuple[str, ...]) -> Prepared:
    """Compile a statement once, by its identity. `names` are the values given, and so the columns a write sets."""
    return Prepared(statement, dialect, names)
