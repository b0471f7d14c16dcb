"""Makes a restored store safe to start. Whatever it still had to do may have been done since the backup."""

from collections import Counter
from datetime import datetime

from sqlmodel import col, delete, select, update

from gateway.sessions.runs.cancelling import Selection, cancel
from gateway.store import jobs, outbox, tasks
from gateway.store.approvals import ApprovalRow
from gateway.store.database import Db
from gateway.store.jobs import FiringRow, JobRow
from gateway.store.tables import (
    ChannelStateRow,
    OutboxRow,
    PairingRow,
)
from gateway.store.tasks import TaskRow

SET_ASIDE = "set aside by a restore, since it may have been sent after the backup"
_DISCORD_EPOCH_MS = 1420070400000


def stop_work(db: Db, at: datetime) -> Counter[str]:
    """Cancel all work, and count it by kind. Nobody is told, since a notice would be an old reply too."""
    cancelled, done = cancel(db, None, Selection()), Counter[str]()
    done["runs in flight, now stopped"] = len(cancelled.runs)
    done["queued messages, now dropped"] = len(cancelled.rows)
    done["tasks, now cancelled"] = len(cancelled.tasks)
    done["requests for approval, now withdrawn"] = len(cancelled.approvals)
    db.exec(update(TaskRow).values(delivered=True))
    for batch in tasks.open_batches(db):
        batch.delivered, batch.ended_at = True, at
    db.exec(update(FiringRow).where(col(FiringRow.outcome).is_(None)).values(outcome="cancelled"))
    db.exec(update(ApprovalRow).where(col(ApprovalRow.state) == "approved").values(used=True))
    done["pairing requests, now dropped"] = db.exec(delete(PairingRow)).rowcount
    db.exec(delete(OutboxRow).where(col(OutboxRow.state) == "draft"))
    for reply in outbox.listing(db, ["pending"]):
        reply.state, reply.error = "failed", SET_ASIDE
        done["unsent replies (see `baton outbox list`)"] += 1
    return done


def skip_due_jobs(db: Db, at: datetime) -> Counter[str]:
    done: Counter[str] = Counter()
    for job in jobs.where(db, col(JobRow.next_due) <= at, ~col(JobRow.paused)):
        if job.schedule.kind == "at":
            job.paused, job.paused_because = True, "it fell due before a restore, and may have run"
            done["one-off jobs that fell due, now paused (see `baton cron list`)"] += 1
        else:
            job.next_due = job.schedule.next_after(at, job.anchor)
            done["repeating jobs, which go on from their next time"] += 1
    return done


def skip_history(db: Db, at: datetime) -> None:
    """Move Slack's and Discord's cursors up, or they would catch up on all that was answered since."""
    slack = f"{at.timestamp():.6f}"
    discord = str((int(at.timestamp() * 1000) - _DISCORD_EPOCH_MS) << 22)
    marks = {"since": slack, "chat": slack, "first_start": discord, "guild": discord, "room": discord}
    rows = db.exec(select(ChannelStateRow)).all()
    known = {row.channel for row in rows if row.key in ("since", "first_start")}
    for row in rows:
        if row.channel in known:
            row.value = marks.get(row.key.partition(":")[0], row.value)
