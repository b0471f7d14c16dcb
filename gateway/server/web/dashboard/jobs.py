"""Jobs, and the history of their firings and of hooks'."""

from gateway.server.web.dashboard.page_request import PAGE, PageRequest, Problem, Values
from gateway.sessions.runs.jobs import editing
from gateway.store import jobs
from gateway.store.database import Db
from gateway.store.jobs import FiringRow, JobRow
from gateway.util.clock import now

_ACTIONS = ("run", "pause", "resume", "remove")


def page(db: Db, visit: PageRequest) -> Values:
    job_id, skip = visit.text("id"), visit.offset("older")
    listed = jobs.where(db, JobRow.id == job_id) if job_id else jobs.still_to_fire(db)
    firings = jobs.firings(db, skip + PAGE + 1, *([FiringRow.job_id == job_id] if job_id else []))
    history = list(zip(editing.history(db, job_id, skip + PAGE + 1), firings, strict=False))
    return {
        "jobs": visit.paged([(job, editing.described(job)) for job in listed[visit.offset() :][: PAGE + 1]]),
        "history": visit.paged(history[skip:], "older"),
    }


def act(db: Db, visit: PageRequest) -> str:
    if (action := visit.text("action")) not in _ACTIONS:
        raise Problem(f"action has to be one of {', '.join(_ACTIONS)}.")
    try:
        return editing.act(db, visit.config, editing.find(db, visit.text("id"), action), action, now())
    except editing.JobError as error:
        raise Problem(str(error), 409) from None
