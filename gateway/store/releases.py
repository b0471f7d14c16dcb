"""Requests to end a session's commands and pages. They are stored, as `notify` may not reach another process."""

from sqlmodel import Field, select

from gateway.store.database import Db, notify
from gateway.store.tables import Row


class ReleaseRow(Row, table=True):
    __tablename__ = "release_request"

    session_key: str = Field(primary_key=True)


def request(db: Db, session_key: str) -> None:
    db.merge(ReleaseRow(session_key=session_key))


def waiting(db: Db) -> list[ReleaseRow]:
    return list(db.exec(select(ReleaseRow)))


def carry_out(db: Db) -> None:
    for row in waiting(db):
        notify(db, "release", row.session_key)
        db.delete(row)
