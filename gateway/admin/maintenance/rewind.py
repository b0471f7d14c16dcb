"""Makes a restored store safe to start. Whatever it still had to do may have been done since the backup."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime

from sqlmodel import col, delete, select, update

from gateway.config import platforms
from gateway.sessions.runs.cancelling import Selection, cancel
from gateway.store import jobs, outbox, places, tasks
from gateway.store.approvals import ApprovalRow
from gateway.store.database import Db
from gateway.store.jobs import FiringRow, JobRow
from gateway.store.tables import BotRow, ChannelStateRow, OutboxRow, PairingRow
from gateway.store.tasks import TaskRow

SET_ASIDE = "set aside by a restore, since it may have been sent after the backup"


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
    """Move the channels' cursors up, or they would catch up on all that was answered since."""
    for channel, cursors in cursors_at(db.exec(select(ChannelStateRow)).all(), db.exec(select(BotRow)), at).items():
        places.save_state(db, channel, cursors)


def cursors_at(rows: Sequence[ChannelStateRow], bots: Iterable[BotRow], at: datetime) -> dict[str, dict[str, str]]:
    """Return the cursors for `at`, by channel. Format 0002 records no bots, so each built-in platform is asked."""
    recorded = {bot.channel: [platforms.get(bot.fingerprint.partition(":")[0])] for bot in bots}
    return {
        channel: cursors
        for channel in {row.channel for row in rows}
        for platform in recorded.get(channel) or platforms.built_in()
        if (cursors := platform.cursors_at({row.key: row.value for row in rows if row.channel == channel}, at))
    }
