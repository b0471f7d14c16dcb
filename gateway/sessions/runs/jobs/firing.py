"""Fires jobs and delivers the results. The time is passed in, and each function runs within one transaction."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from channels.types import Address
from gateway.agent.models import tokens
from gateway.agent.models.entries import UserMessage
from gateway.agent.prompt import as_data, gateway_note, stamp
from gateway.agent.result import RunResult
from gateway.config import TERMINAL, Config
from gateway.config.schedule import ScheduleError, duration_words, parse_duration
from gateway.routing.formatting import counted, format_command
from gateway.sessions.runs.answers import paragraphs
from gateway.sessions.runs.jobs import destinations
from gateway.sessions.runs.jobs.destinations import Destination
from gateway.store import inbox, jobs, outbox, places
from gateway.store.database import Db, notify
from gateway.store.envelope import Envelope, HookCall, JobFiring
from gateway.store.jobs import FiringRow, JobRow
from gateway.store.tables import InboxRow, WorkRow, new_id
from gateway.util import clock

log = logging.getLogger(__name__)

MAX_FIRED_AT_ONCE = 50
PAUSE_AFTER_FAILURES = 5
LOST_ACCESS = "its maker has lost access"
GATED = "gated"
"""The result text of a firing that ends silently because its gate said no."""
UNDELIVERABLE = "undeliverable"
"""The result text of a firing that ends silently because its chat refuses messages."""
CHAT_REFUSES = "its chat refuses messages"
_WITHOUT_MODEL = (GATED, UNDELIVERABLE)
_ADVICE = re.compile(r" Try again in [^.]*\.")
"""Matches the advice in a model's error, which is cut from notices: nobody has to retry a firing."""
_TICK = timedelta(microseconds=1)
_ON_TIME = timedelta(seconds=5)
_FEW = 3
_MAX_COUNTED = 10_000
_OUTPUT_TOKENS = 2000
_FAILURES = ("error", "timeout", "limit")
_FIRED = (
    "This job has fired now. It is no request to schedule anything: do what it says. "
    "Your reply goes to the chat, or reply NO_REPLY if there is nothing to say."
)


def fire_due(db: Db, config: Config, now: datetime, channel: str | None = None) -> None:
    """Fire the jobs that are due, only so many at a time, so that chats get their turn in the store."""
    for job in jobs.due(db, now, MAX_FIRED_AT_ONCE, channel):
        try:
            with db.attempt():
                _catch_up(db, config, job, now)
        except (ValueError, LookupError) as error:  # one job must not hold up the rest
            log.exception("The job %s can't fire, and is paused", job.id)
            job.paused, job.paused_because = True, f"it can't fire ({type(error).__name__})"


def is_never_too_late(job: JobRow) -> bool:
    """Whether a job fires however late: a one-off, or a reminder from a chat. Others are limited by `catchUp`."""
    return job.schedule.kind == "at" or job.source == "chat"


def _catch_up(db: Db, config: Config, job: JobRow, now: datetime) -> None:
    """Fire a job for its latest due time, and record the earlier ones as missed."""
    first, schedule = job.next_due or now, job.schedule
    latest = schedule.latest_until(now, job.anchor) or first
    too_old = not is_never_too_late(job) and now - latest > max(parse_duration(job.settings.catch_up), _ON_TIME)
    job.next_due = schedule.next_after(now, job.anchor)
    if missed := schedule.count_between(first, latest, job.anchor, _MAX_COUNTED) + too_old:
        # A clock that was set back passes times again that have fired.
        missed = max(0, missed - jobs.count_dealt_with(db, job.id, first, latest if too_old else latest - _TICK))
    if missed:  # under an id of its own, so that the time can still fire if the clock was only ahead
        _record(db, job, f"job:{job.id}:missed:{first.isoformat()}", first, outcome="missed", count=missed)
    if not too_old:
        fire(db, config, job, f"job:{job.id}:{latest.isoformat()}", latest, now, missed)


def _record(db: Db, job: JobRow, firing_id: str, due: datetime, **more: Any) -> FiringRow | None:
    """Store a firing. Returns None if it exists already, as after the clock was set back."""
    if jobs.firing(db, FiringRow.id == firing_id):
        return None
    db.add(firing := FiringRow(id=firing_id, job_id=job.id, due_at=due, **more))
    return firing


def is_running(db: Db, job: JobRow) -> bool:
    """Whether the job's last firing is unfinished. A fixed text is until it arrives, so an outage piles none up."""
    last = jobs.last_run(db, job.id)
    if last is None or last.outcome is None:
        return last is not None
    sent = outbox.by_delivery_id(db, last.id)
    return sent is not None and sent.state == "pending" and last.run_id is None


def destination_of(db: Db, config: Config, job: JobRow) -> Destination | None:
    if job.source == "chat":
        return destinations.of_maker(db, config, job)
    deliver = job.settings.deliver
    is_gone = deliver is not None and deliver.channel not in (TERMINAL, *config.channels)
    return None if is_gone else destinations.named(db, config, deliver)


def move_to(job: JobRow, place: Destination) -> None:
    if job.audience != place.route.audience:
        job.last_output = ""
    job.sqlmodel_update(places.columns(place.address))
    job.audience, job.role, job.chat_key = place.route.audience, place.sender_role, place.route.session_key


def fire(db: Db, config: Config, job: JobRow, firing_id: str, due: datetime, now: datetime, missed: int = 0) -> None:
    place, settings = destination_of(db, config, job), job.settings
    if place is None:
        job.paused, job.paused_because = True, LOST_ACCESS if job.source == "chat" else "its channel is gone"
        _record(db, job, firing_id, due, outcome="stopped", detail=job.paused_because)
        return
    if is_running(db, job) and not (job.schedule.kind == "at" and job.next_due is None):
        _record(db, job, firing_id, due, outcome="skipped", detail="the firing before had not finished")
        return
    if not (firing := _record(db, job, firing_id, due, trigger_id=(trigger_id := new_id()))):
        return
    move_to(job, place)
    session = inbox.open_routed(db, place.route)
    if not settings.text or settings.gate:
        if settings.session == "isolated" or settings.text:
            agent_id = settings.agent_id or session.agent_id
            session = inbox.open_session(db, f"cron:{job.id}", agent_id=agent_id, kind="cron", audience=job.audience)
            session.agent_id, session.workspace_of = agent_id, job.workspace_of
            session.workspace_access = job.workspace_access
        firing.run_id = new_id()
    lineage = replace(job.lineage, trigger_id=trigger_id, trigger_agent=session.agent_id)
    row = inbox.new_row(
        Envelope(session.key, job.address, job.principal, lineage, JobFiring(job.id)),
        firing.id,
        _message(job, now),
        run_id=firing.run_id,
        footer=_lateness(config, due, now, missed) if is_never_too_late(job) else "",
        fallback=_purpose(job) if job.schedule.kind == "at" else "",
    )
    if firing.run_id:
        inbox.add(db, row)
    else:
        conclude(db, config, row, firing, RunResult("ok", settings.text or ""), [row])


def _message(job: JobRow, now: datetime) -> UserMessage:
    local_time = now.astimezone(ZoneInfo(job.schedule.zone))
    settings, preface = job.settings, [f"{stamp(local_time, f'job {job.id}', job.role)} {_FIRED}"]
    if job.last_output and settings.session == "isolated":
        preface.append(as_data("what this job sent last time", job.last_output))
    return UserMessage(
        content=settings.message or settings.text or "", name=f"job {job.id}", sent_at=now, preface="\n".join(preface)
    )


def _lateness(config: Config, due: datetime, now: datetime, missed: int = 0) -> str:
    sentences = []
    if now - due > _ON_TIME:
        seconds = int((now - due).total_seconds())
        late = duration_words(timedelta(seconds=seconds if seconds < 60 else seconds // 60 * 60))
        sentences.append(f"This is {late} late. It was due on {due.astimezone(config.zone):%a %Y-%m-%d at %H:%M}.")
    if missed:
        sentences.append(f"It also comes late for {counted(missed, 'earlier time')}.")
    return f"({' '.join(sentences)})" if sentences else ""


def name_of(firing: FiringRow) -> str:
    return firing.job_id.replace(":", " ", 1) if firing.id.startswith("hook:") else f"job {firing.job_id}"


def conclude(
    db: Db, config: Config, work: WorkRow, firing: FiringRow, result: RunResult, rows: Sequence[InboxRow]
) -> None:
    """Record and deliver the result of a job's or a hook's firing."""
    job, has_waited, text = db.get(JobRow, firing.job_id), bool(firing.detail), ""
    firing.outcome = result.text if result.outcome == "silent" and result.text in _WITHOUT_MODEL else result.outcome
    is_unanswered = firing.outcome in (*_FAILURES, UNDELIVERABLE)
    if result.outcome in _FAILURES:
        text = _failure_notice(db, config, work.address, job, firing, result)
        firing.detail = firing.detail if has_waited and result.outage else result.text[:500]
    elif result.succeeded and job and not is_unanswered:
        job.failures = 0
    if result.outcome == "ok":
        text = result.text
        if job and job.audience == work.audience:
            job.last_output = tokens.clipped(text, _OUTPUT_TOKENS)
    for row in rows if isinstance(work.trigger, JobFiring) else ():
        row.message = row.message.model_copy(update={"preface": ""})  # it is long, and the transcript has it
    shown = ""
    if isinstance(work.trigger, HookCall):
        for row in (row for row in rows if row.source_id == firing.id):
            shown = _quoted_body(firing, row.fallback or row.message.attached) if is_unanswered else ""
            row.fallback = ""
    elif text := paragraphs(text, *(row.fallback for row in rows if is_unanswered)):
        footers = [_lateness(config, firing.due_at, clock.now())] if has_waited else [row.footer for row in rows]
        text = paragraphs(text, *footers)
    if text or shown:
        outbox.post(db, firing.id, work.address, paragraphs(text, shown))
        # A stranger's body is for people to read. It stays out of the chat's session, which may have the owner's tools.
        _note(db, work, firing, paragraphs(text, shown and "(It could not answer a request, and showed its body.)"))


def _note(db: Db, work: WorkRow, firing: FiringRow, text: str) -> None:
    """Let the receiving chat's session know what was sent."""
    if work.chat_key and (work.session_key != work.chat_key or firing.run_id is None):
        sent = as_data(f"a {work.cause}", tokens.clipped(text, _OUTPUT_TOKENS))
        note = gateway_note(f"The {name_of(firing)} has sent this to the chat:\n{sent}")
        inbox.add_note(db, work, work.chat_key, f"{firing.id}:note" if firing.run_id else firing.id, note)


def _quoted_body(firing: FiringRow, body: str) -> str:
    """Format a hook's body as a code block, in which nothing is markup or a mention."""
    if not body.strip():
        return f"The {name_of(firing)} was called, with no body."
    fences = (mark * max(3, 1 + max(map(len, re.findall(f"{mark}+", body)), default=0)) for mark in "`~")
    fence = min(fences, key=len)
    return f"The {name_of(firing)} was sent this:\n\n{fence}\n{body}\n{fence}"


def _is_first_failure(db: Db, firing: FiringRow) -> bool:
    before = jobs.run_before(db, firing)
    return before is None or before.outcome not in _FAILURES


def report_delay(db: Db, firing: FiringRow, result: RunResult) -> None:
    """Record that a firing has begun to wait for the model. A job's chat is told, once for each outage."""
    firing.detail = result.text[:500]
    job = db.get(JobRow, firing.job_id)
    if job and _is_first_failure(db, firing):
        notice = f"The {name_of(firing)} failed for now, and is tried again. {_ADVICE.sub('', result.text)}"
        outbox.post(db, f"{firing.id}:waiting", job.address, paragraphs(notice, _purpose(job)))


def _purpose(job: JobRow) -> str:
    """What a reminder was for, so that it is of use even without a model."""
    message = job.settings.message
    return f"It was to do this: {message}" if message and is_never_too_late(job) else ""


def _failure_notice(
    db: Db, config: Config, address: Address, job: JobRow | None, firing: FiringRow, result: RunResult
) -> str:
    name = name_of(firing)
    notice = f"The {name} failed. {_ADVICE.sub('', result.text)}"
    if job is None:
        return notice if _is_first_failure(db, firing) else ""
    if job.schedule.kind == "at":
        return notice
    notice = paragraphs(notice, _purpose(job))
    if result.outage:
        was_told = result.outage == "chat" or (result.outage == "model" and firing.detail)
        return notice if _is_first_failure(db, firing) and not was_told else ""
    job.failures += 1
    if job.failures >= PAUSE_AFTER_FAILURES and not job.paused:
        job.paused, job.paused_because = True, f"it failed {job.failures} times in a row"
        notify(db, "job", None)
        resume = format_command(config, address.channel, "cron", f"resume {job.id}")
        return f"I have paused the {name}, as {job.paused_because}. {result.text}\n\nTo go on: {resume}"
    return notice if job.failures == 1 else ""


def replan(db: Db, now: datetime) -> None:
    """Bring due times forward after the clock was set back, which leaves them too far off."""
    for job in jobs.still_to_fire(db):
        if job.anchor > now:
            _reanchor(job, now)
        job.next_due = min(filter(None, [job.next_due, job.schedule.next_after(now, job.anchor)]))


def _reanchor(job: JobRow, now: datetime) -> None:
    """Reschedule a job that was made at what is now the future, and would do nothing until then."""
    schedule, ahead = job.schedule, job.anchor - now
    if schedule.kind == "at":
        with suppress(ScheduleError):  # "in 20 minutes" is never further off than that; a date stays as it is
            due = now + parse_duration(job.settings.at or "")
            if job.next_due and due < job.next_due:
                job.schedule = replace(schedule, value=due.astimezone(ZoneInfo(schedule.zone)).isoformat())
    # An hourly job waits for a clock that is two hours behind, just as an older one does while its times pass again.
    elif ahead > timedelta(days=1) or schedule.count_between(now, job.anchor, now, _FEW + 1) > _FEW:
        # An interval moves by whole steps, so that the times which have fired are still known.
        job.anchor = now + ahead % parse_duration(schedule.value) if schedule.kind == "every" else now
