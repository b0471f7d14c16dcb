"""`baton prune`: deletes what is old. Each step keeps whatever the remaining rows still point to."""

import os
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any

from sqlalchemy.orm import aliased
from sqlmodel import and_, col, func, or_, select

from gateway.admin.maintenance.removal import Removal
from gateway.agent.models.entries import UserMessage
from gateway.backends.media.names import ATTACHMENTS
from gateway.backends.workspace.folders import AUDIENCES, CHAT_FILES, folder_name
from gateway.config import Config
from gateway.sessions.runs.budgets import today
from gateway.store import approvals, inbox, tasks
from gateway.store.approvals import ApprovalRow, AuditRow
from gateway.store.database import Db
from gateway.store.envelope import SessionCommand, UserTurn
from gateway.store.forgotten import ForgetRow
from gateway.store.handoffs import HandoffRow, SideRow
from gateway.store.jobs import FiringRow, JobRow
from gateway.store.pins import PinRow
from gateway.store.tables import (
    ArrivalRow,
    CallRow,
    EntryRow,
    GroupHistoryRow,
    InboxRow,
    OutboxRow,
    PairingRow,
    RunRow,
    SessionRow,
)
from gateway.store.tasks import BatchRow, TaskRow
from gateway.util.clock import now

REDELIVERY = timedelta(days=7)
"""How long a message's id is kept in any case, so that a platform's or a hook's repeat is still known."""


def prune(removal: Removal, config: Config, cutoff: datetime) -> None:
    db = removal.db
    busy = _busy_sessions(db)
    in_use = {*busy, *db.exec(select(SessionRow.key).where(SessionRow.updated_at >= cutoff))}
    ongoing = select(EntryRow.session_id).where(EntryRow.created_at >= cutoff)
    is_idle = (SessionRow.updated_at < cutoff, SessionRow.kind != "world", col(SessionRow.key).not_in(busy))
    idle = set[str]()
    # First, so that a message that arrives meanwhile can't go on with a conversation that is half deleted.
    for session in removal.each(SessionRow, *is_idle, col(SessionRow.session_id).not_in(ongoing)):
        if not inbox.is_busy(removal.db, session.key):
            session.start_afresh()
            idle.add(session.key)
    _prune_entries(removal, cutoff, busy, ongoing)
    _prune_work(removal, config, cutoff, busy)
    _prune_records(removal, config, cutoff, busy)
    unneeded = idle - _needed_sessions(db, idle)
    for session in removal.each(SessionRow, *is_idle) if unneeded else ():
        if session.key in unneeded and not inbox.is_busy(removal.db, session.key):
            removal.db.delete(session)
            removal.counts["sessions"] += 1
    names, at_work = set(map(folder_name, in_use)), set(map(folder_name, busy))
    for folder in (config.state_dir / AUDIENCES).glob("*/*/scratch/*"):
        if folder.name.removesuffix(".shell") not in names and not _changed_since(folder, cutoff):
            removal.paths.append(folder)
        elif folder.name not in at_work and not (attachments := folder / ATTACHMENTS).is_symlink():
            removal.paths += [path for path in attachments.glob("*") if not _changed_since(path, cutoff)]
    of_chat = (config.state_dir / AUDIENCES).glob(f"owner/*/{CHAT_FILES}/*")
    removal.paths += [folder for folder in of_chat if not _changed_since(folder, cutoff)]


def busy_requests(db: Db) -> set[str]:
    """Return the ids of the requests that have unfinished work."""
    return {db.get_one(SessionRow, key).request_id for key in _busy_sessions(db)}


def _busy_sessions(db: Db) -> set[str]:
    """Return the keys of the sessions that have unfinished work, and of their ancestors."""
    open_tasks = tasks.where(db, or_(~col(TaskRow.delivered), TaskRow.state != "ended"))
    keys = {*inbox.sessions_with_work(db), *(task.child_key for task in open_tasks)}
    keys |= {work.session_key for work in (*open_tasks, *tasks.open_batches(db), *approvals.waiting(db))}
    return {session.key for key in keys for session in inbox.ancestry(db, key)}


def _prune_entries(removal: Removal, cutoff: datetime, busy: set[str], ongoing: Any) -> None:
    """Delete old entries. A live conversation loses only those before its latest compaction."""
    other, live = aliased(EntryRow), select(SessionRow.session_id)
    compacted_at = select(func.max(other.id)).where(other.session_id == EntryRow.session_id, other.kind == "compaction")
    later_runs = select(RunRow.id).where(or_(col(RunRow.ended_at).is_(None), col(RunRow.ended_at) >= cutoff))
    # The requests that are left are rebuilt from the header before them.
    headers = select(func.max(other.id)).where(other.kind == "header", other.created_at < cutoff)
    removal.delete_entries(
        EntryRow.created_at < cutoff,
        col(EntryRow.session_key).not_in(busy),
        func.coalesce(EntryRow.run_id, "").not_in(later_runs),
        or_(col(EntryRow.session_id).not_in(live), col(EntryRow.id) < compacted_at.scalar_subquery()),
        col(EntryRow.id).not_in(headers.where(col(other.session_id).in_(ongoing)).group_by(col(other.session_id))),
    )


def _prune_work(removal: Removal, config: Config, cutoff: datetime, busy: set[str]) -> None:
    def is_over(table: Any, time: Any) -> Any:
        return and_(time < cutoff, col(table.session_key).not_in(busy))

    still_holds = and_(ApprovalRow.for_session, col(ApprovalRow.session_id).in_(select(SessionRow.session_id)))
    removal.delete("approvals", ApprovalRow, is_over(ApprovalRow, ApprovalRow.expires_at), ~still_holds)
    removal.delete("batches", BatchRow, is_over(BatchRow, BatchRow.ended_at))
    no_batch = func.coalesce(TaskRow.batch_id, "").not_in(select(BatchRow.id))
    removal.delete("tasks", TaskRow, is_over(TaskRow, TaskRow.ended_at), no_batch)
    # A run and its inbox rows stay with its entries: they are how `erase` knows whose words those are.
    spoken = select(EntryRow.run_id).where(col(EntryRow.run_id).is_not(None), EntryRow.kind != "header")
    pointers = (spoken, *map(select, (TaskRow.parent_run_id, TaskRow.run_id, BatchRow.parent_run_id)))
    removal.delete("runs", RunRow, is_over(RunRow, RunRow.ended_at), *(col(RunRow.id).not_in(ids) for ids in pointers))
    done = (is_over(InboxRow, InboxRow.created_at), func.coalesce(InboxRow.run_id, "").not_in(select(RunRow.id)))
    # A place's last request tells jobs what kind of chat it is, and that the bot follows that thread.
    last = (
        select(func.max(InboxRow.id))
        .where(InboxRow.triggered_by(UserTurn), InboxRow.kind == "message", col(InboxRow.channel).in_(config.channels))
        .group_by(col(InboxRow.channel), col(InboxRow.chat), col(InboxRow.thread))
    )
    removal.delete("inbox messages", InboxRow, *done, col(InboxRow.id).not_in(last))
    for row in removal.each(InboxRow, *done):
        if row.message.content:
            row.message, row.attachments = UserMessage(content=""), ()
            removal.counts["inbox messages"] += 1


def _prune_records(removal: Removal, config: Config, cutoff: datetime, busy: set[str]) -> None:
    day, long_ago = today(config).isoformat(), min(cutoff, now() - REDELIVERY)
    sources = select(InboxRow.source_id)
    at_work = select(RunRow.trigger_id).where(col(RunRow.session_key).in_(busy))
    paid = (CallRow.created_at < cutoff, CallRow.day < day, col(CallRow.trigger_id).not_in(at_work))
    removal.delete("cost records", CallRow, *paid)
    removal.delete_outbox(
        col(OutboxRow.state).in_(("sent", "failed")),
        OutboxRow.created_at < cutoff,
        ~col(OutboxRow.delivery_id).startswith(f"budget:{day}:"),
    )
    removal.delete(
        "job firings",
        FiringRow,
        FiringRow.created_at < long_ago,
        col(FiringRow.outcome).is_not(None),
        col(FiringRow.id).not_in(sources),
        col(FiringRow.id).not_in(select(OutboxRow.delivery_id)),
    )
    # A job from the file would be made again, and fire again.
    spent = (JobRow.source != "file", col(JobRow.next_due).is_(None), JobRow.anchor < cutoff)
    removal.delete("finished one-off jobs", JobRow, *spent, col(JobRow.id).not_in(select(FiringRow.job_id)))
    # A line of group history has no time, so a chat's lines go once nothing has arrived there since the cutoff.
    heard_since = select(ArrivalRow.source_id).where(
        ArrivalRow.channel == GroupHistoryRow.channel,
        ArrivalRow.chat == GroupHistoryRow.chat,
        col(ArrivalRow.thread).is_not_distinct_from(GroupHistoryRow.thread),
        ArrivalRow.sent_at >= cutoff,
    )
    removal.delete("overheard lines", GroupHistoryRow, ~heard_since.exists())
    pairing = and_(ArrivalRow.fate == "held", col(ArrivalRow.channel).in_(select(PairingRow.channel)))
    unused = col(ArrivalRow.source_id).not_in(sources)
    removal.delete("arrivals", ArrivalRow, ArrivalRow.sent_at < long_ago, unused, ~pairing)
    removal.delete("audit records", AuditRow, AuditRow.created_at < cutoff)
    removal.delete("/forget requests", ForgetRow, ForgetRow.asked_at < cutoff, col(ForgetRow.confirmed_at).is_(None))
    commands = removal.db.exec(select(InboxRow).where(InboxRow.triggered_by(SessionCommand), InboxRow.state != "done"))
    wanted = [row.picks_up for row in commands if row.picks_up]
    removal.delete_handoffs(HandoffRow.created_at < cutoff, col(HandoffRow.id).not_in(wanted))


def _needed_sessions(db: Db, idle: set[str]) -> set[str]:
    """Return the keys of the sessions to keep. An idle one stays if it has a chosen model or a row points to it."""
    sessions = inbox.all_sessions(db)
    keys = {each.key for each in sessions if each.key not in idle or (each.model and each.kind != "subagent")}
    keys.update(db.exec(select(TaskRow.child_key)))
    for table in (PinRow, HandoffRow, SideRow, EntryRow, RunRow, TaskRow):
        keys.update(db.exec(select(table.session_key).distinct()))
    lineage = [session for key in keys for session in inbox.ancestry(db, key)]
    return {key for session in lineage for key in (session.key, session.returns_to) if key}


def _changed_since(root: Path, cutoff: datetime) -> bool:
    paths = (Path(folder, name) for folder, _, files in os.walk(root) for name in (".", *files))
    try:
        return any(path.lstat().st_mtime >= cutoff.timestamp() for path in chain([root], paths))
    except FileNotFoundError:
        return True
