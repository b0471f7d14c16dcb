"""Making a restored store safe to start. Whatever it still had to do may have been done since the backup."""

from collections import Counter
from datetime import datetime

from sqlmodel import col, delete, select, update

from gateway.agent.ending import Ending
from gateway.sessions import runs
from gateway.store import approvals, inbox, jobs, outbox, tasks
from gateway.store.approvals import ApprovalRow
from gateway.store.database import Db
from gateway.store.jobs import FiringRow, JobRow
from gateway.store.tables import ChannelStateRow, OutboxRow, PairingRow, SessionRow
from gateway.store.tasks import TaskRow

SET_ASIDE = "set aside by a restore, since it may have been sent after the backup"
_DISCORD_EPOCH_MS = 1420070400000


def stop_work(db: Db, at: datetime) -> Counter[str]:
    """Nobody is told, since a notice would be an old reply too. Returns how much of each kind there was."""
    done: Counter[str] = Counter()
    for key in inbox.sessions_with_work(db):
        if run := inbox.live_run(db, key):
            runs.close(db, db.get_one(SessionRow, key), run, Ending("cancelled"))
            done["runs in flight, now stopped"] += 1
        for row in inbox.in_state(db, key, "pending"):
            if row.kind in ("message", "command"):
                row.state = "done"
                done["queued messages, now dropped"] += 1
    for task in tasks.unfinished(db):
        task.state, task.outcome, task.ended_at = "ended", "cancelled", at
        done["tasks, now cancelled"] += 1
    db.exec(update(TaskRow).values(delivered=True))
    for batch in tasks.open_batches(db):
        batch.delivered, batch.ended_at = True, at
    db.exec(update(FiringRow).where(col(FiringRow.outcome).is_(None)).values(outcome="cancelled"))
    for approval in approvals.waiting(db):
        approval.state = "withdrawn"
        approvals.record(db, approval, approval.call, "withdrawn", "a backup was restored")
        done["requests for approval, now withdrawn"] += 1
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
