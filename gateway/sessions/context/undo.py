"""Takes a chat's last exchange out of view and of search. The transcript keeps it, with an entry that says so."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sqlmodel import col, or_, select

from gateway.agent.models.entries import Compaction, Entry, Flush, Message, Undo, UserMessage
from gateway.agent.prompt import SPOKEN, gateway_note, latest_header, messages_of
from gateway.agent.sizes import measure
from gateway.sessions.context import forget, history
from gateway.store import approvals, forgotten, transcript
from gateway.store.database import Db
from gateway.store.envelope import Results, UserTurn
from gateway.store.tables import EntryRow, InboxRow, RunRow, SessionRow

_OVERHEARD = re.compile(r'^<data source="earlier in this chat">\n.*?\n</data>', re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Exchange:
    """A person's request, with the answer and all the work that led to it."""

    run: RunRow | None
    """None if it was imported."""
    asked: Sequence[InboxRow]
    """The request's messages, and later edits of them."""
    rows: Sequence[EntryRow]
    """Its own messages in the transcript."""
    since: Sequence[EntryRow]
    """Every message from its first on. Some may not be its own, such as a job's output."""


def last_exchange(db: Db, session: SessionRow) -> Exchange | None:
    standing = transcript.standing(db, session.session_id)
    spoken = select(EntryRow).where(*standing, EntryRow.kind == "user").order_by(col(EntryRow.id).desc()).limit(1)
    is_request = select(RunRow.id).where(RunRow.id == EntryRow.run_id, RunRow.triggered_by(UserTurn)).exists()
    spoken = spoken.where(or_(is_request, col(EntryRow.run_id).is_(None)))
    last = db.exec(spoken).first()
    while last and not _is_from_person(last):
        last = db.exec(spoken.where(col(EntryRow.id) < last.id)).first()
    if last is None:
        return None
    run = db.get(RunRow, last.run_id) if last.run_id else None
    first = db.exec(select(EntryRow.id).filter_by(run_id=run.id).order_by(col(EntryRow.id))).first() if run else last.id
    later = select(EntryRow).where(*standing, col(EntryRow.id) >= first).order_by(col(EntryRow.id))
    since = [row for row in db.exec(later) if isinstance(row.entry, Message)]
    asked = _asked(db, run) if run else []
    # What its children reported later belongs to it, as a note or as a run.
    triggers = [row.trigger_id for row in asked]
    caused = select(InboxRow).filter_by(session_key=session.key).where(col(InboxRow.trigger_id).in_(triggers))
    notes = [row.message for row in db.exec(caused)]
    reports = select(RunRow.id).where(col(RunRow.trigger_id).in_(triggers), RunRow.triggered_by(Results))
    runs = {last.run_id, *db.exec(reports)}

    def is_own(row: EntryRow) -> bool:
        if isinstance(entry := row.entry, UserMessage) and entry.note and not (entry.tag and row.run_id):
            return entry in notes
        return row.run_id in runs

    return Exchange(run, asked, list(filter(is_own, since)), since)


def _is_from_person(row: EntryRow) -> bool:
    """Whether it is a request. One that is only a file that could not be read is stored as a note."""
    return isinstance(entry := row.entry, UserMessage) and (not entry.note or bool(row.run_id and entry.sent_at))


def _asked(db: Db, run: RunRow) -> list[InboxRow]:
    done = select(InboxRow).filter_by(state="done", session_key=run.session_key).where(InboxRow.triggered_by(UserTurn))
    done = done.filter_by(channel=run.channel, chat=run.chat)  # by which they have an index
    rows = db.exec(done.filter_by(run_id=run.id, kind="message").order_by(col(InboxRow.id))).all()
    same_message = col(InboxRow.message_id).in_([row.message_id for row in rows if row.message_id])
    notes = db.exec(done.filter_by(kind="note").where(same_message).order_by(col(InboxRow.id)))
    return [*rows, *(note for note in notes if note.message.sent_at)]


def take_back(db: Db, session: SessionRow, exchange: Exchange) -> None:
    """Append the entries that leave the context as if the exchange had not happened."""
    current = transcript.conversation(db, session)
    gone = {row.id for row in exchange.rows if row.id}
    view, count = messages_of(current), len(exchange.since)
    if _ends_with(view, exchange.since):
        base = [row.entry for row in transcript.conversation_rows(db, session) if row.id not in gone]
        others = [message for message, row in zip(view[-count:], exchange.since, strict=True) if row.id not in gone]
        kept = [*view[:-count], *others]
    else:  # a summary retells it, so the context goes back to before that summary
        base = transcript.before(db, exchange.since[0]) + [row.entry for row in exchange.since if row.id not in gone]
        base = _without_forgotten(db, session, exchange, base)
        kept = messages_of(base)
    read, written = history.files_touched(base)
    compaction = Compaction(
        how="undo",
        summary=history.last_compaction(base).summary,
        kept=tuple(kept),
        files_read=read,
        files_written=written,
        scale=measure(current).scale,
    )
    header = [each] if (each := latest_header(current)) else []
    compaction = compaction.model_copy(update={"tokens": measure([compaction, *header]).total})
    flushed = [entry for entry in base if isinstance(entry, Flush)]
    added: list[Entry] = [Undo(entry_ids=tuple(sorted(gone))), compaction, *header, *flushed]
    for entry in added:
        transcript.append(db, session, None, entry)
    its_own = col(approvals.ApprovalRow.run_id).in_({row.run_id for row in exchange.rows})
    approvals.withdraw(db, approvals.waiting(db, its_own), "its request was taken back")


def _ends_with(view: Sequence[Message], rows: Sequence[EntryRow]) -> bool:
    """Whether all of these messages are still in view, though they may have been trimmed or masked."""
    return list(map(_outline, view[-len(rows) :])) == [_outline(row.entry) for row in rows]


def _outline(entry: Entry) -> object:
    return (entry.tag, entry.sent_at) if isinstance(entry, UserMessage) else entry.kind


def _without_forgotten(db: Db, session: SessionRow, exchange: Exchange, entries: list[Entry]) -> list[Entry]:
    """Apply again what /forget has taken out since the exchange began, which the raw transcript still has."""
    for request in forgotten.confirmed(db, session.audience):
        if request.confirmed_at and request.confirmed_at >= exchange.since[0].created_at:
            entries = forget.view_without(entries, request.text) or entries
    return entries


def request_of(db: Db, session: SessionRow, exchange: Exchange) -> UserMessage:
    """The exchange's request as one message, with its files, and its latest wording if it was edited."""
    parts: list[Entry] = [row.message for row in exchange.asked] or [exchange.rows[0].entry]
    replies = [row.entry for row in exchange.rows if not isinstance(row.entry, UserMessage)]
    masked = messages_of(_without_forgotten(db, session, exchange, parts + replies))
    said = [message for message in masked if isinstance(message, UserMessage)]
    # An edit takes the place of its message, but that of a voice note has only the caption.
    versions = [(row.message_id or row.source_id, SPOKEN in row.message.attached) for row in exchange.asked]
    latest = dict(zip(versions or [("", False)], said, strict=True))
    quoted = dict.fromkeys(message.preface.partition("\n")[2] for message in said)
    return UserMessage(
        content="\n\n".join(message.content for message in latest.values()),
        name=said[0].name,
        preface="\n".join(filter(None, quoted)),
        attached="\n".join(filter(None, (message.attached for message in said))),
        images=tuple(image for message in said for image in message.images),
    )


def keep_overheard(db: Db, session: SessionRow, request: UserMessage) -> None:
    """Put back what others had said in the group, which came into view with the request and is not its to take."""
    if said := _OVERHEARD.findall(request.preface):
        transcript.append(db, session, None, gateway_note("\n".join(said), "overheard"))
