"""The people and chats that were blocked with /block."""

from collections.abc import Collection, Sequence

from sqlalchemy import bindparam
from sqlmodel import Field, col, select

from gateway.store.database import Db
from gateway.store.tables import Row


class BlockRow(Row, table=True):
    __tablename__ = "access_block"

    subject: str = Field(primary_key=True)
    """An id of any kind that `blockFrom` takes."""
    scope: str = Field(primary_key=True)
    """A channel, or a platform with all its channels."""

    @property
    def label(self) -> str:
        return f"{self.scope}:{self.subject}"


_ALL = select(BlockRow).order_by(col(BlockRow.scope), col(BlockRow.subject))
_OF = select(BlockRow).where(col(BlockRow.subject).in_(bindparam("subjects", expanding=True)))


def rows(db: Db, subjects: Collection[str] | None = None) -> Sequence[BlockRow]:
    return db.all(_ALL) if subjects is None else db.all(_OF, subjects=list(subjects))
