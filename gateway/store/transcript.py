"""The append-only record of each session."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import bindparam
from sqlmodel import col, func, select

from gateway.agent.models.entries import ENTRY, AssistantMessage, Compaction, Entry, Undo, UserMessage
from gateway.store import fragments, search
from gateway.store.columns import WholeJson
from gateway.store.database import Db
from gateway.store.search.search_index import remove_entries
from gateway.store.tables import EntryRow, SessionRow
from gateway.util.clock import now

_HERE = EntryRow.session_id == bindparam("session_id")
_LAST_COMPACTION = (
    select(func.max(EntryRow.id)).where(_HERE, EntryRow.kind == "compaction").correlate(None).scalar_subquery()
)
_IN_VIEW = (_HERE, col(EntryRow.id) >= func.coalesce(_LAST_COMPACTION, 0))
_VIEW_ROWS = select(EntryRow).where(*_IN_VIEW).order_by(col(EntryRow.id))
_VIEW = select(col(EntryRow.kind), WholeJson(col(EntryRow.entry))).where(*_IN_VIEW).order_by(col(EntryRow.id))
_OF_RUN = select(col(EntryRow.entry)).where(EntryRow.run_id == bindparam("run")).order_by(col(EntryRow.id))

# A header is long, is read at every turn, and is the same in many sessions.
_read_header = lru_cache(32)(ENTRY.validate_json)


class SessionLost(Exception):
    """Another worker has taken the session over, or its run was cancelled."""


def hold(db: Db, key: str, epoch: int) -> SessionRow:
    """Return the session, or raise `SessionLost` if its epoch has changed."""
    session = db.get(SessionRow, key)
    if session is None or session.epoch != epoch:  # it is gone if its channel was renamed, and its key with it
        raise SessionLost(key)
    return session


def append(db: Db, session: SessionRow, run_id: str | None, entry: Entry) -> None:
    """Append an entry. The caller must hold the session: it has passed `hold`, or raised the epoch itself."""
    append_rows(db, session, [new_row(session, run_id, entry)])


def append_history(db: Db, session: SessionRow, cut: list[str]) -> None:
    """Append an API request's history, which was cut with `fragments.of_compaction` outside the transaction."""
    row = new_row(session, None, Compaction(how="history"))
    vars(row)["entry"] = fragments.store(db, cut)
    db.insert(row)


def new_row(session: SessionRow, run_id: str | None, entry: Entry) -> EntryRow:
    place: dict[str, Any] = {"session_key": session.key, "session_id": session.session_id, "audience": session.audience}
    return EntryRow(**place, run_id=run_id, kind=entry.kind, entry=entry)


def append_rows(db: Db, session: SessionRow, rows: Sequence[EntryRow]) -> None:
    session.updated_at = now()
    for row in rows:
        entry = row.entry
        vars(row)["entry"] = fragments.stored_form(db, entry, session.kind)
        db.insert(row)
        vars(row)["entry"] = entry
        if isinstance(entry, AssistantMessage):
            session.context_tokens = entry.usage.input_tokens + entry.usage.output_tokens
            if not session.is_one_off:
                search.add(db, row, entry.name or session.agent_id, session.session_id)
        elif isinstance(entry, UserMessage) and _is_worth_finding(session, entry):
            search.add(db, row, session.agent_id, session.session_id)
        elif isinstance(entry, Undo):
            remove_entries(db, entry.entry_ids)
        elif isinstance(entry, Compaction) and entry.how == "undo":
            session.context_tokens = entry.tokens
            session.view_from = _first_kept(db, row, entry) if entry.summary else 0
        elif isinstance(entry, Compaction) and entry.how not in ("forget", "history"):
            session.context_tokens = entry.tokens
            session.compactions += 1
            if entry.how != "trim":
                session.view_from = _first_kept(db, row, entry)


def _is_worth_finding(session: SessionRow, message: UserMessage) -> bool:
    """Whether to index a message. A job's own words are the same at each firing."""
    is_repeated = bool(message.tag) if message.note else session.kind == "cron"
    return not (is_repeated or session.kind == "world" or session.is_one_off)


def _first_kept(db: Db, row: EntryRow, compaction: Compaction) -> int:
    """The id of the first entry that a compaction keeps: a tail, but for the summary and maybe the live request."""
    spoken = sum(message.kind != "result" for message in compaction.kept[1:])
    before = select(EntryRow.id).where(*standing(db, row.session_id), col(EntryRow.id) < row.id)
    before = before.where((col(EntryRow.kind) + "").in_(("user", "assistant"))).order_by(col(EntryRow.id).desc())
    return min([row.id or 0, *filter(None, db.exec(before.limit(spoken)))])


def undone(db: Db, **where: str) -> set[int]:
    """The ids of the entries that were undone, in a session or in one of its conversations."""
    undos = db.exec(select(col(EntryRow.entry)).filter_by(kind="undo", **where))
    return {entry_id for undo in undos if isinstance(undo, Undo) for entry_id in undo.entry_ids}


def standing(db: Db, session_id: str) -> tuple[Any, ...]:
    """The SQL conditions for a conversation's entries, without those that were undone."""
    return EntryRow.session_id == session_id, col(EntryRow.id).not_in(undone(db, session_id=session_id))


def before(db: Db, row: EntryRow) -> list[Entry]:
    """The conversation as it was just before this entry."""
    earlier = (EntryRow.session_id == row.session_id, col(EntryRow.id) < row.id)
    start = db.exec(select(func.max(EntryRow.id)).where(*earlier, EntryRow.kind == "compaction")).one()
    query = select(col(EntryRow.entry)).where(*earlier, col(EntryRow.id) >= (start or 0))
    return list(db.exec(query.order_by(col(EntryRow.id))))


def conversation(db: Db, session: SessionRow) -> list[Entry]:
    """The entries since /new, from the latest compaction on."""
    stored = db.all(_VIEW, session_id=session.session_id)
    return [_read_header(text) if kind == "header" else ENTRY.validate_json(text) for kind, text in stored]


def conversation_rows(db: Db, session: SessionRow) -> Sequence[EntryRow]:
    return db.all(_VIEW_ROWS, session_id=session.session_id)


def latest(db: Db, session: SessionRow, kinds: Sequence[str], limit: int) -> list[EntryRow]:
    """The session's last entries of these kinds, oldest first, with compacted ones and without undone ones."""
    # `+ ""` keeps the planner on the index that is already in order.
    query = select(EntryRow).where(*standing(db, session.session_id), (col(EntryRow.kind) + "").in_(kinds))
    return list(db.exec(query.order_by(col(EntryRow.id).desc()).limit(limit)))[::-1]


def of_run(db: Db, run_id: str) -> list[Entry]:
    return db.all(_OF_RUN, run=run_id)


def everything(db: Db, session_key: str) -> Iterator[EntryRow]:
    """All of a session's entries. The history of an API request comes as a row for each message."""
    query = select(EntryRow).where(EntryRow.session_key == session_key).order_by(col(EntryRow.id))
    for row in db.exec(query.execution_options(yield_per=500)):
        if isinstance(row.entry, Compaction) and row.entry.how == "history":
            shared = {name: getattr(row, name) for name in EntryRow.model_fields.keys() - {"kind", "entry"}}
            yield from (EntryRow(**shared, kind=each.kind, entry=each) for each in row.entry.kept)
        else:
            yield row
