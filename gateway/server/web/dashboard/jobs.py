"""The jobs page: scheduled jobs, the history of jobs' and hooks' firings, and the actions on a job."""

from datetime import datetime

from gateway.config import TERMINAL
from gateway.server.web.dashboard.page_request import PAGE, PageError, PageRequest, Values
from gateway.sessions.runs.jobs import editing
from gateway.store import jobs
from gateway.store.database import Db
from gateway.store.jobs import FiringRow, JobRow
from gateway.util.clock import now

_TIMINGS = ("every", "schedule", "at")
_WORDINGS = ("message", "text")


def page(db: Db, request: PageRequest) -> Values:
    job_id, skip = request.text("id"), request.offset("older")
    listed = jobs.where(db, JobRow.id == job_id) if job_id else jobs.still_to_fire(db)
    firings = jobs.firings(db, skip + PAGE + 1, *([FiringRow.job_id == job_id] if job_id else []))
    history = list(zip(editing.history(db, job_id, skip + PAGE + 1), firings, strict=False))
    shown = listed[request.offset() :][: PAGE + 1]
    return {
        "jobs": request.paged([(job, editing.described(job), _last_run(db, job)) for job in shown]),
        "history": request.paged(history[skip:], "older"),
        "form": _form_of(listed[0]) if job_id and listed and listed[0].source != "file" else None,
        "channels": [*request.config.channels, TERMINAL],
    }


def _last_run(db: Db, job: JobRow) -> str:
    """The number of the job's last firing. "Run now" sends it, so that a repeat of that request is known."""
    return str(last.number) if (last := jobs.last_run(db, job.id)) else "0"


def _form_of(job: JobRow) -> dict[str, str]:
    """Return the job's settings as its form has them."""
    settings = job.settings
    timing, wording = (next(name for name in names if getattr(settings, name)) for names in (_TIMINGS, _WORDINGS))
    when = getattr(settings, timing)
    if timing == "at":  # a delay would be counted again
        when = datetime.fromisoformat(job.schedule.value).replace(tzinfo=None).isoformat(" ")
    words = getattr(settings, wording)
    return {"timing": timing, "when": when, "timezone": job.schedule.zone, "wording": wording, "words": words}


def _fields(request: PageRequest) -> dict[str, str]:
    if not (request.text("when") and request.text("words")):
        raise PageError("Say when the job fires, and what it does.")
    return {
        request.choice("timing", _TIMINGS): request.text("when"),
        request.choice("wording", _WORDINGS): request.text("words").replace("\r\n", "\n"),
        "timezone": request.text("timezone"),
    }


def act(db: Db, request: PageRequest) -> str:
    action = request.choice("action", ("run", "pause", "resume", "remove", "add", "update"))
    try:
        if action == "add":
            return _add(db, request)
        job = editing.find(db, request.text("id"), action)
        if action == "update":
            return _update(db, request, job)
        if action == "run" and request.text("after") not in ("", _last_run(db, job)):
            raise PageError(f"{job.id} has just been started.", 409)
        outcome = editing.act(db, request.config, job, action, now())
        return f"Resumed {job.id}." if action == "resume" else outcome  # its row has the next time, in the page's zone
    except editing.JobError as error:
        raise PageError(str(error), 409) from None


def _add(db: Db, request: PageRequest) -> str:
    place = {name: request.text(name) or None for name in ("channel", "chat", "thread")}
    fields = {"id": request.text("id"), "agent_id": request.text("agent"), "session": request.text("session")}
    settings = editing.checked_for_owner(request.config, fields | _fields(request), **place)
    # A name that was once in use gets a new suffix each time, so the id does not tell a repeat.
    if same := [job for job in jobs.still_to_fire(db, JobRow.source == "cli") if job.settings == settings]:
        raise PageError(f"There is a job {same[0].id} already.", 409)
    return f"Added {editing.add(db, request.config, settings, now()).id}."


def _update(db: Db, request: PageRequest, job: JobRow) -> str:
    """Pass on only what differs, or a new wording would restart the job's interval."""
    form, fields = _form_of(job), _fields(request)
    present = {form["timing"]: form["when"], form["wording"]: form["words"], "timezone": form["timezone"]}
    fields["timezone"] = fields["timezone"] or str(request.config.zone)
    if changes := {name: value for name, value in fields.items() if value != present.get(name)}:
        editing.update(db, request.config, job, changes, now())
    return f"Saved {job.id}."
