"""The states of inbox rows, runs and tasks, and every move between them.

    inbox   pending → claimed → taken → done; a row may skip forward
    run     running ⇄ parked; either → ended
    task    held → queued → running → ended; held or queued → ended; ended → running, for a talk's next turn

A move is one UPDATE whose WHERE names the old state. Assigning `state` anywhere else raises `IllegalMove`.
"""

from datetime import datetime

from sqlalchemy import event

from gateway.agent.models.entries import Outcome
from gateway.store import rows
from gateway.store.database import Db
from gateway.store.tables import InboxRow, RunRow
from gateway.store.tasks import TaskRow
from gateway.util.clock import now


class IllegalMove(RuntimeError):
    """A row is not in a state that the move starts from."""


def claim(db: Db, row: InboxRow, run: RunRow) -> None:
    row.run_id = run.id
    _move(db, row, ("pending",), "claimed")


def take(db: Db, row: InboxRow, run: RunRow) -> None:
    row.run_id = run.id
    _move(db, row, ("pending", "claimed"), "taken")


def finish(db: Db, row: InboxRow) -> None:
    _move(db, row, ("pending", "claimed", "taken"), "done")


def park_run(db: Db, run: RunRow, wake_at: datetime | None) -> None:
    run.wake_at = wake_at
    _move(db, run, ("running", "parked"), "parked")


def resume_run(db: Db, run: RunRow) -> None:
    run.wake_at = None
    _move(db, run, ("parked",), "running")


def end_run(db: Db, run: RunRow, outcome: Outcome) -> None:
    run.outcome, run.ended_at = outcome, now()
    _move(db, run, ("running", "parked"), "ended")


def queue_task(db: Db, task: TaskRow, parent: RunRow) -> None:
    task.parent_run_id = parent.id
    _move(db, task, ("held",), "queued")


def start_task(db: Db, task: TaskRow) -> None:
    task.outcome, task.started_at, task.ended_at = None, task.started_at or now(), None
    _move(db, task, ("queued", "running", "ended"), "running")


def end_task(db: Db, task: TaskRow, outcome: Outcome, result: str) -> None:
    task.outcome, task.result, task.ended_at = outcome, result, now()
    _move(db, task, ("held", "queued", "running"), "ended")


def _move(db: Db, row: InboxRow | RunRow | TaskRow, sources: tuple[str, ...], target: str) -> None:
    if row.state not in sources or not rows.save_state(db, row, target):
        raise IllegalMove(f"{row.__tablename__} {row.id} can't go from {row.state} to {target}")


@event.listens_for(InboxRow.state, "set")
@event.listens_for(RunRow.state, "set")
@event.listens_for(TaskRow.state, "set")
def _refuse_assignment(*_: object) -> None:
    raise IllegalMove(f"only {__name__} changes this state")
