"""The replies that wait in a chat's outbox, and who asked for each."""

from collections.abc import Iterator

from gateway.store import outbox
from gateway.store.database import Db
from gateway.store.tables import ArrivalRow, OutboxRow, RunRow
from gateway.store.tasks import TaskRow
from gateway.store.tasks import where as tasks_where

_LONG = 2000


def in_chat(db: Db, channel: str, chat: str) -> Iterator[tuple[OutboxRow, str]]:
    """With the sender. What a job or a hook sends is no reply, nor is a request for approval or a short notice."""
    for row in outbox.pending_in_chat(db, channel, chat):
        if not row.dropped and (row.text or row.file_name) and (sender := _asked_by(db, row)):
            yield row, sender


def _asked_by(db: Db, row: OutboxRow) -> str | None:
    kind, _, subject = row.delivery_id.partition(":")
    work: RunRow | TaskRow | None = None
    if row.run_id or kind == "run":
        work = db.get(RunRow, row.run_id or subject)
    elif kind == "result":
        work = next(iter(tasks_where(db, TaskRow.id == subject)), None)
    elif kind == "reply" and len(row.text) > _LONG and (command := db.get(ArrivalRow, subject)):
        return command.sender
    return work.sender if work and work.job_id is None else None
