"""Cancels work for all who do: /stop, the dashboard, the API, the removal of a person or a job, and a restore."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlmodel import col

from gateway.agent.prompt import gateway_note
from gateway.agent.result import RunResult
from gateway.config import Config
from gateway.sessions.runs import outcomes, run_rows
from gateway.sessions.runs.delegation import settle, task_lifecycle
from gateway.store import approvals, inbox, states, tasks
from gateway.store.approvals import ApprovalRow
from gateway.store.database import Db
from gateway.store.envelope import Results
from gateway.store.tables import InboxRow, RunRow, SessionRow, WorkRow
from gateway.store.tasks import TaskRow


@dataclass(frozen=True)
class Selection:
    """Which work to cancel. The default is all of it."""

    matches: Callable[[WorkRow], bool] = lambda _: True
    session_key: str | None = None
    with_results: bool = False
    """Also discard notes, and finished tasks whose results are not delivered yet."""


@dataclass(frozen=True)
class Cancelled:
    tasks: Sequence[TaskRow]
    runs: Sequence[RunRow]
    rows: Sequence[InboxRow]
    """The inbox rows that were waiting, without any that the cancelling itself has added."""
    approvals: Sequence[ApprovalRow]

    def __bool__(self) -> bool:
        return bool(self.tasks or self.runs or self.rows or self.approvals)


def cancel(db: Db, config: Config | None, which: Selection) -> Cancelled:
    """Cancel tasks, then live runs, then waiting inbox rows, then requests for approval.

    Rows come late because ending a task or a run can add some. Without a config, as in a restore, only the states
    change: nobody is told, and nothing else starts or ends as a consequence.
    """
    waiting = _waiting_rows(db, which)
    here = [TaskRow.session_key == which.session_key] if which.session_key else []
    found = tasks.where(db, ~col(TaskRow.delivered), *here) if which.with_results else tasks.unfinished(db, *here)
    to_cancel = list(filter(which.matches, found))
    if config:
        outcomes.cancel_tasks(db, config, to_cancel)
    else:
        for task in to_cancel:
            states.end_task(db, task, "cancelled", task.result)
    runs = []
    for key in _sessions(db, which):
        if (run := inbox.live_run(db, key)) and which.matches(run):
            runs.append(run)
            if config:
                outcomes.cancel_run(db, config, run)
            else:
                run_rows.close(db, db.get_one(SessionRow, key), run, RunResult("cancelled"))
    waiting = [row for row in waiting if row.state == "pending"]
    for row in _waiting_rows(db, which):
        if row.state == "pending":  # or it has gone with an earlier one
            _drop(db, config, row)
    asked = [each for each in approvals.waiting(db) if which.session_key in (None, each.session_key)]
    asked = list(filter(which.matches, asked))
    approvals.withdraw(db, asked, "its work was stopped" if config else "a backup was restored")
    return Cancelled(to_cancel, runs, waiting, asked)


def cancel_one(db: Db, config: Config, run_id: str) -> bool:
    """Cancel one run, started or not, with its descendants. Its parent goes on, and is told the outcome."""

    def is_it(work: WorkRow) -> bool:
        if isinstance(work, RunRow):
            return work.id == run_id
        return isinstance(work, InboxRow) and work.run_id == run_id

    unstarted = tasks.unfinished(db, TaskRow.run_id == run_id, TaskRow.state != "running")
    for task in unstarted:
        task_lifecycle.end(db, config, task, "cancelled", "")
        settle.settle(db, config, task.session_key)
    return bool(unstarted or cancel(db, config, Selection(is_it)))


def tell_parent(db: Db, who: str, stopped: Sequence[TaskRow]) -> None:
    """Leave a note for the agent whose children were cancelled."""
    if stopped:
        note = gateway_note(f"{who} stopped these children: {'; '.join(task.label for task in stopped)}")
        inbox.add_note(db, stopped[0], stopped[0].session_key, f"stopped:{stopped[0].id}", note)


def _sessions(db: Db, which: Selection) -> list[str]:
    return [which.session_key] if which.session_key else inbox.sessions_with_work(db)


def _waiting_rows(db: Db, which: Selection) -> list[InboxRow]:
    kinds = ("message", "command", "note") if which.with_results else ("message", "command")
    rows = (row for key in _sessions(db, which) for row in inbox.in_state(db, key, "pending"))
    return [row for row in rows if row.kind in kinds and which.matches(row)]


def _drop(db: Db, config: Config | None, row: InboxRow) -> None:
    if config and isinstance(row.trigger, Results) and row.call is None:
        row.kind = "note"  # the work is done and paid for, so the agent gets to know of it
    elif config and row.run_id and db.get(RunRow, row.run_id) is None:  # somebody waits for the run that it would start
        run_rows.finish_rows(db, row.session_key, row.run_id)
        outcomes.report(db, config, row, row.run_id, RunResult("cancelled"), ())
    else:
        states.finish(db, row)
