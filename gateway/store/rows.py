"""Writing one row with a prepared statement, which takes a fraction of the time of the ORM's flush."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Insert, Update, bindparam, insert, update
from sqlalchemy.orm import Session, class_mapper, make_transient, make_transient_to_detached
from sqlalchemy.orm.attributes import get_history, instance_state
from sqlmodel import select
from sqlmodel.sql.expression import SelectOfScalar

from gateway.store.prepared import Answer, prepared


def key_values(key: Iterable[Any]) -> dict[str, Any]:
    return {f"k{n}": part for n, part in enumerate(key)}


def _has_key(table: Any) -> list[ColumnElement[bool]]:
    return [column == bindparam(f"k{n}") for n, column in enumerate(class_mapper(table).primary_key)]


@cache
def by_key(table: Any) -> SelectOfScalar[Any]:
    """It takes `key_values`."""
    return select(table).where(*_has_key(table))


@cache
def _change_of(table: Any) -> Update:
    return update(table).where(*_has_key(table))


@cache
def _addition_to(table: Any) -> tuple[Insert, list[str], str | None]:
    """The statement, the columns that it is given, and the one that the database numbers."""
    numbered = table.__table__.autoincrement_column
    given = [column.name for column in table.__table__.columns if column is not numbered]
    return insert(table), given, None if numbered is None else numbered.name


def _run(connection: Connection, statement: Insert | Update, values: dict[str, Any]) -> Answer:
    return prepared(statement, connection.dialect, tuple(values)).run(connection, values)


def add(connection: Connection, row: Any) -> None:
    statement, given, numbered = _addition_to(row.__class__)
    answer = _run(connection, statement, {name: getattr(row, name) for name in given})
    if numbered:
        setattr(row, numbered, answer.last_id or answer.rows[0][0])


def save_changes(db: Session, row: Any) -> None:
    state = instance_state(row)
    if state.expired_attributes:  # left to the ORM, since even its key may have to be read again
        return
    assigned = sorted(state.manager.keys() - state.unmodified)
    if changes := {name: getattr(row, name) for name in assigned if get_history(row, name).has_changes()}:
        _run(db.connection(), _change_of(row.__class__), changes | key_values(state.identity or ()))
    # Leaving and coming back is the public way to say that a row is as the table has it.
    make_transient(row)
    make_transient_to_detached(row)
    db.add(row)
