"""Creates, changes and lists jobs, for agents.yaml, the tool, the chat command and the command line alike."""

import re
import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import ValidationError
from sqlmodel import col, delete, select

from gateway.agent.tool import ToolError
from gateway.config import TERMINAL, Config, CronJob
from gateway.config.ids import checked_id
from gateway.config.problems import unknown
from gateway.config.schedule import Schedule, ScheduleError
from gateway.sessions.runs.cancelling import cancel_one
from gateway.sessions.runs.jobs import destinations, firing
from gateway.store import jobs, outbox, usage
from gateway.store.database import Db, notify
from gateway.store.envelope import Envelope, Lineage, Principal, UserTurn
from gateway.store.jobs import FiringRow, JobRow
from gateway.store.tables import CallRow, SessionRow, WorkRow, new_id

MAX_GUEST_JOBS = 10
MIN_GUEST_GAP = timedelta(minutes=5)
MAX_MESSAGE_CHARS = 10_000
_TIMES = ("schedule", "every", "at", "timezone")


class JobError(ToolError):
    """A job can't be made or changed. The message says why, for whoever asked."""


def checked(fields: dict[str, Any]) -> CronJob:
    if len(fields.get("message") or fields.get("text") or "") > MAX_MESSAGE_CHARS:
        raise JobError(f"A job's message or text may have {MAX_MESSAGE_CHARS:,} characters.")
    try:
        return CronJob.model_validate({name: value for name, value in fields.items() if value not in (None, "")})
    except ValidationError as error:
        problems = ((*map(str, each["loc"]), each["msg"].removeprefix("Value error, ")) for each in error.errors())
        raise JobError("; ".join(": ".join(problem) for problem in problems)) from None


def checked_for_owner(
    config: Config, fields: dict[str, Any], channel: str | None, chat: str | None, thread: str | None
) -> CronJob:
    """Check a job that the owner has typed in, which may name any agent and any chat."""
    if (agent := fields.get("agent_id")) and agent not in config.agent_by_id:
        raise JobError(unknown("agent", agent, config.agent_by_id))
    if agent and config.agent_by_id[agent].runtime == "acp":
        raise JobError(f"{agent} is a coding agent, and can only be spawned.")
    if channel and channel not in (channels := [*config.channels, TERMINAL]):
        raise JobError(unknown("channel", channel, channels))
    place = {"channel": channel, "chat": chat or ("owner" if channel == TERMINAL else None), "thread": thread}
    if any(place.values()) and not (channel and place["chat"]):
        raise JobError("Give the channel and the chat together.")
    on = [each.platform for name, each in config.channels.items() if name == channel]
    for field in ("chat", "thread"):
        try:
            if id := place[field]:
                checked_id(id, on, is_thread=field == "thread")
        except ValueError as error:
            raise JobError(f"deliver: {field}: {error}") from None
    return checked(fields | {"deliver": place if channel else None})


def _parsed(config: Config, settings: CronJob, now: datetime, *, allow_past: bool = False) -> Schedule:
    try:
        return settings.parsed(str(config.zone), now, allow_past=allow_past)
    except ScheduleError as error:
        raise JobError(str(error)) from None


def _timing(schedule: Schedule, now: datetime) -> dict[str, Any]:
    due = schedule.next_after(now, now) or schedule.latest_until(now, now)
    return {"schedule": schedule, "anchor": now, "next_due": due}


def written(settings: CronJob) -> str:
    return settings.model_dump_json(exclude_defaults=True)


def _as_owner(db: Db, config: Config, settings: CronJob) -> Envelope:
    place = destinations.named(db, config, settings.deliver)
    owner = Principal(destinations.OWNER, "owner", place.route.audience)
    return Envelope("", place.address, owner, Lineage(new_id(), chat_key=place.route.session_key), UserTurn())


def sync_file(db: Db, config: Config, now: datetime) -> None:
    """Make the store's record of the file's jobs match it. An unchanged job costs one comparison."""
    zone = str(config.zone)
    from_file = select(JobRow.id, JobRow.written).where(JobRow.source == "file")
    known = dict(db.exec(from_file).all())
    for settings in config.cron:
        settings = settings.model_copy(update={"timezone": settings.timezone or zone})
        if known.pop(settings.id, None) != written(settings):
            _store_from_file(db, config, settings, now)
    for job_id in known:
        remove(db, config, db.get_one(JobRow, job_id))


def _store_from_file(db: Db, config: Config, settings: CronJob, now: datetime) -> None:
    job = db.get(JobRow, settings.id)
    if job and job.source != "file":
        moved = {name: getattr(job, name) for name in JobRow.model_fields}
        moved["id"] = _free_id(db, config, job.id)
        db.add(JobRow(**moved))
        db.delete(job)
        db.flush()
        job = None
    timing = _timing(_parsed(config, settings, now, allow_past=True), now)
    if job is None:
        owner = _as_owner(db, config, settings)
        db.add(JobRow.of(owner, **timing, id=settings.id, source="file", written=written(settings)))
    else:
        same_times = all(getattr(job.settings, name) == getattr(settings, name) for name in _TIMES)
        same_times |= job.next_due is None and settings.at == job.settings.at  # it has fired, in whatever zone
        job.sqlmodel_update({"written": written(settings), "failures": 0} | ({} if same_times else timing))
        firing.move_to(job, destinations.named(db, config, settings.deliver))
    notify(db, "job", None)


def _is_taken(db: Db, config: Config, job_id: str) -> bool:
    """Whether a job id is or ever was in use. Its session and history stay with the old job's audience."""
    in_file = any(job.id == job_id for job in config.cron)
    used = db.get(JobRow, job_id) or db.get(SessionRow, f"cron:{job_id}") or jobs.firing(db, FiringRow.job_id == job_id)
    return in_file or bool(used)


def _free_id(db: Db, config: Config, wish: str) -> str:
    """Make an unused job id like `wish`. It has at most 40 bytes, so that it fits in a button."""
    stem = job_id = re.sub(r"[^A-Za-z0-9_]+", "-", wish).strip("-_")[:32]
    while not job_id or _is_taken(db, config, job_id):
        job_id = f"{stem or 'job'}-{secrets.token_hex(2)}"
    return job_id


def add(db: Db, config: Config, settings: CronJob, now: datetime, maker: Envelope | None = None) -> JobRow:
    """Store a new job, whose id may differ from the one asked for. With no `maker`, it is the command line's."""
    same = db.get(JobRow, settings.id)
    if same and same.next_due and (maker is None or same.audience == maker.principal.audience):
        raise JobError(f"There is a job {settings.id} already. Change it, or choose another id.")
    job = JobRow.of(
        maker or _as_owner(db, config, settings),
        **_timing(_parsed(config, settings, now), now),
        id=_free_id(db, config, settings.id),
        source="chat" if maker else "cli",
        written=written(settings),
    )
    if maker and destinations.of_maker(db, config, job) is None:
        raise JobError("A job can be made only for the chat that asked, in one of its own sessions.")
    _check_guest(db, job, now)
    db.add(job)
    notify(db, "job", None)
    return job


def _check_guest(db: Db, job: JobRow, now: datetime) -> None:
    if job.role != "guest":
        return
    if (job.schedule.shortest_gap(now) or MIN_GUEST_GAP) < MIN_GUEST_GAP:
        raise JobError("A guest's job may fire at most every 5 minutes.")
    if len(jobs.still_to_fire(db, JobRow.sender == job.sender, JobRow.id != job.id)) >= MAX_GUEST_JOBS:
        raise JobError(f"A guest may have {MAX_GUEST_JOBS} jobs. Remove one first.")


def _check_pace(db: Db, job: JobRow, due: datetime) -> None:
    last = jobs.last_run(db, job.id)
    if job.role == "guest" and last and abs(due - last.created_at) < MIN_GUEST_GAP:
        raise JobError("A guest's job may fire at most every 5 minutes, and this one has just fired.")


def update(db: Db, config: Config, job: JobRow, changes: dict[str, Any], now: datetime) -> None:
    changes, fields = {name: value for name, value in changes.items() if value}, job.settings.model_dump()
    if not changes:
        raise JobError("Say what to change: schedule, every, at, timezone, message or text.")
    if job.schedule.kind == "at":  # a delay is not counted again
        fields["at"] = datetime.fromisoformat(job.schedule.value).replace(tzinfo=None).isoformat()
    for alternatives in (("schedule", "every", "at"), ("message", "text")):
        fields |= dict.fromkeys(alternatives) if changes.keys() & alternatives else {}
    settings = checked(fields | changes)
    job.written, job.failures = written(settings), 0
    if changes.keys() & _TIMES:
        job.sqlmodel_update(_timing(_parsed(config, settings, now), now))
        _check_guest(db, job, now)
        _check_pace(db, job, job.next_due or now)
    notify(db, "job", None)


def reassign(db: Db, config: Config, job: JobRow, wanted: CronJob, *, stays: bool) -> None:
    """Give a job the agent and session of `wanted` and, unless it `stays` in the chat that made it, its destination."""
    if job.source == "chat" and job.role != "owner":  # or their words would run where, or as whom, they can't ask
        raise JobError("Somebody else made that job, so it keeps its agent and its chat. Add one of your own.")
    names = ("agent_id", "session") if stays else ("agent_id", "session", "deliver")
    settings = job.settings.model_copy(update={name: getattr(wanted, name) for name in names})
    job.written, job.failures = written(settings), 0
    if not stays:
        firing.move_to(job, destinations.named(db, config, settings.deliver))
        job.source, job.sender, job.origin, job.workspace_of = "cli", destinations.OWNER, None, None
        if not job.paused:
            job.paused_because = ""  # it was held for the old chat
    notify(db, "job", None)


def visible_to(db: Db, audience: str | None) -> Sequence[JobRow]:
    """The audience's jobs that have yet to fire or, with None, everybody's."""
    return jobs.still_to_fire(db, *([JobRow.audience == audience] if audience else []))


def find(db: Db, job_id: str, action: str, asker: WorkRow | None = None, audience: str | None = None) -> JobRow:
    job = db.get(JobRow, job_id)
    if job is None or audience not in (None, job.audience):
        raise JobError(f"There is no job {job_id!r}{' here' if asker else ''}.")
    if asker and not asker.may_change(job):
        raise JobError("Somebody else made that job, and a guest may change only their own.")
    if job.source == "file" and action in ("update", "remove"):
        raise JobError(f"{job.id} comes from agents.yaml, so change it there. It can be paused here.")
    return job


def act(db: Db, config: Config, job: JobRow, action: str, now: datetime) -> str:
    """Pause, resume, run or remove a job, and return a sentence that says what happened."""
    notify(db, "job", None)
    if action == "remove":
        remove(db, config, job)
        return f"Removed {job.id}."
    if action == "pause":
        job.paused, job.paused_because = True, ""
        return f"Paused {job.id}."
    if firing.destination_of(db, config, job) is None:
        raise JobError(f"The maker of {job.id} no longer has access there, or its channel is gone.")
    if action == "run":
        if firing.is_running(db, job):
            raise JobError(f"{job.id} is still at work on its last firing.")
        _check_pace(db, job, now)
        firing.fire(db, config, job, f"job:{job.id}:asked:{new_id()}", now, now)
        return f"Started {job.id}."
    if job.paused and job.schedule.kind != "at":
        job.next_due = job.schedule.next_after(now, job.anchor)
    job.paused, job.paused_because, job.failures = False, "", 0
    return f"Resumed {job.id}. Next: {next(iter(next_times(job)), 'never')}."


def remove(db: Db, config: Config, job: JobRow, spare_trigger: str | None = None) -> None:
    """Delete a job and cancel its running firing, unless that is `spare_trigger`, which asked for the removal."""
    last = jobs.last_run(db, job.id)
    db.exec(delete(JobRow).where(col(JobRow.id) == job.id))
    if last and last.run_id and last.outcome is None and last.trigger_id != spare_trigger:
        cancel_one(db, config, last.run_id)


def next_times(job: JobRow) -> list[str]:
    times: list[str] = []
    due = job.next_due
    while due and len(times) < 3:
        times.append(due.astimezone(ZoneInfo(job.schedule.zone)).isoformat(timespec="seconds"))
        due = job.schedule.next_after(due, job.anchor)
    return times


def described(job: JobRow) -> dict[str, Any]:
    settings = job.settings
    state = "done" if job.next_due is None else "paused" if job.paused else "held" if job.paused_because else "active"
    about = {"id": job.id, "schedule": job.schedule.words(), "next": next_times(job), "state": state}
    about |= {"pausedBecause" if job.paused else "heldBecause": job.paused_because} if job.paused_because else {}
    return about | ({"text": settings.text} if settings.text else {"message": settings.message})


def history(db: Db, job_id: str | None, limit: int) -> list[dict[str, Any]]:
    """List firings, newest first. `delivered` means that the platform has given a receipt."""
    rows = []
    for each in jobs.firings(db, limit, *([FiringRow.job_id == job_id] if job_id else [])):
        sent, spent = outbox.by_delivery_id(db, each.id), usage.spend(db, CallRow.trigger_id == each.trigger_id)
        rows.append(
            {
                "jobId": each.job_id,
                "dueAt": each.due_at,
                "firedAt": each.created_at,
                "outcome": each.outcome or ("waiting" if each.detail else "running"),
            }
            | {"count": each.count, "tokens": spent.tokens, "cost": None if spent.unpriced_calls else spent.cost}
            | {"delivered": bool(sent and sent.state == "sent"), "delivery": sent and sent.state, "detail": each.detail}
        )
    return rows
