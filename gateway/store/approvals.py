"""Tool calls that need the owner's approval, and the audit log of what was allowed and refused."""

import secrets
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

from sqlalchemy import String, bindparam
from sqlmodel import Field, Text, col, select

from channels.types import Address
from gateway.agent.models.entries import ToolCall
from gateway.store import inbox
from gateway.store.database import Db
from gateway.store.places import columns
from gateway.store.tables import Addressed, SessionRow, WorkRow, json_field
from gateway.util.clock import now

LIFETIME = timedelta(hours=1)
_MAX_ARGUMENTS = 2000  # characters of a call's arguments that the audit log keeps
Event = Literal["asked", "approved", "denied", "expired", "withdrawn", "refused"]


class ApprovalRow(WorkRow, table=True):
    """A request to approve a tool call. Its envelope is that of the run which made the call."""

    id: str = Field(default_factory=lambda: secrets.token_hex(4), primary_key=True)
    run_id: str = Field(index=True)
    session_id: str = Field(index=True)
    call: ToolCall = json_field(ToolCall)
    asked_at: Address = json_field(Address)
    state: Event = Field(default="asked", sa_type=String, index=True)
    for_session: bool = False
    used: bool = False
    left_behind: bool = False
    """Its run has been told "pending", and gone on."""
    diff: str | None = Field(default=None, sa_type=Text)
    """For a proposal, the change as the owner was shown it."""
    digest: str | None = None
    """For a proposal, what identifies the file's content before and after."""
    expires_at: datetime = Field(default_factory=lambda: now() + LIFETIME)


class AuditRow(Addressed, table=True):
    id: int | None = Field(default=None, primary_key=True)
    event: Event = Field(sa_type=String)
    tool: str = Field(sa_type=Text)
    arguments: str = Field(sa_type=Text)
    detail: str = Field(sa_type=Text)
    session_key: str
    audience: str
    sender: str
    decided_by: str | None = None
    created_at: datetime = Field(default_factory=now)


def record(db: Db, work: WorkRow, call: ToolCall, event: Event, detail: str, by: str | None = None) -> None:
    who = {"session_key": work.session_key, "audience": work.audience, "sender": work.sender, "decided_by": by}
    what = {"event": event, "tool": call.name[:100], "arguments": call.arguments[:_MAX_ARGUMENTS], "detail": detail}
    db.add(AuditRow.model_validate(columns(work.address) | who | what))


def audit(db: Db, limit: int) -> Sequence[AuditRow]:
    return db.exec(select(AuditRow).order_by(col(AuditRow.id).desc()).limit(limit)).all()


_ALL = select(ApprovalRow).order_by(col(ApprovalRow.expires_at))
_WAITING = _ALL.where(ApprovalRow.state == "asked")
_OVERDUE = _WAITING.where(col(ApprovalRow.expires_at) <= bindparam("now"))


def waiting(db: Db, *conditions: Any) -> Sequence[ApprovalRow]:
    return db.exec(_WAITING.where(*conditions)).all()


def overdue(db: Db) -> Sequence[ApprovalRow]:
    return db.all(_OVERDUE, now=now())


def unused(db: Db, run_id: str, call: ToolCall) -> ApprovalRow | None:
    """The approval of this very call, if it has been given and not yet used."""
    given = _ALL.filter_by(run_id=run_id, state="approved", used=False)
    return next((each for each in db.exec(given).all() if each.call == call), None)


def covers_session(db: Db, session: SessionRow, work: WorkRow, tool: str) -> bool:
    """Whether the tool is approved for the session. That covers its children until /new, or one firing of a job."""
    lineage = inbox.ancestry(db, session.key)
    own = next(place for place, each in enumerate(lineage) if each.kind != "subagent")
    here = col(ApprovalRow.session_id).in_([each.session_id for each in lineage[: own + 1]])
    given = db.exec(_ALL.where(here).filter_by(for_session=True, sender=work.sender)).all()
    same_work = (each for each in given if not (each.job_id or work.job_id) or each.trigger_id == work.trigger_id)
    return any(each.call.name == tool for each in same_work)


def withdraw(db: Db, requests: Iterable[ApprovalRow], why: str) -> None:
    for approval in requests:
        approval.state = "withdrawn"
        record(db, approval, approval.call, "withdrawn", why)
