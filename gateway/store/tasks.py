"""Work that one session has handed to another."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Index, String, bindparam, false
from sqlmodel import Field, Text, col, select

from gateway.agent.models.entries import Outcome
from gateway.config import ToolSettings
from gateway.store.database import Db
from gateway.store.tables import WorkRow, json_field, new_id
from gateway.util.clock import now

GENERAL = "general"
"""The type of a task that names none."""


class Delegated(WorkRow):
    """Work delegated to another session. It stores the parent's envelope, which says where the result goes."""

    parent_run_id: str = Field(index=True)
    delivered: bool = False
    """Whether the parent has the result, or is not to get it."""
    created_at: datetime = Field(default_factory=now)
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def seconds(self) -> float:
        return ((self.ended_at or now()) - self.started_at).total_seconds() if self.started_at else 0


class BatchRow(Delegated, table=True):
    __table_args__ = (Index("ix_batch_open", "delivered", "session_key"),)

    id: str = Field(default_factory=new_id, primary_key=True)
    mode: Literal["parallel", "chain"] = Field(sa_type=String)


class TaskRow(Delegated, table=True):
    __table_args__ = (
        Index("ix_task_parent", "session_key", "delivered"),
        Index("ix_task_type", "task_type", "ended_at"),
    )

    number: int | None = Field(default=None, primary_key=True)
    id: str = Field(unique=True)
    """The task's id, which is also that of its first run."""
    run_id: str
    """The run that has it now. A talk between two sessions goes through several."""
    kind: Literal["spawn", "send"] = Field(sa_type=String)
    state: Literal["held", "queued", "running", "ended"] = Field(default="queued", sa_type=String, index=True)
    batch_id: str | None = Field(default=None, index=True)
    child_key: str = Field(index=True)
    child_ceiling: tuple[ToolSettings, ...] = json_field(tuple[ToolSettings, ...])
    agent_id: str
    label: str = Field(sa_type=Text)
    text: str = Field(sa_type=Text)
    task_type: str = Field(default=GENERAL, sa_type=Text)
    child_timeout: float | None = None
    files: tuple[str, ...] = json_field(tuple[str, ...], default=())
    turns: int = 0
    """How many messages it has put into sessions."""
    outcome: Outcome | None = Field(default=None, sa_type=String)
    result: str = Field(default="", sa_type=Text)
    tokens: int = 0
    cost: float | None = 0
    files_written: tuple[str, ...] = json_field(tuple[str, ...], default=())
    """`tokens`, `cost` and `files_written` include those of its descendants."""
    rating: int | None = None
    wake: bool = False
    """Whether its result starts a run of the parent, which has asked for that or has begun to wait for it."""

    @property
    def succeeded(self) -> bool:
        return self.outcome in ("ok", "silent")


_IS_UNDELIVERED = (TaskRow.session_key == bindparam("key"), col(TaskRow.delivered) == false())
_UNDELIVERED = select(TaskRow).where(*_IS_UNDELIVERED).order_by(col(TaskRow.number))
_OPEN_BATCHES = select(BatchRow).where(col(BatchRow.delivered).is_(False)).order_by(col(BatchRow.created_at))
_OPEN_SINCE = _OPEN_BATCHES.where(col(BatchRow.started_at) <= bindparam("since"))


def where(db: Db, *conditions: Any) -> Sequence[TaskRow]:
    return db.exec(select(TaskRow).where(*conditions).order_by(col(TaskRow.number))).all()


def get(db: Db, task_id: str | None) -> TaskRow:
    return db.exec(select(TaskRow).where(TaskRow.id == task_id)).one()


def by_ids(db: Db, ids: Sequence[str]) -> Sequence[TaskRow]:
    return where(db, col(TaskRow.id).in_(ids))


def undelivered(db: Db, parent_key: str) -> Sequence[TaskRow]:
    return db.all(_UNDELIVERED, key=parent_key)


def unfinished(db: Db, *conditions: Any) -> Sequence[TaskRow]:
    return where(db, col(TaskRow.state).in_(("held", "queued", "running")), *conditions)


def of_batch(db: Db, batch_id: str) -> Sequence[TaskRow]:
    return where(db, TaskRow.batch_id == batch_id)


def open_batches(db: Db, *conditions: Any) -> Sequence[BatchRow]:
    return db.exec(_OPEN_BATCHES.where(*conditions)).all()


def batches_open_since(db: Db, since: datetime) -> Sequence[BatchRow]:
    return db.all(_OPEN_SINCE, since=since)


def latest_finished(db: Db, limit: int, *conditions: Any) -> Sequence[TaskRow]:
    """Spawned tasks that ran to an outcome of their own, the newest first."""
    ran = (TaskRow.kind == "spawn", TaskRow.state == "ended", TaskRow.outcome != "cancelled")
    return db.exec(select(TaskRow).where(*ran, *conditions).order_by(col(TaskRow.ended_at).desc()).limit(limit)).all()
