"""The append-only record of each session."""

from collections.abc import Iterator, Sequence

from sqlmodel import col, func, select

from gateway.agent.entries import AssistantMessage, Entry
from gateway.clock import now
from gateway.store.database import Db
from gateway.store.tables import EntryRow, SessionRow


class SessionLost(Exception):
    """Somebody else holds the session now."""


def hold(db: Db, key: str, epoch: int) -> SessionRow:
    session = db.get_one(SessionRow, key)
    if session.epoch != epoch:
        raise SessionLost(key)
    return session


def append(db: Db, session: SessionRow, run_id: str | None, entry: Entry) -> None:
    """The caller holds the session: it has passed `hold`, or raised the epoch itself."""
    db.add(
        EntryRow(
            session_key=session.key,
            session_id=session.session_id,
            audience=session.audience,
            run_id=run_id,
            kind=entry.kind,
            entry=entry,
        )
    )
    session.updated_at = now()
    if isinstance(entry, AssistantMessage):
        session.context_tokens = entry.usage.input_tokens + entry.usage.output_tokens


def conversation(db: Db, session: SessionRow) -> list[Entry]:
    """The entries since /new, from the latest compaction on."""
    return [row.entry for row in conversation_rows(db, session)]


def conversation_rows(db: Db, session: SessionRow) -> Sequence[EntryRow]:
    here = EntryRow.session_id == session.session_id
    start = db.exec(select(func.max(EntryRow.id)).where(here, EntryRow.kind == "compaction")).one()
    return db.exec(select(EntryRow).where(here, col(EntryRow.id) >= (start or 0)).order_by(col(EntryRow.id))).all()


def latest(db: Db, session: SessionRow, kinds: Sequence[str], limit: int) -> list[EntryRow]:
    """Oldest first, compacted ones included."""
    # `+ ""` keeps the planner on the index that is already in order.
    query = select(EntryRow).where(EntryRow.session_id == session.session_id, (col(EntryRow.kind) + "").in_(kinds))
    return list(db.exec(query.order_by(col(EntryRow.id).desc()).limit(limit)))[::-1]


def of_run(db: Db, run_id: str) -> list[Entry]:
    return list(db.exec(select(col(EntryRow.entry)).where(EntryRow.run_id == run_id).order_by(col(EntryRow.id))))


def everything(db: Db, session_key: str) -> Iterator[EntryRow]:
    query = select(EntryRow).where(EntryRow.session_key == session_key).order_by(col(EntryRow.id))
    return iter(db.exec(query.execution_options(yield_per=500)))
