"""The replies that wait in a chat's outbox, and who asked for each."""

from collections.abc import Iterator

from sqlmodel import col, select

from gateway.store import jobs, outbox, tasks
from gateway.store.database import Db
from gateway.store.jobs import FiringRow, JobRow
from gateway.store.tables import ArrivalRow, OutboxRow, RunRow
from gateway.store.tasks import TaskRow

_LONG = 2000


def in_chat(db: Db, channel: str, chat: str) -> Iterator[tuple[OutboxRow, str]]:
    """Yield each waiting reply and who asked for it. A job's or a hook's counts once begun; a notice never does."""
    for row in outbox.pending_in_chat(db, channel, chat):
        if not row.dropped and (row.text or row.file_name) and (sender := _asked_by(db, row)):
            yield row, sender


def _asked_by(db: Db, row: OutboxRow) -> str | None:
    kind, _, subject = row.delivery_id.partition(":")
    work: RunRow | TaskRow | None = None
    if row.run_id or kind == "run":
        work = db.get(RunRow, row.run_id or subject)
    elif kind == "result":
        work = next(iter(tasks.by_ids(db, [subject])), None)
    elif kind == "reply" and len(row.text) > _LONG and (command := db.get(ArrivalRow, subject)):
        return command.sender
    elif row.receipts and (fired := jobs.firing(db, FiringRow.id == row.delivery_id)):
        return job.sender if (job := db.get(JobRow, fired.job_id)) else fired.job_id
    return work.sender if work and (work.job_id is None or _has_begun(db, row)) else None


def _has_begun(db: Db, row: OutboxRow) -> bool:
    """Whether one of its parts, or an earlier file of its run, has arrived."""
    sent = select(OutboxRow.id).where(OutboxRow.run_id == row.run_id, col(OutboxRow.sent_at).is_not(None))
    return bool(row.receipts or (row.run_id and db.exec(sent).first()))
