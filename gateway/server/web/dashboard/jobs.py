"""The jobs page: scheduled jobs, the history of jobs' and hooks' firings, and the actions on a job."""

from sqlmodel import col, select

from gateway.server.web.dashboard import job_form
from gateway.server.web.dashboard.page_request import PAGE, PageError, PageRequest, Values
from gateway.sessions.runs.jobs import editing
from gateway.store import jobs
from gateway.store.access import owners_dm
from gateway.store.database import Db
from gateway.store.jobs import FiringRow, JobRow
from gateway.util.clock import now

_CHANGED = "The job has changed since you opened it, so nothing was saved. Copy your text, and reload the page."


def page(db: Db, request: PageRequest) -> Values:
    job_id, skip = request.text("id"), request.offset("older")
    listed = jobs.where(db, JobRow.id == job_id) if job_id else jobs.still_to_fire(db)
    firings = jobs.firings(db, skip + PAGE + 1, *([FiringRow.job_id == job_id] if job_id else []))
    history = list(zip(editing.history(db, job_id, skip + PAGE + 1), firings, strict=False))
    shown = listed[request.offset() :][: PAGE + 1]
    chosen = listed[0] if job_id and listed and listed[0].source != "file" else None
    return {
        "jobs": request.paged([(job, editing.described(job), _last_run(db, job)) for job in shown]),
        "history": request.paged(history[skip:], "older"),
        "chosen": chosen,
        "form": job_form.of(chosen) if chosen else job_form.blank(request.config),
        "chats": job_form.chats(db, request.config),
        "owners_dm": owners_dm(db, request.config),
        "newest": _newest(db),
    }


def _last_run(db: Db, job: JobRow) -> str:
    """The number of the job's last firing. "Run now" sends it, so that a repeat of that request is known."""
    return str(last.number) if (last := jobs.last_run(db, job.id)) else "0"


def _newest(db: Db) -> str:
    """When the owner's newest job was set. "Add job" sends it, so that a repeat is known even after a firing."""
    latest = select(JobRow.anchor).where(JobRow.source == "cli").order_by(col(JobRow.anchor).desc()).limit(1)
    return anchor.isoformat() if (anchor := db.exec(latest).first()) else "0"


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
    settings = job_form.settings(request, request.text("id"))
    # A name that was once in use gets a new suffix each time, so the id does not tell a repeat.
    for job in jobs.where(db, JobRow.source == "cli", JobRow.written == editing.written(settings)):
        if job.next_due or job.anchor.isoformat() > request.text("after"):
            raise PageError(f"There is a job {job.id} already.", 409)
    return f"Added {editing.add(db, request.config, settings, now()).id}."


def _update(db: Db, request: PageRequest, job: JobRow) -> str:
    """Pass on only what differs, or a new wording would restart the job's interval."""
    form, config = job_form.of(job), request.config
    words = request.redact(form["words"]).replace("\r\n", "\n").strip()  # as the form sends them back
    present = {form["timing"]: form["when"], form["wording"]: words, "timezone": form["timezone"]}
    changes = {name: value for name, value in job_form.time_and_words(request).items() if value != present.get(name)}
    wanted = job_form.settings(request, job.settings.id) if "session" in request.fields else None
    stays = job.source == "chat" and request.text("to") == job_form.WHERE_MADE
    if wanted and (wanted.agent_id or "", wanted.session) == (form["agent"], form["session"]):
        wanted = None if stays or (job.source != "chat" and wanted.deliver == job.settings.deliver) else wanted
    if (changes or wanted) and request.text("version") not in ("", form["version"]):
        raise PageError(_CHANGED, 409)
    if wanted:
        editing.reassign(db, config, job, wanted, stays=stays)
    if changes:
        editing.update(db, config, job, changes, now())
    return f"Saved {job.id}."
