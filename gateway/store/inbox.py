"""Sessions and the work that waits for them."""

from collections.abc import Sequence

from sqlmodel import col, select

from channels.types import Address
from gateway.store.database import Db, hint
from gateway.store.places import at
from gateway.store.tables import InboxRow, RunRow, SessionRow


def open_session(db: Db, key: str, *, agent_id: str, kind: str, audience: str) -> SessionRow:
    session = db.get(SessionRow, key)
    if session is None:
        session = SessionRow(key=key, agent_id=agent_id, kind=kind, audience=audience)
        db.add(session)
    return session


def all_sessions(db: Db) -> Sequence[SessionRow]:
    return db.exec(select(SessionRow).order_by(col(SessionRow.updated_at).desc())).all()


def add(db: Db, row: InboxRow) -> None:
    db.add(row)
    hint(db, "session", row.session_key)


def by_source(db: Db, source_id: str) -> InboxRow | None:
    return db.exec(select(InboxRow).where(InboxRow.source_id == source_id)).first()


def in_state(db: Db, session_key: str, state: str) -> Sequence[InboxRow]:
    query = select(InboxRow).where(InboxRow.state == state, InboxRow.session_key == session_key)
    return db.exec(query.order_by(col(InboxRow.id))).all()


def live_run(db: Db, session_key: str) -> RunRow | None:
    return db.exec(select(RunRow).where(RunRow.state == "running", RunRow.session_key == session_key)).first()


def cancelled_among(db: Db, run_ids: Sequence[str]) -> Sequence[str]:
    return db.exec(select(RunRow.id).where(col(RunRow.id).in_(run_ids), RunRow.outcome == "cancelled")).all()


def is_busy(db: Db, session_key: str) -> bool:
    return live_run(db, session_key) is not None or bool(in_state(db, session_key, "pending"))


def sessions_with_work(db: Db, channel: str | None = None, chat: str | None = None) -> list[str]:
    """Sessions with a run to go on with or rows that wait, oldest work first."""
    query = select(InboxRow.session_key).where(col(InboxRow.state).in_(("pending", "taken")))
    if channel is not None:
        query = query.where(InboxRow.channel == channel)
    if chat is not None:
        query = query.where(InboxRow.chat == chat)
    return list(dict.fromkeys(db.exec(query.order_by(col(InboxRow.id)))))


def was_asked_at(db: Db, address: Address, session_key: str | None = None) -> bool:
    query = select(InboxRow.id).where(at(InboxRow, address), InboxRow.kind == "message")
    if session_key is not None:
        query = query.where(InboxRow.session_key == session_key)
    return db.exec(query.limit(1)).first() is not None
