"""Sessions, the work that waits for them, and their runs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict, Unpack

from sqlalchemy import bindparam, event, literal
from sqlmodel import col, func, or_, select

from channels.types import Address, Attachment
from gateway.agent.models.entries import ToolCall, UserMessage
from gateway.routing import Origin, Route
from gateway.store.database import Db, notify
from gateway.store.envelope import Envelope, HookCall, JobFiring, UserTurn
from gateway.store.places import at
from gateway.store.tables import InboxKind, InboxRow, RunRow, SessionRow, WaitRow, WorkRow
from gateway.util.clock import now

_OPEN = ("pending", "claimed", "taken")
_IS_OPEN = col(InboxRow.state).in_([literal(state) for state in _OPEN])
_OPEN_ROWS = select(InboxRow).where(_IS_OPEN, InboxRow.session_key == bindparam("key")).order_by(col(InboxRow.id))
_OPEN_OF_TRIGGER = select(InboxRow.source_id).where(_IS_OPEN, InboxRow.trigger_id == bindparam("trigger")).limit(1)
_WITH_WORK = select(InboxRow.session_key).where(_IS_OPEN).order_by(col(InboxRow.id))
_IS_USER_TURN = InboxRow.triggered_by(UserTurn)
_IS_LIVE = col(RunRow.state).in_([literal("running"), literal("parked")])
_LIVE_RUN = select(RunRow).where(_IS_LIVE, RunRow.session_key == bindparam("key"))
_ASLEEP = select(RunRow.session_key).where(
    RunRow.state == "parked", or_(col(RunRow.wake_at).is_(None), col(RunRow.wake_at) > bindparam("now"))
)
# A firing that is queued behind a parked run is no news to it. A child's result joins as one, and wakes it itself.
_WITH_NEWS = select(InboxRow.session_key).where(
    InboxRow.state == "pending", ~InboxRow.triggered_by(JobFiring, HookCall)
)
_CANCELLED = select(RunRow.id).where(
    col(RunRow.id).in_(bindparam("ids", expanding=True)), RunRow.outcome == "cancelled"
)
_WORLDS = (
    select(SessionRow)
    .where(SessionRow.audience == bindparam("audience"), SessionRow.kind == literal("world"))
    .order_by(col(SessionRow.updated_at).desc())
)
_WAITS = select(WaitRow).where(WaitRow.run_id == bindparam("run"))


def open_session(db: Db, key: str, *, agent_id: str, kind: str, audience: str) -> SessionRow:
    session = db.get(SessionRow, key)
    if session is None:
        session = SessionRow(key=key, agent_id=agent_id, kind=kind, audience=audience)
        db.add(session)
    session.audience = audience  # an import can't tell from its key that a thread is private
    return session


def open_routed(db: Db, to: Route) -> SessionRow:
    return open_session(db, to.session_key, agent_id=to.agent_id, kind=to.session_kind, audience=to.audience)


def all_sessions(db: Db, *, archived: bool = True, audience: str | None = None) -> Sequence[SessionRow]:
    query = select(SessionRow).order_by(col(SessionRow.updated_at).desc())
    if audience is not None:
        query = query.where(SessionRow.audience == audience)
    if not archived:
        query = query.where(or_(col(SessionRow.archive_at).is_(None), col(SessionRow.archive_at) > now()))
    return db.exec(query).all()


def worlds_of(db: Db, audience: str) -> Sequence[SessionRow]:
    """An audience's own worlds, the last changed first."""
    return db.all(_WORLDS, audience=audience)


def ancestry(db: Db, key: str | None) -> list[SessionRow]:
    """The session, its parent, and so on up."""
    session = db.get(SessionRow, key) if key else None
    return [session, *ancestry(db, session.parent_key)] if session else []


def descendants(db: Db, key: str) -> list[str]:
    """The keys of the children below a session, at any depth, without archived ones."""
    children = db.exec(select(SessionRow).filter_by(parent_key=key, kind="subagent")).all()
    return [each for child in children if not child.is_archived for each in (child.key, *descendants(db, child.key))]


class _Extras(TypedDict, total=False):
    kind: InboxKind
    run_id: str | None
    attachments: tuple[Attachment, ...]
    call: ToolCall
    footer: str
    fallback: str


def new_row(envelope: Envelope, source_id: str, message: UserMessage, **extras: Unpack[_Extras]) -> InboxRow:
    return InboxRow.of(envelope, source_id=source_id, message=message, **extras)


def add(db: Db, row: InboxRow) -> None:
    """Store the row as it is now, and wake its session."""
    db.insert(row)
    db.info.pop("open rows", None)
    notify(db, "session", row.session_key)


def add_note(db: Db, work: WorkRow, session_key: str, source_id: str, note: UserMessage) -> None:
    add(db, new_row(replace(work.envelope, session_key=session_key), source_id, note, kind="note"))


def by_source(db: Db, source_id: str) -> InboxRow | None:
    return db.exec(select(InboxRow).where(InboxRow.source_id == source_id)).first()


def in_state(db: Db, session_key: str, *states: str) -> Sequence[InboxRow]:
    """A session's rows in these states, oldest first; never done ones. They are read once for each transaction."""
    known = db.info.setdefault("open rows", {})
    if session_key not in known:
        known[session_key] = db.all(_OPEN_ROWS, key=session_key)
    return [row for row in known[session_key] if row.state in states]


@event.listens_for(Db, "after_soft_rollback")
def _forget_open_rows(db: Db, _transaction: object) -> None:
    db.info.pop("open rows", None)


def live_run(db: Db, session_key: str) -> RunRow | None:
    """The session's running or parked run. It always has inbox rows, so without any no query is made."""
    return db.first(_LIVE_RUN, key=session_key) if in_state(db, session_key, "claimed", "taken") else None


def waits_of(db: Db, run: RunRow) -> Sequence[WaitRow]:
    return db.all(_WAITS, run=run.id)


def wake(db: Db, run: RunRow) -> None:
    run.wake_at = now()
    notify(db, "session", run.session_key)


def cancelled_among(db: Db, run_ids: Sequence[str]) -> Sequence[str]:
    return db.all(_CANCELLED, ids=list(run_ids))


def is_busy(db: Db, session_key: str) -> bool:
    return bool(in_state(db, session_key, *_OPEN))


def person_waits(db: Db, session_key: str) -> bool:
    return any(row.kind != "note" and row.from_person for row in in_state(db, session_key, "pending"))


def count_pending(db: Db, audience: str) -> int:
    return db.exec(select(func.count()).where(InboxRow.state == "pending", InboxRow.audience == audience)).one()


def state_of(db: Db, session_key: str) -> str:
    if run := live_run(db, session_key):
        return "waiting" if run.state == "parked" else "running"
    return "queued" if is_busy(db, session_key) else "idle"


def sessions_with_work(db: Db, channel: str | None = None, chat: str | None = None) -> list[str]:
    """Sessions with a live run or rows that wait, oldest work first."""
    if channel is None and chat is None:
        return list(dict.fromkeys(db.all(_WITH_WORK)))
    query = _WITH_WORK if channel is None else _WITH_WORK.where(InboxRow.channel == channel)
    if chat is not None:
        query = query.where(InboxRow.chat == chat, ~col(InboxRow.to_person))
    return list(dict.fromkeys(db.exec(query)))


def sessions_to_wake(db: Db, channel: str | None = None) -> list[str]:
    """Sessions with work, except those whose run is parked and has nothing new to look at."""
    if not (with_work := sessions_with_work(db, channel)):
        return []
    parked = set(db.all(_ASLEEP, now=now()))
    if parked:
        parked -= set(db.all(_WITH_NEWS))
    return [key for key in with_work if key not in parked]


def trigger_is_busy(db: Db, trigger_id: str) -> bool:
    return db.first(_OPEN_OF_TRIGGER, trigger=trigger_id) is not None


def last_origin(db: Db, address: Address) -> Origin | None:
    """The origin of the last message at this address, or else in its chat."""
    asked = select(col(InboxRow.origin)).where(_IS_USER_TURN).order_by(col(InboxRow.id).desc()).limit(1)
    if origin := db.exec(asked.where(at(InboxRow, address))).first():
        return origin
    origin = db.exec(asked.where(InboxRow.channel == address.channel, InboxRow.chat == address.chat)).first()
    return origin and replace(origin, thread=address.thread, private_thread=False)


def was_asked_at(db: Db, address: Address, session_key: str | None = None) -> bool:
    query = select(InboxRow.id).where(at(InboxRow, address), InboxRow.kind == "message", _IS_USER_TURN)
    if session_key is not None:
        query = query.where(InboxRow.session_key == session_key)
    return db.exec(query.limit(1)).first() is not None
