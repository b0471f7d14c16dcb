"""`baton erase`: deletes one person's own audiences, and their part in the audiences of others."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlmodel import and_, col, or_, select, tuple_, update

from channels.protocol import PERSONAL_STATE
from channels.types import DIRECT_TOPIC, Author
from gateway.admin.maintenance import erase_shared
from gateway.admin.maintenance.archive import MaintenanceError
from gateway.admin.maintenance.erase_shared import ERASED
from gateway.admin.maintenance.prune import REDELIVERY
from gateway.admin.maintenance.removal import Removal
from gateway.backends.workspace.folders import AUDIENCES, folder_name
from gateway.config import API, Config, platforms
from gateway.routing import ADMINS, Origin, platform_of, route
from gateway.routing.routes import escaped
from gateway.sessions.context.handoff import copies
from gateway.sessions.runs.cancelling import Selection, cancel
from gateway.sessions.runs.jobs import editing
from gateway.store import access, inbox, jobs, outbox, tokens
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
    ChannelStateRow,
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
    sender = f"{platform}:{(user := platforms.get(platform).ids.canonical(user))}" if user else sender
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
    in_topic = and_(col(InboxRow.role).not_in(ADMINS), col(InboxRow.thread).startswith(DIRECT_TOPIC))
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
    """Erase the person. Their inbox rows and arrivals go last, since the rest is found through them."""
    with removal.write() as db:
        stop(removal, config, person)
        for session in removal.each(SessionRow, person.owns(SessionRow)):
            session.start_afresh()  # or a message that comes meanwhile would meet half a conversation
        began, sessions = now(), _sessions(db, person)
    db = removal.db
    erase_shared.blank_worlds(removal, config, person.sender, person.audiences)
    removal.delete_outbox(_outbox_about(db, person))
    keys = select(SessionRow.key).where(person.owns(SessionRow))
    removal.delete("tasks", TaskRow, or_(person.owns(TaskRow), col(TaskRow.child_key).in_(keys)))
    theirs = col(SideRow.place).endswith(f", {person.sender!r})", autoescape=True)
    removal.delete("side sessions", SideRow, or_(col(SideRow.session_key).in_(keys), theirs))
    saved = col(ChannelStateRow.key).startswith(f"{PERSONAL_STATE}{person.user}:", autoescape=True)
    removal.delete("channel records", ChannelStateRow, saved, col(ChannelStateRow.channel).in_(person.channels))
    erase_shared.blank(removal, config, person.sender, person.audiences)
    for handoff in db.exec(select(HandoffRow).where(person.owns(HandoffRow), HandoffRow.in_workspace)).all():
        removal.paths += filter(None, [copies.as_made(db, config, handoff)])
    folders = (config.state_dir / AUDIENCES / folder_name(audience) for audience in person.audiences)
    removal.paths += filter(Path.exists, folders)
    if removal.steps:
        removal.change_files()
    removal.delete_handoffs(or_(person.owns(HandoffRow), HandoffRow.person == person.sender))
    removal.delete("job firings", FiringRow, col(FiringRow.run_id).in_(select(RunRow.id).where(person.owns(RunRow))))
    removal.delete_entries(person.owns(EntryRow))
    for audience in () if removal.is_trial else person.audiences:
        for ids in removal.by_size(search_index.passages_of(db, audience)):
            removal.unindex(ids)
        with removal.write() as writer:
            search_index.remove_audience(writer, audience)
    for what, table in {"pins": PinRow, "approvals": ApprovalRow, "audit records": AuditRow}.items():
        removal.delete(what, table, person.is_in(table))
    unconfirmed = and_(ForgetRow.sender == person.sender, col(ForgetRow.confirmed_at).is_(None))
    removal.delete("/forget requests", ForgetRow, or_(person.owns(ForgetRow), unconfirmed))
    removal.delete("batches", BatchRow, person.owns(BatchRow))
    _anonymise(removal, person)
    runs, rows = [person.owns(RunRow)], [person.owns(InboxRow)]
    if removal.steps:  # what has come since is left for the end
        runs += [RunRow.state == "ended", RunRow.started_at <= began]
        rows += [InboxRow.state == "done", InboxRow.created_at <= began]
    removal.delete("runs", RunRow, *runs)
    removal.delete("inbox messages", InboxRow, *rows)
    _anonymise_arrivals(removal, person)
    is_left = any(db.exec(select(table.audience).where(person.owns(table))).first() for table in (InboxRow, RunRow))
    is_in_steps = removal.steps is not None
    with removal.write() as writer:
        if is_in_steps and (is_left or _sessions(writer, person) != sessions):  # they have written meanwhile
            return erase(removal, config, person)
        removal.delete("sessions", SessionRow, person.owns(SessionRow))


def _sessions(db: Db, person: Person) -> dict[str, tuple[int, bool]]:
    """What changes when the person writes."""
    return {
        key: (epoch, inbox.is_busy(db, key))
        for key, epoch in db.exec(select(SessionRow.key, SessionRow.epoch).where(person.owns(SessionRow))).all()
    }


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
    """Take the person's id off the rows that must stay, such as costs for the budgets."""
    unnamed = dict.fromkeys(("sender", "audience", "session_key"), ERASED)
    calls = removal.update(CallRow, person.is_in(CallRow), **unnamed, held_tokens=0, held_cost=0)
    removal.counts["cost records, kept without a name"] += calls
    removal.update(ForgetRow, ForgetRow.sender == person.sender, sender=ERASED)
    removal.update(AuditRow, AuditRow.decided_by == person.sender, decided_by=ERASED)
    removal.update(JobRow, person.owns(JobRow), last_output="")


def _anonymise_arrivals(removal: Removal, person: Person) -> None:
    """Delete the person's arrivals, or take their id off those that must stay against redelivery."""
    arrived, unused = ArrivalRow.sender == person.sender, col(ArrivalRow.source_id).not_in(select(InboxRow.source_id))
    removal.delete("arrivals", ArrivalRow, arrived, ArrivalRow.sent_at < now() - REDELIVERY, unused)
    blank = {"sender": ERASED, "chat": ERASED, "thread": None, "fate": "queued", "reason": "", "version": None}
    removal.counts["arrivals, kept without a name"] += removal.update(ArrivalRow, arrived, **blank)
