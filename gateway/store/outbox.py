"""The outbox: messages that wait to be sent to chats, and those that have been."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam, case
from sqlmodel import col, func, select, update

from channels.types import Address, Button, File
from gateway.store.database import Db, notify
from gateway.store.places import at, columns
from gateway.store.tables import OutboxRow, RunRow, new_id
from gateway.util.clock import now

OF_RUN = "run:"
MAX_FILES = 10
"""The most files that the runs of one request may send."""
_BACKLOG = 3
_BY_DELIVERY_ID = select(OutboxRow).where(OutboxRow.delivery_id == bindparam("id"))
_IN_CHAT = (
    OutboxRow.state == "pending",
    OutboxRow.channel == bindparam("channel"),
    OutboxRow.chat == bindparam("chat"),
)
_PENDING_IN_CHAT = select(OutboxRow).where(*_IN_CHAT)
_NEXT_IN_CHAT = _PENDING_IN_CHAT.order_by(col(OutboxRow.id)).limit(1)
_FIRST_ATTEMPTS = select(OutboxRow.attempts).where(*_IN_CHAT).order_by(col(OutboxRow.id)).limit(_BACKLOG)
_DRAFTS = select(OutboxRow).where(OutboxRow.state == "draft", *_IN_CHAT[1:])
_TEXTS_OF_RUN = (
    select(OutboxRow)
    .where(OutboxRow.run_id == bindparam("run"), col(OutboxRow.file_name).is_(None))
    .order_by(col(OutboxRow.id))
)
_HAS_TO_WAIT = (col(OutboxRow.tried_at) <= bindparam("now")) & (col(OutboxRow.due_at) > bindparam("now"))
_CHATS_DUE = (
    select(OutboxRow.channel, OutboxRow.chat)
    .where(OutboxRow.state == "pending")
    .group_by(col(OutboxRow.channel), col(OutboxRow.chat))
    .having(func.max(case((_HAS_TO_WAIT, 1), else_=0)) == 0)
)
_IS_DROPPED = select(OutboxRow.dropped).where(OutboxRow.id == bindparam("row_id"))
_CHANGE = update(OutboxRow).where(col(OutboxRow.id) == bindparam("row_id"))


def reply_id(run_id: str) -> str:
    return OF_RUN + run_id


def by_delivery_id(db: Db, delivery_id: str) -> OutboxRow | None:
    return db.first(_BY_DELIVERY_ID, id=delivery_id)


def post(
    db: Db, delivery_id: str, address: Address, text: str, buttons: Sequence[Button] = (), file: File | None = None
) -> None:
    """Queue a message once. It takes the place of a preview with the same id; with no text it only removes that."""
    row = by_delivery_id(db, delivery_id)
    if row is None and (text or file):
        _remove_previews(db, address)
        row = OutboxRow(delivery_id=delivery_id, **columns(address))
        db.add(row)
    elif row is None or row.state != "draft":
        return
    row.state, row.text, row.buttons = "pending", text, tuple(buttons)
    if file:
        row.file_name, row.file_content = file.name, file.content
    notify(db, "chat", (row.channel, row.chat))


def _remove_previews(db: Db, address: Address) -> None:
    """Queue the removal of previews above a new message. A reply that replaced one would be out of order."""
    for draft in db.all(_DRAFTS, channel=address.channel, chat=address.chat):
        if draft.thread == address.thread and draft.delivery_id.startswith(OF_RUN):
            draft.state, draft.delivery_id = "pending", f"preview:{draft.key}"
            db.flush()


def post_early(db: Db, run: RunRow, number: int, text: str) -> None:
    """Queue text from a run that is still going. It replaces the run's preview, and the next one starts below."""
    post(db, reply_id(run.id), run.address, text)
    _mark_early(db, reply_id(run.id), run, f"{reply_id(run.id)}:{number}")


def post_file(db: Db, run: RunRow, caption: str, file: File) -> bool:
    """Queue a file. Returns False instead if the run's request has already sent `MAX_FILES`."""
    of_request = col(OutboxRow.run_id).in_(select(RunRow.id).where(RunRow.trigger_id == run.trigger_id))
    if db.exec(select(func.count()).where(of_request, col(OutboxRow.file_name).is_not(None))).one() >= MAX_FILES:
        return False
    post(db, delivery_id := f"file:{new_id()}", run.address, caption, file=file)
    _mark_early(db, delivery_id, run, delivery_id)
    return True


def _mark_early(db: Db, posted_as: str, run: RunRow, delivery_id: str) -> None:
    if row := by_delivery_id(db, posted_as):
        row.delivery_id, row.run_id = delivery_id, run.id
        db.flush()


def texts_of_run(db: Db, run_id: str) -> list[OutboxRow]:
    """The texts that `post_early` has queued for a run, oldest first."""
    return db.all(_TEXTS_OF_RUN, run=run_id)


def drop(db: Db, row: OutboxRow) -> None:
    row.dropped, row.tried_at = True, None
    notify(db, "chat", (row.channel, row.chat))


def pending_in_chat(db: Db, channel: str, chat: str) -> Sequence[OutboxRow]:
    return db.all(_PENDING_IN_CHAT, channel=channel, chat=chat)


def open_draft(db: Db, delivery_id: str, address: Address) -> OutboxRow | None:
    """The row for a preview, or None while earlier messages wait, which a preview must not overtake."""
    if address.to_person or next_in_chat(db, address.channel, address.chat):
        return None
    row, run = by_delivery_id(db, delivery_id), db.get(RunRow, delivery_id.removeprefix(OF_RUN))
    if run and run.state == "ended":  # nothing would ever replace it
        return None
    if row is None:
        row = OutboxRow(delivery_id=delivery_id, state="draft", **columns(address))
        db.add(row)
    return row if row.state == "draft" else None


def readdress(db: Db, channel: str, user: str, new: str) -> None:
    """Point the rows that wait for a person at their direct chat."""
    waiting = update(OutboxRow).where(col(OutboxRow.state) == "pending", col(OutboxRow.to_person))
    db.exec(waiting.filter_by(channel=channel, chat=user).values(chat=new, to_person=False))
    _remove_previews(db, Address(channel, new))
    notify(db, "chat", (channel, new))


def next_in_chat(db: Db, channel: str, chat: str) -> OutboxRow | None:
    return db.first(_NEXT_IN_CHAT, channel=channel, chat=chat)


def head_of_chat(db: Db, channel: str, chat: str) -> tuple[OutboxRow | None, bool]:
    """The next row, and whether more wait behind it."""
    return next_in_chat(db, channel, chat), len(db.all(_FIRST_ATTEMPTS, channel=channel, chat=chat)) > 1


def is_backed_up(db: Db, address: Address) -> bool:
    """Whether replies are queuing for the platform's rate limit, and not because of an outage."""
    attempts = db.all(_FIRST_ATTEMPTS, channel=address.channel, chat=address.chat)
    return len(attempts) == _BACKLOG and not any(attempts)


def chats_due(db: Db) -> list[tuple[str, str]]:
    return db.all(_CHATS_DUE, now=now())


def count_pending(db: Db) -> int:
    return db.exec(select(func.count()).where(OutboxRow.state == "pending")).one()


def is_dropped(db: Db, row_id: int | None) -> bool:
    return bool(db.first(_IS_DROPPED, row_id=row_id))


def change(db: Db, /, row_id: int | None, **values: Any) -> None:
    db.run(_CHANGE, row_id=row_id, **values)


def has_spoken_at(db: Db, address: Address) -> bool:
    return db.exec(select(OutboxRow.id).where(at(OutboxRow, address)).limit(1)).first() is not None


def listing(db: Db, states: Sequence[str], channel: str | None = None) -> Sequence[OutboxRow]:
    query = select(OutboxRow).where(col(OutboxRow.state).in_(states))
    if channel is not None:
        query = query.where(OutboxRow.channel == channel)
    return db.exec(query.order_by(col(OutboxRow.id))).all()


def retry(db: Db, row: OutboxRow) -> None:
    """Make a row due now, with another day of attempts. Parts that have arrived are not sent again."""
    row.state, row.due_at, row.attempts, row.refused = "pending", now(), 0, False
    row.failing_since = row.tried_at = None
    notify(db, "chat", (row.channel, row.chat))


def retry_now(db: Db, channel: str) -> None:
    for row in listing(db, ["pending"], channel):
        retry(db, row)
