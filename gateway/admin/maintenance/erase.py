"""`baton erase`: deletes one person's own audiences, and their part in the audiences of others."""

import hashlib
from dataclasses import dataclass
from typing import Any

from sqlmodel import and_, col, or_, select, tuple_, update

from channels.types import DIRECT_TOPIC, Author
from gateway.admin.maintenance import erase_shared
from gateway.admin.maintenance.archive import MaintenanceError
from gateway.admin.maintenance.erase_shared import ERASED
from gateway.admin.maintenance.prune import REDELIVERY
from gateway.admin.maintenance.removal import Removal
from gateway.backends.workspace.folders import AUDIENCES, folder_name
from gateway.config import API, Config, platforms
from gateway.routing import Origin, platform_of, route
from gateway.routing.routes import escaped
from gateway.sessions.context.handoff import copies
from gateway.sessions.runs.cancelling import Selection, cancel
from gateway.sessions.runs.jobs import editing
from gateway.store import access, jobs, outbox, tokens
from gateway.store.approvals import ApprovalRow, AuditRow
from gateway.store.database import Db
from gateway.store.forgotten import ForgetRow
from gateway.store.handoffs import HandoffRow, SideRow
from gateway.store.jobs import FiringRow, JobRow
from gateway.store.pins import PinRow
from gateway.store.search import search_index
from gateway.store.tables import (
    ArrivalRow,
    CallRow,
    EntryRow,
    GrantRow,
    InboxRow,
    OutboxRow,
    PairingRow,
    RunRow,
    SessionRow,
    WorkRow,
)
from gateway.store.tasks import BatchRow, TaskRow
from gateway.util.clock import now


@dataclass(frozen=True)
class Person:
    """The person to erase. `owns` and `is_in` give the SQL conditions for a table's rows that are theirs."""

    sender: str
    user: str
    channels: list[str]
    audiences: list[str]
    """The audiences that are theirs alone: one for each bot that they can write to."""

    def owns(self, table: Any) -> Any:
        return col(table.audience).in_(self.audiences)

    def is_in(self, table: Any) -> Any:
        return or_(self.owns(table), table.sender == self.sender)

    def started(self, work: WorkRow) -> bool:
        return work.sender == self.sender or work.audience in self.audiences


def find(db: Db, config: Config, sender: str) -> list[Person]:
    """Look up the person behind `PLATFORM:ID`. A user of the API is a separate person with each token."""
    platform, _, user = sender.partition(":")
    if platform == API and user:
        return [Person(name, user, [API], [name]) for name in tokens.callers(db, user)]
    channels = {name for name in config.channels if platform_of(config, name) == platform}
    for table in (ArrivalRow, InboxRow):  # a bot may have left the file since
        channels.update(db.exec(select(table.channel).where(table.sender == sender).distinct()))
    if not user or not channels:
        raise MaintenanceError(
            f"{sender!r} is no person here. Write PLATFORM:ID, like {platforms.example()}:123 or api:ada. "
            "`baton why` shows ids."
        )
    if sender in config.owner or sender in access.owners(db):
        raise MaintenanceError(
            f"{sender} is the owner, whose conversations all the owner's accounts share. Take it out of `owner` or "
            "use `baton unpair` first; its messages are then blanked like those in a group."
        )
    origins = (Origin(channel, "direct", user, Author(user, "")) for channel in channels)
    audiences = {route(config, origin, "guest").audience for origin in origins}
    # Their direct messages to a broadcast channel, and their direct chats under a bot's former name.
    in_topic = and_(InboxRow.role == "guest", col(InboxRow.thread).startswith(DIRECT_TOPIC))
    audience = col(InboxRow.audience)
    direct = audience.startswith("direct:") & audience.endswith(f":{escaped(user)}", autoescape=True)
    alone = select(audience).where(InboxRow.sender == sender, or_(in_topic, direct))
    return [Person(sender, user, sorted(channels), sorted({*audiences, *db.exec(alone.distinct())}))]


def fingerprint(sender: str) -> str:
    """Return the hash that the record of an erasure holds in place of the person's id."""
    return hashlib.sha256(sender.encode()).hexdigest()


def stop(removal: Removal, config: Config, person: Person) -> None:
    """Revoke the person's access and cancel their work. A running gateway ends it at its next sweep."""
    db = removal.db
    granted = (GrantRow.kind == "person", GrantRow.subject == person.user, col(GrantRow.scope).in_(person.channels))
    removal.delete("grants", GrantRow, *granted)
    pairing = (PairingRow.user_id == person.user, col(PairingRow.channel).in_(person.channels))
    removal.delete("pairing requests", PairingRow, *pairing)
    live_runs = db.exec(select(RunRow.id).where(person.is_in(RunRow), RunRow.state != "ended")).all()
    removal.counts["runs, stopped first"] += len(live_runs)
    for job in jobs.where(db, person.is_in(JobRow), JobRow.source != "file"):
        editing.remove(db, config, job)
        removal.counts["jobs"] += 1
        removal.delete("job firings", FiringRow, FiringRow.job_id == job.id)
    cancel(db, config, Selection(person.started, with_results=True))
    # Somebody else's talk with the person's session is deleted too, and it may be the other side's turn.
    keys = set(db.exec(select(SessionRow.key).where(person.owns(SessionRow))))
    cancel(db, config, Selection(lambda work: isinstance(work, TaskRow) and work.child_key in keys, with_results=True))
    db.exec(update(SessionRow).where(person.owns(SessionRow)).values(archive_at=now()))


def erase(removal: Removal, config: Config, person: Person) -> None:
    db = removal.db
    stop(removal, config, person)
    erase_shared.blank_worlds(removal, config, person.sender, person.audiences)
    removal.delete_outbox(_outbox_about(db, person))
    keys = select(SessionRow.key).where(person.owns(SessionRow))
    removal.delete("tasks", TaskRow, or_(person.owns(TaskRow), col(TaskRow.child_key).in_(keys)))
    theirs = col(SideRow.place).endswith(f", {person.sender!r})", autoescape=True)
    removal.delete("side sessions", SideRow, or_(col(SideRow.session_key).in_(keys), theirs))
    erase_shared.blank(removal, config, person.sender, person.audiences)
    for handoff in db.exec(select(HandoffRow).where(person.owns(HandoffRow), HandoffRow.in_workspace)):
        removal.paths += filter(None, [copies.as_made(db, config, handoff)])
    removal.delete_handoffs(or_(person.owns(HandoffRow), HandoffRow.person == person.sender))
    removal.delete("job firings", FiringRow, col(FiringRow.run_id).in_(select(RunRow.id).where(person.owns(RunRow))))
    removal.delete_entries(person.owns(EntryRow))
    for what, table in {"pins": PinRow, "approvals": ApprovalRow, "audit records": AuditRow}.items():
        removal.delete(what, table, person.is_in(table))
    unconfirmed = and_(ForgetRow.sender == person.sender, col(ForgetRow.confirmed_at).is_(None))
    removal.delete("/forget requests", ForgetRow, or_(person.owns(ForgetRow), unconfirmed))
    owned = {"inbox messages": InboxRow, "runs": RunRow, "batches": BatchRow, "sessions": SessionRow}
    for what, table in owned.items():
        removal.delete(what, table, person.owns(table))
    _anonymise(removal, person)
    for audience in person.audiences:
        if not removal.is_trial:
            search_index.remove_audience(db, audience)
        if (folder := config.state_dir / AUDIENCES / folder_name(audience)).exists():
            removal.paths.append(folder)


def _outbox_about(db: Db, person: Person) -> Any:
    """Return the condition for the outbox rows sent to the person alone, about them, or on their command."""
    theirs = (person.owns(InboxRow), InboxRow.sender == person.sender)
    in_topic = col(InboxRow.audience).startswith("group:")  # the rest of that chat is other people's
    asked = select(InboxRow.channel, InboxRow.chat).where(*theirs, ~in_topic)
    topics = select(InboxRow.channel, InboxRow.chat, InboxRow.thread).where(*theirs, in_topic)
    chats = {(job.channel, job.chat) for job in jobs.where(db, person.owns(JobRow)) if not job.in_group}
    chats |= {(channel, person.user) for channel in person.channels}
    about, keys = col(OutboxRow.delivery_id), select(SessionRow.key).where(person.owns(SessionRow))
    handoffs = select("handoff:" + col(HandoffRow.id)).where(HandoffRow.person == person.sender)
    return or_(
        tuple_(col(OutboxRow.channel), col(OutboxRow.chat)).in_(asked),
        tuple_(col(OutboxRow.channel), col(OutboxRow.chat), col(OutboxRow.thread)).in_(topics),
        *(and_(OutboxRow.channel == channel, OutboxRow.chat == chat) for channel, chat in chats),
        about.in_(select("reply:" + col(ArrivalRow.source_id)).where(ArrivalRow.sender == person.sender)),
        about.in_(select("attachment:" + col(ArrivalRow.source_id)).where(ArrivalRow.sender == person.sender)),
        about.in_(select("approval:" + col(ApprovalRow.id)).where(person.is_in(ApprovalRow))),
        about.in_(select("result:" + col(TaskRow.id)).where(col(TaskRow.child_key).in_(keys))),
        about.in_(select(outbox.OF_RUN + col(RunRow.id)).where(RunRow.sender == person.sender)),
        col(OutboxRow.run_id).in_(select(RunRow.id).where(RunRow.sender == person.sender)),
        *(about.startswith(name) for name in db.exec(handoffs)),
        and_(about.startswith("budget:"), about.contains(f":{person.sender}:", autoescape=True)),
    )


def _anonymise(removal: Removal, person: Person) -> None:
    """Take the person's id off the rows that must stay: costs for the budgets, and arrivals against redelivery."""
    db, arrived = removal.db, col(ArrivalRow.sender) == person.sender
    unused = col(ArrivalRow.source_id).not_in(select(InboxRow.source_id))
    removal.delete("arrivals", ArrivalRow, arrived, ArrivalRow.sent_at < now() - REDELIVERY, unused)
    kept = update(ArrivalRow).where(arrived).values(sender=ERASED, chat=ERASED, thread=None, fate="queued", reason="")
    removal.counts["arrivals, kept without a name"] += db.exec(kept).rowcount
    calls = update(CallRow).where(person.is_in(CallRow)).values(sender=ERASED, audience=ERASED, session_key=ERASED)
    removal.counts["cost records, kept without a name"] += db.exec(calls.values(held_tokens=0, held_cost=0)).rowcount
    db.exec(update(ForgetRow).where(col(ForgetRow.sender) == person.sender).values(sender=ERASED))
    db.exec(update(AuditRow).where(col(AuditRow.decided_by) == person.sender).values(decided_by=ERASED))
    db.exec(update(JobRow).where(person.owns(JobRow)).values(last_output=""))
