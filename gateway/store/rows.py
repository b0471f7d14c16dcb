"""Writes one row with a prepared statement, which takes a fraction of the time of the ORM's flush."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Insert, Update, bindparam, insert, update
from sqlalchemy.orm import Session, class_mapper
from sqlalchemy.orm.attributes import flag_modified, instance_state, set_committed_value
from sqlmodel import select
from sqlmodel.sql.expression import SelectOfScalar

from gateway.store.prepared import DriverResult, attach, prepared


def key_values(key: Iterable[Any]) -> dict[str, Any]:
    return {f"k{n}": part for n, part in enumerate(key)}


@cache
def table_of(table: Any) -> str:
    return str(table.__tablename__)


def _has_key(table: Any) -> list[ColumnElement[bool]]:
    return [column == bindparam(f"k{n}") for n, column in enumerate(class_mapper(table).primary_key)]


@cache
def by_key(table: Any) -> SelectOfScalar[Any]:
    """The statement that selects a row by its primary key, given as `key_values`."""
    return select(table).where(*_has_key(table))


@cache
def _update_of(table: Any) -> Update:
    return update(table).where(*_has_key(table))


@cache
def _guarded_update_of(table: Any) -> Update:
    return _update_of(table).where(table.state == bindparam("old_state"))


@cache
def _insert_of(table: Any) -> tuple[Insert, list[str], str | None]:
    """A table's INSERT, the columns that it is given, and the one that the database numbers."""
    numbered = table.__table__.autoincrement_column
    given = [column.name for column in table.__table__.columns if column is not numbered]
    return insert(table), given, None if numbered is None else numbered.name


def _run(connection: Connection, statement: Insert | Update, values: dict[str, Any]) -> DriverResult:
    return prepared(statement, connection.dialect, tuple(values)).run(connection, values)


def add(connection: Connection, row: Any) -> None:
    statement, given, numbered = _insert_of(row.__class__)
    answer = _run(connection, statement, dict(zip(given, map(vars(row).get, given), strict=True)))
    if numbered:
        setattr(row, numbered, answer.last_id or answer.rows[0][0])


def watch(db: Session, row: Any) -> None:
    """Have later changes saved to a row that `add` has written."""
    attach(db, row, instance_state(row).mapper.identity_key_from_instance(row))
    _mark_saved(db, row)


def save_changes(db: Session, row: Any) -> None:
    if instance_state(row).expired_attributes:  # left to the ORM, since even its key may have to be read again
        return
    if changes := _changes(row):
        _run(db.connection(), _update_of(row.__class__), changes | _key_of(row))
    _mark_saved(db, row)


def save_state(db: Session, row: Any, state: str) -> bool:
    """Write a new state together with the row's other changes. False if the table no longer has the old state."""
    if instance_state(row).pending:
        db.flush()
    values = _changes(row) | {"state": state, "old_state": row.state} | _key_of(row)
    if not _run(db.connection(), _guarded_update_of(row.__class__), values).changed:
        return False
    set_committed_value(row, "state", state)
    if db.in_nested_transaction():
        flag_modified(row, "state")  # so that the ORM reads it again if the attempt fails
    else:
        _mark_saved(db, row)
    return True


def _key_of(row: Any) -> dict[str, Any]:
    return key_values(instance_state(row).identity or ())


def _changes(row: Any) -> dict[str, Any]:
    now, before = vars(row), instance_state(row).committed_state
    return {name: now[name] for name in sorted(before) if now[name] != before[name]}


def _mark_saved(db: Session, row: Any) -> None:
    instance_state(row)._commit_all(vars(row), db.identity_map)  # as the ORM's own flush does
