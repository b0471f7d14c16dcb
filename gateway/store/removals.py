"""The record of erasures and revocations, from which `baton restore` applies those that a backup predates."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from sqlalchemy import String
from sqlmodel import Field, col, select

from gateway.store.database import Db
from gateway.store.tables import Row, new_id
from gateway.util.clock import now

Kind = Literal["erase", "unpair", "block", "unblock", "token"]


class RemovalRow(Row, table=True):
    number: int | None = Field(default=None, primary_key=True)
    id: str = Field(default_factory=new_id, unique=True)
    """Identifies the row in another store too, whatever the clock said."""
    kind: Kind = Field(sa_type=String)
    scope: str
    """The channel or platform that was named, or empty."""
    subject: str
    """The id of the person, group or token."""
    created_at: datetime = Field(default_factory=now)


def record(db: Db, kind: Kind, scope: str | None, subject: str) -> None:
    db.add(RemovalRow(kind=kind, scope=scope or "", subject=subject))


def in_order(db: Db) -> Sequence[RemovalRow]:
    return db.exec(select(RemovalRow).order_by(col(RemovalRow.number))).all()
