"""Lets a firing wait out an outage: its run is parked in the store, and retries every few seconds."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlmodel import col, func, select

from gateway.agent.result import RunResult
from gateway.config.schedule import parse_duration
from gateway.sessions.runs.jobs import firing
from gateway.store import inbox, jobs, states
from gateway.store.database import Db
from gateway.store.envelope import ChildTask, HookCall, JobFiring
from gateway.store.jobs import FiringRow, JobRow
from gateway.store.tables import CallRow, InboxRow, RunRow, WaitRow
from gateway.util.clock import now

OUTAGE = "outage"
"""The `WaitRow.kind` of a run that waits out an outage."""
MAX_WAIT = timedelta(days=1)
_MIN_WAIT = timedelta(minutes=1)
_SHORT_OUTAGE = timedelta(minutes=10)
_MAX_TRIES_A_SECOND = 5
"""The limit on the retries of all waiting runs together."""
_MAX_PAID_FAILURES = 12
"""How many billed failures a run may have. An answer that breaks off is still paid for."""


def firing_that_may_wait(db: Db, run: RunRow) -> FiringRow | None:
    """The firing that the run, or its parent, works for. None once it has waited long enough."""
    if not run.job_id or not isinstance(run.trigger, JobFiring | HookCall | ChildTask):
        return None
    fired = jobs.firing(db, FiringRow.job_id == run.job_id, FiringRow.trigger_id == run.trigger_id)
    if fired is None or fired.outcome is not None or now() - fired.created_at >= MAX_WAIT:
        return None
    job = db.get(JobRow, run.job_id)
    if job and job.paused and fired.detail:
        return None
    if job is None or firing.is_never_too_late(job):
        return fired
    # It also stands for the times that were skipped because of it.
    latest = jobs.firing(db, FiringRow.job_id == job.id) or fired
    since = latest.created_at if latest.outcome == "skipped" else fired.created_at
    return fired if now() - since < max(parse_duration(job.settings.catch_up), _MIN_WAIT) else None


def tries_once(db: Db, run: RunRow) -> bool:
    """Whether a failed model call is to park the run at once. A job's first try and anybody's last get the retries."""
    fired = firing_that_may_wait(db, run)
    return fired is not None and (bool(fired.detail) or isinstance(run.trigger, HookCall))


def park(db: Db, run: RunRow, result: RunResult) -> bool:
    """Put off a run that has met an outage. False if it is to end instead."""
    fired = firing_that_may_wait(db, run) if result.outage in ("model", "chat") else None
    if fired is None or inbox.person_waits(db, run.session_key):
        return False
    if db.exec(select(func.count()).where(CallRow.run_id == run.id)).one() - run.steps >= _MAX_PAID_FAILURES:
        return False
    if result.outage == "model" and not fired.detail:
        firing.report_delay(db, fired, result)
    others = db.exec(select(func.count()).where(WaitRow.kind == OUTAGE)).one()
    pause = 10 if now() - fired.created_at > _SHORT_OUTAGE else 3 if result.outage == "model" else 0.5
    pause = max(pause, min(result.retry_after or 0, 60), others / _MAX_TRIES_A_SECOND)
    run.seconds, run.resumes = 0, 0  # failed tries use up neither its time nor its restarts
    states.park_run(db, run, now() + timedelta(seconds=pause))
    db.add(WaitRow(run_id=run.id, call_id="", kind=OUTAGE, deadline=run.wake_at))
    return True


def overtaken(db: Db, at: datetime) -> Sequence[RunRow]:
    """The waiting runs that have done nothing yet, and whose job is due again."""
    waiting = select(WaitRow.run_id).where(WaitRow.kind == OUTAGE)
    query = select(RunRow).join(JobRow, col(JobRow.id) == RunRow.job_id).where(col(RunRow.id).in_(waiting))
    is_due = (col(JobRow.next_due) <= at, ~col(JobRow.paused))
    return db.exec(query.where(RunRow.triggered_by(JobFiring), RunRow.steps == 0, *is_due)).all()


def overdue_behind(db: Db, run: RunRow) -> list[InboxRow]:
    """A hook's requests that are queued behind this run and have also waited `MAX_WAIT`."""
    pending = inbox.in_state(db, run.session_key, "pending") if isinstance(run.trigger, HookCall) else ()
    return [row for row in pending if row.kind == "message" and now() - row.created_at >= MAX_WAIT]
