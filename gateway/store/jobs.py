"""Jobs, and the history of the firings of jobs and hooks."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, Literal

from sqlalchemy import Index, String
from sqlmodel import Field, Text, col, func, select
from sqlmodel.sql.expression import SelectOfScalar

from gateway.config import CronJob, WorkspaceAccess
from gateway.config.schedule import Schedule
from gateway.store.database import Db
from gateway.store.scopes import outbox_of
from gateway.store.tables import Row, WorkRow, json_field
from gateway.util.clock import now


class JobRow(WorkRow, table=True):
    """A scheduled job. Its envelope is its maker's or, if it wasn't made in a chat, that of its destination."""

    __table_args__ = (Index("ix_job_due", "paused", "next_due"), Index("ix_job_audience", "audience"))

    id: str = Field(primary_key=True)
    source: Literal["file", "cli", "chat"] = Field(sa_type=String)
    written: str = Field(sa_type=Text)
    """Its settings as JSON, which tell cheaply whether the file has changed them."""
    schedule: Schedule = json_field(Schedule)
    anchor: datetime
    next_due: datetime | None
    """When it fires next. None once a one-off has fired."""
    workspace_of: str | None = None
    workspace_access: WorkspaceAccess = Field(default="rw", sa_type=String)
    paused: bool = False
    paused_because: str = Field(default="", sa_type=Text)
    """Why it was paused or, if it is not paused, why its firings are held back for now."""
    failures: int = 0
    """How many firings in a row have failed, not counting outages."""
    last_output: str = Field(default="", sa_type=Text)

    @property
    def settings(self) -> CronJob:
        return CronJob.model_validate_json(self.written)


class FiringRow(Row, table=True):
    __table_args__ = (Index("ix_firing_job", "job_id", "number"),)

    number: int | None = Field(default=None, primary_key=True)
    id: str = Field(unique=True)
    """The job and the due time; also the id of its inbox row and of its delivery."""
    job_id: str
    due_at: datetime
    outcome: str | None = None
    """A run's outcome, `gated`, `undeliverable`, `skipped`, `missed` or `stopped`. None while it runs."""
    count: int = 1
    """The firings that a `missed` row stands for."""
    detail: str = Field(default="", sa_type=Text)
    """Why it failed, or what outage it has waited for."""
    run_id: str | None = Field(default=None, index=True, unique=True)
    trigger_id: str | None = None
    created_at: datetime = Field(default_factory=now)


def where(db: Db, *conditions: Any) -> Sequence[JobRow]:
    return db.exec(select(JobRow).where(*conditions).order_by(col(JobRow.anchor), col(JobRow.id))).all()


def still_to_fire(db: Db, *conditions: Any) -> Sequence[JobRow]:
    return where(db, col(JobRow.next_due).is_not(None), *conditions)


def _active(channel: str | None) -> list[Any]:
    return [col(JobRow.paused).is_(False), *([JobRow.channel == channel] if channel else [])]


@cache
def _earliest(channel: str | None) -> SelectOfScalar[datetime | None]:
    later = col(JobRow.next_due).is_not(None)
    return select(col(JobRow.next_due)).where(*_active(channel), later).order_by(col(JobRow.next_due)).limit(1)


def earliest_due(db: Db, channel: str | None = None) -> datetime | None:
    return db.first(_earliest(channel))


def due(db: Db, at: datetime, limit: int, channel: str | None = None) -> Sequence[JobRow]:
    query = select(JobRow).where(*_active(channel), col(JobRow.next_due) <= at)
    return db.exec(query.order_by(col(JobRow.next_due)).limit(limit)).all()


def lock_due(db: Db, at: datetime, limit: int, channel: str | None = None) -> None:
    """In a scoped write, lock the audiences and the chats of the jobs that `due` will give."""
    if db.held:
        query = select(JobRow.audience, JobRow.channel, JobRow.chat).where(*_active(channel))
        places = db.exec(query.where(col(JobRow.next_due) <= at).order_by(col(JobRow.next_due)).limit(limit)).all()
        for audience in sorted({audience for audience, _, _ in places}):
            db.lock("audience", audience)
        for lock in sorted({outbox_of(name, chat) for _, name, chat in places}):
            db.lock(*lock)


def firings(db: Db, limit: int, *conditions: Any) -> Sequence[FiringRow]:
    """List the firings that match, newest first."""
    return db.exec(select(FiringRow).where(*conditions).order_by(col(FiringRow.number).desc()).limit(limit)).all()


def firing(db: Db, *conditions: Any) -> FiringRow | None:
    return next(iter(firings(db, 1, *conditions)), None)


def last_run(db: Db, job_id: str) -> FiringRow | None:
    return firing(db, FiringRow.job_id == job_id, col(FiringRow.trigger_id).is_not(None))


def run_before(db: Db, fired: FiringRow) -> FiringRow | None:
    """The last earlier firing that got past its gate."""
    ran = (col(FiringRow.run_id).is_not(None), FiringRow.outcome != "gated")
    return firing(db, FiringRow.job_id == fired.job_id, col(FiringRow.number) < (fired.number or 0), *ran)


def count_dealt_with(db: Db, job_id: str, first: datetime, last: datetime) -> int:
    """Count a job's due times from `first` to `last` that have a firing of their own."""
    own = (FiringRow.job_id == job_id, func.coalesce(FiringRow.outcome, "") != "missed")
    return db.exec(select(func.count()).where(*own, col(FiringRow.due_at).between(first, last))).one()


def latest_change(db: Db) -> datetime | None:
    """When a job was last made or fired, by the clock as it was then."""
    last = firing(db)
    made = db.exec(select(JobRow.anchor).order_by(col(JobRow.anchor).desc()).limit(1)).first()
    return max(filter(None, [made, last.created_at if last else None]), default=None)


def fired_between(db: Db, job_id: str, since: datetime, until: datetime, limit: int) -> int:
    latest = select(FiringRow.created_at).where(FiringRow.job_id == job_id).order_by(col(FiringRow.number).desc())
    recent = latest.limit(limit).subquery()
    return db.exec(select(func.count()).select_from(recent).where(recent.c.created_at.between(since, until))).one()
