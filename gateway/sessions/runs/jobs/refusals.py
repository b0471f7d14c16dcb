"""Keeps a job or a hook from paying for answers that its chat refuses.

After a refusal, each firing first sends a short notice, the probe. The agent runs only once one has arrived.
"""

import logging

from sqlmodel import and_, col, or_, select

from channels.types import Address
from gateway.agent.result import RunResult
from gateway.config import Config
from gateway.sessions.runs.jobs import firing, waiting
from gateway.store import jobs, outbox, places
from gateway.store.access import owners_dm
from gateway.store.database import Db
from gateway.store.envelope import HookCall
from gateway.store.jobs import FiringRow, JobRow
from gateway.store.tables import OutboxRow, RunRow

log = logging.getLogger(__name__)

_LOOKED_BACK = 5
_MAY_HAVE_SENT = ("ok", "error", "timeout", "limit", firing.UNDELIVERABLE)
_NEWEST = select(OutboxRow).order_by(col(OutboxRow.id).desc()).limit(1)
_NOT_KNOWN_YET = RunResult("error", "Its chat could not be reached.", outage="chat")


def _probe_id(fired: FiringRow) -> str:
    return f"{fired.id}:probe"


def _address_in_use(db: Db, run: RunRow) -> Address:
    """The address that the job's last message went to. Only a send reveals a DM's id, or a moved group's."""
    earlier = jobs.firings(db, _LOOKED_BACK, FiringRow.job_id == run.job_id, col(FiringRow.outcome).in_(_MAY_HAVE_SENT))
    ids = [each for fired in earlier for each in (fired.id, _probe_id(fired))]
    quiet = jobs.firings(db, _LOOKED_BACK, FiringRow.job_id == run.job_id, FiringRow.outcome == "silent")
    is_its_file = col(OutboxRow.run_id).in_([fired.run_id for fired in quiet]) & outbox.TO_OWN_CHAT
    return (db.exec(_NEWEST.where(or_(col(OutboxRow.delivery_id).in_(ids), is_its_file))).first() or run).address


def _was_refused(db: Db, address: Address) -> bool:
    """Whether the platform refused the last message to this address that it has answered for."""
    arrived = and_(OutboxRow.state == "sent", col(OutboxRow.sent_at).is_not(None))
    last = db.exec(_NEWEST.where(places.at(OutboxRow, address), or_(arrived, OutboxRow.refused))).first()
    return last is not None and last.refused


def _is_ahead_of_chat(db: Db, config: Config, run: RunRow, address: Address) -> bool:
    """Whether a hook must wait for its chat's backlog. A burst would else be paid for before the first refusal."""
    bot = config.channels.get(address.channel)
    is_sending = isinstance(run.trigger, HookCall) and bot is not None and bot.enabled
    return is_sending and outbox.is_backed_up(db, address) and waiting.firing_that_may_wait(db, run) is not None


def check(db: Db, config: Config, run: RunRow) -> RunResult | None:
    """Check that the chat takes messages. Returns the run's result if not, or None if the agent is to run."""
    job, fired = db.get(JobRow, run.job_id), jobs.firing(db, FiringRow.run_id == run.id)
    if fired is None or (job and job.settings.text):
        return None
    probe, address = outbox.by_delivery_id(db, _probe_id(fired)), _address_in_use(db, run)
    if probe is None and _was_refused(db, address):
        _send_probe(db, run, fired)
        return _NOT_KNOWN_YET
    if (probe and probe.state == "pending") or (probe is None and _is_ahead_of_chat(db, config, run, address)):
        return _NOT_KNOWN_YET
    if job and not job.paused:
        job.paused_because = firing.CHAT_REFUSES if probe and probe.state == "failed" else ""
    if probe is None or probe.state != "failed":
        return None
    before = jobs.run_before(db, fired)
    if before is None or before.outcome != firing.UNDELIVERABLE:
        _tell_owner(db, config, run, fired, probe)
    return RunResult("silent", firing.UNDELIVERABLE)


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
