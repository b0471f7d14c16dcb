"""The lease that makes one process the leader. It expires by the server's clock, so a paused process loses it too."""

from datetime import datetime, timedelta

from sqlalchemy import Connection, inspect
from sqlmodel import Field, func, select, update

from gateway.store.database import Db
from gateway.store.tables import Row

LEADER = "leader"
MAX_LEASE = timedelta(seconds=15)
"""No lease is given for longer. If more is left, the clock was set back and its holder has not renewed it since."""


class LeaseRow(Row, table=True):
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
    return lease is None or not timedelta() < lease.expires_at - _server_time(db) <= MAX_LEASE


def is_running(connection: Connection) -> bool:
    """Whether Baton runs on any machine: a gateway holds the lease, or a worker sends heartbeats."""
    tables = inspect(connection).get_table_names()
    with Db(connection) as db:
        if "lease" in tables and not is_free(db):
            return True
    alive = "SELECT 1 FROM procrastinate_workers WHERE last_heartbeat > clock_timestamp() - interval '10 s'"
    return "procrastinate_workers" in tables and connection.exec_driver_sql(alive).first() is not None


def leader(db: Db) -> str | None:
    return None if is_free(db) else db.get_one(LeaseRow, LEADER).holder


def take(db: Db, holder: str, lasting: timedelta, dead: str | None = None) -> bool:
    """Take the lease. False if a process holds it, other than this one or the `dead` one."""
    if leader(db) not in (None, holder, dead):
        return False
    db.merge(LeaseRow(name=LEADER, holder=holder, expires_at=_server_time(db) + lasting))
    return True


def renew(db: Db, holder: str, lasting: timedelta) -> bool:
    """Extend the leader's lease. False if another process has taken over."""
    own = update(LeaseRow).filter_by(name=LEADER, holder=holder)
    return bool(db.exec(own.values(expires_at=func.clock_timestamp() + lasting)).rowcount)


def check(db: Db, holder: str) -> None:
    lease = db.get(LeaseRow, LEADER)
    if lease is None or lease.holder != holder:
        raise NotLeading


def give_up(db: Db, holder: str) -> None:
    if (lease := db.get(LeaseRow, LEADER)) and lease.holder == holder:
        db.delete(lease)
