"""Statements that are compiled once. For a small query, SQLAlchemy's work on each call is several times SQLite's."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, cast

from sqlalchemy import ClauseElement, Connection, Dialect, Select, Table, UpdateBase, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Mapper, Session
from sqlalchemy.orm.attributes import instance_state
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.visitors import iterate

Convert = Callable[[Any], Any]
_FLOAT8 = 701
"""PostgreSQL's id of that type. Only a column of fractions asks which type the server has sent."""


class DriverResult(NamedTuple):
    rows: Sequence[Sequence[Any]]
    changed: int
    last_id: int | None = None


def execute(connection: Connection, text: str, values: Sequence[Any] | dict[str, Any] = ()) -> DriverResult:
    """Run SQL on the driver directly. It raises SQLAlchemy's errors, without the values in them."""
    if not isinstance(driver := connection.connection.dbapi_connection, sqlite3.Connection):
        return _on_postgres(connection, driver, text, without_nul(values))
    try:
        cursor = driver.execute(text, values)
        return DriverResult(cursor.fetchall(), cursor.rowcount, cursor.lastrowid)
    except sqlite3.Error as error:
        raise DBAPIError.instance(text, None, error, sqlite3.Error, hide_parameters=True) from error


def _on_postgres(connection: Connection, driver: Any, text: str, values: Any) -> DriverResult:
    try:
        if statements := connection.info.get("statements"):
            return DriverResult(*statements.run(text, values))
        cursor = driver.execute(text, values or None, prepare=bool(values))  # a command's, which Ctrl-C can stop
        return DriverResult(() if cursor.rownumber is None else cursor.fetchall(), cursor.rowcount)
    except driver.Error as error:
        if is_lost := driver.closed:
            connection.invalidate(error)
        raise DBAPIError.instance(
            text, None, error, driver.Error, hide_parameters=True, connection_invalidated=is_lost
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


class _Form(NamedTuple):
    """A statement as the driver takes it."""

    text: str
    fixed: Any
    """Its own values, in a list or by name, with room for the given ones."""
    places: Sequence[tuple[int | str, str, Convert | None]]
    """Where each given value goes, its name, and what converts it."""
    items: Mapping[str, Sequence[str]]
    """The names that the items of each list for IN have."""


class Prepared:
    def __init__(self, statement: ClauseElement, dialect: Dialect, names: Sequence[str]) -> None:
        self._statement, self._dialect, self._given = statement, dialect, names
        self._compiled = cast(SQLCompiler, statement.compile(dialect=dialect, column_keys=list(names)))
        self._lists = [bind.key for bind in self._compiled.post_compile_params if bind.key in names]
        self._form = lru_cache(16)(self._form_for)  # since the length of a list shapes the text
        columns = statement.selected_columns if isinstance(statement, Select) else ()
        readers = (column.type.dialect_impl(dialect).result_processor(dialect, _FLOAT8) for column in columns)
        self._readers = [(place, read) for place, read in enumerate(readers) if read]
        whole = inspect(statement.column_descriptions[0]["expr"]) if isinstance(statement, Select) else None
        self._mapper = whole if isinstance(whole, Mapper) else None
        self._names = [column.name for column in columns] if self._mapper else []
        self._key = [self._names.index(column.name) for column in self._mapper.primary_key] if self._mapper else []
        self.tables = {each.name for each in iterate(statement) if isinstance(each, Table)}

    def _form_for(self, *lengths: int) -> _Form:
        compiled, dialect = self._compiled, self._dialect
        lists = {name: [None] * length for name, length in zip(self._lists, lengths, strict=True)}
        state = compiled.construct_expanded_state(dict.fromkeys(self._given) | lists)
        items = {name: state.parameter_expansion.get(name, ()) for name in lists}
        given = {*self._given, *chain(*items.values())}
        writers = {
            name: bind.type.dialect_impl(dialect).bind_processor(dialect) for name, bind in compiled.binds.items()
        }
        own = {
            name: write(value) if value is not None and (write := writers.get(name)) else value
            for name, value in state.parameters.items()
        }
        order: list[tuple[Any, str]]
        if compiled.positional:
            order = list(enumerate(state.positiontup or ()))
            fixed: Any = [own[name] for _, name in order]
        else:
            order, fixed = [(name, name) for name in own], own
        places = [(place, name, writers.get(name)) for place, name in order if name in given]
        return _Form(state.statement, fixed, places, items)

    def run(self, connection: Connection, values: dict[str, Any]) -> DriverResult:
        check_change(connection, self._statement)
        text, fixed, places, items = self._form(*[len(values[name]) for name in self._lists])
        for name, names in items.items():
            values = values | dict(zip(names, values[name], strict=True))
        filled = fixed.copy()
        for place, name, write in places:
            if (value := values[name]) is not None:
                filled[place] = write(value) if write else value
        return execute(connection, text, filled)

    def fetch(self, db: Session, values: dict[str, Any]) -> list[Any]:
        """Return results as `Session.exec` would: rows as objects, one column as values, several as tuples."""
        if not (rows := self.run(db.connection(), values).rows):
            return []
        if self._mapper:
            return [self._attached(db, self._mapper, row) for row in rows]
        rows = list(map(self._read, rows)) if self._readers else rows
        return [row[0] for row in rows] if len(rows[0]) == 1 else list(map(tuple, rows))

    def _read(self, row: Sequence[Any]) -> list[Any]:
        cells = list(row)
        for place, read in self._readers:
            if cells[place] is not None:
                cells[place] = read(cells[place])
        return cells

    def _attached(self, db: Session, mapper: Mapper[Any], cells: Sequence[Any]) -> Any:
        """Return the transaction's one object for a row, making it if need be, so that changes to it are saved."""
        key = mapper.class_, tuple([cells[place] for place in self._key]), None
        if (row := db.identity_map.get(key)) is None:
            row = mapper.class_manager.new_instance()
            vars(row).update(zip(self._names, self._read(cells), strict=True))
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
