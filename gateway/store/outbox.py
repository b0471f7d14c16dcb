"""The outbox: messages that wait to be sent to chats, and those that have been."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import bindparam, case
from sqlmodel import col, delete, func, select, update

from channels.types import Address, Button, File, Incoming, Question
from gateway.store.database import Db, notify
from gateway.store.envelope import SessionCommand, UserTurn
from gateway.store.places import at, columns, current
from gateway.store.scopes import Scope, outbox_of
from gateway.store.tables import InboxRow, OutboxRow, RunRow, WorkRow, new_id
from gateway.store.tasks import TaskRow
from gateway.util.clock import now

OF_RUN = "run:"
MAX_FILES = 10
"""The most files that the runs of one request may send."""
_BACKLOG = 3
_BY_DELIVERY_ID = select(OutboxRow).where(OutboxRow.delivery_id == bindparam("id"))
_IS_DISCARDED_PREVIEW = col(OutboxRow.delivery_id).like("preview:%")
_IS_QUEUED = (col(OutboxRow.state) == "pending") & ~_IS_DISCARDED_PREVIEW
_OF_CHAT = (OutboxRow.channel == bindparam("channel"), OutboxRow.chat == bindparam("chat"))
_IN_CHAT = (_IS_QUEUED, *_OF_CHAT)
_PENDING_IN_CHAT = select(OutboxRow).where(*_IN_CHAT)
_NEXT_IN_CHAT = _PENDING_IN_CHAT.order_by(col(OutboxRow.id)).limit(1)
_IS_TEXT = col(OutboxRow.file_name).is_(None)
_NEXT_TEXT = _NEXT_IN_CHAT.where(_IS_TEXT, col(OutboxRow.id).not_in(bindparam("passed", expanding=True)))
_FIRST_ATTEMPTS = select(OutboxRow.attempts).where(*_IN_CHAT).order_by(col(OutboxRow.id)).limit(_BACKLOG)
_FIRST_TEXT_ATTEMPTS = _FIRST_ATTEMPTS.where(_IS_TEXT)
_DRAFTS = select(OutboxRow).where(OutboxRow.state == "draft", *_OF_CHAT)
_DISCARDED = select(OutboxRow).where(OutboxRow.state == "pending", _IS_DISCARDED_PREVIEW)
_ASKED = select(InboxRow).where(
    InboxRow.trigger_id == bindparam("trigger"), InboxRow.triggered_by(UserTurn, SessionCommand)
)
TO_OWN_CHAT = col(OutboxRow.chat_key).is_(None)
_TEXTS_OF_RUN = (
    select(OutboxRow).where(OutboxRow.run_id == bindparam("run"), _IS_TEXT, TO_OWN_CHAT).order_by(col(OutboxRow.id))
)
_HAS_TO_WAIT = (col(OutboxRow.tried_at) <= bindparam("now")) & (col(OutboxRow.due_at) > bindparam("now"))
_CHATS_DUE = (
    select(OutboxRow.channel, OutboxRow.chat)
    .where(_IS_QUEUED)
    .group_by(col(OutboxRow.channel), col(OutboxRow.chat))
    .having(func.max(case((_HAS_TO_WAIT & _IS_TEXT, 1), else_=0)) == 0)
    .having(func.min(case((_HAS_TO_WAIT, 1), else_=0)) == 0)
)
_CHANGE = update(OutboxRow).where(col(OutboxRow.id) == bindparam("row_id"))
_CHANGE_UNLESS_DROPPED = _CHANGE.where(~col(OutboxRow.dropped))


def scope(address: Address) -> Scope:
    """The scope of a write that changes only this chat's outbox."""
    return Scope((outbox_of(address.channel, address.chat),))


def reply_id(run_id: str) -> str:
    return OF_RUN + run_id


def by_delivery_id(db: Db, delivery_id: str) -> OutboxRow | None:
    return db.first(_BY_DELIVERY_ID, id=delivery_id)


def question_of(db: Db, work: WorkRow | Incoming) -> Question | None:
    """The message from which the work descends, if a person wrote it in the work's chat."""
    if isinstance(work, Incoming):
        return Question(work.id, work.author.id, work.kind, work.message_id)
    is_message = isinstance(work, InboxRow) and work.from_person
    asked = work if is_message else db.first(_ASKED, trigger=work.trigger_id)
    if not isinstance(asked, InboxRow) or asked.origin is None or asked.address != work.address:
        return None
    incoming_id = asked.source_id.removeprefix(f"{asked.channel}:")
    return Question(incoming_id, asked.origin.author.id, asked.origin.kind, work.message_id or asked.message_id)


def post(
    db: Db,
    delivery_id: str,
    address: Address,
    text: str,
    buttons: Sequence[Button] = (),
    file: File | None = None,
    *,
    answers: WorkRow | Incoming | None = None,
) -> None:
    """Queue a message once. It takes the place of a preview with the same id; with no text it only removes that."""
    here = current(db, address)
    db.lock(*outbox_of(here.channel, here.chat))
    if (row := by_delivery_id(db, delivery_id)) and row.state != "draft":
        return
    if here != address:  # the chat has moved, and the ids of its messages have not
        address, answers = here, None
    if row and text and row.preview_kind == "stream" and row.preview_id:
        row.key = new_id()  # the stream is to be finished as the answer
    elif not (row and text) or delivery_id.startswith(OF_RUN):  # a progress message is edited, and keeps its key
        if row:
            discard(db, row)
        if not (text or file):
            return
        _remove_previews(db, address)
        row = OutboxRow(delivery_id=delivery_id, **columns(address))
    row.state, row.text, row.buttons = "pending", text, tuple(buttons)
    row.question = question_of(db, answers) if answers else None
    if file:
        row.file_name, row.file_content = file.name, file.content
    if row.id is None:
        db.insert(row)
    notify(db, "chat", (row.channel, row.chat))


def _remove_previews(db: Db, address: Address) -> None:
    """Queue the removal of previews above a new message. A stream that was finished there would be out of order."""
    for draft in db.all(_DRAFTS, channel=address.channel, chat=address.chat):
        if draft.thread == address.thread and draft.delivery_id.startswith(OF_RUN):
            discard(db, draft)


def discard(db: Db, draft: OutboxRow) -> None:
    """Queue the removal of a draft's preview, and free its delivery id."""
    draft.state, draft.dropped, draft.delivery_id = "pending", True, f"preview:{draft.key}"
    db.flush()
    notify(db, "preview", draft.delivery_id)


def discard_preview_of(db: Db, row: OutboxRow) -> None:
    """Queue the removal of a preview that its message was to finish, and cannot."""
    draft = OutboxRow(delivery_id="", **columns(row.address))
    draft.preview_id, draft.preview_kind, draft.question = row.preview_id, row.preview_kind, row.question
    db.add(draft)
    discard(db, draft)
    change(db, row.id, preview_id=None)


def discarded_previews(db: Db) -> list[OutboxRow]:
    return db.all(_DISCARDED)


def forget_preview(db: Db, draft: OutboxRow) -> None:
    db.exec(delete(OutboxRow).filter_by(delivery_id=draft.delivery_id))


def post_early(db: Db, run: RunRow, number: int, text: str) -> None:
    """Queue text from a run that is still going. It replaces the run's preview, and the next one starts below."""
    post(db, reply_id(run.id), run.address, text, answers=run)
    _mark_early(db, reply_id(run.id), run, f"{reply_id(run.id)}:{number}")


def post_file(db: Db, run: RunRow, caption: str, file: File) -> bool:
    """Queue a file. Returns False instead if the run's request has already sent `MAX_FILES`."""
    if files_left(db, run) <= 0:
        return False
    post(db, delivery_id := f"file:{new_id()}", run.address, caption, file=file, answers=run)
    _mark_early(db, delivery_id, run, delivery_id)
    return True


def files_left(db: Db, run: RunRow) -> int:
    of_request = col(OutboxRow.run_id).in_(select(RunRow.id).where(RunRow.trigger_id == run.trigger_id))
    return MAX_FILES - db.exec(select(func.count()).where(of_request, ~_IS_TEXT)).one()


def post_elsewhere(
    db: Db, run: RunRow, address: Address, chat_key: str, text: str, files: Sequence[File]
) -> tuple[str, ...]:
    """Queue a run's text and files for the chat of the session `chat_key`. Returns their delivery ids."""
    ids = []
    for words, file in [*([(text, None)] if text else []), *(("", file) for file in files)]:
        ids.append(delivery_id := f"message:{new_id()}")
        post(db, delivery_id, address, words, file=file)
        if row := by_delivery_id(db, delivery_id):
            row.run_id, row.chat_key = run.id, chat_key
    return tuple(ids)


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


def head_of_chat(db: Db, channel: str, chat: str, uploading: Collection[int] = ()) -> tuple[OutboxRow | None, bool]:
    """The next row, and whether more may wait behind it. Texts pass the files that are uploading or have to wait."""
    row = None if uploading else next_in_chat(db, channel, chat)
    if uploading or (row and row.file_name is not None and row.has_to_wait):
        return db.first(_NEXT_TEXT, channel=channel, chat=chat, passed=[0, *uploading]), True
    return row, len(db.all(_FIRST_ATTEMPTS, channel=channel, chat=chat)) > 1


def is_backed_up(db: Db, address: Address) -> bool:
    """Whether replies are queuing for the platform's rate limit, and not because of an outage."""
    attempts = db.all(_FIRST_TEXT_ATTEMPTS, channel=address.channel, chat=address.chat)
    return len(attempts) == _BACKLOG and not any(attempts)


def chats_due(db: Db) -> list[tuple[str, str]]:
    return db.all(_CHATS_DUE, now=now())


def count_pending(db: Db) -> int:
    return db.exec(select(func.count()).where(OutboxRow.state == "pending")).one()


def posted_lately(db: Db, address: Address) -> Sequence[OutboxRow]:
    """The last few rows that other chats' runs have sent to this address within a day, oldest first."""
    sent = select(OutboxRow).where(
        at(OutboxRow, address), ~TO_OWN_CHAT, col(OutboxRow.sent_at) > now() - timedelta(days=1)
    )
    return db.exec(sent.order_by(col(OutboxRow.id).desc()).limit(_BACKLOG)).all()[::-1]


def has_posted_to(db: Db, run_id: str, chat_key: str) -> bool:
    sent = select(OutboxRow.id).filter_by(run_id=run_id, chat_key=chat_key, state="sent", dropped=False)
    return db.exec(sent.limit(1)).first() is not None


def given_up(db: Db, run_id: str) -> OutboxRow | None:
    """The first that was given up of a run's early texts and files and its children's late results."""
    late_results = select("result:" + col(TaskRow.id)).where(TaskRow.parent_run_id == run_id)
    is_late_result = col(OutboxRow.delivery_id).in_(late_results)
    failed = select(OutboxRow).where(OutboxRow.state == "failed", (col(OutboxRow.run_id) == run_id) | is_late_result)
    return db.exec(failed.order_by(col(OutboxRow.id))).first()


def change(db: Db, /, row_id: int | None, *, unless_dropped: bool = False, **values: Any) -> bool:
    """Set a row's columns, and return whether that was done."""
    return bool(db.run(_CHANGE_UNLESS_DROPPED if unless_dropped else _CHANGE, row_id=row_id, **values))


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
