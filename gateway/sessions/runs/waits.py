"""Parks and resumes runs that wait. A parked run holds no slot, and its time limit is paused."""

from dataclasses import replace
from datetime import timedelta

from sqlmodel import select

from gateway.agent.models.entries import ToolCall, ToolResult
from gateway.agent.result import result_of
from gateway.agent.tool import Wait, as_json
from gateway.config import Config
from gateway.sessions.delivery import messages
from gateway.sessions.runs import outcomes, run_rows
from gateway.sessions.runs.approvals import NOT_RUN
from gateway.sessions.runs.delegation import reports, settle
from gateway.sessions.runs.jobs.waiting import OUTAGE
from gateway.store import approvals, inbox, outbox, states, tasks, transcript
from gateway.store.approvals import ApprovalRow
from gateway.store.database import Db
from gateway.store.tables import CHAT_KINDS, RunRow, SessionRow, WaitRow
from gateway.util.clock import now

MAX_WAIT = timedelta(days=1)
_APPROVAL_PENDING = as_json({"status": "pending", "note": "It is made once the owner approves. Do not call it again."})


def begin(db: Db, run: RunRow, call: ToolCall, wait: Wait) -> None:
    deadline = now() + timedelta(seconds=min(wait.seconds, MAX_WAIT.total_seconds()))
    db.add(WaitRow(run_id=run.id, call_id=call.id, tool=call.name, kind=wait.kind, ids=wait.ids, deadline=deadline))


def review(db: Db, config: Config, session: SessionRow, run: RunRow) -> None:
    """Answer the waits that are over. The run is then running, parked or ended."""
    pending = inbox.in_state(db, session.key, "pending")
    person_waits = inbox.person_waits(db, session.key)
    for wait in inbox.waits_of(db, run):
        if wait.kind == "children":
            if run_rows.joining(db, run):
                db.delete(wait)
            elif person_waits or not settle.awaited_by(db, run):
                last = result_of(run_rows.replies(transcript.of_run(db, run.id))[-1])
                return outcomes.end(db, config, session, run, replace(last, reply=None))
        elif wait.kind == OUTAGE:
            if person_waits or (wait.deadline or now()) <= now():
                db.delete(wait)
        elif wait.kind == "approval":
            _review_approval(db, session, run, wait, person_waits)
        elif answer := _answer(db, wait, person_waits or any(row.run_id == run.id for row in pending)):
            run_rows.append(db, session, run, ToolResult(call_id=wait.call_id, name=wait.tool, content=answer))
            db.delete(wait)
    if left := inbox.waits_of(db, run):
        states.park_run(db, run, min((wait.deadline for wait in left if wait.deadline), default=None))
    elif run.state == "parked":
        states.resume_run(db, run)


def follow_clock_back(db: Db, by: timedelta) -> None:
    """Move parked runs' deadlines back with the clock, so that none waits longer than it asked to.

    `by` is what this process has seen. What happened while it was off shows in a session's last change.
    """
    at = now()
    for run in db.exec(select(RunRow).where(RunRow.state == "parked")).all():
        session = db.get_one(SessionRow, run.session_key)
        shift, session.updated_at = max(by, session.updated_at - at), min(session.updated_at, at)
        for wait in inbox.waits_of(db, run):
            wait.deadline = at if wait.kind == OUTAGE else wait.deadline and wait.deadline - shift
        inbox.wake(db, run)
    for approval in approvals.waiting(db):
        approval.expires_at = min(approval.expires_at, at + approvals.LIFETIME)


def _review_approval(db: Db, session: SessionRow, run: RunRow, wait: WaitRow, person_waits: bool) -> None:
    """End a wait for approval if it is over. An approved call is left unanswered, for the agent loop to make."""
    approval = db.get_one(ApprovalRow, wait.ids[0])
    if approval.state == "asked" and not person_waits:
        return
    db.delete(wait)
    if approval.state != "approved":
        approval.left_behind = approval.state == "asked"
        content = _APPROVAL_PENDING if approval.left_behind else NOT_RUN[approval.state]
        result = ToolResult(call_id=wait.call_id, name=wait.tool, content=content, is_error=not approval.left_behind)
        run_rows.append(db, session, run, result)


def _answer(db: Db, wait: WaitRow, has_message: bool) -> str | None:
    is_late = wait.deadline is not None and wait.deadline <= now()
    if wait.kind == messages.WAIT_KIND:
        return messages.outcome(db, wait.ids, is_due=has_message or is_late)
    awaited = tasks.by_ids(db, wait.ids)
    if not awaited:  # `baton erase` has deleted them
        return as_json({"status": "cancelled"})
    if all(task.state == "ended" for task in awaited):
        status = "ok"
    elif has_message:
        status = "pending"
    elif is_late:
        status = "timeout"
    else:
        return None
    if wait.kind == "reply":
        task, target = awaited[0], db.get(SessionRow, awaited[0].child_key)
        is_chat = target is not None and target.kind in CHAT_KINDS
        answer = reports.reply(task, status, outbox.has_posted_to(db, task.run_id, task.child_key) if is_chat else None)
    else:
        answer = reports.results(awaited, status)
    settle.mark_collected(db, awaited)
    return answer
