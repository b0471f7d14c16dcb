"""The lease that makes one process the leader. It expires by the server's clock, so a paused process loses it too."""

from datetime import datetime, timedelta

from sqlmodel import Field, func, select

from gateway.store.database import Db
from gateway.store.tables import Row

LEADER = "leader"
_MAX_LEASE = timedelta(seconds=15)
"""No lease is given for longer. If more is left, the clock was set back and its holder has not renewed it since."""


class LeaseRow(Row, table=True):
    __tablename__ = "lease"

    name: str = Field(primary_key=True)
    holder: str
    expires_at: datetime


class NotLeading(Exception):
    """Another process has taken over."""


def _server_time(db: Db) -> datetime:
    moment: datetime = db.exec(select(func.clock_timestamp())).one()
    return moment


def is_free(db: Db) -> bool:
    lease = db.get(LeaseRow, LEADER)
    return lease is None or not timedelta() < lease.expires_at - _server_time(db) <= _MAX_LEASE


def take(db: Db, holder: str, lasting: timedelta) -> bool:
    """Take or renew the lease. False if another process holds it."""
    lease = db.get(LeaseRow, LEADER)
    if lease is not None and lease.holder != holder and not is_free(db):
        return False
    db.merge(LeaseRow(name=LEADER, holder=holder, expires_at=_server_time(db) + lasting))
    return True


def check(db: Db, holder: str) -> None:
    lease = db.get(LeaseRow, LEADER)
    if lease is None or lease.holder != holder:
        raise NotLeading


def give_up(db: Db, holder: str) -> None:
    if (lease := db.get(LeaseRow, LEADER)) and lease.holder == holder:
        db.delete(lease)
