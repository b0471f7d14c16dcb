"""The jobs page: scheduled jobs, and the history of jobs' and hooks' firings."""

from gateway.server.web.dashboard.page_request import PAGE, PageError, PageRequest, Values
from gateway.sessions.runs.jobs import editing
from gateway.store import jobs
from gateway.store.database import Db
from gateway.store.jobs import FiringRow, JobRow
from gateway.util.clock import now

_ACTIONS = ("run", "pause", "resume", "remove")


def page(db: Db, request: PageRequest) -> Values:
    job_id, skip = request.text("id"), request.offset("older")
    listed = jobs.where(db, JobRow.id == job_id) if job_id else jobs.still_to_fire(db)
    firings = jobs.firings(db, skip + PAGE + 1, *([FiringRow.job_id == job_id] if job_id else []))
    history = list(zip(editing.history(db, job_id, skip + PAGE + 1), firings, strict=False))
    return {
        "jobs": request.paged([(job, editing.described(job)) for job in listed[request.offset() :][: PAGE + 1]]),
        "history": request.paged(history[skip:], "older"),
    }


def act(db: Db, request: PageRequest) -> str:
    if (action := request.text("action")) not in _ACTIONS:
        raise PageError(f"action has to be one of {', '.join(_ACTIONS)}.")
    try:
        return editing.act(db, request.config, editing.find(db, request.text("id"), action), action, now())
    except editing.JobError as error:
        raise PageError(str(error), 409) from None
