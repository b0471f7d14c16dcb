"""Keeps two bots from answering each other for ever. The count is read from the inbox, so a restart keeps it."""

from collections.abc import Hashable, Iterable
from datetime import timedelta

from sqlmodel import col, select

from channels.types import Incoming
from gateway.clock import now
from gateway.store.database import Db
from gateway.store.places import at
from gateway.store.tables import InboxRow, RunRow

MOST_ANSWERS = 10
QUIET_MINUTES = 50
"""A pause this long starts the count again. It is under an hour, so that hourly alerts never add up."""
REASON = f"bots have had {MOST_ANSWERS} answers in a row here"
_QUIET = timedelta(minutes=QUIET_MINUTES)
_MOST_READ = 1000


def has_had_enough(db: Db, message: Incoming) -> bool:
    """Whether answering this bot's message would be one answer too many.

    The whole chat is counted, because on Slack each answer opens a new thread. So is the thread by itself, or people
    who are answered in other threads would keep a loop alive.
    """
    address = message.address
    in_chat = (InboxRow.channel == address.channel) & (InboxRow.chat == address.chat)
    newest = select(InboxRow.id).order_by(col(InboxRow.id).desc()).limit(_MOST_READ)
    return any(
        _is_one_too_many(db, message, (db.get_one(InboxRow, id) for id in db.exec(newest.where(place)).all()))
        for place in (in_chat, at(InboxRow, address))
    )


def _is_one_too_many(db: Db, message: Incoming, newest_first: Iterable[InboxRow]) -> bool:
    # Messages that wait together, from one sender in one place, get one answer.
    answers: set[Hashable] = {(message.author.id, message.new_thread or message.address.thread)}
    written, stored = message.sent_at, now()
    for row in newest_first:
        if (row.kind, row.cause) != ("message", "person") or row.origin is None:
            continue
        # By the platform's clock too, so that a backlog of alerts is not taken for a loop.
        sent_at = row.message.sent_at or row.created_at
        if not row.origin.author.is_bot or max(written - sent_at, stored - row.created_at) >= _QUIET:
            return False
        if _said_nothing(db, row):
            continue
        answers.add(row.run_id or (row.id if row.state == "done" else (row.origin.author.id, row.thread)))
        if len(answers) > MOST_ANSWERS:
            return True
        written, stored = sent_at, row.created_at
    return False


def _said_nothing(db: Db, row: InboxRow) -> bool:
    """A silent run that called a tool may still have written to the chat, with a file or through a child."""
    run = db.get(RunRow, row.run_id) if row.run_id else None
    return run is not None and run.outcome == "silent" and run.steps <= 1
