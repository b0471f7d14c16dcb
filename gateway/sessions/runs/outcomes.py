"""Ends runs and tasks. The last entry, the inbox rows and all messages about the ending are one transaction."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from gateway.agent.prompt import gateway_note
from gateway.agent.result import RunResult
from gateway.config import Config
from gateway.sessions.runs import answers, run_rows, tracing, worlds
from gateway.sessions.runs.delegation import reports, settle, task_lifecycle
from gateway.sessions.runs.jobs import firing, waiting
from gateway.store import approvals, inbox, jobs, outbox, states, tasks
from gateway.store.approvals import ApprovalRow
from gateway.store.database import Db, notify
from gateway.store.envelope import ChildTask, Fold, HookCall, JobFiring, PeerMessage
from gateway.store.jobs import FiringRow
from gateway.store.tables import InboxRow, RunRow, SessionRow, WaitRow, WorkRow
from gateway.store.tasks import BatchRow, TaskRow

log = logging.getLogger(__name__)


def finish(db: Db, config: Config, session: SessionRow, run: RunRow, result: RunResult) -> None:
    """End the run, unless its result is awaited and its children's results are still to come.

    A job's or a hook's run that has met an outage is parked instead.
    """
    if waiting.park(db, run, result):
        return
    if result.reply and not run.answers_chat and (settle.awaited_by(db, run) or run_rows.joining(db, run)):
        run_rows.append(db, session, run, result.reply)
        db.add(WaitRow(run_id=run.id, call_id="", kind="children"))
        settle.settle(db, config, session.key)
    else:
        end(db, config, session, run, result)


def end(db: Db, config: Config, session: SessionRow, run: RunRow, result: RunResult) -> None:
    if session.kind == "subagent":
        result = answers.as_declared(db, run, result)
    rows = run_rows.close(db, session, run, result)
    tracing.run_ended(db, session, run, rows)
    result = answers.completed(db, run, result)
    if not result.succeeded:
        asked = approvals.waiting(db, ApprovalRow.run_id == run.id)
        unwanted = [each for each in asked if result.outcome == "cancelled" or not each.left_behind]
        approvals.withdraw(db, unwanted, "its work was stopped")
    if result.outcome in ("error", "limit", "timeout"):
        result = replace(result, text="\n\n".join([result.text, *map(reports.announcement, _results_at_risk(db, run))]))
    # A group's session is shared, and a guest ends only what they started.
    if result.outcome in ("cancelled", "timeout") and (session.kind != "group" or run.by_admin):
        notify(db, "release", session.key)
    if result.outcome == "cancelled" and run.answers_chat:
        for task in (task for task in settle.awaited_by(db, run) if task.succeeded):
            note = gateway_note(f"The chat was not told. {reports.for_model(task)}")
            inbox.add_note(db, task, session.key, f"result:{task.id}", note)
    if result.outcome == "cancelled" or not (run.answers_chat or result.succeeded):
        cancel_tasks(db, config, [t for t in tasks.undelivered(db, session.key) if t.parent_run_id == run.id])
    elif not run.answers_chat:
        cancel_tasks(db, config, tasks.unfinished(db, TaskRow.parent_run_id == run.id, TaskRow.state == "held"))
    report(db, config, run, run.id, result, rows)
    for row in waiting.overdue_behind(db, run) if result.outage == "model" else ():
        states.finish(db, row)
        report(db, config, row, row.run_id or "", RunResult("error", result.text, outage="model"), [row])
    settle.settle(db, config, session.key)
    ids = {"run_id": run.id, "session_key": session.key, "session_id": run.session_id}
    log.info("%s: run %s ended %s", session.key, run.id, result.outcome, extra=ids)


def _results_at_risk(db: Db, run: RunRow) -> list[TaskRow]:
    """The children's results that would be lost if this run fails. A chat gets its undelivered ones anyway."""
    ended = tasks.where(db, TaskRow.parent_run_id == run.id, TaskRow.state == "ended", TaskRow.outcome != "cancelled")
    return [task for task in ended if task.delivered or not run.answers_chat]


def report(db: Db, config: Config, work: WorkRow, run_id: str, result: RunResult, rows: Sequence[InboxRow]) -> None:
    """Send a result to where its trigger expects it."""
    match work.trigger:
        case ChildTask(task_id) | PeerMessage(task_id):
            task_lifecycle.answered(db, config, task := tasks.get(db, task_id), result)
            if task.kind == "send":
                settle.replace_result(db, task)
            settle.settle(db, config, task.session_key)
        case JobFiring() | HookCall() if fired := jobs.firing(db, FiringRow.run_id == run_id):
            firing.conclude(db, config, work, fired, result, rows)
        case Fold():
            worlds.folded(db, config, work, result)
        case _:
            extras = [row.footer if result.succeeded else row.fallback for row in rows] if result.text else []
            text = answers.paragraphs(result.text, *extras)
            outbox.post(db, outbox.reply_id(run_id), work.address, text, answers=work)


def cancel_run(db: Db, config: Config, run: RunRow) -> None:
    """End a run from outside. The epoch is raised, so that nothing its worker still does is written."""
    session = db.get_one(SessionRow, run.session_key)
    session.epoch += 1
    end(db, config, session, run, RunResult("cancelled"))
    notify(db, "interrupt", run.id)
    notify(db, "session", session.key)


def cancel_tasks(db: Db, config: Config, to_cancel: Sequence[TaskRow]) -> None:
    """End tasks and all their descendants. Their parent is not told: it has asked for this, or is ended too."""
    for task in to_cancel:
        task.delivered = True
        if task.state in ("held", "queued"):  # first, or ending one would start the next
            task_lifecycle.end(db, config, task, "cancelled", "")
    touched = (db.get_one(BatchRow, batch_id) for batch_id in {task.batch_id for task in to_cancel if task.batch_id})
    closing = [batch for batch in touched if all(task.delivered for task in tasks.of_batch(db, batch.id))]
    for batch in closing:
        batch.delivered = True
    for task in to_cancel:
        if task.state == "running" and (run := db.get(RunRow, task.run_id)):
            cancel_run(db, config, run)
        elif task.state == "running":
            run_rows.finish_rows(db, task_lifecycle.holder(task), task.run_id)
            task_lifecycle.end(db, config, task, "cancelled", "")
    for batch in closing:
        settle.close_batch(db, batch)
    for key in {task.session_key for task in to_cancel}:
        settle.settle(db, config, key)
