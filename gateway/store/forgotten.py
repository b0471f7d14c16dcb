"""What /forget was asked to take out."""

import unicodedata
from collections.abc import Sequence
from datetime import datetime

from sqlmodel import Field, Text, col, select

from gateway.store.database import Db
from gateway.store.tables import Row, new_id
from gateway.util.clock import now


class ForgetRow(Row, table=True):
    id: str = Field(default_factory=new_id, primary_key=True)
    audience: str = Field(index=True)
    sender: str
    text: str = Field(sa_type=Text)
    asked_at: datetime = Field(default_factory=now)
    confirmed_at: datetime | None = None


def folded(text: str) -> str:
    """Normalise text for comparing: case, spacing and Unicode composition make no difference."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def confirmed(db: Db, audience: str) -> Sequence[ForgetRow]:
    query = select(ForgetRow).where(ForgetRow.audience == audience)
    return db.exec(query.where(col(ForgetRow.confirmed_at).is_not(None))).all()


def unconfirmed(db: Db, audience: str, sender: str) -> ForgetRow | None:
    query = select(ForgetRow).where(ForgetRow.audience == audience, ForgetRow.sender == sender)
    return db.exec(query.where(col(ForgetRow.confirmed_at).is_(None))).first()
