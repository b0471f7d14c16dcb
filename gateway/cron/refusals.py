"""Keeping a job or a hook from paying for answers that its chat refuses.

After a refusal, each firing first sends a short notice, the probe. The agent runs only once one has arrived.
"""

import logging

from sqlmodel import and_, col, or_, select

from gateway.agent.ending import Ending
from gateway.config import Config
from gateway.cron import firing
from gateway.sessions.owner import owners_dm
from gateway.store import jobs, outbox, places
from gateway.store.database import Db
from gateway.store.jobs import FiringRow, JobRow
from gateway.store.tables import OutboxRow, RunRow

log = logging.getLogger(__name__)

_LOOKED_BACK = 20
_NOT_KNOWN_YET = Ending("error", "Its chat could not be reached.", outage="chat")


def _probe_id(fired: FiringRow) -> str:
    return f"{fired.id}:probe"


def _was_refused(db: Db, run: RunRow) -> bool:
    """Whether the last message that the platform has ruled on in the run's chat was refused."""
    earlier = jobs.firings(db, _LOOKED_BACK, FiringRow.job_id == run.job_id, col(FiringRow.run_id).is_not(None))
    ids = [each for fired in earlier for each in (fired.id, _probe_id(fired))]
    newest = select(OutboxRow).order_by(col(OutboxRow.id).desc()).limit(1)
    # Only a send finds out the id of a person's direct chat, or of a group that has moved.
    own = db.exec(newest.where(col(OutboxRow.delivery_id).in_(ids))).first()
    arrived = and_(OutboxRow.state == "sent", col(OutboxRow.sent_at).is_not(None))
    last = db.exec(newest.where(places.at(OutboxRow, (own or run).address), or_(arrived, OutboxRow.refused))).first()
    return last is not None and last.refused


def check(db: Db, config: Config, run: RunRow) -> Ending | None:
    """None if the agent is to run."""
    job, fired = db.get(JobRow, run.job_id), jobs.firing(db, FiringRow.run_id == run.id)
    if fired is None or (job and job.settings.text):
        return None
    probe = outbox.by_delivery_id(db, _probe_id(fired))
    if probe is None and _was_refused(db, run):
        _send_probe(db, run, fired)
        return _NOT_KNOWN_YET
    if probe and probe.state == "pending":
        return _NOT_KNOWN_YET
    if job and not job.paused:
        job.paused_because = firing.CHAT_REFUSES if probe and probe.state == "failed" else ""
    if probe is None or probe.state != "failed":
        return None
    before = jobs.run_before(db, fired)
    if before is None or before.outcome != firing.UNDELIVERABLE:
        _tell_owner(db, config, run, fired, probe)
    return Ending("silent", firing.UNDELIVERABLE)


def _send_probe(db: Db, run: RunRow, fired: FiringRow) -> None:
    before = jobs.run_before(db, fired)
    if before and (last := outbox.by_delivery_id(db, _probe_id(before))) and last.state == "failed":
        db.delete(last)  # or they would pile up in `baton outbox list`
    text = f"The {firing.name_of(fired)} can write to this chat now, and goes on."
    outbox.post(db, _probe_id(fired), run.address, text)


def _tell_owner(db: Db, config: Config, run: RunRow, fired: FiringRow, probe: OutboxRow) -> None:
    text = (
        f"The {firing.name_of(fired)} can't write to chat {probe.chat} on {probe.channel}: {probe.error}. "
        "It calls no model until that chat takes messages again, and then goes on by itself."
    )
    log.warning("%s", text)
    if (owner := owners_dm(db, config)) != run.address:
        outbox.post(db, f"{fired.id}:refused", owner, text)
