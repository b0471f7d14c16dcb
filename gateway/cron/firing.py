"""A job's firing, from its due time to its delivery. The time is an argument, and each function one transaction."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlmodel import col

from channels.types import Address
from gateway.agent import tokens
from gateway.agent.ending import Ending
from gateway.agent.entries import UserMessage
from gateway.agent.prompt import as_data, gateway_note, stamp
from gateway.config import TERMINAL, Config
from gateway.cron import destinations
from gateway.cron.destinations import Destination
from gateway.cron.schedule import duration_words, parse_duration
from gateway.sessions.spelling import spell
from gateway.store import inbox, jobs, outbox, places
from gateway.store.database import Db, hint
from gateway.store.jobs import FiringRow, JobRow
from gateway.store.tables import Envelope, InboxRow, new_id

log = logging.getLogger(__name__)

AT_ONCE = 50
PAUSE_AFTER_FAILURES = 5
LOST_ACCESS = "its maker has lost access"
GATED = "gated"
"""The text of the silent ending of a firing whose gate was shut."""
_ON_TIME = timedelta(seconds=5)
_MOST_COUNTED = 10_000
_OUTPUT_TOKENS = 2000
_FAILURES = ("error", "timeout", "limit")
_FIRED = (
    "This job has fired now. It is no request to schedule anything: do what it says. "
    "Your reply goes to the chat, or reply NO_REPLY if there is nothing to say."
)


def fire_due(db: Db, config: Config, now: datetime, channel: str | None = None) -> None:
    """Some at a time, so that chats get their turn in the store."""
    for job in jobs.due(db, now, AT_ONCE, channel):
        try:
            with db.attempt():
                _catch_up(db, config, job, now)
        except (ValueError, LookupError) as error:  # one job must not hold up the rest
            log.exception("The job %s can't fire, and is paused", job.id)
            job.paused, job.paused_because = True, f"it can't fire ({type(error).__name__})"


def _catch_up(db: Db, config: Config, job: JobRow, now: datetime) -> None:
    """However many due times have passed, only the last can run."""
    first, schedule, one_off = job.next_due or now, job.schedule, job.schedule.kind == "at"
    latest = schedule.latest_until(now, job.anchor) or first
    too_old = not one_off and now - latest > max(parse_duration(job.settings.catch_up), _ON_TIME)
    job.next_due = schedule.next_after(now, job.anchor)
    if missed := schedule.count_between(first, latest, job.anchor, _MOST_COUNTED) + too_old:
        _record(db, job, f"job:{job.id}:{first.isoformat()}", first, outcome="missed", count=missed)
    if not too_old:
        fire(db, config, job, f"job:{job.id}:{latest.isoformat()}", latest, now)


def _record(db: Db, job: JobRow, firing_id: str, due: datetime, **more: Any) -> FiringRow | None:
    """None if this due time has been dealt with, as after the clock was set back."""
    if jobs.firing(db, FiringRow.id == firing_id):
        return None
    db.add(firing := FiringRow(id=firing_id, job_id=job.id, due_at=due, **more))
    return firing


def is_running(db: Db, job: JobRow) -> bool:
    """A text counts until it has arrived, so that an outage piles none up."""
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
    job.sqlmodel_update({**places.columns(place.address), "audience": place.route.audience, "role": place.role})
    job.chat_key = place.route.session_key


def fire(db: Db, config: Config, job: JobRow, firing_id: str, due: datetime, now: datetime) -> FiringRow | None:
    place, settings = destination_of(db, config, job), job.settings
    if place is None:
        job.paused, job.paused_because = True, LOST_ACCESS if job.source == "chat" else "its channel is gone"
        return _record(db, job, firing_id, due, outcome="stopped", detail=job.paused_because)
    if is_running(db, job) and not (job.schedule.kind == "at" and job.next_due is None):
        return _record(db, job, firing_id, due, outcome="skipped", detail="the firing before had not finished")
    firing = _record(db, job, firing_id, due, trigger_id=new_id())
    if firing is None:
        return None
    move_to(job, place)
    session = place.session(db)
    if not settings.text or settings.gate:
        if settings.session == "isolated" or settings.text:
            agent_id = settings.agent_id or session.agent_id
            session = inbox.open_session(db, f"cron:{job.id}", agent_id=agent_id, kind="cron", audience=job.audience)
            session.agent_id, session.workspace_of = agent_id, job.workspace_of
            session.workspace_access = job.workspace_access
        firing.run_id = new_id()
    terms = {"cause": "job", "job_id": job.id, "trigger_id": firing.trigger_id, "trigger_agent": session.agent_id}
    row = InboxRow(
        **job.envelope(**terms, session_key=session.key),
        source_id=firing.id,
        run_id=firing.run_id,
        message=_message(config, job, now),
        footer=_lateness(config, due, now) if job.schedule.kind == "at" else "",
        fallback=f"It was to do this: {settings.message}" if job.schedule.kind == "at" and settings.message else "",
    )
    if firing.run_id:
        inbox.add(db, row)
    else:
        conclude(db, config, row, firing, Ending("ok", settings.text or ""), [row])
    return firing


def _message(config: Config, job: JobRow, now: datetime) -> UserMessage:
    settings, preface = job.settings, [f"{stamp(now.astimezone(config.zone), f'job {job.id}', job.role)} {_FIRED}"]
    if job.last_output and settings.session == "isolated":
        preface.append(as_data("what this job sent last time", job.last_output))
    return UserMessage(
        content=settings.message or settings.text or "", name=f"job {job.id}", sent_at=now, preface="\n".join(preface)
    )


def _lateness(config: Config, due: datetime, now: datetime) -> str:
    if now - due <= _ON_TIME:
        return ""
    seconds = int((now - due).total_seconds())
    late = duration_words(timedelta(seconds=seconds if seconds < 60 else seconds // 60 * 60))
    return f"(This is {late} late. It was due on {due.astimezone(config.zone):%a %Y-%m-%d at %H:%M}.)"


def conclude(
    db: Db, config: Config, work: Envelope, firing: FiringRow, ending: Ending, rows: Sequence[InboxRow]
) -> None:
    """Deliver what a job's or a hook's firing has come to."""
    job = db.get(JobRow, firing.job_id)
    name = f"hook {firing.job_id.removeprefix('hook:')}" if work.cause == "hook" else f"job {firing.job_id}"
    firing.outcome = GATED if (ending.outcome, ending.text) == ("silent", GATED) else ending.outcome
    text = ""
    if ending.outcome in _FAILURES:
        firing.detail = ending.text[:500]
        text = _failure_notice(db, config, work.address, job, firing, name, ending)
        text = "\n\n".join(filter(None, [text, *(row.fallback for row in rows)]))
    elif ending.went_well and job:
        job.failures = 0
    if ending.outcome == "ok":
        text = ending.text
        if job and job.audience == work.audience:
            job.last_output = tokens.clipped(text, _OUTPUT_TOKENS)
    if text:
        text = "\n\n".join(filter(None, [text, *(row.footer for row in rows)]))
        outbox.post(db, firing.id, work.address, text)
        if work.chat_key and (work.session_key != work.chat_key or firing.run_id is None):
            sent = as_data(f"a {work.cause}", tokens.clipped(text, _OUTPUT_TOKENS))
            note = gateway_note(f"The {name} has sent this to the chat:\n{sent}")
            inbox.add_note(db, work, work.chat_key, f"{firing.id}:note" if firing.run_id else firing.id, note)


def _failure_notice(
    db: Db, config: Config, address: Address, job: JobRow | None, firing: FiringRow, name: str, ending: Ending
) -> str:
    if job is None:
        before = jobs.firing(db, FiringRow.job_id == firing.job_id, col(FiringRow.number) < (firing.number or 0))
        is_first = before is None or before.outcome not in _FAILURES
    else:
        job.failures += 1
        is_first = job.failures == 1 or job.schedule.kind == "at"
        if job.failures >= PAUSE_AFTER_FAILURES and not job.paused:
            job.paused, job.paused_because = True, f"it failed {job.failures} times in a row"
            hint(db, "job", None)
            resume = spell(config, address.channel, "cron", f"resume {job.id}")
            return f"I have paused the {name}, as {job.paused_because}. {ending.text}\n\nTo go on: {resume}"
    return f"The {name} failed. {ending.text}" if is_first else ""


def replan(db: Db, now: datetime) -> None:
    """After the clock was set back, due times may lie further off than they should."""
    for job in jobs.still_to_fire(db):
        job.next_due = min(filter(None, [job.next_due, job.schedule.next_after(now, job.anchor)]))
