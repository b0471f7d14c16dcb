"""Handoff documents, and the side sessions that have picked them up."""

from datetime import datetime

from sqlmodel import Field, Text, col, delete, select

from channels.types import Address
from gateway.config import TERMINAL
from gateway.store.database import Db
from gateway.store.tables import Row, WorkRow, json_field
from gateway.util.clock import now


class HandoffRow(Row, table=True):
    id: str = Field(primary_key=True)
    session_key: str
    audience: str
    person: str = Field(index=True)
    text: str = Field(sa_type=Text)
    path: str = Field(sa_type=Text)
    """The document's path on the host or, with `in_workspace`, as the session's tools take it."""
    in_workspace: bool = False
    files: dict[str, str] = json_field(dict[str, str], default_factory=dict)
    """Copies of the files that it refers to and that another computer could not reach, by name."""
    created_at: datetime = Field(default_factory=now)


class SideRow(Row, table=True):
    """Sends one person's messages at one address to a side session."""

    place: str = Field(primary_key=True)
    session_key: str = Field(index=True)


def person_of(work: WorkRow) -> str:
    """The name under which a sender's handoffs are kept. The owner has one name on every platform."""
    return "owner" if work.role == "owner" else work.sender


def latest_of(db: Db, person: str) -> HandoffRow | None:
    query = select(HandoffRow).where(HandoffRow.person == person)
    return db.exec(query.order_by(col(HandoffRow.created_at).desc()).limit(1)).first()


def _place(address: Address, sender: str) -> str:
    chat = "" if address.channel == TERMINAL else address.chat  # each terminal that opens has a new one
    return repr((address.channel, chat, address.thread, sender))


def side_at(db: Db, address: Address, sender: str) -> str | None:
    row = db.get(SideRow, _place(address, sender))
    return row.session_key if row else None


def enter_side(db: Db, address: Address, sender: str, session_key: str) -> None:
    db.merge(SideRow(place=_place(address, sender), session_key=session_key))


def leave_side(db: Db, session_key: str) -> None:
    db.exec(delete(SideRow).where(col(SideRow.session_key) == session_key))
