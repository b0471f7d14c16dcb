"""Parked runs. One holds no slot, and its clock stands still."""

from dataclasses import replace
from datetime import timedelta

from gateway.agent.ending import ending_with
from gateway.agent.entries import ToolCall, ToolResult
from gateway.clock import now
from gateway.config import Config
from gateway.sessions import outcomes, runs
from gateway.sessions.delegation import reports, settle
from gateway.store import inbox, tasks, transcript
from gateway.store.database import Db
from gateway.store.tables import RunRow, SessionRow, WaitRow
from gateway.tools.tool import Wait

LONGEST_WAIT = timedelta(days=1)


def begin(db: Db, run: RunRow, call: ToolCall, wait: Wait) -> None:
    deadline = now() + timedelta(seconds=min(wait.seconds, LONGEST_WAIT.total_seconds()))
    db.add(WaitRow(run_id=run.id, call_id=call.id, tool=call.name, kind=wait.kind, ids=wait.ids, deadline=deadline))


def review(db: Db, config: Config, session: SessionRow, run: RunRow) -> None:
    """Answer the waits that are over. The run is then running, parked or ended."""
    pending = inbox.in_state(db, session.key, "pending")
    person_waits = any(row.kind != "note" and row.from_person for row in pending)
    for wait in inbox.waits_of(db, run):
        if wait.kind == "children":
            if runs.joining(db, run):
                db.delete(wait)
            elif person_waits or not settle.awaited_by(db, run):
                last = ending_with(runs.replies(transcript.of_run(db, run.id))[-1])
                return outcomes.end(db, config, session, run, replace(last, reply=None))
        elif answer := _answer(db, wait, person_waits):
            runs.append(db, session, run, ToolResult(call_id=wait.call_id, name=wait.tool, content=answer))
            db.delete(wait)
    left = inbox.waits_of(db, run)
    run.state = "parked" if left else "running"
    run.wake_at = min((wait.deadline for wait in left if wait.deadline), default=None)


def _answer(db: Db, wait: WaitRow, person_waits: bool) -> str | None:
    awaited = tasks.by_ids(db, wait.ids)
    if all(task.state == "ended" for task in awaited):
        status = "ok"
    elif person_waits:
        status = "pending"
    elif wait.deadline and wait.deadline <= now():
        status = "timeout"
    else:
        return None
    answer = reports.reply(awaited[0], status) if wait.kind == "reply" else reports.results(awaited, status)
    settle.hand_over(db, awaited)
    return answer
